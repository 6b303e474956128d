package locations

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/controller/shared"
	"cofferdam.dev/cofferdam/internal/engine/schedule"
	"cofferdam.dev/cofferdam/internal/storage/location"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// The schedules of tasks, and the reason for one that cannot be read.
const (
	Never = "never"
	// Daily is the default. The defaults count from the last time, so that clusters that share a store do not all come at midnight.
	Daily  = "@every 24h"
	weekly = "@every 168h"
	// taskRetry is how soon a chore that failed, or was killed, is tried again if its schedule does not come first.
	taskRetry = 6 * time.Hour

	ReasonInvalidSchedule = "InvalidSchedule"
)

// MaintenanceTask is one kind of maintenance of one location.
type MaintenanceTask struct {
	task location.Task
	// When is a schedule, or never.
	When string
	// do returns a summary.
	do func(context.Context, *v1alpha1.BackupStorageLocation, *repository.Repository) (string, error)
}

// runningTask is the maintenance that a location is undergoing. Its methods take nil for none.
type runningTask struct {
	location *v1alpha1.BackupStorageLocation
	cancel   context.CancelFunc
}

func (r *runningTask) stop() {
	if r != nil {
		r.cancel()
	}
}

// stopUnlessFor stops a chore whose location has changed, perhaps to ReadOnly.
func (r *runningTask) stopUnlessFor(l *v1alpha1.BackupStorageLocation) {
	if r != nil && (r.location.UID != l.UID || r.location.Generation != l.Generation) {
		r.cancel()
	}
}

// TasksOf returns a location's maintenance tasks, with their schedules.
func (c *Reconciler) TasksOf(ctx context.Context, l *v1alpha1.BackupStorageLocation) []MaintenanceTask {
	m := l.Spec.Maintenance
	when := func(possible bool, given, otherwise string) string {
		if !possible {
			return Never
		}
		return cmp.Or(strings.TrimSpace(given), otherwise)
	}
	original, _ := c.OriginalOf(ctx, l) // The cache fails only when the operator is stopping.
	prunes := m.PruneSchedule != "" || original != "" && l.Status.Backups > 0 || meta.IsStatusConditionTrue(l.Status.Conditions, v1alpha1.ConditionUsed)
	return []MaintenanceTask{
		{location.Verify, when(true, m.VerifySchedule, weekly), c.verify},
		{location.Prune, when(prunes && l.Spec.AccessMode != v1alpha1.AccessReadOnly, m.PruneSchedule, Daily), c.prune},
		{location.Copy, when(m.CopyTo != "", m.CopySchedule, Daily), c.copy},
		{location.Drill, when(true, m.DrillSchedule, Never), c.drill},
	}
}

// due returns when a chore is next to be done, or zero for never.
func (ch MaintenanceTask) due(l *v1alpha1.BackupStorageLocation, now time.Time) (time.Time, error) {
	if strings.EqualFold(ch.When, Never) {
		return time.Time{}, nil
	}
	timetable, err := schedule.Parse(ch.When, "")
	if err != nil {
		return time.Time{}, fmt.Errorf("%sSchedule: %w", ch.task, err)
	}
	record, _ := ch.task.Record(&l.Status)
	attempt, success := schedule.UnlessFuture(record.LastAttempt, now), schedule.UnlessFuture(record.LastSuccess, now)
	if attempt == nil {
		return timetable.Next(schedule.Created(l, now)), nil
	}
	due := timetable.Next(attempt.Time)
	if again := attempt.Add(taskRetry); (success == nil || success.Before(attempt)) && again.Before(due) {
		return again, nil
	}
	return due, nil
}

// maintain starts the chore that has been due for longest, or returns how soon one will be. The end of a chore brings a visit.
func (c *Reconciler) maintain(ctx context.Context, l *v1alpha1.BackupStorageLocation, state *locationState) time.Duration {
	if l.Status.RepositoryID == "" {
		return sweepPeriod
	}
	var next MaintenanceTask
	soonest := time.Now().Add(sweepPeriod)
	for _, ch := range c.TasksOf(ctx, l) {
		due, err := ch.due(l, time.Now())
		if due.IsZero() || isMarkedInvalid(l, ch) {
			c.markUnscheduled(ctx, l, ch, err)
		}
		if !due.IsZero() && due.Before(soonest) {
			next, soonest = ch, due
		}
	}
	if wait := time.Until(soonest); wait > 0 {
		return wait
	}
	c.start(l, state, next)
	return sweepPeriod
}

