package convert

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	_ "cofferdam.dev/cofferdam/internal/cli/flagname" // messages name flags
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

var options = Options{Namespace: "ours", Key: v1alpha1.SecretKey{Name: "key", Key: "key"}}

func convert(options Options, name, text string) (*Config, error) {
	manifests, err := FromFile(name, text)
	if err != nil {
		return nil, err
	}
	return Convert(manifests, options)
}

func sample(t *testing.T) string {
	t.Helper()
	text, err := os.ReadFile("testdata/velero.yaml")
	require.NoError(t, err)
	return string(text)
}

func requireYAML[T any](t *testing.T, want string, got T) {
	t.Helper()
	text, err := yaml.Marshal(got)
	require.NoError(t, err)
	require.YAMLEq(t, want, string(text))
}

func subjects(c *Config, kind NoteKind) (subjects []string) {
	for _, note := range c.Notes {
		if note.Kind == kind {
			subjects = append(subjects, note.Subject)
		}
	}
	return subjects
}

func TestAWholeConfiguration(t *testing.T) {
	c, err := convert(options, "velero.yaml", sample(t))
	require.NoError(t, err)
	require.True(t, c.Complete(), "%v", c.Notes)

	requireYAML(t, `
apiVersion: cofferdam.dev/v1alpha1
kind: BackupStorageLocation
metadata: {name: default, namespace: ours, labels: {component: velero}, annotations: {cofferdam.dev/adopt-backups-of: velero}}
spec:
  provider: aws
  default: true
  accessMode: ReadWrite
  objectStorage: {bucket: backups, prefix: prod/velero-cofferdam}
  config: {region: eu-west-1, s3Url: "http://store.example:9000", kmsKeyId: alias/backups}
  credential: {name: velero-keys, key: cloud}
  encryptionKey: {name: key, key: key}
  backupSyncPeriod: 2m0s
  cache: {limit: 2Gi, storageClass: scratch}
  mover: {perNode: 3, priorityClassName: low, resources: {requests: {cpu: 500m}, limits: {memory: 1Gi}}}
  maintenance: {pruneSchedule: "@every 12h"}`, c.Locations[1])
	archive := c.Locations[0]
	require.Equal(t, v1alpha1.ObjectStorage{Bucket: "archive-cofferdam"}, archive.Spec.ObjectStorage, "Velero has the whole of its bucket")
	require.Equal(t, "azure", archive.Spec.Credential.Name)
	require.Empty(t, archive.Annotations)

	requireYAML(t, `
schedule: "CRON_TZ=Europe/Paris 0 2 * * *"
useOwnerReferencesInBackup: false
template:
  includedNamespaces: [shop]
  ttl: 72h0m0s
  snapshotMoveData: false
  defaultVolumesToFsBackup: true
  resourcePolicy: {kind: configmap, name: policies}
  hooks: {resources: [{name: flush, labelSelector: {matchLabels: {app: db}}, pre: [{exec: {command: [sh, -c, " sync "], onError: Fail}}]}]}`, c.Schedules[0].Spec)
	require.Equal(t, map[string]string{"velero.io/csi-volumesnapshot-class_disk.example.com": "fast"}, c.Schedules[0].Annotations)
	requireYAML(t, `
schedule: "@every 168h"
paused: true
template: {ttl: 2160h0m0s, storageLocation: default, snapshotMoveData: true, defaultVolumesToFsBackup: false, transfer: {parallelism: 4}}`, c.Schedules[1].Spec)

	require.Len(t, c.ConfigMaps, 3)
	require.Contains(t, c.ConfigMaps[0].Data["rules"], "resourceModifierRules")
	require.Contains(t, c.ConfigMaps[1].Data["policies.yaml"], "includeExcludePolicy")
	require.YAMLEq(t, `{storageClasses: {gp2: gp3}, images: {"old.example:5000": registry.example}}`, c.ConfigMaps[2].Data[documentKey])

	require.ElementsMatch(t, []string{
		"deployment/velero --client-qps=50", "deployment/velero plugin vault",
		"configmap/node-agent backupPVC", "configmap/node-agent loadConcurrency.perNodeConfig",
		"backupstoragelocation/archive spec.config.resourceGroup",
		"schedule/nightly spec.template.volumeSnapshotLocations", "schedule/weekly spec.template.datamover", "volumesnapshotlocation/default",
	}, subjects(c, NoEquivalent))

	untidy := "\ufeff" + strings.NewReplacer("\n", "\r\n", "includedNamespaces", "IncludedNamespaces", "provider: azure", `provider: " Azure "`).Replace(sample(t))
	same, err := convert(options, "velero.yaml", untidy)
	require.NoError(t, err)
	require.Equal(t, c, same)
}

