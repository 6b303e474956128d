package operator

import (
	"context"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/engine/catalog"
	"cofferdam.dev/cofferdam/internal/engine/restore"
	"cofferdam.dev/cofferdam/internal/service"
	"cofferdam.dev/cofferdam/internal/storage/location"
)

// CreateRestore implements service.Restores.
func (s *Service) CreateRestore(ctx context.Context, r *v1alpha1.Restore, options service.RunOptions) (service.Result, error) {
	if options.NeedsReport && !options.Wait {
		return service.Result{}, service.ErrNotAwaited
	}
	l, _, err := s.sourceOfRestore(ctx, r.Spec)
	if err != nil {
		return service.Result{}, err
	}
	r, joined, err := s.submitRestore(ctx, r)
	if err != nil {
		return service.Result{}, err
	}
	return s.concludeRestore(ctx, r, joined, l, options.Wait)
}

func (s *Service) concludeRestore(ctx context.Context, r *v1alpha1.Restore, joined bool, l *v1alpha1.BackupStorageLocation, wait bool) (service.Result, error) {
	return submitted[*v1alpha1.Restore]{s.client.Restores, r, joined, l, func() (*v1alpha1.Report, error) {
		return s.reportOfRestore(ctx, r.Name)
	}}.conclude(ctx, s, wait)
}

func (s *Service) reportOfRestore(ctx context.Context, name string) (*v1alpha1.Report, error) {
	found := lookUp(ctx, s, s.client.Restores, name, service.Archive.OpenRestore)
	if err := found.Err(); err != nil {
		return nil, err
	}
	return found.Stored.Report(ctx)
}

// submitRestore gives a restore without a name the first that is free.
func (s *Service) submitRestore(ctx context.Context, r *v1alpha1.Restore) (_ *v1alpha1.Restore, joined bool, err error) {
	if r.Name != "" {
		return s.client.Restores.Submit(ctx, r)
	}
	for at := time.Now(); ; at = at.Add(time.Second) {
		r.Name = service.RestoreName(r.Spec, at)
		if err := s.client.Restores.Create(ctx, r); !apierrors.IsAlreadyExists(err) {
			return r, false, err
		}
	}
}

// sourceOfRestore finds the location of the backup that a restore will read, and the UID of its record if that is known.
func (s *Service) sourceOfRestore(ctx context.Context, spec v1alpha1.RestoreSpec) (l *v1alpha1.BackupStorageLocation, uid string, err error) {
	if err := s.options.Overrides.Refuse(); err != nil {
		return nil, "", err
	}
	if s.client.IsTenant {
		return nil, "", s.checkTenantsRestore(ctx, spec)
	}
	b, err := s.backupOfRestore(ctx, spec)
	switch {
	case err != nil:
		return nil, "", err
	case b == nil || b.Status.RecordUID == "", spec.StorageLocation != "" && !In(b, spec.StorageLocation): // It is read from a copy.
		l, err = s.client.Location(ctx, spec.StorageLocation)
		return l, "", err
	default:
		l, err = s.client.LocationOf(ctx, b)
		return l, b.Status.RecordUID, err
	}
}

// backupOfRestore returns the Backup object that a restore means. It is nil where only the repository can tell.
func (s *Service) backupOfRestore(ctx context.Context, spec v1alpha1.RestoreSpec) (*v1alpha1.Backup, error) {
	if spec.BackupName == "" && spec.ScheduleName == "" {
		return nil, nil
	}
	backups, err := s.ListBackups(ctx, service.Choice{})
	if err != nil {
		return nil, err
	}
	if spec.ScheduleName != "" {
		return s.newestOfSchedule(ctx, backups, spec)
	}
	b, err := service.Named("backup", spec.BackupName, backups)
	if err != nil {
		return nil, s.lookUpBackup(ctx, spec.BackupName).Err()
	}
	if !catalog.IsUsable(b) {
		return nil, badinput.Errorf("backup %s is %s, so there is nothing to restore", b.Name, service.PhaseOf(b.Status.RunStatus))
	}
	return b, nil
}

// newestOfSchedule returns nil for a backup that is in the repository, and has no object yet.
func (s *Service) newestOfSchedule(ctx context.Context, objects []*v1alpha1.Backup, spec v1alpha1.RestoreSpec) (*v1alpha1.Backup, error) {
	cluster := s.installedEnv(ctx).ClusterName
	b, missing := restore.NewestOfSchedule(service.OldestFirst(objects), spec, cluster)
	if missing == nil {
		return b, nil
	}
	l, err := s.client.Location(ctx, s.options.Location)
	if err != nil {
		return nil, missing
	}
	records, err := s.archiveOf(ctx, l, service.ReadOnly)
	if err != nil {
		return nil, missing
	}
	recorded, err := records.Backups(ctx)
	if err == nil {
		_, err = restore.NewestOfSchedule(recorded, spec, cluster)
	}
	if err != nil {
		return nil, missing
	}
	return nil, nil
}

