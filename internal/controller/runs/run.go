package runs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/controller/shared"
	"cofferdam.dev/cofferdam/internal/engine/run"
	"cofferdam.dev/cofferdam/internal/engine/tenant"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/storage/location"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

const (
	// maxAttempts stops a run that takes the operator down with it each time.
	maxAttempts = 10
)

// work is what differs between a backup and a restore.
type work interface {
	// locate checks the spec, and chooses the location.
	locate(ctx context.Context) (*v1alpha1.BackupStorageLocation, error)
	// conflicts returns those of the earlier runs that must end first.
	conflicts(ctx context.Context, earlier []*execution) ([]*execution, error)
	// recorded returns the run as the repository has it, if it has finished there, or else nil.
	recorded(ctx context.Context, repo *repository.Repository) (client.Object, error)
	// perform runs the engine on a copy of the object, and returns that copy.
	perform(ctx context.Context, env run.Env, l *v1alpha1.BackupStorageLocation, started metav1.Time) (client.Object, *v1alpha1.Report, error)
}

// execution is one Backup or Restore, from when this process takes it up until its last status is written.
type execution struct {
	*Reconciler

	// Other runs read these, so they never change.
	object client.Object
	// recorded is the object under its name in the repository. tenancy is nil for an administrator's run.
	recorded client.Object
	tenancy  *tenant.Tenancy
	work     work
	cancel   context.CancelCauseFunc
	done     chan struct{}
	takenUp  time.Time

	earlier  []*execution
	log      *runLog
	tracker  *tracker
	location *v1alpha1.BackupStorageLocation
	// started is nil until the first attempt.
	started *metav1.Time
	// changed says that the run may have changed something, and so is past failing for its input alone.
	changed bool
	result  client.Object
	report  *v1alpha1.Report
}

func newRun(rs *Reconciler, object client.Object, t *tenant.Tenancy, cancel context.CancelCauseFunc) *execution {
	r := &execution{
		Reconciler: rs, object: object, recorded: object, tenancy: t, cancel: cancel, done: make(chan struct{}), takenUp: time.Now(),
		tracker: newTracker(shared.KindOf(object), rs.Metrics), started: shared.RunStatus(object).StartTimestamp,
	}
	var own *tenantRun
	if t != nil {
		r.recorded, own = asRecorded(rs, t, object)
	}
	r.changed, r.log = r.started != nil, newRunLog(rs.Operator, r.recorded)
	switch recorded := r.recorded.(type) {
	case *v1alpha1.Backup:
		r.work = backupWork{rs.Operator, recorded, own}
	case *v1alpha1.Restore:
		r.work = newRestoreWork(rs.Operator, recorded, own)
	}
	return r
}

func (r *execution) String() string {
	return strings.ToLower(shared.KindOf(r.object)) + " " + r.recorded.GetName()
}

func (r *execution) runToEnd(ctx context.Context) {
	for _, other := range r.earlier {
		if other.String() == r.String() {
			<-other.done // A namesake, whose object was deleted, is still tidying up.
		}
	}
	if shared.RetryUntilDone(r.Life, func() error { return r.log.load(r.Life) }) != nil {
		return
	}
	err := r.execute(ctx)
	ending, stop := shared.WithGrace(r.Life, shared.FinalCheckTimeout)
	defer stop()
	switch {
	case err != nil && r.Life.Err() != nil:
		r.log.Warn("the operator is stopping; the next one will carry on")
		_ = r.log.save(ending) // The operator's own log has it too.
	case err != nil && ctx.Err() != nil:
		r.conclude(ending, context.Cause(ctx))
	default:
		r.conclude(ending, err)
	}
}

func (r *execution) execute(ctx context.Context) error {
	if err := r.retry(ctx, r.settleLocation); err != nil {
		return err
	}
	if attempts := shared.RunStatus(r.object).Attempts; attempts >= maxAttempts {
		return fmt.Errorf("the operator stopped %d times during this run: see whether its pod runs out of memory", attempts)
	}
	release, err := r.awaitTurn(ctx)
	if err != nil {
		return err
	}
	defer release()
	if err := shared.RetryUntilDone(ctx, func() error { return r.begin(ctx) }); err != nil {
		return err
	}
	defer r.keepReporting(ctx)()
	return r.retry(ctx, r.try)
}

