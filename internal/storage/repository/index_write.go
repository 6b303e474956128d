package repository

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/kopia/kopia/repo/content"
	"github.com/kopia/kopia/repo/content/index"

	"cofferdam.dev/cofferdam/internal/storage/repository/indexset"
	"cofferdam.dev/cofferdam/internal/storage/store"
)

// epochTrust is how long a listing tells the epoch to write to. kopia lets none be shorter.
const epochTrust = 10 * time.Minute

var errStaleListing = errors.New("the listing of the index is too old")

// indexWrite is one change of the index.
type indexWrite struct {
	indexset.Change

	session string
	// mends lets it merge stand-ins.
	mends bool
	// recheck, if set, can stop it just before a blob is written, or is tried again.
	recheck func() error
}

// write returns the bytes that it has stored. Its change is then in this client's view.
func (x *indexes) write(ctx context.Context, w indexWrite) (stored int64, err error) {
	for {
		if !x.repo.now.within(epochTrust, x.current.Load().listed) {
			if err := x.repo.Refresh(ctx); err != nil {
				return stored, err
			}
		}
		n, err := x.tryWrite(ctx, w)
		if stored += n; !errors.Is(err, errStaleListing) {
			return stored, err
		}
	}
}

func (x *indexes) tryWrite(ctx context.Context, w indexWrite) (stored int64, err error) {
	r, seen := x.repo, x.current.Load()
	if len(seen.StandIns()) > 0 && !w.mends {
		w.Merge = nil // A stand-in is a guess, which must not take the place of anything.
	}
	recheck := func() error {
		if w.recheck != nil {
			if err := w.recheck(); err != nil {
				return err
			}
		}
		// Each listing that shows the same epoch renews the trust, so that a long merge can end.
		if latest := x.current.Load(); latest.Epoch != seen.Epoch || !r.now.within(epochTrust, latest.listed) {
			return errStaleListing
		}
		if len(w.Merge) > 0 && !r.now.trusts(seen.listed) { // It could bring back what a prune has dropped.
			return errStaleListing
		}
		return nil
	}
	for draft, err := range seen.Drafts(w.Change) {
		if err == nil && stored > 0 {
			err = r.refreshIfStale(ctx)
		}
		if err != nil {
			return stored, err
		}
		n, err := x.put(ctx, draft, w.session, recheck)
		if stored += n; err != nil {
			return stored, err
		}
	}
	if r.now.within(epochTrust, seen.listed) {
		return stored, nil
	}
	// kopia's own maintenance may have merged that epoch before the blob arrived.
	if err := r.Refresh(ctx); err != nil || x.view().Epoch < seen.Epoch+indexset.UnsettledEpochs {
		return stored, err
	}
	return stored, errStaleListing
}

func (x *indexes) put(ctx context.Context, draft indexset.Draft, session string, recheck func() error) (int64, error) {
	r := x.repo
	plain, err := draft.Encode()
	if err != nil {
		return 0, err
	}
	hash := r.codec.hash(plain)
	id := draft.Name(hash, session)
	sealed, err := r.codec.seal(plain, hash)
	if err != nil {
		return 0, err
	}
	s, err := x.open(id, plain, x.view().Size()+int64(len(plain)))
	if err == nil {
		err = recheck()
	}
	if err == nil {
		err = r.blobs.put(ctx, id, store.Bytes(sealed), recheck)
	}
	if err != nil {
		return 0, err
	}
	x.update(func(v *indexset.View) *indexset.View { return v.With(s) })
	return int64(len(sealed)), nil
}

// eachIndexed visits the entry that counts for every chunk, marked ones too. A marked chunk, which kopia calls
// deleted, can be read for as long as its pack exists, and no backup reuses it.
func (r *Maintenance) eachIndexed(ctx context.Context, visit func(content.Info) error) error {
	return r.indexes.view().Each(func(info content.Info) error {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		return visit(info)
	})
}

// markOf returns the entry that marks a chunk. It is dated just after the entry that it is made from, and not
// now: however late it arrives, it then loses to any copy of the chunk that was stored meanwhile.
func (x *indexes) markOf(info content.Info) content.Info {
	info.Deleted, info.TimestampSeconds = true, max(info.TimestampSeconds, x.view().Watermark)+1
	return info
}

// mark adds entries that mark chunks, and refreshes.
func (r *Maintenance) mark(ctx context.Context, chunks []content.Info) error {
	marks := make([]content.Info, len(chunks))
	for i, info := range chunks {
		marks[i] = r.indexes.markOf(info)
	}
	return r.addToIndex(ctx, marks)
}

// addToIndex stores entries as they are, and refreshes.
func (r *Maintenance) addToIndex(ctx context.Context, entries []content.Info) error {
	if len(entries) == 0 {
		return nil
	}
	for batch := range slices.Chunk(entries, indexEvery) {
		builder := index.Builder{}
		for _, info := range batch {
			builder.Add(info)
		}
		if _, err := r.indexes.write(ctx, indexWrite{Change: indexset.Change{Add: builder}, session: newSessionID()}); err != nil {
			return err
		}
	}
	return r.Refresh(ctx)
}
