package objects

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/hook"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/objects/transform"
)

// awaitInits reports the init hooks of the planned pods, which the kubelet runs. It returns the hooks.
func (rh *restoreHooks) awaitInits(ctx context.Context) (given []hook.Hook) {
	pods := rh.contents.Where(func(it *Item) bool { return it.plan != nil && len(it.plan.inits) > 0 })
	if len(pods) == 0 {
		return nil
	}
	results := make([][]v1alpha1.HookResult, len(pods))
	_ = rh.WaitFor(ctx, "waiting for init hooks", func(ctx context.Context) error {
		var waiting sync.WaitGroup
		for i, it := range pods {
			given = append(given, it.plan.inits...)
			waiting.Go(func() { results[i] = rh.awaitInitsOf(ctx, it) })
		}
		waiting.Wait()
		return nil
	})
	rh.results = append(rh.results, slices.Concat(results...)...)
	return given
}

func (rh *restoreHooks) awaitInitsOf(ctx context.Context, it *Item) (results []v1alpha1.HookResult) {
	pod, stopped := hook.Pod{Namespace: it.Result.Namespace, Name: it.Result.Name}, false
	for _, h := range it.plan.inits {
		result := h.Result(pod, v1alpha1.OutcomeRan, "")
		switch {
		case h.Fault != nil:
			result = h.Preview(pod)
		case it.Result.Outcome == v1alpha1.OutcomeFailed:
			result = h.Result(pod, v1alpha1.OutcomeFailed, "its pod was not restored")
		case !it.IsOurs(rh.Attempt):
			result = h.Result(pod, v1alpha1.OutcomeSkipped, fmt.Sprintf("it was not run, since this restore did not create %s", it.Result.ObjectRef))
		case rh.DryRun:
			result.Message = "would run the image " + h.Init.Image
		case stopped:
			result = h.Result(pod, v1alpha1.OutcomeSkipped, "it has not run, since an earlier hook failed")
		default:
			if err := rh.awaitInit(ctx, it, h); err != nil {
				result, stopped = h.Result(pod, v1alpha1.OutcomeFailed, err.Error()), true
			}
		}
		results = append(results, result)
	}
	return results
}

func (rh *restoreHooks) awaitInit(ctx context.Context, it *Item, h hook.Hook) error {
	limited, cancel := context.WithTimeout(ctx, h.WaitTimeout)
	defer cancel()
	var status corev1.ContainerStatus
	err := rh.Cluster.Await(limited, it.Collection(), it.Result.Name, func(obj kube.Object) (bool, error) {
		if !obj.Exists() || !slices.Contains(strings.Split(obj.Annotation(transform.InitHooksAnnotation), ","), h.Container) {
			return false, errors.New("the pod went away before the hook was seen to end")
		}
		pod, err := kube.Decode[corev1.Pod](obj)
		if err != nil {
			return false, err
		}
		status = h.Status(pod)
		end := status.State.Terminated
		if end == nil && status.State.Waiting != nil {
			end = status.LastTerminationState.Terminated
		}
		if end != nil && end.ExitCode != 0 {
			return false, fmt.Errorf("exit status %d, so the pod does not start; `kubectl logs -n %s %s -c %s` shows its output", end.ExitCode, pod.Namespace, pod.Name, h.Container)
		}
		isSidecar := h.Init.RestartPolicy != nil && *h.Init.RestartPolicy == corev1.ContainerRestartPolicyAlways
		return end != nil || isSidecar && status.State.Running != nil, nil
	})
	switch {
	case err == nil || limited.Err() == nil:
		return err
	case ctx.Err() != nil:
		return errors.New("the restore ended before it had run")
	case status.State.Running != nil:
		return fmt.Errorf("it was still running after its timeout of %s", h.WaitTimeout)
	}
	return fmt.Errorf("container %s %s after its timeout of %s", h.Container, describeContainer(status), h.WaitTimeout)
}
