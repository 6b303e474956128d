package controller

import (
	"strings"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/controller/locations"
	"cofferdam.dev/cofferdam/internal/controller/shared"
	"cofferdam.dev/cofferdam/internal/engine/catalog"
	"cofferdam.dev/cofferdam/internal/storage/repository"
	"cofferdam.dev/cofferdam/test/testenv"
)

func expiringAtOnce(b *v1alpha1.Backup) *v1alpha1.Backup {
	b.Spec.TTL = &metav1.Duration{Duration: time.Millisecond}
	return b
}

func (s *store) holdOn(name string) string {
	s.t.Helper()
	record, err := s.open().Backup(s.t.Context(), name)
	require.NoError(s.t, err)
	return record.Backup.Annotations[v1alpha1.HoldAnnotation]
}

func (s *store) keys(prefix string) (keys []string) {
	s.t.Helper()
	sizes, err := s.Sizes(s.t.Context())
	require.NoError(s.t, err)
	for key := range sizes {
		if strings.HasPrefix(key, prefix) {
			keys = append(keys, key)
		}
	}
	return keys
}

func (s *store) removeAll(prefix string) {
	s.t.Helper()
	for _, key := range s.keys(prefix) {
		require.NoError(s.t, s.Client.RemoveObject(s.t.Context(), s.Name, key, minio.RemoveObjectOptions{}))
	}
}

// bystander decides as the world's operator does, and does nothing.
func (w *world) bystander() *locations.Reconciler {
	return locations.New(&shared.Operator{Client: client.NewNamespacedClient(w.Client, w.namespace)})
}

func (w *world) pruneScheduleOf(l *v1alpha1.BackupStorageLocation) string {
	return w.bystander().TasksOf(w.t.Context(), l)[1].When
}

func TestNewClusterSeesOldBackupsAndLeavesThemAlone(t *testing.T) {
	w := newWorld(t)
	s := newStore(t).initialized()
	old := s.backUp(testenv.Shared(t), expiringAtOnce(&v1alpha1.Backup{ObjectMeta: named("", "old"), Spec: configOf("kube-public")}))
	l := w.addLocation("default", s)
	w.start()

	mirror := w.backup("old")
	w.awaitEnd(mirror, old.Status.Phase)
	require.Equal(t, string(old.UID), mirror.Status.RecordUID)
	require.Zero(t, mirror.Status.Attempts)
	w.awaitSweep(l)
	require.Equal(t, []string{"old"}, s.backupNames())
	require.Zero(t, s.writes.Load())
	require.Equal(t, locations.Never, w.pruneScheduleOf(l))

	w.annotate(l, catalog.AdoptAnnotation, `"`+old.Status.ClusterUID+`"`)
	w.awaitSweep(l)
	require.Equal(t, []string{"old"}, s.backupNames(), "adoption gives a day's grace")
	require.Contains(t, l.Status.Adopted, old.Status.ClusterUID)

	release, _ := s.open().Lease(t.Context(), string(old.UID), "a restore in direct mode")
	w.setStatus(l, `{"adopted":{"`+old.Status.ClusterUID+`":"2020-01-01T00:00:00Z"}}`)
	w.awaitSweep(l)
	require.Equal(t, []string{"old"}, s.backupNames(), "it is being read")
	release()
	w.awaitGone(mirror)
	require.Empty(t, s.backupNames())
	w.awaitEvent(l, "BackupExpired")
	w.awaitSweep(l)
	require.Equal(t, locations.Daily, w.pruneScheduleOf(l), "the space of the last backup must come back")
}

