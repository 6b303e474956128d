package operator

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/engine/catalog"
	"cofferdam.dev/cofferdam/internal/engine/schedule"
	"cofferdam.dev/cofferdam/internal/service"
	"cofferdam.dev/cofferdam/internal/storage/location"
)

// Opener returns a location's records, or nil if the Backup objects are to stand in for them.
type Opener func(context.Context, *v1alpha1.BackupStorageLocation) service.Archive

// Policies returns the Schedules' retention rules. trial, if set, replaces the Schedule of its name.
func (o *Client) Policies(ctx context.Context, trial *v1alpha1.Schedule) (catalog.Policies, error) {
	schedules, err := o.Schedules.List(ctx)
	if trial != nil {
		schedules = append(schedules, trial)
	}
	return schedule.Policies(values(schedules)), err
}

// Judge returns the operator's verdict on each backup, newest first. If s is set, it judges only that Schedule's backups,
// by the rules in s. It reads the records through open. If that is nil it uses the Backup objects, which may lag behind.
func (o *Client) Judge(ctx context.Context, s *v1alpha1.Schedule, open Opener, now time.Time) ([]service.Verdict, error) {
	objects, err := o.Backups.List(ctx)
	if err != nil {
		return nil, err
	}
	policies, err := o.Policies(ctx, s)
	if err != nil {
		return nil, err
	}
	var verdicts []service.Verdict
	var locations []*v1alpha1.BackupStorageLocation
	if o.IsTenant { // It cannot tell which of them another cluster made, and so has the last word on.
		recorded := slices.DeleteFunc(objects, func(b *v1alpha1.Backup) bool { return b.Status.RecordUID == "" })
		for _, v := range catalog.Anyone().Judge(recorded, policies, now) {
			verdicts = append(verdicts, service.Verdict{Verdict: v, Object: v.Backup})
		}
	} else if locations, err = o.Locations.List(ctx); err != nil {
		return nil, err
	}
	for _, l := range locations {
		j := locationRetention{location: l, policies: policies, now: now, leased: func(string) bool { return false }}
		if original := location.OriginalOf(values(locations), l); l.Spec.AccessMode == v1alpha1.AccessReadOnly {
			j.unwritable = "its location is read-only"
		} else if original != "" {
			j.unwritable = "its location is a copy of " + original
		}
		if err := j.read(ctx, objects, open); err != nil {
			return nil, err
		}
		verdicts = append(verdicts, j.judge()...)
	}
	verdicts = slices.DeleteFunc(verdicts, func(v service.Verdict) bool { return s != nil && catalog.ScheduleOf(v.Backup) != catalog.Label(s.Name) })
	slices.SortStableFunc(verdicts, func(a, b service.Verdict) int { return catalog.Started(b.Backup).Compare(catalog.Started(a.Backup)) })
	return verdicts, nil
}

// locationRetention judges the backups of one location.
type locationRetention struct {
	location *v1alpha1.BackupStorageLocation
	// unwritable says why nothing is deleted there.
	unwritable string
	policies   catalog.Policies
	now        time.Time

	backups []*v1alpha1.Backup
	// objects are by the UID of their record.
	objects map[string]*v1alpha1.Backup
	leased  func(uid string) bool
}

func (j *locationRetention) read(ctx context.Context, objects []*v1alpha1.Backup, open Opener) (err error) {
	j.objects = map[string]*v1alpha1.Backup{}
	for _, b := range objects {
		if In(b, j.location.Name) && b.Status.RecordUID != "" {
			j.backups, j.objects[b.Status.RecordUID] = append(j.backups, b), b
		}
	}
	if open == nil || j.unwritable != "" {
		return nil
	}
	repo := open(ctx, j.location)
	if repo == nil {
		return nil
	}
	records, err := repo.Backups(ctx)
	if err != nil {
		return err
	}
	// Tenants' backups go by Schedules that are not here.
	j.backups = slices.DeleteFunc(service.OldestFirst(records), func(b *v1alpha1.Backup) bool {
		return b.Status.Phase == service.PhaseUnreadable || b.Status.Tenant != nil && j.objects[string(b.UID)] == nil
	})
	for _, b := range j.backups {
		b.Status.RecordUID, b.Labels = string(b.UID), labels.Merge(b.Labels, labels.Set{v1alpha1.LocationLabel: catalog.Label(j.location.Name)})
	}
	j.leased, err = repo.Leased(ctx)
	return err
}

func (j *locationRetention) judge() []service.Verdict {
	status := j.location.Status
	owner := catalog.OwnerAt(j.location, catalog.Cluster{UID: status.ClusterUID, Name: status.ClusterName})
	ifAdopted := catalog.Anyone().Judge(j.backups, j.policies, j.now)
	verdicts := make([]service.Verdict, len(j.backups))
	for i, decided := range owner.Judge(j.backups, j.policies, j.now) {
		v := service.Verdict{Verdict: decided, Object: j.objects[decided.Backup.Status.RecordUID]}
		switch {
		case !v.Goes():
			v.GoesIfAdopted = j.unwritable == "" && !owner.Owns(v.Backup) && ifAdopted[i].Goes()
		case j.unwritable != "":
			v.Verdict = v.Spared(j.unwritable)
		case v.Object != nil && catalog.Hold(v.Object) != "":
			v.Verdict = v.Spared("held")
		case !v.Keep && j.leased(v.Backup.Status.RecordUID):
			v.Verdict = v.Spared(catalog.BeingRead)
		}
		verdicts[i] = v
	}
	return verdicts
}
