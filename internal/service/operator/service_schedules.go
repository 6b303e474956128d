package operator

import (
	"cmp"
	"context"
	"maps"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/engine/schedule"
	"cofferdam.dev/cofferdam/internal/service"
	"cofferdam.dev/cofferdam/internal/storage/location"
)

// chooseObjects returns the chosen schedules or locations, by name.
func chooseObjects[T client.Object](ctx context.Context, objects Objects[T], c service.Choice) ([]T, error) {
	all, err := objects.List(ctx)
	if err != nil {
		return nil, err
	}
	return service.Choose(c, objects.Noun, all)
}

// planRemoval is for schedules and locations, whose deletion deletes no data.
func planRemoval[T client.Object](ctx context.Context, objects Objects[T], c service.Choice) (d service.Deletion, err error) {
	chosen, err := chooseObjects(ctx, objects, c)
	for _, object := range chosen {
		d.Add(service.Target{Object: object, Delete: func(ctx context.Context) error { return objects.Remove(ctx, object) }})
	}
	return d, err
}

// ListSchedules implements service.Schedules.
func (s *Service) ListSchedules(ctx context.Context, c service.Choice) ([]*v1alpha1.Schedule, error) {
	return chooseObjects(ctx, s.client.Schedules, c)
}

// Schedule implements service.Schedules.
func (s *Service) Schedule(ctx context.Context, name string) (*v1alpha1.Schedule, error) {
	return s.client.Schedules.Get(ctx, name)
}

// CreateSchedule implements service.Schedules.
func (s *Service) CreateSchedule(ctx context.Context, created *v1alpha1.Schedule) ([]service.Verdict, error) {
	if err := s.checkSchedule(ctx, created.Spec); err != nil {
		return nil, err
	}
	if err := s.client.Schedules.Create(ctx, created); err != nil {
		return nil, err
	}
	if s.client.IsTenant {
		if err := s.awaitAcceptance(ctx, created); err != nil {
			return nil, err
		}
	} else if err := s.client.CheckSelection(ctx, created.Spec.Template); badinput.Is(err) { // What it names may be made before the first backup.
		s.noticef("Warning: as the cluster is now, its backups would fail: %v", err)
	}
	s.warnIfDown(ctx)
	return s.tryRetention(ctx, created), nil
}

// ChangeSchedule implements service.Schedules. Any schedule can be paused or unpaused, even one that is not valid.
func (s *Service) ChangeSchedule(ctx context.Context, current *v1alpha1.Schedule, spec v1alpha1.ScheduleSpec) (verdicts []service.Verdict, err error) {
	unpaused := spec
	if unpaused.Paused, unpaused.SkipImmediately = current.Spec.Paused, current.Spec.SkipImmediately; !equal(unpaused, current.Spec) {
		if err := s.checkSchedule(ctx, spec); err != nil {
			return nil, err
		}
	}
	if spec.Retention != current.Spec.Retention || spec.TimeZone != current.Spec.TimeZone {
		verdicts = s.tryRetention(ctx, &v1alpha1.Schedule{ObjectMeta: current.ObjectMeta, Spec: spec})
	}
	if err := s.client.Schedules.Patch(ctx, current, func() { current.Spec = spec }); err != nil || !s.client.IsTenant || spec.Paused {
		return verdicts, err
	}
	return verdicts, s.awaitAcceptance(ctx, current)
}

func (s *Service) checkSchedule(ctx context.Context, spec v1alpha1.ScheduleSpec) error {
	if _, err := s.locationForBackup(ctx, spec.Template); err != nil {
		return err
	}
	return schedule.Validate(spec)
}

func (s *Service) tryRetention(ctx context.Context, rules *v1alpha1.Schedule) []service.Verdict {
	verdicts, err := s.Retention(ctx, rules, service.FromRecords)
	if err != nil {
		s.noticef("Warning: cannot tell which backups its rules let go: %v", err)
	}
	return verdicts
}

// Retention implements service.Schedules.
func (s *Service) Retention(ctx context.Context, rules *v1alpha1.Schedule, from service.Evidence) ([]service.Verdict, error) {
	var open Opener
	if from == service.FromRecords {
		open = s.openIfAble
	}
	return s.client.Judge(ctx, rules, open, time.Now())
}

// BackupOfSchedule implements service.Schedules.
func (s *Service) BackupOfSchedule(ctx context.Context, name string, given *v1alpha1.Backup) (*v1alpha1.Backup, error) {
	source, err := s.Schedule(ctx, name)
	if err != nil {
		return nil, err
	}
	b := schedule.NewBackup(source, time.Now())
	b.Name = cmp.Or(given.Name, b.Name)
	maps.Copy(b.Labels, given.Labels)
	maps.Copy(b.Annotations, given.Annotations)
	dataPath := given.Spec.DataPath
	location.FillDataPath(&dataPath, v1alpha1.BackupStorageLocationSpec{DataPath: b.Spec.DataPath})
	b.Spec.DataPath, b.Spec.TTL = dataPath, cmp.Or(given.Spec.TTL, b.Spec.TTL)
	b.Spec.StorageLocation = cmp.Or(given.Spec.StorageLocation, b.Spec.StorageLocation)
	return b, nil
}

// PlanScheduleDeletion implements service.Schedules.
func (s *Service) PlanScheduleDeletion(ctx context.Context, c service.Choice) (service.Deletion, error) {
	return planRemoval(ctx, s.client.Schedules, c)
}
