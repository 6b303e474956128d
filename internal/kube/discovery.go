package kube

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
)

const discoveryTimeout = 15 * time.Second

// CreationVersion is the version that a restore adds to a CRD for a moment. No Catalog has it.
const CreationVersion = "cofferdam-restore"

// Catalog is what a cluster serves at one moment.
type Catalog struct {
	// Resources can be both listed and created. They are in discovery's order of priority.
	Resources []Resource
	// Unavailable names the API groups that did not answer, sorted.
	Unavailable []string

	byName map[schema.GroupResource]int
}

// Find returns a served resource.
func (c *Catalog) Find(resource schema.GroupResource) (Resource, bool) {
	i, ok := c.byName[resource]
	if !ok {
		return Resource{}, false
	}
	return c.Resources[i], true
}

// FindKind returns the resource that serves a kind.
func (c *Catalog) FindKind(kind schema.GroupKind) (Resource, bool) {
	i := slices.IndexFunc(c.Resources, func(r Resource) bool { return r.Group == kind.Group && r.Kind == kind.Kind })
	if i < 0 {
		return Resource{}, false
	}
	return c.Resources[i], true
}

// Discover asks the server what it serves. Nothing is cached: a CRD may be a second old.
func (c *Cluster) Discover(ctx context.Context) (*Catalog, error) {
	catalog, err := c.discover(ctx)
	// Version retries through an outage, so discovery is tried again only once the server is back.
	for try := 1; err != nil && try < serverErrorTries && c.answered.Load(); try++ {
		if _, err := c.Version(ctx); Fatal(ctx, err) {
			return nil, err
		}
		catalog, err = c.discover(ctx)
	}
	return catalog, err
}

func (c *Cluster) discover(ctx context.Context) (*Catalog, error) {
	bounded, cancel := context.WithTimeout(ctx, discoveryTimeout)
	defer cancel()
	groups, lists, err := discovery.NewDiscoveryClient(c.Typed.Discovery().RESTClient()).ServerGroupsAndResourcesWithContext(bounded)
	var partial *discovery.ErrGroupDiscoveryFailed
	var status apierrors.APIStatus
	switch {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case err == nil || errors.As(err, &partial):
	case errors.As(err, &status):
		return nil, fmt.Errorf("the cluster at %s refused to say what it serves (check the kubeconfig's credentials): %w", c.REST.Host, err)
	default:
		return nil, c.unreachable(err)
	}
	c.answered.Store(true)
	catalog := newCatalog(groups, lists)
	if partial != nil {
		for version := range partial.Groups {
			catalog.Unavailable = append(catalog.Unavailable, version.Group)
		}
		slices.Sort(catalog.Unavailable)
		catalog.Unavailable = slices.Compact(catalog.Unavailable)
	}
	return catalog, nil
}

// Version returns the server's version, such as v1.34.3.
func (c *Cluster) Version(ctx context.Context) (string, error) {
	info, err := c.Get(ctx, "/version")
	return info.Get("gitVersion").Str, err
}

func newCatalog(groups []*metav1.APIGroup, lists []*metav1.APIResourceList) *Catalog {
	served := map[string][]metav1.APIResource{}
	for _, list := range lists {
		served[list.GroupVersion] = list.APIResources
	}
	catalog := &Catalog{byName: map[schema.GroupResource]int{}}
	for _, group := range groups {
		others := slices.DeleteFunc(slices.Clone(group.Versions), func(v metav1.GroupVersionForDiscovery) bool {
			return v == group.PreferredVersion
		})
		for _, version := range append([]metav1.GroupVersionForDiscovery{group.PreferredVersion}, others...) {
			if version.Version != CreationVersion {
				catalog.add(group.Name, version.Version, served[version.GroupVersion])
			}
		}
	}
	return catalog
}

// views are OpenShift's other ways to the objects of other resources. A LIST of projectrequests answers with a Status.
var views = map[string][]string{
	"project.openshift.io":       {"projects", "projectrequests"},
	"authorization.openshift.io": {"roles", "rolebindings", "clusterroles", "clusterrolebindings"},
	"image.openshift.io":         {"imagestreamtags", "imagetags"},
}

// IsView reports whether a resource can be listed and created, and yet stores nothing of its own.
func IsView(resource schema.GroupResource) bool {
	return slices.Contains(views[resource.Group], resource.Resource)
}

func (c *Catalog) add(group, version string, resources []metav1.APIResource) {
	for _, r := range resources {
		if strings.Contains(r.Name, "/") || !slices.Contains(r.Verbs, "list") || !slices.Contains(r.Verbs, "create") {
			continue
		}
		name := schema.GroupResource{Group: group, Resource: r.Name}
		if IsView(name) {
			continue
		}
		if i, ok := c.byName[name]; ok {
			c.Resources[i].Versions = append(c.Resources[i].Versions, version)
			continue
		}
		c.byName[name] = len(c.Resources)
		c.Resources = append(c.Resources, Resource{
			Group: group, Plural: r.Name, Singular: r.SingularName, Kind: r.Kind,
			ShortNames: r.ShortNames, Categories: r.Categories, Namespaced: r.Namespaced,
			Versions: []string{version},
			StatusSubresource: slices.ContainsFunc(resources, func(sub metav1.APIResource) bool {
				return sub.Name == r.Name+"/status"
			}),
		})
	}
}