func (c *Reconciler) start(l *v1alpha1.BackupStorageLocation, state *locationState, ch MaintenanceTask) {
	ctx, cancel := context.WithCancel(c.Life)
	state.chore.Store(&runningTask{l, cancel})
	c.Background(func() {
		defer cancel()
		c.perform(ctx, l, ch)
		state.chore.Store(nil)
		c.Wake(l.Name)
	})
}

func isMarkedInvalid(l *v1alpha1.BackupStorageLocation, ch MaintenanceTask) bool {
	_, kind := ch.task.Record(&l.Status)
	condition := meta.FindStatusCondition(l.Status.Conditions, kind)
	return condition != nil && condition.Reason == ReasonInvalidSchedule
}

// markUnscheduled shows an invalid schedule as a failure, and drops a verdict that nothing would ever replace.
func (c *Reconciler) markUnscheduled(ctx context.Context, l *v1alpha1.BackupStorageLocation, ch MaintenanceTask, invalid error) {
	_, kind := ch.task.Record(&l.Status)
	if invalid == nil && meta.FindStatusCondition(l.Status.Conditions, kind) == nil {
		return
	}
	if invalid != nil && !isMarkedInvalid(l, ch) {
		c.Announce(l, false, ReasonInvalidSchedule, invalid.Error())
	}
	// The next visit makes up for a failure.
	_, _ = shared.EditStatus(ctx, c.Operator, l, func(live *v1alpha1.BackupStorageLocation) {
		if conditions := shared.ConditionsAt(l.Generation, &live.Status.Observed); invalid != nil {
			conditions.Set(kind, false, ReasonInvalidSchedule, invalid.Error())
		} else {
			conditions.Remove(kind)
		}
	})
}

// perform notes the attempt first, so that a chore that kills the operator is not started again at once.
func (c *Reconciler) perform(ctx context.Context, l *v1alpha1.BackupStorageLocation, ch MaintenanceTask) {
	defer c.Garbage.Notify()
	ending, stop := shared.WithGrace(c.Life, shared.FinalCheckTimeout)
	defer stop()
	edit := func(change func(*v1alpha1.Chore, shared.Conditions)) error {
		return shared.RetryUntilDone(ending, func() error {
			_, err := shared.EditStatus(ending, c.Operator, l, func(live *v1alpha1.BackupStorageLocation) {
				record, _ := ch.task.Record(&live.Status)
				change(record, shared.ConditionsAt(l.Generation, &live.Status.Observed))
			})
			return err
		})
	}
	started, log := metav1.Now(), c.Log.With("location", l.Name, "task", ch.task)
	before, kind := ch.task.Record(&l.Status)
	if edit(func(record *v1alpha1.Chore, conditions shared.Conditions) {
		if before.Message == location.InProgress { // A chore that never ends would otherwise keep its last good verdict for ever.
			conditions.Set(kind, false, "Killed", "the operator stopped during the last try: see whether its pod runs out of memory")
		}
		record.LastAttempt, record.Message = &started, location.InProgress
	}) != nil {
		return
	}
	log.Info("maintenance started")
	var summary string
	err := c.Repos.Use(ctx, l, func(repo *repository.Repository) (err error) {
		summary, err = ch.do(ctx, l, repo)
		return err
	})
	if err != nil && ctx.Err() != nil {
		log.Info("maintenance was interrupted, and will start again")
		_ = edit(func(record *v1alpha1.Chore, _ shared.Conditions) { *record = *before }) // Failing that, it counts as killed.
		return
	}
	if errors.Is(err, ErrNothingToDrill) {
		log.Info("maintenance ended", "outcome", "Skipped", "summary", err.Error())
		_ = edit(func(record *v1alpha1.Chore, conditions shared.Conditions) { // As above.
			record.Message = err.Error()
			conditions.Remove(kind)
		})
		return
	}
	outcome := "Succeeded"
	if err != nil {
		outcome, summary = "Failed", err.Error()
	}
	log.Info("maintenance ended", "outcome", outcome, "summary", summary)
	c.Metrics.Maintained(l.Name, ch.task, time.Since(started.Time), err)
	c.Announce(l, err == nil, kind, fmt.Sprintf("%s %s: %s", ch.task, strings.ToLower(outcome), summary))
	_ = edit(func(record *v1alpha1.Chore, conditions shared.Conditions) { // As above.
		if record.Message = shared.Bounded(summary); err == nil {
			record.LastSuccess = new(metav1.Now())
		}
		conditions.Set(kind, err == nil, outcome, summary)
	})
}
