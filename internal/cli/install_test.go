package cli

import (
	"encoding/base64"
	"encoding/pem"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/require"
)

// installShell has no cluster, so whatever works in it needs none.
func installShell(t *testing.T) *shell {
	t.Helper()
	t.Setenv("KUBECONFIG", tempFile(t, "{}"))
	for name, value := range map[string]string{
		"AWS_ACCESS_KEY_ID": "id-of-the-shell", "AWS_SECRET_ACCESS_KEY": "secret-of-the-shell", "AWS_SESSION_TOKEN": "", "AWS_REGION": "",
	} {
		t.Setenv(name, value)
	}
	s := newShell(t)
	s.env["COFFERDAM_REPO"], s.env["COFFERDAM_IMAGE"], s.env[passwordVariable] = "s3://backups/prod", "cofferdam:1", "open sesame"
	return s
}

// installFlagEffects has what each flag adds to a dry run, which without it is not there.
var installFlagEffects = map[string]string{
	"--self-service":                                       "name: cofferdam-tenant-edit",
	"--server-url https://backups.example":                 "--server-url=https://backups.example",
	"--repo gs://other/x --no-secret":                      "provider: gcp",
	"--pod-endpoint http://minio.example:9000":             "s3Url: http://minio.example:9000",
	"--image cofferdam:2":                                  "--image=cofferdam:2",
	"--cluster-name '$(HOME)'":                             "--cluster-name=$$(HOME)",
	"--namespace backup":                                   "name: cofferdam-operator-backup",
	"--kubelet-dir /k":                                     "--kubelet-dir=/k",
	"--output json":                                        `"kind": "List"`,
	"--show-secrets":                                       "kind: Secret",
	"--encryption-key mine=entry":                          "key: entry\n    name: mine",
	"--credential mine=file":                               "key: file\n    name: mine",
	"--no-secret":                                          "name: cofferdam-mover",
	"--access-mode readonly":                               "accessMode: ReadOnly",
	"--sa-annotations azure.workload.identity/client-id=7": `azure.workload.identity/use: "true"`,
	"--pod-labels team=a":                                  `cofferdam.dev/pod-labels: '{"team":"a"}'`,
	"--pod-annotations 'note={{ no }}'":                    "note: '{{ no }}'",
	"--pull-secrets pull":                                  "imagePullSecrets:\n    - pull",
	"--replicas 2":                                         "replicas: 2",
	"--concurrent-backups 7":                               "--concurrent-backups=7",
	"--concurrent-restores 8":                              "--concurrent-restores=8",
	"--velero-metrics":                                     "- --velero-metrics",
	"--log-level DEBUG":                                    "--log-level=debug",
	"--operator-requests cpu=3":                            `cpu: "3"`,
	"--operator-limits memory=3Gi":                         "memory: 3Gi",
	"--operator-node-selector pool=system":                 "pool: system",
	"--operator-tolerations spot":                          "- key: spot",
	"--operator-priority-class high":                       "priorityClassName: high",
	"--repo s3://b2?addressing=virtual":                    "addressing: virtual",
	"--repo s3://b2?sse=aes256":                            "serverSideEncryption: AES256",
	"--repo s3://b2?kms-key-id=alias/k":                    "kmsKeyId: alias/k",
	"--repo azblob://c2?account=a&authority=login.microsoftonline.us --no-secret": "activeDirectoryAuthorityURI: https://login.microsoftonline.us",
	"--operator-env HTTPS_PROXY=http://proxy.example":                             "value: http://proxy.example",
	"--snapshot-volumes=false":                                                    "snapshotVolumes: false",
	"--snapshot-move-data=false":                                                  "snapshotMoveData: false",
	"--snapshot-class a.test=gold":                                                "class: gold",
	"--max-pause 5s":                                                              "maxPause: 5s",
	"--csi-snapshot-timeout 1h":                                                   "csiSnapshotTimeout: 1h",
	"--volume-group-label-key group":                                              "volumeGroupSnapshotLabelKey: group",
	"--cache-limit 1Gi":                                                           "limit: 1Gi",
	"--cache-max-age 1h":                                                          "maxAge: 1h",
	"--cache-storage-class fast":                                                  "storageClass: fast",
	"--node-cache-limit 2Gi":                                                      "nodeLimit: 2Gi",
	"--compression s2":                                                            "compression: s2",
	"--parallelism 3":                                                             "parallelism: 3",
	"--parallel-files-upload 4":                                                   "parallelism: 4",
	"--memory-budget 64Mi":                                                        "memoryBudget: 64Mi",
	"--bandwidth 1Mi":                                                             "bandwidth: 1Mi",
	"--movers-per-node 2":                                                         "perNode: 2",
	"--mover-requests cpu=5":                                                      `cpu: "5"`,
	"--mover-limits cpu=6":                                                        `cpu: "6"`,
	"--mover-tolerations gpu":                                                     "- key: gpu",
	"--mover-labels owner=backups":                                                "owner: backups",
	"--mover-priority-class low":                                                  "priorityClassName: low",
	"--mover-pull-secrets other":                                                  "imagePullSecrets:\n    - other",
	"--mover-start-timeout 1h":                                                    "startTimeout: 1h",
	"--item-operation-timeout 2h":                                                 "itemOperationTimeout: 2h",
	"--local-storage":                                                             "kind: DaemonSet",
	"--local-storage --local-storage-dir /mnt/x":                                  "--dir=/mnt/x",
	"--local-storage --local-storage-driver-name a.test":                          "provisioner: a.test",
	"--local-storage --snapshotter-image sidecar:8":                               "image: sidecar:8",

	"--provider velero.io/gcp --bucket b2 --prefix p/q --no-secret":                                                                        "bucket: b2\n    prefix: p/q\n  provider: gcp",
	"--provider azure --bucket b2 --backup-location-config storageAccount=acc --no-secret":                                                 "storageAccount: acc",
	"--provider aws --bucket b2 --backup-location-config region=r,s3ForcePathStyle=true,s3Url=http://a.example,publicUrl=http://b.example": "publicUrl: http://b.example\n    region: r\n    s3Url: http://a.example",
	"--use-volume-snapshots=false":                      "snapshotVolumes: false",
	"--use-volume-snapshots=false --features=EnableCSI": "snapshotVolumes: true",
	"--default-volumes-to-fs-backup":                    "defaultVolumesToFsBackup: true",
	"--default-snapshot-move-data":                      "snapshotMoveData: true",
	"--restore-only":                                    "accessMode: ReadOnly",
}

