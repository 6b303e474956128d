package repository

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"sync"

	"github.com/kopia/kopia/repo/content"
	"github.com/kopia/kopia/repo/object"

	"cofferdam.dev/cofferdam/internal/storage/repository/chunker"
)

// fillStep is how much is taken in before looking for a cut. What follows a cut has to be copied.
const fillStep = 128 << 10

var (
	// zeros is as long as the longest chunk. It is never written, so it takes no memory.
	zeros [4 << 20]byte

	chunkBuffers = map[chunker.Shape]*sync.Pool{chunker.Coarse: {}, chunker.Fine: {}}

	errFileEnded = errors.New("the file is already finished")
)

// chunkList is kopia's form for an object of several chunks.
type chunkList struct {
	Stream  string                       `json:"stream"`
	Entries []object.IndirectObjectEntry `json:"entries"`
}

const chunkListStream = "kopia:indirect"

// File stores a stream. The caller's goroutine only finds the cuts: others hash, compress, encrypt and
// upload the chunks. Only Checkpoint may be called concurrently with the other methods.
type File struct {
	ctx    context.Context //nolint:containedctx // io.Writer takes none.
	w      *Writer
	shape  chunker.Shape
	prefix content.IDPrefix

	buf       *[]byte
	size      int64
	ended     bool
	zeroChunk ObjectID
	inFlight  sync.WaitGroup

	mu     sync.Mutex
	chunks []object.IndirectObjectEntry
	err    error
}

// NewFile starts a file of volume data. End it with Finish or Abort.
func (w *Writer) NewFile(ctx context.Context) *File { return w.newFile(ctx, chunker.Coarse, "") }

// NewStream is NewFile with small chunks, for lists such as JSON Lines in which a few lines change between backups.
func (w *Writer) NewStream(ctx context.Context) *File { return w.newFile(ctx, chunker.Fine, "") }

func (w *Writer) newFile(ctx context.Context, shape chunker.Shape, prefix content.IDPrefix) *File {
	return &File{ctx: ctx, w: w, shape: shape, prefix: prefix}
}

// Write implements io.Writer.
func (f *File) Write(data []byte) (int, error) { return writeTo(f, data) }

// WriteString implements io.StringWriter.
func (f *File) WriteString(text string) (int, error) { return writeTo(f, text) }

func writeTo[Data []byte | string](f *File, data Data) (int, error) {
	for rest := data; len(rest) > 0; {
		if f.ended {
			return 0, errFileEnded
		}
		n := copy(f.room(), rest)
		rest = rest[n:]
		if err := f.took(n); err != nil {
			return len(data) - len(rest), err
		}
	}
	return len(data), nil
}

// ReadFrom implements io.ReaderFrom. It saves the copy that Write makes, and returns r's errors as they are.
func (f *File) ReadFrom(r io.Reader) (total int64, err error) {
	for !f.ended {
		n, readErr := r.Read(f.room())
		total += int64(n)
		if err := f.took(n); err != nil || errors.Is(readErr, io.EOF) {
			return total, err
		}
		if readErr != nil {
			return total, readErr
		}
	}
	return 0, errFileEnded
}

// WriteZeros adds a hole. A long one is not hashed, but takes an entry for every 4 MiB.
func (f *File) WriteZeros(n int64) error {
	for longest := int64(f.shape.Max); n > 0; {
		if f.ctx.Err() != nil {
			return context.Cause(f.ctx)
		}
		step := min(n, longest-int64(len(f.pending())))
		var err error
		if step == longest && f.zeroChunk != (ObjectID{}) && !f.ended {
			f.record(f.reserve(f.shape.Max), f.zeroChunk, nil)
		} else {
			_, err = f.Write(zeros[:step])
		}
		if err != nil {
			return err
		}
		n -= step
	}
	return nil
}

func (f *File) pending() []byte {
	if f.buf == nil {
		return nil
	}
	return *f.buf
}

// room returns where the next bytes go.
func (f *File) room() []byte {
	if f.buf == nil {
		var ok bool
		if f.buf, ok = chunkBuffers[f.shape].Get().(*[]byte); !ok {
			f.buf = new(make([]byte, 0, f.shape.Max))
		}
	}
	held := len(*f.buf)
	return (*f.buf)[held:min(max(held, f.shape.Min)+fillStep, f.shape.Max)]
}

func (f *File) recycle(buf *[]byte) {
	if buf != nil {
		*buf = (*buf)[:0]
		chunkBuffers[f.shape].Put(buf)
	}
}

