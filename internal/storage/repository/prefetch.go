package repository

import (
	"context"
	"sync"
	"sync/atomic"

	"cofferdam.dev/cofferdam/internal/storage/repository/indexset"
	"cofferdam.dev/cofferdam/internal/storage/store"
)

// prefetch asks for the index while the key is being derived. Whatever fails is simply asked for again. A nil prefetch has nothing.
type prefetch struct {
	cancel context.CancelFunc
	work   sync.WaitGroup

	listing *indexListing
	blobs   sync.Map
}

func startPrefetch(ctx context.Context, b *blobs) *prefetch {
	p := &prefetch{}
	ctx, p.cancel = context.WithCancel(ctx)
	p.work.Go(func() {
		listing, err := listIndexes(ctx, b)
		if err != nil {
			return
		}
		p.listing = &listing
		var size atomic.Int64
		likely := indexset.Likely(listing.Blobs)
		_ = forEach(ctx, indexRequests, len(likely), func(ctx context.Context, i int) error {
			if size.Add(likely[i].Size) > indexBytes {
				return nil
			}
			sealed, err := b.store.Get(ctx, likely[i].ID, 0, store.Whole, nil)
			if err == nil {
				p.blobs.Store(likely[i].ID, sealed)
			}
			return err
		})
	})
	return p
}

func (p *prefetch) listed() (indexListing, bool) {
	if p == nil {
		return indexListing{}, false
	}
	if p.work.Wait(); p.listing == nil {
		return indexListing{}, false
	}
	return *p.listing, true
}

func (p *prefetch) take(id string) []byte {
	if p == nil {
		return nil
	}
	found, _ := p.blobs.LoadAndDelete(id)
	sealed, _ := found.([]byte)
	return sealed
}

func (p *prefetch) stop() {
	p.cancel()
	p.work.Wait()
}
