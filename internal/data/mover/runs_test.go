package mover

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"cofferdam.dev/cofferdam/internal/data/lease"
	"cofferdam.dev/cofferdam/internal/data/mover/agent"
	"cofferdam.dev/cofferdam/internal/data/mover/mark"
	"cofferdam.dev/cofferdam/internal/storage/repository"
	"cofferdam.dev/cofferdam/test/testenv"
)

const victimCommand = "victim"

// victimOrder tells a process, which the test will kill, what to back up or restore.
type victimOrder struct {
	Kubeconfig string
	Repository repository.Config
	Config     Config
	Volume     Volume
}

func victim() (err error) {
	ctx := context.Background()
	var order victimOrder
	if err := json.NewDecoder(os.Stdin).Decode(&order); err != nil {
		return err
	}
	if order.Config.REST, err = clientcmd.BuildConfigFromFlags("", order.Kubeconfig); err != nil {
		return err
	}
	if order.Config.Repo, err = repository.Open(ctx, order.Repository); err != nil {
		return err
	}
	runner, err := Start(ctx, order.Config, lease.New(kubernetes.NewForConfigOrDie(order.Config.REST), order.Config.Namespace, order.Config.Run))
	if err != nil {
		return err
	}
	if order.Volume.Snapshot != "" {
		err = runner.Restore(ctx, []Group{{Volumes: []Volume{order.Volume}}}, func(o Outcome) { fmt.Fprintln(os.Stderr, o.Err) })
		return errors.Join(errors.New("the restore ended before it was killed"), err)
	}
	outcomes, err := runner.Backup(ctx, []Volume{order.Volume}, nil)
	return errors.Join(errors.New("the backup ended before it was killed"), err, outcomes[0].Err)
}

// killMidTransfer kills a run once its mover has opened the repository, and returns the mover.
func (f *fixture) killMidTransfer(volume Volume) *corev1.Pod {
	input, err := json.Marshal(map[string]any{
		"Kubeconfig": f.Kubeconfig, "Repository": f.config.Repo.Config(), "Volume": volume,
		"Config": map[string]any{
			"Namespace": f.config.Namespace, "Image": f.config.Image, "PodEndpoint": f.config.PodEndpoint,
			"Run": f.config.Run, "DataPath": f.config.DataPath,
		},
	})
	require.NoError(f.t, err)
	self, err := os.Executable()
	require.NoError(f.t, err)
	process := exec.CommandContext(f.t.Context(), self, victimCommand)
	process.Stdin, process.Stderr = bytes.NewReader(input), f.t.Output()
	require.NoError(f.t, process.Start())
	mover := f.openedMover()
	require.NoError(f.t, process.Process.Kill())
	require.ErrorContains(f.t, process.Wait(), "killed")
	return mover
}

// openedMover waits for a mover that has opened the repository.
func (f *fixture) openedMover() *corev1.Pod {
	mover := f.moverPod()
	testenv.Eventually(f.t, func() error {
		log, err := f.Client.CoreV1().Pods(mover.Namespace).GetLogs(mover.Name, &corev1.PodLogOptions{}).DoRaw(f.t.Context())
		if err == nil && !bytes.Contains(log, []byte(agent.Opened)) {
			return errors.New("the mover has not opened the repository")
		}
		return err
	})
	return mover
}

