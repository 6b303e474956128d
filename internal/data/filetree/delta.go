package filetree

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/filetree/fsat"
	"cofferdam.dev/cofferdam/internal/data/filetree/sidecar"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// maxDeltaNames bounds a Delta's memory. No short pause would be enough to look at more.
const maxDeltaNames = 1 << 20

// Delta is what a live tree has that a snapshot of it lacks: a list of all its names, and a copy of each changed file.
// Taking it needs no repository, so it can be done while the tree's writers are paused, and stored afterwards.
type Delta struct {
	repo       *repository.Repository
	base       repository.Snapshot
	options    BackupOptions
	root       fsat.Dir
	exclusions exclusions
	stage      *stage
	// inBase has the files whose content the base holds.
	inBase map[baseKey]struct{}

	names    []deltaName
	excluded []string
	database v1alpha1.Database
	copies   map[string]*stagedFile
}

type baseKey struct {
	stamp stamp
	inode uint64
}

// deltaName has a record unless it is a regular file, which has a copy, or is in the base, or is a further hard link.
type deltaName struct {
	path   string
	stat   fsat.Stat
	record *sidecar.Record
	copy   *stagedFile
}

// OpenDelta prepares the Delta between the directory at path and base, a backup of it with the same options. Close it.
func OpenDelta(ctx context.Context, repo *repository.Repository, path string, base repository.SnapshotID, scratch *Scratch, options BackupOptions) (d *Delta, err error) {
	d = &Delta{repo: repo, options: options, inBase: map[baseKey]struct{}{}, copies: map[string]*stagedFile{}}
	if d.exclusions, err = parseExclusions(options.Exclude); err != nil {
		return nil, err
	}
	if d.base, err = repo.Snapshot(ctx, base); err != nil {
		return nil, err
	}
	stored, err := readVolume(ctx, repo, d.base)
	if err != nil {
		return nil, err
	}
	if stored.index.Files > maxDeltaNames {
		return nil, fmt.Errorf("the volume has over %d files, too many to look at in a pause", maxDeltaNames)
	}
	err = stored.each(ctx, everything, func(r *sidecar.Record) error {
		if r.Type == sidecar.Regular && r.ChangeTime != (sidecar.Time{}) {
			stat := fsat.Stat{Mode: syscall.S_IFREG, Size: r.Size, ModTime: fsat.Time(r.ModTime), ChangeTime: fsat.Time(r.ChangeTime)}
			d.inBase[baseKey{stampOf(r.Path, stat), r.Inode}] = struct{}{}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	if d.root, err = fsat.OpenRoot(path); err != nil {
		return nil, err
	}
	d.stage = newStage(d.root, scratch)
	return d, nil
}

// Close frees the copies.
func (d *Delta) Close() {
	for _, file := range d.copies {
		file.release()
	}
	d.root.Release()
}

// Refresh brings the Delta up to date. It copies only what changed since the last time.
// sure says that any change since then would show in Unchanged, as one within a clock's tick may not.
func (d *Delta) Refresh(ctx context.Context) (sure bool, err error) {
	d.names, d.excluded = d.names[:0], nil
	copying, ctx := errgroup.WithContext(ctx)
	copying.SetLimit(max(4, runtime.GOMAXPROCS(0)))
	links := linkGroups{}
	err = d.exclusions.scan(ctx, d.root, func(s *scanned) error {
		if s.excluded {
			d.excluded = append(d.excluded, s.path)
			return nil
		}
		name, err := d.take(ctx, copying, links, s)
		if err != nil && !vanished(err) {
			return fmt.Errorf("%q: %w", shown(s.path), err)
		}
		if err == nil {
			d.names = append(d.names, name)
		}
		return nil
	})
	if copyErr := copying.Wait(); copyErr != nil {
		return false, copyErr
	}
	if err != nil {
		return false, err
	}
	return d.dropUnusedCopies(), nil
}

func (d *Delta) take(ctx context.Context, copying *errgroup.Group, links linkGroups, s *scanned) (name deltaName, err error) {
	name = deltaName{path: s.path, stat: s.stat}
	if d.database == "" {
		d.database = s.database
	}
	if s.err != nil {
		return name, s.err
	}
	if s.stat.Format() != syscall.S_IFREG {
		name.record = new(recordOf(s.path, s.stat))
		if name.record.Xattrs, err = readXattrs(s.in.At(s.name)); err == nil && name.record.Type == sidecar.Symlink {
			name.record.Target, err = s.in.Readlink(s.name)
		}
		return name, err
	}
	_, first := links.join(s.stat)
	own := stampOf(s.path, s.stat)
	if _, stored := d.inBase[baseKey{own, s.stat.Inode}]; stored || !first {
		return name, nil
	}
	if name.copy = d.copies[s.path]; name.copy == nil {
		name.copy = &stagedFile{stage: d.stage}
		d.copies[s.path] = name.copy
	} else if name.copy.sure && stampOf(s.path, name.copy.stat) == own && name.copy.stat.Inode == s.stat.Inode {
		return name, nil
	}
	readAt := time.Now()
	file, stat, err := s.in.OpenFile(s.name, false)
	if err != nil {
		return name, err
	}
	name.stat = stat
	copying.Go(func() error {
		defer file.Release()
		if err := name.copy.update(ctx, file, stat, readAt); err != nil {
			return fmt.Errorf("copy %q: %w", shown(name.path), err)
		}
		return nil
	})
	return name, nil
}

// dropUnusedCopies reports whether all the others are sure.
func (d *Delta) dropUnusedCopies() (sure bool) {
	used := map[string]*stagedFile{}
	sure = true
	for _, name := range d.names {
		if name.copy != nil {
			used[name.path], sure = name.copy, sure && name.copy.sure
		}
	}
	for path, file := range d.copies {
		if used[path] == nil {
			file.release()
		}
	}
	d.copies = used
	return sure
}

// Unchanged reports whether the tree is as the last Refresh found it.
func (d *Delta) Unchanged(ctx context.Context) (bool, error) {
	sum, err := d.exclusions.sum(ctx, d.root)
	for _, name := range d.names {
		sum -= stampOf(name.path, name.stat)
	}
	return sum == 0, err
}

// Database returns one whose files the tree holds.
func (d *Delta) Database() v1alpha1.Database { return d.database }

// Store saves the tree as the last Refresh found it. Unchanged must have confirmed that.
func (d *Delta) Store(ctx context.Context) (Result, error) {
	return backUp(ctx, d.repo, d.options, source{produce: d.produce})
}

func (d *Delta) produce(ctx context.Context, b *backup, q queue) error {
	parents := b.openSnapshots(ctx, []repository.Snapshot{d.base})
	defer parents.close()
	for _, path := range d.excluded {
		b.excluded.add(path)
	}
	links := linkGroups{}
	for _, name := range d.names {
		it, first := &item{record: recordOf(name.path, name.stat), stat: name.stat}, true
		if name.record != nil {
			it.record = *name.record
		}
		if it.record.Type != sidecar.Directory {
			it.links, first = links.join(name.stat)
		}
		if first && it.record.Type == sidecar.Regular {
			parents.match(it)
		}
		switch {
		case !first || it.record.Type == sidecar.Directory:
		case name.copy != nil:
			it.store = name.copy.store
		case it.record.Type != sidecar.Regular:
			it.store = storeTarget
		case !parents.reuse(ctx, it):
			return errors.Join(ctx.Err(), fmt.Errorf("the earlier copy of %q is no longer in the repository", shown(name.path)))
		}
		q.add(it)
	}
	parents.finish(ctx)
	return nil
}

// storeTarget stores where a symbolic link points. Other special files have no content.
func storeTarget(ctx context.Context, r *reader, it *item) (err error) {
	if it.record.Type == sidecar.Symlink {
		it.object, err = r.writer.WriteBytes(ctx, []byte(it.record.Target))
	}
	return err
}