func TestSync(t *testing.T) {
	w, s, l := running(t)
	own := w.backup("own")
	w.complete(own)
	uid := own.UID
	require.NoError(t, w.Delete(t.Context(), own))
	w.await(own, func() bool { return own.UID != uid && own.Status.Phase == v1alpha1.PhaseCompleted })
	require.Equal(t, string(uid), own.Status.RecordUID)

	// An export that is applied again has no status, and must not be run. Under another name it is a new backup.
	exported, renamed := w.backup("deleted-since"), w.backup("renamed")
	exported.Labels = own.Labels
	exported.Annotations, renamed.Annotations = map[string]string{catalog.RecordAnnotation: "deleted-since/123"}, own.Annotations
	w.create(exported)
	w.complete(renamed)
	w.awaitGone(exported)
	require.Equal(t, []string{"own", "renamed"}, s.backupNames())

	direct := s.backUp(plane.Cluster, w.backup("direct"))
	w.awaitEnd(w.backup("direct"), v1alpha1.PhaseCompleted)
	require.NoError(t, s.open().DeleteBackup(t.Context(), string(direct.UID)))
	w.awaitGone(w.backup("direct"))

	const garbage = "not a record"
	_, err := s.Client.PutObject(t.Context(), s.Name, "cofferdam_b_00_"+strings.Repeat("0", 32), strings.NewReader(garbage), int64(len(garbage)), minio.PutObjectOptions{})
	require.NoError(t, err)
	w.await(l, func() bool { return strings.Contains(l.Status.Message, "1 of its backups cannot be read") })
	require.Equal(t, v1alpha1.LocationAvailable, l.Status.Phase)
	require.Len(t, w.backups(), 2)
	w.awaitMetrics(`cofferdam_location_unreadable_records{location="default"} 1`)

	require.NoError(t, w.Delete(t.Context(), l))
	w.awaitGone(own)
	require.Contains(t, s.backupNames(), "own")
}

func TestReadOnlyLocationWithANamesake(t *testing.T) {
	w, _, _ := running(t)
	archive := newStore(t).initialized()
	twin := archive.backUp(plane.Cluster, expiringAtOnce(w.backup("twin")))
	w.patch(&corev1.ConfigMap{ObjectMeta: named(w.app, "settings")}, `{"data":{"colour":"red"}}`)
	w.complete(w.backup("twin"))
	l := w.addLocation("archive", archive, func(spec *v1alpha1.BackupStorageLocationSpec) {
		spec.AccessMode, spec.Maintenance = v1alpha1.AccessReadOnly, v1alpha1.Maintenance{PruneSchedule: "@every 1s", VerifySchedule: "@every 1s"}
	})
	mirror := w.backup("twin-" + string(twin.UID)[:8])
	w.awaitEnd(mirror, v1alpha1.PhaseCompleted)
	require.Equal(t, "archive", mirror.Labels[v1alpha1.LocationLabel])

	clone := testenv.Name("clone")
	w.complete(w.restore("from-archive", mirror.Name, clone))
	w.requireRestored(clone)

	refused := w.backup("refused")
	refused.Spec.StorageLocation = "archive"
	w.create(refused)
	w.awaitEnd(refused, v1alpha1.PhaseFailed)
	require.Equal(t, []string{"location archive is ReadOnly"}, refused.Status.ValidationErrors)

	w.annotate(mirror, v1alpha1.DeleteAnnotation, `"true"`)
	require.Contains(t, w.awaitCondition(mirror, v1alpha1.ConditionStalled, "DeleteRefused"), "ReadOnly")
	w.annotate(mirror, v1alpha1.HoldAnnotation, `"audit"`)
	w.awaitEvent(mirror, "HoldNotRecorded")
	w.await(l, func() bool { return l.Status.Verify.LastSuccess != nil })
	require.Nil(t, l.Status.Prune.LastAttempt)
	require.Nil(t, l.Status.DataRead, "nothing can note what was read")
	require.Zero(t, archive.writes.Load())

	empty := newStore(t)
	w.awaitLocation(w.addLocation("empty", empty, func(spec *v1alpha1.BackupStorageLocationSpec) { spec.AccessMode = v1alpha1.AccessReadOnly }), v1alpha1.LocationUnavailable)
	require.Zero(t, empty.writes.Load())
}

func TestHolds(t *testing.T) {
	w, s, l := running(t)
	brief := expiringAtOnce(w.backup("brief"))
	brief.Annotations = map[string]string{v1alpha1.HoldAnnotation: ""}
	lasting := w.backup("lasting")
	w.complete(brief)
	w.complete(lasting)
	w.awaitSweep(l)
	require.Equal(t, "no reason given", s.holdOn("brief"))
	w.annotate(brief, v1alpha1.HoldAnnotation, "null")
	w.awaitGone(brief)

	w.annotate(lasting, v1alpha1.HoldAnnotation, `"audit"`)
	require.Eventually(t, func() bool { return s.holdOn("lasting") == "audit" }, waitLimit, 50*time.Millisecond)
	w.annotate(lasting, v1alpha1.DeleteAnnotation, `"true"`)
	require.Contains(t, w.awaitCondition(lasting, v1alpha1.ConditionStalled, "DeleteRefused"), "audit")
	w.await(lasting, func() bool {
		return !shared.IsAnnotatedTrue(lasting, v1alpha1.DeleteAnnotation) && !catalog.IsHoldPending(lasting)
	})

	// Another client lifts the hold.
	require.NoError(t, s.open().AnnotateBackup(t.Context(), lasting.Status.RecordUID, v1alpha1.HoldAnnotation, ""))
	w.await(lasting, func() bool { return catalog.Hold(lasting) == "" })
	require.Equal(t, []string{"lasting"}, s.backupNames())
	w.annotate(lasting, v1alpha1.DeleteAnnotation, `"true"`)
	w.awaitGone(lasting)
	require.Empty(t, s.backupNames())
}

