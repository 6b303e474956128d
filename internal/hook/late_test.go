package hook

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/internal/testenv"
)

func TestWhatComesLateIsStillUndone(t *testing.T) {
	t.Parallel()
	c := testenv.Shared(t)
	s := &stage{Cluster: c, t: t, config: Config{REST: c.REST, Namespace: c.NamespaceName(t), Image: testenv.Image(t)}}
	pod := testenv.IdlePod(c.Namespace(t), "app")
	pod.Labels, pod.Spec.SchedulingGates = map[string]string{"app": "app"}, []corev1.PodSchedulingGate{{Name: "example.com/later"}}
	var err error
	s.pod, err = c.Client.CoreV1().Pods(pod.Namespace).Create(t.Context(), pod, metav1.CreateOptions{})
	require.NoError(t, err)
	s.runner, err = Start(t.Context(), s.config, s.diarists(""))
	require.NoError(t, err)

	s.aTakeoverLeavesAnUnreachablePodToTheGuard()
	s.closeWaitsForPreHooksAndNamesThoseThatStillRun()
}

func (s *stage) aTakeoverLeavesAnUnreachablePodToTheGuard() {
	ctx, first := s.t.Context(), s.runner.guard
	_, err := s.runner.record(ctx, debt{Pods: []owed{{PodOf(s.pod), s.diarists("")[0].Post}}}, time.Hour)
	require.NoError(s.t, err)
	object, err := first.ledger.read(ctx)
	require.NoError(s.t, err)

	require.NoError(s.t, s.runner.takeOver(ctx, s.runner.newGuard(first.name, nil), object))
	require.Len(s.t, s.debts(), 1)

	s.Kubectl(s.t, "", "patch", "pod", "-n", s.pod.Namespace, s.pod.Name, "--type=merge", "-p", `{"spec":{"schedulingGates":null}}`)
	s.pod = s.ReadyPod(s.t, s.pod.Namespace, "app=app")
	s.awaitDiary("thaw")
	testenv.Eventually(s.t, func() error {
		if debts := s.debts(); len(debts) > 0 {
			return fmt.Errorf("still owed: %v", debts)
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

	s.runner.exec.Close() // as when its patience ends
	require.ErrorContains(s.t, <-closed, "a pre hook is still running in "+PodOf(s.pod).String()+", and")
}
