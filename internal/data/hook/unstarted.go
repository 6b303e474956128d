package hook

import (
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/kube/podindex"
)

const (
	// startupPeriod is how long after its creation a pod is expected to become ready at any moment.
	startupPeriod = time.Minute
	startupPoll   = 500 * time.Millisecond
)

// unstarted reports whether a pod cannot have touched its volumes yet.
func unstarted(pod *corev1.Pod) bool {
	statuses := slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses)
	return pod.Status.Phase == corev1.PodPending && !slices.ContainsFunc(statuses, func(status corev1.ContainerStatus) bool {
		return status.ContainerID != "" || status.LastTerminationState.Terminated != nil
	})
}

// starting reports whether a new pod is on its way to being ready, as after a rollout or a restore in place.
func starting(pod *corev1.Pod) bool {
	unscheduled := slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodScheduled && c.Status == corev1.ConditionFalse
	})
	return !unscheduled && !podindex.Ready(pod) && time.Since(pod.CreationTimestamp.Time).Abs() < startupPeriod
}

// awaitStartup looks a pod up once it is not starting. Passed over, it would start during the capture, without its hooks.
func (g *group) awaitStartup(ctx context.Context, pod Pod) (*corev1.Pod, error) {
	for {
		live, err := g.exec.lookUp(ctx, pod)
		if err != nil || !starting(live) || kube.Sleep(ctx, startupPoll) != nil {
			return live, err
		}
	}
}

// passOverUnstarted takes out of the group the pods that have still not started.
func (g *group) passOverUnstarted(ctx context.Context) {
	g.members = slices.DeleteFunc(g.members, func(m *member) bool {
		if !m.Unstarted {
			return false
		}
		live, err := g.awaitStartup(ctx, m.Pod)
		if m.Unstarted = err != nil || unstarted(live); !m.Unstarted {
			return false
		}
		g.results = append(g.results, Preview([]Set{m.Set})...)
		if len(m.Pre) > 0 && !errors.Is(err, errGone) {
			g.unprepared = append(g.unprepared, m.Set)
		}
		return true
	})
}

// checkUnprepared finds the pods that were passed over, and may have written during the capture.
func (g *group) checkUnprepared(ctx context.Context) {
	for _, set := range g.unprepared {
		switch live, err := g.exec.lookUp(ctx, set.Pod); {
		case err != nil:
			g.disturbed = true // nothing shows that it never started
		case !unstarted(live):
			g.disturbed = true
			g.results = append(g.results, set.Pre[0].Result(set.Pod, v1alpha1.OutcomeFailed, "its pod started during the capture, without it"))
		}
	}
}
