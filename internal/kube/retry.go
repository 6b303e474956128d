package kube

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
)

const (
	// The server ends ordinary requests after a minute; this only catches a dead connection.
	requestTimeout = 90 * time.Second
	// How long to keep retrying a server that has never answered, one that is restarting, and one that is shedding load.
	firstContactTimeout = 30 * time.Second
	outageTimeout       = 3 * time.Minute
	overloadTimeout     = 10 * time.Minute
	// serverErrorTries limits the attempts at a request that gets a 5xx from a healthy server. It
	// is low because an unavailable aggregated API fails at once and every time.
	serverErrorTries = 4
)

// send makes a request, and retries it after transient errors.
func (c *Cluster) send(ctx context.Context, build func() *rest.Request) (body []byte, err error) {
	_, err = c.withRetries(ctx, func() (err error) {
		body, err = c.sendOnce(ctx, build())
		return err
	})
	return body, err
}

// withRetries calls try until it succeeds, fails permanently or runs out of retries. uncertain
// says that an attempt before the last may have taken effect on the server.
func (c *Cluster) withRetries(ctx context.Context, try func() error) (uncertain bool, err error) {
	var faults retryState
	for {
		if err = try(); err == nil {
			c.answered.Store(true)
			return uncertain, nil
		}
		if ctx.Err() != nil {
			return uncertain, ctx.Err()
		}
		delay, final := c.nextRetry(ctx, &faults, err)
		if final == nil {
			final = Sleep(ctx, delay)
		}
		if final != nil {
			return uncertain, final
		}
		uncertain = uncertain || !apierrors.IsTooManyRequests(err)
	}
}

// retryState records the failed attempts of one request.
type retryState struct {
	first time.Time
	count int
	// refusals counts server errors that concerned this request and not the whole server.
	refusals int
}

// nextRetry returns how long to wait before the next try, or the error to give up with.
func (c *Cluster) nextRetry(ctx context.Context, f *retryState, err error) (time.Duration, error) {
	if f.count++; f.count == 1 {
		f.first = time.Now()
	}
	delay, waited := min(100*time.Millisecond<<min(f.count-1, 5), 2*time.Second), time.Since(f.first)
	var status apierrors.APIStatus
	switch {
	case !errors.As(err, &status):
		if waited > outageTimeout || (waited > firstContactTimeout && !c.answered.Load()) {
			return 0, c.unreachable(err)
		}
	case apierrors.IsTooManyRequests(err) && waited < overloadTimeout:
		if seconds, ok := apierrors.SuggestsClientDelay(err); ok {
			delay = time.Duration(seconds) * time.Second
		}
	case !isTransient(status):
		return 0, err
	case f.count > 1 && c.answered.Load() && c.isDown(ctx):
		if waited > outageTimeout {
			return 0, c.unreachable(err)
		}
	default:
		if f.refusals++; f.refusals >= serverErrorTries {
			return 0, err
		}
	}
	return delay, nil
}

// isDown reports whether the whole API server is failing. It reads the default namespace, which every cluster
// has and which needs etcd. A permanent error, such as Forbidden, shows that the server is up.
func (c *Cluster) isDown(ctx context.Context) bool {
	_, err := c.sendOnce(ctx, c.raw.Get().AbsPath(NamespacesPath+"/default"))
	var status apierrors.APIStatus
	return err != nil && (!errors.As(err, &status) || isTransient(status))
}

func (c *Cluster) sendOnce(ctx context.Context, request *rest.Request) (body []byte, err error) {
	err = c.attempt(ctx, request, func(ctx context.Context) error {
		result := request.Do(ctx)
		body, _ = result.Raw() // Error has the server's own words
		return result.Error()
	})
	return body, err
}

// attempt has send make a request once, when the throttle lets it.
func (c *Cluster) attempt(ctx context.Context, request *rest.Request, send func(context.Context) error) error {
	release, err := c.throttle.acquire(ctx)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(withoutTransportRetry(ctx), requestTimeout)
	defer cancel()
	request.SetHeader("Accept", runtime.ContentTypeJSON).MaxRetries(0)
	err = send(ctx)
	release(apierrors.IsTooManyRequests(err))
	return err
}

func isTransient(err apierrors.APIStatus) bool {
	status := err.Status()
	switch status.Code {
	case http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		return true
	case http.StatusInternalServerError:
		return !strings.Contains(status.Message, "webhook") // only the caller knows whether a webhook is still starting
	}
	return false
}

func (c *Cluster) unreachable(cause error) error {
	return fmt.Errorf("%w at %s: %w", ErrUnreachable, c.REST.Host, cause)
}
