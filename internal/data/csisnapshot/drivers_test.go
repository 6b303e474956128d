package csisnapshot

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/provision"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/test/testenv"
)

func TestTarArchivesPassForSnapshotsOnlyOnRequest(t *testing.T) {
	for annotations, want := range map[string]string{"": "", OffAnnotation + `: "false"`: "nfs"} {
		classes := newClasses(singles, objects(t, "{driver: nfs.csi.k8s.io, metadata: {name: nfs, annotations: {"+annotations+"}}}"))
		choice := classes.choose("nfs.csi.k8s.io")
		require.Equal(t, want, choice.Class)
		require.Contains(t, choice.Rule, map[string]string{"": "tar archives", "nfs": "only class"}[want])
	}
}

func TestSecretsAreThoseOfTheOriginalClaim(t *testing.T) {
	claim := testenv.Claim("shop", "data", "class")
	claim.Annotations = map[string]string{"team.example/key": "blue"}
	require.Equal(t, map[string]string{
		"csi.storage.k8s.io/node-stage-secret-name": "data-blue", "csiProvisionerSecretNamespace": "shop", "csi.storage.k8s.io/secret-name": "pv-1", "subDir": "${pvc.metadata.name}",
	}, resolveSecrets(map[string]string{
		"csi.storage.k8s.io/node-stage-secret-name": "${pvc.name}-${pvc.annotations['team.example/key']}", "csiProvisionerSecretNamespace": "${pvc.namespace}",
		"csi.storage.k8s.io/secret-name": "${pv.name}", "subDir": "${pvc.metadata.name}",
	}, Volume{Claim: claim, PV: &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "pv-1"}}}))
}

func TestATemporaryClaimSuitsItsDriver(t *testing.T) {
	t.Parallel()
	c := testenv.Shared(t)
	cluster, err := kube.New(c.REST)
	require.NoError(t, err)
	ready := `status: {conditions: [{type: Ready, status: "True"}]}`
	homes := newHomes(objects(t, "{metadata: {name: a, labels: {zone: east}}, "+ready+"}",
		"{metadata: {name: b, labels: {zone: west}}, spec: {taints: [{key: k}]}, "+ready+"}", "{metadata: {name: c, labels: {zone: west}}, "+ready+"}"))
	home := c.Namespace(t)
	claimFor := func(driver string, mode storagev1.VolumeBindingMode) *corev1.PersistentVolumeClaim {
		pv := &corev1.PersistentVolume{Spec: corev1.PersistentVolumeSpec{StorageClassName: testenv.Name("class"), NodeAffinity: &corev1.VolumeNodeAffinity{
			Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{
				{Key: "zone", Operator: corev1.NodeSelectorOpNotIn, Values: []string{"east"}},
			}}}},
		}}}
		kept := v1alpha1.KeptSnapshot{Driver: driver, RestoreSize: 1 << 20}
		e := &Exposure{
			disks: &provision.Volumes{Cluster: cluster}, origin: newOrigin(client{cluster}, home, newName(), kept), owner: Owner{Namespace: home}, kept: kept,
			volume: Volume{Claim: testenv.Claim("app", "data", "class"), PV: pv, Class: &storagev1.StorageClass{VolumeBindingMode: &mode}},
		}
		claim, err := e.Claim(t.Context(), homes, Wait{Timeout: time.Minute})
		require.NoError(t, err)
		return claim
	}
	zonal := claimFor("cinder.csi.openstack.org", storagev1.VolumeBindingImmediate)
	require.Equal(t, "c", zonal.Annotations[kube.SelectedNodeAnnotation])
	require.Equal(t, []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}, zonal.Spec.AccessModes)
	ceph := claimFor("rook-ceph.cephfs.csi.ceph.com", storagev1.VolumeBindingWaitForFirstConsumer)
	require.NotContains(t, ceph.Annotations, kube.SelectedNodeAnnotation, "an autoscaler can help only a pod that is not tied to a node")
	require.Equal(t, []corev1.PersistentVolumeAccessMode{corev1.ReadOnlyMany}, ceph.Spec.AccessModes)
}

func TestAnErrorAfterTheCutCountsOnlyIfItKeepsComingBack(t *testing.T) {
	t.Parallel()
	c := testenv.Shared(t)
	c.InstallSnapshotCRDs(t)
	cluster, err := kube.New(c.REST)
	require.NoError(t, err)
	content := singles.contents.named("", testenv.Name("content"))
	c.Kubectl(t, fmt.Sprintf(`{apiVersion: snapshot.storage.k8s.io/v1, kind: VolumeSnapshotContent, metadata: {name: %s}, spec: {driver: absent.test,
		deletionPolicy: Retain, source: {volumeHandle: disk}, volumeSnapshotRef: {namespace: absent, name: absent}}}`, content.name), "create", "-f", "-")
	defer c.Kubectl(t, "", "delete", "volumesnapshotcontent", content.name, "--wait=false")
	fail := func(message string) {
		_, err := client{cluster}.merge(t.Context(), content, "/status", kube.MergePatch(message, "status", "error", "message"))
		require.NoError(t, err)
	}
	lasting := make(chan error, 1)
	go func() { lasting <- client{cluster}.awaitLastingError(t.Context(), content, 0) }()
	fail("rpc error: code = ResourceExhausted desc = too many snapshots at once")
	for range minRelapses {
		fail("rpc error: code = Internal desc = a hiccup")
		testenv.Eventually(t, func() error {
			return testenv.Matches("^$", c.Kubectl(t, "", "get", "volumesnapshotcontent", content.name, "-o", "jsonpath={.status.error}"))
		})
		require.Empty(t, lasting)
	}
	fail("rpc error: code = Internal desc = the snapshot is in state error")
	require.ErrorContains(t, <-lasting, "in state error")
}
