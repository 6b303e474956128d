package hooks

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/localvolume/localvolumetest"
	"cofferdam.dev/cofferdam/test/testenv"
)

func TestWithSnapshots(t *testing.T) {
	t.Parallel()
	driver := localvolumetest.Install(t, testenv.Shared(t))
	for name, test := range map[string]func(*testing.T, *localvolumetest.Driver){"kept": testKeptSnapshots, "PostgreSQL": testPostgreSQL} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, driver)
		})
	}
}

// volumePolicy copies one claim live, skips another, and leaves the third to be kept.
const volumePolicy = `version: v1
volumePolicies:
- {conditions: {pvcLabels: {how: copied}}, action: {type: fs-backup}}
- {conditions: {pvcLabels: {how: skipped}}, action: {type: skip}}`

func testKeptSnapshots(t *testing.T, driver *localvolumetest.Driver) {
	u := testenv.NewUser(t)
	a := &app{User: u, t: t, namespace: u.Namespace(t)}
	pod := a.startMixedPod(driver.Class)
	u.InPod(t, pod, "sh", "-c", "for d in /data/*; do basename $d >$d/file; done")
	u.Run(0, a.backup("--snapshot-move-data=false", "--resource-policies-file", u.File(volumePolicy))...)
	kept := volumeOf(t, u.Report(0, "backup", "describe", "b"), "kept").Kept
	u.InPod(t, pod, "rm", "/data/kept/file")
	restoreTo := func(status int, name string) (string, v1alpha1.Report) {
		clone := u.NamespaceName(t)
		u.Run(status, "restore", "create", name, "--from-backup", "b", "--namespace-mappings", a.namespace+":"+clone)
		require.Empty(t, u.Kubectl(t, "", "get", "volumesnapshots", "-o", "name", "-n", clone))
		require.NotContains(t, u.Kubectl(t, "", "get", "volumesnapshotcontents"), clone)
		return clone, u.Report(0, "restore", "describe", name)
	}

	require.Contains(t, u.Run(2, "restore", "create", "--from-backup", "b", "--in-place").Stderr, "need a copy in the repository")
	clone, report := restoreTo(0, "first")
	require.Equal(t, "cache\ncopied\nkept\n", u.InPod(t, u.ReadyPod(t, clone, ""), "sh", "-c", "cat /data/*/file"))
	require.Regexp(t, "volumePolicies.*skips it.*empty volume", volumeOf(t, report, "skipped").Message)
	require.Equal(t, v1alpha1.OutcomeFilled, volumeOf(t, report, "cache").Outcome)

	files := strings.Fields(u.OnNode(t, pod.Spec.NodeName, "find", driver.DataDirectory, "-path", "*"+kept.Handle+"*", "-prune"))
	require.NotEmpty(t, files, "the restore left the snapshot alone")
	u.OnNode(t, pod.Spec.NodeName, append([]string{"rm", "-r"}, files...)...)
	clone, report = restoreTo(3, "second")
	require.Equal(t, v1alpha1.OutcomeFailed, volumeOf(t, report, "kept").Outcome)
	require.NotRegexp(t, "pod/|/kept", u.Kubectl(t, "", "get", "pods,persistentvolumeclaims", "-o", "name", "-n", clone), "the workload is held back")
}

func (a *app) startMixedPod(class string) *corev1.Pod {
	var claims []*corev1.PersistentVolumeClaim
	for _, how := range []string{"kept", "copied", "skipped"} {
		claim := testenv.Claim(a.namespace, how, class)
		claim.Labels = map[string]string{"how": how}
		claims = append(claims, a.CreateClaim(a.t, claim))
	}
	pod := testenv.IdlePod(a.namespace, "app", claims...)
	pod.Annotations = map[string]string{"backup.velero.io/backup-volumes": "cache"}
	pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: "cache", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}})
	pod.Spec.Containers[0].VolumeMounts = append(pod.Spec.Containers[0].VolumeMounts, corev1.VolumeMount{Name: "cache", MountPath: "/data/cache"})
	return a.StartPod(a.t, pod)
}
