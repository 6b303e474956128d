package filetree

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"time"

	"cofferdam.dev/cofferdam/internal/data/filetree/sidecar"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// The wait between checkpoints doubles each time.
const (
	defaultFirstCheckpoint = 5 * time.Second
	maxCheckpointWait      = 5 * time.Minute
)

// collector adds items to the snapshot in the walker's order, and saves checkpoints on the way.
type collector struct {
	reader
	tree *treeBuilder
	fail func(error)

	timer *time.Timer
	wait  time.Duration
}

// collect takes every item, even after a failure, because it must close their directories.
func (b *backup) collect(ctx context.Context, tree *treeBuilder, items <-chan *item, fail func(error)) {
	wait := cmp.Or(b.firstCheckpoint, defaultFirstCheckpoint)
	c := &collector{reader: reader{backup: b}, tree: tree, fail: fail, timer: time.NewTimer(wait), wait: wait}
	defer c.timer.Stop()
	for it := range items {
		c.await(ctx, it)
		if it.leave {
			it.dir.Release()
		} else if ctx.Err() == nil {
			if err := c.add(ctx, it); err != nil {
				fail(err)
			}
		}
	}
}

// await returns when a worker has finished with the item.
func (c *collector) await(ctx context.Context, it *item) {
	for it.done != nil {
		select {
		case <-it.done:
			return
		case <-c.timer.C:
			if err := c.checkpoint(ctx); err != nil {
				c.fail(fmt.Errorf("save a checkpoint: %w", err))
			}
		}
	}
}

func (c *collector) checkpoint(ctx context.Context) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	_, err := c.save(ctx, c.tree, true)
	c.wait = min(2*c.wait, maxCheckpointWait)
	c.timer.Reset(c.wait)
	return err
}

func (c *collector) add(ctx context.Context, it *item) error {
	if it.links != nil {
		if err := c.link(ctx, it); err != nil {
			return err
		}
	}
	if it.store != nil || it.links != nil {
		c.pending.forget(it)
	}
	if it.gone {
		return nil
	}
	c.turnover.note(ctx, it.before, &it.record)
	if c.visited != nil && c.live() {
		c.visited.stamps.add(it)
		if it.record.HardLink == "" && it.stat.Inode != 0 {
			c.visited.entries = append(c.visited.entries, keyOf(it.record.Path, it.stat))
		}
	}
	return c.tree.add(ctx, &it.record, it.object)
}

// link makes a later name of an inode share the first one's content.
func (c *collector) link(ctx context.Context, it *item) error {
	first := it.links.first
	// The ctime tells a further name from a new file that was given the same inode number.
	if first != nil && inodeOf(first.stat) == inodeOf(it.stat) && first.stat.ChangeTime == it.stat.ChangeTime {
		it.linkTo(first)
		return nil
	}
	if first != nil {
		c.problems.warn(it.record.Path, errors.New("changed during the backup, and is stored apart from its other hard links"))
	}
	if stored := it.store != nil || it.record.Object != ""; !stored {
		if err := storeEntry(ctx, &c.reader, it); err != nil {
			return err
		}
	}
	if it.record.Type != sidecar.Unreadable {
		it.links.first = it
	}
	return nil
}

func (it *item) linkTo(first *item) {
	path := it.record.Path
	it.record, it.object = first.record, first.object
	it.record.Path, it.record.HardLink = path, first.record.Path
}

// pendingSet holds content that is stored but not yet in the tree, so that a checkpoint keeps it
// from being collected as garbage.
type pendingSet struct {
	mu    sync.Mutex
	files map[*item]pendingFile
}

// pendingFile has a writer until it is finished, and an entry after.
type pendingFile struct {
	writer *repository.File
	entry  repository.Entry
}

func (p *pendingSet) started(it *item, w *repository.File) { p.put(it, pendingFile{writer: w}) }

func (p *pendingSet) finished(it *item) {
	p.put(it, pendingFile{entry: repository.Entry{Object: it.object, Size: it.record.Size}})
}

func (p *pendingSet) put(it *item, f pendingFile) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.files == nil {
		p.files = map[*item]pendingFile{}
	}
	p.files[it] = f
}

func (p *pendingSet) forget(it *item) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.files, it)
}

func (p *pendingSet) entries() ([]repository.Entry, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	var entries []repository.Entry
	for _, f := range p.files {
		if f.writer != nil {
			var err error
			if f.entry.Object, f.entry.Size, err = f.writer.Checkpoint(); err != nil {
				return nil, err
			}
		}
		if f.entry.Size > 0 {
			entries = append(entries, plainFile(strconv.Itoa(len(entries)), f.entry.Object, f.entry.Size))
		}
	}
	return entries, nil
}
