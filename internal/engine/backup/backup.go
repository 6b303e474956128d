// Package backup captures objects and volume data into a repository.
package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/data/filetree"
	"cofferdam.dev/cofferdam/internal/data/hook"
	"cofferdam.dev/cofferdam/internal/data/mover"
	"cofferdam.dev/cofferdam/internal/engine/run"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/objects/archive"
	"cofferdam.dev/cofferdam/internal/objects/policy"
	"cofferdam.dev/cofferdam/internal/option"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// Validate checks what can be checked without a cluster or a repository.
func Validate(backup *v1alpha1.Backup) error {
	if err := run.CheckName(v1alpha1.BackupKind, backup.Name); err != nil {
		return err
	}
	if ttl := backup.Spec.TTL; ttl != nil && ttl.Duration < 0 {
		return badinput.Errorf("%s is negative: %s", option.TTL, ttl.Duration)
	}
	spec := backup.Spec
	if spec.Mover.PerNode < 0 {
		return badinput.Errorf("the number of movers for each node cannot be %d", spec.Mover.PerNode)
	}
	if err := filetree.CheckExclusions(spec.ExcludedPaths...); err != nil {
		return badinput.Errorf("%s: %w", option.ExcludePath, err)
	}
	return cmp.Or(mover.CheckLabels(spec.Mover.Labels), policy.Validate(spec.Selection, spec.ScopedResources), policy.ValidateCapture(spec.VolumeCapture), hook.ValidateBackup(policy.NewHookScope, spec.Hooks))
}

// execution is one backup in progress.
type execution struct {
	env     run.Env
	backup  *v1alpha1.Backup
	journal *run.Journal
	// archive is nil in a dry run.
	archive *archive.Writer
	// awaitRepository must succeed before anything but the listing of objects. Only then is env.Repo sure to be set.
	awaitRepository func() error
	report          v1alpha1.Report
	// captured counts objects, which the archive lists and the report need not.
	captured int
	// resumable says that the caller chose the UID, and so can come back with it.
	resumable bool
	kept      keptSnapshots
	// served is what the cluster serves.
	served *kube.Catalog
	// mayStartAgain says that errOverwritten and errBaseInTheWay are answered by another try.
	mayStartAgain bool
	// overwritten has a selection.Key for each claim that a restore was seen to write to.
	overwritten sync.Map
	// waitingSince is when it first waited for a restore.
	waitingSince time.Time
	// progressDiscarded says that what earlier attempts captured dates from before a restore.
	progressDiscarded bool
	series            series
	// lasting counts the objects in each namespace whose loss would matter. ownedClaims are the sources that go with a pod.
	lasting     map[string]int64
	ownedClaims map[string]bool
	// shares has the selected namespaces by name.
	shares map[string]*repository.Share
}

// Run backs up a cluster and fills in backup's status. The report leaves out the objects
// that were captured. After an error the repository has no backup of that name. Run again with
// the same UID, it does not copy the volumes that it had finished.
func Run(ctx context.Context, env run.Env, backup *v1alpha1.Backup) (*v1alpha1.Report, error) {
	return runWith(ctx, env, backup, nil)
}

// runWith uses open if env has no repository.
func runWith(ctx context.Context, env run.Env, backup *v1alpha1.Backup, open opener) (*v1alpha1.Report, error) {
	env.Journal = env.OpenJournal()
	for start := 1; ; start++ {
		report, err := runOnce(ctx, env, backup, open, start)
		if !errors.Is(err, errOverwritten) && !errors.Is(err, errBaseInTheWay) || start == maxStarts {
			return report, err
		}
		env.Journal.Info("starting again", "cause", err.Error())
	}
}

