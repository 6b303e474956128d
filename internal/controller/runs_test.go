package controller

import (
	"encoding/json"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	_ "cofferdam.dev/cofferdam/internal/cli/flagname" // messages name flags
	"cofferdam.dev/cofferdam/internal/controller/shared"
	"cofferdam.dev/cofferdam/internal/engine/catalog"
	"cofferdam.dev/cofferdam/internal/storage/repository"
	"cofferdam.dev/cofferdam/test/testenv"
)

func (w *world) requireRestored(namespace string) {
	w.t.Helper()
	var restored corev1.ConfigMap
	require.NoError(w.t, w.Get(w.t.Context(), types.NamespacedName{Namespace: namespace, Name: "settings"}, &restored))
	require.Equal(w.t, "blue", restored.Data["colour"])
}

func (w *world) setStatus(object client.Object, status string) {
	w.t.Helper()
	require.NoError(w.t, w.Status().Patch(w.t.Context(), object, client.RawPatch(types.MergePatchType, []byte(`{"status":`+status+`}`))))
}

func TestBackupAndRestore(t *testing.T) {
	w, s, l := running(t, func(o *shared.Options) { o.VeleroMetrics = true })
	w.patch(l, `{"spec":{"mover":{"perNode":3,"priorityClassName":"low"},"snapshotClasses":[{"driver":"disk","class":"gold"}]}}`)
	w.awaitLocation(l, v1alpha1.LocationAvailable)

	// A typed round trip would turn 72h into 72h0m0s, which the schema refuses as a change.
	plane.Kubectl(t, `{"apiVersion":"cofferdam.dev/v1alpha1","kind":"Backup","metadata":{"name":"first","labels":{"team":"a"}},
		"spec":{"includedNamespaces":["`+w.app+`"],"ttl":"72h","mover":{"perNode":1}}}`, "apply", "--validate=false", "-n", w.namespace, "-f", "-")
	b := w.backup("first")
	w.awaitEnd(b, v1alpha1.PhaseCompleted)
	require.Equal(t, "default", b.Labels[v1alpha1.LocationLabel])
	require.Equal(t, string(b.UID), b.Status.RecordUID)
	require.Equal(t, w.clusterUID, b.Status.ClusterUID)
	require.Equal(t, 1, b.Status.Attempts)
	require.Equal(t, b.Status.StartTimestamp.Add(72*time.Hour), b.Status.Expiration.Time)
	require.Positive(t, b.Status.Progress.ItemsBackedUp)
	require.Len(t, b.Status.Conditions, 1)
	ready := conditionOf(b.Status.Observed, v1alpha1.ConditionReady)
	require.Equal(t, metav1.ConditionTrue, ready.Status)
	require.Equal(t, b.Generation, ready.ObservedGeneration)
	w.awaitEvent(b, "Completed")
	require.Empty(t, w.liveLog(b))

	record, err := s.open().Backup(t.Context(), "first")
	require.NoError(t, err)
	require.Equal(t, metav1.ObjectMeta{Name: "first", UID: b.UID, CreationTimestamp: b.CreationTimestamp, Labels: map[string]string{"team": "a"}}, record.Backup.ObjectMeta)
	require.Equal(t, v1alpha1.Mover{PerNode: 1, PriorityClassName: "low"}, record.Backup.Spec.Mover)
	require.Equal(t, []v1alpha1.SnapshotClass{{Driver: "disk", Class: "gold"}}, record.Backup.Spec.SnapshotClasses)

	clone := testenv.Name("clone")
	r := w.restore("again", "first", clone)
	w.complete(r)
	w.requireRestored(clone)
	require.Equal(t, "first", r.Status.BackupName)
	require.Equal(t, string(r.UID), r.Status.RecordUID)
	w.awaitMetrics(
		`cofferdam_runs_finished_total{kind="Backup",phase="Completed",schedule=""} 1`, `cofferdam_runs{kind="Restore",phase="Completed"} 1`,
		`cofferdam_location_backups{location="default"} 1`, `velero_backup_success_total{schedule=""} 1`, `process_resident_memory_bytes`)

	w.annotate(r, v1alpha1.DeleteAnnotation, `"true"`)
	w.awaitGone(r)
	restores, err := s.open().Restores(t.Context())
	require.NoError(t, err)
	require.Empty(t, restores)
}

