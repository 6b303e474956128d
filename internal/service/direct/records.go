package direct

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/engine/run"
	"cofferdam.dev/cofferdam/internal/objects/archive"
	"cofferdam.dev/cofferdam/internal/service"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// Backups returns the chosen backups of a repository, newest first.
func Backups(ctx context.Context, repo *repository.Repository, c service.Choice) ([]*v1alpha1.Backup, error) {
	records, err := repo.Backups(ctx)
	if err != nil {
		return nil, err
	}
	return chooseBackups(records, c)
}

func chooseBackups(records []repository.BackupRecord, c service.Choice) ([]*v1alpha1.Backup, error) {
	all := repository.BackupsOf(records)
	for i, b := range all {
		b.TypeMeta = metav1.TypeMeta{APIVersion: v1alpha1.APIVersion, Kind: v1alpha1.BackupKind}
		markUnreadable(&b.Status.RunStatus, records[i].Err)
	}
	service.SortNewestFirst(all, func(b *v1alpha1.Backup) *metav1.Time { return b.Status.StartTimestamp })
	return service.Choose(c, "backup", all)
}

// Restores returns the chosen restores of a repository, newest first.
func Restores(ctx context.Context, repo *repository.Repository, c service.Choice) ([]*v1alpha1.Restore, error) {
	records, err := repo.Restores(ctx)
	if err != nil {
		return nil, err
	}
	all := make([]*v1alpha1.Restore, len(records))
	for i := range records {
		all[i] = &records[i].Restore
		all[i].TypeMeta = metav1.TypeMeta{APIVersion: v1alpha1.APIVersion, Kind: v1alpha1.RestoreKind}
		markUnreadable(&all[i].Status.RunStatus, records[i].Err)
	}
	service.SortNewestFirst(all, func(r *v1alpha1.Restore) *metav1.Time { return r.Status.StartTimestamp })
	return service.Choose(c, "restore", all)
}

func markUnreadable(status *v1alpha1.RunStatus, err error) {
	if err != nil {
		status.Phase, status.FailureReason = service.PhaseUnreadable, err.Error()
	}
}

// OpenBackup reads a backup's record, by name or UID.
func OpenBackup(ctx context.Context, repo *repository.Repository, key string) service.Backup {
	stored, err := archive.OpenBackup(ctx, repo, key)
	if err != nil {
		return service.Backup{NotFound: err}
	}
	return service.Backup{Object: &stored.Record.Backup, Log: stored.Log, Stored: service.Opened{Backup: stored, Repo: repo}}
}

// OpenRestore reads a restore's record, by name or UID.
func OpenRestore(ctx context.Context, repo *repository.Repository, key string) service.Restore {
	stored, err := archive.OpenRestore(ctx, repo, key)
	if err != nil {
		return service.Restore{NotFound: err}
	}
	return service.Restore{Object: &stored.Record.Restore, Log: stored.Log, Stored: stored}
}

func openBackups(ctx context.Context, env run.Env, names []string) []service.Backup {
	found := make([]service.Backup, len(names))
	for i, name := range names {
		if found[i] = OpenBackup(ctx, env.Repo, name); found[i].Stored != nil {
			found[i].Stored.(service.Opened).VolumeRepo = env.VolumeRepo
		}
	}
	return found
}
