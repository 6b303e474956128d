package mover

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"cofferdam.dev/cofferdam/internal/data/mover/agent"
	"cofferdam.dev/cofferdam/internal/kube"
)

// stallTimeout is how long a mover may show no sign of work.
const stallTimeout = 30 * time.Minute

var errStalled = errors.New("the mover has stopped making progress")

// progressMark is the furthest that a mover has been seen to get. A log that is read again adds nothing to it.
type progressMark struct{ bytes, pulse atomic.Int64 }

// note must not be called concurrently.
func (h *progressMark) note(event agent.Event) {
	h.bytes.Store(max(h.bytes.Load(), event.Done))
	h.pulse.Store(max(h.pulse.Load(), event.Pulse))
}

// stalls returns true once the mover has made no progress for as long as grace, and false when ctx ends.
func (h *progressMark) stalls(ctx context.Context, grace time.Duration) bool {
	// Counting looks, and not time, spares the mover of a run that was itself suspended.
	const looks = 30
	for still, last := 0, int64(0); still < looks; still++ {
		if kube.Sleep(ctx, grace/looks) != nil {
			return false
		}
		if now := h.bytes.Load() + h.pulse.Load(); now != last {
			still, last = -1, now
		}
	}
	return true
}
