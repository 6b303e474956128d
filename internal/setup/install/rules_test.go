package install

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"cofferdam.dev/cofferdam/internal/badinput"
)

func TestAnUpgradeKeepsTheStorageSettingsThatItIsNotGiven(t *testing.T) {
	installed := LocalStorage{DriverName: DefaultDriverName, Directory: "/mnt/disk", KubeletDir: "/k", SnapshotterImage: "sidecar", PullSecrets: []string{"pull"}}
	require.Equal(t, installed, LocalStorage{}.over(installed), "another directory would hide every volume")

	changed := LocalStorage{KubeletDir: "/kubelet/", SnapshotterImage: NoSnapshotter, PullSecrets: []string{}}.over(installed)
	require.Equal(t, LocalStorage{DriverName: DefaultDriverName, Directory: "/mnt/disk", KubeletDir: "/kubelet", PullSecrets: []string{}}, changed)
}

func TestTwoDriversShareNoNameOrDirectory(t *testing.T) {
	usual, other := LocalStorage{}.over(LocalStorage{}), LocalStorage{DriverName: "fast.example.com"}.over(LocalStorage{})
	require.NotEqual(t, usual.ClassName(), other.ClassName())
	require.NotEqual(t, usual.objectName(nodeComponent), other.objectName(nodeComponent))
	require.NotEqual(t, usual.DataDirectory(), other.DataDirectory())
}

func TestSettingsThatTheServerWouldRefuseHalfwayAreRefusedFirst(t *testing.T) {
	require.NoError(t, Settings{Image: "image"}.validate())
	for name, s := range map[string]Settings{
		"label":          {PodLabels: map[string]string{"team": "a b"}},
		"annotation":     {ServiceAccountAnnotations: map[string]string{"a b": ""}},
		"node selector":  {Operator: Operator{NodeSelector: map[string]string{"/": ""}}},
		"variable":       {Operator: Operator{Env: map[string]string{"A=B": ""}}},
		"priority class": {Operator: Operator{PriorityClassName: "High"}},
		"cluster name":   {ClusterName: "prod\n"},
	} {
		s.Image = "image"
		require.True(t, badinput.Is(s.validate()), name)
	}
}

func TestWaitingEndsEarlyOnlyForAPodThatCannotStart(t *testing.T) {
	for _, c := range []struct {
		reason   string
		restarts int32
		hopeless bool
	}{
		{"ContainerCreating", 0, false}, {"ErrImagePull", 0, false}, {"ImagePullBackOff", 0, true},
		{"CrashLoopBackOff", toleratedRestarts - 1, false}, {"CrashLoopBackOff", toleratedRestarts, true},
	} {
		pod := &corev1.Pod{Status: corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{{
			State:        corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: c.reason}},
			RestartCount: c.restarts, LastTerminationState: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{}},
		}}}}
		synctest.Test(t, func(t *testing.T) {
			looks := 0
			err := await(t.Context(), "it", "cofferdam", time.Minute, func(context.Context) error {
				looks++
				return checkPod(pod)
			})
			require.Error(t, err)
			require.Equal(t, c.hopeless, errors.Is(err, errWontStart), "%+v", c)
			require.Equal(t, c.hopeless, looks == 1, "%+v", c)
		})
	}
}
