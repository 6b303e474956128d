// Package schedules creates the Backups of Schedules, and counts the claims that none covers.
package schedules

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/controller/shared"
	"cofferdam.dev/cofferdam/internal/engine/catalog"
	"cofferdam.dev/cofferdam/internal/engine/schedule"
)

// longestSleep bounds the harm of a clock that is set forward, which timers do not notice.
const longestSleep = 10 * time.Minute

// Scheduler makes the Backups of Schedules.
type Scheduler struct{ *shared.Operator }

// Reconcile creates a Schedule's Backup when it is due, and keeps its status.
func (c Scheduler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	ctx, cancel := context.WithTimeout(ctx, shared.RequestTimeout)
	defer cancel()
	s := &v1alpha1.Schedule{ObjectMeta: metav1.ObjectMeta{Namespace: request.Namespace}}
	if !c.Serves(ctx, s) {
		return reconcile.Result{}, nil
	}
	err := c.Live.Get(ctx, request.NamespacedName, s)
	if apierrors.IsNotFound(err) && request.Namespace == c.Env.Namespace {
		c.Metrics.ForgetSchedule(catalog.Label(request.Name))
	}
	if err != nil || s.DeletionTimestamp != nil {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	if c.AtHome(s) {
		c.Metrics.Expect(catalog.Label(s.Name))
	}
	before := s.DeepCopy()
	if err := c.advance(ctx, s); err != nil {
		c.Announce(s, false, "BackupNotCreated", err.Error())
		return reconcile.Result{}, err
	}
	if !equality.Semantic.DeepEqual(before.Status, s.Status) {
		if err := c.Client.Status().Patch(ctx, s, client.MergeFrom(before)); err != nil {
			return reconcile.Result{}, client.IgnoreNotFound(err)
		}
	}
	// An overdue Schedule is woken by the end of the Backup that it waits for.
	if next := s.Status.NextBackup; next != nil && time.Until(next.Time) > -time.Minute {
		return reconcile.Result{RequeueAfter: min(max(time.Until(next.Time), time.Second/2), longestSleep)}, nil
	}
	return reconcile.Result{RequeueAfter: longestSleep}, nil
}

func (c Scheduler) advance(ctx context.Context, s *v1alpha1.Schedule) error {
	running, err := c.review(ctx, s)
	if err != nil {
		return err
	}
	status := &s.Status
	isNews := status.ObservedGeneration != s.Generation || status.Phase == v1alpha1.SchedulePhaseEnabled
	invalid := schedule.Validate(s.Spec)
	if invalid == nil && !c.AtHome(s) {
		if invalid = c.checkTenant(ctx, s); invalid != nil && !badinput.Is(invalid) {
			return invalid
		}
	}
	conditions := shared.Observe(s, &status.Observed)
	if invalid != nil {
		status.Phase, status.ValidationErrors, status.NextBackup = v1alpha1.SchedulePhaseFailedValidation, shared.MessagesOf(invalid), nil
		conditions.Set(v1alpha1.ConditionReady, false, string(status.Phase), invalid.Error())
		conditions.Set(v1alpha1.ConditionStalled, true, string(status.Phase), invalid.Error())
		if isNews {
			c.Announce(s, false, string(status.Phase), invalid.Error())
		}
		return nil
	}
	status.Phase, status.ValidationErrors = v1alpha1.SchedulePhaseEnabled, nil
	conditions.Remove(v1alpha1.ConditionStalled)
	timetable, err := schedule.Parse(s.Spec.Schedule, s.Spec.TimeZone)
	if err != nil {
		return err
	}
	now := time.Now()
	due, isDue := timetable.Advance(s, running != "", now)
	switch {
	case catalog.IsRecovering(s):
		conditions.Set(v1alpha1.ConditionReady, s.Spec.Paused, "Recovering", "it was recovered, and makes no backups until `cofferdam schedule unpause` lets it go")
	case s.Spec.Paused:
		conditions.Set(v1alpha1.ConditionReady, true, "Paused", "")
	case running != "" && status.NextBackup.Time.Before(now):
		conditions.Set(v1alpha1.ConditionReady, true, "Waiting", "the next backup is due, and waits for "+running)
	default:
		conditions.Set(v1alpha1.ConditionReady, true, string(status.Phase), "")
	}
	if isDue {
		status.LastBackupName, err = c.CreateBackup(ctx, s, due)
	}
	return err
}

// review notes the Schedule's newest results, and returns the name of one that has not ended, or "".
func (c Scheduler) review(ctx context.Context, s *v1alpha1.Schedule) (running string, err error) {
	var (
		backups   v1alpha1.BackupList
		locations v1alpha1.BackupStorageLocationList
	)
	if err := cmp.Or(c.CachedIn(ctx, s.Namespace, &backups), c.Cached(ctx, &locations)); err != nil {
		return "", err
	}
	all, last := catalog.Of(backups.Items), s.Status.LastBackupName
	if slices.ContainsFunc(all, func(b *v1alpha1.Backup) bool { return b.Name == last }) {
		last = ""
	}
	series := catalog.BySchedule(all)[catalog.Label(s.Name)]
	for _, b := range series {
		if shared.IsToRun(b) {
			running = b.Name
		}
	}
	own := c.Ownership(locations.Items)
	noteResults(&s.Status, slices.DeleteFunc(series, func(b *v1alpha1.Backup) bool { return !own(b) }), time.Now())
	if running != "" || last == "" {
		return running, nil
	}
	// The cache may not have seen the last Backup yet.
	var b v1alpha1.Backup
	if err := c.Live.Get(ctx, client.ObjectKey{Namespace: s.Namespace, Name: last}, &b); err != nil || !shared.IsToRun(&b) {
		return "", client.IgnoreNotFound(err)
	}
	return last, nil
}

func noteResults(status *v1alpha1.ScheduleStatus, backups []*v1alpha1.Backup, now time.Time) {
	status.LastSuccessfulBackup, status.LastRun = schedule.UnlessFuture(status.LastSuccessfulBackup, now), nil
	if good := catalog.Newest(backups, now, catalog.IsGood); good != nil {
		status.LastSuccessfulBackup = new(metav1.NewTime(catalog.Started(good)))
	}
	if last := catalog.Newest(backups, now, catalog.HasResult); last != nil {
		if status.LastRun = (&v1alpha1.LastRun{Name: last.Name, Phase: last.Status.Phase}); !catalog.IsGood(last) {
			status.LastRun.Message = shared.Bounded(shared.Summary(&last.Status.RunStatus))
		}
	}
}

// CreateBackup returns the name of the Backup for a moment, which it may have made before a crash.
func (c Scheduler) CreateBackup(ctx context.Context, s *v1alpha1.Schedule, due time.Time) (string, error) {
	const shortUID = 8
	b := schedule.NewBackup(s, due)
	for _, cluster := range []string{c.Env.ClusterName, fmt.Sprintf("%.*s", shortUID, c.ClusterUID)} {
		b.Name = schedule.BackupName(s.Name, cluster, due)
		err := c.Client.Create(ctx, b)
		if err == nil {
			c.Announce(s, true, "BackupCreated", "made backup "+b.Name)
		}
		if !apierrors.IsAlreadyExists(err) {
			return b.Name, err
		}
		var namesake v1alpha1.Backup
		if err := c.Live.Get(ctx, client.ObjectKeyFromObject(b), &namesake); err != nil {
			return "", err
		}
		// One that another cluster made is no backup of this one.
		if catalog.RecordOf(&namesake) == "" || c.Identity().Made(&namesake) {
			break
		}
	}
	return b.Name, nil
}
