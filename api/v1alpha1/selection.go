package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Selection chooses objects. Empty lists select everything, and exclusion wins.
// +kubebuilder:validation:AtMostOneOf=labelSelector;orLabelSelectors
type Selection struct {
	// Namespace lists take globs.
	IncludedNamespaces []string `json:"includedNamespaces,omitempty"`
	ExcludedNamespaces []string `json:"excludedNamespaces,omitempty"`
	// Resource lists take any name that kubectl accepts, and globs.
	IncludedResources []string `json:"includedResources,omitempty"`
	ExcludedResources []string `json:"excludedResources,omitempty"`
	// IncludeClusterResources, when unset, takes all cluster-scoped objects if every
	// namespace is selected, and otherwise those that the selected objects need.
	IncludeClusterResources *bool `json:"includeClusterResources,omitempty"`
	// LabelSelector and OrLabelSelectors exclude each other.
	LabelSelector    *metav1.LabelSelector   `json:"labelSelector,omitempty"`
	OrLabelSelectors []*metav1.LabelSelector `json:"orLabelSelectors,omitempty"`
}

// ScopedResources chooses resources by scope. It cannot be mixed with Selection's
// resource lists or IncludeClusterResources.
type ScopedResources struct {
	IncludedClusterScopedResources   []string `json:"includedClusterScopedResources,omitempty"`
	ExcludedClusterScopedResources   []string `json:"excludedClusterScopedResources,omitempty"`
	IncludedNamespaceScopedResources []string `json:"includedNamespaceScopedResources,omitempty"`
	ExcludedNamespaceScopedResources []string `json:"excludedNamespaceScopedResources,omitempty"`
}

// Document is a YAML file of rules. Exactly one of Name and Inline is set.
// +kubebuilder:validation:ExactlyOneOf=name;inline
type Document struct {
	// Kind is "configmap" when Name is set.
	Kind string `json:"kind,omitempty"`
	// Name is a ConfigMap that has exactly one key, in Cofferdam's namespace or, for a tenant, in its own.
	Name string `json:"name,omitempty"`
	// Inline is the document's text.
	Inline string `json:"inline,omitempty"`
}
