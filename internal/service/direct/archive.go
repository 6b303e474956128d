package direct

import (
	"context"
	"slices"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/engine/catalog"
	"cofferdam.dev/cofferdam/internal/engine/restore/drill"
	"cofferdam.dev/cofferdam/internal/engine/run"
	"cofferdam.dev/cofferdam/internal/engine/tenant"
	"cofferdam.dev/cofferdam/internal/service"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// Archive is the service.Archive of a repository that this process has open.
type Archive struct {
	Repo *repository.Repository
	// Env is asked only for work in the cluster.
	Env func(context.Context) run.Env
}

func (a Archive) env(ctx context.Context) run.Env {
	env := a.Env(ctx)
	env.Repo = a.Repo
	return env
}

// Backups implements service.Archive.
func (a Archive) Backups(ctx context.Context) ([]*v1alpha1.Backup, error) {
	return Backups(ctx, a.Repo, service.Choice{})
}

// Restores implements service.Archive.
func (a Archive) Restores(ctx context.Context) ([]*v1alpha1.Restore, error) {
	return Restores(ctx, a.Repo, service.Choice{})
}

// Leased implements service.Archive.
func (a Archive) Leased(ctx context.Context) (func(uid string) bool, error) {
	return a.Repo.Leased(ctx)
}

// OpenBackup implements service.Archive.
func (a Archive) OpenBackup(ctx context.Context, key string) service.Backup {
	return OpenBackup(ctx, a.Repo, key)
}

// OpenRestore implements service.Archive.
func (a Archive) OpenRestore(ctx context.Context, key string) service.Restore {
	return OpenRestore(ctx, a.Repo, key)
}

// DeleteRestore implements service.Archive.
func (a Archive) DeleteRestore(ctx context.Context, uid string) error {
	return a.Repo.DeleteRestore(ctx, uid)
}

// PreviewRestore implements service.Archive.
func (a Archive) PreviewRestore(ctx context.Context, r *v1alpha1.Restore) (*v1alpha1.Report, error) {
	return PreviewRestore(ctx, a.env(ctx), r)
}

// Drill implements service.Archive.
func (a Archive) Drill(ctx context.Context, uid string, options drill.Options) (drill.Result, error) {
	return drill.Run(ctx, a.env(ctx), uid, options)
}

// Holdings implements service.Archive.
func (a Archive) Holdings(ctx context.Context, namespace string) (all []service.Holding, _ error) {
	records, err := a.Repo.Backups(ctx)
	for i := range records {
		b := &records[i].Backup
		share, isPart := tenant.ShareOf(records[i].Shares, namespace)
		if owner := b.Status.Tenant; owner != nil && owner.Namespace == namespace {
			share.UID = owner.NamespaceUID
		} else if !isPart {
			continue
		}
		at := slices.IndexFunc(all, func(h service.Holding) bool { return h.UID == share.UID })
		if at < 0 {
			at, all = len(all), append(all, service.Holding{UID: share.UID})
		}
		if all[at].Cluster, all[at].Newest.Time = b.Status.ClusterName, catalog.Started(b); isPart {
			all[at].Parts++
		} else {
			all[at].Own++
		}
	}
	return all, err
}
