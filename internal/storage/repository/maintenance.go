package repository

import (
	"context"
	"fmt"
	"time"

	"cofferdam.dev/cofferdam/internal/storage/repository/indexset"
)

// Maintenance is the upkeep of a whole repository: verifying, pruning, copying, moving, salvaging and changing the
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
	if err := fresh.load(ctx, nil); err != nil {
		return explainOpen(ctx, r.config, err)
	}
	// What use has marked must not be reused here.
	defer r.refreshed.Store(&time.Time{})
	return use(fresh.Maintenance())
}

// QuickMaintenance merges manifests and indexes when there are many, so that opening stays fast. It removes no
// backup data and needs no lock. When nothing is due it makes no request.
func (r *Maintenance) QuickMaintenance(ctx context.Context) error {
	if r.config.ReadOnly || r.config.Relay != nil {
		return nil
	}
	if err := r.refreshIfStale(ctx); err != nil {
		return err
	}
	// Two clients that merge the same pieces only waste the work.
	err := r.manifests.mergeSome(ctx, func(s *manifestSet) []soundPiece {
		return s.due(indexset.Tier{Least: afterwards.Least, Limit: maxChunkSize})
	})
	if err != nil {
		return fmt.Errorf("merge manifests: %w", err)
	}
	if err := r.mergeIndexes(ctx); err != nil {
		return fmt.Errorf("merge indexes: %w", err)
	}
	// It deletes more than it has caused, but does not pay for all of a burst of backups that came before.
	view := r.indexes.view()
	expired := view.Expired(view.StoreTime(r.now()))
	return r.deleteCovered(ctx, expired[:min(len(expired), 2*int(r.indexes.arrived.Swap(0)))])
}
