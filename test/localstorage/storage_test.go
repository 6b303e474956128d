// Package localstorage tests node-local storage on the lab's nodes, as a user meets it.
package localstorage

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"cofferdam.dev/cofferdam/internal/data/nodelocal"
	"cofferdam.dev/cofferdam/internal/localvolume/localvolumetest"
	"cofferdam.dev/cofferdam/internal/setup/install"
	"cofferdam.dev/cofferdam/test/testenv"
)

func TestMain(m *testing.M) {
	testenv.RunAtOnce(6)
	m.Run()
}

func TestVolumes(t *testing.T) {
	t.Parallel()
	c := testenv.Shared(t)
	d := localvolumetest.Install(t, c)
	for name, test := range map[string]func(*testing.T, *testenv.Cluster, *localvolumetest.Driver, string){
		"writing past the size harms nobody": writePastTheSize,
		"too large a claim waits":            claimTooMuch,
		"immediate binding":                  bindImmediately,
		"a removed label comes back":         removeTheLabel,
		"a group snapshot":                   snapshotAGroup,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, c, d, c.Namespace(t))
		})
	}
}

func writePastTheSize(t *testing.T, c *testenv.Cluster, d *localvolumetest.Driver, ns string) {
	greedy, neighbour := c.CreateClaim(t, testenv.Claim(ns, "greedy", d.Class)), c.CreateClaim(t, testenv.Claim(ns, "neighbour", d.Class))
	raw := c.CreateClaim(t, testenv.BlockClaim(ns, "raw", d.Class))
	pod := c.StartPod(t, testenv.IdlePod(ns, "app", greedy, neighbour, raw))
	for _, target := range []string{"/data/greedy/big", "/dev/raw"} {
		_, err := c.TryInPod(t.Context(), pod, "dd", "if=/dev/zero", "of="+target, "bs=1M", "count=100", "conv=fsync")
		require.ErrorContains(t, err, "No space left on device")
	}
	c.InPod(t, pod, "dd", "if=/dev/zero", "of=/data/neighbour/fits", "bs=1M", "count=20", "conv=fsync")
	pv, node := localvolumetest.Volume(t, c, greedy)
	require.Equal(t, pod.Spec.NodeName, node)
	var taken int
	_, err := fmt.Sscan(c.OnNode(t, node, "du", "-sm", d.DataDirectory+"/volumes/"+pv.Spec.CSI.VolumeHandle), &taken)
	require.NoError(t, err)
	require.LessOrEqual(t, taken, 65, "MiB of the node's disk")
}

func claimTooMuch(t *testing.T, c *testenv.Cluster, d *localvolumetest.Driver, ns string) {
	claim := testenv.Claim(ns, "huge", d.Class)
	claim.Spec.Resources.Requests[corev1.ResourceStorage] = resource.MustParse("100Ti")
	// As if the scheduler had gone by a capacity that was out of date.
	claim.Annotations = map[string]string{"volume.kubernetes.io/selected-node": c.Nodes(t)[0]}
	localvolumetest.AwaitEvent(t, c, c.CreateClaim(t, claim), "not enough room")
	pods := c.Client.CoreV1().Pods(ns)
	_, err := pods.Create(t.Context(), testenv.IdlePod(ns, "app", claim), metav1.CreateOptions{})
	require.NoError(t, err)
	testenv.Eventually(t, func() error {
		pod, err := pods.Get(t.Context(), "app", metav1.GetOptions{})
		if err == nil && !strings.Contains(pod.Status.String(), "did not have enough free storage") {
			return fmt.Errorf("the pod is %v", pod.Status)
		}
		return err
	})
}

func bindImmediately(t *testing.T, c *testenv.Cluster, d *localvolumetest.Driver, ns string) {
	pv, home := localvolumetest.Volume(t, c, c.CreateClaim(t, testenv.Claim(ns, "data", d.ImmediateClass(t))))
	for _, node := range c.Nodes(t) {
		require.Equal(t, node == home, strings.Contains(c.OnNode(t, node, "ls", d.DataDirectory+"/volumes"), pv.Spec.CSI.VolumeHandle), node)
	}
}

func removeTheLabel(t *testing.T, c *testenv.Cluster, d *localvolumetest.Driver, ns string) {
	claim := c.CreateClaim(t, testenv.Claim(ns, "data", d.ImmediateClass(t)))
	pv, node := localvolumetest.Volume(t, c, claim)
	_, err := c.Client.CoreV1().PersistentVolumes().Patch(t.Context(), pv.Name, types.MergePatchType, []byte(`{"metadata":{"labels":null}}`), metav1.PatchOptions{})
	require.NoError(t, err)
	require.NoError(t, c.Client.CoreV1().PersistentVolumeClaims(ns).Delete(t.Context(), claim.Name, metav1.DeleteOptions{}))
	localvolumetest.AwaitGone(t, c, pv)
	require.NotContains(t, c.OnNode(t, node, "ls", d.DataDirectory+"/volumes"), pv.Spec.CSI.VolumeHandle)
}

