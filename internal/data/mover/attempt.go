package mover

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"cofferdam.dev/cofferdam/internal/data/mover/agent"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/progress"
)

var (
	// ErrNotEnded in an Outcome means that nothing else may use the volume yet.
	ErrNotEnded = errors.New("its mover may still be running")
	errTooSlow  = errors.New("the transfer took longer than the item operation timeout")
)

// move runs one mover to its end, and returns its last event. When it returns, that mover
// has stopped touching the volume, unless the error is ErrNotEnded.
func (r *Runner) move(ctx context.Context, o order) (agent.Event, error) {
	if o.store != nil {
		o.account, o.work.Relayed = o.store.account.Load(), o.store.relayed()
	}
	for {
		o.confinement = r.confine(ctx, o)
		finished, err := r.moveConfined(ctx, o)
		if !errors.As(err, &refusedError{}) || !r.confineFurther(o) {
			return finished, err
		}
		r.log().Info("trying a mover with fewer privileges", "volume", o.work.Label, "cause", err.Error())
	}
}

func (r *Runner) moveConfined(ctx context.Context, o order) (agent.Event, error) {
	for _, at := range o.places() {
		if err := at.checkReach(); err != nil && o.confinement.NoHostPaths {
			return agent.Event{}, err
		}
	}
	o.work.Vacated = o.place.vacated
	job, err := r.book(ctx, o, r.bookingFor(o))
	if err != nil {
		return agent.Event{}, err
	}
	c, launched := &control{Runner: r, job: job}, time.Now()
	if err := c.launch(ctx, o); err != nil {
		return agent.Event{}, c.abort(ctx, err)
	}
	finished, err := c.finish(ctx, o)
	return finished, onNode(c.pod, r.judgeAccess(ctx, o, launched, err))
}

// launch gives a suspended Job its Secret and its aliases, and lets it start.
func (c *control) launch(ctx context.Context, o order) error {
	secret, err := c.newSecret(ctx, c.job, o)
	if err != nil {
		return err
	}
	creating, cancel := detached(ctx, requestTimeout)
	defer cancel()
	if _, err := c.client.CoreV1().Secrets(secret.Namespace).Create(creating, secret, metav1.CreateOptions{}); err != nil {
		return unlessRefused(setupf("the cluster refused the mover's Secret: %w", err))
	}
	if err := c.createAliases(creating, c.job, o, metav1.CreateOptions{}); err != nil {
		return err
	}
	if _, err := c.jobs().Patch(ctx, c.job.Name, types.MergePatchType, kube.MergePatch(false, "spec", "suspend"), metav1.PatchOptions{}); err != nil {
		return transientf("start mover %s: %w", c.job.Name, err)
	}
	return nil
}

// finish follows a mover that was launched to its end, and removes it.
func (c *control) finish(ctx context.Context, o order) (agent.Event, error) {
	finished, err := c.supervise(ctx, o)
	if err != nil {
		return finished, c.abort(ctx, err) // a restore that failed may have changed files
	}
	// A mover reports last of all, so nothing has to wait for its pod to go, unless it must have a device to itself.
	if o.work.Vacated {
		c.retire(ctx)
		c.awaitDetached(ctx, c.job.Name)
	} else {
		c.removals.Go(func() { c.retire(ctx) })
	}
	return finished, nil
}

func (c *control) supervise(ctx context.Context, o order) (finished agent.Event, err error) {
	if err := c.awaitStart(ctx, o); err != nil {
		return finished, err
	}
	c.log().Debug("mover started", "job", c.job.Name, "node", c.pod.Spec.NodeName, "volume", o.work.Label)
	var task progress.Task = progress.Discard{}
	if o.movesData() {
		c.bookNode(ctx)
		task = c.config.Progress.Start(o.work.Label, progress.Bytes)
		if limit := c.config.DataPath.ItemOperationTimeout; limit != nil && limit.Duration > 0 {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeoutCause(ctx, limit.Duration-c.runningFor(c.pod), fmt.Errorf("%w of %s", errTooSlow, limit.Duration))
			defer cancel()
		}
	}
	if finished, err = c.follow(ctx, o, task); err == nil {
		bytes := finished.Result.Bytes
		for _, result := range finished.Batch {
			bytes += result.Bytes
		}
		task.Update(bytes, bytes)
	}
	task.Finish(err)
	return finished, err
}

// runningFor is how long a mover has been at work, which for an inherited one may be long. One
// that has ended has met any deadline.
func (r *Runner) runningFor(pod *corev1.Pod) time.Duration {
	for _, status := range pod.Status.ContainerStatuses {
		if running := status.State.Running; status.Name == moverContainer && running != nil {
			return max(0, r.lease.Now().Sub(running.StartedAt.Time)-time.Second) // both are to the second
		}
	}
	return 0
}

// abort removes a mover that will give no result, and returns why.
func (c *control) abort(ctx context.Context, cause error) error {
	defer c.scheduler.freed.fire()
	if ctx.Err() != nil {
		cause = context.Cause(ctx)
	}
	return notEnded(cause, c.removeJob(ctx, c.job.Name, c.pod))
}

// notEnded returns the cause of a mover's end, unless its removal failed.
func notEnded(cause, removal error) error {
	if removal == nil {
		return cause
	}
	// The cause is kept as text only, so that it cannot ask for another attempt.
	return fmt.Errorf("%s; %w: %w", cause.Error(), ErrNotEnded, removal)
}

// retire removes a mover that has given its result. Close tries again, and reports.
func (c *control) retire(ctx context.Context) {
	waiting, cancel := detached(ctx, moverGrace)
	defer cancel()
	// With the pod at its end the booking can go at once, without the garbage collector.
	if c.movers.until(waiting, func() (bool, error) { return hasEnded(c.movers.current(c.pod)), nil }) == nil && c.lease.Held().Err() == nil {
		_ = c.jobs().Delete(waiting, c.job.Name, metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)})
		c.scheduler.freed.fire()
	}
	_ = c.removeJob(ctx, c.job.Name, c.pod)
	c.scheduler.freed.fire()
}
