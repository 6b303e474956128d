package policy

import (
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/validation"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/option"
)

// listPair is an include list and the exclude list that goes with it.
type listPair struct{ included, excluded wordList }

func listOf(name option.Name, words []string) wordList { return wordList{name.String(), words} }

func namespaceLists(s v1alpha1.Selection) listPair {
	return listPair{listOf(option.IncludeNamespaces, s.IncludedNamespaces), listOf(option.ExcludeNamespaces, s.ExcludedNamespaces)}
}

func resourceLists(s v1alpha1.Selection) listPair {
	return listPair{listOf(option.IncludeResources, s.IncludedResources), listOf(option.ExcludeResources, s.ExcludedResources)}
}

func scopedLists(s v1alpha1.ScopedResources) (namespaced, cluster listPair) {
	namespaced.included = listOf(option.IncludeNamespaceScopedResources, s.IncludedNamespaceScopedResources)
	namespaced.excluded = listOf(option.ExcludeNamespaceScopedResources, s.ExcludedNamespaceScopedResources)
	cluster.included = listOf(option.IncludeClusterScopedResources, s.IncludedClusterScopedResources)
	cluster.excluded = listOf(option.ExcludeClusterScopedResources, s.ExcludedClusterScopedResources)
	return namespaced, cluster
}

func (p listPair) empty() bool { return len(p.included.cleaned())+len(p.excluded.cleaned()) == 0 }

func (p listPair) excludesEverything() bool { return slices.Contains(p.excluded.cleaned(), everything) }

func (p listPair) validate() error {
	if err := errors.Join(p.included.refuseBlanks(), p.included.validateWords(), p.excluded.validateWords()); err != nil {
		return err
	}
	excluded := newNameSet(p.excluded.cleaned())
	for _, word := range p.included.cleaned() {
		if excluded.exact[word] || slices.Contains(excluded.globs, word) {
			return badinput.Errorf("%q is in both %s and %s; remove one", word, p.included.source, p.excluded.source)
		}
		if slices.Contains(excluded.globs, everything) {
			return badinput.Errorf(`%s is "*", so %s can select nothing; remove one`, p.excluded.source, p.included.source)
		}
	}
	return nil
}

func unscopedLists() string {
	return fmt.Sprintf("%s, %s or %s", option.IncludeResources, option.ExcludeResources, option.IncludeClusterResources)
}

func usesUnscopedLists(s v1alpha1.Selection) bool {
	return s.IncludeClusterResources != nil || !resourceLists(s).empty()
}

// Validate checks what can be checked with no cluster. Its errors are marked as bad input.
func Validate(selection v1alpha1.Selection, scoped v1alpha1.ScopedResources) error {
	namespaces, resources := namespaceLists(selection), resourceLists(selection)
	namespaced, cluster := scopedLists(scoped)
	for _, pair := range []listPair{namespaces, resources} {
		if pair.excludesEverything() {
			return badinput.Errorf(`%s cannot be "*", which leaves nothing; use %s to say what to take`, pair.excluded.source, pair.included.source)
		}
	}
	for _, pair := range []listPair{namespaces, resources, namespaced, cluster} {
		if err := pair.validate(); err != nil {
			return err
		}
	}
	if usesUnscopedLists(selection) && (!namespaced.empty() || !cluster.empty()) {
		return badinput.Errorf("the cluster-scoped and namespace-scoped resource lists cannot be mixed with %s", unscopedLists())
	}
	if err := errors.Join(validateNamespaces(namespaces.included), validateNamespaces(namespaces.excluded)); err != nil {
		return err
	}
	_, err := newLabelFilter(selection.LabelSelector, selection.OrLabelSelectors)
	return err
}

func validateNamespaces(list wordList) error {
	for _, word := range list.cleaned() {
		if !isGlob(word) && len(validation.IsDNS1123Label(word)) > 0 {
			return badinput.Errorf("%s: %q cannot be the name of a namespace", list.source, word)
		}
	}
	return nil
}