// installFlagNotices has what is said of a flag of Velero's that asks for what is always so.
var installFlagNotices = map[string]string{
	"--plugins velero/velero-plugin-for-aws:v1.12.0": "built in",
	"--use-node-agent": "No node agent is needed",
}

var installFlagRefusals = map[string]string{
	"--server-url http://backups.example":           "https://HOST",
	"--repo /var/backups":                           "pods cannot reach a directory",
	"--repo s3://b2?endpoint=http://localhost:9000": "--pod-endpoint",
	"--recover --reset-settings":                    "does not go with --recover",
	"--recover-from prod":                           "for --recover",
	"--confirm":                                     "for --recover",
	"--pod-endpoint minio:9000":                     "https:// or http://",
	"--image 'a b'":                                 "cannot name an image",
	"--namespace A":                                 "--namespace",
	"--kubelet-dir kubelet":                         "absolute path",
	"--output table":                                "yaml or json",
	"--encryption-key mine":                         "one of its keys",
	"--no-secret --credential a=b":                  "only one of",
	"--secret-file /none":                           "/none",
	"--access-mode read":                            "ReadOnly",
	"--pod-labels 'a=b c'":                          "--pod-labels",
	"--pod-labels app.kubernetes.io/name=x":         "Cofferdam's own",
	"--sa-annotations 'a b=c'":                      "--sa-annotations",
	"--operator-limits memory=64Mi":                 "--operator-requests",
	"--mover-limits cpu=1 --mover-requests cpu=2":   "--mover-requests",
	"--operator-env 1=x":                            "cannot name a variable",
	"--storage-location other":                      "backup-location create",
	"--compression zip":                             "zip",
	"--local-storage-dir /mnt":                      "need --local-storage",
	"--local-storage-only --replicas 2":             "--replicas does not go with --local-storage-only",
	"--crds-only --local-storage":                   "does not go with --crds-only",
	"--no-default-backup-location --bandwidth 1Mi":  "--bandwidth is for a location",

	"--plugins example/velero-plugin-for-vsphere:1":                                  "there are no plugins",
	"--use-node-agent=false":                                                         "volume policy",
	"--features=EnableAPIGroupVersions":                                              "leave it out",
	"--provider aws":                                                                 "--bucket",
	"--provider minio --bucket b2":                                                   "azure",
	"--provider aws --bucket b2 --repo s3://b3":                                      "not both",
	"--restore-only --access-mode ReadWrite":                                         "not both",
	"--provider aws --bucket b2 --backup-location-config kmsKeyName=k":               "default encryption",
	"--provider aws --bucket b2 --backup-location-config insecureSkipTLSVerify=true": "--cacert",
}

