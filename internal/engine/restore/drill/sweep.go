package drill

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"cofferdam.dev/cofferdam/internal/data/lease"
	"cofferdam.dev/cofferdam/internal/engine/restore"
	"cofferdam.dev/cofferdam/internal/kube"
)

// sweep removes what dead drills left, and returns warnings.
func (s scratch) sweep(ctx context.Context) (warnings []string) {
	others, err := byDrill(ctx, s.env.Cluster)
	delete(others, s.id)
	ids := slices.Sorted(maps.Keys(others))
	found, errs := make([][]string, len(ids)), make([]error, len(ids))
	var sweeping sync.WaitGroup
	for i, id := range ids {
		sweeping.Go(func() {
			ref := lease.ParseRef(others[id][0].Annotations[leaseAnnotation])
			var dead bool
			if dead, errs[i] = s.isDead(ctx, ref); dead {
				found[i] = s.removeDead(ctx, id, ref.Namespace)
			}
		})
	}
	sweeping.Wait()
	if err := cmp.Or(err, cmp.Or(errs...)); err != nil && ctx.Err() == nil {
		warnings = []string{"dead drills could not be looked for: " + err.Error()}
	}
	return append(warnings, slices.Concat(found...)...)
}

// isDead looks twice for a Lease that is missing, since a live drill makes its own again.
func (s scratch) isDead(ctx context.Context, ref lease.Ref) (bool, error) {
	state, err := lease.Judge(ctx, s.env.Cluster.Typed, ref)
	if state == lease.Ended {
		if err := kube.Sleep(ctx, lease.Timeout/3); err != nil {
			return false, err
		}
		state, err = lease.Judge(ctx, s.env.Cluster.Typed, ref)
	}
	return state.Dead(), err
}

// removeDead removes another drill's movers, which are in home, and its namespaces.
func (s scratch) removeDead(ctx context.Context, id, home string) (warnings []string) {
	other := scratch{env: s.env, id: id, inherited: true}
	other.env.Namespace = cmp.Or(home, s.env.Namespace)
	abandonErr := restore.Abandon(ctx, other.env, other.restore())
	spared, err := other.remove(ctx)
	for _, warning := range spared {
		warnings = append(warnings, fmt.Sprintf("after the dead drill %s, %s", id, warning))
	}
	if err := errors.Join(abandonErr, err); err != nil {
		warnings = append(warnings, fmt.Sprintf("what the dead drill %s left could not be removed: %v", id, err))
	}
	return warnings
}
