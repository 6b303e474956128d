package mover

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"cofferdam.dev/cofferdam/internal/data/mover/mark"
	"cofferdam.dev/cofferdam/test/testenv"
)

// tally counts the mover pods that were given a node: in all, and the most at one time.
type tally struct{ total, peak int }

// countMovers watches the movers' namespace until the result is asked for.
func (f *fixture) countMovers() func() tally {
	watcher, err := f.Client.CoreV1().Pods(f.config.Namespace).Watch(f.t.Context(), metav1.ListOptions{LabelSelector: mark.Component + "=" + mark.Mover})
	require.NoError(f.t, err)
	var counted tally
	var counting sync.WaitGroup
	counting.Go(func() {
		seen, live := map[string]bool{}, map[string]bool{}
		for event := range watcher.ResultChan() {
			pod, ok := event.Object.(*corev1.Pod)
			if !ok || !isScheduled(pod) {
				continue
			}
			seen[pod.Name], live[pod.Name] = true, true
			if hasEnded(pod) || event.Type == watch.Deleted {
				delete(live, pod.Name)
			}
			counted = tally{len(seen), max(counted.peak, len(live))}
		}
	})
	return func() tally { watcher.Stop(); counting.Wait(); return counted }
}

func (f *fixture) orphan(mover *corev1.Pod) {
	f.Kubectl(f.t, "", "delete", "job", "-n", mover.Namespace, mover.Labels[mark.Job], "--cascade=orphan")
}

func TestOrphaningDeleteNeitherDoublesTheTransferNorLeaksThePod(t *testing.T) {
	f := newFixture(t)
	f.config.DataPath.Transfer.Bandwidth = new(resource.MustParse("384Ki"))
	runner, count := f.start(), f.countMovers()
	wait := f.backUp(t.Context(), runner, f.filledClaim("data", bigFile))
	f.awaitMoving()
	mover := f.moverPod()
	f.orphan(mover)
	testenv.Eventually(t, func() error {
		owners := strings.Fields(f.Kubectl(t, "", "get", "-n", mover.Namespace, "pod/"+mover.Name, "secret/"+mover.Labels[mark.Job],
			"-o", "jsonpath={.items[*].metadata.ownerReferences[*].uid}"))
		if len(owners) != 2 || owners[0] != owners[1] || owners[0] == string(mover.OwnerReferences[0].UID) {
			return fmt.Errorf("the pod and its Secret belong to %q", owners)
		}
		return nil
	})
	require.EqualValues(t, 6_000_000, f.succeeded(wait()).Bytes)
	require.Equal(t, tally{total: 1, peak: 1}, count())
}

// The owner is no Job, so the Job controller leaves the finalizer as it does when it has lost track of it.
func TestAPodGoesThoughTheJobControllerKeepsItsFinalizer(t *testing.T) {
	f := newFixture(t)
	runner := f.start()
	owner, err := f.Client.CoreV1().Namespaces().Get(t.Context(), f.config.Namespace, metav1.GetOptions{})
	require.NoError(t, err)
	pod := testenv.IdlePod(f.config.Namespace, "forgotten")
	pod.Finalizers = []string{batchv1.JobTrackingFinalizer}
	pod.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(owner, corev1.SchemeGroupVersion.WithKind("Namespace"))}
	require.NoError(t, runner.removePod(t.Context(), f.StartPod(t, pod)))
}

func TestLostMoverIsReplacedOnlyOnceItHasEnded(t *testing.T) {
	t.Parallel()
	for name, lose := range map[string]func(*fixture, *corev1.Pod){
		"relabelled": func(f *fixture, pod *corev1.Pod) {
			f.Kubectl(f.t, "", "label", "pod", "-n", pod.Namespace, pod.Name, mark.Job+"-")
		},
		"killed": func(f *fixture, pod *corev1.Pod) {
			_, container, _ := strings.Cut(pod.Status.ContainerStatuses[0].ContainerID, "://")
			f.OnNode(f.t, pod.Spec.NodeName, "ctr", "-n", "k8s.io", "tasks", "kill", "--signal", "KILL", container)
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.useBucket()
			f.slowDown()
			runner, count := f.start(), f.countMovers()
			wait := f.backUp(t.Context(), runner, f.filledClaim("data", bigFile))
			f.awaitMoving()
			lose(f, f.moverPod())
			require.EqualValues(t, 6_000_000, f.succeeded(wait()).Bytes)
			require.Equal(t, tally{total: 2, peak: 1}, count())
		})
	}
}

