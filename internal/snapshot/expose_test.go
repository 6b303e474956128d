package snapshot

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/testenv"
)

func TestOnlyAProvisionedVolumeIsOurs(t *testing.T) {
	claim := objects(t, `{metadata: {name: c, uid: u, creationTimestamp: "2026-01-01T00:00:01Z"}}`)[0]
	for metadata, ours := range map[string]bool{
		`creationTimestamp: "2026-01-01T00:00:02Z"`:                                                             true,
		`creationTimestamp: "2026-01-01T00:00:00Z"`:                                                             false,
		`creationTimestamp: "2026-01-01T00:00:02Z", annotations: {pv.kubernetes.io/bound-by-controller: "yes"}`: false,
	} {
		volume := objects(t, `{metadata: {name: v, `+metadata+`}, spec: {claimRef: {uid: u}}}`)[0]
		require.Equal(t, ours, MadeFor(volume, claim), metadata)
	}
}

func TestASpareVolumeNeitherPassesForTheSnapshotNorIsErased(t *testing.T) {
	t.Parallel()
	ctx, c, class := t.Context(), testenv.Shared(t), testenv.Name("class")
	name, home := c.LocalVolume(t, c.Nodes(t)[0], class).Name, c.Namespace(t)
	c.Kubectl(t, "", "patch", "pv", name, "-p", `{"spec":{"persistentVolumeReclaimPolicy":"Delete"}}`)
	spare := func() *corev1.PersistentVolume {
		pv, err := c.Client.CoreV1().PersistentVolumes().Get(ctx, name, metav1.GetOptions{})
		require.NoError(t, err)
		return pv
	}
	cluster, err := kube.New(c.REST)
	require.NoError(t, err)
	e := &Exposure{
		origin: newOrigin(client{cluster}, home, newName(), v1alpha1.KeptSnapshot{}), owner: Owner{Namespace: home},
		volume: Volume{Claim: testenv.Claim("app", "data", class), PV: spare()},
	}
	claim, err := e.Claim(ctx, "")
	require.NoError(t, err)
	require.Equal(t, name, c.VolumeOf(t, home, claim.Name).Name)

	require.ErrorContains(t, e.Verify(ctx), name+", which was waiting")
	require.NoError(t, e.origin.removeClaim(ctx, e.claim()))
	require.Equal(t, corev1.PersistentVolumeReclaimRetain, spare().Spec.PersistentVolumeReclaimPolicy)
}

func TestAVolumeThatCameAfterItsClaimHadGoneIsReclaimed(t *testing.T) {
	t.Parallel()
	testenv.Need(t, testenv.Controllers)
	ctx, c, home := t.Context(), testenv.Shared(t), testenv.Name("home")
	const template = `{apiVersion: v1, kind: PersistentVolume, metadata: {name: %[1]s-%[2]s, labels: {home: %[1]s}, annotations: {%[3]s}}, spec: {
  capacity: {storage: 1Mi}, accessModes: [ReadWriteOnce], persistentVolumeReclaimPolicy: Retain,
  csi: {driver: absent.example, volumeHandle: x}, claimRef: {namespace: %[4]s, name: %[5]s, uid: gone}}}`
	provisioned := kube.ProvisionedByAnnotation + ": absent.example"
	var manifests []string
	for name, v := range map[string]struct{ annotations, namespace, claim string }{
		"stray":   {provisioned, home, newName()},
		"spare":   {provisioned + ", " + matchedAnnotation + `: "yes"`, home, newName()},
		"static":  {"", home, newName()},
		"users":   {provisioned, home, "data"},
		"foreign": {provisioned, home + "-2", newName()},
	} {
		manifests = append(manifests, "---\n"+fmt.Sprintf(template, home, name, v.annotations, v.namespace, v.claim))
	}
	c.Kubectl(t, strings.Join(manifests, "\n"), "create", "-f", "-")
	defer c.Kubectl(t, "", "delete", "pv", "-l", "home="+home, "--wait=false")
	c.Kubectl(t, "", "wait", "pv", "-l", "home="+home, "--for=jsonpath={.status.phase}=Released", "--timeout=2m")

	cluster, err := kube.New(c.REST)
	require.NoError(t, err)
	require.NoError(t, client{cluster}.reclaimStrays(ctx, home))
	doomed := c.Kubectl(t, "", "get", "pv", "-l", "home="+home, "-o", `jsonpath={.items[?(@.spec.persistentVolumeReclaimPolicy=="Delete")].metadata.name}`)
	require.Equal(t, home+"-stray", doomed)
}
