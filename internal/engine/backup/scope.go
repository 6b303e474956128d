package backup

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/data/csisnapshot"
	"cofferdam.dev/cofferdam/internal/data/mover"
	"cofferdam.dev/cofferdam/internal/data/mover/mark"
	"cofferdam.dev/cofferdam/internal/engine/catalog"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/objects/policy"
	"cofferdam.dev/cofferdam/internal/option"
)

// scope is a backup's spec resolved against the cluster.
type scope struct {
	catalog *kube.Catalog
	filter  *policy.Filter
	order   policy.Order
	rules   policy.VolumeRules
	// groupLabel is the key by which claims share a snapshot.
	groupLabel string
	// namespaces are the selected ones that no rule passes over, sorted.
	namespaces []kube.Object
	inScope    map[string]bool
}

// survey resolves the spec, and reports the namespaces and API groups that will be missing.
func (r *execution) survey(ctx context.Context) (*scope, error) {
	cluster, spec := r.env.Cluster, r.backup.Spec
	catalog, err := cluster.Discover(ctx)
	if err != nil {
		return nil, err
	}
	if r.backup.Status.KubernetesVersion, err = cluster.Version(ctx); err != nil {
		return nil, fmt.Errorf("read the cluster's version: %w", err)
	}
	namespaces, err := r.readNamespaces(ctx)
	if err != nil {
		return nil, err
	}
	if r.backup.Status.ClusterUID, err = r.clusterUID(ctx, namespaces); err != nil {
		return nil, err
	}
	known := policy.Known{Resources: catalog.Resources, UnavailableGroups: catalog.Unavailable, Unattended: r.isScheduled()}
	for _, namespace := range namespaces {
		known.Namespaces = append(known.Namespaces, namespace.Name)
		if namespace.Name == r.env.Namespace {
			if err := mover.CheckNamespace(ctx, cluster.Typed, namespace.Name); err != nil {
				return nil, err
			}
		}
	}
	text, err := r.env.Document(ctx, spec.ResourcePolicy)
	if err != nil {
		return nil, err
	}
	document, err := policy.ParseDocument(text)
	if err != nil {
		return nil, err
	}
	s := &scope{
		catalog: catalog, inScope: map[string]bool{},
		rules: policy.NewVolumeRules(spec.VolumeCapture, document), groupLabel: cmp.Or(spec.VolumeGroupSnapshotLabelKey, csisnapshot.DefaultGroupLabel),
	}
	if s.filter, err = policy.NewFilter(spec.Selection, spec.ScopedResources, document, known); err != nil {
		return nil, err
	}
	var unordered []string
	if known.Unattended {
		spec.OrderedResources, unordered = policy.WithoutUnknown(spec.OrderedResources, catalog.Resources)
	}
	if s.order, err = policy.NewOrder(spec.OrderedResources, catalog.Resources); err != nil {
		return nil, err
	}
	r.report.Warnings = slices.Concat(r.report.Warnings, s.filter.Warnings(), s.rules.Warnings(), unordered)
	r.report.Objects = s.admitNamespaces(namespaces, spec.IncludedNamespaces)
	s.reportUnavailableGroups(&r.report)
	return s, nil
}

// isScheduled says that nobody is there to correct the spec, which may have been right when it was written.
func (r *execution) isScheduled() bool { return catalog.ScheduleOf(r.backup) != "" }

// readNamespaces lists the namespaces. A user who may not do so can still name some.
func (r *execution) readNamespaces(ctx context.Context) ([]kube.Object, error) {
	namespaces, err := r.env.Cluster.ListAll(ctx, kube.NamespacesPath)
	if !apierrors.IsForbidden(err) {
		return namespaces, err
	}
	names := slices.Compact(slices.Sorted(slices.Values(r.backup.Spec.IncludedNamespaces)))
	if len(names) == 0 || strings.ContainsAny(strings.Join(names, ""), "*?[/%") {
		return nil, fmt.Errorf("missing RBAC: %w; grant it, or name each namespace with %s", err, option.IncludeNamespaces)
	}
	for _, name := range names {
		namespace, err := r.env.Cluster.Get(ctx, kube.NamespacesPath+"/"+name)
		switch {
		case apierrors.IsNotFound(err) && r.isScheduled():
			continue // the filter names it
		case apierrors.IsNotFound(err):
			return nil, badinput.Errorf("%s: the cluster has no namespace %q", option.IncludeNamespaces, name)
		case apierrors.IsForbidden(err):
			return nil, fmt.Errorf("missing RBAC: %w", err)
		case err != nil:
			return nil, err
		}
		namespaces = append(namespaces, namespace)
	}
	return namespaces, nil
}

