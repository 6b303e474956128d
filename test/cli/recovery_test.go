package cli

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/engine/catalog"
	"cofferdam.dev/cofferdam/internal/setup/install"
	"cofferdam.dev/cofferdam/internal/setup/recovery"
	"cofferdam.dev/cofferdam/internal/storage/repository"
	"cofferdam.dev/cofferdam/test/testenv"
)

// lostConfiguration has a location with a copy, and one with Secrets of its own. No pod runs, so nothing dials the pods' address.
const lostConfiguration = `{"installation": "lost", "clusterUID": "gone", "namespace": "cofferdam", "version": "v1", "storedIn": "default",
"settings": {"image": "cofferdam:1", "clusterName": "prod", "operator": {"concurrentBackups": 7, "priorityClassName": "high"}},
"locations": [
	{"name": "default", "spec": {"default": true, "provider": "aws", "objectStorage": {"bucket": "BUCKET", "prefix": "main"}, STORE,
		"transfer": {"parallelism": 3}, "maintenance": {"copyTo": "offsite"}}},
	{"name": "offsite", "spec": {"provider": "aws", "objectStorage": {"bucket": "BUCKET", "prefix": "copy"}, STORE}},
	{"name": "legal", "spec": {"provider": "gcp", "objectStorage": {"bucket": "legal"}, "encryptionKey": {"name": "legal", "key": "key"}}}],
"schedules": [
	{"name": "nightly", "spec": {"schedule": "@daily", "template": {"storageLocation": "default", "resourcePolicy": {"kind": "configmap", "name": "rules"}}}},
	{"name": "idle", "spec": {"schedule": "@daily", "paused": true, "template": {}}}],
"configMaps": [{"name": "rules", "spec": {"data": {"rules": "version: v1"}}}]}`

// newEmptySite has no operator, and a repository at "main" that remembers lostConfiguration.
func newEmptySite(t *testing.T, c *testenv.Cluster) *site {
	s := &site{User: testenv.NewBareUser(t, c, testenv.Name("cofferdam")), t: t, bucket: testenv.NewBucket(t)}
	s.direct("main", key).ok("repo init")
	s.direct("main", key).refuses("no stored configuration", "install --recover")
	at, err := repository.ParseLocation(s.url("main"))
	require.NoError(t, err)
	repo, err := repository.Open(t.Context(), repository.Config{Location: at, Password: key, Credentials: repository.Credentials{
		S3: repository.S3Credentials{AccessKeyID: s.bucket.AccessKey, SecretAccessKey: s.bucket.SecretKey},
	}})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, repo.Close(context.Background())) })
	store := `"config": {"s3Url": "http://minio.example", "publicUrl": "` + s.bucket.Endpoint + `", "region": "us-east-1"},
		"encryptionKey": {"name": "cofferdam-key", "key": "key"}, "credential": {"name": "cofferdam-credentials", "key": "cloud"}`
	text := strings.NewReplacer("BUCKET", s.bucket.Name, "STORE", store).Replace(lostConfiguration)
	_, err = recovery.Store(t.Context(), repo, testenv.Decode[recovery.Configuration](t, text))
	require.NoError(t, err)
	return s
}

func (s *site) kubectl(line string) string {
	s.t.Helper()
	return s.Kubectl(s.t, "", strings.Fields("-n "+s.Home+" "+line)...)
}

func TestInstalling(t *testing.T) {
	t.Parallel()
	plane := testenv.NewControlPlaneWith(t, testenv.ControlPlaneOptions{WithoutControllers: true})
	for _, test := range []func(*site){recovering, recoveringOverAnEmptyInstallation, recoveringFromElsewhere, upgradingLocalStorage} {
		test(newEmptySite(t, plane.Cluster))
	}
}

