package remote

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/engine"
	"cofferdam.dev/cofferdam/internal/install"
	"cofferdam.dev/cofferdam/internal/location"
	"cofferdam.dev/cofferdam/internal/schedule"
)

// Judge returns what the operator would decide about a schedule's backups, newest first, if s were as given.
func (o *Operator) Judge(ctx context.Context, s *v1alpha1.Schedule, now time.Time) ([]schedule.Verdict, error) {
	cluster, err := o.identity(ctx)
	if err != nil {
		return nil, fmt.Errorf("find out which backups are this cluster's: %w", err)
	}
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

// identity takes an operator that has no Deployment to have no --cluster-name.
func (o *Operator) identity(ctx context.Context) (schedule.Cluster, error) {
	system, err := o.Cluster.Typed.CoreV1().Namespaces().Get(ctx, metav1.NamespaceSystem, metav1.GetOptions{})
	if err != nil {
		return schedule.Cluster{}, err
	}
	installation, err := install.Find(ctx, o.Cluster, o.Namespace)
	if installation == nil {
		return schedule.Cluster{UID: string(system.UID)}, err
	}
	return schedule.Cluster{UID: string(system.UID), Name: installation.ClusterName}, nil
}
