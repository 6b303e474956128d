package cli

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"cofferdam.dev/cofferdam/api/v1alpha1"
)

const dataPathFlags = ` --cache-limit 1Gi --cache-max-age 1h --cache-storage-class fast --node-cache-limit 4Gi
	--compression none --parallelism 3 --memory-budget 256Mi --bandwidth 10Mi --movers-per-node 2
	--mover-requests cpu=1 --mover-limits memory=1Gi --mover-tolerations '*' --mover-priority-class low --mover-labels a=b
	--mover-pull-secrets pull --mover-start-timeout 5m --item-operation-timeout 4h --storage-location offsite`

const dataPathYAML = `
cache: {limit: 1Gi, maxAge: 1h0m0s, storageClass: fast, nodeLimit: 4Gi}
transfer: {compression: none, parallelism: 3, memoryBudget: 256Mi, bandwidth: 10Mi}
mover:
  perNode: 2
  resources: {requests: {cpu: "1"}, limits: {memory: 1Gi}}
  tolerations: [{operator: Exists}]
  priorityClassName: low
  labels: {a: b}
  imagePullSecrets: [pull]
  startTimeout: 5m0s
itemOperationTimeout: 4h0m0s
storageLocation: offsite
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
		// A template's metadata comes from --labels and --annotations, by way of the Schedule's own.
		require.True(t, isSet || strings.HasPrefix(field, ".Metadata."), "no flag sets %s", field)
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
		--skip-volume-data --exclude-path tmp --parallel-files-upload 4 --resource-policies-file ` + tempFile(t, "\ufeffversion: v1\r\n"): `
includedClusterScopedResources: [pv]
excludedClusterScopedResources: [nodes]
includedNamespaceScopedResources: [pods]
excludedNamespaceScopedResources: [events]
orLabelSelectors: [{matchLabels: {a: "1"}}, {matchLabels: {b: "2"}}]
orderedResources: {pods: "n/a,n/b"}
ttl: 48h0m0s
skipVolumeData: true
excludedPaths: [tmp]
transfer: {parallelism: 4}
resourcePolicy: {inline: "version: v1\n"}`,
		`--snapshot-volumes --snapshot-move-data=false --default-volumes-to-fs-backup=false --snapshot-class disk.example=gold
		--max-pause 5s --csi-snapshot-timeout 1m --volume-group-label-key app --hook-deadline 5m --hooks-file ` + tempFile(t, "resources: [{pre: [{exec: {command: [sync]}}]}]"): `
snapshotVolumes: true
snapshotMoveData: false
defaultVolumesToFsBackup: false
snapshotClasses: [{driver: disk.example, class: gold}]
maxPause: 5s
csiSnapshotTimeout: 1m0s
volumeGroupSnapshotLabelKey: app
hooks: {deadline: 5m0s, resources: [{pre: [{exec: {command: [sync]}}]}]}`,
	})
}

func TestFlagsSetEveryFieldOfARestore(t *testing.T) {
	requireSpecs[v1alpha1.RestoreSpec](t, "restore create", map[string]string{
		"--from-backup shop" + selectionFlags + dataPathFlags: "backupName: shop" + selectionYAML + dataPathYAML,
		`--from-backup shop --or-selector a=1 --namespace-mappings a:b --storage-class-mappings gp2:gp3 --image-mappings old:5000/x=new/x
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
		"--from-backup shop --operator-rules-configmap ours": "{backupName: shop, operatorRules: {kind: configmap, name: ours}}",
		"--from-backup shop --reattach-volumes":              "{backupName: shop, reattachVolumes: true}",
		"--from-backup shop --file-owners target":            "{backupName: shop, fileOwners: target}",
		"--from-backup shop --load-dumps":                    "{backupName: shop, loadDumps: true}",
		"--from-backup shop --skip-volume-data":              "{backupName: shop, skipVolumeData: true}",
		"--from-backup shop --in-place":                      "{backupName: shop, inPlace: {}}",
		"--from-schedule nightly --allow-partially-failed --hooks-file " + tempFile(t, "resources: [{postHooks: [{exec: {command: [sync]}}]}]"): `
backupName: ""
scheduleName: nightly
allowPartiallyFailed: true
hooks: {resources: [{postHooks: [{exec: {command: [sync]}}]}]}`,
		"--from-backup shop --in-place --volume shop/data --path a,b --path c": `{backupName: shop, inPlace: {volumes: [shop/data], paths: ["a,b", c]}}`,
	})
}

func TestFlagsSetAScheduleAndALocation(t *testing.T) {
	spec := func(line string) string {
		var object struct{ Spec json.RawMessage }
		require.NoError(t, json.Unmarshal([]byte(newShell(t).ok(words(line+" -o json")...)), &object))
		return string(object.Spec)
	}
	require.YAMLEq(t, `
schedule: 30 2 * * *
timeZone: Europe/Berlin
retention: {keepLast: 1, keepHourly: 2, keepDaily: 3, keepWeekly: 4, keepMonthly: 5, keepYearly: 6}
template: {ttl: 24h0m0s, storageLocation: offsite, cache: {limit: 1Gi}}`,
		spec(`schedule create nightly --schedule '30 2 * * *' --time-zone Europe/Berlin --ttl 1d --storage-location offsite --cache-limit 1Gi
		--keep-last 1 --keep-hourly 2 --keep-daily 3 --keep-weekly 4 --keep-monthly 5 --keep-yearly 6`))
	require.YAMLEq(t, `
provider: aws
objectStorage: {bucket: backups, prefix: prod}
config: {region: moon, s3Url: "http://store.svc:9000", publicUrl: "https://store.example"}
encryptionKey: {name: keys, key: prod}
cache: {limit: 1Gi}
mover: {perNode: 2}
snapshotClasses: [{driver: disk.example, class: gold}]
maintenance: {pruneSchedule: never, verifySchedule: "@daily", readDataPercent: 5, copyTo: b, copySchedule: "@hourly", drillSchedule: "@weekly"}`,
		spec(`backup-location create a --repo 's3://backups/prod?endpoint=https://store.example&region=moon' --pod-endpoint http://store.svc:9000
		--encryption-key keys=prod --cache-limit 1Gi --movers-per-node 2 --snapshot-class disk.example=gold --prune-schedule never
		--verify-schedule @daily --read-data-percent 5 --copy-to b --copy-schedule @hourly --drill-schedule @weekly`))
}

func TestCreatePrintsAWholeObject(t *testing.T) {
	s := newShell(t)
	require.JSONEq(t, `{"apiVersion": "cofferdam.dev/v1alpha1", "kind": "Backup",
		"metadata": {"name": "shop", "namespace": "ours", "labels": {"a": "b"}, "annotations": {"why": "an upgrade"}}}`,
		s.ok(words("backup create shop -n ours --labels a=b --annotations 'why=an upgrade' -o json")...))
	require.Regexp(t, `^shop-\d{14}$`, decode[v1alpha1.Restore](t, s.ok(words("restore create --from-backup shop -o json")...)).Name)
}