func TestSchemaRefuses(t *testing.T) {
	w := newWorld(t)
	b, r := w.backup("fixed"), w.restore("fixed", "fixed", "elsewhere")
	w.create(b, r)
	for _, object := range []client.Object{b, r} {
		err := w.Patch(t.Context(), object, client.RawPatch(types.MergePatchType, []byte(`{"spec":{"includedNamespaces":["other"]}}`)))
		require.ErrorContains(t, err, "the spec of a run cannot change")
	}
	at := named(w.namespace, "bad")
	for want, object := range map[string]client.Object{
		"set backupName or scheduleName": &v1alpha1.Restore{ObjectMeta: at, Spec: v1alpha1.RestoreSpec{MaxConcurrency: 1}},
		"not both":                       &v1alpha1.Restore{ObjectMeta: at, Spec: v1alpha1.RestoreSpec{BackupName: "a", ScheduleName: "b"}},
		"spec.ttl":                       &v1alpha1.Backup{ObjectMeta: at, Spec: v1alpha1.BackupSpec{TTL: &metav1.Duration{Duration: -time.Hour}}},
		"keepDaily":                      &v1alpha1.Schedule{ObjectMeta: at, Spec: v1alpha1.ScheduleSpec{Schedule: "@daily", Retention: v1alpha1.Retention{KeepDaily: -1}}},
		"leave room for a time":          &v1alpha1.Schedule{ObjectMeta: named(w.namespace, strings.Repeat("n", 239)), Spec: v1alpha1.ScheduleSpec{Schedule: "@daily"}},
		"spec.provider":                  &v1alpha1.BackupStorageLocation{ObjectMeta: at, Spec: v1alpha1.BackupStorageLocationSpec{Provider: "ftp"}},
	} {
		require.ErrorContains(t, w.Create(t.Context(), object), want)
	}
}

func TestInvalidRunsFailAtOnce(t *testing.T) {
	w, s, _ := running(t)
	typo, lost, long := w.backup("typo"), w.backup("lost"), w.backup("long")
	typo.Spec.IncludedResources = []string{"configmpas"}
	lost.Spec.StorageLocation = "defaul"
	long.Spec.IncludedNamespaces = []string{strings.Repeat("é", 50000)}
	for want, object := range map[string]client.Object{
		`did you mean "configmaps"`: typo, `did you mean "default"`: lost, "--include-namespaces": long,
		`"nothing"`: w.restore("none", "nothing", "anywhere"),
	} {
		w.create(object)
		w.awaitEnd(object, v1alpha1.PhaseFailed)
		status := shared.RunStatus(object)
		require.Len(t, status.ValidationErrors, 1)
		require.Contains(t, status.ValidationErrors[0], want)
		require.Equal(t, metav1.ConditionTrue, conditionOf(status.Observed, v1alpha1.ConditionStalled).Status)
		encoded, err := json.Marshal(status)
		require.NoError(t, err)
		require.Less(t, len(encoded), 6*shared.MaxMessage)
		require.Contains(t, w.liveLog(object), "ended early")
		require.NotContains(t, w.liveLog(object), "trying again")
	}
	require.Empty(t, s.backupNames())

	require.NoError(t, w.Delete(t.Context(), typo))
	w.awaitGone(w.logObject(typo))
}

func TestRunOutlastsOutages(t *testing.T) {
	w := newWorld(t)
	s := newStore(t).initialized()
	s.away.Store(true)
	l := w.addLocation("default", s)
	w.start()
	b := w.backup("patient")
	w.create(b)
	w.awaitCondition(b, v1alpha1.ConditionReconciling, "Retrying")
	w.awaitLocation(l, v1alpha1.LocationUnavailable)

	// The bucket comes back, and goes away again in the middle of the run.
	s.holdingWrites.Store(true)
	s.away.Store(false)
	s.awaitHeld()
	s.away.Store(true)
	refused := s.refused.Load()
	s.holdingWrites.Store(false)
	require.Eventually(t, func() bool { return s.refused.Load() > refused+3 }, waitLimit, 10*time.Millisecond)

	// The API server is away when the run ends.
	w.apiAway.Store(true)
	s.away.Store(false)
	require.Eventually(t, func() bool { return len(s.backupNames()) == 1 }, waitLimit, 50*time.Millisecond)
	faults := w.apiFaults.Load()
	require.Eventually(t, func() bool { return w.apiFaults.Load() > faults+3 }, waitLimit, 10*time.Millisecond)
	w.apiAway.Store(false)

	w.awaitEnd(b, v1alpha1.PhaseCompleted)
	w.awaitLocation(l, v1alpha1.LocationAvailable)
	require.Contains(t, s.logOf("patient"), "trying again")
}

