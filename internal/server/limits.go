package server

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"
	"k8s.io/utils/lru"

	"cofferdam.dev/cofferdam/internal/controller/shared"
)

const (
	// requestRate and requestBurst are for each user.
	requestRate  = 50
	requestBurst = 200
	// tenantSlots and adminSlots are how many requests of a namespace are served at once. As many again may read open volumes.
	tenantSlots = 8
	adminSlots  = 64
	slotWait    = 5 * time.Second
	// strangerSlots bounds what callers who are not known yet have the server ask of the cluster.
	strangerSlots = 16
	// remembered is how many users, namespaces and sessions are kept. One that drops out starts afresh.
	remembered = 10_000
)

var errBusy = errors.New("the server is busy")

// limits keep one user or namespace from taking what the others need.
type limits struct {
	home      string
	strangers *semaphore.Weighted

	mu           sync.Mutex
	rates, slots *lru.Cache
}

func newLimits(home string) *limits {
	return &limits{home: home, strangers: semaphore.NewWeighted(strangerSlots), rates: lru.New(remembered), slots: lru.New(remembered)}
}

func remember[K comparable, V any](l *limits, known *lru.Cache, key K, fresh V) V {
	l.mu.Lock()
	defer l.mu.Unlock()
	if found, has := known.Get(key); has {
		return found.(V)
	}
	known.Add(key, fresh)
	return fresh
}

func (l *limits) allow(user string) bool {
	return remember(l, l.rates, user, rate.NewLimiter(requestRate, requestBurst)).Allow()
}

// enter keeps the reads of a volume apart, or the requests that hold volumes open could leave no room for them.
func (l *limits) enter(ctx context.Context, namespace string, ofVolume bool) (leave func(), _ error) {
	type queue struct {
		namespace string
		ofVolume  bool
	}
	most := int64(tenantSlots)
	if namespace == l.home {
		most = adminSlots
	}
	slots := remember(l, l.slots, queue{namespace, ofVolume}, semaphore.NewWeighted(most))
	if !ofVolume { // Those of a volume are short, and come from a request that is already being served.
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, slotWait)
		defer cancel()
	}
	if slots.Acquire(ctx, 1) != nil {
		return nil, fmt.Errorf("%w: namespace %s may have %d requests at once", errBusy, namespace, most)
	}
	return func() { slots.Release(1) }, nil
}

// asStranger queues rather than refuses, so that a flood of bad credentials locks nobody out.
func (l *limits) asStranger(ctx context.Context, ask func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, shared.RequestTimeout)
	defer cancel()
	if l.strangers.Acquire(ctx, 1) != nil {
		return errBusy
	}
	defer l.strangers.Release(1)
	return ask(ctx)
}
