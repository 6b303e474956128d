package hook

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/lease"
	"cofferdam.dev/cofferdam/internal/storage/repository"
	"cofferdam.dev/cofferdam/test/testenv"
)

// stage is a pod whose hooks keep a diary, and a Runner with a real guard.
type stage struct {
	*testenv.Cluster

	t      *testing.T
	pod    *corev1.Pod
	config Config
	runner *Runner
}

func newStage(t *testing.T) *stage {
	c := testenv.Shared(t)
	s := &stage{Cluster: c, t: t, config: Config{REST: c.REST, Namespace: c.NamespaceName(t), Image: testenv.Image(t)}}
	s.pod = c.StartPod(t, testenv.IdlePod(c.Namespace(t), "app"))
	s.runner = s.start("first")
	return s
}

func (s *stage) start(name string) *Runner {
	config := s.config
	config.Run = repository.Run{Kind: v1alpha1.BackupKind, Name: name, UID: name}
	runner, err := Start(s.t.Context(), config, s.newLease(config.Run), s.sets("true", "true"))
	require.NoError(s.t, err)
	s.t.Cleanup(func() { require.NoError(s.t, runner.Close()) })
	return runner
}

func (s *stage) newLease(run repository.Run) *lease.Lease {
	held := lease.New(s.Client, s.config.Namespace, run)
	s.t.Cleanup(func() { require.NoError(s.t, held.Release()) })
	return held
}

// fallSilent stops the renewals of the run's Lease and leaves it in place, as a kill does.
func (s *stage) fallSilent() {
	s.runner.lease.ExpectPods()
	require.NoError(s.t, s.runner.lease.Release())
}

func shell(stage v1alpha1.HookStage, script string) []Hook {
	return []Hook{{Stage: stage, Container: "main", Command: []string{"sh", "-c", script}, OnError: v1alpha1.HookErrorFail, Timeout: time.Minute}}
}

func (s *stage) sets(pre, post string) []Set {
	return []Set{{Pod: PodOf(s.pod), Pre: shell(v1alpha1.HookStagePre, pre), Post: shell(v1alpha1.HookStagePost, post)}}
}

func (s *stage) diarists(name string) []Set {
	return s.sets("echo freeze"+name+" >>/diary", "echo thaw"+name+" >>/diary")
}

// awaitDiary waits for exactly these words, and then starts a new page.
func (s *stage) awaitDiary(words string) {
	s.t.Helper()
	testenv.Eventually(s.t, func() error {
		if diary := strings.Join(strings.Fields(s.InPod(s.t, s.pod, "sh", "-c", "touch /diary; cat /diary")), " "); diary != words {
			return fmt.Errorf("the diary says %q, not %q", diary, words)
		}
		return nil
	})
	s.InPod(s.t, s.pod, "rm", "/diary")
}

func nothing(context.Context) error { return nil }

func TestRunner(t *testing.T) {
	t.Parallel()
	s := newStage(t)
	for _, step := range []func(){
		s.postHooksAreRecordedFirst, s.guardMayEnterOnlyItsPods, s.outputIsBoundedAndInert, s.aMalformedPostHookFreezesNothing,
		s.aPreHookThatEndsLateIsUndoneAgain, s.theGuardRunsPostHooksTwiceForAPreHookThatItCannotSee,
		s.theDeadlineThaws, s.runsTakeTurnsWithAPod, s.aPodThatHasNotStartedIsPassedOver, s.aPodThatIsStartingIsAwaited, s.aNamesakeIsLeftAlone,
	} {
		step()
	}
	require.NoError(t, s.runner.Close())
	for _, namespace := range []string{s.config.Namespace, s.pod.Namespace} {
		require.Empty(t, s.Kubectl(t, "", "get", "jobs,pods,configmaps,serviceaccounts,roles,rolebindings", "-o", "name", "-n", namespace, "-l", "cofferdam.dev/temporary"))
	}
}

func (s *stage) pending() map[string]pendingHooks {
	object, err := s.runner.guard.hookStore.read(s.t.Context())
	require.NoError(s.t, err)
	return pendingIn(object)
}

func (s *stage) onlyPending() pendingHooks {
	pending := slices.Collect(maps.Values(s.pending()))
	require.Len(s.t, pending, 1)
	return pending[0]
}

