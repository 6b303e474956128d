// Package backup captures objects and volume data into a repository.
package backup

import (
	"context"
	"errors"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/archive"
	"cofferdam.dev/cofferdam/internal/engine"
	"cofferdam.dev/cofferdam/internal/policy"
	"cofferdam.dev/cofferdam/internal/repository"
	"cofferdam.dev/cofferdam/internal/usage"
)

// Validate checks what can be checked without a cluster or a repository.
func Validate(backup *v1alpha1.Backup) error {
	if err := engine.CheckName(v1alpha1.BackupKind, backup.Name); err != nil {
		return err
	}
	if ttl := backup.Spec.TTL; ttl != nil && ttl.Duration < 0 {
		return usage.Errorf("--ttl is negative: %s", ttl.Duration)
	}
	return policy.Validate(backup.Spec.Selection, backup.Spec.ScopedResources)
}

// run is one backup in progress.
type run struct {
	env     engine.Env
	backup  *v1alpha1.Backup
	journal *engine.Journal
	archive *archive.Writer
	report  v1alpha1.Report
	// captured counts objects, which the archive lists and the report need not.
	captured int
}

// Run backs up a cluster and fills in backup's status. The report leaves out the objects
// that were captured. After an error the repository has no backup of that name.
func Run(ctx context.Context, env engine.Env, backup *v1alpha1.Backup) (*v1alpha1.Report, error) {
	return perform(ctx, env, backup, (*run).captureCluster)
}

// perform wraps a capture in what every backup needs: a free name first, a record last.
func perform(ctx context.Context, env engine.Env, backup *v1alpha1.Backup, capture func(*run, context.Context) error) (*v1alpha1.Report, error) {
	if err := Validate(backup); err != nil {
		return nil, err
	}
	switch _, err := env.Repo.Backup(ctx, backup.Name); {
	case err == nil:
		return nil, usage.Errorf("a backup named %q exists: choose another name, or delete it first", backup.Name)
	case !errors.Is(err, repository.ErrNotFound):
		return nil, err
	}
	writer, err := archive.NewWriter(ctx, env.Repo)
	if err != nil {
		return nil, err
	}
	defer writer.Close(ctx)

	r := &run{env: env, backup: backup, journal: env.OpenJournal(), archive: writer}
	r.begin()
	if err = capture(r, ctx); err == nil {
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
	if err := env.Repo.QuickMaintenance(ctx); err != nil {
		r.report.Warnings = append(r.report.Warnings, "the backup is whole, but tidying the repository afterwards failed: "+err.Error())
	}
	return &r.report, nil
}

func (r *run) begin() {
	now := metav1.Now()
	r.backup.TypeMeta = metav1.TypeMeta{APIVersion: v1alpha1.APIVersion, Kind: v1alpha1.BackupKind}
	if r.backup.UID == "" {
		r.backup.UID, r.backup.CreationTimestamp = uuid.NewUUID(), now
	}
	r.backup.Status = v1alpha1.BackupStatus{
		RunStatus:   v1alpha1.RunStatus{Phase: v1alpha1.PhaseInProgress, StartTimestamp: &now},
		ClusterName: r.env.ClusterName,
	}
	if ttl := r.backup.Spec.TTL; ttl != nil && ttl.Duration > 0 {
		r.backup.Status.Expiration = new(metav1.NewTime(now.Add(ttl.Duration)))
	}
	r.journal.Info("started", "backup", r.backup.Name, "uid", r.backup.UID)
}

func (r *run) id() repository.Run {
	return repository.Run{Kind: v1alpha1.BackupKind, UID: string(r.backup.UID), Name: r.backup.Name}
}

func (r *run) captureCluster(ctx context.Context) error {
	scope, err := r.survey(ctx)
	if err != nil {
		return err
	}
	objects := newObjectCapture(r, scope)
	if err := objects.captureAll(ctx); err != nil {
		return err
	}
	return r.captureVolumes(ctx, objects)
}

// commit stores the report, and then the record that makes the backup exist.
func (r *run) commit(ctx context.Context) error {
	r.journal.Conclude(&r.backup.Status.RunStatus, &r.report, r.captured)
	source := repository.Source{Kind: repository.SourceBackup, Cluster: r.env.ClusterName, Name: r.backup.Name}
	contents, err := r.archive.Save(ctx, source, r.id(), &r.report, r.journal.Bytes())
	if err != nil {
		return fmt.Errorf("store the backup: %w", err)
	}
	var volumes []repository.SnapshotID
	for _, volume := range r.report.Volumes {
		if volume.Snapshot != "" {
			volumes = append(volumes, repository.SnapshotID(volume.Snapshot))
		}
	}
	if err := r.env.Repo.PutBackup(ctx, repository.BackupRecord{Backup: *r.backup, Contents: contents}, volumes); err != nil {
		return fmt.Errorf("record the backup: %w", err)
	}
	return nil
}
