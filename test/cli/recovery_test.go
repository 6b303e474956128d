package cli

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/engine/catalog"
	"cofferdam.dev/cofferdam/internal/objects/archive"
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
	store := `"config": {"s3Url": "http://minio.example", "publicUrl": "` + s.bucket.Endpoint + `", "region": "us-east-1"},
		"encryptionKey": {"name": "cofferdam-key", "key": "key"}, "credential": {"name": "cofferdam-credentials", "key": "cloud"}`
	text := strings.NewReplacer("BUCKET", s.bucket.Name, "STORE", store).Replace(lostConfiguration)
	_, err := recovery.Store(t.Context(), s.openMain(), testenv.Decode[recovery.Configuration](t, text))
	require.NoError(t, err)
	return s
}

func (s *site) openMain() *repository.Repository {
	at, err := repository.ParseLocation(s.url("main"))
	require.NoError(s.t, err)
	repo, err := repository.Open(s.t.Context(), repository.Config{Location: at, Password: key, Credentials: repository.Credentials{
		S3: repository.S3Credentials{AccessKeyID: s.bucket.AccessKey, SecretAccessKey: s.bucket.SecretKey},
	}})
	require.NoError(s.t, err)
	s.t.Cleanup(func() { require.NoError(s.t, repo.Close(context.Background())) })
	return repo
}

func (s *site) kubectl(line string) string {
	s.t.Helper()
	return s.Kubectl(s.t, "", strings.Fields("-n "+s.Home+" "+line)...)
}

