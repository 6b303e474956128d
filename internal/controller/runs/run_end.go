package runs

import (
	"cmp"
	"context"
	"errors"

	"cofferdam.dev/cofferdam/internal/engine/run"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/controller/metrics"
	"cofferdam.dev/cofferdam/internal/controller/shared"
	"cofferdam.dev/cofferdam/internal/data/mover"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// conclude tidies up first, so that whoever sees the last phase finds nothing left. cause is what ended the run early.
func (r *execution) conclude(ctx context.Context, cause error) {
	if cause != nil && r.changed && r.location != nil && r.finishedAfterAll(ctx) {
		cause = nil
	}
	if cause != nil {
		r.log.Error("ended early", "cause", cause)
		r.cleanUp(ctx)
	} else if shared.RunStatus(r.object).Attempts > 0 {
		// This attempt may have needed no movers, and so not have met those of the last. Failing this, they expire.
		_ = mover.Abandon(ctx, r.Env.Cluster.Typed, r.Env.Namespace, r.log.run)
	}
	if cause == nil && hasLogInRepository(r.result) {
		r.log.discard(ctx)
	} else {
		r.log.tidy = r.log.tidy || cause == nil
		_ = r.log.save(ctx) // The operator's own log has it too.
	}
	var ended client.Object
	err := shared.RetryUntilDone(ctx, func() (err error) {
		ended, err = shared.EditStatus(ctx, r.Operator, r.object, func(object client.Object) { r.writeEnd(object, cause) })
		return err
	})
	if apierrors.IsNotFound(err) && (r.log.tidy || cause == nil) {
		r.log.discard(ctx)
	}
	if err != nil {
		return
	}
	status := shared.RunStatus(ended)
	r.Announce(ended, status.Phase == v1alpha1.PhaseCompleted, string(status.Phase), shared.Summary(status))
	if changes := shared.SharpChanges(ended); changes != "" {
		r.Announce(ended, false, v1alpha1.ConditionSharpChange, changes)
	}
	schedule := shared.ScheduleOf(ended)
	if r.tenancy != nil {
		schedule = metrics.Tenants
	}
	r.Metrics.Finished(metrics.Run{Kind: shared.KindOf(ended), Schedule: schedule, Status: *status, Report: r.report})
}

func (r *execution) finishedAfterAll(ctx context.Context) (found bool) {
	ctx, cancel := context.WithTimeout(ctx, shared.FinalCheckTimeout)
	defer cancel()
	// If the store is away and does have a backup's record, a later sync puts its status right.
	_ = r.Repos.Use(ctx, r.location, func(repo *repository.Repository) (err error) {
		found, err = r.takeRecord(ctx, repo)
		return err
	})
	return found
}

// cleanUp removes what the run has left. What it cannot, the janitor tries later.
func (r *execution) cleanUp(ctx context.Context) {
	if r.changed {
		journal := r.log.Journal
		if r.tenancy != nil { // Tidying up also speaks of other dead runs.
			journal = run.NewJournal(r.Log.With("run", r.String()).Handler())
		}
		if err := abandon(ctx, r.Operator, cmp.Or(r.result, r.recorded), r.log.location, journal); err != nil {
			r.log.Warn("tidying up is put off", "error", err)
			return
		}
	}
	r.log.tidy = true
}

func (r *execution) writeEnd(object client.Object, cause error) {
	if r.result != nil {
		shared.TakeStatus(object, r.result)
	}
	status := shared.RunStatus(object)
	status.Progress = r.tracker.progress()
	if cause != nil {
		status.Phase, status.FailureReason, status.CompletionTimestamp = v1alpha1.PhaseFailed, cause.Error(), new(metav1.Now())
	}
	switch {
	case errors.Is(cause, errCancelled):
		status.Phase = v1alpha1.PhaseCancelled
	case badinput.Is(cause) && !r.changed:
		status.ValidationErrors = shared.MessagesOf(cause)
	}
	shared.MarkEnded(object)
}

// hasLogInRepository is not sure of a restore with warnings, as one of them may be that it has not.
func hasLogInRepository(object client.Object) bool {
	if b, isBackup := object.(*v1alpha1.Backup); isBackup {
		return b.Status.RecordUID != ""
	}
	status := object.(*v1alpha1.Restore).Status
	return status.RecordUID != "" && status.Warnings == 0 && status.FailureReason == ""
}
