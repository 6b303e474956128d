package dumps

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/test/testenv"
)

// Each application notes what its volumes held when it started.
const (
	podSpec = `{terminationGracePeriodSeconds: 1,
      containers: [{name: main, image: $image, command: [sh, -c, "cat /scratch/* /own/file >/seen; exec sleep 86400"],
        volumeMounts: [{name: scratch, mountPath: /scratch}, {name: own, mountPath: /own}]}],
      volumes: [{name: scratch, emptyDir: {}}, {name: own, ephemeral: {volumeClaimTemplate: {spec: {
        storageClassName: $class, accessModes: [ReadWriteOnce], resources: {requests: {storage: 64Mi}}}}}}]}`
	workloads = `apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}, annotations: {backup.velero.io/backup-volumes: scratch}}
    spec: ` + podSpec + `
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: set}
spec:
  selector: {matchLabels: {app: set}}
  template:
    metadata:
      labels: {app: set}
      annotations:
        backup.velero.io/backup-volumes: scratch
        init.hook.restore.velero.io/container-image: $image
        init.hook.restore.velero.io/command: '["true"]'
    spec: ` + podSpec + `
---
apiVersion: v1
kind: Pod
metadata: {name: bare, labels: {app: bare}, annotations: {backup.velero.io/backup-volumes: scratch}}
spec: ` + podSpec
	initHooks = `resources:
- postHooks:
  - init:
      initContainers:
      - {name: prepare, image: $image, command: [sh, -ec, "test -s /s/file; echo hook >>/s/hook"], volumeMounts: [{name: scratch, mountPath: /s}]}`
)

func TestPodsGetTheirVolumesAndInitHooksBeforeTheyStart(t *testing.T) {
	t.Parallel()
	a := newApp(t)
	fill := strings.NewReplacer("$image", testenv.Busybox, "$class", a.class).Replace
	a.Kubectl(t, fill(workloads), "create", "-n", a.namespace, "-f", "-")
	seen := map[string]string{"web": "web hook own", "set": "set own", "bare": "bare hook own"}
	for name := range seen {
		a.sh(a.await(a.namespace, name, "test -e /seen"), fmt.Sprintf("echo %s >/scratch/file; echo own >/own/file", name))
	}
	a.backUp(0, "b")

	clone, hooks := a.NamespaceName(t), "--hooks-file="+a.File(fill(initHooks))
	preview := a.Report(0, a.restoreCommand("r", "b", clone, hooks, "--dry-run")...)
	for _, report := range []v1alpha1.Report{preview, a.restore(0, "r", "b", clone, hooks)} {
		require.Len(t, report.Volumes, 6)
		for _, v := range report.Volumes {
			require.Equal(t, v1alpha1.OutcomeFilled, v.Outcome, "%+v", v)
		}
		require.Len(t, report.Hooks, 3)
		for _, h := range report.Hooks {
			require.Equal(t, v1alpha1.OutcomeRan, h.Outcome, "%+v", h)
		}
	}
	for name, want := range seen {
		pod := a.await(clone, name, "grep own /seen")
		require.Equal(t, want, strings.Join(strings.Fields(a.sh(pod, "cat /seen; echo new >/scratch/file")), " "))
		require.Equal(t, name != "bare", len(pod.OwnerReferences) == 1, "its controller has adopted it")
	}
	require.Len(t, strings.Fields(a.Kubectl(t, "", "get", "pods", "-n", clone, "-l", "app", "-o", "name")), 3)
	require.NotContains(t, a.Kubectl(t, "", "get", "deployments,statefulsets,replicasets", "-n", clone, "-o", "yaml"), "cofferdam-filled")

	t.Log("pods that exist keep their data")
	a.restore(0, "again", "b", clone)
	require.Equal(t, "new", a.sh(a.ReadyPod(t, clone, "app=bare"), "cat /scratch/file"))

	t.Log("a backup of a restored pod does not bring back what the restore had added")
	a.namespace = clone
	a.backUp(0, "second", "--selector", "app=bare")
	third := a.NamespaceName(t)
	require.Empty(t, a.restore(0, "third", "second", third).Hooks)
	require.Equal(t, "new\nhook\nown", a.sh(a.await(third, "bare", "grep own /seen"), "cat /seen"))
}

func TestAnEmptyDirFailsIfItsPodWouldBeReplaced(t *testing.T) {
	t.Parallel()
	a := newApp(t)
	deployment, _, _ := strings.Cut(workloads, "---")
	a.Kubectl(t, strings.NewReplacer("$image", testenv.Busybox, "$class", a.class).Replace(deployment), "create", "-n", a.namespace, "-f", "-")
	a.await(a.namespace, "web", "test -e /seen")
	a.backUp(0, "b")
	modifier := a.File(`version: v1
resourceModifierRules:
- conditions: {groupResource: deployments.apps}
  patches: [{operation: add, path: /spec/template/metadata/labels/changed, value: indeed}]`)
	report := a.restore(3, "r", "b", a.NamespaceName(t), "--resource-modifier-file", modifier)
	for _, v := range report.Volumes {
		require.Equal(t, v1alpha1.OutcomeFailed, v.Outcome, "%+v", v)
		require.Contains(t, v.Message, "the pod is replaced")
	}
}
