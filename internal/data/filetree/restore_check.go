package filetree

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"

	"cofferdam.dev/cofferdam/internal/data/filetree/fsat"
	"cofferdam.dev/cofferdam/internal/data/filetree/sidecar"
)

var errStopped = errors.New("stopped")

func notEmpty(path, why string) error {
	return fmt.Errorf("%w: %q %s", ErrNotEmpty, shown(path), why)
}

// CheckVacant returns ErrNotEmpty if the directory at path holds anything but lost+found and a storage system's own
// directories. If below is set, it asks that of this path from there, which may also be absent.
func CheckVacant(path, below string) error {
	top, err := fsat.OpenRoot(path)
	if err != nil {
		return err
	}
	defer top.Release()
	root, err := top.Descend(below)
	switch {
	case errors.Is(err, syscall.ENOENT):
		return nil
	case vanished(err):
		return fmt.Errorf("%w: it holds %q", ErrNotEmpty, shown(below))
	case err != nil:
		return err
	}
	defer root.Release()
	names, err := root.Names()
	if i := slices.IndexFunc(names, func(name string) bool { return name != lostFound && !isStorageDirectory(root, name) }); i >= 0 {
		return fmt.Errorf("%w: it holds %q", ErrNotEmpty, shown(names[i]))
	}
	return err
}

// withoutEqual returns the selected paths that are vacant in the target. It fails with ErrNotEmpty
// unless the others equal the snapshot. It changes nothing.
func (r *restore) withoutEqual(ctx context.Context) (vacant selection, err error) {
	var occupied selection
	for _, path := range r.sel {
		free, err := r.vacant(ctx, path)
		if err != nil {
			return nil, err
		}
		if free {
			vacant = append(vacant, path)
		} else {
			occupied = append(occupied, path)
		}
	}
	if len(occupied) == 0 {
		return vacant, nil
	}
	r.sync.all = true // What is equal may not be on disk yet.
	c := &checker{restore: r, occupied: occupied, links: newLinkTracker(occupied)}
	defer func() {
		for _, dir := range c.open {
			dir.Release()
		}
	}()
	if err := r.each(ctx, occupied, func(record *sidecar.Record) error { return c.visit(ctx, record) }); err != nil {
		return nil, err
	}
	return vacant, c.leave(0)
}

// vacant reports whether nothing is at path, or an empty directory where the snapshot has a directory.
func (r *restore) vacant(ctx context.Context, path string) (bool, error) {
	dir, err := r.root.Descend(path)
	if vanished(err) {
		return errors.Is(err, syscall.ENOENT), nil
	}
	if err != nil {
		return false, err
	}
	defer dir.Release()
	names, err := dir.Names()
	if path == "" || len(names) > 0 || err != nil {
		return !slices.ContainsFunc(names, func(name string) bool { return !r.spares(dir, sidecar.Join(path, name)) }), err
	}
	isDirectory := false
	err = r.each(ctx, selection{path}, func(record *sidecar.Record) error {
		if record.Path != path {
			return nil
		}
		isDirectory = record.Type == sidecar.Directory
		return errStopped
	})
	if errors.Is(err, errStopped) {
		err = nil
	}
	return isDirectory, err
}

// checker compares the target with the snapshot, and stops at the first difference.
type checker struct {
	*restore
	occupied selection
	links    linkTracker
	open     []*targetDir
	// passedOver is the latest directory that is the storage system's own.
	passedOver string
}

const (
	whyDiffers = "differs from the backup"
	whyExtra   = "is not in the backup"
)

// leave closes directories until depth are open.
func (c *checker) leave(depth int) error {
	for len(c.open) > depth {
		dir := c.open[len(c.open)-1]
		if err := c.checkNoneBefore(dir, ""); err != nil {
			return err
		}
		dir.Release()
		c.open = c.open[:len(c.open)-1]
	}
	return nil
}

// checkNoneBefore fails if dir holds a name that the snapshot lacks, up to next, or at all if next is empty.
func (c *checker) checkNoneBefore(dir *targetDir, next string) error {
	for ; len(dir.unvisited) > 0 && (next == "" || dir.unvisited[0] <= next); dir.unvisited = dir.unvisited[1:] {
		if path := sidecar.Join(dir.record.Path, dir.unvisited[0]); dir.unvisited[0] != next && !c.spares(dir.Dir, path) {
			return notEmpty(path, whyExtra)
		}
	}
	return nil
}

