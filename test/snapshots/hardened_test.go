package snapshots

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/mover"
	"cofferdam.dev/cofferdam/internal/setup/doctor"
	"cofferdam.dev/cofferdam/test/testenv"
)

// holdTo gives Cofferdam's namespace and some others a Pod Security level.
func (u *user) holdTo(level string, namespaces ...string) {
	require.NoError(u.t, mover.EnsureNamespace(u.t.Context(), u.Client, u.Home))
	u.Kubectl(u.t, "", append(append([]string{"label", "--overwrite", "namespace", u.Home}, namespaces...), "pod-security.kubernetes.io/enforce="+level)...)
}

// forbidHostPaths holds the pods that meet a condition to having none.
func (u *user) forbidHostPaths(condition string) {
	name := testenv.Name("hostpaths")
	require.NoError(u.t, mover.EnsureNamespace(u.t.Context(), u.Client, u.Home))
	apply(u.t, u.Cluster, fmt.Sprintf(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, metadata: {name: %[1]s}, spec: {
  matchConstraints: {resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}],
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %[2]s}}},
  validations: [{expression: "object.metadata.name != 'canary' && !(%[3]s && has(object.spec.volumes) && object.spec.volumes.exists(v, has(v.hostPath)))", message: %[1]s}]}}
---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: %[1]s}, spec: {policyName: %[1]s, validationActions: [Deny]}}`,
		name, u.Home, condition))
	testenv.Eventually(u.t, func() error {
		_, err := u.Client.CoreV1().Pods(u.Home).Create(u.t.Context(), testenv.IdlePod(u.Home, "canary"), metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		return testenv.Matches(name, fmt.Sprint(err))
	})
}

func (u *user) check(name doctor.Name, flags ...string) (found []doctor.Check) {
	_, output := u.Start(append([]string{"doctor", "-o", "json"}, flags...)...).Ends()
	for _, check := range testenv.Decode[doctor.Report](u.t, output.Stdout).Checks {
		if check.Name == name {
			found = append(found, check)
		}
	}
	require.NotEmpty(u.t, found, output.All())
	return found
}

func moveAtBaseline(t *testing.T, d drivers) {
	u := newUser(t)
	clone := u.Namespace(t)
	u.holdTo("baseline", u.app, clone)
	plain := u.StorageClass(t, storagev1.VolumeBindingWaitForFirstConsumer)
	pod := u.StartPod(t, u.pod(u.claim("csi", d.a.Class), u.claim("plain", plain), u.CreateClaim(t, testenv.BlockClaim(u.app, "raw", d.a.Class))))
	const list = `cd /data; stat -c '%n %u:%g %a %s' */private/key; cat */private/key; head -c 5 /dev/raw`
	u.sh(pod, `for d in /data/*; do mkdir -m 700 $d/private; echo $d >$d/private/key; chown -R 999:998 $d/private; done; echo disk >/dev/raw; sync`)
	want := u.sh(pod, list)

	admission := u.check(doctor.Admission)[0]
	require.Equal(t, doctor.Warning, admission.Status)
	require.Contains(t, admission.Message, "cannot pause")

	t.Log("a device that is in use has no way in but its snapshot, and the dry run knows")
	planned := description{u.Report(3, u.create("live", "--snapshot-volumes=false", "--dry-run")...)}
	for _, report := range []description{planned, u.backUp(3, "live", "--snapshot-volumes=false")} {
		require.Contains(t, report.volume(t, "raw").Message, "only from a snapshot")
		for _, name := range []string{"csi", "plain"} {
			require.Equal(t, v1alpha1.OutcomeCaptured, report.volume(t, name).Outcome)
			require.Contains(t, strings.Join(report.volume(t, name).Warnings, "\n"), "trusted.*")
		}
	}
	require.Equal(t, v1alpha1.VolumeMethodSnapshotCopy, u.backUp(0, "b").volume(t, "csi").Method)

	restore := []string{"restore", "create", "--from-backup", "b", "--namespace-mappings", u.app + ":" + clone}
	u.Run(0, append(restore, "--dry-run")...)
	u.Run(0, restore...)
	require.Equal(t, want, u.inRestored(clone, list))
	require.Equal(t, want, u.sh(pod, list), "the original is still mounted, and whole")

	t.Log("claims that no pod uses")
	u.kubectl("delete", "pod", "app")
	require.True(t, u.backUp(0, "idle", "--snapshot-volumes=false").volume(t, "raw").Block)
	u.requireNoLitter(u.app, clone)
	require.Empty(t, u.Kubectl(t, "", "get", "secrets", "-o", "name", "-n", clone), "the key stays in Cofferdam's namespace")
}

// OpenShift judges a pod by who sends it, so that an administrator's dry run passes where the Job's pod does not.
func TestARefusalThatNoDryRunForetellsConfinesTheMover(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.forbidHostPaths("request.userInfo.username.startsWith('system:') && request.dryRun != true")
	pod := u.StartPod(t, u.pod(u.claim("data", u.StorageClass(t, storagev1.VolumeBindingImmediate))))
	u.sh(pod, "echo first >/data/data/file")
	require.Empty(t, u.backUp(0, "b").volume(t, "data").Warnings, "it keeps SYS_ADMIN")
	require.Equal(t, "first\n", u.inRestored(u.restore(0, "b"), "cat /data/data/file"))

	t.Log("a killed run's alias goes with the next, and never takes the storage along")
	u.sh(pod, "head -c 8m /dev/urandom >/data/data/noise")
	u.Start(u.create("killed", "--bandwidth", "100Ki")...).AwaitProgress(u.app + "/data: [0-9]").Signal(syscall.SIGKILL).Ends()
	require.NotEmpty(t, u.Kubectl(t, "", "get", "pvc", "-o", "name", "-n", u.Home))
	u.backUp(0, "killed", "--exclude-path", "noise")
	u.requireNoLitter()
	require.Equal(t, "first\n", u.sh(pod, "cat /data/data/file"))
}

func TestWithNoMoverAdmittedABackupKeepsTheObjects(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.holdTo("restricted")
	pod := u.pod(u.claim("data", u.StorageClass(t, storagev1.VolumeBindingImmediate)))
	u.StartPod(t, pod)
	for _, report := range []description{{u.Report(3, u.create("b", "--dry-run")...)}, u.backUp(3, "b")} {
		require.Contains(t, report.volume(t, "data").Message, "violates PodSecurity")
	}
	require.Contains(t, u.Run(0, "backup", "ls", "b").Stdout, "persistentvolumeclaims")
	require.Equal(t, doctor.Failed, u.check(doctor.Namespace)[0].Status)
}

func tryEachClass(t *testing.T, d drivers) {
	u := newUser(t)
	plain, absent := u.StorageClass(t, storagev1.VolumeBindingWaitForFirstConsumer), testenv.Name("static")
	apply(t, u.Cluster, "{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: "+absent+"}, provisioner: kubernetes.io/no-provisioner}")
	output := u.Run(1, "doctor", "--timeout", "2m", "--storage-classes", strings.Join([]string{d.b.Class, plain, absent, "misspelt"}, ",")).Stdout
	require.Regexp(t, d.b.Class+` +Works +Works +Works +Works\n`, output)
	require.Regexp(t, plain+` +Works +Works +NotTried +Works\n`, output)
	require.Regexp(t, absent+` +NotTried +NotTried +NotTried +NotTried\n`, output)
	require.Contains(t, output, "round-trip misspelt: there is no such StorageClass")
	require.Empty(t, testenv.Decode[v1alpha1.BackupList](t, u.Run(0, "backup", "get", "-o", "json").Stdout).Items, "the user's repository is left alone")
	u.requireNoLitter()
	require.NotContains(t, u.Kubectl(t, "", "get", "pv", "-o", "jsonpath={.items[*].spec.storageClassName}"), plain)
}
