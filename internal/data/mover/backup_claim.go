package mover

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"cofferdam.dev/cofferdam/internal/data/filetree"
	"cofferdam.dev/cofferdam/internal/data/mover/agent"
	"cofferdam.dev/cofferdam/internal/kube/podindex"
)

// copyClaim backs up a claim in a workload's namespace.
func (c *capture) copyClaim(ctx context.Context, o order) (filetree.Result, error) {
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
		view, err := watchPod(ctx, c.client, pod)
		if err != nil {
			return filetree.Result{}, err
		}
		defer view.stop()
		if now := view.current(pod); hasMounted(now) {
			return c.copy(ctx, route{pod: now, view: view}, volume, o)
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
		return c.copy(ctx, route{pod: pod, view: view}, volume, o)
	}
	return c.copyViaHolder(ctx, view, volume, o)
}

func (c *capture) copy(ctx context.Context, via route, volume *corev1.PersistentVolume, o order) (result filetree.Result, err error) {
	if o.place, err = placeOf(c.config.KubeletDir, via.pod, volume); err != nil {
		return result, err
	}
	result, err = c.moveVia(ctx, via, o)
	switch {
	case errors.Is(err, errPodWent):
		c.losses++
	case errors.Is(err, agent.ErrNotMounted):
		c.unmounted[via.pod.UID] = true
	}
	return result, err
}

func (c *capture) candidates(view *podView) []*corev1.Pod {
	claim := c.volume.Claim
	pods := applications(view.ByClaim(claim.Namespace, claim.Name), claim.Name)
	return slices.DeleteFunc(pods, func(pod *corev1.Pod) bool {
		node, stuck := c.stuck[pod.UID]
		return c.unmounted[pod.UID] || (stuck && node == pod.Spec.NodeName && !hasMounted(pod))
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
			return !podindex.Finished(pod) && isScheduled(pod) && !c.unmounted[pod.UID]
		})
		if exclusive && owner != nil && time.Since(began) < c.config.DataPath.Mover.StartTimeout.Duration {
			return false, nil
		}
		if len(candidates) > 0 && time.Since(began) < startingPodWait && (exclusive || first(candidates, mayStart) != nil) {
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

func (c *capture) copyViaHolder(ctx context.Context, view *podView, volume *corev1.PersistentVolume, o order) (result filetree.Result, err error) {
	claim := c.volume.Claim
	all := view.ByClaim(claim.Namespace, claim.Name)
	// A volume that one node has attached cannot be mounted on another.
	neighbour := first(all, func(pod *corev1.Pod) bool { return pod.Spec.NodeName != "" && !podindex.Finished(pod) })
	var node string
	switch {
	case neighbour != nil && (namesNoNode(volume) || !isShared(claim)):
		node = neighbour.Spec.NodeName
	case namesNoNode(volume):
		if node, err = c.findHostPath(ctx, c.volume, volume); err != nil {
			return result, err
		}
	case volume.Spec.Local != nil || volume.Spec.HostPath != nil:
		node = c.onlyNode(ctx, volume)
	}
	h := holding{
		claims: []*corev1.PersistentVolumeClaim{claim}, readOnly: true, node: node,
		workload: first(all, func(pod *corev1.Pod) bool { return !isHolder(pod) }),
		yield:    func(holder *corev1.Pod) error { return c.yield(view, holder) },
		settled:  c.volume.Turn.giveUp,
	}
	if !c.holders.TryAcquire(1) {
		c.volume.Turn.giveUp()
		if err := c.holders.Acquire(ctx, 1); err != nil {
			return result, err
		}
	}
	defer c.holders.Release(1)
	var holder *corev1.Pod
	err = c.hold(ctx, h, view, func(via route) (err error) {
		holder = via.pod
		result, err = c.copy(ctx, via, volume, o)
		return err
	})
	if errors.Is(err, errDeviceInUse) && neighbour == nil {
		result, err = c.copy(ctx, route{pod: holder, view: view, vacated: true, yield: func() error {
			if pods := c.candidates(view); len(pods) > 0 {
				return transientf("the mover gave way to pod %s, which needs the claim", pods[0].Name)
			}
			return nil
		}}, volume, o)
	}
	if err == nil && c.operation == agent.Backup && volume.Spec.HostPath != nil && result.Files == 0 {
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