func (c *checker) visit(ctx context.Context, record *sidecar.Record) error {
	if record.Path == "" {
		return c.enter(c.root, ".", record)
	}
	if c.passedOver != "" && sidecar.Within(record.Path, c.passedOver) {
		return nil
	}
	parentPath, name := sidecar.Split(record.Path)
	depth := len(c.open)
	for depth > 0 && c.open[depth-1].record.Path != parentPath {
		depth--
	}
	if depth == 0 {
		return fmt.Errorf("%w: %q is not in a directory", sidecar.ErrMalformed, record.Path)
	}
	parent := c.open[depth-1]
	if err := errors.Join(c.leave(depth), c.checkNoneBefore(parent, name)); err != nil {
		return err
	}
	if isStorageDirectory(parent.Dir, record.Path) {
		c.passedOver = record.Path
		return nil
	}
	if record.Type == sidecar.Unreadable || record.Incomplete {
		c.problems.lose(record.Path, errNotCaptured)
	}
	if record.Type == sidecar.Unreadable {
		return nil
	}
	stat, err := parent.At(name).Stat()
	switch {
	case errors.Is(err, syscall.ENOENT) && c.Tolerance != nil && c.mayImpose && isSpecial(record):
		c.problems.tally(specialFiles, record.Path, err)
		return nil
	case errors.Is(err, syscall.ENOENT):
		return c.missing(record.Path)
	case err != nil:
		return fmt.Errorf("%q: %w", shown(record.Path), err)
	case typeOf(stat) != record.Type:
		return notEmpty(record.Path, whyDiffers)
	case record.Type == sidecar.Directory:
		return c.enter(parent.Dir, name, record)
	}
	same, err := c.same(ctx, parent.Dir, stat, record)
	if err == nil && !same {
		return notEmpty(record.Path, whyDiffers)
	}
	return err
}

func (c *checker) passes(node fsat.Node, stat fsat.Stat, record *sidecar.Record) bool {
	return c.sameMetadata(node, stat, record) || c.tolerates(node, stat, record)
}

// missing names something that is in the way if it can, which says more than what is absent.
func (c *checker) missing(path string) error {
	for _, dir := range slices.Backward(c.open) {
		for _, name := range dir.unvisited {
			if !c.spares(dir.Dir, sidecar.Join(dir.record.Path, name)) {
				return fmt.Errorf("%w: it holds %q, and lacks the backup's %q", ErrNotEmpty, shown(sidecar.Join(dir.record.Path, name)), shown(path))
			}
		}
	}
	return fmt.Errorf("%w: it holds only part of the backup, without %q", ErrNotEmpty, shown(path))
}

func (c *checker) enter(parent fsat.Dir, name string, record *sidecar.Record) (err error) {
	dir := &targetDir{record: record}
	if dir.Dir, err = parent.OpenDir(name); err != nil {
		return fmt.Errorf("%q: %w", shown(record.Path), err)
	}
	c.open = append(c.open, dir)
	if !c.occupied.holds(record.Path) {
		return nil
	}
	stat, err := dir.Stat()
	if err != nil {
		return err
	}
	// The root gets its metadata last of all, so a run that was killed may have missed only that.
	if record.Path != "" && !c.passes(dir, stat, record) {
		return notEmpty(record.Path, whyDiffers)
	}
	dir.unvisited, err = dir.Names()
	return err
}

func (c *checker) same(ctx context.Context, dir fsat.Dir, stat fsat.Stat, record *sidecar.Record) (bool, error) {
	if original := c.links.original(record); original != "" {
		return c.sameInode(original, stat)
	}
	if record.Type != sidecar.Regular {
		return sameSpecial(dir, stat, record) && c.passes(dir.At(record.Name()), stat, record), nil
	}
	f, stat, err := dir.OpenFile(record.Name(), false)
	if err != nil {
		return false, fmt.Errorf("%q: %w", shown(record.Path), err)
	}
	defer f.Release()
	if stat.Size != record.Size || !c.passes(f, stat, record) {
		return false, nil
	}
	chunks, err := c.chunksOf(ctx, record)
	if err != nil {
		return false, err
	}
	chunks, filled, err := c.compare(ctx, f, record, chunks)
	c.meter.done.Add(record.Size)
	return len(chunks)+len(filled) == 0, err
}

func (r *restore) sameInode(path string, stat fsat.Stat) (bool, error) {
	dirPath, name := sidecar.Split(path)
	dir, err := r.root.Descend(dirPath)
	if err != nil {
		return false, err
	}
	defer dir.Release()
	other, err := dir.At(name).Stat()
	return inodeOf(other) == inodeOf(stat), err
}
