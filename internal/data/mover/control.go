package mover

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"cofferdam.dev/cofferdam/internal/data/mover/mark"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/kube/podindex"
)

var (
	errPodDeleted  = transientError{errors.New("the mover's pod was deleted")}
	errPodReleased = transientError{errors.New("the mover's pod was relabelled, and so left its Job")}
)

// control keeps one mover's Job and pod together.
//
// Kubernetes replaces a pod that leaves its Job, though that pod still runs. So every pod is
// born behind a scheduling gate, and only one of each Job is ever let through.
type control struct {
	*Runner
	job *batchv1.Job
	// pod is the one that was let through, as it was last seen.
	pod *corev1.Pod
}

func (r *Runner) podLabels(job string) labels.Set {
	return labels.Set{mark.Runner: r.id, mark.Job: job}
}

func (c *control) owner() podindex.Owner {
	return podindex.Owner{
		Namespace: c.job.Namespace, Reference: referenceTo(c.job), Selector: c.podLabels(c.job.Name).AsSelector(),
		Read: func(ctx context.Context) (metav1.Object, error) {
			return c.jobs().Get(ctx, c.job.Name, metav1.GetOptions{})
		},
	}
}

func referenceTo(job *batchv1.Job) metav1.OwnerReference {
	return *metav1.NewControllerRef(job, batchv1.SchemeGroupVersion.WithKind("Job"))
}

// sync is one pass of the controller. It returns an error once the mover is lost.
func (c *control) sync(ctx context.Context) error {
	owner := c.owner()
	pods, err := c.movers.Claim(ctx, c.client.CoreV1(), owner)
	if errors.Is(err, podindex.ErrOwnerGone) {
		err = c.replaceJob(ctx, owner.Selector)
	} else if err == nil && c.pod == nil && len(pods) > 0 {
		if err := c.admit(ctx, pods); err != nil {
			return fmt.Errorf("let mover pod %s be scheduled: %w", c.pod.Name, err)
		}
	}
	if apierrors.IsForbidden(err) || apierrors.IsInvalid(err) {
		return fmt.Errorf("keep mover %s with its pod: %w", c.job.Name, err)
	}
	if err != nil && ctx.Err() == nil { // the next pass tries again
		c.log().Debug("cannot keep a mover with its pod", "job", c.job.Name, "cause", err.Error())
	}
	if c.pod == nil {
		return nil
	}
	now := c.movers.current(c.pod)
	if now == nil {
		return errPodDeleted
	}
	switch c.pod = now; {
	case now.DeletionTimestamp != nil:
		return errPodDeleted
	case !owner.Selector.Matches(labels.Set(now.Labels)):
		return errPodReleased
	}
	return nil
}

func isGated(pod *corev1.Pod) bool {
	return slices.Contains(pod.Spec.SchedulingGates, corev1.PodSchedulingGate{Name: mark.Gate})
}

func (c *control) admit(ctx context.Context, pods []*corev1.Pod) error {
	// Chosen first: a request that seems to fail may have opened the gate.
	if c.pod = first(pods, isLive); c.pod == nil {
		c.pod = pods[0]
	}
	patch := kube.MergePatch([]map[string]string{{"name": mark.Gate, "$patch": "delete"}}, "spec", "schedulingGates")
	// The transport does not retry a webhook's failure.
	_, err := retry(ctx, c.log(), func() (*corev1.Pod, error) {
		pod, err := c.moverPods().Patch(ctx, c.pod.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{})
		return pod, unlessRefused(kube.IgnoreNotFound(err))
	})
	return err
}

// replaceJob follows an orphaning delete. The transfer goes on, under a new Job that keeps its
// booking and its deadline, and takes its Secret along when it goes.
func (c *control) replaceJob(ctx context.Context, selector labels.Selector) error {
	orphans := c.movers.Orphans(c.job.Namespace, selector)
	if len(orphans) == 0 {
		return nil
	}
	job, err := c.makeJobFor(ctx, orphans[0])
	if err == nil {
		c.job = job
	}
	return err
}

// makeJobFor makes the Job that an orphan has lost. It fails until the old one is gone.
func (r *Runner) makeJobFor(ctx context.Context, orphan *corev1.Pod) (*batchv1.Job, error) {
	template := corev1.PodTemplateSpec{Spec: *orphan.Spec.DeepCopy()}
	template.Labels, template.Annotations = maps.Clone(orphan.Labels), maps.Clone(orphan.Annotations)
	template.Spec.NodeName, template.Spec.EphemeralContainers = "", nil
	name := orphan.Labels[mark.Job]
	job, err := r.jobs().Create(ctx, r.jobAround(name, template), metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		if job, err = r.jobs().Get(ctx, name, metav1.GetOptions{}); err == nil && job.DeletionTimestamp != nil {
			err = errors.New("its old Job is still being deleted")
		}
	}
	if err != nil {
		return nil, err
	}
	patch := kube.MergePatch([]metav1.OwnerReference{secretOwner(job)}, "metadata", "ownerReferences")
	if _, err := r.client.CoreV1().Secrets(job.Namespace).Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{}); kube.IgnoreNotFound(err) != nil {
		return nil, err
	}
	r.log().Info("adopting a mover whose Job was deleted", "pod", orphan.Name)
	return job, nil
}
