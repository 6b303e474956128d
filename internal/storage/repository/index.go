package repository

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kopia/kopia/repo/blob"
	"golang.org/x/sync/semaphore"

	"cofferdam.dev/cofferdam/internal/storage/repository/indexset"
	"cofferdam.dev/cofferdam/internal/storage/store"
)

const (
	// indexRequests is how many index blobs are read at once, and indexBytes how many bytes of them.
	indexRequests = 32
	indexBytes    = 16 << 20
	// leastSpilled keeps the blobs in memory that are about to be merged.
	leastSpilled = 256 << 10
	// firstFormatPrefix starts the index blobs of kopia's first format, which has no epochs.
	firstFormatPrefix = "n"
)

// indexes keeps this client's view of the index.
type indexes struct {
	repo *Repository
	// memory is how many bytes of it may be held, before the rest goes to temporary files.
	memory int64

	// mu is held from a listing until its view is in place, so that no blob which was stored meanwhile is forgotten.
	mu      sync.Mutex
	current atomic.Pointer[listedView]
	// refreshes counts those that have begun, and succeeded is the number of the last that did not fail.
	refreshes atomic.Int64
	succeeded int64
	// arrived counts the blobs that have come since the repository was opened, or was last tidied.
	arrived atomic.Int64
}

// listedView is a view, with a time from before its listing.
type listedView struct {
	*indexset.View

	listed time.Time
}

func (x *indexes) view() *indexset.View { return x.current.Load().View }

// refresh makes visible all that was stored before the call. early may be nil.
func (x *indexes) refresh(ctx context.Context, early *prefetch) error {
	before := x.refreshes.Load()
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.succeeded > before { // It began while this call waited.
		return nil
	}
	number, read := x.refreshes.Add(1), map[string]*indexset.Segment{}
	known := x.current.Load()
	if known != nil {
		read = known.ByID()
	}
	const tries = 10
	for try := 1; ; try, early = try+1, nil {
		listing, err := x.list(ctx, early)
		if err == nil {
			err = x.readMissing(ctx, listing.Listing, read, early)
		}
		switch {
		case err == nil:
			next := listing.View(read)
			if try == 1 && known != nil && !next.Explains(known.View) {
				continue
			}
			x.install(next, listing.began)
			x.succeeded = number
			return nil
		case !errors.Is(err, blob.ErrBlobNotFound): // Otherwise it was covered and deleted meanwhile.
			return err
		case try == tries:
			return corruptf("the store lists an index that it does not have: %v", err)
		}
	}
}

// update applies what this client has done to the store.
func (x *indexes) update(change func(*indexset.View) *indexset.View) {
	x.mu.Lock()
	defer x.mu.Unlock()
	known := x.current.Load()
	x.install(change(known.View), known.listed)
}

func (x *indexes) install(next *indexset.View, listed time.Time) {
	if known := x.current.Swap(&listedView{next, listed}); known != nil {
		x.arrived.Add(int64(next.NewSince(known.View)))
	}
}

type indexListing struct {
	indexset.Listing

	began time.Time
}

func (x *indexes) list(ctx context.Context, early *prefetch) (indexListing, error) {
	r := x.repo
	if !r.keys.format.GetCachedMutableParameters().EpochParameters.Enabled {
		began := r.now()
		found, err := r.blobs.list(ctx, firstFormatPrefix)
		return indexListing{indexset.Listing{Blobs: found}, began}, err
	}
	if listing, ok := early.listed(); ok {
		return listing, nil
	}
	return listIndexes(ctx, r.blobs)
}

// listIndexes repeats a listing that was so slow that it may have missed both a blob and the one that covers it.
// Where every listing is that slow, it takes the third.
func listIndexes(ctx context.Context, b *blobs) (indexListing, error) {
	const tries = 3
	for try := 1; ; try++ {
		began := b.now()
		found, err := b.list(ctx, indexset.Prefix)
		if err != nil || clock(b.now).within(indexset.CoverTime, began) || try == tries {
			return indexListing{indexset.ParseListing(found), began}, err
		}
	}
}

// readMissing adds to read until it has all of the listing that counts.
func (x *indexes) readMissing(ctx context.Context, listing indexset.Listing, read map[string]*indexset.Segment, early *prefetch) error {
	var mu sync.Mutex
	var held atomic.Int64
	for _, s := range read {
		if s.InMemory() {
			held.Add(s.Size)
		}
	}
	room := semaphore.NewWeighted(indexBytes)
	for round := 0; ; round++ {
		wave := listing.Missing(read)
		if len(wave) == 0 {
			return nil
		}
		if round < 2 { // After two guesses, what is left is read at once.
			wave = indexset.Likely(wave)
		}
		err := forEach(ctx, indexRequests, len(wave), func(ctx context.Context, i int) error {
			b := wave[i]
			if err := room.Acquire(ctx, min(b.Size, indexBytes)); err != nil {
				return context.Cause(ctx)
			}
			defer room.Release(min(b.Size, indexBytes))
			s, err := x.read(ctx, b.ID, early.take(b.ID), held.Add(b.Size))
			if err == nil {
				mu.Lock()
				defer mu.Unlock()
				read[b.ID] = s
			}
			return err
		})
		if err != nil {
			return err
		}
	}
}

// read returns an index blob or, if it is damaged, a stand-in. sealed may be nil.
func (x *indexes) read(ctx context.Context, id string, sealed []byte, held int64) (*indexset.Segment, error) {
	plain, err := x.repo.readIndexBlob(ctx, id, sealed)
	damaged := errors.Is(err, ErrCorrupt)
	if damaged {
		// Another repository's index would look just as damaged.
		if err = x.repo.ConfirmIdentity(ctx); err == nil {
			plain, err = x.repo.rebuildIndex(ctx, id)
		}
	}
	if err != nil {
		return nil, err
	}
	s, err := x.open(id, plain, held)
	if err == nil {
		s.StandIn = damaged
	}
	return s, err
}

func (r *Repository) readIndexBlob(ctx context.Context, id string, sealed []byte) ([]byte, error) {
	hash, err := indexset.HashIn(id)
	if err != nil {
		return nil, corruptf("index %s: %w", id, err)
	}
	// What looks damaged is read again, as that may have happened on the way.
	for _, s := range []store.Store{r.store, r.blobs.steady} {
		if sealed == nil {
			if sealed, err = s.Get(ctx, id, 0, store.Whole, nil); err != nil {
				return nil, blobError("read", blob.ID(id), err)
			}
		}
		var plain []byte
		if plain, err = r.codec.open(sealed, sealed, hash); err == nil {
			return plain, nil
		}
		sealed = nil
	}
	return nil, corruptf("index %s: %w", id, err)
}

// open takes the bytes of the index that would be in memory with this blob.
func (x *indexes) open(id string, plain []byte, held int64) (*indexset.Segment, error) {
	s, err := indexset.Open(id, plain, x.repo.keys.format.Encryptor().Overhead)
	if err != nil {
		return nil, corruptf("index %s: %w", id, err)
	}
	if held > x.memory && s.Size >= leastSpilled {
		// No disk is needed: without one, it stays in memory.
		if spilled, err := s.Spilled(x.repo.config.IndexDir, plain); err == nil {
			return spilled, nil
		}
	}
	return s, nil
}

// HasLargeIndex reports whether a client with the default memory budget would put some of the index in its IndexDir.
func (r *Repository) HasLargeIndex() bool { return r.indexes.view().Size() > Config{}.indexMemory() }

func (c Config) indexMemory() int64 { return c.Memory() / 4 }
