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
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
)

// ErrUnreachable means that the API server itself does not answer, so a run cannot go on.
var ErrUnreachable = errors.New("cannot reach the cluster")

const (
	// The server ends ordinary requests after a minute; this only catches a dead connection.
	requestTimeout = 90 * time.Second
	// How long to bear an API server that is restarting, and one that is shedding load.
	outagePatience   = 30 * time.Second
	overloadPatience = 10 * time.Minute
	// An unavailable aggregated API answers at once and every time, so few tries are enough.
	serverErrorTries = 4
)

// WriteOptions apply to a create or a patch.
type WriteOptions struct {
	// Manager is recorded as the owner of the fields that the request sets.
	Manager string
	DryRun  bool
}

// Get reads one object.
func (c *Cluster) Get(ctx context.Context, path string) (Object, error) {
	return c.object(ctx, func() *rest.Request { return c.raw.Get().AbsPath(path) })
}

// Create adds an object to a collection.
func (c *Cluster) Create(ctx context.Context, collection string, body []byte, opts WriteOptions) (Object, error) {
	return c.object(ctx, func() *rest.Request {
		return opts.apply(c.raw.Post().AbsPath(collection).SetHeader("Content-Type", runtime.ContentTypeJSON).Body(body))
	})
}

// Patch changes one object, or a subresource of it.
func (c *Cluster) Patch(ctx context.Context, path string, kind types.PatchType, body []byte, opts WriteOptions) (Object, error) {
	return c.object(ctx, func() *rest.Request { return opts.apply(c.raw.Patch(kind).AbsPath(path).Body(body)) })
}

func (o WriteOptions) apply(request *rest.Request) *rest.Request {
	if o.DryRun {
		request.Param("dryRun", "All")
	}
	return request.Param("fieldManager", o.Manager)
}

func (c *Cluster) object(ctx context.Context, build func() *rest.Request) (Object, error) {
	body, err := c.send(ctx, build)
	if err != nil {
		return Object{}, err
	}
	return ParseObject(string(body)), nil
}

// send makes a request, and makes it again after faults that pass.
func (c *Cluster) send(ctx context.Context, build func() *rest.Request) ([]byte, error) {
	var firstFault time.Time
	for try := 1; ; try++ {
		body, err := c.sendOnce(ctx, build())
		if err == nil {
			return body, nil
		}
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		if try == 1 {
			firstFault = time.Now()
		}
		delay := min(100*time.Millisecond<<min(try-1, 5), 2*time.Second)
		var status apierrors.APIStatus
		switch {
		case !errors.As(err, &status):
			if time.Since(firstFault) > outagePatience {
				return nil, c.unreachable(err)
			}
		case apierrors.IsTooManyRequests(err) && time.Since(firstFault) < overloadPatience:
			if seconds, ok := apierrors.SuggestsClientDelay(err); ok {
				delay = time.Duration(seconds) * time.Second
			}
		case !isPassing(status) || try >= serverErrorTries:
			return nil, err
		}
		if err := Sleep(ctx, delay); err != nil {
			return nil, err
		}
	}
}

func (c *Cluster) sendOnce(ctx context.Context, request *rest.Request) ([]byte, error) {
	release, err := c.throttle.acquire(ctx)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	result := request.SetHeader("Accept", runtime.ContentTypeJSON).MaxRetries(0).Do(ctx)
	err = result.Error()
	release(apierrors.IsTooManyRequests(err))
	if err != nil {
		return nil, err
	}
	return result.Raw()
}

func isPassing(err apierrors.APIStatus) bool {
	status := err.Status()
	switch status.Code {
	case http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		return true
	case http.StatusInternalServerError:
		return !strings.Contains(status.Message, "webhook") // callers know whether a backend is on its way
	}
	return false
}

func (c *Cluster) unreachable(cause error) error {
	return fmt.Errorf("%w at %s: %w", ErrUnreachable, c.REST.Host, cause)
}

// Fatal reports whether err dooms every further request, rather than concerning one object.
func Fatal(ctx context.Context, err error) bool {
	return err != nil && (ctx.Err() != nil || errors.Is(err, ErrUnreachable) || apierrors.IsUnauthorized(err))
}

// Sleep waits, unless ctx ends first.
func Sleep(ctx context.Context, duration time.Duration) error {
	timer := time.NewTimer(duration)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
