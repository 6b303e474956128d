package filetree

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"syscall"
	"time"

	"cofferdam.dev/cofferdam/internal/data/filetree/fsat"
	"cofferdam.dev/cofferdam/internal/data/filetree/sidecar"
)

var (
	errVanished = errors.New("was removed or replaced during the backup, and is not in it")
	errTooDeep  = fmt.Errorf("its contents lie more than %d directories deep", sidecar.MaxDepth)
)

// formats maps the kinds of record to the kinds of file.
var formats = [...]uint32{
	sidecar.Directory: syscall.S_IFDIR, sidecar.Regular: syscall.S_IFREG, sidecar.Symlink: syscall.S_IFLNK,
	sidecar.FIFO: syscall.S_IFIFO, sidecar.Socket: syscall.S_IFSOCK,
	sidecar.CharDevice: syscall.S_IFCHR, sidecar.BlockDevice: syscall.S_IFBLK,
}

func typeOf(stat fsat.Stat) sidecar.Type {
	for t := sidecar.Directory; int(t) < len(formats); t++ {
		if formats[t] == stat.Format() {
			return t
		}
	}
	return sidecar.Unreadable
}

// recordOf returns as much of a record as stat tells.
func recordOf(path string, stat fsat.Stat) sidecar.Record {
	r := sidecar.Record{
		Path: path, Type: typeOf(stat), Mode: stat.Permissions(), UID: stat.UID, GID: stat.GID,
		ModTime: sidecar.Time(stat.ModTime),
	}
	switch r.Type {
	case sidecar.Regular:
		r.Size = stat.Size
	case sidecar.CharDevice, sidecar.BlockDevice:
		r.Major, r.Minor = stat.Major, stat.Minor
	}
	return r
}

type inodeID struct{ device, inode uint64 }

func inodeOf(stat fsat.Stat) inodeID { return inodeID{stat.Device, stat.Inode} }

// linkGroup joins the names of one inode.
type linkGroup struct {
	// unseen belongs to the walker, and first to the collector.
	unseen uint64
	first  *item
}

// linkGroups remembers an inode only until all its names have been seen.
type linkGroups map[inodeID]*linkGroup

func (g linkGroups) join(stat fsat.Stat) (group *linkGroup, first bool) {
	if stat.Links < 2 {
		return nil, true
	}
	group, found := g[inodeOf(stat)]
	if !found {
		group = &linkGroup{unseen: stat.Links}
		g[inodeOf(stat)] = group
	}
	if group.unseen--; group.unseen == 0 {
		delete(g, inodeOf(stat))
	}
	return group, !found
}

// walker lists a tree depth first, in the sidecar's order.
type walker struct {
	*backup
	queue   queue
	parents *parents
	groups  linkGroups
	// listed is the directory that is being walked.
	listed *listedDir
	// size is that of the files met so far.
	size int64
	// waited says that the walk has waited for the clock to move on.
	waited bool
	ahead  readAhead
}

func (b *backup) walkDirectory(ctx context.Context, q queue, path string) error {
	parents := b.openParents(ctx)
	defer parents.close()
	root, err := fsat.OpenRoot(path)
	if err != nil {
		return fmt.Errorf("back up %q: %w", path, err)
	}
	defer root.Release()
	if b.Progress != nil {
		ctx, cancel := context.WithCancel(ctx)
		var measuring sync.WaitGroup
		measuring.Go(func() { b.measure(ctx, root) })
		defer measuring.Wait()
		defer cancel()
	}
	w := &walker{backup: b, queue: q, parents: parents, groups: linkGroups{}, listed: new(listedDir), ahead: readAhead{local: root.StampedByThisKernel()}}
	dir, err := root.OpenDir(".")
	if err == nil {
		err = w.directory(ctx, dir, "", 0)
	}
	if err != nil {
		return fmt.Errorf("back up %q: %w", path, err)
	}
	parents.finish(ctx)
	b.meter.total.Store(w.size) // the walk of a few large files ends long before their data does
	return nil
}

// directory walks dir and hands it to the collector, or closes it and says why it cannot.
func (w *walker) directory(ctx context.Context, dir fsat.Dir, path string, depth int) error {
	listedAt := time.Now()
	stat, err := dir.Stat()
	var names []string
	if err == nil {
		names, err = dir.Names()
	}
	if err == nil && depth == sidecar.MaxDepth && len(names) > 0 {
		err = errTooDeep
	}
	if err != nil {
		dir.Release()
		return err
	}
	it, above := &item{record: recordOf(path, stat), stat: stat}, w.listed
	w.listed = &listedDir{name: strings.Clone(it.record.Name()), changed: stat.ChangeTime, settled: settled(stat.ChangeTime, listedAt)}
	key := keyOf(path, stat)
	above.subdirs, w.visited.dirs[key.inode], w.visited.dirs[key.path] = append(above.subdirs, w.listed), w.listed, w.listed
	defer func() { w.listed = above }()
	w.stability.Database = databaseSoFar(w.stability.Database, dir, names)
	w.addXattrs(&it.record, dir)
	w.queue.add(it)
	for _, name := range names {
		if ctx.Err() != nil {
			break
		}
		w.entry(ctx, dir, sidecar.Join(path, name), depth+1)
	}
	w.queue.add(&item{dir: dir, leave: true})
	return nil
}