// settleLocation labels the object with its location, to which a resumed run keeps even if the default has changed.
func (r *execution) settleLocation(ctx context.Context) (err error) {
	if r.started != nil && r.tenancy != nil { // A tenant can change the label.
		r.location, err = r.LocationNamed(r.Life, cmp.Or(r.log.location, r.tenancy.Limits.StorageLocation))
		return r.HideLocation(r.tenancy.Namespace, err)
	}
	if r.started != nil {
		var all v1alpha1.BackupStorageLocationList
		if err := r.Cached(r.Life, &all); err != nil {
			return err
		}
		if r.location = shared.LocationOf(r.object, all.Items); r.location == nil {
			return badinput.Errorf("its location, %s, is gone", r.object.GetLabels()[v1alpha1.LocationLabel])
		}
		return nil
	}
	if r.location, err = r.work.locate(ctx); err != nil {
		return err
	}
	_, err = shared.EditMeta(ctx, r.Operator, r.object, func(object client.Object) { shared.LabelLocation(object, r.location) })
	return err
}

func (r *execution) begin(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	attempt, started := shared.RunStatus(r.object).Attempts+1, cmp.Or(r.started, new(metav1.Now()))
	r.log.location = r.location.Name
	if err := r.log.save(ctx); err != nil {
		r.log.Warn("the log cannot be saved yet", "error", err)
	}
	live, err := shared.EditStatus(ctx, r.Operator, r.object, func(object client.Object) {
		status := shared.RunStatus(object)
		status.Phase, status.Attempts, status.StartTimestamp = v1alpha1.PhaseInProgress, attempt, started
		shared.MarkWorking(object, "Running", "")
		r.markOwner(object)
	})
	if err != nil {
		return err
	}
	if r.started = started; attempt == 1 {
		r.Announce(live, true, "Started", "started, with location "+r.location.Name)
	} else {
		r.log.Info("resumed", "attempt", attempt)
		r.Announce(live, true, "Resumed", fmt.Sprintf("resumed, for attempt %d", attempt))
	}
	return nil
}

// retry repeats a step after faults that may pass.
func (r *execution) retry(ctx context.Context, step func(context.Context) error) error {
	for try := 1; ; try++ {
		err := step(ctx)
		switch tries := shared.AttemptsFor(err); {
		case err == nil || ctx.Err() != nil || tries == 1:
			return err
		case try >= tries:
			return fmt.Errorf("gave up after %d tries: %w", try, err)
		}
		r.log.Warn("trying again", "in", shared.PauseAfter(try), "error", err)
		r.Metrics.Retried(shared.KindOf(r.object))
		r.Announce(r.object, false, "Retrying", err.Error())
		r.reportProgress(ctx, "Retrying", "trying again after: "+err.Error())
		if err := kube.Sleep(ctx, shared.PauseAfter(try)); err != nil {
			return err
		}
	}
}

// reportProgress tells what the run is doing, if the API server is there to hear it.
func (r *execution) reportProgress(ctx context.Context, reason, message string) {
	_, _ = shared.EditStatus(ctx, r.Operator, r.object, func(object client.Object) { shared.MarkWorking(object, reason, message) })
}

func (r *execution) try(ctx context.Context) (err error) {
	defer func() {
		if fault := recover(); fault != nil {
			r.log.Error("panic", "value", fault, "stack", string(debug.Stack()))
			r.changed, err = true, fmt.Errorf("internal error: %v", fault)
		}
	}()
	return r.UseFor(ctx, r.object.GetNamespace(), r.location.Name, func(l *v1alpha1.BackupStorageLocation, repo *repository.Repository) (err error) {
		if r.tenancy != nil {
			r.log.Conceal(location.Concealer(l.Spec))
		}
		if r.changed {
			if found, err := r.takeRecord(ctx, repo); found || err != nil {
				return err
			}
		}
		r.reportProgress(ctx, "Running", "")
		env := r.Env
		env.Repo, env.Journal, env.Progress = repo, r.log.Journal, r.tracker
		if r.SelfService {
			env.Patience = tenantsPatience
		}
		r.result, r.report, err = r.work.perform(ctx, env, l, *r.started)
		r.changed = r.changed || r.report != nil || !badinput.Is(err) || errors.Is(err, tenant.ErrTooLarge)
		return err
	})
}

// takeRecord finds out whether an earlier try got further than it could tell.
func (r *execution) takeRecord(ctx context.Context, repo *repository.Repository) (found bool, err error) {
	recorded, err := r.work.recorded(ctx, repo)
	if recorded != nil {
		r.result = recorded
	}
	return recorded != nil, err
}
