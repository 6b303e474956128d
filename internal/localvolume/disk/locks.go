package disk

import (
	"context"
	"fmt"
	"slices"
	"sync"
)

type key struct {
	shelf shelf
	id    string
}

// locks lets one operation at a time work on a volume, snapshot or group.
type locks struct {
	mu      sync.Mutex
	held    map[key]chan struct{}
	closed  bool
	holders sync.WaitGroup
}

// take waits until it can have all the keys at once, so that no order of keys can deadlock.
func (l *locks) take(ctx context.Context, keys ...key) (unlock func(), err error) {
	for {
		unlock, busy, err := l.try(slices.Clone(keys))
		if busy == nil {
			return unlock, err
		}
		select {
		case <-busy:
		case <-ctx.Done():
			return nil, fmt.Errorf("wait for an earlier operation on %s: %w", keys[0].id, ctx.Err())
		}
	}
}

func (l *locks) try(keys []key) (unlock func(), busy <-chan struct{}, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return nil, nil, fmt.Errorf("the pool is closed: %w", context.Canceled)
	}
	for _, k := range keys {
		if done, found := l.held[k]; found {
			return nil, done, nil
		}
	}
	if l.held == nil {
		l.held = map[key]chan struct{}{}
	}
	done := make(chan struct{})
	for _, k := range keys {
		l.held[k] = done
	}
	l.holders.Add(1)
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		for _, k := range keys {
			delete(l.held, k)
		}
		close(done)
		l.holders.Done()
	}, nil, nil
}

// close refuses new operations and waits for those in progress.
func (l *locks) close() {
	l.mu.Lock()
	l.closed = true
	l.mu.Unlock()
	l.holders.Wait()
}
