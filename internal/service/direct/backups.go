package direct

import (
	"context"
	"time"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/engine/backup"
	"cofferdam.dev/cofferdam/internal/engine/catalog"
	"cofferdam.dev/cofferdam/internal/engine/restore/drill"
	"cofferdam.dev/cofferdam/internal/engine/run"
	"cofferdam.dev/cofferdam/internal/option"
	"cofferdam.dev/cofferdam/internal/service"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// CreateBackup implements service.Backups.
func (s *Service) CreateBackup(ctx context.Context, b *v1alpha1.Backup, _ service.RunOptions) (_ service.Result, err error) {
	// The kubeconfig comes first, so that a mistake in it makes no repository.
	env := s.options.Env
	if env.Cluster, err = s.options.Connect(); err != nil {
		return service.Result{}, err
	}
	var openErr error
	report, err := backup.RunWhileOpening(ctx, env, b, func() (repo *repository.Repository, _ error) {
		repo, openErr = s.open(ctx, service.AddBackups, "")
		return repo, openErr
	})
	if openErr != nil {
		return service.Result{}, openErr
	}
	return s.resultOf(b, report, err)
}

// BackUpFiles backs up a directory or a block device of this machine.
func (s *Service) BackUpFiles(ctx context.Context, b *v1alpha1.Backup, path string) (service.Result, error) {
	env, err := s.OpenRepository(ctx, service.AddBackups)
	if err != nil {
		return service.Result{}, err
	}
	report, err := backup.Files(ctx, env, b, path)
	return s.resultOf(b, report, err)
}

func (s *Service) resultOf(b *v1alpha1.Backup, report *v1alpha1.Report, err error) (service.Result, error) {
	if err != nil {
		return service.Result{}, service.ResumableError{Err: err}
	}
	if b.Status.Expiration != nil {
		s.options.Observer.Noticef("Only an operator deletes a backup whose %s has ended. Without one, use cofferdam backup delete.", option.TTL)
	}
	return service.Result{Name: b.Name, Status: b.Status.RunStatus, Report: report}, nil
}

// PreviewBackup implements service.Backups. It needs no repository.
func (s *Service) PreviewBackup(ctx context.Context, b *v1alpha1.Backup) (_ *v1alpha1.Report, err error) {
	env := s.options.Env
	if env.Cluster, err = s.options.Connect(); err != nil {
		return nil, err
	}
	return backup.Preview(ctx, env, b)
}

// CancelBackups implements service.Backups, by saying how a direct run is stopped.
func (s *Service) CancelBackups(context.Context, []string) ([]service.Result, error) {
	return nil, refuseCancel("backup")
}

// ListBackups implements service.Backups.
func (s *Service) ListBackups(ctx context.Context, c service.Choice) ([]*v1alpha1.Backup, error) {
	env, err := s.OpenRepository(ctx, service.ReadOnly)
	if err != nil {
		return nil, err
	}
	return Backups(ctx, env.Repo, c)
}

// Expired implements service.Backups. It asks no cluster, so it marks no backup that a Schedule's rules may keep.
func (s *Service) Expired(_ context.Context, all []*v1alpha1.Backup) map[*v1alpha1.Backup]bool {
	return catalog.Expired(service.OldestFirst(all), nil, time.Now())
}

// ReadBackups implements service.Backups.
func (s *Service) ReadBackups(ctx context.Context, names []string, use func([]service.Backup) error) error {
	env, err := s.OpenRepository(ctx, service.ReadOnly)
	if err != nil {
		return err
	}
	return use(openBackups(ctx, env, names))
}

// Drill implements service.Backups.
func (s *Service) Drill(ctx context.Context, b service.Backup, options drill.Options) (_ drill.Result, err error) {
	env := s.options.Env
	if env.Cluster, err = s.options.Connect(); err != nil {
		return drill.Result{}, err
	}
	return drillIn(ctx, env, b, options)
}

func drillIn(ctx context.Context, env run.Env, b service.Backup, options drill.Options) (drill.Result, error) {
	stored := b.Stored.(service.Opened)
	env.Repo, env.VolumeRepo = stored.Repo, stored.VolumeRepo
	return drill.Run(ctx, env, string(stored.Recorded().UID), options)
}

// HoldBackups implements service.Backups.
func (s *Service) HoldBackups(ctx context.Context, c service.Choice, reason string) ([]string, error) {
	env, err := s.OpenRepository(ctx, service.ReadWrite)
	if err != nil {
		return nil, err
	}
	backups, err := Backups(ctx, env.Repo, c)
	if err != nil {
		return nil, err
	}
	return service.HoldEach(backups, func(b *v1alpha1.Backup) error {
		return env.Repo.AnnotateBackup(ctx, string(b.UID), v1alpha1.HoldAnnotation, reason)
	})
}
