package mover

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"

	"cofferdam.dev/cofferdam/internal/data/lease"
	"cofferdam.dev/cofferdam/internal/data/mover/agent"
	"cofferdam.dev/cofferdam/internal/data/mover/mark"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// Abandon removes the movers, holders and Lease of a run that will not be resumed, and waits until
// they are gone.
func Abandon(ctx context.Context, client kubernetes.Interface, namespace string, run repository.Run) error {
	r := &Runner{config: Config{Namespace: namespace}.withDefaults(), client: client}
	return r.removeDead(ctx, lease.Of(r.config.Namespace, run))
}

// Sweep removes what dead runs left, as Start does, for a run that holds its Lease and starts no Runner.
func Sweep(ctx context.Context, client kubernetes.Interface, held *lease.Lease, log *slog.Logger) error {
	r := &Runner{config: Config{Namespace: held.Ref().Namespace, Run: held.Run(), Log: log}, client: client, id: lease.RunID(held.Run()), lease: held}
	defer r.removals.Wait()
	return r.sweep(ctx)
}

// sweep removes what dead runs left: at once for a run of this name, which this one replaces,
// and for any other when its pods have expired.
func (r *Runner) sweep(ctx context.Context) error {
	others, err := r.otherRuns(ctx)
	if err != nil {
		return err
	}
	for _, other := range others {
		switch {
		case other.RunName() == r.runName():
			if _, err := r.removeIfDead(ctx, other); err != nil {
				return err
			}
		case r.lease.Now().Sub(other.Renewed()) > agent.HolderExpiry && !r.config.Guest:
			r.removals.Go(func() {
				if _, err := r.removeIfDead(ctx, other); err != nil {
					r.log().Warn("cannot remove what a dead run left behind", "run", other.RunName(), "cause", err.Error())
				}
			})
		}
	}
	return nil
}

func (r *Runner) otherRuns(ctx context.Context) ([]lease.Record, error) {
	all, err := lease.List(ctx, r.client, r.config.Namespace)
	return slices.DeleteFunc(all, func(run lease.Record) bool { return run.RunID() == r.id }), err
}

// removeIfDead removes what another run has left, unless that run is alive.
func (r *Runner) removeIfDead(ctx context.Context, other lease.Record) (alive bool, err error) {
	if state, err := lease.Judge(ctx, r.client, other.Ref()); state != lease.Expired {
		return state == lease.Alive, err
	}
	if err := r.removeDead(ctx, other.Ref()); err != nil {
		return false, fmt.Errorf("remove what an interrupted run left behind: %w", err)
	}
	return false, nil
}

func (r *Runner) removeDead(ctx context.Context, ref lease.Ref) error {
	ctx, cancel := context.WithTimeout(ctx, removalTimeout)
	defer cancel()
	return lease.Seize(ctx, r.client, ref, func(dead lease.Record) error {
		r.log().Info("removing the pods of an interrupted run", "run", dead.RunName())
		return r.removeRunner(ctx, dead.RunID(), dead.HolderNamespaces())
	})
}

// removeRunner removes a runner's movers, and then the aliases and holders beneath them.
func (r *Runner) removeRunner(ctx context.Context, id string, holderNamespaces []string) error {
	jobs, err := r.jobs().List(ctx, moversOf(id))
	if err != nil {
		return fmt.Errorf("list movers: %w", err)
	}
	pods, err := r.moverPods().List(ctx, moversOf(id))
	if err != nil {
		return fmt.Errorf("list movers: %w", err)
	}
	names := sets.New[string]()
	for i := range jobs.Items {
		names.Insert(jobs.Items[i].Name)
	}
	for i := range pods.Items { // an orphan still has its Secret
		names.Insert(pods.Items[i].Annotations[mark.Job])
	}
	names.Delete("")
	var errs []error
	for name := range names {
		errs = append(errs, r.deleteJob(ctx, name))
	}
	if len(pods.Items) > 0 {
		errs = append(errs, r.removePods(ctx, r.config.Namespace, moversOf(id)))
	}
	for name := range names {
		errs = append(errs, r.awaitJobGone(ctx, name))
	}
	if r.aliased.Load() || id != r.id {
		errs = append(errs, r.removeAliases(ctx, mark.Runner, id))
	}
	for _, namespace := range holderNamespaces {
		errs = append(errs, r.removePods(ctx, namespace, holdersOf(id)))
	}
	return errors.Join(errs...)
}

