package hook

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/test/testenv"
)

func TestWhatComesLateIsStillUndone(t *testing.T) {
	t.Parallel()
	c := testenv.Shared(t)
	s := &stage{Cluster: c, t: t, config: Config{REST: c.REST, Namespace: c.NamespaceName(t), Image: testenv.Image(t)}}
	s.pod = s.gatedPod(c.Namespace(t), "app")
	var err error
	s.runner, err = Start(t.Context(), s.config, s.newLease(s.config.Run), s.diarists(""))
	require.NoError(t, err)

	s.aTakeoverLeavesAnUnreachablePodToTheGuard()
	s.aPreHookThatIsCutOffLeavesPostHooksPending()
	s.closeWaitsForPreHooksAndNamesThoseThatStillRun()
}

func (s *stage) aTakeoverLeavesAnUnreachablePodToTheGuard() {
	ctx, first := s.t.Context(), s.runner.guard
	_, err := s.runner.record(ctx, pendingHooks{Pods: []podHooks{{PodOf(s.pod), s.diarists("")[0].Post}}}, time.Hour)
	require.NoError(s.t, err)
	object, err := first.hookStore.read(ctx)
	require.NoError(s.t, err)

	require.NoError(s.t, s.runner.takeOver(ctx, s.runner.newGuard(first.name, nil), object))
	require.Len(s.t, s.pending(), 1)

	s.pod = s.ungate(s.pod)
	s.awaitDiary("thaw")
	s.awaitNonePending()
}

// gatedPod makes a pod that starts only after ungate.
func (s *stage) gatedPod(namespace, name string) *corev1.Pod {
	pod := testenv.IdlePod(namespace, name)
	pod.Labels, pod.Spec.SchedulingGates = map[string]string{"app": name}, []corev1.PodSchedulingGate{{Name: "example.com/later"}}
	pod, err := s.Client.CoreV1().Pods(namespace).Create(s.t.Context(), pod, metav1.CreateOptions{})
	require.NoError(s.t, err)
	return pod
}

func (s *stage) ungate(pod *corev1.Pod) *corev1.Pod {
	s.Kubectl(s.t, "", "patch", "pod", "-n", pod.Namespace, pod.Name, "--type=merge", "-p", `{"spec":{"schedulingGates":null}}`)
	return s.ReadyPod(s.t, pod.Namespace, "app="+pod.Name)
}

func (s *stage) awaitNonePending() {
	testenv.Eventually(s.t, func() error {
		if pending := s.pending(); len(pending) > 0 {
			return fmt.Errorf("still owed: %v", pending)
		}
		return nil
	})
}

func (s *stage) closeWaitsForPreHooksAndNamesThoseThatStillRun() {
	for _, pre := range []string{"sleep 86400", "until rm /go 2>/dev/null; do sleep 0.1; done; echo freeze >>/diary"} {
		sets := s.sets(pre, "echo thaw >>/diary")
		sets[0].Pre[0].Timeout = 100 * time.Millisecond
		require.ErrorIs(s.t, s.runner.Around(s.t.Context(), sets, nothing).Err, ErrPreHook)
	}
	closed := make(chan error, 1)
	go func() { closed <- s.runner.Close() }()
	s.InPod(s.t, s.pod, "touch", "/go")
	s.awaitDiary("thaw thaw freeze thaw")

	s.runner.exec.Close() // as when its timeout passes
	require.ErrorContains(s.t, <-closed, "a pre hook may still be running in "+PodOf(s.pod).String()+", and")
	s.awaitDiary("thaw") // by the guard
}

func TestTheGuardRunsWhatAClosedRunnerOwesWhileItsRunLivesOn(t *testing.T) {
	t.Parallel()
	s := newStage(t)
	_, err := s.runner.record(t.Context(), pendingHooks{Pods: []podHooks{{PodOf(s.pod), s.diarists("")[0].Post}}}, time.Hour)
	require.NoError(t, err)
	require.ErrorContains(t, s.runner.guard.close(t.Context()), "still owed")
	s.awaitDiary("thaw")
}