func TestLocationFollowsItsSecretAndItsBucket(t *testing.T) {
	w := newWorld(t)
	s := newStore(t)
	l := w.addLocation("default", s, func(spec *v1alpha1.BackupStorageLocationSpec) {
		spec.BackupSyncPeriod, spec.ValidationFrequency = &metav1.Duration{}, &metav1.Duration{}
	})
	w.start()
	w.awaitLocation(l, v1alpha1.LocationAvailable)
	require.Equal(t, s.open().ID(), l.Status.RepositoryID)

	secret := &corev1.Secret{ObjectMeta: named(w.namespace, "default")}
	w.patch(secret, `{"stringData":{"key":"mistyped"}}`)
	w.awaitLocation(l, v1alpha1.LocationUnavailable)
	require.Contains(t, l.Status.Message, `check key "key" of Secret default`)
	require.Equal(t, metav1.ConditionTrue, conditionOf(l.Status.Observed, v1alpha1.ConditionStalled).Status)
	s.backUp(plane.Cluster, w.backup("unsynced"))
	w.patch(secret, `{"stringData":{"key":"`+testKey+`"}}`)
	w.awaitLocation(l, v1alpha1.LocationAvailable)
	require.Equal(t, 1, l.Status.Backups)
	require.Empty(t, w.backups())

	// Through the repository that is still open, a backup would complete and could never be read.
	s.removeAll("")
	doomed := w.backup("doomed")
	w.create(doomed)
	w.awaitEnd(doomed, v1alpha1.PhaseFailed)
	require.Contains(t, doomed.Status.FailureReason, "where there was one")
	w.awaitLocation(l, v1alpha1.LocationUnavailable)
	require.Empty(t, s.keys(""))

	// Whoever tries other settings has not asked to start anew, but whoever names another place has.
	for _, limit := range []string{"1Gi", "2Gi"} {
		w.patch(l, `{"spec":{"cache":{"limit":"`+limit+`"}}}`)
		w.awaitLocation(l, v1alpha1.LocationUnavailable)
		require.Contains(t, l.Status.Message, "where there was one")
	}
	require.Empty(t, s.keys(""))
	w.patch(l, `{"spec":{"objectStorage":{"prefix":"anew"}}}`)
	w.awaitLocation(l, v1alpha1.LocationAvailable)
}

