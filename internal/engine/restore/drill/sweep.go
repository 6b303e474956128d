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
)

// sweep removes what dead drills left, and returns warnings.
func (s scratch) sweep(ctx context.Context) (warnings []string) {
	others, err := byDrill(ctx, s.env.Cluster)
	delete(others, s.id)
	ids := slices.Sorted(maps.Keys(others))
	leaseOf := func(id string) lease.Ref { return lease.ParseRef(others[id][0].Annotations[leaseAnnotation]) }
	states, errs := make([]lease.State, len(ids)), make([]error, len(ids))
	var judging sync.WaitGroup
	for i, id := range ids {
		judging.Go(func() { states[i], errs[i] = lease.Judge(ctx, s.env.Cluster.Typed, leaseOf(id)) })
	}
	judging.Wait()
	if ctx.Err() != nil {
		return nil
	}
	if err := cmp.Or(err, cmp.Or(errs...)); err != nil {
		warnings = []string{"dead drills could not be looked for: " + err.Error()}
	}
	for i, id := range ids {
		if states[i].Dead() {
			warnings = append(warnings, s.removeDead(ctx, id, leaseOf(id).Namespace)...)
		}
	}
	return warnings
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
