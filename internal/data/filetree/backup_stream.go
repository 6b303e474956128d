package filetree

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"slices"

	"cofferdam.dev/cofferdam/internal/data/filetree/sidecar"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// sparseWriter stores a stream of data and holes, and lists the holes in a record.
type sparseWriter struct {
	file   *repository.File
	record *sidecar.Record
	meter  *meter
	offset int64
	// hole is the length of the hole that ends at offset.
	hole int64
}

func (w *sparseWriter) skip(n int64) {
	w.hole += n
	w.offset += n
	w.meter.done.Add(n)
}

func (w *sparseWriter) write(data []byte) error {
	if err := w.endHole(); err != nil {
		return err
	}
	w.offset += int64(len(data))
	w.meter.done.Add(int64(len(data)))
	_, err := w.file.Write(data)
	return err
}

// copy stores f up to end, or to where it ends.
func (w *sparseWriter) copy(ctx context.Context, f io.ReaderAt, end int64) error {
	if err := w.endHole(); err != nil {
		return err
	}
	_, err := w.file.ReadFrom(readerFunc(func(p []byte) (int, error) {
		if w.offset == end {
			return 0, io.EOF
		}
		n, err := f.ReadAt(p[:min(int64(len(p)), end-w.offset)], w.offset)
		w.offset += int64(n)
		w.meter.done.Add(int64(n))
		if err != nil && !errors.Is(err, io.EOF) {
			return n, sourceError{err}
		}
		return n, cmp.Or(ctx.Err(), err)
	}))
	return err
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

func (w *sparseWriter) endHole() error {
	hole := sidecar.Extent{Offset: w.offset - w.hole, Length: w.hole}
	switch {
	case w.hole == 0:
		return nil
	case len(w.record.Holes) < sidecar.MaxHoles:
		w.record.Holes = append(w.record.Holes, hole)
	default:
		w.record.MoreHoles = true
	}
	w.hole = 0
	return w.file.WriteZeros(hole.Length)
}

// stream stores what fill writes as the item's content.
func (r *reader) stream(ctx context.Context, it *item, fill func(*sparseWriter) error) error {
	out := &sparseWriter{file: r.writer.NewFile(ctx), record: &it.record, meter: r.meter}
	r.pending.started(it, out.file)
	err := fill(out)
	if err == nil {
		err = out.endHole()
	}
	r.pending.forget(it)
	if err != nil {
		out.file.Abort()
		return err
	}
	if it.object, it.record.Size, err = out.file.Finish(); err != nil {
		return err
	}
	it.record.Object = it.object.String()
	r.pending.finished(it)
	return nil
}

var zeros [64 << 10]byte

func allZero(data []byte) bool {
	for block := range slices.Chunk(data, len(zeros)) {
		if !bytes.Equal(block, zeros[:len(block)]) {
			return false
		}
	}
	return true
}