func runOnce(ctx context.Context, env run.Env, backup *v1alpha1.Backup, open opener, start int) (*v1alpha1.Report, error) {
	var kept keptSnapshots
	var served *kube.Catalog
	report, err := perform(ctx, env, backup, open, func(r *execution, ctx context.Context) error {
		r.mayStartAgain, r.progressDiscarded = start < maxStarts, start > 1
		err := r.captureCluster(ctx)
		kept, served, env.Repo = r.kept, r.served, r.env.Repo
		if errors.Is(err, errOverwritten) {
			return cmp.Or(r.discardProgress(ctx), err)
		}
		return err
	})
	if err != nil {
		if left := kept.discard(ctx, env.Repo, backup); left != nil {
			err = errors.Join(err, left)
		}
		return nil, err
	}
	// This comes after the record, which drops the other runs of this name.
	if env.Tenant != nil { // These two speak of other runs.
		_, _ = removeOrphans(ctx, env, kept.unrecorded), tidyBases(ctx, env, served, backup)
		return report, nil
	}
	if err := removeOrphans(ctx, env, kept.unrecorded); err != nil {
		report.Warnings = append(report.Warnings, "the backup is whole, but CSI snapshots that an interrupted run kept may remain: "+err.Error())
	}
	if err := tidyBases(ctx, env, served, backup); err != nil {
		report.Warnings = append(report.Warnings, "the backup is whole, but base snapshots that are no longer needed may remain: "+err.Error())
	}
	return report, nil
}

// Preview reports what Run would do, and fills in backup's status likewise. It writes nothing,
// and env.Repo may be nil.
func Preview(ctx context.Context, env run.Env, backup *v1alpha1.Backup) (*v1alpha1.Report, error) {
	err := Validate(backup)
	if err == nil && env.Repo != nil {
		err = checkCanRecord(ctx, env.Repo, backup.Name)
	}
	if err != nil {
		return nil, err
	}
	r := &execution{env: env, backup: backup, journal: env.OpenJournal(), awaitRepository: func() error { return nil }}
	r.begin()
	p, _, err := r.captureObjects(ctx)
	if err != nil {
		return nil, err
	}
	r.rehearse(ctx, p)
	r.report.Volumes, r.report.Hooks = p.preview()
	r.report.Dumps = dumpResults(planDumps(p.known))
	r.journal.Conclude(&backup.Status.RunStatus, &r.report, r.captured)
	return &r.report, nil
}

// checkCanRecord finds out early what would refuse the record.
func checkCanRecord(ctx context.Context, repo *repository.Repository, name string) error {
	var open errgroup.Group
	open.Go(func() error { return repo.CheckOpen(ctx) })
	taken, err := repo.HasBackup(ctx, name)
	if err := open.Wait(); err != nil {
		return err
	}
	if taken {
		return badinput.Errorf("a backup named %q exists: choose another name, or delete it first", name)
	}
	return err
}

// perform wraps a capture in what every backup needs: a free name first, a record last.
func perform(ctx context.Context, env run.Env, backup *v1alpha1.Backup, open opener, capture func(*execution, context.Context) error) (*v1alpha1.Report, error) {
	if err := Validate(backup); err != nil {
		return nil, err
	}
	r := &execution{env: env, backup: backup, journal: env.OpenJournal(), archive: archive.NewDetachedWriter(), resumable: backup.UID != ""}
	defer r.archive.Close(ctx)
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	r.awaitRepository = r.attach(ctx, open, fail)
	// A run that carries on has its earlier progress to look after.
	if env.Repo != nil || r.resumable {
		if err := r.awaitRepository(); err != nil {
			return nil, err
		}
	}
	if backup.UID == "" {
		backup.UID, backup.CreationTimestamp = uuid.NewUUID(), metav1.Now()
	}
	r.begin()
	err := capture(r, ctx)
	if refused := r.awaitRepository(); refused != nil {
		return nil, refused
	}
	if err == nil {
		err = r.commit(ctx)
	}
	if err != nil {
		// Volume snapshots and checkpoints stay: running the backup again builds on them.
		backup.Status.Phase, backup.Status.FailureReason = v1alpha1.PhaseFailed, err.Error()
		if ctx.Err() != nil {
			backup.Status.Phase = v1alpha1.PhaseCancelled
		}
		return nil, err
	}
	if err := r.env.Repo.Maintenance().QuickMaintenance(ctx); err != nil {
		r.report.Warnings = append(r.report.Warnings, "the backup is whole, but tidying the repository afterwards failed: "+err.Error())
	}
	return &r.report, nil
}