func (f *fixture) awaitEnd(pod *corev1.Pod) (phase corev1.PodPhase) {
	testenv.Eventually(f.t, func() error {
		now, err := f.Client.CoreV1().Pods(pod.Namespace).Get(f.t.Context(), pod.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if phase = now.Status.Phase; !hasEnded(now) {
			return fmt.Errorf("pod %s is %s", pod.Name, phase)
		}
		return nil
	})
	return phase
}

func TestRelayedMoverEndsWithItsRunAndTheNextRunCleansUp(t *testing.T) {
	f := newFixture(t)
	f.slowDown()
	mover := f.killMidTransfer(volumes(f.filledClaim("data", bigFile))[0])
	require.Equal(t, corev1.PodFailed, f.awaitEnd(mover))
	litter := mark.Runner + "=" + mover.Labels[mark.Runner]
	left := f.objects(litter)
	require.Len(t, left, 5, "the Job, its pod and Secret, the holder and the Lease")

	f.config.Run.Name = "another"
	f.start()
	require.Equal(t, left, f.objects(litter), "it may yet be resumed")
	f.config.Run.Name, f.config.Run.UID = "nightly", testenv.Name("uid")
	f.start()
	require.Empty(t, f.objects(litter))
}

func TestLiveRunOfTheSameNameIsLeftAloneAndKeepsItsPodsAlive(t *testing.T) {
	f := newFixture(t)
	f.slowDown()
	runner := f.start()
	wait := f.backUp(t.Context(), runner, f.filledClaim("data", bigFile))
	f.awaitMoving()
	job := f.moverPod().OwnerReferences[0].Name
	require.NoError(t, runner.extendExpiry(t.Context()))
	extended, err := runner.jobs().Get(t.Context(), job, metav1.GetOptions{})
	require.NoError(t, err)
	require.GreaterOrEqual(t, *extended.Spec.ActiveDeadlineSeconds, int64(agent.MoverExpiry.Seconds()))
	require.NotEmpty(t, f.holders()[0].Annotations[mark.Heartbeat])

	f.config.Run.UID = testenv.Name("uid")
	require.NoError(t, f.start().Close())
	f.succeeded(wait())
	require.Empty(t, f.moving, "the first mover was not replaced")
}

func TestSecondRunMayNotWriteToTheSameClaim(t *testing.T) {
	f := newFixture(t)
	f.config.DataPath.Transfer.Bandwidth = new(resource.MustParse("32Ki"))
	group := into(f.filledClaim("data", "true"), f.snapshot("file", randomBytes(8<<20)))
	one := f.start()
	f.config.Run.Name = "rival"
	two := f.start()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	returned := make(chan error, 1)
	go func() { returned <- one.Restore(ctx, []Group{group}, func(Outcome) {}) }()
	f.awaitMoving()
	var outcome Outcome
	require.NoError(t, two.Restore(t.Context(), []Group{group}, func(o Outcome) { outcome = o }))
	require.ErrorContains(t, outcome.Err, "another run, Backup/nightly, is writing to this claim")
	cancel()
	require.ErrorIs(t, <-returned, context.Canceled)
	require.Empty(t, f.holders())
}

func TestOnlyOneRunMayReserveANamespace(t *testing.T) {
	f := newFixture(t)
	one := f.start()
	f.config.Run.Name = "rival"
	two := f.start()
	require.NoError(t, one.Reserve(t.Context(), []string{"shop", "blog"}))
	require.NoError(t, two.Reserve(t.Context(), []string{"wiki"}))
	require.ErrorContains(t, two.Reserve(t.Context(), []string{"blog"}), "Backup/nightly, is restoring in place in blog")
	require.NoError(t, one.lease.Release()) // before Close, this only ends the renewals, as a kill does
	require.Eventually(t, func() bool { return two.Reserve(t.Context(), []string{"blog"}) == nil }, time.Minute, time.Second)
	require.Empty(t, f.objects(mark.Runner+"="+one.id))
}

func TestNodeLimitsHoldAcrossRuns(t *testing.T) {
	t.Parallel()
	for name, limit := range map[string]func(*Config){
		"movers": func(c *Config) { c.DataPath.Mover.PerNode = 1 },
		"cache": func(c *Config) {
			c.DataPath.Cache.Limit, c.DataPath.Cache.NodeLimit = new(resource.MustParse("64Mi")), resource.MustParse("100Mi")
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			limit(&f.config)
			a, b, c := f.filledClaim("a", "true"), f.filledClaim("b", "true"), f.filledClaim("c", "true")
			f.startPod(testenv.IdlePod(f.namespace, "app", a, b, c))
			one := f.start()
			f.config.Run.Name = "other"
			two := f.start()

			count := f.countMovers()
			waitOne, waitTwo := f.backUp(t.Context(), one, a, b), f.backUp(t.Context(), two, c)
			f.succeeded(waitOne())
			f.succeeded(waitTwo())
			require.Equal(t, tally{total: 3, peak: 1}, count())
		})
	}
}

func TestATurnKeepsItsRoomFromOtherRuns(t *testing.T) {
	f := newFixture(t)
	f.config.DataPath.Mover.PerNode = 1
	claim := f.filledClaim("data", "true")
	f.startPod(testenv.IdlePod(f.namespace, "app", claim))
	one := f.start()
	f.config.Run.Name = "other"
	two, both, pods := f.start(), volumes(claim, claim), f.index()

	turn, release, err := one.AwaitTurn(t.Context(), both, pods)
	require.NoError(t, err)
	granted := make(chan error, 1)
	go func() {
		_, release, err := two.AwaitTurn(t.Context(), both, pods)
		if err == nil {
			release()
		}
		granted <- err
	}()
	list := volumes(claim)
	list[0].Turn = turn
	f.succeeded(one.Backup(t.Context(), list, pods))
	require.Empty(t, granted)

	// The holders' movers may be waiting for its room.
	require.NoError(t, one.holders.Acquire(t.Context(), MaxHolders))
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	go func() {
		if <-granted == nil {
			cancel()
		}
	}()
	list[0].Claim = f.filledClaim("idle", "true")
	_, err = one.Backup(ctx, list, pods)
	require.ErrorIs(t, err, context.Canceled, "the Turn is given up")
	release()
}