func TestRunSurvivesKillAndTermination(t *testing.T) {
	w := newWorld(t)
	s := newStore(t).initialized()
	w.addLocation("default", s)
	s.holdingWrites.Store(true)
	b := w.backup("hardy")
	w.create(b)

	for attempt, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM} {
		var stdout strings.Builder
		// Only a Lease that was given up spares the next operator a wait.
		process := w.process(plane.Kubeconfig, "--leader-elect="+strconv.FormatBool(signal == syscall.SIGTERM))
		process.Stdout = &stdout
		require.NoError(t, process.Start())
		w.await(b, func() bool {
			return b.Status.Attempts == attempt+1 && strings.Count(w.liveLog(b), "msg=started") == attempt+1
		})
		s.awaitHeld()
		require.NoError(t, process.Process.Signal(signal))
		require.Equal(t, signal == syscall.SIGTERM, process.Wait() == nil)

		require.NoError(t, w.Get(t.Context(), client.ObjectKeyFromObject(b), b))
		require.Equal(t, v1alpha1.PhaseInProgress, b.Status.Phase)
		require.Contains(t, stdout.String(), `"run":"hardy"`)
		require.NotContains(t, stdout.String(), s.SecretKey)
		for line := range strings.Lines(stdout.String()) {
			require.True(t, json.Valid([]byte(line)), line)
		}
	}
	started := b.Status.StartTimestamp
	s.holdingWrites.Store(false)
	w.start(func(o *shared.Options) { o.LeaderElect = true })
	w.awaitEnd(b, v1alpha1.PhaseCompleted)
	require.Equal(t, 3, b.Status.Attempts)
	require.Equal(t, started, b.Status.StartTimestamp)
	require.Equal(t, string(b.UID), b.Status.RecordUID)
	require.Equal(t, 3, strings.Count(s.logOf("hardy"), "msg=started"))
	require.Contains(t, s.logOf("hardy"), "the operator is stopping")
}

func TestWhatACrashLeft(t *testing.T) {
	w := newWorld(t)
	s := newStore(t).initialized()
	w.addLocation("default", s)
	recorded, looping, cancelled := w.backup("recorded"), w.backup("looping"), w.backup("cancelled")
	for _, b := range []*v1alpha1.Backup{recorded, looping, cancelled} {
		b.Labels = map[string]string{v1alpha1.LocationLabel: "default"}
		w.create(b)
		w.setStatus(b, `{"phase":"InProgress","attempts":1,"startTimestamp":"2024-01-01T00:00:00Z"}`)
	}
	s.backUp(plane.Cluster, &v1alpha1.Backup{ObjectMeta: metav1.ObjectMeta{Name: recorded.Name, UID: recorded.UID}, Spec: recorded.Spec})
	w.setStatus(looping, `{"attempts":10}`)
	w.annotate(cancelled, v1alpha1.CancelAnnotation, `"True"`)

	w.start()
	w.awaitEnd(recorded, v1alpha1.PhaseCompleted)
	w.awaitEnd(looping, v1alpha1.PhaseFailed)
	require.Contains(t, looping.Status.FailureReason, "stopped 10 times")
	w.awaitEnd(cancelled, v1alpha1.PhaseCancelled)
	require.Equal(t, []string{"recorded"}, s.backupNames())
	require.Zero(t, s.writes.Load())
}

func TestAnOldRestoreGoesOnlyIfItCannotRunAgain(t *testing.T) {
	w := newWorld(t)
	s := newStore(t).initialized()
	w.addLocation("default", s)
	w.addLocation("archive", s, func(spec *v1alpha1.BackupStorageLocationSpec) { spec.AccessMode = v1alpha1.AccessReadOnly })
	for name, c := range map[string]struct {
		location        string
		shown, recorded v1alpha1.Phase
	}{
		"completed":   {"default", v1alpha1.PhaseCompleted, v1alpha1.PhaseCompleted},
		"cancelled":   {"default", v1alpha1.PhaseCancelled, v1alpha1.PhaseCancelled},
		"invalid":     {"default", v1alpha1.PhaseFailed, ""},
		"end-unnoted": {"default", v1alpha1.PhaseCompleted, v1alpha1.PhaseInProgress},
		"read-only":   {"archive", v1alpha1.PhaseCompleted, v1alpha1.PhaseCompleted},
	} {
		r := w.restore(name, "source", "nowhere")
		r.Labels = map[string]string{v1alpha1.LocationLabel: c.location}
		w.create(r)
		w.setStatus(r, `{"phase":"`+string(c.shown)+`","recordUID":"`+string(r.UID)+`","completionTimestamp":"2024-01-01T00:00:00Z"}`)
		if r.Status.Phase = c.recorded; c.recorded != "" {
			require.NoError(t, s.open().PutRestore(t.Context(), repository.RestoreRecord{Restore: *r}))
		}
	}
	// A Backup whose location is gone is the last that the janitor removes.
	last := w.backup("last")
	last.Annotations = map[string]string{catalog.RecordAnnotation: "last/1"}
	w.create(last)
	w.start()
	w.awaitGone(last)

	var left v1alpha1.RestoreList
	require.NoError(t, w.List(t.Context(), &left, client.InNamespace(w.namespace)))
	var names []string
	for _, r := range left.Items {
		names = append(names, r.Name)
	}
	require.Equal(t, []string{"cancelled", "end-unnoted", "invalid", "read-only"}, names)
}