func (s *stage) postHooksAreRecordedFirst() {
	outcomes := make(chan Outcome)
	go func() {
		outcomes <- s.runner.Around(s.t.Context(), s.sets("echo freezing >>/diary; until rm /go; do sleep 0.1; done", "echo thaw >>/diary"), func(context.Context) error {
			if s.onlyPending().Late > 0 {
				return errors.New("the guard would pay twice, though the pre hook has ended")
			}
			return nil
		})
	}()
	s.awaitDiary("freezing")
	require.Equal(s.t, time.Minute, s.onlyPending().Late)
	s.InPod(s.t, s.pod, "touch", "/go")
	outcome := <-outcomes
	require.True(s.t, outcome.Quiesced, outcome)
	require.Empty(s.t, s.pending())
	s.awaitDiary("thaw")
}

func (s *stage) guardMayEnterOnlyItsPods() {
	for pod, want := range map[string]bool{s.pod.Name: true, "neighbour": false} {
		review, err := s.Client.AuthorizationV1().SubjectAccessReviews().Create(s.t.Context(), &authorizationv1.SubjectAccessReview{
			Spec: authorizationv1.SubjectAccessReviewSpec{
				User:               "system:serviceaccount:" + s.config.Namespace + ":" + s.runner.guard.name,
				ResourceAttributes: &authorizationv1.ResourceAttributes{Namespace: s.pod.Namespace, Verb: "create", Resource: "pods", Subresource: "exec", Name: pod},
			},
		}, metav1.CreateOptions{})
		require.NoError(s.t, err)
		require.Equal(s.t, want, review.Status.Allowed, pod)
	}
}

func (s *stage) outputIsBoundedAndInert() {
	outcome := s.runner.Around(s.t.Context(), s.sets(`yes | head -c 1000000; printf '\033[2Jthe end'; exit 7`, "echo thaw >>/diary"), func(context.Context) error {
		return errors.New("captured after a failed pre hook")
	})
	require.ErrorIs(s.t, outcome.Err, ErrPreHook)
	require.Regexp(s.t, `^exit status 7: …[y ]{1,1000}[y ]{1,1000}[y ]{1,48}\[2Jthe end$`, outcome.Results[0].Message)
	s.awaitDiary("thaw")

	sets := s.sets("", "true")
	sets[0].Pre[0].Command = []string{"sync -f /"}
	require.ErrorContains(s.t, s.runner.Around(s.t.Context(), sets, nothing).Err, "no shell is added")
	sets[0].Pre[0].Command = []string{"/pause"}
	require.ErrorContains(s.t, s.runner.Around(s.t.Context(), sets, nothing).Err, `app: container main cannot start the command: exec: "/pause"`)
}

func (s *stage) aMalformedPostHookFreezesNothing() {
	sets := s.diarists("")
	sets[0].Post[0].Fault = errors.New("a typo")
	require.ErrorContains(s.t, s.runner.Around(s.t.Context(), sets, nothing).Err, "a typo")
	s.awaitDiary("")
}

func (s *stage) aPreHookThatEndsLateIsUndoneAgain() {
	sets := s.sets("until rm /go 2>/dev/null; do sleep 0.1; done; echo freeze >>/diary", "echo thaw >>/diary")
	sets[0].Pre[0].Timeout = 500 * time.Millisecond
	require.ErrorContains(s.t, s.runner.Around(s.t.Context(), sets, nothing).Err, "timeout of 500ms")
	s.InPod(s.t, s.pod, "touch", "/go")
	s.awaitDiary("thaw freeze thaw")
	s.awaitNonePending()
}

func (s *stage) theGuardRunsPostHooksTwiceForAPreHookThatItCannotSee() {
	_, err := s.runner.record(s.t.Context(), pendingHooks{Pods: []podHooks{{PodOf(s.pod), s.diarists("")[0].Post}}, Late: time.Millisecond}, 0)
	require.NoError(s.t, err)
	s.awaitDiary("thaw thaw")
	s.awaitNonePending()
}

func (s *stage) theDeadlineThaws() {
	s.runner.config.Deadline = 4 * time.Second
	outcome := s.runner.Around(s.t.Context(), s.diarists(""), func(context.Context) error {
		s.awaitDiary("freeze thaw")
		return nil
	})
	s.runner.config.Deadline = 0
	require.False(s.t, outcome.Quiesced)
	require.Contains(s.t, fmt.Sprint(outcome.Err, outcome.Results[len(outcome.Results)-1].Message), "deadline of 4s")
}

func (s *stage) runsTakeTurnsWithAPod() {
	second, outcomes := s.start("second"), make(chan Outcome)
	first := s.runner.Around(s.t.Context(), s.diarists("1"), func(ctx context.Context) error {
		go func() { outcomes <- second.Around(ctx, s.diarists("2"), nothing) }()
		time.Sleep(time.Second) // time enough to barge in
		return nil
	})
	require.True(s.t, first.Quiesced)
	require.True(s.t, (<-outcomes).Quiesced)
	s.awaitDiary("freeze1 thaw1 freeze2 thaw2")
	require.NoError(s.t, second.Close())
}

