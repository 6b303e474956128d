package operators_test

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"

	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/data/operators"
	"cofferdam.dev/cofferdam/internal/kube"
)

func parse(t *testing.T, text string) kube.Object {
	t.Helper()
	data, err := yaml.YAMLToJSON([]byte(text))
	require.NoError(t, err)
	return kube.ParseObject(string(data))
}

func TestBuiltinSkips(t *testing.T) {
	for _, c := range []struct {
		resource, object string
		want             operators.Skip
	}{
		{"orders.acme.cert-manager.io", `{}`, operators.SkipTransient},
		{"secrets", `metadata: {labels: {cert-manager.io/next-private-key: "true"}}`, operators.SkipTransient},
		{"secrets", `metadata: {labels: {controller.cert-manager.io/fao: "true"}}`, ""},
		{"pods", `metadata: {ownerReferences: [{apiVersion: postgresql.cnpg.io/v1, kind: Cluster}]}`, operators.SkipRebuilt},
		{"pods", `metadata: {ownerReferences: [{apiVersion: cluster.x-k8s.io/v1, kind: Cluster}]}`, ""},
		{"kafkarebalances.kafka.strimzi.io", `{}`, operators.SkipFinished},
		{"kafkarebalances.kafka.strimzi.io", `metadata: {annotations: {strimzi.io/rebalance-template: "true"}}`, ""},
		{"perconaxtradbclusterrestores.pxc.percona.com", `{}`, operators.SkipFinished},
		{"jobs.batch", `metadata: {annotations: {argocd.argoproj.io/hook: PreSync}}`, operators.SkipFinished},
		{"virtualmachineinstances.kubevirt.io", `{}`, ""},
		{"horizontalpodautoscalers.autoscaling", `metadata: {ownerReferences: [{apiVersion: keda.sh/v1alpha1, kind: ScaledObject}]}`, operators.SkipRebuilt},
		{"ciliumnodes.cilium.io", `{}`, operators.SkipClusterManaged},
		{"restores.velero.io", `{}`, operators.SkipFinished},
	} {
		require.Equal(t, c.want, operators.Builtin().For(schema.ParseGroupResource(c.resource), parse(t, c.object)).Skip, "%s %s", c.resource, c.object)
	}
}

func TestBuiltinRulesKeepAClonesBackupsOutOfTheOriginalsBucket(t *testing.T) {
	for _, c := range []struct{ resource, object, want string }{
		{"clusters.postgresql.cnpg.io", `metadata: {}`, `metadata: {annotations: {cnpg.io/skipWalArchiving: enabled}}`},
		{"perconaxtradbclusters.pxc.percona.com", `spec: {}`, `spec: {}`},
		{"perconaxtradbclusters.pxc.percona.com", `spec: {backup: {image: a, schedule: [{}], pitr: {enabled: true}}}`, `spec: {backup: {image: a}}`},
		{"perconapgclusters.pgv2.percona.com", `spec: {backups: {pgbackrest: {repos: [{volume: {}}]}}}`, `spec: {backups: {pgbackrest: {repos: [{volume: {}}]}}}`},
		{"perconapgclusters.pgv2.percona.com", `spec: {backups: {pgbackrest: {repos: [{volume: {}}, {gcs: {}}]}}}`, `spec: {pause: true, backups: {pgbackrest: {repos: [{volume: {}}, {gcs: {}}]}}}`},
	} {
		saved := parse(t, c.object)
		obj, err := saved.Unstructured()
		require.NoError(t, err)
		for _, patch := range operators.Builtin().For(schema.ParseGroupResource(c.resource), saved).ClonePatches {
			patch.Apply(obj.Object)
		}
		require.JSONEq(t, parse(t, c.want).JSON, string(kube.Fields(obj.Object).JSON()), c.resource)
	}
}

