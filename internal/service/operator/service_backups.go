package operator

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/engine/backup"
	"cofferdam.dev/cofferdam/internal/engine/catalog"
	"cofferdam.dev/cofferdam/internal/engine/restore/drill"
	"cofferdam.dev/cofferdam/internal/engine/tenant"
	"cofferdam.dev/cofferdam/internal/option"
	"cofferdam.dev/cofferdam/internal/service"
	"cofferdam.dev/cofferdam/internal/storage/location"
)

// CreateBackup implements service.Backups.
func (s *Service) CreateBackup(ctx context.Context, b *v1alpha1.Backup, options service.RunOptions) (service.Result, error) {
	if options.NeedsReport && !options.Wait {
		return service.Result{}, service.ErrNotAwaited
	}
	l, err := s.locationForBackup(ctx, b.Spec)
	if err != nil {
		return service.Result{}, err
	}
	b, joined, err := s.client.Backups.Submit(ctx, b)
	if err != nil {
		return service.Result{}, err
	}
	return submitted[*v1alpha1.Backup]{s.client.Backups, b, joined, l, func() (*v1alpha1.Report, error) {
		found := s.lookUpBackup(ctx, b.Name)
		if err := found.Err(); err != nil {
			return nil, err
		}
		return found.Stored.Report(ctx, false)
	}}.conclude(ctx, s, options.Wait)
}

// locationForBackup checks what would make the operator refuse a backup, so that a caller who does not wait hears of it too.
// A tenant has no location.
func (s *Service) locationForBackup(ctx context.Context, spec v1alpha1.BackupSpec) (*v1alpha1.BackupStorageLocation, error) {
	if err := s.options.Overrides.Refuse(); err != nil {
		return nil, err
	}
	if s.client.IsTenant {
		_, err := tenant.ConfineBackup(s.client.Namespace, spec)
		return nil, err
	}
	l, err := s.client.Location(ctx, spec.StorageLocation)
	if err != nil {
		return nil, err
	}
	if l.Status.Phase == v1alpha1.LocationUnavailable {
		s.noticef("Warning: location %s is %s", l.Name, phaseOfLocation(l))
	}
	return l, s.client.CheckWritable(ctx, l)
}

// PreviewBackup implements service.Backups. It plans here, with the settings that the operator would use.
func (s *Service) PreviewBackup(ctx context.Context, b *v1alpha1.Backup) (*v1alpha1.Report, error) {
	l, err := s.locationForBackup(ctx, b.Spec)
	if err != nil {
		return nil, err
	}
	if s.client.IsTenant {
		records, err := s.tenantsArchive(ctx)
		if err != nil {
			return nil, err
		}
		return records.PreviewBackup(ctx, b)
	}
	location.FillBackup(b, l.Spec)
	return backup.Preview(ctx, s.envAt(ctx, l), b)
}

// CancelBackups implements service.Backups.
func (s *Service) CancelBackups(ctx context.Context, names []string) ([]service.Result, error) {
	return cancelRuns(ctx, s, s.client.Backups, names)
}

// ListBackups implements service.Backups.
func (s *Service) ListBackups(ctx context.Context, c service.Choice) ([]*v1alpha1.Backup, error) {
	if s.client.IsTenant {
		return s.tenantsBackups(ctx, c)
	}
	return chooseRuns(ctx, s, s.client.Backups, c)
}

// Expired implements service.Backups.
func (s *Service) Expired(ctx context.Context, all []*v1alpha1.Backup) map[*v1alpha1.Backup]bool {
	policies, _ := s.client.Policies(ctx, nil) // Without them, no backup that calendar rules may keep is marked.
	return catalog.Expired(slices.DeleteFunc(service.OldestFirst(all), tenant.IsPart), policies, time.Now())
}

// ReadBackups implements service.Backups.
func (s *Service) ReadBackups(ctx context.Context, names []string, use func([]service.Backup) error) error {
	found := make([]service.Backup, len(names))
	for i, name := range names {
		found[i] = s.lookUpBackup(ctx, name)
	}
	return use(found)
}

