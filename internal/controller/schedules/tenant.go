package schedules

import (
	"cmp"
	"context"
	"time"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/engine/schedule"
	"cofferdam.dev/cofferdam/internal/engine/tenant"
)

// checkTenant returns a usage error if a tenant's Schedule has to stop. It asks about its author
// only when that matters, or a thousand Schedules would keep the API server busy.
func (c Scheduler) checkTenant(ctx context.Context, s *v1alpha1.Schedule) error {
	now, status := time.Now(), s.Status
	if status.ObservedGeneration == s.Generation && status.Phase == v1alpha1.SchedulePhaseEnabled && (status.NextBackup == nil || status.NextBackup.After(now)) {
		return nil
	}
	t, err := c.Tenancy(ctx, s.Namespace)
	if t == nil {
		return cmp.Or(err, badinput.Errorf("its namespace is being deleted"))
	}
	template, err := tenant.ConfineBackup(t.Namespace, s.Spec.Template)
	if err := cmp.Or(err, tenant.CheckName(t.Namespace, s.Name, len(schedule.BackupName("s", c.Env.ClusterName, now))-len("s"))); err != nil {
		return err
	}
	timetable, err := schedule.Parse(s.Spec.Schedule, s.Spec.TimeZone)
	if err != nil {
		return err
	}
	if least := t.MinInterval(); least > 0 && timetable.ShortestGap(now) < least {
		return badinput.Errorf("namespace %s may back up every %s, and this would after %s", t.Namespace, least, timetable.ShortestGap(now))
	}
	author, err := c.AuthorOf(ctx, t, s)
	if err != nil {
		return err
	}
	return author.CheckBackup(ctx, template)
}
