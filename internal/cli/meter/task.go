package meter

import (
	"math"
	"sync"
	"time"

	"cofferdam.dev/cofferdam/internal/cli/render"
	"cofferdam.dev/cofferdam/internal/progress"
)

// rateWindow is how far back a rate looks, so that a slow start does not colour it for ever.
const rateWindow = 15 * time.Second

type sample struct {
	at   time.Time
	done int64
}

// task holds the amounts of one progress.Task. Updates only store; drawing does the sums.
type task struct {
	name     string
	unit     progress.Unit
	started  time.Time
	onFinish func(*task)

	mu          sync.Mutex
	done, total int64
	samples     []sample
	ended       time.Time
	failed      bool
}

func newTask(name string, unit progress.Unit, now time.Time) *task {
	return &task{name: render.Line(name), unit: unit, started: now, samples: []sample{{at: now}}}
}

func (t *task) Update(done, total int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.done, t.total = done, total
}

func (t *task) Finish(err error) {
	if t.end(time.Now(), err != nil) {
		t.onFinish(t)
	}
}

// end reports whether this call was the one that ended the task.
func (t *task) end(now time.Time, failed bool) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.ended.IsZero() {
		return false
	}
	t.ended, t.failed = now, failed
	return true
}

// reading is a task at one moment.
type reading struct {
	done, total int64
	ended       bool
	text        string
}

func (t *task) read(now time.Time) reading {
	t.mu.Lock()
	defer t.mu.Unlock()
	r := reading{done: t.done, total: t.total, ended: !t.ended.IsZero()}
	switch {
	case t.failed:
		r.text = "stopped after " + render.Duration(t.ended.Sub(t.started))
	case r.ended && t.done == 0:
		r.text = "done in " + render.Duration(t.ended.Sub(t.started))
	case r.ended:
		r.text = t.amount(t.done) + " in " + render.Duration(t.ended.Sub(t.started))
	default:
		r.text = t.running(now)
	}
	return r
}

func (t *task) running(now time.Time) string {
	rate := t.rate(now)
	if t.done == 0 && t.total == 0 {
		return "waiting, " + now.Sub(t.started).Round(time.Second).String()
	}
	text := t.amount(t.done)
	if t.total > 0 {
		text += " of " + t.amount(t.total)
	}
	if rate >= 1 {
		text += ", " + t.amount(int64(rate)) + "/s"
		if t.total > t.done {
			left := time.Duration(math.Ceil(min(float64(t.total-t.done)/rate, 1e9))) * time.Second
			text += ", " + left.String() + " left"
		}
	}
	return text
}

func (t *task) rate(now time.Time) float64 {
	// Waiting to start is not slowness, and a retry begins again.
	if t.done == 0 || t.done < t.samples[len(t.samples)-1].done {
		t.samples = t.samples[:0]
	}
	t.samples = append(t.samples, sample{now, t.done})
	for len(t.samples) > 2 && now.Sub(t.samples[1].at) >= rateWindow {
		t.samples = t.samples[1:]
	}
	oldest := t.samples[0]
	if !now.After(oldest.at) {
		return 0
	}
	return float64(t.done-oldest.done) / now.Sub(oldest.at).Seconds()
}

func (t *task) amount(n int64) string {
	if t.unit == progress.Bytes {
		return render.Bytes(n)
	}
	return render.Number(n)
}