func snapshotAGroup(t *testing.T, c *testenv.Cluster, d *localvolumetest.Driver, ns string) {
	var claims []*corev1.PersistentVolumeClaim
	for _, name := range []string{"a", "b"} {
		claim := testenv.Claim(ns, name, d.Class)
		claim.Labels = map[string]string{"group": "db"}
		claims = append(claims, c.CreateClaim(t, claim))
	}
	c.StartPod(t, testenv.IdlePod(ns, "app", claims...))
	c.Kubectl(t, fmt.Sprintf(`{"apiVersion": "groupsnapshot.storage.k8s.io/v1", "kind": "VolumeGroupSnapshot", "metadata": {"name": "db"},
		"spec": {"volumeGroupSnapshotClassName": %q, "source": {"selector": {"matchLabels": {"group": "db"}}}}}`, d.Class),
		"create", "--validate=false", "-n", ns, "-f", "-")
	testenv.Eventually(t, func() error {
		if ready := c.Kubectl(t, "", "get", "volumesnapshots", "-n", ns, "-o", "jsonpath={.items[*].status.readyToUse}"); ready != "true true" {
			return fmt.Errorf("the members are ready: %q", ready)
		}
		return nil
	})
	c.Kubectl(t, "", "delete", "volumegroupsnapshot", "db", "-n", ns, "--timeout=2m")
}

func TestDataOutlivesRestartUpgradeAndUninstall(t *testing.T) {
	t.Parallel()
	c := testenv.Shared(t)
	own, name, nodes := c.NamespaceName(t), testenv.Name("driver")+".test", c.Nodes(t)
	u := testenv.NewBareUser(t, c, own).WithImage()
	installs := []string{"install", "--local-storage-only", "--local-storage-driver-name", name, "--wait"}
	uninstalls := []string{"uninstall", "--local-storage-driver-name", name}
	// No reflinks and no sidecar. The kubelet's disk is the machine's, which may lack the share that the driver keeps free.
	settings := install.LocalStorage{DriverName: name, Directory: "/var/lib/" + testenv.Name("plain")}
	for _, node := range nodes {
		c.OnNode(t, node, "sh", "-ec", `mkdir "$0"; mount -t tmpfs -o size=256m plain "$0"`, settings.Directory)
	}
	t.Cleanup(func() {
		u.Run(0, uninstalls...)
		for _, node := range nodes {
			_, err := c.TryOnNode(context.WithoutCancel(t.Context()), node, "sh", "-ec", `umount --lazy "$0"; rmdir "$0"`, settings.Directory)
			require.NoError(t, err)
		}
	})
	require.Contains(t, u.Run(0, append(installs, "--local-storage-dir", settings.Directory)...).All(), "Snapshots are off")

	ns := c.Namespace(t)
	claim := c.CreateClaim(t, testenv.Claim(ns, "data", name))
	pod := testenv.IdlePod(ns, "first", claim)
	pod.Spec.SecurityContext = &corev1.PodSecurityContext{RunAsUser: new(int64(1000)), FSGroup: new(int64(2000))}
	pod = c.StartPod(t, pod)
	c.InPod(t, pod, "sh", "-c", "echo before >/data/data/file")

	require.NoError(t, c.Client.CoreV1().Pods(own).DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{LabelSelector: nodelocal.DriverLabel}))
	require.Contains(t, u.Run(0, installs...).All(), settings.DataDirectory())
	c.InPod(t, pod, "sh", "-c", "echo restarted >>/data/data/file; sync /data/data/file")

	require.Contains(t, u.Run(0, uninstalls...).All(), "Volumes left in "+settings.DataDirectory()+" on their nodes: 1")
	c.InPod(t, pod, "sh", "-c", "echo uninstalled >>/data/data/file; sync /data/data/file")
	require.Contains(t, u.Run(2, append(installs, "--local-storage-dir", "/var/lib/elsewhere")...).All(), "would not find it")
	u.Run(0, installs...)

	c.Kubectl(t, "", "delete", "pod", "first", "-n", ns)
	pod = c.StartPod(t, testenv.IdlePod(ns, "second", claim))
	require.Equal(t, "before\nrestarted\nuninstalled\n", c.InPod(t, pod, "cat", "/data/data/file"))

	pv, node := localvolumetest.Volume(t, c, claim)
	c.Kubectl(t, "", "delete", "pod/second", "pvc/data", "-n", ns)
	localvolumetest.AwaitGone(t, c, pv)
	require.Empty(t, c.OnNode(t, node, "ls", settings.DataDirectory()+"/volumes"))
}
