package kube

import (
	"errors"
	"io"
	"sync"
	"sync/atomic"
)

// Streams are a command's standard streams. In may be nil. Out and Err may be written at the same time.
type Streams struct {
	In       io.Reader
	Out, Err io.Writer
}

// ErrInputUnread means that a command succeeded without all that it was to be given.
var ErrInputUnread = errors.New("the command ended before it had read all of its input")

// checkedReader ends an exec whose input fails, which client-go would pass on as the input's end.
type checkedReader struct {
	from  io.Reader
	fail  func(error)
	ended atomic.Bool
}

func (r *checkedReader) Read(p []byte) (int, error) {
	n, err := r.from.Read(p)
	if errors.Is(err, io.EOF) {
		r.ended.Store(true)
	} else if err != nil {
		r.fail(err)
	}
	return n, err
}

// checkedWriter ends an exec whose output cannot be written, which client-go would only log.
type checkedWriter struct {
	mu   sync.Mutex
	to   io.Writer
	fail func(error)
}

func (w *checkedWriter) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	n, err := w.to.Write(p)
	if err != nil {
		w.fail(err)
	}
	return n, err
}

// detach is needed because client-go goes on copying after it has been cancelled.
func (w *checkedWriter) detach() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.to = io.Discard
}