func TestEveryInstallFlagWorksOrIsRefused(t *testing.T) {
	s := installShell(t)
	// These act on a cluster, in test/operator, or are in the tests below.
	tried := strings.Fields("--wait --timeout --dry-run --apply --reset-settings --adopt-namespace --replace-key")
	dryRun := func(line string) []string {
		for _, word := range words(line) {
			name, _, _ := strings.Cut(word, "=")
			tried = append(tried, name)
		}
		return words("install --dry-run " + line)
	}
	plain := s.ok(dryRun("")...)
	for line, want := range installFlagEffects {
		require.NotContains(t, plain, want, line)
		require.Contains(t, s.ok(dryRun(line)...), want, line)
	}
	for line, want := range installFlagNotices {
		require.Contains(t, s.exits(exitCompleted, dryRun(line)...).stderr, want, line)
	}
	for line, want := range installFlagRefusals {
		s.refuses(want, dryRun(line)...)
	}
	for name, instead := range refusedInstallFlags {
		s.refuses(instead, dryRun("--"+name+" x")...)
	}
	for name, instead := range refusedInstallSwitches {
		s.refuses(instead, dryRun("--"+name)...)
	}
	cmd, _, err := bareRoot().Find([]string{"install"})
	require.NoError(t, err)
	cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
		require.True(t, slices.Contains(tried, "--"+flag.Name), "no case has --%s", flag.Name)
	})
}

func TestInstallPrintsOnlyThePartsAskedFor(t *testing.T) {
	s := installShell(t)
	crds := s.ok("install", "--crds-only", "--dry-run", "-o", "yaml")
	require.Equal(t, 6, strings.Count(crds, "\nkind: CustomResourceDefinition\n"))
	require.Equal(t, 6, strings.Count(crds, "\nkind: "))
	require.NotContains(t, s.ok("install", "--dry-run", "--no-default-backup-location"), "\nkind: BackupStorageLocation")
	s.refuses("are for --dry-run", "install", "-o", "yaml")
	s.refuses("are for --dry-run", "install", "--show-secrets")
	delete(s.env, "COFFERDAM_REPO")
	s.refuses("needs a repository", "install", "--dry-run")
}

func TestADryRunShowsSecretsOnlyOnRequest(t *testing.T) {
	s := installShell(t)
	encoded := func(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }
	hidden := s.exits(exitCompleted, "install", "--dry-run")
	require.Contains(t, hidden.stderr, "--show-secrets")
	require.NotRegexp(t, "kind: Secret|sesame|of-the-shell|"+encoded("open sesame"), hidden.stdout+hidden.stderr)

	shown := s.ok("install", "--dry-run", "--show-secrets")
	require.Contains(t, shown, "key: "+encoded("open sesame"))
	require.Contains(t, shown, encoded("[default]\naws_access_key_id=id-of-the-shell\naws_secret_access_key=secret-of-the-shell\n"))
	require.NotRegexp(t, "sesame|of-the-shell", shown, "they are nowhere but in the Secrets")

	const file = "[backup]\naws_access_key_id=a\naws_secret_access_key=b\n"
	saved := tempFile(t, "\ufeff"+strings.ReplaceAll(file, "\n", "\r\n"))
	shown = s.ok("install", "--dry-run", "--show-secrets", "--secret-file", saved, "--repo", "s3://backups?profile=backup")
	require.Contains(t, shown, "cloud: "+encoded(file))
	require.Contains(t, shown, "profile: backup")
	s.refuses("under [default]", "install", "--dry-run", "--secret-file", saved)

	t.Setenv("AWS_SESSION_TOKEN", "for-an-hour")
	s.refuses("temporary", "install", "--dry-run", "--show-secrets")
	delete(s.env, passwordVariable)
	s.refuses("no default key", "install", "--dry-run", "--show-secrets", "--no-secret")
}

func TestInstallPassesOnTheCertificateAuthority(t *testing.T) {
	s, server := installShell(t), httptest.NewTLSServer(nil)
	defer server.Close()
	bundle := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	require.Contains(t, s.ok("install", "--dry-run", "--cacert", tempFile(t, string(bundle))), "caCert: "+base64.StdEncoding.EncodeToString(bundle))
	s.refuses("no PEM certificate", "install", "--dry-run", "--cacert", tempFile(t, "none"))
}