func TestNextProcessAdoptsTheBackupOfAKilledOne(t *testing.T) {
	t.Parallel()
	for name, meanwhile := range map[string]func(*fixture, *corev1.Pod){
		"finished":              func(f *fixture, pod *corev1.Pod) { require.Equal(f.t, corev1.PodSucceeded, f.awaitEnd(pod)) },
		"running, and orphaned": (*fixture).orphan,
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.useBucket()
			f.slowDown()
			claim, count := f.filledClaim("data", bigFile), f.countMovers()
			meanwhile(f, f.killMidTransfer(volumes(claim)[0]))
			result := f.capture(f.start(), claim)
			require.Greater(t, result.MovedBytes, int64(6_000_000), "it is the first mover's result")
			require.Contains(t, f.files(result.Snapshot), "big")
			require.Equal(t, tally{total: 1, peak: 1}, count())
		})
	}
}

func TestNextProcessAdoptsTheRestoreOfAKilledOne(t *testing.T) {
	f := newFixture(t)
	f.useBucket()
	f.slowDown()
	data, claim, count := randomBytes(4<<20), f.newClaim("data"), f.countMovers()
	group := into(claim, f.snapshot("file", data))
	f.killMidTransfer(group.Volumes[0])
	require.EqualValues(t, len(data), f.succeeded(f.restore(f.start(), group)).MovedBytes)
	require.Equal(t, tally{total: 1, peak: 1}, count())
	require.Equal(t, fmt.Sprintf("%x  file\n", sha256.Sum256(data)), f.inVolume(claim, "sha256sum *"))
}

func TestProcessThatIsTakenOverLeavesItsMoversAndAFreshCopyEndsThem(t *testing.T) {
	f := newFixture(t)
	f.useBucket()
	f.config.DataPath.Transfer.Bandwidth = new(resource.MustParse("32Ki"))
	claim := f.filledClaim("data", bigFile)
	earlier, err := Start(t.Context(), f.config, f.newLease())
	require.NoError(t, err)
	wait := f.backUp(t.Context(), earlier, claim)
	f.awaitMoving()
	mover := f.moverPod()

	f.config.DataPath.Transfer.Bandwidth = nil
	later := f.start()
	_, err = wait()
	require.ErrorIs(t, err, errTakenOver)
	require.NoError(t, earlier.Close())
	require.Equal(t, mover.UID, f.moverPod().UID)

	fresh := volumes(claim)
	fresh[0].Fresh = true
	require.EqualValues(t, 6_000_000, f.succeeded(later.Backup(t.Context(), fresh, nil)).Bytes)
	require.NotContains(t, f.objects(mark.Component+"="+mark.Mover), "pods/"+mover.Name)
}

func TestAbandonRemovesWhatAKilledRunLeft(t *testing.T) {
	f := newFixture(t)
	f.useBucket()
	f.slowDown()
	f.orphan(f.killMidTransfer(volumes(f.filledClaim("data", bigFile))[0]))
	require.NotEmpty(t, f.holders())
	for range 2 {
		require.NoError(t, Abandon(t.Context(), f.Client, f.config.Namespace, f.config.Run))
		require.Empty(t, f.objects(TemporaryLabel))
	}
}

func TestTransferThatOutlastsItsTimeoutFailsAndIsNotRepeated(t *testing.T) {
	f := newFixture(t)
	f.config.DataPath.Transfer.Bandwidth = new(resource.MustParse("32Ki"))
	f.config.DataPath.ItemOperationTimeout = &metav1.Duration{Duration: 2 * time.Second}
	outcomes, err := f.backUp(t.Context(), f.start(), f.filledClaim("data", bigFile))()
	require.NoError(t, err)
	require.EqualError(t, outcomes[0].Err, "the transfer took longer than the item operation timeout of 2s")
	require.Len(t, f.moving, 1)
	require.Empty(t, f.objects(mark.Component+"="+mark.Mover))
}
