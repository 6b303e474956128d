package runs

import (
	"context"
	"fmt"
	"time"

	"cofferdam.dev/cofferdam/internal/controller/shared"
)

// awaitTurn waits for the earlier runs that this one conflicts with, and then for a free slot.
func (r *execution) awaitTurn(ctx context.Context) (release func(), err error) {
	var blockers []*execution
	if len(r.earlier) > 0 {
		if blockers, err = r.work.conflicts(ctx, r.earlier); err != nil {
			r.log.Warn("cannot tell which runs are independent, and so waits for all", "error", err)
			blockers = r.earlier
		}
	}
	patience := time.Now().Add(tenantsPatience)
	for _, other := range blockers {
		if err := r.awaitEnd(ctx, other, patience); err != nil {
			return nil, err
		}
	}
	if r.tenancy != nil { // It was started in a slot of the tenants'.
		return func() {}, nil
	}
	slots := r.slots[shared.KindOf(r.object)]
	if !slots.TryAcquire(1) {
		r.wait(ctx, "waiting for one of the runs in progress to end")
		if err := slots.Acquire(ctx, 1); err != nil {
			return nil, err
		}
	}
	return func() { slots.Release(1) }, nil
}

// tenantsPatience is how long tenants' runs can hold up an administrator's, or keep a slot from other tenants.
const tenantsPatience = 10 * time.Minute

var errMadeWay = fmt.Errorf("%w, as an administrator's run on the same applications had waited for %s", errCancelled, tenantsPatience)

// awaitEnd tells a tenant of no other's run. An administrator's waits for a tenant's only until its patience ends.
func (r *execution) awaitEnd(ctx context.Context, other *execution, patience time.Time) error {
	if other.hasEnded() {
		return nil
	}
	name := other.String()
	if r.tenancy != nil {
		name = "another run"
	}
	r.wait(ctx, "waiting for "+name+", which works on the same applications")
	var impatient <-chan time.Time
	if r.tenancy == nil && other.tenancy != nil {
		impatient = time.After(time.Until(patience))
	}
	for {
		select {
		case <-other.done:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		case <-impatient:
		}
		if shared.KindOf(r.object) != shared.KindOf(other.object) { // A backup of half a restore is better than none of the other namespaces.
			r.log.Warn("going on beside " + name)
			return nil
		}
		other.cancel(errMadeWay)
	}
}

func (r *execution) hasEnded() bool {
	select {
	case <-r.done:
		return true
	default:
		return false
	}
}

func (r *execution) wait(ctx context.Context, why string) {
	r.log.Info(why)
	r.reportProgress(ctx, "Waiting", why)
}