func (r *Runner) removePods(ctx context.Context, namespace string, which metav1.ListOptions) error {
	pods := r.client.CoreV1().Pods(namespace)
	err := poll(ctx, func() (bool, error) {
		left, err := pods.List(ctx, which)
		if err != nil {
			return false, err
		}
		for i := range left.Items {
			switch pod := &left.Items[i]; {
			case pod.DeletionTimestamp == nil:
				err = pods.Delete(ctx, pod.Name, metav1.DeleteOptions{})
			case slices.Contains(pod.Finalizers, batchv1.JobTrackingFinalizer):
				// The Job controller can forget this on a pod that a new Job of the same name has adopted.
				// The kubelet still keeps the pod listed until it has ended.
				patch := kube.MergePatch([]string{batchv1.JobTrackingFinalizer}, "metadata", "$deleteFromPrimitiveList/finalizers")
				_, err = pods.Patch(ctx, pod.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{})
			}
			if kube.IgnoreNotFound(err) != nil {
				return false, err
			}
		}
		return len(left.Items) == 0, nil
	})
	if err != nil {
		return fmt.Errorf("remove Cofferdam's pods in %s; is a node down? %w", namespace, err)
	}
	return nil
}

// removePod removes one of the run's pods, whatever has become of its labels and its owner.
func (r *Runner) removePod(ctx context.Context, pod *corev1.Pod) error {
	if r.lease.Held().Err() != nil {
		return errTakenOver
	}
	ctx, cancel := detached(ctx, removalTimeout)
	defer cancel()
	return r.removePods(ctx, pod.Namespace, metav1.ListOptions{FieldSelector: metav1.ObjectNameField + "=" + pod.Name})
}

// deleteJob takes the key away at once, and leaves the Job until its pod has ended, so that
// it keeps its booking until then.
func (r *Runner) deleteJob(ctx context.Context, name string) error {
	jobErr := r.jobs().Delete(ctx, name, metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationForeground)})
	secretErr := r.client.CoreV1().Secrets(r.config.Namespace).Delete(ctx, name, metav1.DeleteOptions{})
	if err := errors.Join(kube.IgnoreNotFound(jobErr), kube.IgnoreNotFound(secretErr)); err != nil {
		return fmt.Errorf("delete mover %s: %w", name, err)
	}
	return nil
}

func (r *Runner) awaitJobGone(ctx context.Context, name string) error {
	err := poll(ctx, func() (bool, error) {
		_, err := r.jobs().Get(ctx, name, metav1.GetOptions{})
		return apierrors.IsNotFound(err), kube.IgnoreNotFound(err)
	})
	if err != nil {
		return fmt.Errorf("mover %s has not ended; is its node down? %w", name, err)
	}
	return nil
}

// removeJob returns nil only when the Job's pods, and pod if there is one, are known to have ended.
func (r *Runner) removeJob(ctx context.Context, name string, pod *corev1.Pod) error {
	if r.lease.Held().Err() != nil {
		return errTakenOver
	}
	ctx, cancel := detached(ctx, removalTimeout)
	defer cancel()
	err := r.deleteJob(ctx, name)
	if err == nil && pod != nil {
		err = r.removePod(ctx, pod)
	}
	if err == nil {
		err = r.awaitJobGone(ctx, name)
	}
	if err == nil && r.aliased.Load() {
		_ = r.removeAliases(ctx, mark.Job, name) // Close tries again, and reports
	}
	return err
}

func poll(ctx context.Context, check func() (bool, error)) error {
	return wait.PollUntilContextCancel(ctx, pollInterval/2, true, func(context.Context) (bool, error) { return check() })
}
