package kube

import (
	"context"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
)

// ErrUnreachable means that the API server itself does not answer, so a run cannot go on.
var ErrUnreachable = errors.New("cannot reach the cluster")

// clockSlack is how far the server's clock may lag behind ours when a
// creationTimestamp is compared with the start of a request.
const clockSlack = 5 * time.Second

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

// Create adds an object to a collection. If a response is lost and the retry finds
// that the first attempt created the object, Create returns that object.
func (c *Cluster) Create(ctx context.Context, collection string, body []byte, opts WriteOptions) (Object, error) {
	began := time.Now()
	var answer []byte
	uncertain, err := c.withRetries(ctx, func() (err error) {
		answer, err = c.sendOnce(ctx, opts.apply(c.raw.Post().AbsPath(collection).SetHeader("Content-Type", runtime.ContentTypeJSON).Body(body)))
		return err
	})
	if err == nil {
		return ParseObject(string(answer)), nil
	}
	// A repeated Service is rejected as Invalid, not AlreadyExists: its port or address is checked before its name.
	if uncertain && !opts.DryRun && (apierrors.IsAlreadyExists(err) || apierrors.IsInvalid(err)) {
		if sent := ParseObject(string(body)); ValidName(sent.Name) {
			if found, getErr := c.Get(ctx, collection+"/"+sent.Name); getErr == nil && createdByRequest(found, sent, began) {
				return found, nil
			}
		}
	}
	return Object{}, err
}

// createdByRequest reports whether found was created by our request, rather than being an older object of the same name.
func createdByRequest(found, sent Object, began time.Time) bool {
	return createdSince(found, began) && labels.SelectorFromValidatedSet(sent.Labels()).Matches(labels.Set(found.Labels()))
}

func createdSince(found Object, began time.Time) bool {
	return !found.Meta("creationTimestamp").Time().Before(began.Add(-clockSlack))
}

// Delete asks for an object to be removed. It succeeds if the object does not exist.
func (c *Cluster) Delete(ctx context.Context, path string) error {
	_, err := c.send(ctx, func() *rest.Request { return c.raw.Delete().AbsPath(path) })
	return IgnoreNotFound(err)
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

// Fatal reports whether err would also fail every further request, rather than concerning one object.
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
		return context.Cause(ctx)
	}
}
