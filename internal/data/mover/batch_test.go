package mover

import (
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/test/testenv"
)

func init() { batchDelay = time.Minute }

func sized(size string) *corev1.PersistentVolume {
	return &corev1.PersistentVolume{Spec: corev1.PersistentVolumeSpec{Capacity: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse(size)}}}
}

func TestSmallClaimsShareAMoverAndOneThatFailsGetsItsOwn(t *testing.T) {
	f := newFixture(t)
	f.config.DataPath.Mover.PerNode = 1
	runner, count, node := f.start(), f.countMovers(), f.nodes[1]
	var claims []*corev1.PersistentVolumeClaim
	for _, name := range []string{"first", "faulty", "last"} {
		claim := testenv.Claim(f.config.Namespace, name, f.class)
		claim.Annotations = map[string]string{kube.SelectedNodeAnnotation: node}
		claims = append(claims, f.CreateClaim(t, claim))
		f.inVolume(claim, "echo x >"+name)
	}
	list := volumes(claims...)
	list[1].Exclude = []string{"["}
	for i := range list {
		list[i].Node, list[i].Share = node, runner.Share(node, sized("1Gi"))
		require.NoError(t, list[i].Share.Await(t.Context()))
	}

	outcomes, errs := make([][]Outcome, len(list)), make([]error, len(list))
	var calls sync.WaitGroup
	for i := range list {
		calls.Go(func() {
			defer list[i].Share.Leave()
			outcomes[i], errs[i] = runner.Backup(t.Context(), list[i:i+1], nil)
		})
	}
	calls.Wait()
	require.Equal(t, "first", f.files(f.succeeded(outcomes[0], errs[0]).Snapshot))
	require.Equal(t, "last", f.files(f.succeeded(outcomes[2], errs[2]).Snapshot))
	require.NoError(t, errs[1])
	require.ErrorContains(t, outcomes[1][0].Err, "[")
	require.Equal(t, 2, count().total)
}

func TestABatchIsBoundedAndGivesItsSlotBack(t *testing.T) {
	r := &Runner{scheduler: scheduler{slots: runSlots(DefaultPerNode)}}
	require.Nil(t, r.Share("node", sized("5Gi")))
	require.Nil(t, r.Share("", sized("1Mi")))
	for size, want := range map[string]int{"1Mi": maxBatchSize, "4Gi": 4} {
		var shares []*Share
		for range want + 1 {
			shares = append(shares, r.Share("node", sized(size)))
			require.NoError(t, shares[len(shares)-1].Await(t.Context()))
		}
		require.Same(t, shares[0].batch, shares[want-1].batch)
		require.Equal(t, 2, r.scheduler.slots.used.total)
		for _, share := range append(shares, shares[0], r.Share("node", sized(size))) {
			share.Leave()
		}
		require.Zero(t, r.scheduler.slots.used.total)
		require.Zero(t, r.batcher.expected["node"])
		require.Empty(t, r.batcher.open)
	}
}
