package cli

import (
	"reflect"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"cofferdam.dev/cofferdam/api/v1alpha1"
)

const dataPathFlags = ` --cache-limit 1Gi --cache-max-age 1h --cache-storage-class fast --node-cache-limit 4Gi
	--compression none --parallelism 3 --memory-budget 256Mi --bandwidth 10Mi --movers-per-node 2
	--mover-requests cpu=1 --mover-limits memory=1Gi --mover-tolerations '*' --mover-priority-class low
	--mover-pull-secrets pull --mover-start-timeout 5m`

const dataPathYAML = `
cache: {limit: 1Gi, maxAge: 1h0m0s, storageClass: fast, nodeLimit: 4Gi}
transfer: {compression: none, parallelism: 3, memoryBudget: 256Mi, bandwidth: 10Mi}
mover:
  perNode: 2
  resources: {requests: {cpu: "1"}, limits: {memory: 1Gi}}
  tolerations: [{operator: Exists}]
  priorityClassName: low
  imagePullSecrets: [pull]
  startTimeout: 5m0s
`

const selectionFlags = ` --include-namespaces a,b --exclude-namespaces c --include-resources deploy --exclude-resources secrets
	--include-cluster-resources=false -l app=web`

const selectionYAML = `
includedNamespaces: [a, b]
excludedNamespaces: [c]
includedResources: [deploy]
excludedResources: [secrets]
includeClusterResources: false
labelSelector: {matchLabels: {app: web}}`

// requireSpecs checks the spec that each command line makes, and that together they set every field.
func requireSpecs[Spec any](t *testing.T, command string, specs map[string]string) {
	t.Helper()
	set := map[string]bool{}
	for flags, want := range specs {
		printed := newShell(t).ok(words(command + " -o yaml " + flags)...)
		var object struct{ Spec Spec }
		require.NoError(t, yaml.Unmarshal([]byte(printed), &object))
		got, err := yaml.Marshal(object.Spec)
		require.NoError(t, err)
		require.YAMLEq(t, want, string(got))
		noteFields(set, "", reflect.ValueOf(object.Spec))
	}
	for field, isSet := range set {
		require.True(t, isSet, "no flag sets %s", field)
	}
}

func noteFields(set map[string]bool, path string, value reflect.Value) {
	if value.Kind() != reflect.Struct || !strings.HasSuffix(value.Type().PkgPath(), "/v1alpha1") {
		set[path] = set[path] || !value.IsZero()
		return
	}
	for field, inner := range value.Fields() {
		noteFields(set, path+"."+field.Name, inner)
	}
}

func TestFlagsSetEveryFieldOfABackup(t *testing.T) {
	requireSpecs[v1alpha1.BackupSpec](t, "backup create shop --wait", map[string]string{
		selectionFlags + dataPathFlags: selectionYAML + dataPathYAML,
		`--include-cluster-scoped-resources pv --exclude-cluster-scoped-resources nodes --include-namespace-scoped-resources pods
		--exclude-namespace-scoped-resources events --or-selector 'a=1 or b=2' --ordered-resources pods=n/a,n/b --ttl 2d
		--skip-volume-data --parallel-files-upload 4 --resource-policies-file ` + tempFile(t, "\ufeffversion: v1\r\n"): `
includedClusterScopedResources: [pv]
excludedClusterScopedResources: [nodes]
includedNamespaceScopedResources: [pods]
excludedNamespaceScopedResources: [events]
orLabelSelectors: [{matchLabels: {a: "1"}}, {matchLabels: {b: "2"}}]
orderedResources: {pods: "n/a,n/b"}
ttl: 48h0m0s
skipVolumeData: true
transfer: {parallelism: 4}
resourcePolicy: {inline: "version: v1\n"}`,
	})
}

func TestFlagsSetEveryFieldOfARestore(t *testing.T) {
	requireSpecs[v1alpha1.RestoreSpec](t, "restore create --from-backup shop", map[string]string{
		selectionFlags + dataPathFlags: "backupName: shop" + selectionYAML + dataPathYAML,
		`--or-selector a=1 --namespace-mappings a:b --storage-class-mappings gp2:gp3 --image-mappings old:5000/x=new/x
		--existing-resource-policy Update --preserve-nodeports --status-include-resources a --status-exclude-resources b
		--restore-volumes=false --resource-modifier-configmap patches --resource-policies-configmap rules --max-concurrency 4`: `
backupName: shop
orLabelSelectors: [{matchLabels: {a: "1"}}]
namespaceMapping: {a: b}
storageClassMapping: {gp2: gp3}
imageMapping: {"old:5000/x": new/x}
existingResourcePolicy: update
preserveNodePorts: true
restoreStatus: {includedResources: [a], excludedResources: [b]}
restorePVs: false
resourceModifier: {kind: configmap, name: patches}
resourcePolicy: {kind: configmap, name: rules}
maxConcurrency: 4`,
		"--reattach-volumes": "{backupName: shop, reattachVolumes: true}",
		"--in-place":         "{backupName: shop, inPlace: {}}",
		"--in-place --volume shop/data --path a,b --path c": `{backupName: shop, inPlace: {volumes: [shop/data], paths: ["a,b", c]}}`,
	})
}

func TestCreatePrintsAWholeObject(t *testing.T) {
	s := newShell(t)
	require.JSONEq(t, `{"apiVersion": "cofferdam.dev/v1alpha1", "kind": "Backup",
		"metadata": {"name": "shop", "namespace": "ours", "labels": {"a": "b"}, "annotations": {"why": "an upgrade"}}}`,
		s.ok(words("backup create shop -n ours --labels a=b --annotations 'why=an upgrade' -o json")...))
	require.Regexp(t, `^shop-\d{14}$`, decode[v1alpha1.Restore](t, s.ok(words("restore create --from-backup shop -o json")...)).Name)
}