// PreviewRestore implements service.Restores. It makes the plan that the operator would make.
func (s *Service) PreviewRestore(ctx context.Context, r *v1alpha1.Restore) (*v1alpha1.Report, error) {
	l, uid, err := s.sourceOfRestore(ctx, r.Spec)
	if err != nil {
		return nil, err
	}
	records, err := s.archiveOf(ctx, l, service.ReadOnly)
	if err != nil {
		return nil, err
	}
	if l != nil {
		location.FillDataPath(&r.Spec.DataPath, l.Spec)
	}
	if uid != "" && r.Spec.BackupName != "" { // The object's name may not be the record's.
		found := records.OpenBackup(ctx, uid)
		if found.NotFound != nil {
			return nil, found.NotFound
		}
		r.Spec.BackupName = found.Object.Name
	}
	return records.PreviewRestore(ctx, r)
}

// CancelRestores implements service.Restores.
func (s *Service) CancelRestores(ctx context.Context, names []string) ([]service.Result, error) {
	return cancelRuns(ctx, s, s.client.Restores, names)
}

// ReadRestores implements service.Restores.
func (s *Service) ReadRestores(ctx context.Context, names []string, use func([]service.Restore) error) error {
	found := make([]service.Restore, len(names))
	for i, name := range names {
		found[i] = lookUp(ctx, s, s.client.Restores, name, service.Archive.OpenRestore)
	}
	return use(found)
}

// ListRestores implements service.Restores.
func (s *Service) ListRestores(ctx context.Context, c service.Choice) ([]*v1alpha1.Restore, error) {
	restores, _, err := s.chooseRestores(ctx, c)
	return restores, err
}

// chooseRestores takes the objects, and also the records that have none: the operator makes no objects for those,
// since a new Restore object would be run. recordOnly gives the location of each such record.
func (s *Service) chooseRestores(ctx context.Context, c service.Choice) (chosen []*v1alpha1.Restore, recordOnly map[*v1alpha1.Restore]*v1alpha1.BackupStorageLocation, err error) {
	all, err := chooseRuns(ctx, s, s.client.Restores, service.Choice{})
	if err != nil {
		return nil, nil, err
	}
	if chosen, err := service.Choose(c, "restore", slices.Clone(all)); err == nil && len(c.Names) > 0 || s.client.IsTenant {
		return chosen, nil, err
	}
	locations, err := s.searchedLocations(ctx)
	if err != nil {
		return nil, nil, err
	}
	listed := map[string]bool{}
	for _, r := range all {
		listed[string(r.UID)], listed[r.Status.RecordUID] = true, true
	}
	recordOnly = map[*v1alpha1.Restore]*v1alpha1.BackupStorageLocation{}
	for _, l := range locations {
		repo := s.openIfAble(ctx, l)
		if repo == nil {
			continue
		}
		records, err := repo.Restores(ctx)
		if err != nil {
			return nil, nil, err
		}
		for _, r := range records {
			if !listed[string(r.UID)] {
				r.Labels = labels.Merge(r.Labels, labels.Set{v1alpha1.LocationLabel: catalog.Label(l.Name)})
				all, listed[string(r.UID)], recordOnly[r] = append(all, r), true, l
			}
		}
	}
	service.SortNewestFirst(all, func(r *v1alpha1.Restore) *metav1.Time { return r.Status.StartTimestamp })
	chosen, err = service.Choose(c, "restore", all)
	return chosen, recordOnly, err
}

// PlanRestoreDeletion implements service.Restores. A record that has no object is deleted from here.
func (s *Service) PlanRestoreDeletion(ctx context.Context, c service.Choice) (service.Deletion, error) {
	restores, recordOnly, err := s.chooseRestores(ctx, c)
	if err != nil {
		return service.Deletion{}, err
	}
	d := s.newDeletion(ctx)
	for _, r := range restores {
		l := recordOnly[r]
		if l == nil {
			addRequest(&d, c, s.client.Restores, r)
			continue
		}
		d.AddRun(c, r.Status.RunStatus, service.Target{Object: r, Location: l.Name, Delete: func(ctx context.Context) error {
			repo, err := s.archiveOf(ctx, l, service.AddBackups) // A copy is to keep its original's records.
			if err != nil {
				return err
			}
			return repo.DeleteRestore(ctx, string(r.UID))
		}})
	}
	return d, nil
}
