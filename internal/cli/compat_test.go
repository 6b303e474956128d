package cli

import (
	"encoding/json"
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/storage/repository"
	"cofferdam.dev/cofferdam/internal/storage/repository/repositorytest"
)

// The flags of Velero 1.18, by command.
const (
	outputFlags = " output show-labels label-columns"
	filterFlags = " include-namespaces exclude-namespaces include-resources exclude-resources include-cluster-resources selector or-selector"
	runFlags    = outputFlags + filterFlags + " labels annotations item-operation-timeout resource-policies-configmap"
	backupOnly  = ` include-cluster-scoped-resources exclude-cluster-scoped-resources include-namespace-scoped-resources
		exclude-namespace-scoped-resources ttl storage-location volume-snapshot-locations ordered-resources snapshot-volumes
		snapshot-move-data data-mover default-volumes-to-fs-backup csi-snapshot-timeout parallel-files-upload`
	tlsFlags    = " cacert insecure-skip-tls-verify"
	choiceFlags = " all selector"
)

var veleroFlags = map[string]string{
	"backup create":   runFlags + backupOnly + " from-schedule wait",
	"schedule create": runFlags + backupOnly + " schedule paused skip-immediately use-owner-references-in-backup",
	"restore create": runFlags + ` from-backup from-schedule allow-partially-failed namespace-mappings existing-resource-policy restore-volumes
		preserve-nodeports status-include-resources status-exclude-resources resource-modifier-configmap write-sparse-files parallel-files-download wait`,
	"backup-location create": outputFlags + " provider bucket prefix config credential cacert default access-mode backup-sync-period validation-frequency labels",

	"backup get": outputFlags + " selector", "restore get": outputFlags + " selector", "schedule get": outputFlags + " selector",
	"backup-location get": outputFlags + " selector default", "backup-location set": "cacert credential default",
	"backup describe": tlsFlags + " details output selector", "restore describe": tlsFlags + " details selector", "schedule describe": "selector",
	"backup logs": tlsFlags + " timeout", "restore logs": tlsFlags + " timeout", "backup download": tlsFlags + " timeout force output",
	"backup delete": choiceFlags + " confirm", "restore delete": choiceFlags + " confirm",
	"schedule delete": choiceFlags + " confirm", "backup-location delete": choiceFlags + " confirm",
	"schedule pause": choiceFlags + " skip-immediately", "schedule unpause": choiceFlags + " skip-immediately",
	"version": "client-only timeout",
}

var veleroShorthands = map[string]string{"output": "o", "selector": "l", "label-columns": "L", "wait": "w", "namespace": "n"}

func TestEveryFlagOfVeleroIsKnownInBothSpellings(t *testing.T) {
	t.Parallel()
	root := bareRoot()
	for command, flags := range veleroFlags {
		spellings := [][]string{words(command)}
		if noun, verb, _ := strings.Cut(command, " "); slices.Contains([]string{"create", "get", "describe", "delete"}, verb) {
			spellings = append(spellings, []string{verb, noun}, []string{verb, noun + "s"})
		}
		for _, spelling := range spellings {
			cmd, rest, err := root.Find(spelling)
			require.NoError(t, err)
			require.Empty(t, rest, spelling)
			for _, name := range strings.Fields(flags + " namespace kubeconfig kubecontext colorized features") {
				if flag := cmd.Flag(name); flag != nil {
					require.Equal(t, veleroShorthands[name], flag.Shorthand, "%s --%s", spelling, name)
				} else {
					require.Error(t, refuseVeleroFlag(name), "%s --%s", spelling, name)
				}
			}
		}
	}
}

// effect is what a flag does with a value: it adds to the printed object, is refused with advice, or asks for what happens anyway.
type effect struct{ value, adds, advice string }

