package repository

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kopia/kopia/repo/compression"
	"github.com/kopia/kopia/repo/content"
	"github.com/kopia/kopia/repo/object"

	"cofferdam.dev/cofferdam/internal/storage/repository/chunker"
)

// The prefixes that send contents to metadata packs.
const (
	directoryPrefix content.IDPrefix = "k"
	chunkListPrefix content.IDPrefix = "x"
)

const (
	// indexEvery bounds the index entries that a session holds in their bulky, unwritten form.
	indexEvery = 100_000
	// flushEvery bounds the work that a kill wastes, and the time that a pack goes unindexed.
	flushEvery = 10 * time.Minute
)

var errWriterClosed = errors.New("the writer is closed")

// Writer adds data to a repository. It is safe for concurrent use. What it was given is durable,
// and can be read, once Save or Flush has returned. After one failure to store, every call fails.
type Writer struct {
	reader

	written atomic.Int64
	flushed atomic.Pointer[time.Time]
	session *session
	// streaming has a slot for each chunk of a stream that is on its way into a pack.
	streaming chan struct{}
	// mu is shared by writes and exclusive for flushes, so that no flush overlooks a pack that is about to fail.
	mu      sync.RWMutex
	failure atomic.Pointer[error]
}

// writers is how many chunks may be on their way into packs. Each may end up uploading a full pack,
// so there are more of them than cores, as far as memory allows.
func (c Config) writers() int {
	const uploads = 3
	return max(1, min(c.Workers()+uploads, int(c.Memory()/packSize)-1))
}

// streamWriters is writers for streams. They get a quarter of the budget, since their sources have buffers too.
func (c Config) streamWriters() int { return max(1, int(c.Memory()/4/packSize)) }

// NewWriter starts a write session.
func (r *Repository) NewWriter(ctx context.Context) (*Writer, error) {
	w, err := r.newWriter()
	if err != nil {
		return nil, err
	}
	if err := r.refreshIfStale(ctx); err != nil {
		return nil, err
	}
	// Locks go by this clock. S3 refuses requests that a wrong one signs, but a relay signs with its own.
	if r.blobs.lock != (ObjectLock{}) && r.config.Relay != nil {
		if _, err := r.blobs.storeTime(ctx); err != nil {
			return nil, err
		}
	}
	r.startSurvey()
	return w, nil
}

func (r *Repository) newWriter() (*Writer, error) {
	if r.config.ReadOnly {
		return nil, ErrReadOnly
	}
	w := &Writer{session: newSession(r), streaming: make(chan struct{}, r.config.streamWriters())}
	w.reader = reader{repo: r, contents: contents{r, w.session}}
	w.flushed.Store(new(r.now()))
	return w, nil
}

// UploadedBytes returns how much was sent to the store so far.
func (w *Writer) UploadedBytes() int64 { return w.session.uploaded.Load() }

// Concurrency is how many goroutines it takes to keep both the cores and the network busy with WriteBytes.
func (w *Writer) Concurrency() int { return cap(w.repo.writing) }

// Close waits for writes in flight and drops what was not saved.
func (w *Writer) Close(ctx context.Context) error {
	w.end(ctx)
	return nil
}

func (w *Writer) end(ctx context.Context) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.failure.CompareAndSwap(nil, &errWriterClosed)
	w.session.discard(ctx, *w.failure.Load())
}

// Flush makes what was written so far durable, so that a later run need not upload it again.
// Unless a snapshot comes to refer to it, pruning will remove it.
func (w *Writer) Flush(ctx context.Context) error {
	return w.flushAfter(ctx, func() error { return nil })
}

// flushAfter makes last's writes visible together with the index of all before them.
func (w *Writer) flushAfter(ctx context.Context, last func() error) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.flushed.Store(new(w.repo.now()))
	return w.try(ctx, func() error {
		if err := last(); err != nil {
			return err
		}
		return w.session.commit(ctx)
	})
}

// try runs a call that may store a pack. A pack holds the chunks of many callers, so its failure is everyone's.
func (w *Writer) try(ctx context.Context, call func() error) error {
	if failure := w.failure.Load(); failure != nil {
		return *failure
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	err := call()
	if err != nil {
		w.failure.CompareAndSwap(nil, new(err))
	}
	return err
}

func (w *Writer) acquire(ctx context.Context) error { return acquire(ctx, w.repo.writing) }

func (w *Writer) release() { <-w.repo.writing }

func acquire(ctx context.Context, slots chan<- struct{}) error {
	select {
	case slots <- struct{}{}:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// store hashes a chunk and, if it is new or known to be damaged, compresses, encrypts and packs it. The caller holds a slot.
func (w *Writer) store(ctx context.Context, data []byte, prefix content.IDPrefix) (content.ID, error) {
	return w.storeAs(ctx, data, prefix, w.compressionFor(data, prefix))
}

func (w *Writer) storeAs(ctx context.Context, data []byte, prefix content.IDPrefix, header compression.HeaderID) (content.ID, error) {
	id, err := w.repo.codec.chunkID(prefix, data)
	if err != nil {
		return id, err
	}
	previous, reusable, err := w.reusable(ctx, id)
	switch {
	case err != nil:
		return id, err
	case reusable:
		return id, w.try(ctx, func() error { return nil })
	}
	if err := w.write(ctx, previous, data, header); err != nil {
		return id, err
	}
	if w.written.Add(1)%indexEvery == 0 || !w.repo.now.within(flushEvery, *w.flushed.Load()) {
		err = w.Flush(ctx)
	}
	return id, err
}

// write stores a chunk in place of the copy that previous leads to, if there is one.
func (w *Writer) write(ctx context.Context, previous content.Info, data []byte, header compression.HeaderID) error {
	w.mu.RLock()
	defer w.mu.RUnlock()
	return w.try(ctx, func() error { return w.session.write(ctx, previous, data, header) })
}

func (w *Writer) compressionFor(data []byte, prefix content.IDPrefix) compression.HeaderID {
	const tooSmall = 64
	switch {
	case prefix != "":
		return metadataCompression
	case len(data) < tooSmall || looksRandom(data):
		return content.NoCompression
	default:
		return w.repo.compression
	}
}

// WriteBytes stores a file or a link's target, with the same result as NewFile. It does not keep data.
func (w *Writer) WriteBytes(ctx context.Context, data []byte) (ObjectID, error) {
	return w.writeWhole(ctx, data, chunker.Coarse, "")
}

func (w *Writer) writeWhole(ctx context.Context, data []byte, shape chunker.Shape, prefix content.IDPrefix) (ObjectID, error) {
	if len(data) > shape.Min {
		f := w.newFile(ctx, shape, prefix)
		defer f.Abort()
		if _, err := f.Write(data); err != nil {
			return ObjectID{}, err
		}
		id, _, err := f.Finish()
		return id, err
	}
	if err := w.acquire(ctx); err != nil {
		return ObjectID{}, err
	}
	defer w.release()
	id, err := w.store(ctx, data, prefix)
	return object.DirectObjectID(id), err
}

// WriteDir stores a directory of entries, given in any order. The caller fills in the result's name and metadata.
func (w *Writer) WriteDir(ctx context.Context, entries []Entry) (dir Entry, err error) {
	_, err = w.readBack(ctx, func() (_ ObjectID, err error) {
		dir, err = w.NewDir(ctx).Store(entries...)
		return dir.Object, err
	})
	return dir, err
}
