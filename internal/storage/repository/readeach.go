package repository

import (
	"cmp"
	"context"
	"io"
	"slices"
)

// smallWindow is what a call may read ahead when others have taken the whole budget. It is not
// counted, so that a nested call never waits for the one that it is nested in.
const smallWindow = 512 << 10

// firstWindow is enough for a reader that is slower than the store. Windows double each time that a reader has to wait.
const firstWindow = 2 << 20

// ReadEach calls visit for each file in order, and fetches what comes next meanwhile. A reader is valid only
// during its call, and need not be read to the end. Concurrent and nested calls are fine.
func (r *Repository) ReadEach(ctx context.Context, files []Entry, visit func(i int, contents io.Reader) error) error {
	lists, err := r.Chunks(ctx, files)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	s := &sequence{ctx: ctx, repo: r, unplanned: slices.Concat(lists...), windowSize: firstWindow}
	defer s.close()
	defer cancel()
	for i, list := range lists {
		contents := &io.LimitedReader{R: s, N: sizeOf(list)}
		if err := cmp.Or(context.Cause(ctx), s.err); err != nil {
			return err
		}
		if err := visit(i, contents); err != nil {
			return err
		}
		s.skip += contents.N
	}
	// A visitor that took a failed read for the end of its file must not pass for a success.
	return s.err
}

// sequence reads chunks as one stream, a window at a time, with the next window on its way.
type sequence struct {
	ctx           context.Context //nolint:containedctx // io.Reader takes none.
	repo          *Repository
	unplanned     []Chunk
	current, next *window
	spare         []byte
	windowSize    int64
	// skip is how many bytes visitors left unread.
	skip int64
	err  error
}

type window struct {
	buf, unread []byte
	reserved    int64
	ready       chan struct{}
	err         error
}

func (w *window) isReady() bool {
	select {
	case <-w.ready:
		return true
	default:
		return false
	}
}

func (s *sequence) Read(p []byte) (int, error) {
	for s.err == nil {
		if w := s.current; w != nil {
			skipped := min(s.skip, int64(len(w.unread)))
			w.unread, s.skip = w.unread[skipped:], s.skip-skipped
			if len(w.unread) > 0 {
				n := copy(p, w.unread)
				w.unread = w.unread[n:]
				return n, nil
			}
		}
		s.advance()
	}
	return 0, s.err
}

func (s *sequence) advance() {
	s.drop(s.current)
	if s.next == nil {
		s.next = s.start()
	} else if !s.next.isReady() {
		s.windowSize = min(2*s.windowSize, s.repo.config.Memory()/16)
	}
	if s.current, s.next = s.next, nil; s.current == nil {
		s.err = io.ErrUnexpectedEOF
		return
	}
	s.next = s.start()
	<-s.current.ready
	s.err = s.current.err
}

// start begins to fetch the next window, if any chunks are left.
func (s *sequence) start() *window {
	if len(s.unplanned) == 0 {
		return nil
	}
	w := &window{ready: make(chan struct{})}
	limit := s.windowSize
	offsets, size := s.fit(limit)
	if s.repo.readAhead.TryAcquire(size) {
		w.reserved = size
	} else {
		limit = smallWindow
		offsets, size = s.fit(limit)
	}
	chunks := s.unplanned[:len(offsets)]
	s.unplanned = s.unplanned[len(offsets):]
	if int64(cap(s.spare)) < size {
		if len(s.unplanned) == 0 { // Otherwise it will be used again, for a window that may be a little larger.
			limit = size
		}
		s.spare = make([]byte, max(size, limit))
	}
	buf := s.spare[:size]
	w.buf, w.unread, s.spare = buf, buf, nil
	go func() {
		defer close(w.ready)
		w.err = s.repo.ScatterChunks(s.ctx, chunks, func(i int, data []byte) error {
			copy(buf[offsets[i]:], data)
			return nil
		})
	}()
	return w
}

// fit lays out as many of the next chunks as fit in limit, and at least one.
func (s *sequence) fit(limit int64) (offsets []int64, size int64) {
	for i, c := range s.unplanned {
		if i > 0 && size+c.Length > limit {
			break
		}
		offsets = append(offsets, size)
		size += c.Length
	}
	return offsets, size
}

func (s *sequence) drop(w *window) {
	if w == nil {
		return
	}
	<-w.ready
	s.repo.readAhead.Release(w.reserved)
	s.spare = w.buf
}

func (s *sequence) close() {
	s.drop(s.current)
	s.drop(s.next)
}
