package repository

import (
	"context"
	"errors"
	"slices"

	"github.com/kopia/kopia/repo/content"

	"cofferdam.dev/cofferdam/internal/storage/repository/indexset"
	"cofferdam.dev/cofferdam/internal/storage/store"
)

// afterwards is what is merged by requests of its own, after a backup or a prune.
var afterwards = indexset.Tier{Least: 6, Limit: indexset.MergedSize}

// mergeIndexes merges the small index blobs, if there are enough. It is safe beside any other client.
func (r *Maintenance) mergeIndexes(ctx context.Context) error {
	return r.mergeSegments(ctx, func(v *indexset.View) indexset.Change { return indexset.Change{Merge: v.Due(afterwards)} })
}

// mergeSegments makes no request if choose has nothing to merge.
func (r *Maintenance) mergeSegments(ctx context.Context, choose func(*indexset.View) indexset.Change) error {
	if len(choose(r.indexes.view()).Merge) == 0 || len(r.indexes.view().StandIns()) > 0 {
		return nil
	}
	w, err := r.newWriter()
	if err != nil {
		return err
	}
	defer w.end(ctx)
	return w.try(ctx, func() error {
		if _, err := w.session.begin(ctx); err != nil {
			return err
		}
		if err := r.Refresh(ctx); err != nil {
			return err
		}
		if change := choose(r.indexes.view()); len(change.Merge) > 0 {
			return w.session.end(ctx, change)
		}
		return nil // Another client has just merged them.
	})
}

// deleteCovered takes blobs that the view has shown to be covered.
func (r *Maintenance) deleteCovered(ctx context.Context, ids []string) error {
	err := forEach(ctx, indexRequests, len(ids), func(ctx context.Context, i int) error { return r.blobs.delete(ctx, ids[i]) })
	if err == nil && len(ids) > 0 {
		r.indexes.update(func(v *indexset.View) *indexset.View { return v.Without(ids) })
	}
	return err
}

// pruneIndex makes the index follow the data, and deletes the index blobs that have been covered for long enough.
func (p *pruning) pruneIndex(ctx context.Context) error {
	// The index can wait for room. The blobs that it no longer needs make some.
	if err := p.rewriteIndex(ctx); err != nil && !errors.Is(err, ErrFull) {
		return err
	}
	return p.repo.deleteCovered(ctx, p.repo.indexes.view().Expired(p.now))
}

// rewriteIndex rewrites all of the index once a tenth of it is of no use: entries that others beat, and the marks of deleted packs.
func (p *pruning) rewriteIndex(ctx context.Context) error {
	const wasteDivisor = 10
	r := p.repo
	drop, err := p.spentMarks(ctx)
	if err != nil {
		return err
	}
	view, kept := r.indexes.view(), 0
	err = r.eachIndexed(ctx, func(info content.Info) error {
		if !info.Deleted || !drop(info) {
			kept++
		}
		return nil
	})
	if err != nil {
		return err
	}
	if view.Count()-kept <= view.Count()/wasteDivisor && !view.HasOversize() {
		return r.mergeIndexes(ctx)
	}
	for _, batch := range view.Batches() {
		if err := r.mergeSegments(ctx, func(*indexset.View) indexset.Change { return indexset.Change{Merge: batch, Drop: drop} }); err != nil {
			return err
		}
	}
	return nil
}

// spentMarks returns a test for the marks that can be dropped, and refreshes. A merge that has not seen a mark
// would bring back the entry that the mark beats. So the mark has to have waited in a notice, or no client may be writing.
func (p *pruning) spentMarks(ctx context.Context) (func(content.Info) bool, error) {
	markers, err := p.repo.blobs.list(ctx, string(content.BlobIDPrefixSession))
	if err != nil {
		return nil, err
	}
	alone := !slices.ContainsFunc(markers, func(b store.Blob) bool { return isSessionMarker(b.ID) && p.now.Sub(b.Modified) < sessionTime })
	return func(info content.Info) bool {
		return p.gone[info.PackBlobID] && (alone || p.waitedFor(p.notice.Packs, string(info.PackBlobID))) && !p.needs(info)
	}, p.repo.Refresh(ctx)
}
