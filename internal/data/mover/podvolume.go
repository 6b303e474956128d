package mover

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"cofferdam.dev/cofferdam/internal/data/filetree"
	"cofferdam.dev/cofferdam/internal/data/mover/agent"
)

// FillPodVolume restores a volume that has no claim, once the kubelet has set it up. The caller keeps the pod's containers from starting.
func (r *Runner) FillPodVolume(ctx context.Context, volume Volume) (filetree.Result, error) {
	ctx, abort := r.whileHeld(ctx)
	defer abort(nil)
	defer r.views.reserve(volume.namespace())()
	if left := r.awaitInherited(ctx, volume.workFor(agent.Restore), false); left.settled {
		return left.result, left.err
	}
	return retry(ctx, r.log().With("volume", volume.label()), func() (filetree.Result, error) {
		view, err := r.views.get(ctx, r.client, volume.namespace())
		if err != nil {
			return filetree.Result{}, err
		}
		pod, err := r.awaitVolumes(ctx, volume.Pod, view)
		if err != nil {
			return filetree.Result{}, err
		}
		o, err := r.orderFor(ctx, volume, agent.Task{Operation: agent.Restore, Snapshot: volume.Snapshot})
		if err == nil {
			o.place, err = placeInPod(r.config.KubeletDir, pod, volume.PodVolume)
		}
		if err != nil {
			return filetree.Result{}, err
		}
		slot := r.scheduler.request(Turn{}, pod.Spec.NodeName)
		defer slot.release()
		if err := slot.wait(ctx); err != nil {
			return filetree.Result{}, err
		}
		return r.moveVia(ctx, route{pod: pod, view: view}, o)
	})
}

func (r *Runner) awaitVolumes(ctx context.Context, created *corev1.Pod, view *podView) (pod *corev1.Pod, err error) {
	startWatch := r.newStartWatch("pod "+created.Name, func() bool { return false })
	err = view.until(ctx, func() (bool, error) {
		switch pod = view.current(created); {
		case pod == nil:
			return false, startWatch.check(func() obstacle { return obstacle{err: r.confirm(ctx, created)} })
		case hasMounted(pod):
			return true, nil
		case !isLive(pod):
			return false, fmt.Errorf("pod %s was stopped before its volume was filled", pod.Name)
		}
		return false, startWatch.check(func() obstacle { return r.podObstacle(ctx, startWatch.what, pod, r.events(ctx, pod)) })
	})
	return pod, err
}