func TestMaintenance(t *testing.T) {
	w, s, l := running(t)
	b := w.backup("nightly-1")
	b.Labels = map[string]string{v1alpha1.ScheduleLabel: "nightly"}
	w.create(&v1alpha1.Schedule{ObjectMeta: named(w.namespace, "nightly"), Spec: v1alpha1.ScheduleSpec{Schedule: "@daily", Paused: true}})
	w.complete(b)

	// The location gets a repository of its own before it is known to be a copy.
	spare := newStore(t)
	copied := w.addLocation("spare", spare)
	w.awaitLocation(copied, v1alpha1.LocationAvailable)

	// A copy in the wrong direction fails, and stops no backups.
	w.await(l, func() bool { return l.Status.Backups == 1 })
	w.patch(copied, `{"spec":{"maintenance":{"copyTo":"default","copySchedule":"@every 1s"}}}`)
	w.await(copied, func() bool { return strings.Contains(copied.Status.Copy.Message, "holds another repository") })
	require.NoError(t, w.bystander().CheckWritable(t.Context(), l))
	w.patch(copied, `{"spec":{"maintenance":null}}`)

	w.patch(l, `{"spec":{"maintenance":{"copyTo":"spare","copySchedule":"never","pruneSchedule":"whenever"}}}`)
	w.await(l, func() bool { return conditionOf(l.Status.Observed, "Pruned").Reason == locations.ReasonInvalidSchedule })
	astray := w.backup("astray")
	astray.Spec.StorageLocation = "spare"
	w.create(astray)
	w.awaitEnd(astray, v1alpha1.PhaseFailed)
	require.Contains(t, astray.Status.FailureReason, "kept as a copy")
	require.NoError(t, w.Delete(t.Context(), astray))

	w.patch(l, `{"spec":{"maintenance":{"copySchedule":"@every 2s","pruneSchedule":"@every 2s","verifySchedule":"@every 2s","readDataPercent":100}}}`)
	w.await(l, func() bool {
		return l.Status.Prune.LastSuccess != nil && l.Status.Verify.LastSuccess != nil && l.Status.Copy.LastSuccess != nil
	})
	require.Equal(t, []string{"nightly-1"}, spare.backupNames())
	w.await(copied, func() bool { return copied.Status.Backups == 1 })
	require.Len(t, w.backups(), 1)
	w.awaitMetrics(`cofferdam_maintenance_failing{location="default",task="prune"} 0`,
		`cofferdam_maintenance_last_success_timestamp_seconds{location="default",task="copy"}`,
		`cofferdam_maintenance_runs_total{location="default",result="success",task="verify"}`)

	copied.Status.Conditions = nil // A copy is pruned whoever made its backups.
	require.Equal(t, locations.Daily, w.pruneScheduleOf(copied))
	w.patch(copied, `{"spec":{"maintenance":{"pruneSchedule":"@every 2s"}}}`)
	fromCopy := w.restore("from-copy", "nightly-1", testenv.Name("clone"))
	fromCopy.Spec.StorageLocation = "spare"
	w.complete(fromCopy)
	require.Empty(t, fromCopy.Status.RecordUID, "the next copy would delete its record")
	require.Contains(t, w.liveLog(fromCopy), "msg=started")
	w.await(copied, func() bool { return copied.Status.Prune.LastSuccess != nil })

	require.NoError(t, spare.open().AnnotateBackup(t.Context(), b.Status.RecordUID, v1alpha1.HoldAnnotation, "audit"))
	s.backUp(plane.Cluster, w.backup("successor"))
	require.NoError(t, s.open().DeleteBackup(t.Context(), b.Status.RecordUID))
	w.awaitEvent(l, "MaintenanceWarning")
	w.await(l, func() bool { return strings.Contains(l.Status.Copy.Message, `warning: "nightly-1" stays in the copy`) })
	require.Equal(t, metav1.ConditionTrue, conditionOf(l.Status.Observed, "Copied").Status)

	w.patch(l, `{"spec":{"maintenance":{"copySchedule":"never","pruneSchedule":"never"}}}`)
	w.awaitSweep(l)
	spare.removeAll("p") // It would mend the damage.
	s.removeAll("p")
	w.await(l, func() bool {
		return conditionOf(l.Status.Observed, v1alpha1.ConditionVerified).Status == metav1.ConditionFalse
	})
	require.Contains(t, conditionOf(l.Status.Observed, v1alpha1.ConditionVerified).Message, repository.ErrCorrupt.Error())
	w.awaitMetrics(`cofferdam_maintenance_failing{location="default",task="verify"} 1`)

	require.NoError(t, w.Delete(t.Context(), l))
	w.awaitNoSeries(`location="default"`)
}

func TestChoresClaimNoMoreThanTheyDid(t *testing.T) {
	w := newWorld(t)
	s := newStore(t).initialized()
	l := w.addLocation("default", s, func(spec *v1alpha1.BackupStorageLocationSpec) { spec.Maintenance.PruneSchedule = "@daily" })
	w.setStatus(l, `{"repositoryID":"`+s.open().ID()+`","prune":{"lastAttempt":"2024-01-01T00:00:00Z","message":"in progress"}}`)
	s.holdingWrites.Store(true)
	w.start()
	w.awaitMetrics(`cofferdam_maintenance_failing{location="default",task="prune"} 1`)
	s.holdingWrites.Store(false)
	w.awaitMetrics(`cofferdam_maintenance_failing{location="default",task="prune"} 0`)

	s.backUp(plane.Cluster, w.backup("newer"))
	record, err := s.open().Backup(t.Context(), "newer")
	require.NoError(t, err)
	record.FormatVersion++
	require.NoError(t, s.open().PutBackup(t.Context(), record, nil))
	w.patch(l, `{"spec":{"maintenance":{"verifySchedule":"@every 2s","drillSchedule":"@every 2s"}}}`)
	w.await(l, func() bool { return strings.Contains(l.Status.Verify.Message, "; warning: ") })
	w.await(l, func() bool { return l.Status.Drill.Message == locations.ErrNothingToDrill.Error() })
	require.Nil(t, l.Status.Drill.LastSuccess)
	require.Empty(t, conditionOf(l.Status.Observed, "Drilled"))
}

