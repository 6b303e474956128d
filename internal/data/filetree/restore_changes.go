package filetree

import (
	"context"
	"errors"
	"syscall"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/filetree/fsat"
	"cofferdam.dev/cofferdam/internal/data/filetree/sidecar"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// Preview is a Restore with Overwrite that writes nothing. Its Result has the Changes that one would make.
// The directory at path must exist.
func Preview(ctx context.Context, repo Source, id repository.SnapshotID, path string, options RestoreOptions) (Result, error) {
	options.Overwrite, options.dryRun = true, true
	return Restore(ctx, repo, id, path, options)
}

// changes collects what a restore with Overwrite does to its target. A nil one collects nothing.
type changes struct{ added, replaced, deleted pathList }

func (c *changes) write(path string, existed bool) {
	switch {
	case c == nil:
	case existed:
		c.replaced.add(path)
	default:
		c.added.add(path)
	}
}

func (c *changes) result() *v1alpha1.Changes {
	if c == nil {
		return nil
	}
	return &v1alpha1.Changes{Added: c.added.result(), Replaced: c.replaced.result(), Deleted: c.deleted.result()}
}

// makeWay is called just before a job's name is written, and removes what has that name.
func (r *restore) makeWay(j *job) error {
	path := j.record.Path
	if !j.exists {
		r.changes.write(path, false)
		return nil
	}
	stat, err := j.dir.At(j.record.Name()).Stat()
	if errors.Is(err, syscall.ENOENT) {
		r.changes.write(path, false)
		return nil
	}
	if err != nil {
		return err
	}
	if !r.Overwrite { // only Overwrite may empty a directory
		return j.dir.Unlink(j.record.Name())
	}
	if r.dryRun && stat.Links > 1 {
		r.unlinked.Store(path, true)
	}
	removed, err := r.remove(j.dir.Dir, path, stat)
	if removed {
		r.changes.write(path, true)
	} else if err == nil {
		err = errors.New("a directory of this name holds paths that the backup left out")
	}
	return err
}

// prune deletes an entry of dir that the snapshot lacks, and reports whether it is gone.
func (r *restore) prune(dir fsat.Dir, path string) (removed bool, err error) {
	_, name := sidecar.Split(path)
	stat, err := dir.At(name).Stat()
	if errors.Is(err, syscall.ENOENT) {
		return true, nil
	}
	if err == nil {
		removed, err = r.remove(dir, path, stat)
	}
	if removed {
		r.changes.deleted.add(path)
	}
	return removed, err
}

// remove deletes an entry of dir with all below it. What the backup left out stays, as do the directories that lead to it.
func (r *restore) remove(dir fsat.Dir, path string, stat fsat.Stat) (removed bool, err error) {
	_, name := sidecar.Split(path)
	unlink := dir.Unlink
	if typeOf(stat) == sidecar.Directory {
		if emptied, err := r.empty(dir, path, stat); !emptied {
			return false, err
		}
		unlink = dir.Rmdir
	}
	if !r.dryRun {
		err = unlink(name)
	}
	return err == nil, err
}

func (r *restore) empty(parent fsat.Dir, path string, stat fsat.Stat) (emptied bool, err error) {
	_, name := sidecar.Split(path)
	above, err := parent.Stat()
	if err != nil {
		return false, err
	}
	if above.Device != stat.Device {
		return false, errors.New("another file system is mounted there")
	}
	r.unlock(parent.At(name), stat)
	dir, err := parent.OpenDir(name)
	if err != nil {
		return false, err
	}
	defer dir.Release()
	names, err := dir.Names()
	emptied = err == nil
	for _, name := range names {
		if r.spares(dir, sidecar.Join(path, name)) {
			emptied = false
		} else if removed, failure := r.prune(dir, sidecar.Join(path, name)); !removed {
			if emptied = false; err == nil {
				err = failure
			}
		}
	}
	return emptied, err
}

// spares reports whether an entry of dir is one that a restore leaves alone, and does not count as content.
func (r *restore) spares(dir fsat.Dir, path string) bool {
	return path == lostFound || exclusions(r.index.Exclusions).covers(dir, path)
}

func (r *restore) unlock(dir fsat.Name, stat fsat.Stat) {
	if !r.dryRun {
		dir.Unlock(stat)
	}
}