func recovering(s *site) {
	t, direct := s.t, s.direct("main", key)
	s.direct("main", "wrong").refuses("nothing can be recovered", "install --recover")
	direct.refuses("cluster prod", "install --recover --recover-from test")
	require.Regexp(t, `(?s)concurrentBackups +7.*\nnightly .*Nothing was installed`, direct.ok("install --recover --dry-run"))
	require.Empty(t, s.kubectl("get namespace --ignore-not-found "+s.Home))

	report := get[recovery.Report](direct, "install --recover --replicas 2")
	require.Len(t, report.MissingSecrets, 1)
	require.Contains(t, report.MissingSecrets[0].Command, "create secret generic legal --from-file=key=")
	require.Contains(t, strings.Join(report.Warnings, "\n"), "no PriorityClass high")
	require.Regexp(t, `^2,.*--cluster-name=prod.*--concurrent-backups=7`, s.kubectl("get deployment cofferdam-operator -o jsonpath={.spec.replicas},{..args}"))
	require.Equal(t, "true true", s.kubectl("get schedules.cofferdam.dev -o jsonpath={..spec.paused}"))
	require.Equal(t, "version: v1", s.kubectl("get configmap rules -o jsonpath={.data.rules}"))
	own := s.location("default")
	require.Equal(t, []any{true, "http://minio.example", "offsite"}, []any{own.Default, own.Config.S3URL, own.Maintenance.CopyTo})
	require.Equal(t, own.Credential, s.location("offsite").Credential)

	// Neither an upgrade nor a second run ends the recovery, or begins it again.
	marks := func() map[string]string {
		return get[v1alpha1.BackupStorageLocation](s, "backup-location get default").Annotations
	}
	s.ok("install --image cofferdam:2")
	direct.ok("install --recover")
	require.Equal(t, map[string]string{catalog.RecoveringAnnotation: "gone/prod", catalog.PredecessorAnnotation: "gone/prod"}, marks())
	require.Contains(t, s.ok("schedule unpause --all --force"), "idle stays paused")
	direct.ok("install --recover")
	require.Equal(t, map[string]string{catalog.AdoptAnnotation: "gone/prod", catalog.PredecessorAnnotation: "gone/prod"}, marks())
	require.False(t, get[v1alpha1.Schedule](s, "schedule get nightly").Spec.Paused)
	require.Contains(t, s.ok("version"), "operator: unknown version, image cofferdam:2, not running")
}

func recoveringOverAnEmptyInstallation(s *site) {
	direct := s.direct("main", key)
	direct.ok("install --image cofferdam:2 --pod-endpoint http://minio.example")
	direct.ok("install --recover")
	l := get[v1alpha1.BackupStorageLocation](s, "backup-location get default")
	require.True(s.t, catalog.IsRecovering(&l))
	require.Equal(s.t, "offsite", l.Spec.Maintenance.CopyTo)
	require.ElementsMatch(s.t, []string{"idle", "nightly"}, s.names("schedule get"))
}

// recoveringFromElsewhere takes a copy, and a repository whose key was rotated.
func recoveringFromElsewhere(s *site) {
	t, direct := s.t, s.direct("main", key)
	direct.ok("repo copy --to", s.url("copy"))
	require.Contains(t, s.direct("copy", key).ok("install --recover"), "This is location offsite, the copy of default")
	s.ok("install --movers-per-node 2")
	original, heir := s.location("default"), s.location("offsite")
	require.Equal(t, []any{false, v1alpha1.AccessReadOnly, ""}, []any{original.Default, original.AccessMode, original.Maintenance.CopyTo})
	require.True(t, heir.Default)
	require.EqualValues(t, 3, heir.Transfer.Parallelism)
	require.EqualValues(t, 2, heir.Mover.PerNode)
	require.Equal(t, "offsite", get[v1alpha1.Schedule](s, "schedule get nightly").Spec.Template.StorageLocation)

	direct.ok("repo rotate-key --new-password-file", s.File("a new key"), "--to", s.url("next"))
	direct.refuses(s.bucket.Name+"/next", "install --recover --dry-run")
	require.Contains(t, direct.ok("install --recover --dry-run --access-mode ReadOnly"), "only the backups from before a move")
	require.Regexp(t, `\ndefault +s3://\S+/next`, s.direct("next", "a new key").ok("install --recover --dry-run"))
}

