package mover

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"cofferdam.dev/cofferdam/internal/data/filetree"
	"cofferdam.dev/cofferdam/internal/kube"
)

// copyTemporary backs up a claim in Cofferdam's namespace. The mover mounts it, and is the
// first consumer for which it may be waiting.
func (c *capture) copyTemporary(ctx context.Context, o order) (filetree.Result, error) {
	claim := c.volume.Claim
	bound, err := c.boundVolume(ctx, claim)
	if err != nil {
		return filetree.Result{}, err
	}
	o.place = place{node: c.volume.Node, claim: claim, block: kube.IsBlock(claim.Spec.VolumeMode), tolerations: c.volume.Tolerations}
	if o.place.node == "" && bound != nil {
		o.place.node = c.onlyNode(ctx, bound)
	}
	if o.place.node != "" {
		err = c.checkNode(ctx, o.place.node)
	} else {
		err = c.placeNear(ctx, &o.place, c.volume.Near)
	}
	if err != nil {
		return filetree.Result{}, err
	}
	finished, err := c.move(ctx, o)
	return finished.Result, err
}

// copyPodVolume backs up a volume that has no claim, and so no way in but its own pod.
func (c *capture) copyPodVolume(ctx context.Context, o order) (result filetree.Result, err error) {
	view, err := watchPod(ctx, c.client, c.volume.Pod)
	if err != nil {
		return result, err
	}
	defer view.stop()
	pod, err := awaitPodMounted(ctx, view, c.volume.Pod)
	if err != nil {
		return result, err
	}
	if o.place, err = placeInPod(c.config.KubeletDir, pod, c.volume.PodVolume); err != nil {
		return result, err
	}
	result, err = c.moveVia(ctx, route{pod: pod, view: view}, o)
	if errors.Is(err, errPodWent) {
		return result, fmt.Errorf("pod %s %w, and there is no other way to it", pod.Name, errPodWent)
	}
	return result, err
}

func awaitPodMounted(ctx context.Context, view *podView, listed *corev1.Pod) (pod *corev1.Pod, err error) {
	began := time.Now()
	err = view.until(ctx, func() (bool, error) {
		switch pod = view.current(listed); {
		case hasMounted(pod):
			return true, nil
		case !isLive(pod):
			return false, fmt.Errorf("pod %s has ended, and there is no other way to its volume", listed.Name)
		case !mayStart(pod) || time.Since(began) > startingPodWait:
			return false, fmt.Errorf("pod %s has not started, so its volume is not mounted", listed.Name)
		}
		return false, nil
	})
	return pod, err
}
