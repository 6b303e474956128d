package mover

import (
	"context"
	"errors"
	"fmt"
	"sync"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"cofferdam.dev/cofferdam/internal/filetree"
	"cofferdam.dev/cofferdam/internal/mover/agent"
	"cofferdam.dev/cofferdam/internal/progress"
)

// route is a pod that has a volume mounted, and a view that shows what becomes of it.
type route struct {
	pod  *corev1.Pod
	view *podView
	// yield, if set, returns why the volume must be let go.
	yield func() error
}

// moveVia runs one mover on the volume of a route, and stops it if the route's pod goes.
func (r *Runner) moveVia(ctx context.Context, via route, volume *corev1.PersistentVolume, o order) (filetree.Result, error) {
	var err error
	if o.place, err = placeOf(r.config.KubeletDir, via.pod, volume); err != nil {
		return filetree.Result{}, err
	}
	if err := errors.Join(r.confirm(ctx, via.pod), r.checkNode(ctx, o.place.node)); err != nil {
		return filetree.Result{}, err
	}
	guarded, cancel := context.WithCancelCause(ctx)
	var guard sync.WaitGroup
	guard.Go(func() { cancel(via.view.until(guarded, func() (bool, error) { return false, via.check() })) })
	finished, err := r.move(guarded, o)
	cancel(nil)
	guard.Wait()

	// With the pod gone, neither a success nor a failure says anything about the volume.
	if gone := r.confirm(ctx, via.pod); gone != nil && !errors.Is(err, ErrNotEnded) {
		return filetree.Result{}, gone
	}
	return finished.Result, err
}

func (via route) check() error {
	if !isLive(via.view.current(via.pod)) {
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
	case apierrors.IsForbidden(err):
		return fmt.Errorf("check pod %s: %w", pod.Name, err)
	case err != nil:
		return transientf("check pod %s: %w", pod.Name, err)
	}
	return nil
}

var (
	errPodWent = errors.New("went away while its volume was being copied")
	// ErrNotEnded in an Outcome means that nothing else may use the volume yet.
	ErrNotEnded = errors.New("its mover may still be running")
)

func podWent(pod *corev1.Pod) error { return transientf("pod %s %w", pod.Name, errPodWent) }

// move runs one mover to its end, and returns its last event. When it returns, that mover
// has stopped touching the volume, unless the error is ErrNotEnded.
func (r *Runner) move(ctx context.Context, o order) (agent.Event, error) {
	job, err := r.book(ctx, o)
	if err != nil {
		return agent.Event{}, err
	}
	finished, err := r.supervise(ctx, job, o)
	if err == nil {
		// A mover reports last of all, so nothing has to wait for its pod to go.
		r.removals.Go(func() {
			_ = r.removeJob(ctx, job.Name) // Close tries again, and reports
			r.bookings.freed.fire()
		})
		return finished, nil
	}
	defer r.bookings.freed.fire()
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	if removeErr := r.removeJob(ctx, job.Name); removeErr != nil {
		// The first cause is kept as text only, so that it cannot ask for another attempt.
		return agent.Event{}, fmt.Errorf("%s; %w: %w", err.Error(), ErrNotEnded, removeErr)
	}
	return agent.Event{}, err
}

func (r *Runner) supervise(ctx context.Context, job *batchv1.Job, o order) (finished agent.Event, err error) {
	if err := r.launch(ctx, job, o); err != nil {
		return finished, err
	}
	pod, err := r.awaitMover(ctx, job, o)
	if err != nil {
		return finished, err
	}
	r.log().Debug("mover started", "job", job.Name, "node", pod.Spec.NodeName, "claim", o.claimName())
	var task progress.Task = progress.Discard{}
	if o.movesData() {
		task = r.config.Progress.Start(o.claimName(), progress.Bytes)
	}
	if finished, err = r.follow(ctx, pod, o, task); err == nil {
		task.Update(finished.Result.Bytes, finished.Result.Bytes)
	}
	task.Finish(err)
	return finished, err
}

// launch gives a suspended Job its Secret, and lets it start.
func (r *Runner) launch(ctx context.Context, job *batchv1.Job, o order) error {
	secret, err := r.newSecret(job, o)
	if err != nil {
		return err
	}
	creating, cancel := detached(ctx, requestTimeout)
	defer cancel()
	if _, err := r.client.CoreV1().Secrets(job.Namespace).Create(creating, secret, metav1.CreateOptions{}); err != nil {
		return setupf("the cluster refused the mover's Secret: %w", err)
	}
	if _, err := r.jobs().Patch(ctx, job.Name, types.MergePatchType, []byte(`{"spec":{"suspend":false}}`), metav1.PatchOptions{}); err != nil {
		return transientf("start mover %s: %w", job.Name, err)
	}
	return nil
}
