package repository

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/kopia/kopia/repo/content"
	"github.com/kopia/kopia/repo/manifest"

	"cofferdam.dev/cofferdam/internal/storage/repository/indexset"
)

// Manifests are written here and not by kopia's manager. That cannot store one under a given ID, loses a deletion
// made by a clock that is behind, and forgets deletions when it merges, so that a merge beside it undoes them.

// deletionMemory is how long merging keeps the word that a manifest was deleted.
const deletionMemory = 7 * day

// manifestChange is applied whole or not at all.
type manifestChange struct {
	add    []manifestEntry
	remove []manifest.ID
	// recheck, if set, can stop it at the last moment. What is added late could undo a deletion.
	recheck func() error
}

// apply stores a change, in a session of its own.
func (m *manifests) apply(ctx context.Context, change manifestChange) error {
	if len(change.add)+len(change.remove) == 0 {
		return nil
	}
	w, err := m.repo.newWriter()
	if err != nil {
		return err
	}
	defer w.end(ctx)
	return m.applyIn(ctx, w, change)
}

// applyIn is apply with a Writer that has no chunks. It merges the smallest pieces into its own.
func (m *manifests) applyIn(ctx context.Context, w *Writer, change manifestChange) error {
	if !m.merging.TryLock() { // Two that merge the same pieces leave two copies of them.
		w.session.recheck = change.recheck
		return w.commit(ctx, change, nil)
	}
	defer m.merging.Unlock()
	seen := *m.repo.refreshed.Load()
	set, err := m.current(ctx)
	if err != nil {
		return err
	}
	w.session.recheck = change.recheck
	merged := set.due(alongTheWay)
	if len(merged) == 0 || !m.repo.now.trusts(seen) {
		return w.commit(ctx, change, nil)
	}
	w.session.recheck = allOf(change.recheck, m.repo.now.whileTrusted(seen))
	if err := w.commit(ctx, change, merged); !errors.Is(err, errStoodStill) {
		return err
	}
	// It is too late to merge, which need not cost the change.
	return m.apply(ctx, change)
}

func allOf(first, second func() error) func() error {
	return func() error {
		if first != nil {
			if err := first(); err != nil {
				return err
			}
		}
		return second()
	}
}

func (m *manifests) delete(ctx context.Context, ids []manifest.ID) error {
	return m.apply(ctx, manifestChange{remove: ids})
}

// due returns the pieces that are worth merging.
func (s *manifestSet) due(t indexset.Tier) []soundPiece {
	sizes := make([]int64, len(s.sound))
	for i, p := range s.sound {
		sizes[i] = int64(p.PackedLength)
	}
	return s.sound[:t.Take(sizes)]
}

// commit flushes along with a change, in a piece that takes the place of merged. The index, which makes it visible, comes after every pack.
func (w *Writer) commit(ctx context.Context, change manifestChange, merged []soundPiece) error {
	entries := slices.Clone(change.add)
	for i := range entries {
		entries[i].Modified = w.repo.now().UTC()
	}
	for _, id := range change.remove {
		known, err := w.repo.manifests.get(ctx, id)
		if errors.Is(err, manifest.ErrNotFound) {
			continue
		}
		if err != nil {
			return err
		}
		entries = append(entries, manifestEntry{ID: id, Modified: w.repo.now.after(known.Modified), Deleted: true})
	}
	if len(entries) == 0 {
		return nil
	}
	latest := latestOf(merged)
	latest.add(manifestPiece{entries})
	return w.commitPiece(ctx, latest.piece(), merged)
}

func latestOf(pieces []soundPiece) latestEntries {
	latest := latestEntries{}
	for _, p := range pieces {
		latest.add(p.manifestPiece)
	}
	return latest
}

func (w *Writer) commitPiece(ctx context.Context, piece manifestPiece, replaced []soundPiece) error {
	packed, err := piece.encode()
	if err != nil {
		return err
	}
	id, err := w.repo.codec.chunkID(manifest.ContentPrefix, packed)
	if err != nil {
		return err
	}
	marks := make([]content.Info, len(replaced))
	for i, p := range replaced {
		marks[i] = p.Info
	}
	err = w.flushAfter(ctx, func() error {
		err := w.session.write(ctx, content.Info{ContentID: id}, packed, content.NoCompression)
		if err == nil {
			w.session.mark(marks)
		}
		return err
	})
	if err == nil {
		w.repo.manifests.remember(id, piece)
	}
	return err
}

// merge puts one piece in place of all the sound ones.
func (m *manifests) merge(ctx context.Context) error {
	return m.mergeSome(ctx, func(s *manifestSet) []soundPiece { return s.sound })
}

// mergeSome puts one piece in place of those that choose returns. It is safe beside any other change or merge.
func (m *manifests) mergeSome(ctx context.Context, choose func(*manifestSet) []soundPiece) error {
	if err := m.repo.refreshIfStale(ctx); err != nil {
		return err
	}
	seen := *m.repo.refreshed.Load()
	set, err := m.current(ctx)
	if err != nil {
		return err
	}
	merged := choose(set)
	if len(merged) < 2 {
		return nil
	}
	latest := latestOf(merged)
	// What a deletion refers to may be in any other piece, also one that could not be read.
	if cutoff := m.repo.now().Add(-deletionMemory); set.damage == nil && len(merged) == len(set.sound) {
		maps.DeleteFunc(latest, func(_ manifest.ID, e *manifestEntry) bool { return e.Deleted && e.Modified.Before(cutoff) })
	}
	w, err := m.repo.newWriter()
	if err != nil {
		return err
	}
	defer w.end(ctx)
	// A piece that arrived after a deletion was forgotten would undo it.
	w.session.recheck = m.repo.now.whileTrusted(seen)
	return w.commitPiece(ctx, latest.piece(), merged)
}
