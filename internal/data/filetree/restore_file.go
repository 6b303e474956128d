package filetree

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"cofferdam.dev/cofferdam/internal/data/filetree/fsat"
	"cofferdam.dev/cofferdam/internal/data/filetree/sidecar"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// job restores one name that is not a directory.
type job struct {
	record *sidecar.Record
	dir    *targetDir
	// exists means that something may be in the way.
	exists bool
	// original is the path that this one is a hard link to.
	original string

	chunks []repository.Chunk
	// patch is set if the file that is there is mended in place.
	patch *patch

	mu           sync.Mutex
	file         fsat.File
	open, failed bool
	// missing counts the chunks that have not been written.
	missing int
	// cached is how much was written since the file's pages were last dropped.
	cached int
}

// patch says how an existing file differs, apart from its chunks.
type patch struct {
	inode inodeID
	// filled are the snapshot's holes where the file has data.
	filled []sidecar.Extent
}

// abandon closes a file that was not finished. A new one is removed, since its gaps would pass for zeros.
func (j *job) abandon() {
	if !j.open {
		return
	}
	j.open = false
	j.file.Release()
	if j.patch == nil {
		_ = j.dir.Unlink(j.record.Name()) // The restore has already failed, for a reason that matters more.
	}
}

// prepare narrows a job's chunks to those it needs, and finishes one that needs none.
func (r *restore) prepare(ctx context.Context, j *job) error {
	if j.record.Type != sidecar.Regular {
		err := r.restoreSpecial(j)
		j.failed = err != nil
		return r.trouble(j.record.Path, err)
	}
	if j.failed {
		return nil
	}
	done := j.exists && r.reuse(ctx, j)
	if err := ctx.Err(); err != nil {
		return err
	}
	if r.dryRun {
		if r.skipped(j.record, nil); done {
			return nil
		}
		return r.trouble(j.record.Path, r.makeWay(j))
	}
	r.skipped(j.record, j.chunks)
	if j.missing = len(j.chunks); j.missing > 0 || done {
		return nil
	}
	j.missing = 1
	return r.deliver(ctx, j, 0, nil)
}

// reuse decides what can be kept of the file that is there, and reports whether that is everything.
// Whatever cannot be read or mended is replaced.
func (r *restore) reuse(ctx context.Context, j *job) (done bool) {
	name := j.record.Name()
	if stat, err := j.dir.At(name).Stat(); err != nil || typeOf(stat) != sidecar.Regular {
		return false
	}
	f, stat, err := j.dir.OpenFile(name, false)
	if err != nil {
		return false
	}
	defer f.Release()
	chunks, filled, err := r.compare(ctx, f, j.record, j.chunks)
	if err != nil {
		return false
	}
	same := stat.Size == j.record.Size && len(chunks)+len(filled) == 0
	switch {
	case stat.Links > 1:
		// A change would reach the file's other names, which may lie outside what is being restored.
		done = same && r.sameMetadata(f, stat, j.record) && r.keep(stat)
	case same:
		if r.changes != nil && !r.sameMetadata(f, stat, j.record) {
			r.changes.write(j.record.Path, true)
		}
		if done = true; !r.dryRun {
			r.applyMetadata(f, j.record, true)
		}
	case len(chunks) < len(j.chunks) && !r.dryRun:
		if writable, _, err := j.dir.OpenFile(name, true); err == nil {
			writable.Release()
			j.chunks, j.patch = chunks, &patch{inodeOf(stat), filled}
		}
	}
	// An interrupted run may have left the file right, but only in memory.
	if done = done && (r.dryRun || r.sync.file(f) == nil); done {
		j.chunks = nil
	}
	return done
}

// keep reports whether a file may stay. Of two names that share an inode, and should not, only one may.
func (r *restore) keep(stat fsat.Stat) bool {
	if stat.Links < 2 {
		return true
	}
	_, taken := r.kept.LoadOrStore(inodeOf(stat), struct{}{})
	return !taken
}

// deliver writes one chunk. The first opens the file, so that nothing is destroyed before there is
// something to put in its place, and the last finishes it.
func (r *restore) deliver(ctx context.Context, j *job, offset int64, data []byte) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.failed {
		return nil
	}
	var err error
	if !j.open {
		err = r.openFile(ctx, j)
	}
	if err == nil {
		// File systems let one writer at a time extend a file, so the lock costs nothing.
		err = r.put(j.file, j.record, offset, data, j.patch == nil)
		j.limitCache(len(data))
	}
	if j.missing--; err == nil && j.missing == 0 {
		err = r.finishFile(j)
	}
	j.failed = err != nil
	return r.trouble(j.record.Path, err)
}

// limitCache keeps a large file from pushing the node's other files out of the page cache. Pages that were just freed are also the cheapest to fill.
func (j *job) limitCache(written int) {
	const maxCached = 32 << 20
	if j.cached += written; j.cached >= maxCached {
		j.cached = 0
		j.file.DropCache()
	}
}

func (r *restore) openFile(ctx context.Context, j *job) (err error) {
	record, name := j.record, j.record.Name()
	if j.patch != nil {
		r.changes.write(record.Path, true)
		return r.openToPatch(ctx, j)
	}
	if err := r.makeWay(j); err != nil {
		return err
	}
	mode := r.initialMode(record)
	if record.UID == r.uid && record.GID == r.gid && len(record.Xattrs) == 0 && !j.dir.inherits {
		mode = record.Mode & 0o777
	}
	if j.file, err = r.creatorIn(j.dir.Dir, record).Create(name, mode); err != nil {
		return err
	}
	if j.open = true; len(record.Holes) > 0 || record.MoreHoles {
		return j.file.Truncate(record.Size)
	}
	return nil
}

func (r *restore) openToPatch(ctx context.Context, j *job) error {
	f, stat, err := j.dir.OpenFile(j.record.Name(), true)
	if err != nil {
		return err
	}
	j.file, j.open = f, true
	if inodeOf(stat) != j.patch.inode || stat.Links > 1 {
		return errors.New("was replaced or linked during the restore")
	}
	if stat.Size != j.record.Size {
		if err := f.Truncate(j.record.Size); err != nil {
			return err
		}
	}
	for _, hole := range j.patch.filled {
		if err := zeroRange(ctx, f, hole); err != nil {
			return err
		}
	}
	return nil
}

func (r *restore) finishFile(j *job) error {
	r.applyMetadata(j.file, j.record, j.patch != nil || j.dir.inherits)
	if err := r.sync.file(j.file); err != nil {
		return err
	}
	j.open = false
	if err := j.file.Close(); err != nil {
		return fmt.Errorf("close: %w", err)
	}
	return nil
}
