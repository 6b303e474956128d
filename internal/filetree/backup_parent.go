package filetree

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"cofferdam.dev/cofferdam/internal/filetree/fsat"
	"cofferdam.dev/cofferdam/internal/filetree/sidecar"
	"cofferdam.dev/cofferdam/internal/repository"
)

// parents reads earlier snapshots in step with the walk, so that neither is held in memory.
type parents struct {
	repo    *repository.Repository
	cursors []*cursor
}

// cursor is a position in one sidecar. At the end, current is nil.
type cursor struct {
	current *sidecar.Record
	next    func() (*sidecar.Record, bool)
	stop    func()
}

var errStopped = errors.New("stopped")

// openParents passes over a parent that cannot be read: that costs time, but a damaged backup must
// not prevent a good one.
func (b *backup) openParents(ctx context.Context) *parents {
	passOver := func(err error) {
		if err != nil && !errors.Is(err, errStopped) && ctx.Err() == nil {
			b.problems.warn("", fmt.Errorf("files were read again because an earlier backup is unusable: %w", err))
		}
	}
	snapshots, err := b.repo.Parents(ctx, b.Source)
	passOver(err)
	p := &parents{repo: b.repo}
	for _, snapshot := range snapshots {
		v, err := readVolume(ctx, b.repo, snapshot)
		if err != nil {
			passOver(err)
			continue
		}
		c := new(cursor)
		c.next, c.stop = iter.Pull(func(yield func(*sidecar.Record) bool) {
			passOver(v.each(ctx, everything, func(r *sidecar.Record) error {
				if !yield(r) {
					return errStopped
				}
				return nil
			}))
		})
		c.current, _ = c.next()
		p.cursors = append(p.cursors, c)
	}
	return p
}

func (p *parents) close() {
	for _, c := range p.cursors {
		c.stop()
	}
}

// seek returns the record of path, or nil. Paths must be asked for in order.
func (c *cursor) seek(path string) *sidecar.Record {
	for ; c.current != nil; c.current, _ = c.next() {
		switch order := sidecar.Compare(c.current.Path, path); {
		case order == 0:
			return c.current
		case order > 0:
			return nil
		}
	}
	return nil
}

// reuse completes a regular file's item from a parent, if the file is unchanged and still stored.
func (p *parents) reuse(ctx context.Context, it *item) bool {
	if it.record.Type != sidecar.Regular {
		return false
	}
	for _, c := range p.cursors {
		old := c.seek(it.record.Path)
		if old == nil || !unchanged(old, it.stat) {
			continue
		}
		object, err := repository.ParseObjectID(old.Object)
		if err != nil {
			continue
		}
		if exists, err := p.repo.Exists(ctx, object); err != nil || !exists {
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
	return old.Type == sidecar.Regular && old.ChangeTime != sidecar.Time{} &&
		old.ChangeTime == sidecar.Time(stat.ChangeTime) && old.ModTime == sidecar.Time(stat.ModTime) &&
		old.Size == stat.Size && old.Inode == stat.Inode
}

// settled reports whether any write after readAt must give a file a new ctime. File systems take
// their times from a coarse clock, and some keep only seconds, so two writes can share one ctime.
func settled(changed fsat.Time, readAt time.Time) bool {
	tick := 50 * time.Millisecond
	if changed.Nsec == 0 {
		tick += 2 * time.Second
	}
	return time.Unix(changed.Sec, changed.Nsec).Add(tick).Before(readAt)
}
