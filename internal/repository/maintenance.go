package repository

import (
	"context"
	"fmt"

	"github.com/kopia/kopia/repo/content"
	"github.com/kopia/kopia/repo/content/index"
	"github.com/kopia/kopia/repo/manifest"
)

// mergeManifestsAt is the number of pieces, each a request at every opening, at which manifests are merged.
const mergeManifestsAt = 16

// QuickMaintenance merges manifests and indexes when there are many, so that opening stays fast. It removes no
// backup data, needs no lock and uses no disk. When nothing is due it makes no request.
func (r *Repository) QuickMaintenance(ctx context.Context) error {
	if r.config.ReadOnly || r.config.Relay != nil {
		return nil
	}
	if err := r.refreshIfStale(ctx); err != nil {
		return err
	}
	if err := guarded(ctx, r.mergeIndexes); err != nil {
		return fmt.Errorf("merge indexes: %w", err)
	}
	if err := r.mergeManifests(ctx); err != nil {
		return fmt.Errorf("merge manifests: %w", err)
	}
	return nil
}

// mergeIndexes takes kopia's own steps, which are safe alongside other clients: an epoch is merged only
// once none can still write to it, and what was merged is removed only hours later.
func (r *Repository) mergeIndexes(ctx context.Context) error {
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

func (r *Repository) mergeManifests(ctx context.Context) error {
	pieces := 0
	err := r.contents.IterateContents(ctx, content.IterateOptions{Range: index.PrefixRange(manifest.ContentPrefix)},
		func(content.Info) error {
			pieces++
			return nil
		})
	if err != nil || pieces < mergeManifestsAt {
		return err
	}
	// A stale view would bring back what others have deleted.
	if err := r.Refresh(ctx); err != nil {
		return err
	}
	// Damage stops it, as merging would make the loss final.
	return r.manifests.change(ctx, false, func(ctx context.Context, manager *manifest.Manager) error {
		if _, err := manager.Find(ctx, map[string]string{manifest.TypeLabelKey: backupRecords.manifestType}); err != nil {
			return err
		}
		return manager.Compact(ctx)
	})
}
