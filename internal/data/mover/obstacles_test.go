package mover

import (
	"cmp"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"

	"cofferdam.dev/cofferdam/test/testenv"
)

// The events are as the autoscalers and external-provisioner word them.
func TestHowLongAPodThatCannotBeScheduledIsWaitedFor(t *testing.T) {
	const cloning = `failed to provision volume with StorageClass "cephfs": rpc error: code = Aborted desc = clone from snapshot is already in progress`
	for name, c := range map[string]struct {
		autoscaler, pinned, fromSnapshot bool
		reason, message, scheduler       string
		want                             time.Duration
	}{
		"no autoscaler":            {want: schedulingGrace},
		"one that has not decided": {autoscaler: true, want: autoscalerGrace},
		"one that cannot help":     {autoscaler: true, pinned: true, want: schedulingGrace},
		"one that declines":        {autoscaler: true, reason: "NotTriggerScaleUp", want: schedulingGrace},
		"Karpenter declines":       {autoscaler: true, reason: "FailedScheduling", message: "Failed to schedule pod, no nodepools found", want: schedulingGrace},
		"a node is coming":         {reason: "TriggeredScaleUp", want: newNodeTimeout},
		"a snapshot is copied":     {scheduler: "unbound immediate", fromSnapshot: true, reason: "ProvisioningFailed", message: cloning, want: 4*time.Hour + DefaultStartTimeout},
		"an empty volume is stuck": {scheduler: "unbound immediate", reason: "ProvisioningFailed", message: cloning, want: DefaultStartTimeout},
	} {
		synctest.Test(t, func(t *testing.T) {
			claim := testenv.Claim("app", "data", "class")
			pod := testenv.IdlePod("app", "mover", claim)
			pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Reason: corev1.PodReasonUnschedulable, Message: cmp.Or(c.scheduler, "0/2 nodes are available")}}
			objects := []runtime.Object{claim, &corev1.Event{ObjectMeta: metav1.ObjectMeta{Namespace: "app", Name: "event"}, Reason: c.reason, Message: c.message}}
			if c.autoscaler {
				objects = append(objects, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: "cluster-autoscaler-status"}})
			}
			if c.pinned {
				requireNode(&pod.Spec, "node")
			}
			if c.fromSnapshot {
				claim.Spec.DataSource = &corev1.TypedLocalObjectReference{Kind: "VolumeSnapshot"}
			}
			r := &Runner{config: Config{}.withDefaults(), client: fake.NewSimpleClientset(objects...)}
			watch, began := r.newStartWatch("the mover", func() bool { return false }), time.Now()
			for watch.judge(r.podObstacle(t.Context(), "the mover", pod, r.events(t.Context(), pod))) == nil {
				time.Sleep(c.want / 100)
			}
			require.InEpsilon(t, c.want, time.Since(began), 0.03, name)
		})
	}
}

func TestASnapshotIsReadInItsVolumesZone(t *testing.T) {
	node := func(name, zone string, taints ...corev1.Taint) runtime.Object {
		return &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{corev1.LabelOSStable: "linux", corev1.LabelTopologyZone: zone}},
			Spec:       corev1.NodeSpec{Taints: taints},
			Status:     corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}},
		}
	}
	reserved := corev1.Taint{Key: "databases", Effect: corev1.TaintEffectNoSchedule}
	r := &Runner{config: Config{}.withDefaults(), client: fake.NewSimpleClientset(node("a", "east"), node("b", "west", reserved), node("c", "west", reserved))}
	for zone, tolerated := range map[string]bool{"east": false, "west": true} {
		within := &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{
			{Key: corev1.LabelTopologyZone, Operator: corev1.NodeSelectorOpIn, Values: []string{zone}},
		}}}}
		var o order
		require.NoError(t, r.placeNear(t.Context(), &o.place, &corev1.PersistentVolume{Spec: corev1.PersistentVolumeSpec{NodeAffinity: &corev1.VolumeNodeAffinity{Required: within}}}))
		spec := r.moverPod("job", o)
		require.Equal(t, within, spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution)
		require.Equal(t, tolerated, place{tolerations: spec.Tolerations}.tolerates(corev1.Node{Spec: corev1.NodeSpec{Taints: []corev1.Taint{reserved}}}), zone)
	}
}
