// Package meter shows progress and notices: bars on a terminal, plain lines elsewhere.
package meter

import (
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"cofferdam.dev/cofferdam/internal/cli/render"
	"cofferdam.dev/cofferdam/internal/progress"
)

// plainInterval is how often a log gets a line for each running task.
const plainInterval = 10 * time.Second

// Meter is a progress.Reporter that owns standard error. It is safe for concurrent use.
type Meter struct {
	out      io.Writer
	terminal bool

	mu      sync.Mutex
	running []*task
	bars    *bars
	timer   *time.Timer
}

// New returns a Meter that writes to out.
func New(out io.Writer, terminal bool) *Meter {
	return &Meter{out: out, terminal: terminal}
}

// Start implements progress.Reporter.
func (m *Meter) Start(name string, unit progress.Unit) progress.Task {
	m.mu.Lock()
	defer m.mu.Unlock()
	t := newTask(name, unit, time.Now())
	t.onFinish = m.finished
	m.running = append(m.running, t)
	switch {
	case m.terminal:
		if m.bars == nil {
			m.bars = newBars(m.out)
		}
		m.bars.add(t)
	case m.timer == nil:
		m.timer = time.AfterFunc(plainInterval, m.tick)
	}
	return t
}

// Noticef prints a message above any bars, with control characters escaped.
func (m *Meter) Noticef(format string, args ...any) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.println(render.Block(fmt.Sprintf(format, args...)))
}

// Stop ends the tasks that still run, and returns once the terminal is free for results.
func (m *Meter) Stop() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, t := range m.running {
		t.end(time.Now(), true)
	}
	m.running = nil
	if m.bars != nil {
		m.bars.close()
		m.bars = nil
	}
	if m.timer != nil {
		m.timer.Stop()
		m.timer = nil
	}
}

func (m *Meter) finished(t *task) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.running = slices.DeleteFunc(m.running, func(other *task) bool { return other == t })
	if m.bars != nil {
		m.bars.finish(t)
	} else if !t.failed { // whoever handles the error says what went wrong
		m.printTask(t)
	}
}

func (m *Meter) tick() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.timer == nil {
		return
	}
	for _, t := range m.running {
		m.printTask(t)
	}
	m.timer.Reset(plainInterval)
}

func (m *Meter) printTask(t *task) { m.println(t.name + ": " + t.read(time.Now()).text) }

func (m *Meter) println(text string) {
	out := m.out
	if m.bars != nil {
		// An echoed ^C has moved the cursor, and the bars do not put it back.
		out, text = m.bars.container, "\r"+text
	}
	_, _ = io.WriteString(out, text+"\n") // a run must not fail because nobody reads its progress
}
