package kube

import "k8s.io/apimachinery/pkg/runtime/schema"

// Resource is a type of object that a cluster serves or a backup holds.
type Resource struct {
	Group      string   `json:"group,omitempty"`
	Plural     string   `json:"plural"`
	Singular   string   `json:"singular,omitempty"`
	Kind       string   `json:"kind"`
	ShortNames []string `json:"shortNames,omitempty"`
	Categories []string `json:"categories,omitempty"`
	Namespaced bool     `json:"namespaced,omitempty"`
	// Versions has the preferred version first.
	Versions []string `json:"versions"`
}

// GroupResource identifies the resource. Its String is plural[.group].
func (r Resource) GroupResource() schema.GroupResource {
	return schema.GroupResource{Group: r.Group, Resource: r.Plural}
}

// String returns plural[.group].
func (r Resource) String() string { return r.GroupResource().String() }

// APIVersion returns the apiVersion of the resource's objects at one version.
func (r Resource) APIVersion(version string) string {
	return schema.GroupVersion{Group: r.Group, Version: version}.String()
}
