package quiesce_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/data/operators"
	"cofferdam.dev/cofferdam/internal/data/quiesce"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/kube/podindex"
	"cofferdam.dev/cofferdam/test/testenv"
)

func TestMain(m *testing.M) {
	testenv.RunAtOnce(8)
	m.Run()
}

// app is a namespace with a claim named data on its first node.
type app struct {
	*testenv.Cluster
	t                      *testing.T
	namespace, class, node string
	kube                   *kube.Cluster
	rules                  *operators.Rules
}

func newApp(t *testing.T) *app {
	t.Parallel()
	cluster := testenv.Shared(t)
	a := &app{Cluster: cluster, t: t, node: cluster.Nodes(t)[0], class: cluster.StorageClass(t, storagev1.VolumeBindingWaitForFirstConsumer)}
	var err error
	a.kube, err = kube.New(cluster.REST)
	require.NoError(t, err)
	a.namespace, a.rules = cluster.Namespace(t), operators.Builtin()
	claim := testenv.Claim(a.namespace, "data", a.class)
	claim.Annotations = map[string]string{"volume.kubernetes.io/selected-node": a.node}
	a.CreateClaim(t, claim)
	a.VolumeOf(t, a.namespace, "data")
	return a
}

// apply creates objects, in which IDLE is the fields of a pod that waits, and DATA its use of the claim.
func (a *app) apply(manifests ...string) {
	text := strings.NewReplacer(
		"IDLE", fmt.Sprintf(`terminationGracePeriodSeconds: 1, nodeSelector: {kubernetes.io/hostname: %s},
  containers: [{name: main, image: "%s", command: [sh, -c, "trap exit TERM; sleep 9999 & wait"], volumeMounts: [{name: v, mountPath: /v}]}]`, a.node, testenv.Busybox),
		"DATA", "volumes: [{name: v, persistentVolumeClaim: {claimName: data}}]",
		"CLAIM", "{accessModes: [ReadWriteOnce], storageClassName: "+a.class+", resources: {requests: {storage: 64Mi}}}",
	).Replace("---\n" + strings.Join(manifests, "\n---\n"))
	a.kubectl(text, "apply", "-f", "-")
}

func (a *app) kubectl(stdin string, args ...string) string {
	return a.Kubectl(a.t, stdin, append([]string{"-n", a.namespace}, args...)...)
}

func replicated(apiVersion, kind, name, extra, volumes string) string {
	selector := "{matchLabels: {app: " + name + "}}"
	if apiVersion == "v1" {
		selector = "{app: " + name + "}"
	}
	return fmt.Sprintf(`{apiVersion: %s, kind: %s, metadata: {name: %s}, spec: {%s selector: %s,
  template: {metadata: {labels: {app: %[3]s}}, spec: {IDLE, %[6]s}}}}`, apiVersion, kind, name, extra, selector, volumes)
}

func (a *app) users(claims ...string) []corev1.Pod {
	pods, err := a.Client.CoreV1().Pods(a.namespace).List(a.t.Context(), metav1.ListOptions{})
	require.NoError(a.t, err)
	return slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool {
		return !slices.ContainsFunc(podindex.Claims(&pod), func(claim string) bool { return slices.Contains(claims, claim) })
	})
}

func (a *app) awaitRunning(want int, claims ...string) {
	testenv.Eventually(a.t, func() error {
		running := slices.DeleteFunc(a.users(claims...), func(pod corev1.Pod) bool {
			return pod.Status.Phase != corev1.PodRunning || pod.DeletionTimestamp != nil
		})
		if len(running) != want {
			return fmt.Errorf("%d pods run, not %d", len(running), want)
		}
		return nil
	})
}

func (a *app) plan(claims ...string) *quiesce.Workloads {
	workloads, err := quiesce.Plan(a.t.Context(), a.kube, a.rules, a.namespace, claims)
	require.NoError(a.t, err)
	return workloads
}

func (a *app) specs() string {
	return a.kubectl("", "get", "deploy,sts,ds,rc,job,cronjob,secret", "-o", `jsonpath={range .items[*]}{.kind}/{.metadata.name} {.metadata.annotations.cofferdam\.dev/stopped} {.spec}{"\n"}{end}`)
}

