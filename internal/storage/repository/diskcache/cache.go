// Package diskcache keeps ranges of packs on disk, as they were fetched and so encrypted, within a hard limit.
//
// Processes that are given the same directory share the limit, and evict each other's entries, oldest first.
// Each reads only its own entries, and removes them when it ends. No failure of the cache fails a read.
package diskcache

import (
	"context"
	"errors"
	"hash/crc32"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"cofferdam.dev/cofferdam/internal/storage/store"
)

// Subdirectory is the only thing that the cache makes, and removes, in the directory it is given.
const Subdirectory = "cofferdam-cache"

// lockWait is how long a process waits for the others before it does without the cache.
const lockWait = 200 * time.Millisecond

var errBusy = errors.New("the cache is busy")

// Options bound a cache.
type Options struct {
	Dir string
	// Limit covers the entries and the cache's own bookkeeping.
	Limit int64
	// MaxAge, unless it is zero, drops older entries.
	MaxAge time.Duration
}

type cache struct {
	store.Store

	room   int64
	maxAge time.Duration
	dir    *os.File
	stop   chan struct{}

	held, hit, missed atomic.Int64

	mu sync.Mutex
	// usage is nil once the cache is closed.
	usage *usageFile
	// broken is set once the disk has failed or filled up.
	broken bool
	byPack map[string][]entry
	byAge  []entry
}

type entry struct {
	number         int64
	pack           string
	offset, length int64
	// toEnd says that the pack ends where the entry does.
	toEnd    bool
	checksum uint32
	made     time.Time
}

// Wrap returns s with a cache in front of it, or as it is if the disk is full.
func Wrap(s store.Store, options Options) (store.Store, error) {
	dir, err := join(options.Dir)
	if err != nil {
		return s, unlessFull(err)
	}
	l, err := openUsage(dir.Name())
	if err != nil {
		return s, errors.Join(unlessFull(err), leave(dir))
	}
	// The directory grows by some 30 bytes an entry, and an entry takes at least a block.
	bookkeeping := 4*diskBlock + options.Limit/100
	c := &cache{
		Store: s, room: options.Limit - bookkeeping, maxAge: options.MaxAge, dir: dir, stop: make(chan struct{}),
		usage: l, byPack: map[string][]entry{},
	}
	if c.maxAge > 0 {
		go c.sweep()
	}
	return c, nil
}

func unlessFull(err error) error {
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) || errors.Is(err, errBusy) {
		return nil
	}
	return err
}

func (c *cache) Get(ctx context.Context, id string, offset, length int64, buf []byte) ([]byte, error) {
	// Only packs never change.
	if length == store.Whole || !strings.HasPrefix(id, "p") && !strings.HasPrefix(id, "q") {
		return c.Store.Get(ctx, id, offset, length, buf)
	}
	if data := c.read(id, offset, length, buf); data != nil {
		c.hit.Add(int64(len(data)))
		return data, nil
	}
	data, err := c.Store.Get(ctx, id, offset, length, buf)
	c.missed.Add(int64(len(data)))
	if size := int64(len(data)); err == nil && size > 0 && cost(size) <= c.room {
		c.write(entry{pack: id, offset: offset, length: size, toEnd: size < length, checksum: crc32.ChecksumIEEE(data)}, data)
	}
	return data, err
}

// use runs do under both locks. After a failure of the disk the cache empties itself and stays out of the way.
func (c *cache) use(do func(*usageFile) error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.usage == nil || c.broken {
		return
	}
	if err := c.usage.locked(func() error { return do(c.usage) }); err != nil && !errors.Is(err, errBusy) {
		c.broken = true
		_ = c.usage.locked(c.removeOwn) // Close tries again.
	}
}

func (c *cache) cutoff() time.Time {
	if c.maxAge == 0 {
		return time.Time{}
	}
	return time.Now().Add(-c.maxAge)
}

func (c *cache) find(pack string, offset, length int64) (entry, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, e := range slices.Backward(c.byPack[pack]) {
		end := e.offset + e.length
		if e.offset <= offset && offset < end && (e.toEnd || offset+length <= end) && !e.made.Before(c.cutoff()) {
			return e, true
		}
	}
	return entry{}, false
}

// read returns nil unless an intact entry holds the range.
func (c *cache) read(pack string, offset, length int64, buf []byte) (data []byte) {
	e, found := c.find(pack, offset, length)
	if !found {
		return nil
	}
	// The lock keeps others from counting as free the space of a file that is still open.
	c.use(func(l *usageFile) error {
		if whole, err := os.ReadFile(l.path(e.number)); err == nil && int64(len(whole)) == e.length && crc32.ChecksumIEEE(whole) == e.checksum {
			data = buf[:0]
			data = append(data, whole[offset-e.offset:min(offset-e.offset+length, e.length)]...)
		}
		return nil
	})
	return data
}

func (c *cache) write(e entry, data []byte) {
	c.use(func(l *usageFile) error {
		if err := c.evict(l, c.room-cost(e.length)); err != nil {
			return err
		}
		// A failed entry is noted too, so that what was written of it is removed.
		e.number, e.made = l.Next, time.Now()
		c.byPack[e.pack], c.byAge = append(c.byPack[e.pack], e), append(c.byAge, e)
		c.held.Add(cost(e.length))
		return l.add(data)
	})
}

// evict makes room, and forgets the entries that any process has evicted.
func (c *cache) evict(l *usageFile, keep int64) error {
	err := l.evict(keep, c.cutoff())
	for ; len(c.byAge) > 0 && c.byAge[0].number < l.Oldest; c.byAge = c.byAge[1:] {
		pack := c.byAge[0].pack
		c.held.Add(-cost(c.byAge[0].length))
		if c.byPack[pack] = c.byPack[pack][1:]; len(c.byPack[pack]) == 0 {
			delete(c.byPack, pack)
		}
	}
	return err
}

func (c *cache) sweep() {
	ticker := time.NewTicker(max(c.maxAge/4, 10*time.Millisecond))
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			c.use(func(l *usageFile) error { return c.evict(l, l.Used) })
		case <-c.stop:
			return
		}
	}
}

func (c *cache) removeOwn() error {
	for _, e := range c.byAge {
		if err := c.usage.remove(e.number); err != nil {
			return err
		}
	}
	c.byAge = nil
	c.held.Store(0)
	clear(c.byPack)
	return c.usage.save()
}

func (c *cache) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.usage == nil {
		return nil
	}
	close(c.stop)
	_ = c.usage.locked(c.removeOwn) // What stays is counted, and goes with the last process.
	err := errors.Join(c.usage.file.Close(), leave(c.dir), c.Store.Close())
	c.usage = nil
	return err
}