func (w *walker) entry(ctx context.Context, dir fsat.Dir, path string, depth int) {
	if w.exclusions.covers(dir, path) {
		w.excluded.add(path)
		return
	}
	it := &item{dir: dir, record: sidecar.Record{Path: path}}
	var err error
	if it.stat, err = dir.At(it.record.Name()).Stat(); err != nil {
		w.miss(it, err)
		w.queue.add(it)
		return
	}
	it.record = recordOf(path, it.stat)
	if it.record.Type == sidecar.Directory {
		w.subdirectory(ctx, it, depth)
		return
	}
	var first bool
	if it.links, first = w.groups.join(it.stat); first {
		if it.record.Type == sidecar.Regular {
			w.size += it.stat.Size
			w.parents.match(it)
		}
		if !w.inMemory && w.parents.reuse(ctx, it) {
			w.meter.done.Add(it.record.Size)
		} else {
			w.awaitTick(it.stat)
			w.ahead.start(it)
			it.store = storeEntry
		}
	}
	w.queue.add(it)
}

// awaitTick waits, once, at a file that was written a moment ago. A tree that has just come to rest then needs no second pass.
func (w *walker) awaitTick(stat fsat.Stat) {
	if !w.waited && w.live() && !settled(stat.ChangeTime, time.Now()) {
		w.waited = true
		time.Sleep(tickOf(stat.ChangeTime))
	}
}

// readAhead has the disk fetch files while they wait in the queue. The few workers would each wait for one small read at a time.
type readAhead struct {
	// local is false on a file server, where opening a file once more would hold up the walk.
	local bool
	// skip is how many files to pass over, since the last was in the page cache.
	skip int
}

func (a *readAhead) start(it *item) {
	const maxBytes, skipIfCached = 128 << 10, 64
	if !a.local || it.record.Type != sidecar.Regular || it.stat.Size == 0 {
		return
	}
	if a.skip > 0 {
		a.skip--
		return
	}
	f, _, err := it.dir.OpenFile(it.record.Name(), false)
	if err != nil {
		return // The worker reports it.
	}
	defer f.Release()
	if cached := f.ReadAhead(min(it.stat.Size, maxBytes)); cached {
		a.skip = skipIfCached
	}
}

func (w *walker) subdirectory(ctx context.Context, it *item, depth int) {
	dir, err := w.opener.openDir(it.dir, it.record.Path)
	if err == nil {
		err = w.directory(ctx, dir, it.record.Path, depth)
	}
	switch {
	case err == nil:
	case vanished(err):
		w.miss(it, err)
	default:
		w.problems.lose(it.record.Path, err)
		it.record.Incomplete = true
		w.queue.add(it)
	}
}

// vanished reports whether err means that a name no longer is what it was when it was listed.
func vanished(err error) bool {
	return errors.Is(err, syscall.ENOENT) || errors.Is(err, syscall.ENOTDIR) || errors.Is(err, syscall.ELOOP) ||
		errors.Is(err, fsat.ErrNotRegular)
}

// miss records that an item could not be read.
func (b *backup) miss(it *item, err error) {
	if it.gone = vanished(err); it.gone {
		b.vanished.Store(true)
		b.problems.warn(it.record.Path, errVanished)
	} else {
		b.problems.lose(it.record.Path, err)
	}
	it.record = sidecar.Record{Path: it.record.Path, Type: sidecar.Unreadable}
}

// measureDelay spares a backup that is over at once from walking its tree twice.
const measureDelay = 300 * time.Millisecond

// measure adds up the tree for the progress report. It runs ahead of the walker, which reports errors.
func (b *backup) measure(ctx context.Context, root fsat.Dir) {
	select {
	case <-time.After(measureDelay):
	case <-ctx.Done():
		return
	}
	var total int64
	links := linkGroups{}
	err := b.exclusions.scan(ctx, root, func(s *scanned) error {
		if s.stat.Format() == syscall.S_IFREG {
			if _, first := links.join(s.stat); first {
				total += s.stat.Size
			}
		}
		return nil
	})
	if err == nil {
		b.meter.total.Store(total)
	}
}
