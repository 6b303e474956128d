package runs

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/controller/shared"
	"cofferdam.dev/cofferdam/internal/engine/catalog"
	"cofferdam.dev/cofferdam/internal/engine/tenant"
)

// toldPerLook keeps the writing of statuses from holding up the next start.
const toldPerLook = 10

// line is where one tenant's runs of one kind wait. One of them runs at a time.
type line struct{ kind, namespace string }

func lineOf(object client.Object) line { return line{shared.KindOf(object), object.GetNamespace()} }

// turns remembers what tenants have had.
type turns struct {
	// served is only for Reconcile.
	served map[line]time.Time
	// began has a time.Time for the UID of each namespace that has begun a backup, even one that failed.
	began sync.Map
}

// serveTenants starts the runs whose turn has come. Tenants have as many slots as administrators, and a free one goes to the line that
// was served longest ago. So no tenant is delayed by more than one run of each other, however many those have asked for.
func (rs *Reconciler) serveTenants(ctx context.Context, waiting []client.Object) (result reconcile.Result, err error) {
	busy, free := map[line]bool{}, map[string]int{v1alpha1.BackupKind: rs.ConcurrentBackups, v1alpha1.RestoreKind: rs.ConcurrentRestores}
	take := func(l line) {
		if !busy[l] {
			busy[l] = true
			free[l.kind]--
		}
	}
	lookAgainIn := func(wait time.Duration) { result.RequeueAfter = min(cmp.Or(result.RequeueAfter, wait), wait) }
	for _, r := range rs.snapshot() {
		// A long run gives up its slot and goes on, or a few that never end would stop all tenants.
		if left := tenantsPatience - time.Since(r.takenUp); r.tenancy != nil && left > 0 {
			take(lineOf(r.object))
			lookAgainIn(left)
		} else if r.tenancy != nil {
			busy[lineOf(r.object)] = true
		}
	}
	if rs.tenants.served == nil || len(waiting)+len(busy) == 0 {
		rs.tenants.served = map[line]time.Time{}
	}
	slices.SortStableFunc(waiting, func(a, b client.Object) int {
		return rs.tenants.served[lineOf(a)].Compare(rs.tenants.served[lineOf(b)])
	})
	reasons := map[client.Object]string{}
	for _, object := range waiting {
		l, cancelled := lineOf(object), isCancelled(object)
		if !cancelled && (busy[l] || free[l.kind] <= 0) {
			reasons[object] = "waiting for its turn"
			continue
		}
		t, err := rs.Tenancy(ctx, l.namespace)
		if err != nil {
			return result, err
		}
		if t == nil {
			continue
		}
		if next := rs.nextScheduled(t, object); !cancelled && time.Until(next) > 0 {
			reasons[object] = "waiting for the shortest interval between the namespace's backups to pass"
			lookAgainIn(min(time.Until(next), time.Minute))
			continue
		}
		if started, err := rs.startIfToRun(ctx, object, t); err != nil {
			return result, err
		} else if started && !cancelled {
			take(l)
			rs.tenants.served[l] = time.Now()
		}
	}
	rs.tellWaiting(ctx, waiting, reasons)
	return result, nil
}

// tellWaiting gives some of the runs a status. Each write brings another look, which goes on with the rest.
func (rs *Reconciler) tellWaiting(ctx context.Context, waiting []client.Object, reasons map[client.Object]string) {
	told := 0
	for _, object := range waiting {
		if reasons[object] == "" || shared.RunStatus(object).Phase != "" {
			continue
		}
		marked := object.DeepCopyObject().(client.Object)
		shared.MarkWorking(marked, "Waiting", reasons[object])
		_ = rs.Client.Status().Patch(ctx, marked, shared.UnlessChanged(object)) // It starts all the same.
		if told++; told == toldPerLook {
			return
		}
	}
}

// nextScheduled is zero but for a Schedule's new backup, which waits where another would be refused.
func (rs *Reconciler) nextScheduled(t *tenant.Tenancy, object client.Object) time.Time {
	b, isBackup := object.(*v1alpha1.Backup)
	if !isBackup || catalog.ScheduleOf(b) == "" || b.Status.StartTimestamp != nil || t.MinInterval() == 0 {
		return time.Time{}
	}
	return t.NextStart(b, rs.lastStart(t, rs.Index.ShelfOf(t)))
}

// lastStart is that of the tenant's last backup.
func (rs *Reconciler) lastStart(t *tenant.Tenancy, shelf shared.Shelf) (last time.Time) {
	if newest := catalog.Newest(shelf.Backups, time.Now(), func(b *v1alpha1.Backup) bool { return !tenant.IsPart(b) }); newest != nil {
		last = catalog.Started(newest)
	}
	if began, known := rs.tenants.began.Load(t.UID); known && began.(time.Time).After(last) {
		return began.(time.Time)
	}
	return last
}
