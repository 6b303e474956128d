package store

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// retryPolicy says how long failures are put up with.
type retryPolicy struct {
	// first applies until the store has answered once, when a failure is more likely a mistake than a fault.
	first time.Duration
	// later outlasts an outage.
	later time.Duration
}

var defaultRetryPolicy = retryPolicy{first: 10 * time.Second, later: 5 * time.Minute}

// Until the store has answered once, a request gets firstTries, or connectTries if no connection is made.
// A server that accepts one and then fails is more likely in trouble than mistyped.
const firstTries, connectTries = 5, 3

// retrying is the only layer that retries: that of each SDK is turned off.
type retrying struct {
	Root

	policy   retryPolicy
	answered atomic.Bool
}

func retry[T any](ctx context.Context, r *retrying, call func(context.Context) (T, error), rechecks ...Recheck) (T, error) {
	pauses := backoff.NewExponentialBackOff()
	pauses.InitialInterval, pauses.Multiplier, pauses.MaxInterval = 100*time.Millisecond, 2, 10*time.Second
	tries, tried := 0, 0
	if !r.answered.Load() {
		tries = firstTries
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, r.policy.first, errNoAnswer)
		defer cancel()
	}
	var failingSince time.Time
	result, err := backoff.Retry(ctx, func() (none T, _ error) {
		for _, recheck := range rechecks {
			if failingSince.IsZero() {
				break
			}
			if err := recheck(); err != nil {
				return none, backoff.Permanent(Permanent(err))
			}
		}
		result, err := call(ctx)
		if err == nil || errors.Is(err, ErrNotFound) {
			r.answered.Store(true)
		}
		if failingSince.IsZero() {
			failingSince = time.Now() // A slow upload has not been failing since it began.
		}
		tried++
		mistyped := tries > 0 && tried >= connectTries && madeNoConnection(err)
		if err != nil && (IsPermanent(err) || mistyped || time.Since(failingSince) > r.policy.later) {
			err = backoff.Permanent(err)
		}
		return result, err
	}, backoff.WithBackOff(pauses), backoff.WithMaxTries(uint(tries)), backoff.WithMaxElapsedTime(0))
	if err != nil && ctx.Err() != nil {
		if err = context.Cause(ctx); errors.Is(err, errNoAnswer) {
			err = fmt.Errorf("%w in %s", err, r.policy.first)
		}
	}
	return result, err
}

func madeNoConnection(err error) bool {
	failed, ok := errors.AsType[*net.OpError](err)
	return ok && (failed.Op == "dial" || failed.Op == "proxyconnect")
}

var errNoAnswer = errors.New("cannot reach the store: no answer")

func (r *retrying) Get(ctx context.Context, id string, offset, length int64, buf []byte) ([]byte, error) {
	return retry(ctx, r, func(ctx context.Context) ([]byte, error) { return r.Root.Get(ctx, id, offset, length, buf) })
}

func (r *retrying) Put(ctx context.Context, id string, data Data, rechecks ...Recheck) error {
	_, err := retry(ctx, r, func(ctx context.Context) (struct{}, error) { return struct{}{}, r.Root.Put(ctx, id, data) }, rechecks...)
	return err
}

func (r *retrying) List(ctx context.Context, prefix string) ([]Blob, error) {
	return retry(ctx, r, func(ctx context.Context) ([]Blob, error) { return r.Root.List(ctx, prefix) })
}

func (r *retrying) Delete(ctx context.Context, id string, rechecks ...Recheck) error {
	_, err := retry(ctx, r, func(ctx context.Context) (struct{}, error) { return struct{}{}, r.Root.Delete(ctx, id) }, rechecks...)
	return err
}

func (r *retrying) Occupant(ctx context.Context) (string, error) {
	return retry(ctx, r, r.Root.Occupant)
}