func TestEveryKindStopsAndALaterRunStartsItAgain(t *testing.T) {
	a := newApp(t)
	a.apply(
		replicated("apps/v1", "Deployment", "web", "replicas: 2,", "DATA"),
		replicated("apps/v1", "DaemonSet", "agent", "", "DATA"),
		replicated("apps/v1", "ReplicaSet", "set", "", "DATA"),
		replicated("v1", "ReplicationController", "old", "", "DATA"),
		replicated("apps/v1", "Deployment", "idle", "replicas: 0,", "DATA"),
		replicated("apps/v1", "Deployment", "bystander", "", "volumes: [{name: v, emptyDir: {}}]"),
		`{apiVersion: batch/v1, kind: Job, metadata: {name: import}, spec: {backoffLimit: 0, template: {spec: {restartPolicy: Never, IDLE, DATA}}}}`,
		`{apiVersion: batch/v1, kind: CronJob, metadata: {name: leap}, spec: {schedule: "0 0 29 2 *",
  jobTemplate: {spec: {template: {spec: {restartPolicy: Never, IDLE, DATA}}}}}}`,
		`{apiVersion: v1, kind: Pod, metadata: {name: bare, labels: {app: bare}}, spec: {IDLE, DATA}}`,
	)
	a.awaitRunning(7, "data")
	bystander, before := a.ReadyPod(t, a.namespace, "app=bystander"), a.specs()
	workloads := a.plan("data")
	require.Equal(t, []string{
		"cronjob/leap", "job/import", "deployment/idle", "deployment/web", "daemonset/agent", "replicaset/set", "replicationcontroller/old", "pod/bare",
	}, workloads.Names())
	require.Equal(t, a.node, workloads.Pod("data").Spec.NodeName)
	require.Equal(t, before, a.specs(), "a plan changes nothing")

	require.NoError(t, workloads.Stop(t.Context()))
	require.Empty(t, a.users("data"))
	require.Equal(t, "true", a.kubectl("", "get", "cronjob/leap", "-o", "jsonpath={.spec.suspend}"))

	// The first run is never heard from again.
	second := a.plan("data")
	require.Equal(t, workloads.Names(), second.Names())
	require.NoError(t, second.Stop(t.Context()))
	require.NoError(t, second.Start(t.Context()))
	a.awaitRunning(7, "data")
	require.Equal(t, before, a.specs())
	require.Equal(t, bystander.UID, a.ReadyPod(t, a.namespace, "app=bystander").UID)
	a.ReadyPod(t, a.namespace, "app=bare")
}

func TestStatefulSetKeepsClaimsThatScalingDownWouldDelete(t *testing.T) {
	a := newApp(t)
	a.apply(replicated("apps/v1", "StatefulSet", "db", `replicas: 2, persistentVolumeClaimRetentionPolicy: {whenScaled: Delete},
  volumeClaimTemplates: [{metadata: {name: v}, spec: CLAIM}],`, "restartPolicy: Always"))
	a.awaitRunning(2, "v-db-0", "v-db-1")
	claims := func() string {
		return a.kubectl("", "get", "pvc", "-o", "jsonpath={.items[*].metadata['uid','deletionTimestamp','ownerReferences']}")
	}
	claimsBefore, specsBefore := claims(), a.specs()
	workloads := a.plan("v-db-0")
	require.NoError(t, workloads.Stop(t.Context()))
	require.Empty(t, a.users("v-db-0"))
	require.NoError(t, workloads.Start(t.Context()))
	a.awaitRunning(2, "v-db-0", "v-db-1")
	require.Equal(t, claimsBefore, claims())
	require.Equal(t, specsBefore, a.specs())
}

