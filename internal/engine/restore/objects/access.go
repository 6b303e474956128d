package objects

import (
	"context"
	"fmt"
	"sync"

	"golang.org/x/sync/errgroup"

	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/option"
)

// checkAccess turns missing RBAC into one message, before it can become half a restore.
func (r *Restorer) checkAccess(ctx context.Context) error {
	var mu sync.Mutex
	var denied []string
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(r.Workers)
	for _, k := range r.Contents.kinds {
		group.Go(func() error {
			allowed, err := r.mayRestore(groupCtx, k)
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

func (r *Restorer) mayRestore(ctx context.Context, k *kind) (bool, error) {
	everywhere, err := r.mayWrite(ctx, k, "")
	if everywhere || err != nil {
		return everywhere, err
	}
	checked := map[string]bool{}
	for _, it := range k.Items {
		switch {
		case !it.Pending() || checked[it.Result.Namespace]:
		case k.Captured.Namespaced:
			checked[it.Result.Namespace] = true
			if allowed, err := r.mayWrite(ctx, k, it.Result.Namespace); !allowed {
				return false, err
			}
		default:
			// A namespace's administrator can do without the cluster-scoped objects that exist.
			if k.version == "" || !r.present(ctx, it) {
				return false, nil
			}
		}
	}
	return true, nil
}

func (r *Restorer) present(ctx context.Context, it *Item) bool {
	_, err := r.Cluster.Get(ctx, it.Path())
	return err == nil
}

func (r *Restorer) mayWrite(ctx context.Context, k *kind, namespace string) (bool, error) {
	return r.May(ctx, k.Name, namespace, "create", "patch")
}