func TestInstalling(t *testing.T) {
	t.Parallel()
	plane := testenv.NewControlPlaneWith(t, testenv.ControlPlaneOptions{WithoutControllers: true})
	for name, test := range map[string]func(*site){
		"recovering": recovering, "over an empty installation": recoveringOverAnEmptyInstallation, "under Helm": recoveringUnderHelm,
		"from elsewhere": recoveringFromElsewhere, "local storage": upgradingLocalStorage,
	} {
		t.Run(name, func(t *testing.T) { test(newEmptySite(t, plane.Cluster)) })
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

// recoveringUnderHelm has an operator that the new cluster's bootstrap has installed already.
func recoveringUnderHelm(s *site) {
	t, direct := s.t, s.direct("main", key)
	direct.ok("install --image cofferdam:2 --pod-endpoint http://minio.example --parallelism 5")
	s.kubectl("annotate deployment cofferdam-operator meta.helm.sh/release-name=backups")
	helms := func() string {
		return s.kubectl("get deployments,secrets -o jsonpath={.items[*].metadata.resourceVersion}")
	}
	before := helms()

	direct.refuses("helm upgrade", "install --recover --image cofferdam:3")
	direct.ok("repo copy --to", s.url("copy"))
	s.direct("copy", key).refuses("no location offsite at that repository", "install --recover")
	require.Contains(t, direct.ok("install --recover"), "Helm release backups")
	require.Equal(t, before, helms())
	l := get[v1alpha1.BackupStorageLocation](s, "backup-location get default")
	require.True(t, catalog.IsRecovering(&l))
	require.Equal(t, "offsite", l.Spec.Maintenance.CopyTo)
	require.EqualValues(t, 5, l.Spec.Transfer.Parallelism)
	require.Equal(t, l.Spec.Credential, s.location("offsite").Credential)
	require.Equal(t, "true true", s.kubectl("get schedules.cofferdam.dev -o jsonpath={..spec.paused}"))
}

// recoveringFromElsewhere takes a copy that no location had, one that a location had, and a repository whose key was rotated.
func recoveringFromElsewhere(s *site) {
	t, direct := s.t, s.direct("main", key)
	direct.ok("repo copy --to", s.url("stale"))
	stale := get[struct{ Recovery recovery.Report }](s.direct("stale", key), "install --recover --dry-run").Recovery
	require.Equal(t, "never", stale.Locations[0].Spec.Maintenance.CopySchedule, "copying would delete the newer backups from offsite")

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
	nextSecond()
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
	s.refuses("cofferdam backup delete empty`", "schedule unpause --all")
	s.ok("backup delete empty --confirm")
	s.ok("backup create full --from-schedule gitops --wait")
	s.ok("schedule unpause --all")
	require.Equal(t, lost, adopted())
}

// reportOfVolume stores the contents of a run that had one volume. This cluster has no nodes to make it.
func (s *site) reportOfVolume(repo *repository.Repository, kind, name, claim string, outcome v1alpha1.Outcome) (repository.SnapshotID, v1alpha1.RunStatus) {
	ctx, now := s.t.Context(), metav1.Now()
	writer, err := archive.NewWriter(ctx, repo)
	require.NoError(s.t, err)
	defer writer.Close(ctx)
	source := repository.Source{Kind: repository.SourceRestore, Name: name}
	if kind == v1alpha1.BackupKind {
		source.Kind = repository.SourceBackup
	}
	report := &v1alpha1.Report{Volumes: []v1alpha1.VolumeResult{{Namespace: s.shop, Claim: claim, Outcome: outcome}}}
	contents, err := writer.Save(ctx, source, repository.Run{Kind: kind, UID: name, Name: name}, report, nil)
	require.NoError(s.t, err)
	return contents, v1alpha1.RunStatus{Phase: v1alpha1.PhaseCompleted, StartTimestamp: &now, CompletionTimestamp: &now, Volumes: map[v1alpha1.Outcome]int{outcome: 1}}
}

// unpausingVolumes has a claim that a GitOps tool has made again, empty.
func unpausingVolumes(s *site) {
	t := s.t
	s.eventually("Available", "backup-location get")
	repo := s.openMain()
	restored := func(name, claim string) {
		var record repository.RestoreRecord
		record.Restore.Name, record.Restore.UID, record.Restore.Spec.BackupName = name, types.UID(name), "other"
		record.Contents, record.Restore.Status.RunStatus = s.reportOfVolume(repo, v1alpha1.RestoreKind, name, claim, v1alpha1.OutcomeFilled)
		require.NoError(t, repo.PutRestore(t.Context(), record))
	}
	backedUp := func(name string) {
		var record repository.BackupRecord
		record.Backup.ObjectMeta = metav1.ObjectMeta{Name: name, UID: types.UID(name), Labels: map[string]string{v1alpha1.ScheduleLabel: "nightly"}}
		record.Backup.Status.ClusterUID, record.Backup.Status.ClusterName = "gone", "prod"
		record.Contents, record.Backup.Status.RunStatus = s.reportOfVolume(repo, v1alpha1.BackupKind, name, "orders", v1alpha1.OutcomeCaptured)
		require.NoError(t, repo.PutBackup(t.Context(), record, nil))
	}
	hold := func() {
		s.kubectl("annotate cdlocation default " + catalog.RecoveringAnnotation + "=gone/prod")
		s.kubectl("annotate schedules.cofferdam.dev nightly " + catalog.RecoveringAnnotation + "=" + catalog.WasActive)
	}
	backedUp("old")
	restored("in-the-lost-cluster", "orders")
	nextSecond()
	s.ok("schedule create nightly --schedule @yearly --keep-last 1 --include-namespaces " + s.shop)
	hold()
	refusal := "no restore has filled " + s.shop + "/orders"
	s.refuses(refusal, "schedule unpause --all")
	s.CreateClaim(t, testenv.Claim(s.shop, "orders", "any"))
	s.refuses(refusal, "schedule unpause --all")
	restored("of-another-application", "pages")
	s.refuses(refusal, "schedule unpause --all")
	restored("in-place", "orders")
	s.ok("schedule unpause --all")

	// Where only the installation was lost, the claim is the one that was backed up, and needs no restore.
	nextSecond()
	backedUp("newer")
	hold()
	s.ok("schedule unpause --all")
}