func TestUnhealthyStatefulSetStops(t *testing.T) {
	a := newApp(t)
	a.apply(strings.Replace(replicated("apps/v1", "StatefulSet", "db", "replicas: 2,", "DATA"), "IDLE",
		`terminationGracePeriodSeconds: 1, containers: [{name: main, image: "`+testenv.Busybox+`", command: [sleep, "9999"],
  volumeMounts: [{name: v, mountPath: /v}], readinessProbe: {periodSeconds: 1, failureThreshold: 1, exec: {command: [test, "!", -e, /v/broken]}}}]`, 1))
	a.awaitRunning(2, "data")
	a.InPod(t, &a.users("data")[0], "touch", "/v/broken")
	a.kubectl("", "wait", "pods", "--all", "--for=condition=Ready=false", "--timeout=2m")
	require.NoError(t, a.plan("data").Stop(t.Context()))
	require.Empty(t, a.users("data"))
}

func TestRefusalsComeBeforeAnyChange(t *testing.T) {
	a := newApp(t)
	a.apply(
		replicated("apps/v1", "Deployment", "web", "", "DATA"),
		`{apiVersion: v1, kind: Pod, metadata: {name: once}, spec: {restartPolicy: Never, IDLE, DATA}}`,
		`{apiVersion: v1, kind: Pod, metadata: {name: managed,
  ownerReferences: [{apiVersion: example.com/v1, kind: Database, name: orders, uid: "1", controller: true}]}, spec: {IDLE, DATA}}`,
		`{apiVersion: v1, kind: Pod, metadata: {name: scratch}, spec: {IDLE, volumes: [{name: v, ephemeral: {volumeClaimTemplate: {spec: CLAIM}}}]}}`,
	)
	a.awaitRunning(4, "data", "scratch-v")
	before := a.specs()
	_, err := quiesce.Plan(t.Context(), a.kube, a.rules, a.namespace, []string{"data", "scratch-v"})
	require.True(t, badinput.Is(err), err)
	require.ErrorContains(t, err, "pod once runs once")
	require.ErrorContains(t, err, "pod managed is run by Database orders")
	require.ErrorContains(t, err, "claim scratch-v belongs to pod scratch")
	require.Equal(t, before, a.specs())
}

func TestBarePodThatCouldNotBeMadeAgainIsRefused(t *testing.T) {
	a := newApp(t)
	a.apply(`{apiVersion: v1, kind: Pod, metadata: {name: bare}, spec: {IDLE, DATA}}`)
	a.Kubectl(t, "", "label", "namespace", a.namespace, "pod-security.kubernetes.io/enforce=restricted")
	testenv.Eventually(t, func() error {
		_, err := quiesce.Plan(t.Context(), a.kube, a.rules, a.namespace, []string{"data"})
		if !badinput.Is(err) || !strings.Contains(err.Error(), "PodSecurity") {
			return fmt.Errorf("not refused: %w", err)
		}
		return nil
	})
}

func TestScalingUpMeanwhileIsNoticed(t *testing.T) {
	a := newApp(t)
	a.apply(replicated("apps/v1", "Deployment", "web", "replicas: 2,", "DATA"))
	workloads := a.plan("data")
	require.NoError(t, workloads.Stop(t.Context()))
	a.kubectl("", "scale", "deployment/web", "--replicas=1")
	require.ErrorIs(t, workloads.Stop(t.Context()), quiesce.ErrRestarted)
	require.ErrorIs(t, workloads.Start(t.Context()), quiesce.ErrRestarted)
	a.awaitRunning(2, "data")
}

func TestStartFollowsACancelledStop(t *testing.T) {
	a := newApp(t)
	a.apply(replicated("apps/v1", "Deployment", "web", "", "DATA"),
		`{apiVersion: v1, kind: Pod, metadata: {name: slow, finalizers: [example.com/slow]}, spec: {IDLE, DATA}}`)
	a.awaitRunning(2, "data")
	before, workloads := a.specs(), a.plan("data")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	stopped := make(chan error, 1)
	go func() { stopped <- workloads.Stop(ctx) }()
	a.awaitRunning(0, "data")
	cancel()
	require.ErrorIs(t, <-stopped, context.Canceled)
	a.kubectl("", "patch", "pod/slow", "--type=merge", "-p", `{"metadata":{"finalizers":null}}`)
	require.NoError(t, workloads.Start(ctx))
	a.awaitRunning(2, "data")
	require.Equal(t, before, a.specs())
}
