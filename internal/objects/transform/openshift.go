package transform

import (
	"cmp"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"cofferdam.dev/cofferdam/internal/data/filetree"
	"cofferdam.dev/cofferdam/internal/kube"
)

// OpenShift gives each namespace a block of user IDs, one of group IDs and an SELinux level, and admits only pods that keep to them.
// It takes a namespace that comes with these annotations at its word, even if another has the same.
const (
	usersAnnotation  = "openshift.io/sa.scc.uid-range"
	groupsAnnotation = "openshift.io/sa.scc.supplemental-groups"
	levelAnnotation  = "openshift.io/sa.scc.mcs"
)

// IDs are those of a namespace, as its annotations spell them. The zero value is none.
type IDs struct{ users, groups, level string }

// IDsOf returns what OpenShift has assigned a namespace.
func IDsOf(namespace kube.Object) IDs {
	if _, size := parseBlock(namespace.Annotation(usersAnnotation)); size == 0 {
		return IDs{}
	}
	return IDs{namespace.Annotation(usersAnnotation), namespace.Annotation(groupsAnnotation), namespace.Annotation(levelAnnotation)}
}

func (i IDs) String() string { return i.users }

// Annotations returns those that give a new namespace these IDs.
func (i IDs) Annotations() map[string]string {
	annotations := map[string]string{}
	for key, value := range map[string]string{usersAnnotation: i.users, groupsAnnotation: i.groups, levelAnnotation: i.level} {
		if value != "" {
			annotations[key] = value
		}
	}
	return annotations
}

// Overlaps reports whether two namespaces would share a user ID or their level.
func (i IDs) Overlaps(other IDs) bool {
	first, size := parseBlock(i.users)
	otherFirst, otherSize := parseBlock(other.users)
	return first-otherFirst < otherSize || otherSize > 0 && otherFirst-first < size || i.level != "" && i.level == other.level
}

// parseBlock reads FIRST/SIZE or FIRST-LAST, and of a list only the first.
func parseBlock(text string) (first, size uint32) {
	var separator rune
	switch _, err := fmt.Sscanf(text, "%d%c%d", &first, &separator, &size); {
	case err == nil && separator == '/':
		return first, size
	case err == nil && separator == '-' && size >= first:
		return first, size - first + 1
	}
	return 0, 0
}

// Reassignment is the IDs that a namespace had, and those that it has in the target.
type Reassignment struct{ From, To IDs }

// Files returns what becomes of owners and groups.
func (r Reassignment) Files() filetree.Renumbering {
	shift := func(from, to string) filetree.Shift {
		fromFirst, fromSize := parseBlock(from)
		toFirst, toSize := parseBlock(to)
		return filetree.Shift{From: fromFirst, To: toFirst, Size: min(fromSize, toSize)}
	}
	return filetree.Renumbering{Users: shift(r.From.users, r.To.users), Groups: shift(cmp.Or(r.From.groups, r.From.users), cmp.Or(r.To.groups, r.To.users))}
}

// podSpec moves the IDs that admission has stamped on a pod, or that a template spells out.
func (r Reassignment) podSpec(spec node) {
	files := r.Files()
	move := func(value any, shift filetree.Shift) any {
		if id, ok := value.(int64); ok && id == int64(uint32(id)) {
			return int64(shift.Apply(uint32(id)))
		}
		return value
	}
	for _, owner := range append(containers(spec), spec) {
		security := owner.at("securityContext")
		for key, shift := range map[string]filetree.Shift{"runAsUser": files.Users, "runAsGroup": files.Groups, "fsGroup": files.Groups} {
			if value, set := security[key]; set {
				security[key] = move(value, shift)
			}
		}
		groups := security.values("supplementalGroups")
		for i := range groups {
			groups[i] = move(groups[i], files.Groups)
		}
		if options := security.at("seLinuxOptions"); r.From.level != "" && r.To.level != "" && options.text("level") == r.From.level {
			options["level"] = r.To.level
		}
	}
}

// isMadeByOpenShift recognises the bindings of every namespace, and the Secrets of its registry's accounts and its Services' certificates.
func isMadeByOpenShift(resource schema.GroupResource, obj kube.Object) bool {
	switch resource {
	case kube.RoleBindings:
		return obj.Annotation("openshift.io/description") != "" &&
			(obj.Name == "system:image-pullers" || obj.Name == "system:image-builders" || obj.Name == "system:deployers")
	case kube.Secrets:
		return obj.Annotation("openshift.io/internal-registry-auth-token.service-account")+obj.Annotation("openshift.io/token-secret.name")+
			obj.Annotation("service.beta.openshift.io/originating-service-name")+obj.Annotation("service.alpha.openshift.io/originating-service-name") != ""
	}
	return false
}

// isGeneratedPullSecret recognises a reference to the Secret that OpenShift makes for each account.
func isGeneratedPullSecret(reference node) bool {
	_, suffix, found := strings.Cut(reference.text("name"), "-dockercfg-")
	return found && generatedSuffix.MatchString(suffix)
}

var routes = schema.GroupResource{Group: "route.openshift.io", Resource: "routes"}

// neutralizeOpenShift removes what one OpenShift cluster has assigned. The caller decides whether a namespace gets its IDs back.
func neutralizeOpenShift(resource schema.GroupResource, root node) {
	annotations := root.at("metadata", "annotations")
	switch resource {
	case kube.Namespaces:
		annotations.remove(usersAnnotation, groupsAnnotation, levelAnnotation)
	case kube.Pods:
		annotations.remove("openshift.io/scc", "security.openshift.io/validated-scc-subject-type")
		root.at("spec").removeFrom("imagePullSecrets", isGeneratedPullSecret)
	case kube.ServiceAccounts:
		annotations.remove("openshift.io/internal-registry-pull-secret-ref")
		root.removeFrom("secrets", isGeneratedPullSecret)
		root.removeFrom("imagePullSecrets", isGeneratedPullSecret)
	case routes:
		if annotations.text("openshift.io/host.generated") == "true" { // it holds the namespace, and the old cluster's domain
			root.at("spec").remove("host")
		}
	}
}
