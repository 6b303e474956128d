package direct

import (
	"cmp"
	"context"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/engine/restore"
	"cofferdam.dev/cofferdam/internal/engine/restore/drill"
	"cofferdam.dev/cofferdam/internal/engine/run"
	"cofferdam.dev/cofferdam/internal/option"
	"cofferdam.dev/cofferdam/internal/service"
	"cofferdam.dev/cofferdam/internal/setup/install"
	"cofferdam.dev/cofferdam/internal/storage/repository"
	"cofferdam.dev/cofferdam/internal/velero"
)

// Velero reads and restores the backups in a bucket of Velero's. It refuses whatever else needs a repository.
type Velero struct {
	*Service

	config func() (repository.Config, error)
}

var _ service.Service = (*Velero)(nil)

// NewVelero takes the bucket from config, and ignores the options' Repository.
func NewVelero(options Options, config func() (repository.Config, error)) *Velero {
	options.Repository = func(context.Context, service.Access) (repository.Config, bool, error) {
		return repository.Config{}, false, badinput.Errorf("Velero's backups can only be read and restored")
	}
	return &Velero{New(options), config}
}

func (v *Velero) withBucket(ctx context.Context, use func(*velero.Bucket) error) error {
	config, err := v.config()
	if err != nil {
		return err
	}
	bucket, err := velero.Open(ctx, config)
	if err != nil {
		return err
	}
	defer func() { _ = bucket.Close(context.WithoutCancel(ctx)) }() // It was only read.
	return use(bucket)
}

// withScratch gives use a scratch repository that has the objects and reports of some backups.
// Their volume data stays in Velero's repositories, which env's VolumeRepo opens.
func (v *Velero) withScratch(ctx context.Context, env run.Env, names []string, use func(run.Env) error) error {
	return v.withBucket(ctx, func(bucket *velero.Bucket) error {
		env.VolumeRepo = bucket.VolumeRepo
		return bucket.WithBackups(ctx, env, names, func(scratch *repository.Repository) error {
			env.Repo = scratch
			return use(env)
		})
	})
}

// ListBackups returns them as Velero describes them.
func (v *Velero) ListBackups(ctx context.Context, c service.Choice) (backups []*v1alpha1.Backup, err error) {
	err = v.withBucket(ctx, func(bucket *velero.Bucket) error {
		records, err := bucket.Backups(ctx)
		if err == nil {
			backups, err = chooseBackups(records, c)
		}
		return err
	})
	return backups, err
}

// ReadBackups implements service.Backups.
func (v *Velero) ReadBackups(ctx context.Context, names []string, use func([]service.Backup) error) error {
	return v.withScratch(ctx, v.options.Env, names, func(env run.Env) error { return use(openBackups(ctx, env, names)) })
}

// Drill implements service.Backups.
func (v *Velero) Drill(ctx context.Context, b service.Backup, options drill.Options) (drill.Result, error) {
	env, err := v.clusterEnv(ctx)
	if err != nil {
		return drill.Result{}, err
	}
	return drillIn(ctx, env, b, options)
}

// CreateRestore implements service.Restores.
func (v *Velero) CreateRestore(ctx context.Context, r *v1alpha1.Restore, _ service.RunOptions) (result service.Result, err error) {
	err = v.withSourceOf(ctx, &r.Spec, func(env run.Env) (err error) {
		result, err = applyRestore(ctx, env, r)
		return err
	})
	result.Unrecorded = true
	return result, err
}

// PreviewRestore implements service.Restores.
func (v *Velero) PreviewRestore(ctx context.Context, r *v1alpha1.Restore) (report *v1alpha1.Report, err error) {
	err = v.withSourceOf(ctx, &r.Spec, func(env run.Env) (err error) {
		report, err = PreviewRestore(ctx, env, r)
		return err
	})
	return report, err
}

// MigrateTo copies backups into the repository of another service, or with no names all of them.
func (v *Velero) MigrateTo(ctx context.Context, to service.Repositories, names []string, dryRun bool) (results []velero.Result, err error) {
	access := service.AddBackups
	if dryRun {
		access = service.ReadOnly
	}
	err = v.withBucket(ctx, func(bucket *velero.Bucket) error {
		env, err := to.OpenRepository(ctx, access)
		if err == nil {
			results, err = bucket.Migrate(ctx, env, names, dryRun)
		}
		return err
	})
	return results, err
}

// clusterEnv takes the operator's image if none was given, and an installation can be seen.
func (v *Velero) clusterEnv(ctx context.Context) (env run.Env, err error) {
	env = v.options.Env
	if env.Cluster, err = v.options.Connect(); err != nil || env.Image != "" {
		return env, err
	}
	if installation, _ := install.Find(ctx, env.Cluster, env.Namespace); installation != nil {
		env.Image, env.KubeletDir = installation.Image, cmp.Or(env.KubeletDir, installation.KubeletDir)
	}
	return env, nil
}

func (v *Velero) withSourceOf(ctx context.Context, spec *v1alpha1.RestoreSpec, use func(run.Env) error) error {
	env, err := v.clusterEnv(ctx)
	if err == nil {
		err = v.pinBackup(ctx, spec)
	}
	if err != nil {
		return err
	}
	return v.withScratch(ctx, env, []string{spec.BackupName}, use)
}

// pinBackup replaces a schedule with the backup that it stands for. The engine must not choose
// again, since the import can give that backup a worse phase than Velero did.
func (v *Velero) pinBackup(ctx context.Context, spec *v1alpha1.RestoreSpec) error {
	if spec.BackupName != "" {
		return nil
	}
	if spec.ScheduleName == "" {
		return badinput.Errorf("name Velero's backup with %s", option.FromBackup)
	}
	backups, err := v.ListBackups(ctx, service.Choice{})
	if err != nil {
		return err
	}
	for _, b := range backups {
		if b.Status.Phase == service.PhaseUnreadable {
			v.options.Observer.Noticef("Warning: backup %s cannot be read, and was passed over: %s", b.Name, b.Status.FailureReason)
		}
	}
	b, err := restore.NewestOfSchedule(service.OldestFirst(backups), *spec, v.options.Env.ClusterName)
	if err != nil {
		return err
	}
	spec.BackupName, spec.ScheduleName, spec.AllowPartiallyFailed = b.Name, "", false
	return nil
}
