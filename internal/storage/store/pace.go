package store

import (
	"context"

	"golang.org/x/time/rate"
)

// pacer holds bytes to a rate. Its zero value does not.
type pacer struct{ limiter *rate.Limiter }

func newPacer(bytesPerSecond int64) pacer {
	if bytesPerSecond <= 0 {
		return pacer{}
	}
	return pacer{rate.NewLimiter(rate.Limit(bytesPerSecond), int(min(bytesPerSecond/10+1, 1<<20)))}
}

// step returns how many of n bytes may move at once.
func (p pacer) step(n int) int {
	if p.limiter == nil {
		return n
	}
	return min(n, p.limiter.Burst())
}

func (p pacer) wait(ctx context.Context, n int) error {
	for ; p.limiter != nil && n > 0; n -= p.step(n) {
		if err := p.limiter.WaitN(ctx, p.step(n)); err != nil {
			return Permanent(err)
		}
	}
	return nil
}

// Pace limits a store to an average of bytesPerSecond each way, a blob at a time. Zero is unlimited.
// Buckets need no such wrapper: their connections are paced.
func Pace(s Store, bytesPerSecond int64) Store {
	return paced{s, newPacer(bytesPerSecond), newPacer(bytesPerSecond)}
}

type paced struct {
	Store

	up, down pacer
}

func (p paced) Get(ctx context.Context, id string, offset, length int64, buf []byte) ([]byte, error) {
	data, err := p.Store.Get(ctx, id, offset, length, buf)
	if err != nil {
		return nil, err
	}
	return data, p.down.wait(ctx, len(data))
}

func (p paced) Put(ctx context.Context, id string, data Data, rechecks ...Recheck) error {
	if err := p.up.wait(ctx, data.Length()); err != nil {
		return err
	}
	return p.Store.Put(ctx, id, data, rechecks...)
}

type pacedRoot struct {
	Store

	root Root
}

func (p pacedRoot) Occupant(ctx context.Context) (string, error) { return p.root.Occupant(ctx) }
