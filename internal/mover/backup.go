package mover

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"cofferdam.dev/cofferdam/internal/filetree"
	"cofferdam.dev/cofferdam/internal/mover/agent"
	"cofferdam.dev/cofferdam/internal/podindex"
)

// startingPatience is how long a backup waits for a pod that is about to mount the claim.
const startingPatience = 20 * time.Second

// Backup copies claims to the repository, each through a running pod in the index or else
// through a holder. Those of one node start in the order given, and outcomes are in that
// order too. The error is for what dooms every volume; one volume's trouble is in its Outcome.
func (r *Runner) Backup(ctx context.Context, claims []Volume, pods *podindex.Index) ([]Outcome, error) {
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	outcomes := make([]Outcome, len(claims))
	lanes := map[string][]*capture{} // by node; "" is for claims that are not mounted
	for i, volume := range claims {
		claim := volume.Claim
		outcomes[i] = Outcome{Namespace: claim.Namespace, Claim: claim.Name}
		c := &capture{Runner: r, volume: volume, outcome: &outcomes[i], release: r.views.reserve(claim.Namespace), stuck: map[types.UID]string{}, hollow: map[types.UID]bool{}}
		var node string
		if c.listed = first(applications(pods.ByClaim(claim.Namespace, claim.Name), claim.Name), hasMounted); c.listed != nil {
			node = c.listed.Spec.NodeName
		}
		lanes[node] = append(lanes[node], c)
	}
	var workers sync.WaitGroup
	movers := semaphore.NewWeighted(maxMovers)
	for node, lane := range lanes {
		width := r.config.DataPath.Mover.PerNode
		if node == "" {
			width = maxHolders
		}
		queue := make(chan *capture, len(lane))
		for _, c := range lane {
			queue <- c
		}
		close(queue)
		for range min(width, len(lane)) {
			workers.Go(func() { drain(ctx, queue, movers, abort) })
		}
	}
	workers.Wait()
	return outcomes, context.Cause(ctx)
}

// drain leaves an outcome for every capture that it takes, even once the run is doomed.
func drain(ctx context.Context, queue <-chan *capture, movers *semaphore.Weighted, abort context.CancelCauseFunc) {
	for c := range queue {
		if c.outcome.Err = movers.Acquire(ctx, 1); c.outcome.Err == nil {
			log := c.log().With("claim", c.outcome.Namespace+"/"+c.outcome.Claim)
			c.outcome.Result, c.outcome.Err = retry(ctx, log, func() (filetree.Result, error) { return c.attempt(ctx) })
			movers.Release(1)
		}
		c.release()
		if c.dooms(c.outcome.Err) {
			abort(c.outcome.Err)
		}
	}
}

// capture is the backup of one claim.
type capture struct {
	*Runner
	volume  Volume
	outcome *Outcome
	release func()

	// listed is the pod that had the claim mounted when the index was built, until it is tried.
	listed *corev1.Pod
	// stuck holds the pods that did not mount the claim in time, and the node that each was on.
	stuck map[types.UID]string
	// hollow holds the pods whose kubelet directory had nothing mounted on it.
	hollow map[types.UID]bool
	// losses counts the pods that went away in mid-copy.
	losses int
}

func (c *capture) attempt(ctx context.Context) (filetree.Result, error) {
	claim := c.volume.Claim
	volume, err := c.boundVolume(ctx, claim)
	if err != nil {
		return filetree.Result{}, err
	}
	if volume == nil {
		return filetree.Result{}, fmt.Errorf("claim %s/%s is not bound to a volume", claim.Namespace, claim.Name)
	}
	if pod := c.listed; pod != nil {
		c.listed = nil
		view, err := watchPods(ctx, c.client, pod.Namespace, metav1.ListOptions{FieldSelector: metav1.ObjectNameField + "=" + pod.Name})
		if err != nil {
			return filetree.Result{}, err
		}
		defer view.stop()
		if now := view.current(pod); hasMounted(now) {
			return c.copy(ctx, route{pod: now, view: view}, volume)
		}
	}
	view, err := c.views.get(ctx, c.client, claim.Namespace)
	if err != nil {
		return filetree.Result{}, err
	}
	pod, err := c.awaitMounted(ctx, view)
	if err != nil {
		return filetree.Result{}, err
	}
	// Where pods keep ending, a holder beside them outlasts them, if the claim can be shared.
	if pod != nil && (c.losses < 2 || hasMode(claim, corev1.ReadWriteOncePod)) {
		return c.copy(ctx, route{pod: pod, view: view}, volume)
	}
	return c.copyViaHolder(ctx, view, volume)
}

func (c *capture) copy(ctx context.Context, via route, volume *corev1.PersistentVolume) (filetree.Result, error) {
	task := agent.Task{Operation: agent.Backup, Source: c.volume.Source, Run: c.config.Run}
	result, err := c.moveVia(ctx, via, volume, order{task: task, claim: c.volume.Claim})
	switch {
	case errors.Is(err, errPodWent):
		c.losses++
	case errors.Is(err, agent.ErrNotMounted):
		c.hollow[via.pod.UID] = true
	}
	return result, err
}