func TestBuiltinManagers(t *testing.T) {
	web := parse(t, `metadata: {namespace: shop, name: web, labels: {kustomize.toolkit.fluxcd.io/name: apps, kustomize.toolkit.fluxcd.io/namespace: flux, strimzi.io/cluster: bus}}`)
	for _, c := range []struct {
		resource, manager string
		want              bool
	}{
		{"kustomizations.kustomize.toolkit.fluxcd.io", `metadata: {namespace: flux, name: apps}`, true},
		{"kustomizations.kustomize.toolkit.fluxcd.io", `metadata: {namespace: shop, name: apps}`, false},
		{"kafkas.kafka.strimzi.io", `metadata: {namespace: shop, name: bus}`, true},
		{"kafkas.kafka.strimzi.io", `metadata: {namespace: other, name: bus}`, false},
		{"applications.argoproj.io", `status: {resources: [{kind: Service}, {kind: Deployment, namespace: shop, name: web}]}`, true},
		{"applications.argoproj.io", `status: {resources: [{kind: Service, namespace: shop, name: web}]}`, false},
		{"scaledobjects.keda.sh", `{metadata: {namespace: shop}, spec: {scaleTargetRef: {name: web}}}`, true},
		{"scaledobjects.keda.sh", `{metadata: {namespace: other}, spec: {scaleTargetRef: {name: web}}}`, false},
	} {
		require.Equal(t, c.want, operators.Builtin().Manages(schema.ParseGroupResource(c.resource), parse(t, c.manager), "Deployment", web), c.manager)
	}
}

func TestCycleOfAfterEnds(t *testing.T) {
	rules, err := operators.Builtin().With("{version: v1, rules: [{resources: [as.x.io], after: [bs.x.io]}, {resources: [bs.x.io], after: [as.x.io]}]}")
	require.NoError(t, err)
	require.Equal(t, 1, rules.Rank(schema.ParseGroupResource("as.x.io")))
	require.Zero(t, operators.Builtin().Rank(schema.ParseGroupResource("as.x.io")), "the built-in rules are as they were")
}

func TestRecordOfAPauseCannotMoveAnObject(t *testing.T) {
	record, err := json.Marshal(`{"kind": "Other", "metadata": {"namespace": "kube-system", "ownerReferences": [{}]}, "spec": {"paused": null}, "status": {"id": 2}}`)
	require.NoError(t, err)
	obj := parse(t, `{kind: Widget, metadata: {namespace: shop, annotations: {cofferdam.dev/held: `+string(record)+`}}, spec: {paused: true}, status: {id: 1}}`)
	require.JSONEq(t, `{"kind": "Widget", "metadata": {"namespace": "shop", "annotations": {}}, "spec": {}, "status": {"id": 1}}`, operators.Unpaused(obj).JSON)
}

func TestBadRulesAreRefusedWithTheCause(t *testing.T) {
	const widgets = "resources: [widgets.example.com], "
	for rule, want := range map[string]string{
		`skip: finished`:                           "rule 1: it needs resources",
		`resources: [Widget], skip: finished`:      `"Widget" is not a resource's full name`,
		`resources: [jobs], skip: finished`:        `"jobs" is not a resource's full name`,
		`resources: [pods], pause: {spec: {a: 1}}`: "are for custom resources",
		widgets:                                  "it does nothing",
		widgets + `skip: true`:                   `skip is one of finished, rebuilt`,
		widgets + `staus: keep`:                  `unknown key "staus"`,
		widgets + `pause: true`:                  "pause must be part of an object",
		widgets + `pause: {spec.paused: true}`:   `cannot set "spec.paused"`,
		widgets + `pause: {annotations: {a: b}}`: `cannot set "annotations"`,
		widgets + `pause: {metadata: {annotations: {paused: true}}}`: `put it in quotes, as "true"`,
		widgets + `patch: {metadata: {name: other}}`:                 "only single labels and annotations",
		widgets + `when: {}, skip: finished`:                         "when needs labels",
		widgets + `when: {ownedBy: widgets.x.io}, skip: finished`:    "ownedBy is a kind",
		widgets + `when: {labels: {a: b}}, after: [pods]`:            "do not go with when",
		widgets + `manages: {namespaceLabel: a}`:                     "manages needs either",
		widgets + `namespaces: ["spec.to[0].namespace"]`:             "need no index",
	} {
		_, err := operators.Builtin().With("{version: v1, rules: [{" + rule + "}]}")
		require.ErrorContains(t, err, want, rule)
		require.True(t, badinput.Is(err), rule)
	}
	_, err := operators.Builtin().With("rules: []")
	require.ErrorContains(t, err, "version: v1")
}

func TestOnlyARunningManualMachineIsUnstoppable(t *testing.T) {
	for machine, want := range map[string]bool{
		`{spec: {runStrategy: Manual}, status: {created: true}}`: true,
		`{spec: {runStrategy: Manual}}`:                          false,
		`{spec: {runStrategy: Always}, status: {created: true}}`: false,
	} {
		require.Equal(t, want, operators.Builtin().For(schema.ParseGroupResource("virtualmachines.kubevirt.io"), parse(t, machine)).Unstoppable != "", machine)
	}
}