func TestCancel(t *testing.T) {
	w, s, _ := running(t, func(o *shared.Options) { o.ConcurrentBackups = 1 })
	s.holdingWrites.Store(true)
	working, waiting, deleted, last := w.backup("a-working"), w.backup("b-waiting"), w.backup("c-deleted"), w.backup("d-last")
	w.create(working)
	s.awaitHeld()
	w.create(waiting, deleted)
	require.Contains(t, w.awaitCondition(waiting, v1alpha1.ConditionReconciling, "Waiting"), "in progress")
	require.Equal(t, v1alpha1.PhaseNew, waiting.Status.Phase)
	early := w.restore("early", working.Name, "anywhere")
	w.create(early)
	w.awaitEnd(early, v1alpha1.PhaseFailed)
	require.Contains(t, early.Status.FailureReason, "backup a-working is InProgress")

	for _, b := range []*v1alpha1.Backup{waiting, working} {
		w.annotate(b, v1alpha1.CancelAnnotation, `"true"`)
		w.awaitEnd(b, v1alpha1.PhaseCancelled)
	}
	require.Zero(t, waiting.Status.Attempts)
	require.Contains(t, w.liveLog(working), "msg=started")

	w.await(deleted, func() bool { return deleted.Status.Phase == v1alpha1.PhaseInProgress })
	require.NoError(t, w.Delete(t.Context(), deleted))
	w.awaitGone(w.logObject(deleted))

	s.holdingWrites.Store(false)
	w.complete(last)
	require.Equal(t, []string{"d-last"}, s.backupNames())
	unfinished, err := s.open().UnfinishedBackups(t.Context())
	require.NoError(t, err)
	require.Empty(t, unfinished)
}

func TestOnlyConflictingRunsTakeTurns(t *testing.T) {
	w, s, _ := running(t)
	w.complete(w.backup("source"))
	hooked := w.newApp()
	pod := testenv.IdlePod(hooked, "database")
	pod.Annotations = map[string]string{"pre.hook.backup.velero.io/command": "/bin/true"}
	w.create(pod)
	one, two := testenv.Name("one"), testenv.Name("two")
	backupOf := func(name, namespace string) *v1alpha1.Backup {
		return &v1alpha1.Backup{ObjectMeta: named(w.namespace, name), Spec: configOf(namespace)}
	}
	ofSchedule := func(name string) *v1alpha1.Backup {
		b := w.scheduled(name)
		b.Spec.TTL = nil
		return b
	}

	s.holdingWrites.Store(true)
	atOnce := []client.Object{
		w.backup("plain"), ofSchedule("nightly-1"), backupOf("freezing", hooked), w.restore("into-one", "source", one), w.restore("into-two", "source", two),
	}
	for _, object := range atOnce {
		w.create(object)
		w.awaitCondition(object, v1alpha1.ConditionReconciling, "Running")
	}
	inTurn := map[string]client.Object{
		"backup freezing": backupOf("freezing-too", hooked), "restore into-one": w.restore("into-one-too", "source", one), "restore into-two": backupOf("of-two", two),
		"backup nightly-1": ofSchedule("nightly-2"),
	}
	for blocker, object := range inTurn {
		w.create(object)
		require.Contains(t, w.awaitCondition(object, v1alpha1.ConditionReconciling, "Waiting"), "waiting for "+blocker+",")
	}
	source := w.backup("source")
	w.annotate(source, v1alpha1.DeleteAnnotation, `"true"`)
	require.Contains(t, w.awaitCondition(source, v1alpha1.ConditionStalled, "DeleteRefused"), "is using it")

	s.holdingWrites.Store(false)
	for _, object := range atOnce {
		w.awaitEnd(object, v1alpha1.PhaseCompleted)
	}
	for _, object := range inTurn {
		w.awaitEnd(object, v1alpha1.PhaseCompleted)
	}
	w.requireRestored(one)
	w.requireRestored(two)
}