// clusterUID is empty for a user who may not read kube-system.
func (r *execution) clusterUID(ctx context.Context, namespaces []kube.Object) (string, error) {
	if i := slices.IndexFunc(namespaces, func(n kube.Object) bool { return n.Name == metav1.NamespaceSystem }); i >= 0 {
		return string(namespaces[i].UID()), nil
	}
	system, err := r.env.Platform().Get(ctx, kube.NamespacesPath+"/"+metav1.NamespaceSystem)
	if err != nil && !apierrors.IsForbidden(err) && !apierrors.IsNotFound(err) {
		return "", fmt.Errorf("identify the cluster: %w", err)
	}
	return string(system.UID()), nil
}

func (s *scope) admitNamespaces(all []kube.Object, named []string) (skipped []v1alpha1.ObjectResult) {
	for _, namespace := range all {
		if !s.filter.Namespace(namespace.Name) {
			continue
		}
		// A round trip backs up its own scratch namespace, which every other backup leaves out.
		own := strings.HasPrefix(namespace.Name, mark.DrillPrefix) && slices.Contains(named, namespace.Name)
		if result, skip := passOver(kube.Namespaces, namespace); skip && !own {
			result.Message += ", so everything in it is left out"
			skipped = append(skipped, result)
			continue
		}
		s.namespaces = append(s.namespaces, namespace)
		s.inScope[namespace.Name] = true
	}
	return skipped
}

// computedGroups are aggregated APIs that work out their answers when asked, and store nothing.
var computedGroups = []string{
	"metrics.k8s.io", "custom.metrics.k8s.io", "external.metrics.k8s.io", "metrics.eks.amazonaws.com",
	"packages.operators.coreos.com", "subresources.kubevirt.io", "upload.cdi.kubevirt.io", "tap.linkerd.io", "visibility.kueue.x-k8s.io",
}

func (s *scope) reportUnavailableGroups(report *v1alpha1.Report) {
	for _, group := range s.catalog.Unavailable {
		switch {
		case !s.filter.WantsGroup(group):
		case slices.Contains(computedGroups, group):
			report.Warnings = append(report.Warnings, fmt.Sprintf("the API group %s does not answer; it stores nothing, so the backup lacks nothing", group))
		default:
			report.Objects = append(report.Objects, v1alpha1.ObjectResult{
				ObjectRef: v1alpha1.ObjectRef{Resource: "*." + group},
				Outcome:   v1alpha1.OutcomeFailed, Reason: v1alpha1.ReasonUnavailable,
				Message: fmt.Sprintf("the API group %s does not answer; mend it, or leave it out with %s '*.%[1]s'", group, option.ExcludeResources),
			})
		}
	}
}

// passOver applies the rules that leave out a selected object.
func passOver(resource schema.GroupResource, obj kube.Object) (v1alpha1.ObjectResult, bool) {
	result := v1alpha1.ObjectResult{
		ObjectRef: v1alpha1.ObjectRef{Resource: resource.String(), Namespace: obj.Namespace, Name: obj.Name},
		Outcome:   v1alpha1.OutcomeSkipped,
	}
	switch {
	case isTemporary(resource, obj):
		result.Reason, result.Message = v1alpha1.ReasonTransient, "it is one of Cofferdam's working objects"
	case strings.EqualFold(obj.Label(policy.ExcludeLabel), "true"):
		result.Reason, result.Message = v1alpha1.ReasonExcludeLabel, "it has the label "+policy.ExcludeLabel
	case obj.Deleting():
		result.Reason, result.Message = v1alpha1.ReasonBeingDeleted, "it is being deleted"
	}
	return result, result.Reason != ""
}
