package remote

import (
	"cmp"
	"context"
	"slices"
	"time"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/engine"
	"cofferdam.dev/cofferdam/internal/location"
	"cofferdam.dev/cofferdam/internal/schedule"
)

// Judge returns what the operator would decide about a schedule's backups, newest first, if s were as given.
func (o *Operator) Judge(ctx context.Context, s *v1alpha1.Schedule, now time.Time) ([]schedule.Verdict, error) {
	locations, err := o.Locations.List(ctx)
	if err != nil {
		return nil, err
	}
	backups, err := o.Backups.List(ctx)
	if err != nil {
		return nil, err
	}
	var verdicts []schedule.Verdict
	for _, l := range locations {
		own := slices.DeleteFunc(slices.Clone(backups), func(b *v1alpha1.Backup) bool {
			return engine.ScheduleOf(b) != engine.Label(s.Name) || !In(b, l.Name) || b.Status.RecordUID == ""
		})
		original := location.OriginalOf(values(locations), l)
		cluster := schedule.Cluster{UID: l.Status.ClusterUID, Name: l.Status.ClusterName}
		for _, v := range schedule.OwnerAt(l, cluster).Judge(own, []v1alpha1.Schedule{*s}, now) {
			switch {
			case v.Keep:
			case l.Spec.AccessMode == v1alpha1.AccessReadOnly:
				v.Keep, v.Reason = true, "its location is read-only"
			case original != "":
				v.Keep, v.Reason = true, "its location is a copy of "+original
			}
			verdicts = append(verdicts, v)
		}
	}
	slices.SortStableFunc(verdicts, func(a, b schedule.Verdict) int {
		return cmp.Compare(schedule.Started(b.Backup).Unix(), schedule.Started(a.Backup).Unix())
	})
	return verdicts, nil
}
