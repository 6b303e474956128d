package mover

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"

	"cofferdam.dev/cofferdam/internal/mover/agent"
	"cofferdam.dev/cofferdam/internal/mover/mark"
)

const (
	renewInterval = 2 * time.Second
	// leaseDuration is the silence after which a run of the same name takes over.
	leaseDuration = 10 * time.Second
	// heartbeatInterval is how often the expiry of movers and holders is put off.
	heartbeatInterval = 2 * time.Minute
)

// lease shows other runs that this one is alive, and where it has holders.
type lease struct {
	client coordinationclient.LeaseInterface
	meta   metav1.ObjectMeta
	// skew is the API server's clock less ours, to the second.
	skew time.Duration

	mu       sync.Mutex
	holders  map[string]int // by namespace
	reserved []string
	closed   bool
}

func leaseName(runner string) string { return "cofferdam-run-" + runner }

func (r *Runner) leases() coordinationclient.LeaseInterface {
	return r.client.CoordinationV1().Leases(r.config.Namespace)
}

func (r *Runner) takeLease(ctx context.Context) (*lease, error) {
	l := &lease{
		client:  r.leases(),
		meta:    r.meta(r.config.Namespace, leaseName(r.id), mark.Lease),
		holders: map[string]int{},
	}
	ctx, cancel := detached(ctx, requestTimeout)
	defer cancel()
	created, err := l.client.Create(ctx, l.object(), metav1.CreateOptions{})
	if err != nil {
		return nil, fmt.Errorf("make the run's Lease: %w", err)
	}
	l.skew = time.Until(created.CreationTimestamp.Time)
	return l, nil
}

// now is the time by the API server's clock, which every run can agree on.
func (l *lease) now() time.Time { return time.Now().Add(l.skew) }

func (l *lease) object() *coordinationv1.Lease {
	object := &coordinationv1.Lease{ObjectMeta: *l.meta.DeepCopy(), Spec: coordinationv1.LeaseSpec{
		HolderIdentity:       new(l.meta.Labels[mark.Runner]),
		LeaseDurationSeconds: new(int32(leaseDuration.Seconds())),
		RenewTime:            new(metav1.NewMicroTime(l.now())),
	}}
	object.Annotations[mark.HolderNamespaces] = strings.Join(slices.Sorted(maps.Keys(l.holders)), ",")
	object.Annotations[mark.ReservedNamespaces] = strings.Join(l.reserved, ",")
	return object
}

// write stores the Lease, anew if a run that took this one for dead removed it. The caller
// holds l.mu.
func (l *lease) write(ctx context.Context) error {
	if l.closed {
		return errors.New("the run is over")
	}
	ctx, cancel := detached(ctx, leaseDuration)
	defer cancel()
	object := l.object()
	patch, err := json.Marshal(object)
	if err != nil {
		return err
	}
	_, err = l.client.Patch(ctx, object.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	if apierrors.IsNotFound(err) {
		_, err = l.client.Create(ctx, object, metav1.CreateOptions{})
	}
	return err
}

func (l *lease) renew(ctx context.Context) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.write(ctx)
}

func (l *lease) reserve(ctx context.Context, namespaces []string) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.reserved = append(l.reserved, namespaces...)
	return l.write(ctx)
}

// addHolder records the namespace of a holder that is about to be made.
func (l *lease) addHolder(ctx context.Context, namespace string) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.holders[namespace]++; l.holders[namespace] > 1 {
		return nil
	}
	if err := l.write(ctx); err != nil {
		delete(l.holders, namespace)
		return fmt.Errorf("renew the run's Lease: %w", err)
	}
	return nil
}

// dropHolder is called once a holder is known to be gone.
func (l *lease) dropHolder(namespace string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.holders[namespace]--; l.holders[namespace] <= 0 {
		delete(l.holders, namespace)
	}
}

func (l *lease) holderNamespaces() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Collect(maps.Keys(l.holders))
}

// close ends renewal, and returns the namespaces that may still have holders.
func (l *lease) close() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
	return slices.Collect(maps.Keys(l.holders))
}

func (r *Runner) keepAlive(ctx context.Context) {
	lastBeat := time.Now()
	for sleep(ctx, renewInterval) == nil {
		err := r.lease.renew(ctx)
		if err == nil && time.Since(lastBeat) >= heartbeatInterval {
			lastBeat, err = time.Now(), r.putOffExpiry(ctx)
		}
		if err != nil && ctx.Err() == nil {
			r.log().Debug("cannot show that the run is alive", "cause", err.Error())
		}
	}
}

// putOffExpiry gives this run's movers and holders their full patience again.
func (r *Runner) putOffExpiry(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	jobs, err := r.jobs().List(ctx, ofRunner(r.id))
	if err != nil {
		return err
	}
	var errs []error
	for i := range jobs.Items {
		errs = append(errs, r.extendDeadline(ctx, &jobs.Items[i]))
	}
	beat := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}}}`, mark.Heartbeat, r.lease.now().UTC().Format(time.RFC3339))
	for _, namespace := range r.lease.holderNamespaces() {
		pods := r.client.CoreV1().Pods(namespace)
		holders, err := pods.List(ctx, holdersOf(r.id))
		if err != nil {
			errs = append(errs, err)
			continue
		}
		for i := range holders.Items {
			_, err := pods.Patch(ctx, holders.Items[i].Name, types.MergePatchType, beat, metav1.PatchOptions{})
			errs = append(errs, ignoreNotFound(err))
		}
	}
	return errors.Join(errs...)
}

func (r *Runner) extendDeadline(ctx context.Context, job *batchv1.Job) error {
	deadline := r.lease.now().Sub(job.CreationTimestamp.Time) + agent.MoverPatience
	patch := fmt.Appendf(nil, `{"spec":{"activeDeadlineSeconds":%d}}`, int64(deadline.Seconds()))
	_, err := r.jobs().Patch(ctx, job.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	return ignoreNotFound(err)
}
