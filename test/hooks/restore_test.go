package hooks

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/test/testenv"
)

const workloads = `apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 2
  selector: {matchLabels: {app: web}}
  template:
    metadata:
      labels: {app: web}
      annotations:
        post.hook.restore.velero.io/command: '["sh", "-c", "test -e /ready && echo template >>/diary"]'
        post.hook.restore.velero.io/wait-for-ready: "true"
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - {name: main, image: $image, command: [sh, -c, "sleep 2; touch /ready; sleep 86400"], readinessProbe: {exec: {command: [ls, /ready]}, periodSeconds: 1}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  replicas: 2
  podManagementPolicy: Parallel
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}}
    spec: {terminationGracePeriodSeconds: 1, containers: [{name: main, image: $image, command: [sleep, "86400"]}]}
---
apiVersion: batch/v1
kind: Job
metadata: {name: import}
spec:
  template:
    metadata: {labels: {app: import}}
    spec: {restartPolicy: Never, terminationGracePeriodSeconds: 1, containers: [{name: main, image: $image, command: [sleep, "86400"]}]}
---
apiVersion: v1
kind: Pod
metadata:
  name: stuck
  annotations:
    init.hook.restore.velero.io/container-image: $image
    init.hook.restore.velero.io/timeout: 1s
    post.hook.restore.velero.io/command: "true"
    post.hook.restore.velero.io/wait-timeout: 1s
    post.hook.restore.velero.io/on-error: Fail
spec: {nodeSelector: {disk: none}, containers: [{name: main, image: $image}]}`

const restoreHooks = `resources:
- name: spec
  labelSelector: {matchLabels: {app: import}}
  postHooks:
  - exec: {command: ["false"]}
  - exec: {command: [sh, -c, "echo spec >>/diary"]}
- labelSelector: {matchLabels: {app: typo}}
  postHooks: [{exec: {command: ["false"]}}]`

var generatedSuffix = regexp.MustCompile(`^(web|import)-\S+`)

func TestRestoreHooksRunInTheReplacementPods(t *testing.T) {
	t.Parallel()
	u := testenv.NewUser(t)
	a := &app{User: u, t: t, namespace: u.Namespace(t)}
	u.Kubectl(t, strings.ReplaceAll(workloads, "$image", testenv.Busybox), "create", "-n", a.namespace, "-f", "-")
	u.ReadyPod(t, a.namespace, "statefulset.kubernetes.io/pod-name=db-1")
	u.Kubectl(t, "", "annotate", "pod", "db-1", "-n", a.namespace, `post.hook.restore.velero.io/command=["sh", "-c", "echo own >>/diary"]`)
	u.Run(0, a.backup()...)
	clone := u.NamespaceName(t)
	restore := func(name string, flags ...string) []string {
		return append([]string{"restore", "create", name, "--from-backup", "b", "--namespace-mappings", a.namespace + ":" + clone, "--hooks-file", u.File(restoreHooks)}, flags...)
	}
	lines := func(report v1alpha1.Report) (lines []string) {
		for _, line := range hookLines(report) {
			lines = append(lines, generatedSuffix.ReplaceAllString(line, "$1"))
		}
		return lines
	}

	const idle = "item 2 of the hooks' resources runs in no pod"
	preview := u.Report(0, restore("r", "--dry-run")...)
	require.Len(t, preview.Warnings, 1)
	require.Contains(t, preview.Warnings[0], idle)
	require.ElementsMatch(t, []string{"web restore Ran", "db-1 restore Ran", "import restore Ran", "import restore Ran", "stuck init Ran", "stuck restore Ran"},
		lines(preview))

	output := u.Run(3, restore("r")...).Stdout
	require.Contains(t, output, "was not running after the wait timeout of 1s")
	require.Contains(t, output, idle)
	require.Contains(t, output, "container restore-init was not running after its timeout of 1s")
	require.ElementsMatch(t, []string{
		"web restore Ran", "web restore Ran", "db-1 restore Ran", "import restore Failed", "import restore Ran", "stuck init Failed", "stuck restore Failed",
	}, lines(u.Report(0, "restore", "describe", "r")))

	require.Contains(t, u.Run(0, restore("again")...).Stdout, "this restore did not create")
	u.ReadyPod(t, clone, "statefulset.kubernetes.io/pod-name=db-0")
	pods, err := u.Client.CoreV1().Pods(clone).List(t.Context(), metav1.ListOptions{LabelSelector: "app"})
	require.NoError(t, err)
	var diaries []string
	for _, pod := range pods.Items {
		diaries = append(diaries, fmt.Sprint(generatedSuffix.ReplaceAllString(pod.Name, "$1"), ":", a.diary(&pod)))
	}
	require.ElementsMatch(t, []string{"web:template", "web:template", "db-0:", "db-1:own", "import:spec"}, diaries)
}
