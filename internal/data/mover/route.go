package mover

import (
	"context"
	"errors"
	"fmt"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/internal/data/filetree"
	"cofferdam.dev/cofferdam/internal/data/mover/agent"
)

// route is a pod that has a volume mounted, and a view that shows what becomes of it.
type route struct {
	pod  *corev1.Pod
	view *podView
	// yield, if set, returns why the volume must be let go.
	yield func() error
	// vacated says that the pod was a holder, which has been deleted to leave a device to the mover. See errDeviceInUse.
	vacated bool
}

// moveVia runs one mover on a volume of the route's pod.
func (r *Runner) moveVia(ctx context.Context, via route, o order) (filetree.Result, error) {
	if via.vacated {
		return r.moveAfter(ctx, via, o)
	}
	if err := errors.Join(r.confirm(ctx, via.pod), r.checkNode(ctx, o.place.node)); err != nil {
		return filetree.Result{}, err
	}
	o.work.Via = &corev1.ObjectReference{Namespace: via.pod.Namespace, Name: via.pod.Name, UID: via.pod.UID}
	if isHolder(via.pod) {
		o.work.HeldClaim = o.claim.Name
	}
	return r.guard(ctx, via, func(ctx context.Context) (agent.Event, error) { return r.move(ctx, o) })
}

func (r *Runner) moveAfter(ctx context.Context, via route, o order) (filetree.Result, error) {
	if err := r.awaitVacated(ctx, via.pod, o.place.volume); err != nil {
		return filetree.Result{}, err
	}
	o.place.vacated = true
	return r.guard(ctx, via, func(ctx context.Context) (agent.Event, error) { return r.move(ctx, o) })
}

// guard stops a mover if the route's pod goes.
func (r *Runner) guard(ctx context.Context, via route, move func(context.Context) (agent.Event, error)) (filetree.Result, error) {
	guarded, cancel := context.WithCancelCause(ctx)
	var guard sync.WaitGroup
	guard.Go(func() { cancel(via.view.until(guarded, func() (bool, error) { return false, via.check() })) })
	finished, err := move(guarded)
	cancel(nil)
	guard.Wait()

	if via.vacated {
		return finished.Result, err
	}
	// With the pod gone, neither a success nor a failure says anything about the volume.
	if gone := r.confirm(ctx, via.pod); gone != nil && !errors.Is(err, ErrNotEnded) {
		return filetree.Result{}, gone
	}
	return finished.Result, err
}

func (via route) check() error {
	if !via.vacated && !isLive(via.view.current(via.pod)) {
		return podWent(via.pod)
	}
	if via.yield != nil {
		return via.yield()
	}
	return nil
}

// confirm asks the API server, not a cache, whether the very same pod still runs.
func (r *Runner) confirm(ctx context.Context, pod *corev1.Pod) error {
	now, err := r.client.CoreV1().Pods(pod.Namespace).Get(ctx, pod.Name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err), err == nil && (now.UID != pod.UID || !isLive(now)):
		return podWent(pod)
	case err != nil:
		return unlessRefused(fmt.Errorf("check pod %s: %w", pod.Name, err))
	}
	return nil
}

var errPodWent = errors.New("went away while its volume was being copied")

func podWent(pod *corev1.Pod) error { return transientf("pod %s %w", pod.Name, errPodWent) }