func upgradingLocalStorage(s *site) {
	t := s.t
	images := func() map[string]string {
		found := map[string]string{}
		for _, part := range get[struct{ Parts []install.Part }](s, "version").Parts {
			found[part.Name] = part.Image
		}
		return found
	}
	s.ok("install --local-storage-only --image cofferdam:1")
	s.direct("main", key).ok("install --image cofferdam:1 --pod-endpoint http://minio.example")
	s.ok("install --image cofferdam:2")
	require.Equal(t, map[string]string{
		"operator": "cofferdam:2", "movers": "cofferdam:2", "local-storage-node": "cofferdam:2", "local-storage-controller": "cofferdam:2",
	}, images())

	require.Contains(t, s.exits(0, "install --local-storage-only --image cofferdam:3").Stderr, "The operator stays on the image cofferdam:2")
	s.ok("install --log-level debug")
	s.kubectl("annotate csidriver " + install.DefaultDriverName + " meta.helm.sh/release-name=storage")
	require.Contains(t, s.exits(0, "install --image cofferdam:4").Stderr, "keeps its image, as it belongs to the Helm release storage")
	require.Equal(t, "cofferdam:3", images()["local-storage-node"])
}

// nextSecond tells two backups apart, as they are dated by the second.
func nextSecond() { time.Sleep(time.Until(time.Now().Truncate(time.Second).Add(time.Second))) }

// unpausing has two Schedules that overlap, and one that a GitOps tool has made in the new cluster.
func unpausing(s *site) {
	t := s.t
	s.eventually("Available", "backup-location get")
	for _, name := range []string{"gitops", "nightly", "hourly"} {
		s.setPrice(name)
		nextSecond()
		s.direct("main", key).backUp(name + "-old --cluster-name lost --labels " + v1alpha1.ScheduleLabel + "=" + name)
	}
	for _, name := range []string{"hourly", "nightly", "gitops"} {
		s.ok("schedule create " + name + " --schedule @yearly --keep-last 1 --include-namespaces " + s.shop)
	}
	lost := get[v1alpha1.Backup](s.direct("main", key), "backup get hourly-old").Status.ClusterUID + "/lost"
	s.kubectl("annotate cdlocation default " + catalog.RecoveringAnnotation + "=" + lost + " " + catalog.PredecessorAnnotation + "=" + lost)
	s.kubectl("annotate schedules.cofferdam.dev hourly nightly " + catalog.RecoveringAnnotation + "=" + catalog.WasActive)
	s.Kubectl(t, "", "-n", s.shop, "delete", "configmap", "prices")
	s.ok("backup create empty --from-schedule gitops --wait")
	adopted := func() string {
		return get[v1alpha1.BackupStorageLocation](s, "backup-location get default").Annotations[catalog.AdoptAnnotation]
	}

	s.refuses("gitops: namespace "+s.shop+" is empty", "schedule unpause --all")
	s.refuses("hourly: namespace "+s.shop+" is empty", "schedule unpause hourly")
	s.refuses("overwrites nothing", "restore create --all-schedules --in-place")
	require.Contains(t, s.ok("restore create --all-schedules --dry-run"), "Dry run of restoring gitops-old")
	s.ok("restore create --all-schedules --wait")
	require.Equal(t, "hourly", s.Kubectl(t, "", "-n", s.shop, "get", "configmap", "prices", "-o", "jsonpath={.data.tea}"), "the newest backup wins")

	s.ok("schedule unpause hourly")
	require.Empty(t, adopted())
	nextSecond()
	s.direct("main", key).backUp("alive --cluster-name lost")
	s.refuses("the old cluster is alive", "schedule unpause --all")
	s.direct("main", key).ok("backup delete alive --confirm")
	s.ok("schedule unpause --all")
	require.Equal(t, lost, adopted())
}
