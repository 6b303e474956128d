package operator

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/localvolume/localvolumetest"
	"cofferdam.dev/cofferdam/test/testenv"
)

// Four backups share one kill, as each kill costs the wait for a Lease. Each is held at another stage until the operator is dead.
func TestTheOperatorIsKilledDuringHooksSnapshotsAndADump(t *testing.T) {
	t.Parallel()
	driver := localvolumetest.Install(t, testenv.Shared(t))
	u := newLabUser(t)
	// No snapshot is cut with this parameter.
	class := testenv.Name("held")
	u.cluster.Kubectl(t, fmt.Sprintf(`{apiVersion: snapshot.storage.k8s.io/v1, kind: VolumeSnapshotClass, metadata: {name: %s},
		driver: %s, deletionPolicy: Delete, parameters: {nonsense: much}}`, class, driver.Name), "create", "-f", "-")
	t.Cleanup(func() { u.must(0, "kubectl", "delete", "volumesnapshotclass", class) })

	const held = "touch /held; until [ -e /go ]; do usleep 100000; done; "
	pods := map[string]*corev1.Pod{}
	for stage, script := range map[string]struct{ pre, post, dump string }{
		"pre": {pre: held}, "post": {post: held}, "dump": {dump: "echo start; " + held + "echo end"}, "snapshot": {},
	} {
		namespace := u.cluster.Namespace(t)
		pod := testenv.IdlePod(namespace, "app", u.cluster.CreateClaim(t, testenv.Claim(namespace, "data", driver.Class)))
		pod.Annotations = map[string]string{
			"pre.hook.backup.velero.io/command":  fmt.Sprintf(`["sh", "-c", "%s touch /data/data/frozen"]`, script.pre),
			"pre.hook.backup.velero.io/timeout":  "40s",
			"post.hook.backup.velero.io/command": fmt.Sprintf(`["sh", "-c", "%s rm -f /data/data/frozen"]`, script.post),
			"post.hook.backup.velero.io/timeout": "3m",
		}
		if script.dump != "" {
			pod.Annotations[v1alpha1.DumpCommandAnnotation] = script.dump
		}
		pods[stage] = pod
	}
	for stage, pod := range pods {
		pods[stage] = u.cluster.StartPod(t, pod)
	}
	u.direct().ok("install --wait")
	operator := u.operatorPod()

	// The pre hook is the last to start, as its timeout is also how long the next operator waits for it.
	for _, stage := range []string{"post", "dump", "snapshot", "pre"} {
		snapshotClass, pod := driver.Class, pods[stage]
		if stage == "snapshot" {
			snapshotClass = class
		}
		u.ok("backup create %s --include-namespaces %s --snapshot-class %s=%s", stage, pod.Namespace, driver.Name, snapshotClass)
		testenv.Eventually(t, func() error {
			if stage == "snapshot" {
				return testenv.Matches("volumesnapshot", u.kubectl("get volumesnapshots -o name -n %s", pod.Namespace))
			}
			return testenv.Matches("held", u.cluster.InPod(t, pod, "ls", "/"))
		})
	}
	u.kill(operator)
	u.kubectl(`patch volumesnapshotclass %s --type=merge -p {"parameters":null}`, class)
	for _, pod := range pods {
		u.cluster.InPod(t, pod, "touch", "/go")
	}

	for stage, pod := range pods {
		run := "backups.cofferdam.dev/" + stage
		u.kubectl("wait %s --for=jsonpath={.status.completionTimestamp} --timeout=6m", run)
		require.Equal(t, "Completed,2", u.kubectl("get %s -o jsonpath={.status.phase},{.status.attempts}", run), u.ok("backup logs %s", stage))
		require.Contains(t, u.ok("backup ls %s --volume %s/data", stage, pod.Namespace), "frozen", "it was captured between its hooks")
		require.NotContains(t, u.cluster.InPod(t, pod, "ls", "/data/data"), "frozen", stage)
		testenv.Eventually(t, func() error {
			return testenv.Matches("^$", u.kubectl("get volumesnapshots -o name -n %s", pod.Namespace))
		})
	}
	dumped, _ := u.must(0, "cofferdam", "backup", "extract", "dump", "--dump", pods["dump"].Namespace+"/app", "--to", "-")
	require.Equal(t, []string{"start", "end"}, strings.Fields(dumped))
	u.requireNoLitter()
}
