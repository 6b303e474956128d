package repository

import (
	"bytes"
	"container/list"
	"context"
	"io"
	"sync"

	"cofferdam.dev/cofferdam/internal/storage/store"
)

const (
	blockSize     = 1 << 20
	packHeadSize  = 128 << 10
	blockOverhead = 256
)

// blockCache reads packs in blocks and keeps the latest in memory. Directories that
// were written together are read together, so requests follow packs rather than directories.
type blockCache struct {
	store            store.Store
	blockSize, limit int64

	mu     sync.Mutex
	size   int64
	blocks map[blockKey]*block
	recent list.List
}

type blockKey struct {
	pack   string
	offset int64
}

type block struct {
	key   blockKey
	ready chan struct{}
	data  []byte
	err   error
	place *list.Element
}

func newBlockCache(s store.Store, blockSize, limit int64) *blockCache {
	return &blockCache{store: s, blockSize: blockSize, limit: limit, blocks: map[blockKey]*block{}}
}

// copyRange writes a range of a pack, or as much of it as the pack holds.
func (c *blockCache) copyRange(ctx context.Context, w io.Writer, pack string, offset, length int64) error {
	end := offset + length
	for start := offset - offset%c.blockSize; start < end; start += c.blockSize {
		data, err := c.get(ctx, blockKey{pack, start})
		if err != nil {
			return err
		}
		from, to := max(offset-start, 0), min(end-start, int64(len(data)))
		if from >= to {
			return nil
		}
		if _, err := w.Write(data[from:to]); err != nil {
			return err
		}
	}
	return nil
}

func (c *blockCache) get(ctx context.Context, key blockKey) ([]byte, error) {
	for {
		b, isNew := c.claim(key)
		if isNew {
			c.fill(ctx, b)
			return b.data, b.err
		}
		select {
		case <-b.ready:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		// The failure of another caller, whose context may have ended, is not ours.
		if b.err == nil {
			return b.data, nil
		}
	}
}

func (c *blockCache) claim(key blockKey) (b *block, isNew bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if b = c.blocks[key]; b == nil {
		b = &block{key: key, ready: make(chan struct{})}
		c.blocks[key] = b
		return b, true
	}
	if b.place != nil {
		c.recent.MoveToFront(b.place)
	}
	return b, false
}

func (c *blockCache) fill(ctx context.Context, b *block) {
	defer close(b.ready)
	if b.data, b.err = c.store.Get(ctx, b.key.pack, b.key.offset, c.blockSize, nil); cap(b.data) > 2*len(b.data) {
		b.data = bytes.Clone(b.data)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if b.err != nil {
		delete(c.blocks, b.key)
		return
	}
	b.place = c.recent.PushFront(b)
	c.size += int64(len(b.data)) + blockOverhead
	c.shrink(c.limit)
}

func (c *blockCache) drop() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.shrink(0)
}

func (c *blockCache) shrink(limit int64) {
	for c.size > limit {
		oldest := c.recent.Remove(c.recent.Back()).(*block)
		delete(c.blocks, oldest.key)
		c.size -= int64(len(oldest.data)) + blockOverhead
	}
}
