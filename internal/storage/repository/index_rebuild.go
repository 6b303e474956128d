package repository

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/kopia/kopia/repo/blob"
	"github.com/kopia/kopia/repo/content"
	"github.com/kopia/kopia/repo/content/index"

	"cofferdam.dev/cofferdam/internal/storage/repository/indexset"
	"cofferdam.dev/cofferdam/internal/storage/store"
)

// rebuildIndex returns the plain text of a blob that stands in for a damaged one.
// It reads the packs that the blob may have named: one session's, or all if it was merged from others.
func (r *Repository) rebuildIndex(ctx context.Context, id string) ([]byte, error) {
	stored, err := r.blobs.list(ctx, "")
	if err != nil {
		return nil, err
	}
	merged, writing := indexset.IsMerged(id), openSessions(stored)
	packs := slices.DeleteFunc(stored, func(b store.Blob) bool { return !isPack(b.ID) || !merged && sessionOf(b.ID) != sessionOf(id) })
	settled := func(b store.Blob) bool {
		_, open := writing[string(sessionOf(b.ID))]
		return !merged || !open
	}
	entries := index.Builder{}
	err = r.readPackIndexes(ctx, slices.DeleteFunc(slices.Clone(packs), settled), func(info content.Info) {
		// A session that is still open may yet discard its packs. So they are only to be read, and only for want of another copy.
		if !info.Deleted {
			info.Deleted, info.TimestampSeconds = true, 1
			entries.Add(info)
		}
	})
	if err == nil {
		err = r.readPackIndexes(ctx, slices.DeleteFunc(packs, func(b store.Blob) bool { return !settled(b) }), entries.Add)
	}
	if err != nil {
		return nil, err
	}
	return indexset.StandIn(entries)
}

// replaceDamaged stores stand-ins under a new name, since other clients may know the old ones by what they once held.
func (r *Maintenance) replaceDamaged(ctx context.Context, standIns []*indexset.Segment) error {
	if _, err := r.indexes.write(ctx, indexWrite{Change: indexset.Change{Merge: standIns}, session: newSessionID(), mends: true}); err != nil {
		return err
	}
	return r.deleteCovered(ctx, slices.DeleteFunc(r.indexes.view().Covered(), func(id string) bool {
		return !slices.ContainsFunc(standIns, func(s *indexset.Segment) bool { return s.ID == id })
	}))
}

func sessionOf(id string) content.SessionID { return content.SessionIDFromBlobID(blob.ID(id)) }

// readPackIndexes visits, one at a time, the entries that packs carry at their ends. It passes over damage.
func (r *Repository) readPackIndexes(ctx context.Context, packs []store.Blob, visit func(content.Info)) error {
	var mu sync.Mutex
	return forEach(ctx, cap(r.fetching), len(packs), func(ctx context.Context, i int) error {
		entries, err := r.readPackIndex(ctx, packs[i])
		if errors.Is(err, ErrCorrupt) || errors.Is(err, blob.ErrBlobNotFound) {
			return nil
		}
		if err != nil {
			return err
		}
		mu.Lock()
		defer mu.Unlock()
		_ = entries.Iterate(index.AllIDs, func(info content.Info) error { // What it has of a damaged one is still of use.
			visit(info)
			return nil
		})
		return nil
	})
}

func (r *Repository) readPackIndex(ctx context.Context, pack store.Blob) (index.Index, error) {
	const usualEnd = 8 << 10
	start := max(pack.Size-usualEnd, 0)
	end, err := r.blobs.steady.Get(ctx, pack.ID, start, usualEnd, nil)
	if err != nil {
		return nil, blobError("read", blob.ID(pack.ID), err)
	}
	t, ok := parseTrailer(end)
	if !ok || t.offset+t.length > start+int64(len(end)) {
		return nil, corruptf("pack %s has damage at its end", pack.ID)
	}
	var sealed []byte
	if t.offset >= start {
		sealed = end[t.offset-start:][:t.length]
	} else if sealed, err = r.blobs.steady.Get(ctx, pack.ID, t.offset, t.length, nil); err != nil {
		return nil, blobError("read", blob.ID(pack.ID), err)
	}
	var entries index.Index
	plain, err := r.codec.open(nil, sealed, t.hash)
	if err == nil {
		entries, err = index.Open(plain, nil, r.keys.format.Encryptor().Overhead)
	}
	if err != nil {
		return nil, corruptf("the index in pack %s: %w", pack.ID, err)
	}
	return entries, nil
}
