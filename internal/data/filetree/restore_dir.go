package filetree

import (
	"errors"
	"fmt"
	"slices"
	"syscall"

	"cofferdam.dev/cofferdam/internal/data/filetree/fsat"
	"cofferdam.dev/cofferdam/internal/data/filetree/sidecar"
)

// targetDir is an open directory in the target.
type targetDir struct {
	fsat.Dir
	record *sidecar.Record
	// failed means that it could not be opened, so that all below it is passed over.
	failed bool
	// absent means that a dry run did not make it, so it is not open.
	absent bool
	// ours means that it gets the snapshot's metadata. One that only leads to a selected path keeps its own.
	ours bool
	// inherits means that it has a default ACL, which taints what is made in it.
	inherits bool
	// mountPoint means that it needs a sync of its own.
	mountPoint bool
	device     uint64
	// unlisted means that any name may exist. Otherwise, unvisited holds those that the plan has not reached.
	unlisted  bool
	unvisited []string
	// listed means that its parent was seen to hold this very name, or may.
	listed bool
	// gap means that records of its entries may be lost.
	gap bool
}

func (p *planner) enterRoot(r *sidecar.Record) (err error) {
	p.top = r
	dir := &targetDir{record: r}
	if dir.Dir, err = p.root.OpenDir("."); err != nil {
		return err
	}
	p.open = append(p.open, dir)
	stat, err := dir.Stat()
	if err != nil {
		return err
	}
	if p.sel.whole() {
		p.unlock(dir.At("."), stat)
	}
	return p.survey(dir, stat)
}

func (p *planner) enter(parent *targetDir, r *sidecar.Record, listed bool) error {
	if r.Incomplete {
		p.problems.lose(r.Path, errNotCaptured)
	}
	dir := &targetDir{record: r, ours: true, listed: listed, inherits: parent.inherits, device: parent.device}
	p.open = append(p.open, dir)
	open := p.openDirectory
	if p.dryRun {
		open = p.previewDirectory
	}
	err := open(parent, dir)
	if dir.failed = err != nil; dir.failed {
		return p.trouble(r.Path, fmt.Errorf("nothing in this directory was restored: %w", err))
	}
	return nil
}

func (p *planner) openDirectory(parent, dir *targetDir) (err error) {
	name, creator := dir.record.Name(), p.creatorIn(parent.Dir, dir.record)
	err = creator.Mkdir(name, p.initialMode(dir.record))
	existed := errors.Is(err, syscall.EEXIST)
	if existed && !dir.listed && !holdsExactly(parent.Dir, name) {
		return errSameName
	}
	if existed {
		var stat fsat.Stat
		if stat, err = parent.At(name).Stat(); err != nil {
			return err
		}
		if stat.Format() == syscall.S_IFDIR {
			return p.reopenDirectory(parent, dir, stat)
		}
		if !p.replace {
			return fmt.Errorf("mkdir: %w", syscall.EEXIST)
		}
		if err = parent.Unlink(name); err == nil {
			err = creator.Mkdir(name, p.initialMode(dir.record))
		}
	}
	if err == nil {
		p.changes.write(dir.record.Path, existed)
		dir.Dir, err = parent.OpenDir(name)
	}
	return err
}

var errSameName = errors.New("this file system takes its name for another that is there, as it does if they differ only in case")

// holdsExactly keeps two directories from being merged, and from pruning each other.
func holdsExactly(parent fsat.Dir, name string) bool {
	dir, err := parent.OpenDir(".")
	if err != nil {
		return false
	}
	defer dir.Release()
	names, _ := dir.Names() // none, if they cannot be read
	return slices.Contains(names, name)
}

func (p *planner) previewDirectory(parent, dir *targetDir) error {
	existed := false
	if !parent.absent {
		stat, err := parent.At(dir.record.Name()).Stat()
		if existed = err == nil; existed && stat.Format() == syscall.S_IFDIR {
			return p.reopenDirectory(parent, dir, stat)
		}
		if !existed && !errors.Is(err, syscall.ENOENT) {
			return err
		}
	}
	p.changes.write(dir.record.Path, existed)
	dir.absent = true
	return nil
}

func (p *planner) reopenDirectory(parent, dir *targetDir, stat fsat.Stat) (err error) {
	madeByUs := stat.UID == p.uid || p.createAsOwner && stat.UID == dir.record.UID
	leftByEarlierRun := p.replace && !p.Overwrite && madeByUs && stat.Mode&0o777 == 0o700
	if dir.ours = p.sel.holds(dir.record.Path) || leftByEarlierRun; dir.ours {
		p.unlock(parent.At(dir.record.Name()), stat)
	}
	if dir.Dir, err = parent.OpenDir(dir.record.Name()); err != nil {
		return err
	}
	dir.mountPoint = stat.Device != parent.device
	if err = p.survey(dir, stat); err != nil {
		dir.Release()
	}
	return err
}

// survey finds out what a directory that was there before holds and passes on.
func (p *planner) survey(dir *targetDir, stat fsat.Stat) (err error) {
	dir.device = stat.Device
	_, err = dir.Xattr(defaultACL)
	dir.inherits = err == nil
	if !p.replace {
		return nil
	}
	if dir.unlisted = !p.sel.holds(dir.record.Path); dir.unlisted {
		return nil
	}
	dir.unvisited, err = dir.Names()
	return err
}

// finishDirectory gives a directory its metadata, once nothing more will be made in it.
func (r *restore) finishDirectory(dir *targetDir) error {
	if dir.ours {
		r.applyMetadata(dir, dir.record, true)
	}
	return r.sync.directory(dir)
}