func (r *execution) begin() {
	start := cmp.Or(r.backup.Status.StartTimestamp, new(metav1.Now()))
	r.backup.TypeMeta = metav1.TypeMeta{APIVersion: v1alpha1.APIVersion, Kind: v1alpha1.BackupKind}
	r.backup.Status = v1alpha1.BackupStatus{
		RunStatus:   v1alpha1.RunStatus{Phase: v1alpha1.PhaseInProgress, StartTimestamp: start},
		ClusterName: r.env.ClusterName, Tenant: r.env.Owner(),
	}
	if ttl := r.backup.Spec.TTL; ttl != nil && ttl.Duration > 0 {
		r.backup.Status.Expiration = new(metav1.NewTime(start.Add(ttl.Duration)))
	}
	r.journal.Info("started", "backup", r.backup.Name, "uid", r.backup.UID)
}

func (r *execution) id() repository.Run { return runOf(r.backup) }

func (r *execution) source() repository.Source {
	return repository.Source{Kind: repository.SourceBackup, Cluster: r.env.ClusterName, Name: r.backup.Name}
}

// captureObjects stores the objects, and plans from them what to do with the volumes.
func (r *execution) captureObjects(ctx context.Context) (*plan, *kube.Catalog, error) {
	scope, err := r.survey(ctx)
	if err != nil {
		return nil, nil, err
	}
	objects := newObjectCapture(r, scope)
	if r.archive != nil && !r.backup.Spec.SkipVolumeData {
		if err := objects.awaitRestores(ctx, r.env.Home()); err != nil {
			return nil, nil, err
		}
	}
	if err := objects.captureAll(ctx); err != nil {
		return nil, nil, err
	}
	if err := r.awaitRepository(); err != nil {
		return nil, nil, err
	}
	p, err := objects.planVolumes(ctx)
	return p, scope.catalog, err
}

func (r *execution) captureCluster(ctx context.Context) error {
	p, catalog, err := r.captureObjects(ctx)
	if err != nil {
		return err
	}
	r.readSeries(ctx)
	dumps := planDumps(p.known)
	if err := r.takeDumps(ctx, dumps); err != nil {
		return err
	}
	if err := r.captureVolumes(ctx, p, catalog); err != nil {
		return err
	}
	if err := r.dropBases(ctx, p, catalog); err != nil {
		return err
	}
	r.served, r.backup.Status.BaseSnapshots = catalog, r.countBases(p)
	if err := r.standIn(ctx, p, dumps); err != nil {
		return err
	}
	r.report.Volumes, r.report.Dumps = p.results(), dumpResults(dumps)
	return nil
}

// commit stores the report, and then the record that makes the backup exist.
func (r *execution) commit(ctx context.Context) error {
	if err := r.chargeTenant(); err != nil {
		return err
	}
	figures, err := r.judgeChanges()
	if err != nil {
		return err
	}
	r.journal.Conclude(&r.backup.Status.RunStatus, &r.report, r.captured)
	contents, err := r.archive.Save(ctx, r.source(), r.id(), &r.report, r.journal.Bytes())
	if err != nil {
		return fmt.Errorf("store the backup: %w", err)
	}
	volumes := dumpSnapshots(r.report.Dumps)
	for _, volume := range r.report.Volumes {
		if volume.Snapshot != "" {
			volumes = append(volumes, repository.SnapshotID(volume.Snapshot))
		}
	}
	if err := r.checkKept(ctx); err != nil {
		return err
	}
	shares, err := r.sumUpShares()
	if err != nil {
		return err
	}
	if err := r.env.Repo.PutBackup(ctx, repository.BackupRecord{Backup: *r.backup, Contents: contents, Figures: figures, Shares: shares}, volumes); err != nil {
		return fmt.Errorf("record the backup: %w", err)
	}
	return r.confirmKept(ctx)
}
