package repository

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"cofferdam.dev/cofferdam/internal/storage/store"
)

const (
	// indexPrefix starts the IDs of indexes and of the markers that say which of them count.
	indexPrefix = "x"

	prefetchedBytes     = 16 << 20
	prefetchedIndexSize = 128 << 10
	prefetchRequests    = 32
)

// prefetch asks for what opening will need while the key is being derived, instead of in six rounds afterwards.
// Each answer is used once, and whatever fails is simply asked for again. A nil prefetch has nothing.
type prefetch struct {
	cancel context.CancelFunc
	work   sync.WaitGroup

	mu      sync.Mutex
	blobs   map[string][]byte
	listing []store.Blob
	// listed holds the prefixes that were answered from listing. It is nil if there is no listing.
	listed map[string]bool
}

func startPrefetch(ctx context.Context, s store.Store) *prefetch {
	p := &prefetch{blobs: map[string][]byte{}}
	ctx, p.cancel = context.WithCancel(ctx)
	p.work.Go(func() { p.fetchIndexes(ctx, s) })
	return p
}

func (p *prefetch) fetch(ctx context.Context, s store.Store, id string) {
	if data, err := s.Get(ctx, id, 0, store.Whole, nil); err == nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.blobs[id] = data
	}
}

func (p *prefetch) fetchIndexes(ctx context.Context, s store.Store) {
	listing, err := s.List(ctx, indexPrefix)
	if err != nil {
		return
	}
	p.mu.Lock()
	p.listing, p.listed = listing, map[string]bool{}
	p.mu.Unlock()
	ids := worthPrefetching(listing)
	_ = forEach(ctx, prefetchRequests, len(ids), func(ctx context.Context, i int) error {
		p.fetch(ctx, s, ids[i])
		return nil
	})
}

// worthPrefetching returns the small indexes that were not merged into others, newest first, as far as memory allows.
// It is only a guess: kopia decides which count, and reads any that are missing here, five at a time.
func worthPrefetching(listing []store.Blob) (ids []string) {
	// An epoch's indexes, xnEPOCH_, are merged into xsEPOCH_, and several epochs into xrFIRST_LAST_.
	merged, lastInRange := map[int]bool{}, -1
	for _, b := range listing {
		var first, last int
		if _, err := fmt.Sscanf(b.ID, "xs%d_", &first); err == nil {
			merged[first] = true
		} else if _, err := fmt.Sscanf(b.ID, "xr%d_%d_", &first, &last); err == nil {
			lastInRange = max(lastInRange, last)
		}
	}
	var size int64
	for _, b := range slices.SortedFunc(slices.Values(listing), func(a, b store.Blob) int { return b.Modified.Compare(a.Modified) }) {
		var kind rune
		var epoch int
		// Markers have no underscore, and are never read.
		_, err := fmt.Sscanf(b.ID, "x%c%d_", &kind, &epoch)
		superseded := kind != 'r' && epoch <= lastInRange || kind == 'n' && merged[epoch]
		if err == nil && !superseded && b.Size <= prefetchedIndexSize && size+b.Size <= prefetchedBytes {
			ids, size = append(ids, b.ID), size+b.Size
		}
	}
	return ids
}

func (p *prefetch) blob(id string) []byte {
	if p == nil {
		return nil
	}
	p.work.Wait()
	p.mu.Lock()
	defer p.mu.Unlock()
	defer delete(p.blobs, id)
	return p.blobs[id]
}

func (p *prefetch) list(prefix string) ([]store.Blob, bool) {
	if p == nil || !strings.HasPrefix(prefix, indexPrefix) {
		return nil, false
	}
	p.work.Wait()
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.listed == nil || p.listed[prefix] {
		return nil, false
	}
	p.listed[prefix] = true
	return withPrefix(p.listing, prefix), true
}

func (p *prefetch) stop() {
	p.cancel()
	p.work.Wait()
}
