package policy

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/option"
	"cofferdam.dev/cofferdam/internal/userfile"
)

// Document is a valid resource policy.
type Document struct {
	spec    documentSpec
	volumes []volumePolicy
}

type documentSpec struct {
	Version        string                   `json:"version"`
	IncludeExclude v1alpha1.ScopedResources `json:"includeExcludePolicy"`
	Cluster        *clusterPolicySpec       `json:"clusterScopedFilterPolicy"`
	Namespaced     []namespacedPolicySpec   `json:"namespacedFilterPolicies"`
	Volumes        []volumePolicySpec       `json:"volumePolicies"`
}

type clusterPolicySpec struct {
	Filters []filterSpec `json:"resourceFilters"`
}

type namespacedPolicySpec struct {
	Namespaces []string     `json:"namespaces"`
	Filters    []filterSpec `json:"resourceFilters"`
}

type filterSpec struct {
	Kinds            []string                `json:"kinds"`
	LabelSelector    *metav1.LabelSelector   `json:"labelSelector"`
	OrLabelSelectors []*metav1.LabelSelector `json:"orLabelSelectors"`
	Names            []string                `json:"names"`
	ExcludedNames    []string                `json:"excludedNames"`
}

// ParseDocument reads and validates a resource policy. It returns nil for "".
func ParseDocument(text string) (*Document, error) {
	if text == "" {
		return nil, nil
	}
	spec, err := userfile.Decode[documentSpec](text)
	if err != nil {
		return nil, badinput.Errorf("resource policy: %w", err)
	}
	doc := &Document{spec: *spec}
	if err = doc.validate(); err == nil {
		doc.volumes, err = compileVolumePolicies(spec.Volumes)
	}
	if err != nil {
		return nil, badinput.Errorf("resource policy: %w", err)
	}
	return doc, nil
}

// CheckForRestore refuses the parts that only a backup can use. d may be nil.
func (d *Document) CheckForRestore() error {
	if d != nil && len(d.volumes) > 0 {
		return badinput.Errorf("resource policy: volumePolicies are for backups; a restore takes each volume as it was captured")
	}
	if d != nil && d.hasResourceLists() {
		return badinput.Errorf("resource policy: includeExcludePolicy is for backups; on a restore, use %s and %s", option.IncludeResources, option.ExcludeResources)
	}
	return nil
}

func (d *Document) resourceLists() (namespaced, cluster listPair) {
	pair := func(noun string, included, excluded []string) listPair {
		return listPair{
			wordList{"includeExcludePolicy.included" + noun, included},
			wordList{"includeExcludePolicy.excluded" + noun, excluded},
		}
	}
	s := d.spec.IncludeExclude
	return pair("NamespaceScopedResources", s.IncludedNamespaceScopedResources, s.ExcludedNamespaceScopedResources),
		pair("ClusterScopedResources", s.IncludedClusterScopedResources, s.ExcludedClusterScopedResources)
}

func (d *Document) hasResourceLists() bool {
	namespaced, cluster := d.resourceLists()
	return !namespaced.empty() || !cluster.empty()
}

const clusterPolicyPath = "clusterScopedFilterPolicy"

func namespacedPolicyPath(i int) string { return fmt.Sprintf("namespacedFilterPolicies[%d]", i) }

func filterPath(policy string, i int) string { return fmt.Sprintf("%s.resourceFilters[%d]", policy, i) }

func (d *Document) validate() error {
	if _, err := userfile.OneOf("version", d.spec.Version, "v1"); err != nil {
		return err
	}
	namespaced, cluster := d.resourceLists()
	for _, pair := range []listPair{namespaced, cluster} {
		if pair.excludesEverything() || slices.Contains(pair.included.cleaned(), everything) {
			return errors.New(`includeExcludePolicy cannot hold "*"; give that in the backup's own scoped lists`)
		}
		if err := pair.validate(); err != nil {
			return err
		}
	}
	if d.spec.Cluster != nil {
		if err := validateFilters(clusterPolicyPath, d.spec.Cluster.Filters, clusterScope); err != nil {
			return err
		}
	}
	return validateNamespacedPolicies(d.spec.Namespaced)
}

func validateNamespacedPolicies(policies []namespacedPolicySpec) error {
	owners := map[string]string{}
	for i, policy := range policies {
		path := namespacedPolicyPath(i)
		list := wordList{path + ".namespaces", policy.Namespaces}
		if len(list.cleaned()) == 0 {
			return fmt.Errorf("%s needs at least one name or glob", list.source)
		}
		if err := cmp.Or(list.validateWords(), validateNamespaces(list)); err != nil {
			return err
		}
		for _, word := range list.cleaned() {
			if owner, ok := owners[word]; ok && owner != path {
				return fmt.Errorf("namespace %q is in both %s and %s; remove one", word, owner, path)
			}
			owners[word] = path
		}
		if err := validateFilters(path, policy.Filters, namespaceScope); err != nil {
			return err
		}
	}
	return nil
}

func validateFilters(policy string, filters []filterSpec, in scope) error {
	if len(filters) == 0 {
		return fmt.Errorf("%s needs at least one item in resourceFilters", policy)
	}
	owners := map[string]string{}
	for i, filter := range filters {
		path := filterPath(policy, i)
		if err := filter.validate(in); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		kinds := filter.kinds("").cleaned()
		if filter.isCatchAll() {
			kinds = []string{everything}
		}
		for _, kind := range kinds {
			if owner, ok := owners[kind]; ok && owner != path {
				return fmt.Errorf("kind %q is in both %s and %s; remove one", kind, owner, path)
			}
			owners[kind] = path
		}
	}
	return nil
}

func (f filterSpec) kinds(source string) wordList { return wordList{source, f.Kinds} }

func (f filterSpec) isCatchAll() bool {
	kinds := f.kinds("").cleaned()
	return len(kinds) == 0 || slices.Contains(kinds, everything)
}

func (f filterSpec) validate(in scope) error {
	kinds, names := f.kinds("kinds"), wordList{"names", f.Names}
	if err := errors.Join(kinds.refuseBlanks(), kinds.validateWords(), names.refuseBlanks(), names.validateGlobs(),
		wordList{"excludedNames", f.ExcludedNames}.validateGlobs()); err != nil {
		return err
	}
	if f.isCatchAll() {
		switch {
		case in == clusterScope:
			return errors.New("kinds must name the cluster-scoped kinds to filter")
		case len(kinds.cleaned()) > 1:
			return errors.New(`kinds cannot mix "*" with other kinds; give "*" a filter of its own`)
		case len(f.Names)+len(f.ExcludedNames) > 0:
			return errors.New("names and excludedNames need a list of kinds")
		}
	}
	_, err := f.compile()
	return err
}

func (f filterSpec) compile() (*objectRule, error) {
	// Drop empty selectors from orLabelSelectors, where they would match everything.
	labels, err := newLabelFilter(f.LabelSelector, slices.DeleteFunc(slices.Clone(f.OrLabelSelectors), isBlank))
	if err != nil {
		return nil, err
	}
	return &objectRule{labels: labels, names: nameFilter{newNameSet(f.Names), newNameSet(f.ExcludedNames)}}, nil
}
