package repository

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// mergeManifestsAt is the number of pieces, each a request at every opening, at which manifests are merged.
const mergeManifestsAt = 16

// Maintenance is the upkeep of a whole repository: verifying, pruning, copying, salvaging and changing the
// key. Backups and restores need none of it. It is in this package because it rewrites the index, the
// records and the key blobs, none of which any other package should be able to touch.
type Maintenance struct{ *Repository }

// Maintenance returns the upkeep of the repository.
func (r *Repository) Maintenance() *Maintenance { return &Maintenance{r} }

// afresh gives use a view of the repository that takes nothing from r's caches, in memory or on disk.
func (r *Maintenance) afresh(ctx context.Context, use func(*Maintenance) error) error {
	if err := r.ConfirmIdentity(ctx); err != nil {
		return err
	}
	fresh := newRepository(r.config, r.direct)
	fresh.keys, fresh.inspecting = r.keys, true
	early := startPrefetch(ctx, r.direct)
	fresh.blobs.early.Store(early)
	err := fresh.load(ctx)
	fresh.blobs.early.Store(nil)
	early.stop()
	if err != nil {
		return explainOpen(ctx, r.config, err)
	}
	// What use has marked must not be reused here.
	defer r.refreshed.Store(&time.Time{})
	return errors.Join(use(fresh.Maintenance()), fresh.shared.CloseShared(ctx))
}

// QuickMaintenance merges manifests and indexes when there are many, so that opening stays fast. It removes no
// backup data, needs no lock and uses no disk. When nothing is due it makes no request.
func (r *Maintenance) QuickMaintenance(ctx context.Context) error {
	if r.config.ReadOnly || r.config.Relay != nil {
		return nil
	}
	if err := r.refreshIfStale(ctx); err != nil {
		return err
	}
	if err := r.mergeIndexes(ctx); err != nil {
		return fmt.Errorf("merge indexes: %w", err)
	}
	if err := r.mergeManifests(ctx); err != nil {
		return fmt.Errorf("merge manifests: %w", err)
	}
	return nil
}

// mergeIndexes takes kopia's own steps, which are safe alongside other clients: an epoch is merged only
// once none can still write to it, and what was merged is removed only hours later.
func (r *Maintenance) mergeIndexes(ctx context.Context) error {
	return guarded(withReads(ctx, steadyReads), r.mergeEpoch)
}

func (r *Maintenance) mergeEpoch(ctx context.Context) error {
	epochs, ok, err := r.shared.EpochManager(ctx)
	if err != nil || !ok {
		return err
	}
	if _, err := epochs.Current(ctx); err != nil {
		return err
	}
	advance, err := epochs.MaybeAdvanceWriteEpoch(ctx)
	if err != nil {
		return err
	}
	if advance.WasAdvanced {
		epochs.Invalidate()
	}
	merged, err := epochs.MaybeCompactSingleEpoch(ctx)
	if err != nil || merged == nil {
		return err
	}
	epochs.Invalidate()
	if _, err := epochs.MaybeGenerateRangeCheckpoint(ctx); err != nil {
		return err
	}
	if _, err := epochs.CleanupMarkers(ctx); err != nil {
		return err
	}
	_, err = epochs.CleanupSupersededIndexes(ctx)
	return err
}

func (r *Maintenance) mergeManifests(ctx context.Context) error {
	pieces, err := r.manifests.pieces(ctx)
	if err != nil || len(pieces) < mergeManifestsAt {
		return err
	}
	// Another client may just have merged them.
	if err := r.Refresh(ctx); err != nil {
		return err
	}
	return r.manifests.merge(ctx)
}
