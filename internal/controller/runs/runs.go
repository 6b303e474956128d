// Package runs carries out Backups and Restores, in turn, and cleans up after them.
package runs

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/controller/shared"
	"cofferdam.dev/cofferdam/internal/engine/tenant"
)

var errCancelled = errors.New("it was cancelled")

// Reconciler starts and cancels backups and restores. It looks at all of them together, so that they start in order.
type Reconciler struct {
	*shared.Operator

	slots   map[string]*semaphore.Weighted
	queue   atomic.Pointer[shared.Queue]
	tenants turns

	mu sync.Mutex
	// active is in the order of starting. A run waits only for those before it, so that none can wait for ever.
	active []*execution
}

// New returns the reconciler of Backups and Restores.
func New(o *shared.Operator) *Reconciler {
	return &Reconciler{Operator: o, slots: map[string]*semaphore.Weighted{
		v1alpha1.BackupKind:  semaphore.NewWeighted(int64(o.ConcurrentBackups)),
		v1alpha1.RestoreKind: semaphore.NewWeighted(int64(o.ConcurrentRestores)),
	}}
}

// Listen is a source for the controller, through which the end of a run brings another look.
func (rs *Reconciler) Listen(_ context.Context, q shared.Queue) error {
	rs.queue.Store(&q)
	return nil
}

// Reconcile looks at all runs together, since their order matters. It starts those that are new, and cancels those that are to stop.
func (rs *Reconciler) Reconcile(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
	objects, err := runObjects(ctx, rs.Operator, client.MatchingFields{ToRunIndex: "true"})
	if err != nil {
		return reconcile.Result{}, err
	}
	for _, r := range rs.snapshot() {
		i := slices.IndexFunc(objects, func(object client.Object) bool { return object.GetUID() == r.object.GetUID() })
		if i < 0 || isCancelled(objects[i]) {
			r.cancel(errCancelled)
		}
	}
	objects = slices.DeleteFunc(objects, func(object client.Object) bool { return rs.isActive(object.GetUID()) })
	slices.SortFunc(objects, inOrderOfTurn)
	var ofTenants []client.Object
	for _, object := range objects {
		if !rs.AtHome(object) {
			ofTenants = append(ofTenants, object)
		} else if _, err := rs.startIfToRun(ctx, object, nil); err != nil {
			return reconcile.Result{}, err
		}
	}
	return rs.serveTenants(ctx, ofTenants)
}

// startIfToRun asks the API server, as the cache may not show yet that the run has ended. t is nil for an administrator's.
func (rs *Reconciler) startIfToRun(ctx context.Context, object client.Object, t *tenant.Tenancy) (started bool, err error) {
	live, err := shared.Reread(ctx, rs.Operator, object)
	if started = err == nil && shared.IsToRun(live); started {
		rs.start(live, t)
	}
	return started, client.IgnoreNotFound(err)
}

// ToRunIndex is the field by which the cache finds the few runs that are unfinished.
const ToRunIndex = "toRun"

// IndexToRun gives the values of ToRunIndex.
func IndexToRun(object client.Object) []string {
	if shared.IsToRun(object) {
		return []string{"true"}
	}
	return nil
}

// runObjects returns the cache's own Backups and Restores.
func runObjects(ctx context.Context, o *shared.Operator, options ...client.ListOption) (objects []client.Object, _ error) {
	backups, err := o.Backups(ctx, options...)
	for i := range backups {
		objects = append(objects, &backups[i])
	}
	restores, restoresErr := o.Restores(ctx, options...)
	for i := range restores {
		objects = append(objects, &restores[i])
	}
	return objects, cmp.Or(err, restoresErr)
}

func isCancelled(object client.Object) bool {
	return shared.IsAnnotatedTrue(object, v1alpha1.CancelAnnotation) || shared.IsAnnotatedTrue(object, v1alpha1.DeleteAnnotation) || object.GetDeletionTimestamp() != nil
}

// inOrderOfTurn puts first the runs that had started.
func inOrderOfTurn(a, b client.Object) int {
	started := func(object client.Object) int { return min(1, shared.RunStatus(object).Attempts) }
	return cmp.Or(started(b)-started(a), a.GetCreationTimestamp().Compare(b.GetCreationTimestamp().Time), cmp.Compare(a.GetName(), b.GetName()))
}

func (rs *Reconciler) start(object client.Object, t *tenant.Tenancy) {
	ctx, cancel := context.WithCancelCause(rs.Life)
	r := newRun(rs, object, t, cancel)
	if isCancelled(object) {
		cancel(errCancelled)
	}
	rs.mu.Lock()
	r.earlier = slices.Clone(rs.active)
	rs.active = append(rs.active, r)
	rs.mu.Unlock()
	rs.Background(func() {
		defer rs.Garbage.Notify()
		defer close(r.done)
		defer cancel(nil)
		r.runToEnd(ctx)
		r.earlier = nil
		rs.mu.Lock()
		rs.active = slices.DeleteFunc(rs.active, func(other *execution) bool { return other == r })
		rs.mu.Unlock()
		if r.location != nil {
			rs.WakeLocation(r.location.Name)
		}
		if q := rs.queue.Load(); q != nil && t != nil {
			(*q).Add(shared.Everything)
		}
	})
}

func (rs *Reconciler) snapshot() []*execution {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	return slices.Clone(rs.active)
}

func (rs *Reconciler) isActive(uid types.UID) bool {
	return slices.ContainsFunc(rs.snapshot(), func(r *execution) bool { return r.object.GetUID() == uid })
}

// Idle reports whether no run is at work.
func (rs *Reconciler) Idle() bool { return len(rs.snapshot()) == 0 }
