package filetree

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"cofferdam.dev/cofferdam/internal/data/filetree/fsat"
	"cofferdam.dev/cofferdam/internal/data/filetree/sidecar"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// parents reads earlier snapshots in step with the walk, so that neither is held in memory.
type parents struct {
	repo    *repository.Repository
	cursors []*cursor
	// earlier is in the snapshot that turnover is measured against. Mostly that is one of cursors.
	earlier *cursor
	stop    context.CancelFunc
	reading sync.WaitGroup
}

// cursor is a position among the files of one snapshot. Those that may be reused have a ChangeTime.
type cursor struct {
	batches chan []*sidecar.Record
	ahead   []*sidecar.Record
	// unmatched, if set, is given each record that goes by, except the one that was matched.
	unmatched func(*sidecar.Record)
	matched   *sidecar.Record
}

// Limits of one batch of a parent's records.
const (
	parentBatch      = 16 << 10
	parentBatchBytes = 4 << 20
)

// openParents passes over a parent that cannot be read: that costs time, but a damaged backup must
// not prevent a good one.
func (b *backup) openParents(ctx context.Context) *parents {
	snapshots, err := b.repo.Parents(ctx, b.Source)
	b.passOver(ctx, err)
	return b.openSnapshots(ctx, snapshots)
}

func (b *backup) passOver(ctx context.Context, err error) {
	if err != nil && ctx.Err() == nil {
		b.problems.warn("", fmt.Errorf("files were read again because an earlier backup is unusable: %w", err))
	}
}

func (b *backup) openSnapshots(ctx context.Context, snapshots []repository.Snapshot) *parents {
	reading, stop := context.WithCancel(ctx)
	p := &parents{repo: b.repo, stop: stop}
	for _, snapshot := range snapshots {
		v, err := readVolume(reading, b.repo, snapshot)
		if err != nil {
			b.passOver(reading, err)
			continue
		}
		if v.index.TrustedHidden && !fsat.HidesTrustedXattrs() { // Its records may lack what this backup can see.
			continue
		}
		compared := snapshot.ID == b.Earlier && b.compareWith(snapshot, v)
		c := p.open(reading, v, func(err error) {
			if b.passOver(reading, err); compared && err != nil {
				b.turnover.unsure.Store(true)
			}
		})
		if p.cursors = append(p.cursors, c); compared {
			p.earlier = c
		}
	}
	if b.Earlier != "" && b.turnover == nil {
		p.earlier = b.openEarlier(reading, p)
	}
	if p.earlier != nil {
		p.earlier.unmatched = func(r *sidecar.Record) { b.turnover.note(ctx, r, nil) }
	}
	return p
}

// openEarlier is for an Earlier snapshot that is not a parent, as when another Schedule has come between. It may return nil.
func (b *backup) openEarlier(ctx context.Context, p *parents) *cursor {
	snapshot, err := b.repo.KnownSnapshot(ctx, b.Earlier)
	if err != nil {
		return nil
	}
	v, err := readVolume(ctx, b.repo, snapshot)
	if err != nil || !b.compareWith(snapshot, v) {
		return nil
	}
	return p.open(ctx, v, func(err error) {
		if err != nil {
			b.turnover.unsure.Store(true)
		}
	})
}

// compareWith leaves the Turnover empty if other paths are left out now, as those are not gone.
func (b *backup) compareWith(earlier repository.Snapshot, v *volume) bool {
	b.turnover = newTurnover(b.writer, earlier)
	b.turnover.idle = !slices.Equal(v.index.Exclusions, b.exclusions)
	return !b.turnover.idle
}

func (p *parents) open(ctx context.Context, v *volume, passOver func(error)) *cursor {
	c := &cursor{batches: make(chan []*sidecar.Record)}
	p.reading.Go(func() {
		defer close(c.batches)
		passOver(p.read(ctx, v, c.batches, passOver))
	})
	return c
}

func (p *parents) close() {
	p.stop()
	p.reading.Wait()
}

