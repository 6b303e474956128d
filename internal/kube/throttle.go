package kube

import (
	"context"
	"sync"
)

// throttle bounds the requests in flight. The bound halves when the server's priority and
// fairness rejects a request, and creeps back while it does not.
type throttle struct {
	mu       sync.Mutex
	ceiling  float64
	limit    float64
	inFlight int
	// epoch counts cuts, so that one burst of rejections causes one cut.
	epoch   int
	waiting []chan struct{}
}

func newThrottle(ceiling int) *throttle {
	return &throttle{ceiling: float64(ceiling), limit: float64(ceiling)}
}

// acquire waits for a slot. The caller gives it back by saying whether it was rejected.
func (t *throttle) acquire(ctx context.Context) (release func(rejected bool), err error) {
	t.mu.Lock()
	for t.inFlight >= int(t.limit) {
		freed := make(chan struct{})
		t.waiting = append(t.waiting, freed)
		t.mu.Unlock()
		select {
		case <-freed:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		t.mu.Lock()
	}
	t.inFlight++
	epoch := t.epoch
	t.mu.Unlock()
	return func(rejected bool) { t.release(epoch, rejected) }, nil
}

func (t *throttle) release(epoch int, rejected bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.inFlight--
	switch {
	case !rejected:
		t.limit = min(t.ceiling, t.limit+1/t.limit)
	case epoch == t.epoch:
		t.limit = max(1, t.limit/2)
		t.epoch++
	}
	for _, freed := range t.waiting {
		close(freed)
	}
	t.waiting = nil
}