// took accounts for n bytes put in room, and sends off the chunks that they complete.
func (f *File) took(n int) error {
	searched := len(*f.buf)
	*f.buf = (*f.buf)[:searched+n]
	for {
		cut := f.w.repo.gear.Cut(f.shape, *f.buf, searched)
		if cut == 0 {
			return nil
		}
		full := f.buf
		f.buf, searched = nil, 0
		f.room()
		*f.buf = append(*f.buf, (*full)[cut:]...)
		*full = (*full)[:cut]
		if err := f.send(full); err != nil {
			return err
		}
	}
}

// send stores a chunk in the background, and then recycles it.
func (f *File) send(chunk *[]byte) error {
	i := f.reserve(len(*chunk))
	isHole := len(*chunk) == f.shape.Max && bytes.Equal(*chunk, zeros[:f.shape.Max])
	if isHole {
		f.recycle(chunk)
		var err error
		if f.zeroChunk == (ObjectID{}) {
			f.zeroChunk, err = f.storeNow(zeros[:f.shape.Max])
		}
		f.record(i, f.zeroChunk, err)
	} else if err := f.acquire(); err != nil {
		f.record(i, ObjectID{}, err)
	} else {
		f.inFlight.Go(func() {
			defer f.release()
			id, err := f.w.store(f.ctx, *chunk, f.prefix)
			f.recycle(chunk)
			f.record(i, object.DirectObjectID(id), err)
		})
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.err
}

func (f *File) isStream() bool { return f.shape == chunker.Fine && f.prefix == "" }

// acquire takes the slots that storing one chunk needs.
func (f *File) acquire() error {
	if !f.isStream() {
		return f.w.acquire(f.ctx)
	}
	if err := acquire(f.ctx, f.w.streaming); err != nil {
		return err
	}
	err := f.w.acquire(f.ctx)
	if err != nil {
		<-f.w.streaming
	}
	return err
}

func (f *File) release() {
	if f.w.release(); f.isStream() {
		<-f.w.streaming
	}
}

func (f *File) storeNow(data []byte) (ObjectID, error) {
	if err := f.acquire(); err != nil {
		return ObjectID{}, err
	}
	defer f.release()
	id, err := f.w.store(f.ctx, data, f.prefix)
	if err != nil {
		return ObjectID{}, err
	}
	return object.DirectObjectID(id), nil
}

func (f *File) reserve(length int) int {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.chunks = append(f.chunks, object.IndirectObjectEntry{Start: f.size, Length: int64(length)})
	f.size += int64(length)
	return len(f.chunks) - 1
}

func (f *File) record(i int, id ObjectID, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.err = cmp.Or(f.err, err); err == nil {
		f.chunks[i].Object = id
	}
}

// Finish ends the file, and returns its ID and size.
func (f *File) Finish() (ObjectID, int64, error) {
	if f.ended {
		return ObjectID{}, 0, errFileEnded
	}
	if last := f.pending(); len(last) > 0 || f.size == 0 {
		id, err := f.storeNow(last)
		f.record(f.reserve(len(last)), id, err)
	}
	f.Abort()
	return f.Checkpoint()
}

// Abort gives the file up. After Finish it does nothing, so it can be deferred.
func (f *File) Abort() {
	f.inFlight.Wait()
	f.recycle(f.buf)
	f.buf, f.ended = nil, true
}

// Checkpoint returns the ID and size of the part of the file that is stored so far.
func (f *File) Checkpoint() (ObjectID, int64, error) {
	f.mu.Lock()
	stored, err := f.chunks, f.err
	if i := slices.IndexFunc(stored, func(c object.IndirectObjectEntry) bool { return c.Object == ObjectID{} }); i >= 0 {
		stored = stored[:i]
	}
	f.mu.Unlock()
	switch {
	case err != nil:
		return ObjectID{}, 0, err
	case len(stored) == 0:
		id, err := f.storeNow(nil)
		return id, 0, err
	case len(stored) == 1:
		return stored[0].Object, stored[0].Length, nil
	}
	id, err := f.writeChunkList(stored)
	last := stored[len(stored)-1]
	return id, last.Start + last.Length, err
}

func (f *File) writeChunkList(chunks []object.IndirectObjectEntry) (ObjectID, error) {
	text, err := json.Marshal(chunkList{Stream: chunkListStream, Entries: chunks})
	if err != nil {
		return ObjectID{}, err
	}
	write := func() (ObjectID, error) {
		return f.w.writeWhole(f.ctx, text, chunker.Fine, cmp.Or(f.prefix, chunkListPrefix))
	}
	var id ObjectID
	if f.isStream() { // Streams are few, and nobody writes one twice.
		id, err = f.w.readBack(f.ctx, write)
	} else {
		id, err = write()
	}
	if err != nil {
		return ObjectID{}, err
	}
	return object.ParseID("I" + id.String())
}