const (
	aSchedule = "apiVersion: velero.io/v1\nkind: Schedule\nmetadata: {name: s}\nspec: "
	aLocation = "apiVersion: velero.io/v1\nkind: BackupStorageLocation\nmetadata: {name: l}\nspec: "
)

func TestVelerosOwnDefaults(t *testing.T) {
	c, err := convert(options, "list.json", `{"apiVersion":"velero.io/v1","kind":"ScheduleList","items":[
		{"metadata":{"name":"s"},"spec":{"schedule":"@daily","template":{"includeNamespaces":["shop"]}}}]}`)
	require.NoError(t, err)
	requireYAML(t, "{ttl: 720h0m0s, snapshotMoveData: false}", c.Schedules[0].Spec.Template)
	require.Equal(t, `no equivalent: schedule/s spec.template.includeNamespaces: did you mean "includedNamespaces"?`, c.Notes[0].String())
}

func TestTheDefaultLocationTakesTheGivenRepository(t *testing.T) {
	given := options
	var err error
	given.Repo, err = repository.ParseLocation("s3://ours/prod?endpoint=https://outside.example")
	require.NoError(t, err)
	given.PodEndpoint = "http://inside.example"
	c, err := convert(given, "f", aLocation+"{provider: aws, objectStorage: {bucket: theirs}}")
	require.NoError(t, err)
	require.Equal(t, v1alpha1.ObjectStorage{Bucket: "ours", Prefix: "prod"}, c.Locations[0].Spec.ObjectStorage)
	require.Equal(t, v1alpha1.StoreConfig{S3URL: "http://inside.example", PublicURL: "https://outside.example"}, c.Locations[0].Spec.Config)

	_, err = convert(given, "f", aLocation+"{provider: aws, objectStorage: {bucket: ours}, config: {s3Url: 'http://inside.example'}}")
	require.ErrorContains(t, err, "lies in a location of Velero's")
}

func TestWhatCannotBeConvertedIsNamed(t *testing.T) {
	for text, want := range map[string]string{
		aSchedule + "{schedule: never}":                                   "schedule/s",
		aLocation + "{provider: swift, objectStorage: {bucket: backups}}": "backupstoragelocation/l",
		"version: v1\nresourceModifierRules: [{patches: 1}]":              "configmap/my-file",
		`{"loadConcurrency": {"globalConfig": 2}}`:                        "the node agent's and repositories' settings",
	} {
		c, err := convert(options, "dir/My_File.yaml", text)
		require.NoError(t, err)
		require.Equal(t, []string{want}, subjects(c, NotConverted))
		require.Empty(t, c.Objects())
	}
	c, err := convert(options, "f", "apiVersion: v1\nkind: Secret\nmetadata: {name: s}\ndata: {cloud: c2VjcmV0}")
	require.NoError(t, err)
	require.Empty(t, c.Objects(), "a Secret is never printed")
}

func TestBadFiles(t *testing.T) {
	for text, want := range map[string]string{
		"":                                   "empty",
		"- a":                                "must be a mapping",
		"a: b\n---\nc: d":                    "document 1: it needs an apiVersion and a kind",
		"apiVersion: v1\nkind: ConfigMap":    "needs a name",
		aSchedule + "{paused: maybe}":        "schedule/s: paused cannot be a string",
		aSchedule + "{template: {ttl: 30d}}": `"30d"`,
		aSchedule + "{}\n---\n" + aSchedule:  "given twice",
		aSchedule + strings.Repeat("[", 100) + strings.Repeat("]", 100): "nested deeper",
	} {
		_, err := convert(options, "f", text)
		require.ErrorContains(t, err, want)
		require.True(t, badinput.Is(err), "%v", err)
	}
}

func TestAStoresSettingsAreImported(t *testing.T) {
	text := strings.Replace(sample(t), `s3ForcePathStyle: "true"`, `s3ForcePathStyle: "false"`, 1)
	text = strings.Replace(text, "kmsKeyId: alias/backups", "serverSideEncryption: AES256", 1)
	c, err := convert(options, "velero.yaml", text)
	require.NoError(t, err)
	var configs []v1alpha1.StoreConfig
	for _, l := range c.Locations {
		configs = append(configs, l.Spec.Config)
	}
	require.Contains(t, configs, v1alpha1.StoreConfig{Region: "eu-west-1", S3URL: "http://store.example:9000", Addressing: "virtual", ServerSideEncryption: "AES256"})
}
