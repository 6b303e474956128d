// Package run holds what a backup and a restore have in common: their surroundings,
// their log and the way their outcomes add up.
package run

import (
	"cmp"
	"context"
	"log/slog"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/data/lease"
	"cofferdam.dev/cofferdam/internal/data/mover"
	"cofferdam.dev/cofferdam/internal/data/podlabel"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/objects/archive"
	"cofferdam.dev/cofferdam/internal/progress"
	"cofferdam.dev/cofferdam/internal/storage/repository"
	"cofferdam.dev/cofferdam/internal/userfile"
)

const cleanupTimeout = time.Minute

// Env is where a run takes place.
type Env struct {
	// Cluster is for all that is done to the user's objects.
	Cluster *kube.Cluster
	Repo    *repository.Repository
	// Namespace is Cofferdam's own, in which movers run.
	Namespace   string
	Image       string
	PodEndpoint string
	KubeletDir  string
	ClusterName string
	// Progress may be nil.
	Progress progress.Reporter
	// Journal takes the run's log. If nil, the run starts its own.
	Journal *Journal
	// Workloads, if set, offers labels to the pods that the run makes. A run sets it for itself.
	Workloads func() podlabel.Workloads
	// VolumeRepo, if set, gives the repository that has the volume data of one of a backup's namespaces, in place of Repo.
	VolumeRepo func(ctx context.Context, namespace string) (*repository.Repository, error)
	// Patience, unless zero, is how long a backup waits for restores in place. Then their claims fail, and the rest is captured.
	Patience time.Duration
	// Tenant is set for a tenant's run. Cluster then has only its author's rights.
	Tenant *Tenant
}

// Tenant is what a tenant's run needs besides those rights.
type Tenant struct {
	Run v1alpha1.TenantRun
	// Platform has the operator's own rights.
	Platform *kube.Cluster
	// Source is the part of a backup that a restore may read.
	Source *archive.Backup
	// Admit, if set, may refuse a backup that is about to be recorded for its size.
	Admit func(bytes int64) error
}

// Platform is for what serves the run and is none of the user's: movers, Leases, snapshots and the hooks' guard.
func (e Env) Platform() *kube.Cluster {
	if e.Tenant == nil {
		return e.Cluster
	}
	return e.Tenant.Platform
}

// Owner returns what a run's status is to say of its tenant, if it has one.
func (e Env) Owner() *v1alpha1.TenantRun {
	if e.Tenant == nil {
		return nil
	}
	return new(e.Tenant.Run)
}

// Document returns the text of a file of rules. A tenant's ConfigMaps are in its own namespace.
func (e Env) Document(ctx context.Context, document *v1alpha1.Document) (string, error) {
	namespace := e.Namespace
	if e.Tenant != nil {
		namespace = e.Tenant.Run.Namespace
	}
	return userfile.Load(ctx, e.Cluster.Typed, namespace, document)
}

// Home returns Namespace, or the default one.
func (e Env) Home() string { return cmp.Or(e.Namespace, mover.DefaultNamespace) }

// OpenJournal returns Journal, or an empty one.
func (e Env) OpenJournal() *Journal {
	if e.Journal == nil {
		return NewJournal()
	}
	return e.Journal
}

// RepoOfVolumes returns the repository that has the volume data of one of a backup's namespaces.
func (e Env) RepoOfVolumes(ctx context.Context, namespace string) (*repository.Repository, error) {
	if e.VolumeRepo == nil {
		return e.Repo, nil
	}
	return e.VolumeRepo(ctx, namespace)
}

// Reporter returns Progress, or one that shows nothing.
func (e Env) Reporter() progress.Reporter {
	if e.Progress == nil {
		return progress.Discard{}
	}
	return e.Progress
}

// StartMovers prepares to move volume data for one run.
func (e Env) StartMovers(ctx context.Context, held *lease.Lease, dataPath v1alpha1.DataPath, log *slog.Logger) (*mover.Runner, error) {
	return mover.Start(ctx, e.moverConfig(held.Run(), dataPath, log), held)
}

// Rehearse is StartMovers for a dry run.
func (e Env) Rehearse(run repository.Run, dataPath v1alpha1.DataPath) *mover.Rehearsal {
	return mover.Rehearse(e.Platform().Typed, e.moverConfig(run, dataPath, nil))
}

func (e Env) moverConfig(run repository.Run, dataPath v1alpha1.DataPath, log *slog.Logger) mover.Config {
	return mover.Config{
		REST: e.Platform().REST, Namespace: e.Namespace, Image: e.Image, PodEndpoint: e.PodEndpoint, KubeletDir: e.KubeletDir,
		Repo: e.Repo, DataPath: dataPath, Run: run, Progress: e.Reporter(), Log: log, Workloads: e.Workloads, Guest: e.Tenant != nil,
	}
}

// CleanupContext outlives a cancelled run for long enough to tidy up after it.
func CleanupContext(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
}

// CheckName refuses a name that a Backup or Restore object could not have.
func CheckName(kind, name string) error {
	if len(validation.IsDNS1123Subdomain(name)) == 0 {
		return nil
	}
	return badinput.Errorf("%q cannot name a %s: use at most 253 lower-case letters, digits, '-' and '.', starting and ending with a letter or digit",
		name, strings.ToLower(kind))
}
