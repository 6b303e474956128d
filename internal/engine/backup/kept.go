package backup

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/csisnapshot"
	"cofferdam.dev/cofferdam/internal/engine/run"
	"cofferdam.dev/cofferdam/internal/objects/archive"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// keptSnapshots are in the cluster and the record is in the repository, so no one write can settle both.
type keptSnapshots struct {
	own []*csisnapshot.Snapshot
	// bases are those that were copied, and stay for the next backup.
	bases []*csisnapshot.Snapshot
	// unrecorded are other runs that have kept some, and may have died before their record.
	unrecorded []repository.Run
}

// placeOf tells a repository even from its copies, which may have its ID and lack its newest records.
func placeOf(repo *repository.Repository) string {
	return fmt.Sprintf("%.16x", sha256.Sum256([]byte(repo.ID()+repo.Config().Location.String())))
}

func (c *volumeCapture) detach(ctx context.Context, t *takenSnapshot, kept []v1alpha1.KeptSnapshot) error {
	if err := t.Detach(ctx); err != nil {
		return failAll(ctx, err, t.volumes...)
	}
	for i, v := range t.volumes {
		v.result.Kept, v.result.Block = &kept[i], v.block()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	t.detached, c.detached = true, append(c.detached, t)
	return nil
}

// keepSnapshots runs before the record is written. A crash may then leave stray snapshots, but never a backup whose snapshots look stray.
func (c *volumeCapture) keepSnapshots(ctx context.Context) error {
	if len(c.detached) == 0 {
		return nil
	}
	// This lists the run as unfinished, so that no other takes its snapshots for orphans.
	if err := archive.SaveProgress(ctx, c.env.Repo, c.env.ClusterName, c.id(), []archive.Finished{}); err != nil {
		return fmt.Errorf("record that snapshots are about to be kept: %w", err)
	}
	err := tryEach(c.detached, func(t *takenSnapshot) error {
		err := t.Keep(ctx)
		if err != nil {
			c.discard(ctx, t)
		}
		return failAll(ctx, err, t.volumes...)
	})
	for _, t := range c.detached {
		if err == nil && t.volumes[0].captured() {
			c.kept.own = append(c.kept.own, t.Snapshot)
		}
	}
	return err
}

// checkKept keeps a run that was discarded while it lived from writing a record.
func (r *execution) checkKept(ctx context.Context) error {
	return tryEach(r.kept.own, func(s *csisnapshot.Snapshot) error { return s.Check(ctx) })
}

// confirmKept takes the record back if a snapshot went while it was written. Discard looks for the
// record after removing the snapshots, so at least one of the two sees what the other has done.
func (r *execution) confirmKept(ctx context.Context) error {
	ctx, cancel := run.CleanupContext(ctx)
	defer cancel()
	var lost atomic.Pointer[error]
	err := tryEach(r.kept.own, func(s *csisnapshot.Snapshot) error {
		err := s.Confirm(ctx)
		if errors.Is(err, csisnapshot.ErrLost) {
			lost.Store(&err)
		}
		return err
	})
	if cause := lost.Load(); cause != nil {
		if err := r.env.Repo.DeleteBackup(ctx, r.id().UID); err != nil && !errors.Is(err, repository.ErrNotFound) {
			return fmt.Errorf("%w; the backup is listed although it cannot be restored, so delete it: %w", *cause, err)
		}
		return *cause
	}
	if err != nil {
		r.report.Warnings = append(r.report.Warnings, "the backup is whole, but a last look at its CSI snapshots failed: "+err.Error())
	}
	return nil
}

// discard is for a run that has failed. It leaves the snapshots if the record may have been written all the same.
func (k keptSnapshots) discard(ctx context.Context, repo *repository.Repository, b *v1alpha1.Backup) error {
	ctx, cancel := run.CleanupContext(ctx)
	defer cancel()
	all := slices.Concat(k.own, k.bases)
	if len(all) == 0 || !isUnrecorded(ctx, repo, b) {
		return nil
	}
	return tryEach(all, func(s *csisnapshot.Snapshot) error { return s.Discard(ctx) })
}

// removeOrphans removes the kept snapshots of the runs that the repository has dropped without a record.
func removeOrphans(ctx context.Context, env run.Env, runs []repository.Run) error {
	if len(runs) == 0 {
		return nil
	}
	unfinished, err := env.Repo.UnfinishedBackups(ctx)
	if err != nil {
		return err
	}
	// A run leaves that list only after its record is written, and the record is looked for afterwards.
	for _, run := range runs {
		if !slices.ContainsFunc(unfinished, func(u repository.UnfinishedBackup) bool { return u.UID == run.UID }) {
			err = errors.Join(err, abandonSnapshots(ctx, env, standIn(run.Name, run.UID)))
		}
	}
	return err
}