func (s *Service) lookUpBackup(ctx context.Context, name string) service.Backup {
	found := lookUp(ctx, s, s.client.Backups, name, service.Archive.OpenBackup)
	if errors.Is(found.NotFound, ErrNotFound) {
		if schedule, missing := s.client.Schedules.Get(ctx, name); missing == nil {
			objects, _ := s.client.Backups.List(ctx) // Only for the hint.
			found.NotFound = badinput.Errorf("backup %q: %w%s", name, ErrNotFound, catalog.SuggestSchedule(schedule.Name, objects, time.Now()))
		}
	}
	return found
}

// Drill implements service.Backups. It has the movers' settings of the backup's location.
func (s *Service) Drill(ctx context.Context, b service.Backup, options drill.Options) (drill.Result, error) {
	if s.client.IsTenant {
		return drill.Result{}, badinput.Errorf("a drill makes namespaces, and so is for administrators: a tenant can clone, with %s", option.NamespaceMappings)
	}
	location.FillDataPath(&options.DataPath, v1alpha1.BackupStorageLocationSpec{DataPath: v1alpha1.DataPath{Mover: b.Location.Spec.Mover}})
	records, err := s.archiveOf(ctx, b.Location, service.ReadOnly)
	if err != nil {
		return drill.Result{}, err
	}
	return records.Drill(ctx, string(b.Stored.Recorded().UID), options)
}

// HoldBackups implements service.Backups. It refuses a read-only location or a copy, where a hold would not bind
// the cluster that lets the backup expire.
func (s *Service) HoldBackups(ctx context.Context, c service.Choice, reason string) ([]string, error) {
	backups, err := s.chooseOwn(ctx, c)
	var locations []*v1alpha1.BackupStorageLocation
	if err == nil && !s.client.IsTenant {
		locations, err = s.client.Locations.List(ctx)
	}
	if err != nil {
		return nil, err
	}
	for _, l := range locations {
		if i := slices.IndexFunc(backups, func(b *v1alpha1.Backup) bool { return In(b, l.Name) }); i >= 0 {
			if err := s.client.CheckWritable(ctx, l); err != nil {
				return nil, fmt.Errorf("backup %s: %w", backups[i].Name, err)
			}
		}
	}
	s.warnIfDown(ctx)
	return service.HoldEach(backups, func(b *v1alpha1.Backup) error { return s.client.Hold(ctx, b, reason) })
}

// PlanBackupDeletion implements service.Backups.
func (s *Service) PlanBackupDeletion(ctx context.Context, c service.Choice) (service.Deletion, error) {
	backups, err := s.chooseOwn(ctx, c)
	if err != nil {
		return service.Deletion{}, err
	}
	d := s.newDeletion(ctx)
	for _, b := range backups {
		addRequest(&d, c, s.client.Backups, b)
	}
	return d, nil
}

// PlanExpiry implements service.Backups. It chooses what the operator would delete at its next look.
func (s *Service) PlanExpiry(ctx context.Context, c service.Choice) (service.Deletion, error) {
	verdicts, err := s.client.Judge(ctx, nil, s.openIfAble, time.Now())
	if err != nil {
		return service.Deletion{}, err
	}
	d := s.newDeletion(ctx)
	var going []*v1alpha1.Backup
	for _, v := range verdicts {
		switch name := s.options.Location; {
		case name != "" && !In(v.Backup, name):
		case !v.Keep && v.Object != nil:
			going = append(going, v.Object)
		case !v.Keep:
			d.Spare(c, v.Backup, "it has no Backup object, and the operator deletes it within the hour", time.Time{})
		case v.Goes():
			d.Spare(c, v.Backup, "it was adopted", v.GraceUntil)
		case v.GoesIfAdopted:
			d.Spare(c, v.Backup, v.Reason, time.Time{})
		}
	}
	going, err = service.Choose(c, "backup", going)
	for _, b := range going {
		addRequest(&d, c, s.client.Backups, b)
	}
	return d, err
}
