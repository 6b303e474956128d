package objects

import (
	"cmp"
	"context"
	"fmt"
	"sync"

	"golang.org/x/sync/errgroup"
	authorizationv1 "k8s.io/api/authorization/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/engine/restore/attempt"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/option"
)

// accessCheck asks the target whether this user may restore each kind.
type accessCheck struct {
	*attempt.Attempt
	kinds []*kind
}

// run turns missing RBAC into one message, before it can become half a restore.
func (a accessCheck) run(ctx context.Context) error {
	var mu sync.Mutex
	var denied []string
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(a.Workers)
	for _, k := range a.kinds {
		group.Go(func() error {
			allowed, err := a.mayRestore(groupCtx, k)
			if !allowed {
				mu.Lock()
				defer mu.Unlock()
				denied = append(denied, k.Name.String())
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return fmt.Errorf("check this user's permissions: %w", err)
	}
	if len(denied) > 0 {
		return fmt.Errorf("missing RBAC: this user may not restore %s; grant get, create and patch, or leave them out with %s",
			badinput.Enumerate(denied), option.ExcludeResources)
	}
	return nil
}

func (a accessCheck) mayRestore(ctx context.Context, k *kind) (bool, error) {
	everywhere, err := a.mayWrite(ctx, k, "")
	if everywhere || err != nil {
		return everywhere, err
	}
	checked := map[string]bool{}
	for _, it := range k.Items {
		switch {
		case !it.Pending() || checked[it.Result.Namespace]:
		case k.Captured.Namespaced:
			checked[it.Result.Namespace] = true
			if allowed, err := a.mayWrite(ctx, k, it.Result.Namespace); !allowed {
				return false, err
			}
		default:
			// A namespace's administrator can do without the cluster-scoped objects that exist.
			if k.version == "" || !it.existsIn(ctx, a.Cluster) {
				return false, nil
			}
		}
	}
	return true, nil
}

func (a accessCheck) mayWrite(ctx context.Context, k *kind, namespace string) (bool, error) {
	return a.May(ctx, k.Name, namespace, "create", "patch")
}

// keepToTenant skips what a tenant could not create with kubectl. Its built-in roles read more kinds than they write.
func (a accessCheck) keepToTenant(ctx context.Context) error {
	if a.Env.Tenant == nil || a.Restore.Spec.InPlace != nil {
		return nil
	}
	target := cmp.Or(a.Restore.Spec.NamespaceMapping[a.Env.Tenant.Run.Namespace], a.Env.Tenant.Run.Namespace)
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(a.Workers)
	for _, k := range a.kinds {
		group.Go(func() error {
			allowed, err := a.mayWrite(ctx, k, target)
			if err == nil && allowed && k.Captured.Namespaced {
				status := &authorizationv1.ResourceAttributes{Verb: "patch", Group: k.Name.Group, Resource: k.Name.Resource, Subresource: statusSubresource, Namespace: target}
				allowed, err = kube.May(ctx, a.Cluster.Typed, status)
				k.statusForbidden = !allowed && k.served.StatusSubresource
				return err
			}
			for _, it := range k.Items {
				if it.Pending() {
					it.Set(v1alpha1.OutcomeSkipped, v1alpha1.ReasonNotPermitted, "the restore's author may not create it")
				}
			}
			return err
		})
	}
	return group.Wait()
}
