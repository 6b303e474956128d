package controller

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/engine/catalog"
	"cofferdam.dev/cofferdam/internal/setup/recovery"
	"cofferdam.dev/cofferdam/internal/storage/repository"
	"cofferdam.dev/cofferdam/test/testenv"
)

// deploy makes the Deployment that stands for an installation. Nothing runs its pod.
func (w *world) deploy() {
	const manifest = `
apiVersion: apps/v1
kind: Deployment
metadata:
  name: cofferdam-operator
  annotations: {cofferdam.dev/installation: '{"image": "cofferdam:1", "operator": {"concurrentBackups": 7}}'}
spec:
  selector: {matchLabels: {a: b}}
  template: {metadata: {labels: {a: b}}, spec: {containers: [{name: operator, image: "cofferdam:1"}]}}`
	w.cluster.Kubectl(w.t, manifest, "-n", w.namespace, "create", "-f", "-")
}

// configurations returns their JSON, oldest first.
func (s *store) configurations() (documents []string) {
	records, err := s.open().Configurations(s.t.Context())
	require.NoError(s.t, err)
	for _, record := range records {
		documents = append(documents, string(record.Document))
	}
	return documents
}

// awaitStored returns the latest configuration, once it has some text.
func (w *world) awaitStored(s *store, text string) (latest string) {
	w.t.Helper()
	w.until(func() error {
		all := append([]string{""}, s.configurations()...)
		if latest = all[len(all)-1]; !strings.Contains(latest, text) {
			return fmt.Errorf("%s is not in %s", text, latest)
		}
		return nil
	})
	return latest
}

func TestTheConfigurationFollowsEachChangeAndHoldsNoSecret(t *testing.T) {
	w := newWorld(t)
	s, spare := newStore(t).initialized(), newStore(t).initialized()
	w.deploy()
	l := w.addLocation("default", s, func(spec *v1alpha1.BackupStorageLocationSpec) { spec.Default = true })
	other := w.addLocation("spare", spare)
	rules := &corev1.ConfigMap{ObjectMeta: named(w.namespace, "rules"), Data: map[string]string{"rules": "version: v1"}}
	nightly := &v1alpha1.Schedule{ObjectMeta: named(w.namespace, "nightly"), Spec: v1alpha1.ScheduleSpec{Schedule: "@yearly", Template: configOf(w.app)}}
	w.create(rules, nightly)
	stop := w.start()
	w.awaitStored(s, "@yearly")
	w.patch(nightly, `{"spec": {"template": {"resourcePolicy": {"kind": "configmap", "name": "rules"}}}}`)
	w.awaitStored(s, "version: v1")
	w.patch(rules, `{"data": {"rules": "version: v1 # edited"}}`)
	w.awaitStored(s, "# edited")

	w.rotate(other, newStore(t).initialized()) // It fails, and so stays in the spec.
	w.patch(nightly, `{"spec": {"schedule": "@monthly"}}`)
	latest := w.awaitStored(s, "@monthly")
	for _, unwanted := range []string{"moveTo", testKey, s.SecretKey} {
		require.NotContains(t, latest, unwanted)
	}
	var c recovery.Configuration
	require.NoError(t, json.Unmarshal([]byte(latest), &c))
	require.Equal(t, 7, c.Settings.Operator.ConcurrentBackups)
	require.Equal(t, spare.Name, c.Locations[1].Spec.ObjectStorage.Bucket)
	require.Empty(t, spare.configurations(), "a location that nothing uses can still become a copy")

	stop() // If the latest version is still being written, this withdraws it, and the next operator writes it.
	w.cluster.Kubectl(t, "", "-n", w.namespace, "patch", "cdlocation/default", "--subresource=status", "--type=merge", "-p", `{"status": {"conditions": null}}`)
	w.start()
	w.await(l, func() bool {
		return conditionOf(l.Status.Observed, v1alpha1.ConditionConfigurationStored).Status == metav1.ConditionTrue
	})
	all := s.configurations()
	require.Equal(t, []string{latest}, all[slices.Index(all, latest):], "a restart adds no version")
}

func TestANewInstallationLeavesTheLostOnesConfiguration(t *testing.T) {
	w := newWorld(t)
	s := newStore(t).initialized()
	for i := range 14 {
		_, err := recovery.Store(t.Context(), s.open(), recovery.Configuration{Installation: "lost", Version: fmt.Sprint(i)})
		require.NoError(t, err)
	}
	lost := s.configurations()
	require.Less(t, len(lost), 14, "old versions go")

	w.deploy()
	l := w.addLocation("default", s)
	w.annotate(l, catalog.RecoveringAnnotation, `"lost/default"`)
	often := &v1alpha1.Schedule{ObjectMeta: named(w.namespace, "often"), Spec: v1alpha1.ScheduleSpec{Schedule: "@every 1s", Template: configOf(w.app)}}
	often.Annotations = map[string]string{catalog.RecoveringAnnotation: catalog.WasActive} // It is not paused, as if a GitOps tool had undone that.
	w.create(often)
	stop := w.start()
	w.await(often, func() bool { return conditionOf(often.Status.Observed, v1alpha1.ConditionReady).Reason == "Recovering" })
	w.awaitSweep(l)
	w.awaitSweep(l)
	require.Empty(t, w.backups())
	require.Equal(t, lost, s.configurations())

	require.NoError(t, w.Delete(t.Context(), often))
	w.annotate(l, catalog.RecoveringAnnotation, "null")
	installation := testenv.Decode[recovery.Configuration](t, w.awaitStored(s, w.namespace)).Installation
	w.await(l, func() bool { // The version shows before the operator has removed those that it takes for outdated.
		return conditionOf(l.Status.Observed, v1alpha1.ConditionConfigurationStored).Status == metav1.ConditionTrue
	})
	stop()
	for i := range 15 {
		_, err := recovery.Store(t.Context(), s.open(), recovery.Configuration{Installation: installation, Version: fmt.Sprint(i)})
		require.NoError(t, err)
	}
	require.Equal(t, lost, s.configurations()[:len(lost)])
}

func TestACopyLosesNothingDuringARecovery(t *testing.T) {
	w := newWorld(t)
	s, offsite := newStore(t).initialized(), newStore(t)
	s.backUp(plane.Cluster, w.backup("deleted"))
	s.backUp(plane.Cluster, w.backup("kept"))
	repo := s.open()
	_, err := repo.Maintenance().CopyTo(t.Context(), offsite.config(), repository.CopyOptions{})
	require.NoError(t, err)
	record, err := repo.Backup(t.Context(), "deleted")
	require.NoError(t, err)
	require.NoError(t, repo.DeleteBackup(t.Context(), string(record.Backup.UID)))

	l := w.addLocation("default", s, func(spec *v1alpha1.BackupStorageLocationSpec) {
		spec.Maintenance = v1alpha1.Maintenance{CopyTo: "offsite", CopySchedule: "@every 1s"}
	})
	w.annotate(l, catalog.RecoveringAnnotation, `"lost/default"`)
	copied := w.addLocation("offsite", offsite)
	w.start()
	w.await(l, func() bool { return l.Status.Copy.LastSuccess != nil })
	require.ElementsMatch(t, []string{"deleted", "kept"}, offsite.backupNames())
	w.annotate(l, catalog.RecoveringAnnotation, "null")
	w.await(copied, func() bool { return copied.Status.Backups == 1 })
}