func (w *world) scheduled(name string) *v1alpha1.Backup {
	b := expiringAtOnce(w.backup(name))
	b.Labels = map[string]string{v1alpha1.ScheduleLabel: "nightly"}
	return b
}

func TestRestoreByScheduleKeepsWhatItMayChoose(t *testing.T) {
	w := newWorld(t)
	s, slow := newStore(t).initialized(), newStore(t).initialized()
	s.backUp(plane.Cluster, w.scheduled("nightly-1"))
	slow.backUp(plane.Cluster, w.backup("other"))
	slow.holdingWrites.Store(true)
	l := w.addLocation("default", s)
	w.addLocation("slow", slow)
	w.start(func(o *shared.Options) { o.ConcurrentRestores = 1 })
	w.create(w.restore("ahead", "other", testenv.Name("clone")))
	slow.awaitHeld()
	r := w.restore("undecided", "", testenv.Name("clone"))
	r.Spec.ScheduleName = "nightly"
	w.create(r)
	w.awaitCondition(r, v1alpha1.ConditionReconciling, "Waiting")

	s.backUp(plane.Cluster, w.scheduled("nightly-2"))
	w.awaitSweep(l)
	require.Equal(t, []string{"nightly-1", "nightly-2"}, s.backupNames())
	slow.holdingWrites.Store(false)
	w.awaitEnd(r, v1alpha1.PhaseCompleted)
	w.awaitGone(w.backup("nightly-1"))
}

// A drill waits for its scratch namespaces to go, which takes a cluster with controllers.
func TestDrill(t *testing.T) {
	t.Parallel()
	testenv.Need(t, testenv.Controllers)
	cluster := testenv.Shared(t)
	cluster.InstallCRDs(t)
	w := newWorldIn(t, cluster, cluster.NamespaceName(t), cluster.NamespaceName(t))
	s := newStore(t)
	l := w.addLocation("default", s)
	w.start()
	b := w.scheduled("nightly-1")
	w.create(&v1alpha1.Schedule{ObjectMeta: named(w.namespace, "nightly"), Spec: v1alpha1.ScheduleSpec{Schedule: "@daily", Paused: true}})
	w.complete(b)
	w.holdingNamespaces.Store(true)
	w.patch(l, `{"spec":{"maintenance":{"drillSchedule":"@every 1s"}}}`)
	require.Eventually(t, w.namespaceHeld.Load, waitLimit, 10*time.Millisecond)

	w.complete(w.scheduled("nightly-2"))
	w.awaitSweep(l)
	w.annotate(b, v1alpha1.DeleteAnnotation, `"true"`)
	require.Contains(t, w.awaitCondition(b, v1alpha1.ConditionStalled, "DeleteRefused"), "the drill of location default is using it")

	w.holdingNamespaces.Store(false)
	w.await(l, func() bool { return conditionOf(l.Status.Observed, "Drilled").Status != "" })
	require.Equal(t, "restored and compared nightly-1", conditionOf(l.Status.Observed, "Drilled").Message)
	w.awaitGone(b)
	restores, err := s.open().Restores(t.Context())
	require.NoError(t, err)
	require.Empty(t, restores, "a drill leaves no record")
}

func TestARequestDeletesNoBackupThatIsBeingRead(t *testing.T) {
	w, s, _ := running(t)
	b := w.backup("read")
	w.complete(b)
	release, _ := s.open().Lease(t.Context(), string(b.UID), "a restore in direct mode")
	defer release()

	w.annotate(b, v1alpha1.DeleteAnnotation, `"true"`)

	require.Contains(t, w.awaitCondition(b, v1alpha1.ConditionStalled, "DeleteRefused"), "is being read")
	require.Equal(t, []string{"read"}, s.backupNames())
}
