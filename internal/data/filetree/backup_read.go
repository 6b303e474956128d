package filetree

import (
	"context"
	"errors"
	"fmt"
	"io"
	"syscall"
	"time"

	"cofferdam.dev/cofferdam/internal/data/filetree/fsat"
	"cofferdam.dev/cofferdam/internal/data/filetree/sidecar"
)

const (
	// readSize is the size of one read, and of the largest file that is stored in one step.
	readSize = 512 << 10
	// A file that changed while it was read is read again, unless that would take long.
	readAttempts   = 3
	maxRereadBytes = 16 << 20
)

var (
	errChanged = errors.New("changed while it was read, so its copy may be inconsistent")
	errGrew    = errors.New("grew while it was read; the backup has its beginning")
)

// sourceError is trouble with one file in the volume, which does not stop a backup as trouble with
// the repository does.
type sourceError struct{ error }

func (e sourceError) Unwrap() error { return e.error }

// reader stores one file at a time.
type reader struct {
	*backup
	buf []byte
}

func (r *reader) buffer() []byte {
	if r.buf == nil {
		r.buf = make([]byte, readSize)
	}
	return r.buf
}

// storeEntry completes the item of anything but a directory.
func storeEntry(ctx context.Context, r *reader, it *item) error {
	err := readEntry(ctx, r, it)
	if errors.As(err, &sourceError{}) {
		r.miss(it, err)
		return nil
	}
	return err
}

// readEntry is storeEntry that leaves a sourceError to its caller.
func readEntry(ctx context.Context, r *reader, it *item) (err error) {
	switch it.record.Type {
	case sidecar.Regular:
		err = r.storeFile(ctx, it)
	case sidecar.Symlink:
		err = r.storeSymlink(ctx, it)
	case sidecar.Unreadable:
		err = sourceError{errors.New("unknown kind of file")}
	default:
		r.addXattrs(&it.record, it.dir.At(it.record.Name()))
	}
	return err
}

func (r *reader) storeSymlink(ctx context.Context, it *item) error {
	target, err := it.dir.Readlink(it.record.Name())
	switch {
	case errors.Is(err, syscall.EINVAL): // It is no longer a link.
		return sourceError{syscall.ENOENT}
	case err != nil:
		return sourceError{err}
	case target == "":
		return sourceError{errors.New("the link has no target")}
	}
	it.record.Target = target
	r.addXattrs(&it.record, it.dir.At(it.record.Name()))
	it.object, err = r.writer.WriteBytes(ctx, []byte(target))
	return err
}

func (r *reader) storeFile(ctx context.Context, it *item) error {
	readAt := time.Now()
	f, stat, err := r.opener.openFile(it.dir, it.record.Path)
	if err != nil {
		return sourceError{err}
	}
	defer f.Release()
	for attempt := 1; ; attempt++ {
		it.stat, it.record = stat, recordOf(it.record.Path, stat)
		if r.live() {
			f.AwaitWrites()
		}
		if err := r.storeContent(ctx, f, it); err != nil {
			return err
		}
		complete := r.addXattrs(&it.record, f)
		readAgainAt := time.Now()
		if stat, err = f.Stat(); err != nil {
			return sourceError{err}
		}
		steady := stat.Size == it.stat.Size && stat.ModTime == it.stat.ModTime && stat.ChangeTime == it.stat.ChangeTime
		if steady && it.record.Size == stat.Size {
			if complete && r.showsWrites(stat, readAt) {
				it.record.ChangeTime, it.record.Inode = sidecar.Time(stat.ChangeTime), stat.Inode
			}
			return nil
		}
		last := attempt == readAttempts || stat.Size > maxRereadBytes
		if steady && last {
			return sourceError{fmt.Errorf("only %d of its %d bytes could be read", it.record.Size, stat.Size)}
		}
		if !steady && stat.Links == 0 {
			r.problems.warn(it.record.Path, errors.New("was removed or replaced while it was read; the backup has the old file"))
			return nil
		}
		if last {
			return r.judgeChanged(ctx, f, it, stat)
		}
		r.meter.done.Add(-it.record.Size)
		readAt = readAgainAt
	}
}

// judgeChanged tells a file that only grew, as a log does, or was only renamed, from one that was rewritten. It reads the stored part again.
func (r *reader) judgeChanged(ctx context.Context, f sourceFile, it *item, now fsat.Stat) error {
	if now.Size >= it.stat.Size && it.record.Size == it.stat.Size {
		first := it.object
		it.record.Holes, it.record.MoreHoles = nil, false
		r.meter.done.Add(-it.record.Size)
		if err := r.storeContent(ctx, f, it); err != nil {
			return err
		}
		if it.object == first {
			if now.Size > it.stat.Size {
				r.problems.warn(it.record.Path, errGrew)
			}
			return nil
		}
	}
	r.torn.CompareAndSwap(nil, new(it.record.Path))
	r.problems.warn(it.record.Path, errChanged)
	return nil
}

// storeContent stores the bytes that the file had when it was opened, or as many as are left.
func (r *reader) storeContent(ctx context.Context, f sourceFile, it *item) error {
	size := it.record.Size
	if size > readSize || it.stat.Allocated < size {
		return r.stream(ctx, it, func(out *sparseWriter) error { return copyExtents(ctx, f, size, out) })
	}
	data := r.buffer()[:size]
	n, err := f.ReadAt(data, 0)
	if err != nil && !errors.Is(err, io.EOF) {
		return sourceError{err}
	}
	return r.storeBytes(ctx, it, data[:n])
}

func (r *reader) storeBytes(ctx context.Context, it *item, data []byte) (err error) {
	if it.object, err = r.writer.WriteBytes(ctx, data); err != nil {
		return err
	}
	it.record.Size, it.record.Object = int64(len(data)), it.object.String()
	r.pending.finished(it)
	r.meter.done.Add(int64(len(data)))
	return nil
}

func copyExtents(ctx context.Context, f sparseFile, size int64, out *sparseWriter) error {
	for out.offset < size {
		start, end := f.NextData(out.offset, size)
		if out.skip(start - out.offset); start == end {
			break
		}
		if err := out.copy(ctx, f, end); err != nil || out.offset < end {
			return err
		}
	}
	return nil
}

// addXattrs reports whether it could read all of a node's extended attributes.
func (b *backup) addXattrs(r *sidecar.Record, node fsat.Node) bool {
	var err error
	if r.Xattrs, err = readXattrs(node); errors.Is(err, syscall.ENOENT) {
		b.problems.warn(r.Path, fmt.Errorf("its extended attributes vanished: %w", err))
	} else if err != nil {
		b.problems.lose(r.Path, err)
	}
	return err == nil
}

func readXattrs(node fsat.Node) ([]sidecar.Xattr, error) {
	names, err := node.XattrNames()
	var xattrs []sidecar.Xattr
	size := 0
	for _, name := range names {
		value, err := node.Xattr(name)
		if errors.Is(err, fsat.ErrNoXattr) {
			continue
		}
		if err != nil {
			return xattrs, fmt.Errorf("extended attribute %q: %w", name, err)
		}
		if size += len(name) + len(value); size > sidecar.MaxXattrBytes {
			return xattrs, fmt.Errorf("its extended attributes exceed %d MiB", sidecar.MaxXattrBytes>>20)
		}
		xattrs = append(xattrs, sidecar.Xattr{Name: name, Value: value})
	}
	return xattrs, err
}
