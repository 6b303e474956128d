package policy

import (
	"fmt"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/option"
)

// resourceFilter chooses among resources, whichever set of flags described them.
type resourceFilter struct{ namespaced, cluster scopeFilter }

// scopeFilter chooses among the resources of one scope. The flags outrank the document.
type scopeFilter struct {
	included, excluded                 ResourceSet
	documentIncluded, documentExcluded ResourceSet
	// maxChoice caps the Choice of every resource in the scope.
	maxChoice Choice
}

func (f resourceFilter) scopeOf(r kube.Resource) scopeFilter {
	if r.Namespaced {
		return f.namespaced
	}
	return f.cluster
}

func (f resourceFilter) choose(r kube.Resource) Choice {
	s := f.scopeOf(r)
	switch {
	case s.excluded.Has(r), s.documentExcluded.Has(r) && !s.included.Has(r):
		return Excluded
	case s.includesByDefault(), s.included.Has(r), s.documentIncluded.Has(r):
		return s.maxChoice
	case !r.Namespaced, r.String() == "persistentvolumeclaims":
		return min(WhenNeeded, s.maxChoice)
	default:
		return Excluded
	}
}

func (f resourceFilter) wantsGroup(group string) bool {
	// The scope of an unavailable group's resources is unknown, so an exclusion in either scope counts.
	if f.namespaced.excludesGroup(group) || f.cluster.excludesGroup(group) {
		return false
	}
	return f.namespaced.mayReach(group) || f.cluster.mayReach(group)
}

func (s scopeFilter) includesByDefault() bool {
	return s.included.empty() && s.documentIncluded.empty()
}

func (s scopeFilter) excludesNothing() bool { return s.excluded.empty() && s.documentExcluded.empty() }

func (s scopeFilter) named(r kube.Resource) bool {
	return s.included.named(r) || s.documentIncluded.named(r)
}

func (s scopeFilter) excludesGroup(group string) bool {
	return s.excluded.namesGroup(group) || s.documentExcluded.namesGroup(group) && !s.included.mayReach(group)
}

func (s scopeFilter) mayReach(group string) bool {
	return s.maxChoice == Selected && !s.excluded.hasEverything() &&
		(s.includesByDefault() || s.included.mayReach(group) || s.documentIncluded.mayReach(group))
}

func (r *resolver) resources(selection v1alpha1.Selection, scoped v1alpha1.ScopedResources, doc *Document, allNamespaces bool) (resourceFilter, error) {
	if !usesUnscopedLists(selection) {
		return r.scopedResources(scoped, doc, allNamespaces), nil
	}
	if doc.hasResourceLists() {
		return resourceFilter{}, badinput.Errorf("resource policy: includeExcludePolicy cannot be mixed with %s; use the cluster-scoped and namespace-scoped lists", unscopedLists())
	}
	return r.unscopedResources(selection, allNamespaces), nil
}

func (r *resolver) unscopedResources(selection v1alpha1.Selection, allNamespaces bool) resourceFilter {
	lists := resourceLists(selection)
	both := scopeFilter{included: r.included(lists.included, anyScope), excluded: r.excluded(lists.excluded, anyScope), maxChoice: Selected}
	f := resourceFilter{namespaced: both, cluster: both}

	switch asked := selection.IncludeClusterResources; {
	case asked != nil && !*asked:
		f.cluster.maxChoice = Excluded
	case asked == nil && !allNamespaces:
		f.cluster.maxChoice = WhenNeeded
	}
	for _, resource := range where(r.known.Resources, clusterScope.holds) {
		if f.cluster.maxChoice != Selected && both.named(resource) && resource.String() != "namespaces" {
			r.warnings = append(r.warnings, fmt.Sprintf("%s: %s is cluster-scoped; to take all of its objects, set %s=true",
				lists.included.source, resource, option.IncludeClusterResources))
		}
	}
	return f
}

func (r *resolver) scopedResources(scoped v1alpha1.ScopedResources, doc *Document, allNamespaces bool) resourceFilter {
	namespaced, cluster := scopedLists(scoped)
	documentNamespaced, documentCluster := doc.resourceLists()
	f := resourceFilter{
		namespaced: r.scopeFilter(namespaced, documentNamespaced, namespaceScope),
		cluster:    r.scopeFilter(cluster, documentCluster, clusterScope),
	}
	if !f.cluster.includesByDefault() {
		return f
	}
	// With no list of their own, cluster-scoped resources are taken only when nothing at all is left out.
	wholeCluster := allNamespaces && (f.namespaced.includesByDefault() || f.namespaced.included.hasEverything())
	if wholeCluster && f.namespaced.excludesNothing() && f.cluster.excludesNothing() {
		return f
	}
	f.cluster.maxChoice = WhenNeeded
	if wholeCluster && !cluster.excludesEverything() {
		r.warnings = append(r.warnings, fmt.Sprintf("with a scoped exclusion, cluster-scoped objects are taken only where a selected object needs them; to take the rest, set %s '*'",
			cluster.included.source))
	}
	return f
}

func (r *resolver) scopeFilter(flags, document listPair, in scope) scopeFilter {
	return scopeFilter{
		included:         r.included(flags.included, in),
		excluded:         r.excluded(flags.excluded, in),
		documentIncluded: r.included(document.included, in),
		documentExcluded: r.excluded(document.excluded, in),
		maxChoice:        Selected,
	}
}
