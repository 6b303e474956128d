package csisnapshot

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/provision"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/test/testenv"
)

func TestASpareVolumeThatAppearsLateIsGivenBack(t *testing.T) {
	t.Parallel()
	ctx, c, class := t.Context(), testenv.Shared(t), testenv.Name("class")
	cluster, err := kube.New(c.REST)
	require.NoError(t, err)
	// This client's lists never show the volume.
	config := rest.CopyConfig(c.REST)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return blindLister{next} })
	blind, err := kube.New(config)
	require.NoError(t, err)
	name, home := c.LocalVolume(t, c.Nodes(t)[0], class).Name, c.Namespace(t)
	c.Kubectl(t, "", "patch", "pv", name, "-p", `{"spec":{"persistentVolumeReclaimPolicy":"Delete"}}`)
	spare := func() *corev1.PersistentVolume {
		pv, err := c.Client.CoreV1().PersistentVolumes().Get(ctx, name, metav1.GetOptions{})
		require.NoError(t, err)
		return pv
	}
	e := &Exposure{
		disks:  &provision.Volumes{Cluster: blind},
		origin: newOrigin(client{cluster}, home, newName(), v1alpha1.KeptSnapshot{}), owner: Owner{Namespace: home},
		volume: Volume{Claim: testenv.Claim("app", "data", class), PV: spare()},
	}
	e.volume.PV.Spec.Local.Path = "/the/original"
	claim, err := e.Claim(ctx, Homes{}, Wait{Timeout: time.Minute})
	require.NoError(t, err)
	require.Equal(t, name, c.VolumeOf(t, home, claim.Name).Name)

	require.ErrorContains(t, e.Verify(ctx), name+", which was waiting")
	require.NoError(t, e.origin.removeClaim(ctx, e.claim()))
	require.Nil(t, spare().Spec.ClaimRef)
	require.Equal(t, corev1.PersistentVolumeReclaimDelete, spare().Spec.PersistentVolumeReclaimPolicy)
}

type blindLister struct{ next http.RoundTripper }

func (b blindLister) RoundTrip(request *http.Request) (*http.Response, error) {
	request = request.Clone(request.Context())
	request.URL.RawQuery = "labelSelector=none"
	return b.next.RoundTrip(request)
}

func TestAVolumeThatCameAfterItsClaimHadGoneIsReclaimed(t *testing.T) {
	t.Parallel()
	testenv.Need(t, testenv.Controllers)
	ctx, c, home := t.Context(), testenv.Shared(t), testenv.Name("home")
	const template = `{apiVersion: v1, kind: PersistentVolume, metadata: {name: %[1]s-%[2]s, labels: {home: %[1]s}, annotations: {%[3]s}}, spec: {
  capacity: {storage: 1Mi}, accessModes: [ReadWriteOnce], persistentVolumeReclaimPolicy: Retain,
  csi: {driver: absent.example, volumeHandle: %[1]s-%[2]s}, claimRef: {namespace: %[4]s, name: %[5]s, uid: gone}}}`
	provisioned := kube.ProvisionedByAnnotation + ": absent.example"
	var manifests []string
	for name, v := range map[string]struct{ annotations, namespace, claim string }{
		"stray":   {provisioned, home, newName()},
		"spare":   {provisioned + ", " + provision.MatchedAnnotation + `: "yes"`, home, newName()},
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
