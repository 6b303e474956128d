package quiesce

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"cofferdam.dev/cofferdam/internal/data/operators"
	"cofferdam.dev/cofferdam/internal/kube"
)

// listTimeout keeps one kind with a broken conversion webhook from holding up the search of all.
const listTimeout = 10 * time.Second

// Paused is a custom resource that restores in place have paused.
type Paused struct {
	Resource kube.Resource
	Object   kube.Object
}

// Claims returns those for which it is paused, as namespace/claim.
func (p Paused) Claims() []string { return pausedFor(p.Object.Annotations()) }

// FindPaused looks among all the custom resources that can be listed, since the rule that paused one may
// not be at hand. For a user who may not list a kind everywhere, it looks in namespace.
func FindPaused(ctx context.Context, cluster *kube.Cluster, catalog *kube.Catalog, namespace string) ([]Paused, error) {
	found := make([][]Paused, len(catalog.Resources))
	var group errgroup.Group
	group.SetLimit(kube.DefaultConcurrency)
	for i, resource := range catalog.Resources {
		if !resource.Custom() {
			continue
		}
		group.Go(func() error {
			listing, cancel := context.WithTimeout(ctx, listTimeout)
			defer cancel()
			objects, err := cluster.ListLabelled(listing, resource.Path(resource.Versions[0], "", ""), operators.PausedLabel)
			if apierrors.IsForbidden(err) && resource.Namespaced {
				objects, _ = cluster.ListLabelled(listing, resource.Path(resource.Versions[0], namespace, ""), operators.PausedLabel)
			}
			for _, obj := range objects {
				found[i] = append(found[i], Paused{resource, obj})
			}
			return ctx.Err()
		})
	}
	err := group.Wait()
	return slices.Concat(found...), err
}
