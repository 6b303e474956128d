package server

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/controller/shared"
	"cofferdam.dev/cofferdam/internal/objects/archive"
	"cofferdam.dev/cofferdam/internal/progress"
	"cofferdam.dev/cofferdam/internal/service/wire"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

const (
	// heartbeat keeps proxies from ending an answer that has nothing to say for a while.
	heartbeat = 20 * time.Second
	// idleLimit ends what a client has stopped reading, since that holds a repository open.
	idleLimit      = 10 * time.Minute
	progressPeriod = 200 * time.Millisecond
)

// note is an event with no item or result.
type note = wire.Event[wire.None, wire.None]

// answer writes the events of one request. It is the io.Writer of its data, and its service.Observer.
type answer struct {
	w       http.ResponseWriter
	control *http.ResponseController
	// onlyData leaves out the events.
	onlyData bool
	tasks    atomic.Int32
	// losses go with the last event.
	losses []archive.Losses
	stop   context.CancelFunc

	mu            sync.Mutex
	out           *bufio.Writer
	begun, closed bool
}

func newAnswer(w http.ResponseWriter, in *http.Request) *answer {
	a := &answer{w: w, control: http.NewResponseController(w), onlyData: in.Header.Get("Accept") == wire.BytesType, out: bufio.NewWriterSize(w, 64<<10), stop: func() {}}
	w.Header().Set("Content-Type", wire.EventsType)
	if w.Header().Set("Cache-Control", "no-store"); a.onlyData {
		w.Header().Set("Content-Type", wire.BytesType)
	}
	return a
}

func (a *answer) keepAlive() {
	ctx, stop := context.WithCancel(context.Background())
	a.stop = stop
	go shared.Every(ctx, heartbeat, func() { a.tell(note{}) })
}

// close keeps what is still running from a ResponseWriter that is no longer its own.
func (a *answer) close() {
	a.stop()
	a.mu.Lock()
	defer a.mu.Unlock()
	a.closed = true
}

func (a *answer) write(line, data []byte, flush bool) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.onlyData {
		line = nil
	}
	if a.closed || len(line)+len(data) == 0 && (!flush || !a.begun) {
		return nil
	}
	a.begun = true
	_ = a.control.SetWriteDeadline(time.Now().Add(idleLimit)) // A connection that is gone fails the write.
	_, _ = a.out.Write(line)                                  // The next write has its error too.
	if _, err := a.out.Write(data); err != nil || !flush {
		return err
	}
	return errors.Join(a.out.Flush(), a.control.Flush())
}

func (a *answer) flush() error { return a.write(nil, nil, true) }

func send[Item, Result any](a *answer, event wire.Event[Item, Result]) error {
	line, err := json.Marshal(event)
	if err != nil {
		return err
	}
	return a.write(append(line, '\n'), nil, false)
}

// tell leaves a broken connection to the request's context, which ends with it.
func (a *answer) tell(event note) { _, _ = send(a, event), a.flush() }

func (a *answer) Write(data []byte) (int, error) {
	if len(data) == 0 {
		return 0, nil
	}
	return len(data), a.write(fmt.Appendf(nil, "{\"bytes\":%d}\n", len(data)), data, false)
}

// finish sends the last event. An error that comes before all else also sets the status.
func finish[Result any](a *answer, result Result, err error) {
	a.stop()
	last := wire.Event[wire.None, Result]{Losses: a.losses, Error: wire.ErrorOf(err)}
	if err == nil || !reflect.ValueOf(&result).Elem().IsZero() {
		last.Result = &result
	}
	a.mu.Lock()
	cut := err != nil && a.begun && a.onlyData
	if err != nil && !a.begun {
		a.onlyData = false
		if a.w.Header().Set("Content-Type", wire.EventsType); errors.Is(err, errBusy) {
			a.w.Header().Set("Retry-After", "1")
		}
		a.w.WriteHeader(statusOf(err))
	}
	a.mu.Unlock()
	if cut {
		panic(http.ErrAbortHandler) // Nothing else can tell the client that its data is not whole.
	}
	_, _ = send(a, last), a.flush() // Nobody is left to tell.
}

func statusOf(err error) int {
	var tooLarge *http.MaxBytesError
	switch {
	case errors.Is(err, errUnknownUser):
		return http.StatusUnauthorized
	case errors.Is(err, shared.ErrForbidden):
		return http.StatusForbidden
	case errors.Is(err, errBusy):
		return http.StatusTooManyRequests
	case errors.Is(err, errVolumeClosed):
		return http.StatusGone
	case errors.As(err, &tooLarge):
		return http.StatusRequestEntityTooLarge
	case errors.Is(err, repository.ErrNotFound):
		return http.StatusNotFound
	case badinput.Is(err):
		return http.StatusBadRequest
	}
	return http.StatusInternalServerError
}

func (a *answer) Noticef(format string, args ...any) {
	a.tell(note{Notice: fmt.Sprintf(format, args...)})
}

func (a *answer) Start(name string, unit progress.Unit) progress.Task {
	t := &task{answer: a, state: wire.Task{ID: int(a.tasks.Add(1)), Name: name, Unit: unit}, pace: rate.Sometimes{Interval: progressPeriod}}
	t.Update(0, 0)
	return t
}

type task struct {
	answer *answer
	pace   rate.Sometimes

	mu    sync.Mutex
	state wire.Task
}

func (t *task) Update(done, total int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.state.Done, t.state.Total = done, total
	t.pace.Do(func() { t.answer.tell(note{Task: &t.state}) })
}

func (t *task) Finish(err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.state.Finished = true; err != nil { // The answer's own error has the cause, as the caller may see it.
		t.state.Error = &wire.Error{Message: "failed"}
	}
	t.answer.tell(note{Task: &t.state})
}