func effectsOnCreate(t *testing.T) map[string][]effect {
	server := httptest.NewTLSServer(http.NotFoundHandler())
	server.Close()
	authority := tempFile(t, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	return map[string][]effect{
		"include-namespaces":                 {{value: "a,b", adds: `"includedNamespaces":["a","b"]`}, {value: "*", adds: `"includedNamespaces":["*"]`}},
		"exclude-namespaces":                 {{value: "a", adds: `"excludedNamespaces":["a"]`}},
		"include-resources":                  {{value: "pods", adds: `"includedResources":["pods"]`}},
		"exclude-resources":                  {{value: "pods", adds: `"excludedResources":["pods"]`}},
		"include-cluster-resources":          {{adds: `"includeClusterResources":true`}, {value: "false", adds: `"includeClusterResources":false`}},
		"include-cluster-scoped-resources":   {{value: "pv", adds: `"includedClusterScopedResources":["pv"]`}},
		"exclude-cluster-scoped-resources":   {{value: "*", adds: `"excludedClusterScopedResources":["*"]`}},
		"include-namespace-scoped-resources": {{value: "pods", adds: `"includedNamespaceScopedResources":["pods"]`}},
		"exclude-namespace-scoped-resources": {{value: "pods", adds: `"excludedNamespaceScopedResources":["pods"]`}},
		"selector":                           {{value: "a=b", adds: `"labelSelector":{"matchLabels":{"a":"b"}}`}},
		"or-selector":                        {{value: "a=b or c=d", adds: `"orLabelSelectors":[{"matchLabels":{"a":"b"}},{"matchLabels":{"c":"d"}}]`}},
		"labels":                             {{value: "a=b,c=d", adds: `"labels":{"a":"b","c":"d"}`}},
		"annotations":                        {{value: "a=b", adds: `"annotations":{"a":"b"}`}},
		"ttl":                                {{value: "2160h0m0s", adds: `"ttl":"2160h0m0s"`}},
		"storage-location":                   {{value: "b", adds: `"storageLocation":"b"`}},
		"volume-snapshot-locations":          {{value: "a", advice: "--snapshot-class"}},
		"ordered-resources":                  {{value: "pods=n/a,n/b;persistentvolumes=c", adds: `"orderedResources":{"persistentvolumes":"c","pods":"n/a,n/b"}`}},
		"snapshot-volumes":                   {{adds: `"snapshotVolumes":true`}, {value: "false", adds: `"snapshotVolumes":false`}},
		"snapshot-move-data":                 {{adds: `"snapshotMoveData":true`}, {value: "false", adds: `"snapshotMoveData":false`}},
		"default-volumes-to-fs-backup":       {{adds: `"defaultVolumesToFsBackup":true`}},
		"data-mover":                         {{value: "velero"}, {value: "other", advice: "built-in mover"}},
		"resource-policies-configmap":        {{value: "a", adds: `"resourcePolicy":{"kind":"configmap","name":"a"}`}},
		"resource-modifier-configmap":        {{value: "a", adds: `"resourceModifier":{"kind":"configmap","name":"a"}`}},
		"csi-snapshot-timeout":               {{value: "20m", adds: `"csiSnapshotTimeout":"20m0s"`}},
		"item-operation-timeout":             {{value: "2h", adds: `"itemOperationTimeout":"2h0m0s"`}},
		"parallel-files-upload":              {{value: "3", adds: `"parallelism":3`}},
		"parallel-files-download":            {{value: "3", adds: `"parallelism":3`}},
		"schedule":                           {{value: "CRON_TZ=Asia/Tokyo 0 */6 * * *", adds: `"schedule":"CRON_TZ=Asia/Tokyo 0 */6 * * *"`}},
		"paused":                             {{adds: `"paused":true`}},
		"skip-immediately":                   {{value: "true", adds: `"skipImmediately":true`}},
		"use-owner-references-in-backup":     {{adds: `"useOwnerReferencesInBackup":true`}},
		"allow-partially-failed":             {{adds: `"allowPartiallyFailed":true`}},
		"namespace-mappings":                 {{value: "a:b,c:d", adds: `"namespaceMapping":{"a":"b","c":"d"}`}},
		"existing-resource-policy":           {{value: "update", adds: `"existingResourcePolicy":"update"`}},
		"restore-volumes":                    {{value: "false", adds: `"restorePVs":false`}},
		"preserve-nodeports":                 {{adds: `"preserveNodePorts":true`}},
		"status-include-resources":           {{value: "a", adds: `"restoreStatus":{"includedResources":["a"]}`}},
		"status-exclude-resources":           {{value: "a", adds: `"restoreStatus":{"excludedResources":["a"]}`}},
		"write-sparse-files":                 {{}, {value: "false", advice: "always come back as holes"}},
		"provider":                           {{value: "velero.io/gcp", adds: `"provider":"gcp"`}, {value: "vsphere", advice: "azure"}},
		"bucket":                             {{value: "other", adds: `"bucket":"other"`}},
		"prefix":                             {{value: "a/b", adds: `"prefix":"a/b"`}},
		"credential":                         {{value: "cloud=aws", adds: `"credential":{"name":"cloud","key":"aws"}`}},
		"cacert":                             {{value: authority, adds: `"caCert":"LS0t`}, {value: tempFile(t, "text"), advice: "PEM"}},
		"default":                            {{adds: `"default":true`}},
		"access-mode":                        {{value: "ReadOnly", adds: `"accessMode":"ReadOnly"`}},
		"backup-sync-period":                 {{value: "0s", adds: `"backupSyncPeriod":"0s"`}},
		"validation-frequency":               {{value: "5m", adds: `"validationFrequency":"5m0s"`}},
		"config": {
			{value: `region=minio,s3ForcePathStyle="true",s3Url=http://minio.svc:9000`, adds: `"config":{"region":"minio","s3Url":"http://minio.svc:9000"}`},
			{value: "s3ForcePathStyle=false", adds: `"addressing":"virtual"`}, {value: "s3ForcePathStyle=maybe", advice: "true or false"},
			{value: "serverSideEncryption=aws:kms,kmsKeyId=alias/a", adds: `"serverSideEncryption":"aws:kms","kmsKeyId":"alias/a"`},
			{value: "kmsKeyName=a", advice: "default encryption"}, {value: "insecureSkipTLSVerify=true", advice: "--cacert"},
		},
		"namespace": {{value: "other", adds: `"namespace":"other"`}},
		"colorized": {{value: "false"}, {value: "true", advice: "no colour"}},
		"features":  {{value: "EnableCSI,EnableAPIGroupVersions"}, {value: "Other", advice: "always on"}},
	}
}

func TestEveryFlagOfVeleroHasItsEffectOnCreate(t *testing.T) {
	t.Parallel()
	effects := effectsOnCreate(t)
	// What these do is seen in TestVelerosWaysToPrint, and with a real operator in test/cli.
	elsewhere := strings.Fields(outputFlags + " wait from-schedule from-backup")
	for command, needed := range map[string]string{
		"backup create": "", "schedule create": "--schedule @daily", "restore create": "--from-schedule nightly",
		"backup-location create": "--provider aws --bucket backups --encryption-key a=b",
	} {
		s, line := newShell(t), words(command+" name -o json "+needed)
		plain := compact(t, s.ok(line...))
		for _, name := range strings.Fields(veleroFlags[command] + " namespace colorized features") {
			require.True(t, len(effects[name]) > 0 || slices.Contains(elsewhere, name), "nothing tests --%s", name)
			for _, e := range effects[name] {
				args := append(slices.Clone(line), strings.TrimSuffix("--"+name+"="+e.value, "="))
				switch {
				case e.advice != "":
					s.refuses(e.advice, args...)
				case e.adds == "":
					require.Equal(t, plain, compact(t, s.ok(args...)), args)
				default:
					require.NotContains(t, plain, e.adds)
					require.Contains(t, compact(t, s.ok(args...)), e.adds, args)
				}
			}
		}
	}
}

func compact(t *testing.T, text string) string {
	t.Helper()
	data, err := json.Marshal(json.RawMessage(text))
	require.NoError(t, err)
	return string(data)
}

func TestVelerosWaysToPrint(t *testing.T) {
	t.Parallel()
	for _, line := range []string{
		"create backup name", "create restore name --from-backup a", "create schedule name --schedule @daily",
		"create backup-location name --provider aws --bucket backups --encryption-key a=b",
	} {
		s := newShell(t)
		require.Contains(t, s.ok(words(line+" -o yaml")...), "\n  name: name\n")
		require.Regexp(t, `^NAME .* TIER +LABELS\nname .* gold +tier=gold\n$`, s.ok(words(line+" --labels tier=gold -o table --show-labels -L tier")...))
	}
}

func TestWhatOnlyVeleroHasIsRefusedWithAdvice(t *testing.T) {
	t.Parallel()
	lines := map[string]string{
		"snapshot-location create a --provider aws": "--snapshot-class",
		"snapshot-location get":                     "--snapshot-class",
		"snapshot-location set a --credential a=b":  "--snapshot-class",
		"get snapshot-locations":                    "--snapshot-class",
		"create snapshot-location a":                "--snapshot-class",
		"plugin add registry.example/plugin:1":      "built in",
		"plugin remove a":                           "built in",
		"get plugins":                               "built in",
		"client config set namespace=a":             "COFFERDAM_NAMESPACE",
		"client config get":                         "COFFERDAM_NAMESPACE",
		"debug --backup a":                          "cofferdam doctor",
		"bug":                                       "cofferdam version",
		"repo get":                                  "repo info",
		"backup logs a --insecure-skip-tls-verify":  "--cacert",
		"backup get -v 4":                           "backup logs",
		"-v 4 backup get":                           "backup logs",
	}
	for _, name := range logFlags {
		lines["backup get --"+name+"=1"] = "backup logs"
	}
	for line, advice := range lines {
		newShell(t).refuses(advice, words(line)...)
	}
}

func TestVelerosReadingAndDeletingFlags(t *testing.T) {
	t.Parallel()
	s, config := newShell(t), repositorytest.NewConfig(t)
	s.env["COFFERDAM_REPO"], s.env[passwordVariable] = config.Location.String(), config.Password
	repo := repositorytest.Open(t, config)
	for name, schedule := range map[string]string{"monday": "nightly", "noon": "hourly"} {
		s.ok("files", "backup", t.TempDir(), "--name", name, "--labels", v1alpha1.ScheduleLabel+"="+schedule)
		r := v1alpha1.Restore{ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID("uid-" + name), Labels: map[string]string{v1alpha1.ScheduleLabel: schedule}}}
		r.Status.Phase = v1alpha1.PhaseCompleted
		require.NoError(t, repo.PutRestore(t.Context(), repository.RestoreRecord{Restore: r}))
	}

	for _, noun := range []string{"backup", "restore"} {
		run := func(line string) string { return s.ok(words(noun + " " + line)...) }
		require.Regexp(t, `^NAME .*\nmonday .* nightly\n$`, run("get -l velero.io/schedule-name=nightly -L velero.io/schedule-name"))
		require.Equal(t, 2, strings.Count(run("describe --insecure-skip-tls-verify=false"), "UID:"))
		require.Regexp(t, `^Name: +noon\n(.+\n)+\n([^N].*\n)*$`, run("describe -l velero.io/schedule-name=hourly -o plaintext"))
		require.Equal(t, "Deleted "+noun+" monday.\n", run("delete --selector velero.io/schedule-name=nightly --confirm"))
		require.Equal(t, "Deleted "+noun+" noon.\n", run("delete --all --confirm"))
	}
}

func TestTimeoutBoundsTheWaitForAnAnswer(t *testing.T) {
	t.Parallel()
	kubeconfig := fakeCluster(t, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	for _, command := range []string{"backup logs", "restore logs", "backup download"} {
		r := newShell(t).exits(exitFailed, words(command+" a --timeout 50ms --kubeconfig "+kubeconfig)...)
		require.Contains(t, r.stderr, "no answer within --timeout 50ms")
	}
}
