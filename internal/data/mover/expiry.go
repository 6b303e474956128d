package mover

import (
	"context"
	"errors"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"cofferdam.dev/cofferdam/internal/data/mover/agent"
	"cofferdam.dev/cofferdam/internal/data/mover/mark"
	"cofferdam.dev/cofferdam/internal/kube"
)

const (
	// heartbeatInterval is how often the expiry of movers and holders is put off.
	heartbeatInterval = 2 * time.Minute
	heartbeatRetry    = 10 * time.Second
)

// keepPodsAlive extends the expiry of the run's pods, first after delay, until ctx ends.
func (r *Runner) keepPodsAlive(ctx context.Context, delay time.Duration) {
	for kube.Sleep(ctx, delay) == nil {
		delay = heartbeatInterval
		if err := r.extendExpiry(ctx); err != nil && ctx.Err() == nil {
			r.log().Debug("cannot extend the life of the run's pods", "cause", err.Error())
			delay = heartbeatRetry
		}
	}
}

// extendExpiry restarts the time after which this run's movers and holders end by themselves.
func (r *Runner) extendExpiry(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	jobs, err := r.jobs().List(ctx, moversOf(r.id))
	if err != nil {
		return err
	}
	var errs []error
	for i := range jobs.Items {
		errs = append(errs, r.extendDeadline(ctx, &jobs.Items[i]))
	}
	beat := r.heartbeat()
	for _, namespace := range r.lease.HolderNamespaces() {
		pods := r.client.CoreV1().Pods(namespace)
		holders, err := pods.List(ctx, holdersOf(r.id))
		if err != nil {
			errs = append(errs, err)
			continue
		}
		for i := range holders.Items {
			_, err := pods.Patch(ctx, holders.Items[i].Name, types.MergePatchType, beat, metav1.PatchOptions{})
			errs = append(errs, kube.IgnoreNotFound(err))
		}
	}
	return errors.Join(errs...)
}

// heartbeat returns the patch that shows an object to be wanted still.
func (r *Runner) heartbeat() []byte {
	return kube.AnnotationPatch(mark.Heartbeat, r.lease.Now().UTC().Format(time.RFC3339))
}

func (r *Runner) extendDeadline(ctx context.Context, job *batchv1.Job) error {
	deadline := r.lease.Now().Sub(job.CreationTimestamp.Time) + agent.MoverExpiry
	patch := kube.MergePatch(int64(deadline.Seconds()), "spec", "activeDeadlineSeconds")
	_, err := r.jobs().Patch(ctx, job.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	return kube.IgnoreNotFound(err)
}
