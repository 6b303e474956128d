package backup

import (
	"context"
	"errors"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/csisnapshot"
	"cofferdam.dev/cofferdam/internal/data/lease"
	"cofferdam.dev/cofferdam/internal/data/snapshotmetadata"
	"cofferdam.dev/cofferdam/internal/engine/run"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// The snapshot of a block volume whose driver tracks changed blocks stays as the base for the next backup.
// A base only saves time, so no trouble with one fails a backup, or its deletion.

func recordedIn(repo *repository.Repository) csisnapshot.Recorded {
	return func(ctx context.Context, of repository.Run) (bool, error) {
		_, err := repo.Backup(ctx, of.UID)
		if errors.Is(err, repository.ErrNotFound) {
			return false, nil
		}
		return err == nil, err
	}
}

// copiedBlockVolumes are those whose snapshots are to be copied.
func (p *plan) copiedBlockVolumes() map[*volume]csisnapshot.Volume {
	found := map[*volume]csisnapshot.Volume{}
	for _, v := range p.volumes {
		if s := v.plannedSnapshot; s != nil && v.block() && v.result.Method == v1alpha1.VolumeMethodSnapshotCopy {
			found[v] = s.request.Volumes[slices.Index(s.volumes, v)]
		}
	}
	return found
}

// errBaseInTheWay is answered by another try.
var errBaseInTheWay = errors.New("a volume failed that had a base snapshot, which may have taken the room that it needed")

// dropBases removes the bases of the claims that no longer want one, and of those that have failed.
// A lack of room, or of quota, can show in any step and in any words.
func (r *execution) dropBases(ctx context.Context, p *plan, catalog *kube.Catalog) error {
	var refusing, failed []types.UID
	for v, source := range p.copiedBlockVolumes() {
		if source.RefusesTracking() {
			refusing = append(refusing, source.Claim.UID)
		}
		if v.result.Reason == v1alpha1.ReasonVolumeFailed {
			failed = append(failed, source.Claim.UID)
		}
	}
	drop := func(claims []types.UID) bool {
		if _, served := catalog.Find(snapshotmetadata.Services); !served || len(claims) == 0 {
			return false
		}
		removed, err := csisnapshot.RemoveBases(ctx, r.env.Platform(), csisnapshot.BaseFilter{Repository: placeOf(r.env.Repo), Claims: claims})
		if err != nil {
			r.journal.Warn("cannot remove base snapshots", "cause", err)
		}
		return len(removed) > 0 && err == nil
	}
	if drop(failed) && r.mayStartAgain {
		return errBaseInTheWay
	}
	drop(refusing)
	return nil
}

// countBases includes those that an earlier attempt has kept, of volumes that were not copied again.
func (r *execution) countBases(p *plan) int32 {
	if len(r.kept.bases) > 0 {
		return int32(len(r.kept.bases))
	}
	var n int32
	for _, v := range p.volumes {
		if v.isTracked() {
			n++
		}
	}
	return n
}

// isTracked reports whether the volume's driver has answered about its blocks.
func (v *volume) isTracked() bool {
	return v.result.Blocks != nil && v.result.Blocks.Method != v1alpha1.BlocksAll && v.result.Snapshot != ""
}

// trackedCopies returns the copy of each tracked volume, and "" for the others.
func (t *takenSnapshot) trackedCopies() (copies []repository.SnapshotID, some bool) {
	copies = make([]repository.SnapshotID, len(t.volumes))
	for i, v := range t.volumes {
		if v.isTracked() {
			copies[i], some = repository.SnapshotID(v.result.Snapshot), true
		}
	}
	return copies, some
}

// detachBase spares a snapshot that was copied, if it is of use as a base.
func (c *volumeCapture) detachBase(ctx context.Context, t *takenSnapshot) {
	if _, some := t.trackedCopies(); !some {
		return
	}
	if err := t.Detach(ctx); err != nil {
		c.warnOfBase(t, err)
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	t.detached, c.bases = true, append(c.bases, t)
}

// keepBases runs while the run has its Lease, without which its snapshots would be litter.
func (c *volumeCapture) keepBases(ctx context.Context) {
	forEach(c.bases, func(t *takenSnapshot) {
		copies, _ := t.trackedCopies()
		if err := t.KeepAsBase(ctx, c.id(), t.cutAt, copies); err != nil {
			c.warnOfBase(t, err)
			c.discard(ctx, t)
			return
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		c.kept.bases = append(c.kept.bases, t.Snapshot)
	})
}

func (c *volumeCapture) warnOfBase(t *takenSnapshot, err error) {
	c.warnf("the snapshot of %s could not be kept as a base, so the next backup reads more: %v", t.name(), err)
}

// tidyBases follows the record of a backup, whose bases replace those before them.
func tidyBases(ctx context.Context, env run.Env, catalog *kube.Catalog, b *v1alpha1.Backup) error {
	if _, served := catalog.Find(snapshotmetadata.Services); !served {
		return nil
	}
	// Whoever may not list snapshots has kept none.
	if err := csisnapshot.TidyBases(ctx, env.Platform(), catalog, placeOf(env.Repo), runOf(b), recordedIn(env.Repo)); !apierrors.IsForbidden(err) {
		return err
	}
	return nil
}

// deleteBases follows the deletion of a backup. The next backup removes what stays.
func deleteBases(ctx context.Context, env run.Env, b *v1alpha1.Backup, moved bool) (warnings []string) {
	const timeout = 30 * time.Second
	if b.Status.BaseSnapshots == 0 || env.Cluster == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	which := csisnapshot.BaseFilter{Runner: lease.RunID(runOf(b)), Repository: placeOf(env.Repo)}
	if moved {
		which.Repository = "" // They are marked with a repository that will never tidy them.
	}
	if _, err := csisnapshot.RemoveBases(ctx, env.Cluster, which); err != nil {
		return []string{"the backup is deleted, and any base snapshots of it are left for the next backup to remove: " + err.Error()}
	}
	return nil
}
