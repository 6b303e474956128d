package snapshots

import (
	"net"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/test/testenv"
)

func (u *user) extract(backup, volume, file string) string {
	u.t.Helper()
	out := filepath.Join(u.t.TempDir(), "out")
	u.Run(0, "backup", "extract", backup, "--volume", u.app+"/"+volume, "--to", out)
	content, err := os.ReadFile(filepath.Join(out, file))
	require.NoError(u.t, err)
	return string(content)
}

func TestV1ClaimsThatOtherToolsPassOver(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	class := testenv.Name("static")
	u.HostPathVolume(t, u.Nodes(t)[0], class)
	u.sh(u.StartPod(t, u.pod(u.claim("host", class))), "echo on the host >/data/host/file")
	u.claim("unused", u.StorageClass(t, storagev1.VolumeBindingImmediate))
	unused := u.VolumeOf(t, u.app, "unused")
	u.OnNode(t, unused.Node, "sh", "-c", `echo unused >"$1/file"`, "sh", unused.Path)

	report := u.backUp(0, "claims", "--include-resources", "pvc")
	require.Equal(t, "the default: it is not a CSI volume", report.volume(t, "host").Rule)
	require.Equal(t, "on the host\n", u.extract("claims", "host", "file"))
	require.Equal(t, "unused\n", u.extract("claims", "unused", "file"))
}

func TestV5SkippedVolumeComesBackEmptyAndAnEmptyDirComesBackFilled(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	app := u.pod(u.claim("cache", u.StorageClass(t, storagev1.VolumeBindingWaitForFirstConsumer), "backup=never"))
	app.Annotations = map[string]string{"backup.velero.io/backup-volumes": " cache, scratch ,scrach"}
	app.Spec.Volumes = append(app.Spec.Volumes, corev1.Volume{Name: "scratch", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}})
	app.Spec.Containers[0].VolumeMounts = append(app.Spec.Containers[0].VolumeMounts, corev1.VolumeMount{Name: "scratch", MountPath: "/scratch"})
	u.sh(u.StartPod(t, app), "echo old >/data/cache/file; echo notes >/scratch/file")

	policy := u.File("version: v1\nvolumePolicies: [{conditions: {pvcLabels: {backup: never}}, action: {type: skip}}]")
	report := u.backUp(0, "skips", "--resource-policies-file", policy)
	require.Equal(t, v1alpha1.ReasonPolicy, report.volume(t, "cache").Reason)
	require.Len(t, report.Warnings, 1)
	require.Contains(t, report.Warnings[0], `no volume "scrach"`)
	require.Equal(t, "notes\n", u.extract("skips", "app/scratch", "file"))

	clone := u.restore(0, "skips")
	require.Empty(t, u.inRestored(clone, "ls -A /data/cache"))
	require.NotEqual(t, u.VolumeOf(t, u.app, "cache").Name, u.VolumeOf(t, clone, "cache").Name)
	restored := u.json("restore", "describe", clone)
	require.Equal(t, v1alpha1.OutcomeSkipped, restored.volume(t, "cache").Outcome)
	require.Contains(t, restored.volume(t, "cache").Message, "empty")
	require.Equal(t, v1alpha1.OutcomeFilled, restored.volume(t, "app/scratch").Outcome)
	require.Equal(t, "notes\n", u.inRestored(clone, "cat /scratch/file"))
}

func TestV6AndV9(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	class := u.StorageClass(t, storagev1.VolumeBindingWaitForFirstConsumer)
	lonely, used := u.claim("lonely", class), u.claim("used", class)
	u.sh(u.StartPod(t, testenv.IdlePod(u.app, "writer", lonely)), "echo lonely >/data/lonely/file")
	u.kubectl("delete", "pod", "writer")
	pod := u.StartPod(t, u.pod(used))
	u.kubectl("annotate", "pvc", "lonely", "--overwrite", "volume.kubernetes.io/selected-node=a-node-of-the-old-cluster")
	u.backUp(0, "both")

	t.Log("V6: a WaitForFirstConsumer claim with no pod, whose node the cluster lacks, is provisioned anew and filled")
	volume := u.VolumeOf(t, u.restore(0, "both"), "lonely")
	require.Equal(t, "lonely\n", u.OnNode(t, volume.Node, "cat", volume.Path+"/file"))

	t.Log("V9: while pods cannot reach the bucket, no workload starts on an empty volume")
	// The application's pod listens on no port.
	clone := u.restore(1, "both", "--pod-endpoint", "http://"+net.JoinHostPort(pod.Status.PodIP, "9000"))
	require.Empty(t, u.Kubectl(t, "", "get", "pods", "-n", clone, "-l", "app=app", "-o", "name"))
}

func TestV2FailedPreHookCostsOnlyItsGroup(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.StartPod(t, addHooks(u.pod(u.claim("data", u.StorageClass(t, storagev1.VolumeBindingWaitForFirstConsumer))), "false", "true"))
	bystander := u.StartPod(t, addHooks(testenv.IdlePod(u.app, "no-volumes"), "echo pre >>/ran", "echo post >>/ran"))

	require.Regexp(t, `Hooks:\n(.*to run.*\n){4}`, u.Run(0, u.create("hooks", "--dry-run")...).Stdout)
	volume := u.backUp(3, "hooks").volume(t, "data")
	require.Equal(t, v1alpha1.ReasonHookFailed, volume.Reason)
	require.False(t, volume.Quiesced)
	require.Equal(t, "pre\npost\n", u.sh(bystander, "cat /ran"))
}
