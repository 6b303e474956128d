package snapshots

import (
	"crypto/md5"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/test/testenv"
)

// bases lists the contents that the user's backups have left as bases.
func (u *user) bases() []string {
	u.t.Helper()
	return strings.Fields(u.kubectl("get", "volumesnapshotcontents,volumegroupsnapshotcontents", "-o", "name", "-l", "app.kubernetes.io/component=base-snapshot,cofferdam.dev/home="+u.Home))
}

func (u *user) scribble(pod *corev1.Pod, device string, atMiB, kiB int) {
	u.t.Helper()
	u.sh(pod, fmt.Sprintf("head -c %dk /dev/urandom | dd of=/dev/%s bs=1M seek=%d conv=fsync", kiB, device, atMiB))
}

// requireImage compares what a backup has of a device with the device.
func (u *user) requireImage(pod *corev1.Pod, backup, device string) {
	u.t.Helper()
	out := filepath.Join(u.t.TempDir(), "out")
	u.Run(0, "backup", "extract", backup, "--volume", u.app+"/"+device, "--to", out)
	image, err := os.ReadFile(filepath.Join(out, "device.img"))
	require.NoError(u.t, err)
	require.Equal(u.t, u.sh(pod, "md5sum </dev/"+device), fmt.Sprintf("%x  -\n", md5.Sum(image)))
}

func (u *user) smallDevice(name, class string, labels map[string]string) *corev1.PersistentVolumeClaim {
	u.t.Helper()
	claim := testenv.BlockClaim(u.app, name, class)
	claim.Labels, claim.Spec.Resources.Requests[corev1.ResourceStorage] = labels, resource.MustParse("32Mi")
	return u.CreateClaim(u.t, claim)
}

func readChangedBlocks(t *testing.T, d drivers) {
	u := newUser(t)
	pod := u.StartPod(t, u.pod(u.smallDevice("raw", d.b.Class, nil)))
	backUp := func(name string, want v1alpha1.BlockMethod) v1alpha1.BlockRead {
		t.Helper()
		report := u.backUp(0, name)
		read := report.volume(t, "raw").Blocks
		require.Equal(t, want, read.Method, read.Cause)
		require.Empty(t, report.Warnings)
		require.Len(t, u.bases(), 1)
		u.requireImage(pod, name, "raw")
		return *read
	}
	u.scribble(pod, "raw", 2, 16<<10)
	require.Less(t, backUp("first", v1alpha1.BlocksAllocated).Bytes, int64(18<<20))

	u.scribble(pod, "raw", 9, 4)
	require.LessOrEqual(t, backUp("second", v1alpha1.BlocksChanged).Bytes, int64(4<<20))
	require.Contains(t, u.Run(0, "backup", "describe", "second").Stdout, "read for its changed blocks")
	u.Run(0, "backup", "delete", "first", "--confirm")
	require.Len(t, u.bases(), 1, "the base is the second backup's")
	u.requireImage(pod, "second", "raw")

	t.Log("the driver has lost the base")
	handle := u.kubectl("get", u.bases()[0], "-o", "jsonpath={.status.snapshotHandle}")
	require.NotEmpty(t, handle)
	u.OnNode(t, pod.Spec.NodeName, "rm", "-r", d.b.DataDirectory+"/snapshots/"+handle)
	u.scribble(pod, "raw", 30, 4)
	require.Contains(t, backUp("third", v1alpha1.BlocksAllocated).Cause, "NotFound")

	t.Log("the base leaves no room for another snapshot")
	u.overQuota("/"+u.app+"/volumesnapshots", func() bool { return len(u.bases()) > 0 }).Run(0, u.create("crowded")...)
	require.Contains(t, u.Run(0, "backup", "logs", "crowded").Stdout, "starting again")
	require.Len(t, u.bases(), 1)

	u.Run(0, "backup", "delete", "crowded", "--confirm")
	require.Empty(t, u.bases())
	u.requireNoLitter(u.app)
}

func readChangedBlocksOfAGroup(t *testing.T, d drivers) {
	u := newUser(t)
	group := map[string]string{"velero.io/volume-group": "vm"}
	pod := u.StartPod(t, u.pod(u.smallDevice("tracked", d.a.Class, group), u.smallDevice("untracked", d.a.Class, group)))
	u.kubectl("annotate", "pvc", "untracked", v1alpha1.ChangedBlocksAnnotation+"=false")
	u.scribble(pod, "tracked", 1, 2048)
	u.backUp(0, "first")

	report := u.backUp(0, "second")
	require.Equal(t, "vm", report.volume(t, "tracked").SnapshotGroup)
	require.Equal(t, v1alpha1.BlockRead{Method: v1alpha1.BlocksChanged}, *report.volume(t, "tracked").Blocks)
	require.Equal(t, v1alpha1.BlocksAll, report.volume(t, "untracked").Blocks.Method)
	u.requireImage(pod, "second", "tracked")
	require.Len(t, u.bases(), 1)

	t.Log("the base goes with its volume")
	u.kubectl("delete", "pod/app", "pvc/tracked")
	testenv.Eventually(t, func() error { return testenv.Matches("^$", strings.Join(u.bases(), " ")) })
}