func (s *stage) aPodThatHasNotStartedIsPassedOver() {
	surge := s.gatedPod(s.pod.Namespace, "surge")
	sets := append(s.diarists(""), Set{Pod: PodOf(surge), Pre: shell(v1alpha1.HookStagePre, "true"), Unstarted: unstarted(surge)})
	outcome := s.runner.Around(s.t.Context(), sets, nothing)
	require.True(s.t, outcome.Quiesced, outcome)
	require.Equal(s.t, Preview(sets[1:]), outcome.Results[:1])
	require.Equal(s.t, v1alpha1.OutcomeSkipped, outcome.Results[0].Outcome)

	outcome = s.runner.Around(s.t.Context(), sets, func(context.Context) error {
		s.ungate(surge)
		return nil
	})
	require.False(s.t, outcome.Quiesced)
	require.Contains(s.t, outcome.Results[len(outcome.Results)-1].Message, "started during the capture")

	outcome = s.runner.Around(s.t.Context(), sets, nothing)
	require.True(s.t, outcome.Quiesced, outcome)
	require.Equal(s.t, v1alpha1.OutcomeRan, outcome.Results[1].Outcome, "it has started since the plan was made")
	s.awaitDiary("freeze thaw freeze thaw freeze thaw")
}

func (s *stage) aPodThatIsStartingIsAwaited() {
	pod, err := s.Client.CoreV1().Pods(s.pod.Namespace).Create(s.t.Context(), testenv.IdlePod(s.pod.Namespace, "starting"), metav1.CreateOptions{})
	require.NoError(s.t, err)
	outcome := s.runner.Around(s.t.Context(), []Set{{Pod: PodOf(pod), Pre: shell(v1alpha1.HookStagePre, "true"), Unstarted: unstarted(pod)}}, nothing)
	require.True(s.t, outcome.Quiesced, outcome)
	require.Equal(s.t, v1alpha1.OutcomeRan, outcome.Results[0].Outcome)
}

func (s *stage) aNamesakeIsLeftAlone() {
	outcome := s.runner.Around(s.t.Context(), s.diarists(""), func(context.Context) error {
		s.Kubectl(s.t, "", "delete", "pod", "-n", s.pod.Namespace, s.pod.Name)
		s.StartPod(s.t, testenv.IdlePod(s.pod.Namespace, s.pod.Name))
		return nil
	})
	require.False(s.t, outcome.Quiesced)
	require.Equal(s.t, errGone.Error(), outcome.Results[1].Message)
	s.awaitDiary("")
}

func TestARunThatWasTakenForDeadCarriesOn(t *testing.T) {
	t.Parallel()
	s := newStage(t)
	outcome := s.runner.Around(t.Context(), s.diarists(""), func(ctx context.Context) error {
		s.fallSilent()
		s.awaitDiary("freeze thaw")
		testenv.Eventually(t, func() error {
			if _, err := s.runner.guard.hookStore.read(ctx); !errors.Is(err, errNoStore) {
				return errors.New("the guard has not left")
			}
			return nil
		})
		return nil
	})
	require.False(t, outcome.Quiesced)
	require.True(t, Stops(outcome.Results[len(outcome.Results)-1]))
	s.awaitDiary("thaw") // in doubt, once more

	s.runner.lease = s.newLease(s.runner.config.Run) // the renewals begin again
	require.NoError(t, s.runner.lease.Acquire(t.Context()))
	require.True(t, s.runner.Around(t.Context(), s.diarists(""), nothing).Quiesced, "under a new guard")
	s.awaitDiary("freeze thaw")
}

func TestSettleRunsThePostHooksOfARunWhoseGuardDiedToo(t *testing.T) {
	t.Parallel()
	s := newStage(t)
	_, err := s.runner.record(t.Context(), pendingHooks{Pods: []podHooks{{PodOf(s.pod), s.diarists("")[0].Post}}, Late: time.Second}, time.Hour)
	require.NoError(t, err)
	s.Kubectl(t, "", "delete", "job", "-n", s.config.Namespace, s.runner.guard.name, "--cascade=foreground")
	s.fallSilent()

	require.NoError(t, Settle(t.Context(), s.runner.config, s.newLease(s.runner.config.Run)))
	s.awaitDiary("thaw thaw") // at once, and when its pre hook must have ended
	require.Empty(t, s.Kubectl(t, "", "get", "roles,rolebindings", "-o", "name", "-n", s.pod.Namespace))
}
