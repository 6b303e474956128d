package controller

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/engine/catalog"
)

func (w *world) fillApp() {
	for i := range 12 {
		object := &corev1.ConfigMap{ObjectMeta: named(w.app, fmt.Sprint("data-", i))}
		object.Labels = map[string]string{"data": "true"}
		w.create(object)
	}
}

func (w *world) wipeApp() {
	require.NoError(w.t, w.DeleteAllOf(w.t.Context(), &corev1.ConfigMap{}, client.InNamespace(w.app), client.HasLabels{"data"}))
}

func (w *world) pausedNightly() {
	w.create(&v1alpha1.Schedule{ObjectMeta: named(w.namespace, "nightly"), Spec: v1alpha1.ScheduleSpec{Schedule: "@daily", Paused: true}})
}

func TestTheLastBackupBeforeAWipeIsHeldUntilItIsReleased(t *testing.T) {
	w, s, l := running(t)
	w.fillApp()
	good, wiped := w.scheduled("nightly-1"), w.scheduled("nightly-2")
	w.complete(good)
	w.wipeApp()
	wiped.Spec.TTL = nil
	w.complete(wiped)
	require.Contains(t, w.awaitCondition(wiped, v1alpha1.ConditionSharpChange, "Found"), "92% of it is gone; the last backup before that is nightly-1")
	w.awaitEvent(wiped, v1alpha1.ConditionSharpChange)
	w.awaitEvent(l, "BackupHeld")
	w.await(good, func() bool { return strings.HasPrefix(catalog.Hold(good), "automatic, until ") })
	w.await(l, func() bool {
		return conditionOf(l.Status.Observed, v1alpha1.ConditionSharpChange).Status == metav1.ConditionTrue
	})
	w.pausedNightly()
	w.awaitMetrics(`cofferdam_schedule_sharp_change{schedule="nightly"} 1`)

	// The Schedule has just adopted the backup, which so outlasts its hold.
	w.annotate(good, v1alpha1.HoldAnnotation, "null")
	w.awaitMetrics(`cofferdam_schedule_sharp_change{schedule="nightly"} 0`)
	w.await(l, func() bool { return conditionOf(l.Status.Observed, v1alpha1.ConditionSharpChange).Status == "" })
	w.awaitSweep(l)
	require.Empty(t, s.holdOn("nightly-1"))
}

func TestAnOperatorThatWasAwayHoldsBeforeItExpires(t *testing.T) {
	w := newWorld(t)
	s := newStore(t).initialized()
	var uids []string
	for i, change := range []func(){w.fillApp, w.wipeApp, w.fillApp, w.wipeApp, func() {}} {
		change()
		uids = append(uids, string(s.backUp(plane.Cluster, w.scheduled(fmt.Sprint("nightly-", i))).UID))
	}
	require.NoError(t, s.open().AnnotateBackup(t.Context(), uids[2], v1alpha1.HoldAnnotation, "audit"))
	l := w.addLocation("default", s)
	w.start()
	w.awaitSweep(l)
	require.Equal(t, []string{"nightly-0", "nightly-2", "nightly-4"}, s.backupNames())
	require.Equal(t, "audit", s.holdOn("nightly-2"))

	reason := s.holdOn("nightly-0")
	require.Contains(t, reason, "backup nightly-1 found a sharp change in namespace "+w.app)
	require.NoError(t, s.open().AnnotateBackup(t.Context(), uids[0], v1alpha1.HoldAnnotation, strings.Replace(reason, "until 2", "until 1", 1)))
	w.awaitEvent(l, "HoldEnded")
	w.awaitGone(w.backup("nightly-0"))
	require.Equal(t, []string{"nightly-2", "nightly-4"}, s.backupNames())
}

func TestALocationAndItsCopyMendEachOther(t *testing.T) {
	w, s, l := running(t)
	w.complete(w.backup("precious"))
	spare := newStore(t)
	copied := w.addLocation("spare", spare)
	w.awaitLocation(copied, v1alpha1.LocationAvailable)
	w.patch(l, `{"spec":{"maintenance":{"copyTo":"spare","copySchedule":"@every 1s"}}}`)
	w.await(l, func() bool { return l.Status.Copy.LastSuccess != nil })
	w.patch(l, `{"spec":{"maintenance":{"copySchedule":"never"}}}`)
	w.awaitSweep(l)

	for i, damaged := range []*v1alpha1.BackupStorageLocation{l, copied} {
		[]*store{s, spare}[i].removeAll("p")
		w.patch(damaged, `{"spec":{"maintenance":{"verifySchedule":"@every 1s"}}}`)
		w.awaitEvent(damaged, "DamageMended")
		// With no setting, it reads on until it has read all. The verdict is a later write.
		w.await(damaged, func() bool {
			return damaged.Status.DataRead != nil && damaged.Status.DataRead.Since != nil &&
				conditionOf(damaged.Status.Observed, v1alpha1.ConditionVerified).Status != ""
		})
		require.Equal(t, metav1.ConditionTrue, conditionOf(damaged.Status.Observed, v1alpha1.ConditionVerified).Status)
		w.patch(damaged, `{"spec":{"maintenance":{"verifySchedule":"never"}}}`)
	}
}
