package install

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"cofferdam.dev/cofferdam/internal/localvolume"
)

func allow(group, resource, verbs string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{APIGroups: []string{group}, Resources: []string{resource}, Verbs: strings.Fields(verbs)}
}

func (p *Plan) access() []runtime.Object {
	node := p.componentMeta(nodeComponent)
	capacity := []runtime.Object{
		&rbacv1.Role{ObjectMeta: node, Rules: []rbacv1.PolicyRule{allow("storage.k8s.io", "csistoragecapacities", "list create patch delete")}},
		&rbacv1.RoleBinding{ObjectMeta: node, Subjects: accountOf(node), RoleRef: roleRef("Role", node.Name)},
	}
	return slices.Concat(p.account(nodeComponent, p.nodeRules()), capacity, p.account(controllerComponent, p.controllerRules()))
}

func (p *Plan) account(component string, rules []rbacv1.PolicyRule) []runtime.Object {
	meta := p.componentMeta(component)
	return []runtime.Object{
		&corev1.ServiceAccount{ObjectMeta: meta},
		&rbacv1.ClusterRole{ObjectMeta: p.clusterMeta(meta.Name), Rules: rules},
		&rbacv1.ClusterRoleBinding{ObjectMeta: p.clusterMeta(meta.Name), Subjects: accountOf(meta), RoleRef: roleRef("ClusterRole", meta.Name)},
	}
}

func accountOf(meta metav1.ObjectMeta) []rbacv1.Subject {
	return []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: meta.Namespace, Name: meta.Name}}
}

func roleRef(kind, name string) rbacv1.RoleRef {
	return rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: kind, Name: name}
}

func (p *Plan) nodeRules() []rbacv1.PolicyRule {
	rules := []rbacv1.PolicyRule{
		allow("", "persistentvolumes", "get list watch create patch delete"),
		allow("", "persistentvolumeclaims", "get list watch patch update"),
		allow("", "persistentvolumeclaims/status", "patch"),
		allow("", "nodes", "get list"),
		allow("", "events", "create patch"),
		allow("storage.k8s.io", "storageclasses", "list watch"),
	}
	if p.SnapshotsOff() != "" {
		return rules
	}
	rules = append(rules, allow(localvolume.Snapshots.Group, "volumesnapshots", "get"))
	rules = append(rules, snapshotterRules(localvolume.Snapshots.Group, "volumesnapshot")...)
	if groups := p.snapshots.Groups; !groups.Empty() {
		rules = append(rules, snapshotterRules(groups.Group, "volumegroupsnapshot")...)
	}
	return rules
}

func snapshotterRules(group, noun string) []rbacv1.PolicyRule {
	return []rbacv1.PolicyRule{
		allow(group, noun+"classes", "get list watch"),
		allow(group, noun+"contents", "get list watch update patch"),
		allow(group, noun+"contents/status", "update patch"),
	}
}

func (p *Plan) controllerRules() []rbacv1.PolicyRule {
	rules := []rbacv1.PolicyRule{
		allow("", "persistentvolumes", "list watch patch delete"),
		allow("", "persistentvolumeclaims", "list watch patch"),
		allow("", "nodes", "get list watch"),
		allow("", "events", "create patch"),
	}
	if p.SnapshotsOff() != "" {
		return rules
	}
	// Granted even where groups are not served yet, since the controller looks for them at each start.
	return append(rules,
		allow(localvolume.Snapshots.Group, "volumesnapshotcontents", "list watch patch"),
		allow("groupsnapshot.storage.k8s.io", "volumegroupsnapshotcontents", "list watch patch"),
		allow("groupsnapshot.storage.k8s.io", "volumegroupsnapshotclasses", "get patch"))
}
