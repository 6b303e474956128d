package quiesce_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"cofferdam.dev/cofferdam/internal/data/operators"
	"cofferdam.dev/cofferdam/internal/data/quiesce"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/test/testenv"
)

// as returns the cluster as seen by an administrator of the namespace alone.
func (a *app) as(user string) *kube.Cluster {
	a.kubectl("", "create", "rolebinding", user, "--clusterrole=cluster-admin", "--user", user)
	config := rest.CopyConfig(a.REST)
	config.Impersonate.UserName = user
	cluster, err := kube.New(config)
	require.NoError(a.t, err)
	testenv.Eventually(a.t, func() error {
		_, err := cluster.ListAll(a.t.Context(), kube.ClaimsPath(a.namespace))
		return err
	})
	return cluster
}

// define installs some kinds in a group of the test's own, for which GROUP stands in the rules.
func (a *app) define(rules string, kinds ...string) (group string) {
	group = a.namespace + ".example.com"
	for _, kind := range kinds {
		plural := strings.ToLower(kind) + "s"
		a.apply(fmt.Sprintf(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: %[1]s.%[2]s}, spec: {group: %[2]s, scope: Namespaced,
  names: {kind: %[3]s, plural: %[1]s}, versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}`,
			plural, group, kind))
		a.t.Cleanup(func() {
			require.NoError(a.t, a.kube.Delete(context.Background(), "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/"+plural+"."+group))
		})
		a.kubectl("", "wait", "--for=condition=Established", "crd/"+plural+"."+group)
	}
	var err error
	a.rules, err = operators.Builtin().With("version: v1\nrules:\n" + strings.ReplaceAll(rules, "GROUP", group))
	require.NoError(a.t, err)
	return group
}

func (a *app) custom(plural, name string) kube.Object {
	obj, err := a.kube.Get(a.t.Context(), fmt.Sprintf("/apis/%[1]s.example.com/v1/namespaces/%[1]s/%s/%s", a.namespace, plural, name))
	require.NoError(a.t, err)
	return obj
}

func podOf(owner kube.Object, name, restartPolicy string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: %s, ownerReferences: [{apiVersion: %s, kind: %s, name: %s, uid: %s, controller: true}]},
  spec: {restartPolicy: %s, IDLE, DATA}}`, name, owner.Get("apiVersion"), owner.Get("kind"), owner.Name, owner.UID(), restartPolicy)
}

func TestToolsThatNoRuleKnowsAreHeldBack(t *testing.T) {
	a := newApp(t)
	a.apply(replicated("apps/v1", "Deployment", "web", "", "DATA"), replicated("apps/v1", "Deployment", "other", "replicas: 0,", "volumes: [{name: v, emptyDir: {}}]"))
	a.awaitRunning(1, "data")
	ctx, tool, pod := t.Context(), a.as("tool").Typed, a.users("data")[0]
	deployments, dryRun := tool.AppsV1().Deployments(a.namespace), []string{metav1.DryRunAll}
	pod.ObjectMeta = metav1.ObjectMeta{Name: "again"}
	scale := func(name string) error {
		_, err := deployments.UpdateScale(ctx, name, &autoscalingv1.Scale{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: autoscalingv1.ScaleSpec{Replicas: 3}}, metav1.UpdateOptions{DryRun: dryRun})
		return err
	}
	attempts := func() map[string]error {
		_, synced := deployments.Patch(ctx, "web", types.MergePatchType, kube.MergePatch(3, "spec", "replicas"), metav1.PatchOptions{DryRun: dryRun})
		_, created := tool.CoreV1().Pods(a.namespace).Create(ctx, &pod, metav1.CreateOptions{DryRun: dryRun})
		return map[string]error{
			"autoscale": scale("web"), "sync": synced, "make a pod": created,
			"delete the workload": deployments.Delete(ctx, "web", metav1.DeleteOptions{DryRun: dryRun}),
			"delete the claim":    tool.CoreV1().PersistentVolumeClaims(a.namespace).Delete(ctx, "data", metav1.DeleteOptions{DryRun: dryRun}),
		}
	}

	require.NoError(t, a.plan("data").Stop(ctx))
	for what, err := range attempts() {
		require.True(t, apierrors.IsForbidden(err), "%s: %v", what, err)
		require.ErrorContains(t, err, "restoring claims in place", what)
	}
	require.NoError(t, scale("other"))

	// The first run is never heard from again.
	second := a.plan("data")
	require.NoError(t, second.Stop(ctx))
	require.NoError(t, second.Start(ctx))
	for what, err := range attempts() {
		require.NoError(t, err, what)
	}
	a.awaitRunning(1, "data")
}

func TestManagersArePausedAndALaterRunResumesThem(t *testing.T) {
	a := newApp(t)
	group := a.define(`- {resources: [databases.GROUP], pause: {metadata: {annotations: {example.com/paused: "true"}}}}
- {resources: [syncs.GROUP], pause: {spec: {suspend: true}}, manages: {nameLabel: example.com/sync}}
- {resources: [scalers.GROUP], pause: {spec: {paused: true}}, manages: {references: spec.target}}`, "Database", "Sync", "Scaler")
	object := func(kind, metadata, spec string) string {
		return fmt.Sprintf("{apiVersion: %s/v1, kind: %s, metadata: {%s}, spec: {%s}}", group, kind, metadata, spec)
	}
	a.apply(object("Sync", "name: apps", "suspend: false"), object("Sync", "name: unrelated", "suspend: false"),
		object("Database", "name: db, labels: {example.com/sync: apps}", "size: 1"),
		object("Scaler", "name: web", "target: {name: web}"), object("Scaler", "name: by-hand", "paused: true, target: {name: web, kind: Deployment}"),
		replicated("apps/v1", "Deployment", "web", "", "DATA"))
	a.apply(podOf(a.custom("databases", "db"), "db-1", "Always"))
	a.awaitRunning(2, "data")
	state := func(view func(kube.Object) kube.Object) (all []string) {
		for _, name := range []string{"syncs/apps", "syncs/unrelated", "databases/db", "scalers/web", "scalers/by-hand"} {
			plural, name, _ := strings.Cut(name, "/")
			obj := view(a.custom(plural, name))
			all = append(all, fmt.Sprint(obj.Get("spec").Raw, obj.Labels(), obj.Annotations()))
		}
		return all
	}
	asItIs := func(obj kube.Object) kube.Object { return obj }
	before, first := state(asItIs), a.plan("data")
	require.Equal(t, []string{"sync/apps", "database/db", "scaler/by-hand", "scaler/web"}, first.Paused())
	require.Equal(t, before, state(asItIs), "a plan changes nothing")

	require.NoError(t, first.Stop(t.Context()))
	require.Empty(t, a.users("data"))
	require.True(t, a.custom("syncs", "apps").Get("spec.suspend").Bool())
	require.Equal(t, "true", a.custom("databases", "db").Annotation("example.com/paused"))
	require.True(t, a.custom("scalers", "web").Get("spec.paused").Bool())
	require.Equal(t, before, state(operators.Unpaused), "what a backup would hold")

	// The first run is never heard from again, and no pod leads to the Database any more.
	second := a.plan("data")
	require.ElementsMatch(t, first.Paused(), second.Paused())
	require.NoError(t, second.Stop(t.Context()))
	require.NoError(t, second.Start(t.Context()))
	require.Equal(t, before, state(asItIs))
	a.awaitRunning(1, "data")
}

func TestSharedManagerStaysPausedUntilTheLastRestoreEnds(t *testing.T) {
	a := newApp(t)
	group := a.define("- {resources: [syncs.GROUP], pause: {spec: {suspend: true}}, manages: {nameLabel: sync}}", "Sync")
	a.apply("{apiVersion: "+group+"/v1, kind: Sync, metadata: {name: apps}, spec: {}}", "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: logs}, spec: CLAIM}")
	a.kubectl("", "label", "pvc", "--all", "sync=apps")
	data, logs := a.plan("data"), a.plan("logs")
	require.NoError(t, data.Stop(t.Context()))
	require.NoError(t, logs.Stop(t.Context()))
	require.NoError(t, data.Start(t.Context()))
	require.True(t, a.custom("syncs", "apps").Get("spec.suspend").Bool())
	require.NoError(t, logs.Start(t.Context()))
	require.Equal(t, "{}", a.custom("syncs", "apps").Get("spec").Raw)
}

func TestOperatorThatStopsItsOwnPodsIsAskedTo(t *testing.T) {
	a := newApp(t)
	group := a.define("- {resources: [machines.GROUP], stop: {spec: {runStrategy: Halted, running: null}}}", "Machine", "Task")
	a.apply("{apiVersion: "+group+"/v1, kind: Machine, metadata: {name: vm}, spec: {running: true}}", "{apiVersion: "+group+"/v1, kind: Task, metadata: {name: once}}")
	a.apply(podOf(a.custom("machines", "vm"), "launcher", "Never"), podOf(a.custom("tasks", "once"), "step", "Never"))
	_, err := quiesce.Plan(t.Context(), a.kube, a.rules, a.namespace, []string{"data"})
	require.ErrorContains(t, err, "pod step is run once by Task once")
	a.kubectl("", "delete", "pod/step")

	workloads, stopped := a.plan("data"), make(chan error, 1)
	go func() { stopped <- workloads.Stop(t.Context()) }()
	testenv.Eventually(t, func() error {
		return testenv.Matches(`^{"runStrategy":"Halted"}$`, a.custom("machines", "vm").Get("spec").Raw)
	})
	require.Nil(t, a.users("data")[0].DeletionTimestamp, "the operator shuts the guest down")
	a.kubectl("", "delete", "pod/launcher")
	require.NoError(t, <-stopped)
	require.NoError(t, workloads.Start(t.Context()))
	require.JSONEq(t, `{"running": true}`, a.custom("machines", "vm").Get("spec").Raw)
}

func TestOperatorsPodNeedsAFenceOrAPause(t *testing.T) {
	a := newApp(t)
	group := a.define("- {resources: [databases.GROUP], status: keep}", "Database")
	a.apply("{apiVersion: " + group + "/v1, kind: Database, metadata: {name: db}}")
	a.apply(podOf(a.custom("databases", "db"), "db-1", "Always"))
	_, err := quiesce.Plan(t.Context(), a.as("tenant"), a.rules, a.namespace, []string{"data"})
	require.ErrorContains(t, err, "pod db-1 is run by Database db, which would make it again at once")
	require.Equal(t, []string{"pod/db-1"}, a.plan("data").Names())
}

func TestPauseFurtherUpDoesNotHoldAnUnknownOperator(t *testing.T) {
	a := newApp(t)
	group := a.define("- {resources: [syncs.GROUP], pause: {spec: {suspend: true}}, manages: {nameLabel: sync}}", "Sync", "Database")
	a.apply("{apiVersion: "+group+"/v1, kind: Sync, metadata: {name: apps}}", "{apiVersion: "+group+"/v1, kind: Database, metadata: {name: db, labels: {sync: apps}}}")
	a.apply(podOf(a.custom("databases", "db"), "db-1", "Always"))
	_, err := quiesce.Plan(t.Context(), a.as("tenant"), a.rules, a.namespace, []string{"data"})
	require.ErrorContains(t, err, "pod db-1 is run by Database db, which would make it again at once")
}

func TestReplacementPodWithANewNameIsNoticed(t *testing.T) {
	a := newApp(t)
	group := a.define("- {resources: [databases.GROUP], pause: {spec: {paused: true}}}", "Database")
	a.apply("{apiVersion: " + group + "/v1, kind: Database, metadata: {name: db}}")
	a.apply(podOf(a.custom("databases", "db"), "db-1", "Always"))
	workloads := a.plan("data")
	require.NoError(t, workloads.Stop(t.Context()))
	a.apply(podOf(a.custom("databases", "db"), "db-2", "Always"))
	require.ErrorIs(t, workloads.Start(t.Context()), quiesce.ErrRestarted)
}

func TestRerunWithoutTheRulesResumesAManagerOrSaysWhyNot(t *testing.T) {
	a := newApp(t)
	group := a.define("- {resources: [syncs.GROUP], pause: {spec: {suspend: true}}, manages: {nameLabel: sync}}", "Sync")
	a.apply("{apiVersion: "+group+"/v1, kind: Sync, metadata: {name: apps}, spec: {}}", "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: logs}, spec: CLAIM}")
	a.kubectl("", "label", "pvc", "--all", "sync=apps")
	require.NoError(t, a.plan("data", "logs").Stop(t.Context()))

	// That run is never heard from again.
	a.rules = operators.Builtin()
	rerun := func(claim string) *quiesce.Workloads {
		workloads := a.plan(claim)
		require.NoError(t, workloads.Stop(t.Context()))
		require.NoError(t, workloads.Start(t.Context()))
		require.Equal(t, []string{"sync/apps"}, workloads.Paused())
		return workloads
	}
	require.Regexp(t, "sync/apps stays paused for "+a.namespace+"/logs:", rerun("data").StillPaused())
	require.True(t, a.custom("syncs", "apps").Get("spec.suspend").Bool())
	require.Empty(t, rerun("logs").StillPaused())
	require.Equal(t, "{}", a.custom("syncs", "apps").Get("spec").Raw)
}

func TestManagerThatWouldStayOffIsRefused(t *testing.T) {
	a := newApp(t)
	group := a.define("- {resources: [machines.GROUP], stop: {spec: {halted: true}}}\n- {resources: [machines.GROUP], unstoppable: it would stay off}", "Machine")
	a.apply("{apiVersion: " + group + "/v1, kind: Machine, metadata: {name: vm}}")
	a.apply(podOf(a.custom("machines", "vm"), "launcher", "Never"))
	_, err := quiesce.Plan(t.Context(), a.kube, a.rules, a.namespace, []string{"data"})
	require.ErrorContains(t, err, "machine/vm cannot be stopped: it would stay off")
}