func (p *parents) read(ctx context.Context, v *volume, batches chan<- []*sidecar.Record, passOver func(error)) error {
	var batch []*sidecar.Record
	var size int64
	send := func() error {
		select {
		case batches <- p.flagMissing(ctx, batch):
			batch, size = nil, 0
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	err := v.salvage(ctx, everything, func(r *sidecar.Record) error {
		if r.Type != sidecar.Regular {
			return nil
		}
		if batch, size = append(batch, r), size+r.Weight(); len(batch) < parentBatch && size < parentBatchBytes {
			return nil
		}
		return send()
	}, func(_ string, err error) { passOver(err) })
	return errors.Join(err, send())
}

// flagMissing keeps the small files whose content is gone from being reused. Looking them up in the index's own order
// is several times as fast. Large ones may cost a request, so they wait until they are wanted.
func (p *parents) flagMissing(ctx context.Context, batch []*sidecar.Record) []*sidecar.Record {
	byObject := func(a, b *sidecar.Record) int { return strings.Compare(a.Object, b.Object) }
	for _, r := range slices.SortedFunc(slices.Values(batch), byObject) {
		if r.Size <= readSize && r.ChangeTime != (sidecar.Time{}) && !p.stored(ctx, r) {
			r.ChangeTime = sidecar.Time{}
		}
	}
	return batch
}

func (p *parents) stored(ctx context.Context, r *sidecar.Record) bool {
	object, err := repository.ParseObjectID(r.Object)
	if err != nil {
		return false
	}
	exists, err := p.repo.Exists(ctx, object)
	return exists && err == nil
}

// seek returns the record of path, or nil. Paths must be asked for in order.
func (c *cursor) seek(path string) *sidecar.Record {
	for more := true; more; c.ahead, more = <-c.batches {
		for ; len(c.ahead) > 0; c.ahead = c.ahead[1:] {
			switch order := sidecar.Compare(c.ahead[0].Path, path); {
			case order == 0:
				return c.ahead[0]
			case order > 0:
				return nil
			}
			c.pass(c.ahead[0])
		}
	}
	return nil
}

func (c *cursor) pass(r *sidecar.Record) {
	if c.unmatched != nil && r != c.matched {
		c.unmatched(r)
	}
}

// match gives a regular file's item what its path had in the earlier snapshot.
func (p *parents) match(it *item) {
	if c := p.earlier; c != nil {
		it.before = c.seek(it.record.Path)
		c.matched = it.before
	}
}

// finish follows the walk. What is left of the earlier snapshot is gone.
func (p *parents) finish(ctx context.Context) {
	for c, more := p.earlier, true; c != nil && more && ctx.Err() == nil; c.ahead, more = <-c.batches {
		for _, r := range c.ahead {
			c.pass(r)
		}
	}
}

// reuse completes a regular file's item from a parent, if the file is unchanged and still stored.
func (p *parents) reuse(ctx context.Context, it *item) bool {
	if it.record.Type != sidecar.Regular {
		return false
	}
	for _, c := range p.cursors {
		old := c.seek(it.record.Path)
		if old == nil || old.ChangeTime == (sidecar.Time{}) || !unchanged(old, it.stat) {
			continue
		}
		object, err := repository.ParseObjectID(old.Object)
		if err != nil || old.Size > readSize && !p.stored(ctx, old) {
			continue
		}
		it.object = object
		r := &it.record
		r.Object, r.Holes, r.MoreHoles, r.Xattrs = old.Object, old.Holes, old.MoreHoles, old.Xattrs
		r.ChangeTime, r.Inode = old.ChangeTime, old.Inode
		return true
	}
	return false
}

func unchanged(old *sidecar.Record, stat fsat.Stat) bool {
	return old.ChangeTime == sidecar.Time(stat.ChangeTime) && old.ModTime == sidecar.Time(stat.ModTime) &&
		old.Size == stat.Size && old.Inode == stat.Inode
}