func (c *capture) candidates(view *podView) []*corev1.Pod {
	claim := c.volume.Claim
	pods := applications(view.ByClaim(claim.Namespace, claim.Name), claim.Name)
	return slices.DeleteFunc(pods, func(pod *corev1.Pod) bool {
		node, stuck := c.stuck[pod.UID]
		return c.hollow[pod.UID] || (stuck && node == pod.Spec.NodeName && !hasMounted(pod))
	})
}

// awaitMounted returns a pod that has the claim mounted, or nil. It gives pods that are
// starting a moment, since a holder would be in their way, and pods that are ending time to
// let go of a claim that cannot be shared.
func (c *capture) awaitMounted(ctx context.Context, view *podView) (pod *corev1.Pod, err error) {
	claim, began := c.volume.Claim, time.Now()
	exclusive := hasMode(claim, corev1.ReadWriteOncePod)
	err = view.until(ctx, func() (bool, error) {
		candidates := c.candidates(view)
		if pod = first(candidates, hasMounted); pod != nil {
			return true, nil
		}
		// No holder can have such a claim beside a pod that is starting or ending, or another holder.
		owner := first(view.ByClaim(claim.Namespace, claim.Name), func(pod *corev1.Pod) bool {
			return !podindex.Finished(pod) && isScheduled(pod) && !c.hollow[pod.UID]
		})
		if exclusive && owner != nil && time.Since(began) < c.config.DataPath.Mover.StartTimeout.Duration {
			return false, nil
		}
		if len(candidates) > 0 && time.Since(began) < startingPatience && (exclusive || first(candidates, mayStart) != nil) {
			return false, nil
		}
		for _, pod := range candidates {
			c.stuck[pod.UID] = pod.Spec.NodeName
		}
		return true, nil
	})
	return pod, err
}

func mayStart(pod *corev1.Pod) bool {
	return condition(pod, corev1.PodScheduled).Status != corev1.ConditionFalse
}

func (c *capture) copyViaHolder(ctx context.Context, view *podView, volume *corev1.PersistentVolume) (result filetree.Result, err error) {
	claim := c.volume.Claim
	all := view.ByClaim(claim.Namespace, claim.Name)
	// A volume that one node has attached cannot be mounted on another.
	neighbour := first(all, func(pod *corev1.Pod) bool { return pod.Spec.NodeName != "" && !podindex.Finished(pod) })
	var node string
	switch {
	case neighbour != nil && (namesNoNode(volume) || !isShared(claim)):
		node = neighbour.Spec.NodeName
	case namesNoNode(volume):
		if node, err = c.findHostPath(ctx, claim, volume); err != nil {
			return result, err
		}
	case volume.Spec.Local != nil || volume.Spec.HostPath != nil:
		node = c.onlyNode(ctx, volume)
	}
	h := holding{
		claims: []*corev1.PersistentVolumeClaim{claim}, readOnly: true, node: node,
		workload: first(all, func(pod *corev1.Pod) bool { return !isHolder(pod) }),
		yield:    func(holder *corev1.Pod) error { return c.yield(view, holder) },
	}
	if err := c.holders.Acquire(ctx, 1); err != nil {
		return result, err
	}
	defer c.holders.Release(1)
	err = c.hold(ctx, h, view, func(via route) (err error) {
		result, err = c.copy(ctx, via, volume)
		return err
	})
	if err == nil && volume.Spec.HostPath != nil && result.Files == 0 {
		// The runtime makes a missing host directory, so this may be all that a lost node left.
		addProblem(&result, false, "hostPath volume %s has no files at %s; if it should have, its node is gone or was replaced", volume.Name, volume.Spec.HostPath.Path)
	}
	return result, err
}

// yield returns an error if an application's pod needs the holder out of its way.
func (c *capture) yield(view *podView, holder *corev1.Pod) error {
	claim := c.volume.Claim
	// A pod that was stuck before the holder came is not waiting for it.
	for _, pod := range c.candidates(view) {
		elsewhere := pod.Spec.NodeName != "" && holder.Spec.NodeName != "" && pod.Spec.NodeName != holder.Spec.NodeName
		if hasMode(claim, corev1.ReadWriteOncePod) || (elsewhere && !isShared(claim)) {
			return transientf("the holder gave way to pod %s, which needs the claim", pod.Name)
		}
	}
	return nil
}

func hasMode(claim *corev1.PersistentVolumeClaim, mode corev1.PersistentVolumeAccessMode) bool {
	return slices.Contains(claim.Spec.AccessModes, mode)
}

func isShared(claim *corev1.PersistentVolumeClaim) bool {
	return hasMode(claim, corev1.ReadWriteMany) || hasMode(claim, corev1.ReadOnlyMany)
}
