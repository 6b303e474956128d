package operator

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/engine/catalog"
	"cofferdam.dev/cofferdam/internal/engine/restore"
	"cofferdam.dev/cofferdam/internal/engine/tenant"
	"cofferdam.dev/cofferdam/internal/service"
)

// This file has what a Service does otherwise for a tenant.

// IsTenant reports whether the namespace is a team's, which sees no locations.
func (s *Service) IsTenant() bool { return s.client.IsTenant }

// tenantsBackups adds to the namespace's objects its parts of the administrator's backups.
func (s *Service) tenantsBackups(ctx context.Context, c service.Choice) ([]*v1alpha1.Backup, error) {
	all, err := chooseRuns(ctx, s, s.client.Backups, service.Choice{})
	if err != nil {
		return nil, err
	}
	records, err := s.tenantsArchive(ctx)
	var seen []*v1alpha1.Backup
	if err == nil {
		seen, err = records.Backups(ctx)
	}
	if err != nil {
		s.noticef("Warning: the administrator's backups are left out: %v", err)
	}
	all = append(service.OldestFirst(all), slices.DeleteFunc(service.OldestFirst(seen), func(b *v1alpha1.Backup) bool { return !tenant.IsPart(b) })...)
	service.SortNewestFirst(all, func(b *v1alpha1.Backup) *metav1.Time { return b.Status.StartTimestamp })
	return service.Choose(c, "backup", all)
}

// chooseOwn is ListBackups for what is to be held or deleted.
func (s *Service) chooseOwn(ctx context.Context, c service.Choice) ([]*v1alpha1.Backup, error) {
	own, err := chooseRuns(ctx, s, s.client.Backups, c)
	if !s.client.IsTenant || !badinput.Is(err) {
		return own, err
	}
	seen, _ := s.tenantsBackups(ctx, c) // Only for a better message.
	if at := slices.IndexFunc(seen, tenant.IsPart); at >= 0 {
		return nil, badinput.Errorf("backup %s is the administrator's, who alone can hold or delete it", seen[at].Name)
	}
	return nil, err
}

// checkTenantsRestore finds out what would make the operator refuse it, so that a caller who does not wait hears of it too.
func (s *Service) checkTenantsRestore(ctx context.Context, spec v1alpha1.RestoreSpec) error {
	if _, err := tenant.ConfineRestore(s.client.Namespace, spec); err != nil {
		return err
	}
	if spec.BackupName != "" {
		return s.lookUpBackup(ctx, spec.BackupName).Err()
	}
	backups, err := s.tenantsBackups(ctx, service.Choice{})
	// Of several clusters' Schedules only the operator knows its own, so any will do here.
	if i := slices.IndexFunc(backups, func(b *v1alpha1.Backup) bool {
		return catalog.ScheduleOf(b) == catalog.Label(spec.ScheduleName) && catalog.IsGood(b)
	}); i >= 0 || err != nil {
		return err
	}
	_, err = restore.NewestOfSchedule(tenant.OfSchedule(service.OldestFirst(backups), spec.ScheduleName), spec, "")
	return err
}

// unpauseAsTenant also makes the user the author of a Schedule that has stopped, as it may have none.
func (s *Service) unpauseAsTenant(ctx context.Context, chosen []*v1alpha1.Schedule, options Unpausing) (done []*v1alpha1.Schedule, _ error) {
	for _, schedule := range chosen {
		err := s.client.Schedules.Patch(ctx, schedule, func() {
			schedule.Spec.Paused, schedule.Spec.SkipImmediately = false, cmp.Or(options.SkipImmediately, schedule.Spec.SkipImmediately)
			if schedule.Status.Phase == v1alpha1.SchedulePhaseFailedValidation {
				metav1.SetMetaDataAnnotation(&schedule.ObjectMeta, v1alpha1.AuthorAnnotation, "me") // Admission puts the user in its place.
			}
		})
		if err != nil {
			return done, err
		}
		done = append(done, schedule)
	}
	return done, nil
}

// awaitAcceptance tells a tenant, who cannot see its limits, if they keep a Schedule from running.
func (s *Service) awaitAcceptance(ctx context.Context, schedule *v1alpha1.Schedule) error {
	ctx, cancel := context.WithTimeout(ctx, silenceWarning)
	defer cancel()
	judged, err := s.client.Schedules.Await(ctx, schedule, func(s *v1alpha1.Schedule) bool { return s.Status.ObservedGeneration >= s.Generation })
	if err == nil && len(judged.Status.ValidationErrors) > 0 {
		return fmt.Errorf("schedule %s is saved, but makes no backups: %s", judged.Name, strings.Join(judged.Status.ValidationErrors, "; "))
	}
	return nil // Its status will tell.
}
