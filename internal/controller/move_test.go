package controller

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/storage/repository"
	"cofferdam.dev/cofferdam/test/testenv"
)

// rotate asks for a move to s, under the key "new".
func (w *world) rotate(l *v1alpha1.BackupStorageLocation, s *store) {
	w.t.Helper()
	s.key = "new"
	secret := testenv.Name("rotated")
	w.create(&corev1.Secret{ObjectMeta: named(w.namespace, secret), StringData: map[string]string{"key": s.key}})
	w.patch(l, fmt.Sprintf(`{"spec": {"moveTo": {"provider": "aws", "objectStorage": {"bucket": %q}, "config": {"s3Url": %q, "region": %q},
		"credential": {"name": %q, "key": "cloud"}, "encryptionKey": {"name": %q, "key": "key"}, "rotateKey": true}}}`,
		s.Name, s.proxyURL, s.Region, l.Name, secret))
}

func (w *world) awaitMove(l *v1alpha1.BackupStorageLocation, s *store) {
	w.t.Helper()
	w.await(l, func() bool {
		return l.Spec.ObjectStorage.Bucket == s.Name && l.Spec.MoveTo == nil && l.Status.ObservedGeneration == l.Generation &&
			conditionOf(l.Status.Observed, "Moved").Status == metav1.ConditionTrue
	})
}

// awaitFailure waits for the text too, as an earlier try may have left its verdict.
func (w *world) awaitFailure(l *v1alpha1.BackupStorageLocation, kind, text string) {
	w.t.Helper()
	w.await(l, func() bool {
		verdict := conditionOf(l.Status.Observed, kind)
		return verdict.Reason == "Failed" && strings.Contains(verdict.Message, text)
	})
}

func TestNoRunIsLostWhileALocationRotatesItsKey(t *testing.T) {
	w, old, l := running(t)
	next, first := newStore(t), w.backup("backup-0")
	w.complete(first)
	w.annotate(first, v1alpha1.HoldAnnotation, `"audit"`)

	next.holdingWrites.Store(true)
	w.rotate(l, next)
	next.awaitHeld()
	names := []string{first.Name}
	for l.Spec.MoveTo != nil || len(names) < 4 {
		b := w.backup(fmt.Sprint("backup-", len(names)))
		w.complete(b)
		names = append(names, b.Name)
		next.holdingWrites.Store(false)
		w.await(l, func() bool { return true })
	}
	w.awaitMove(l, next)

	require.Equal(t, names, next.backupNames())
	require.Len(t, w.backups(), len(names))
	held, err := next.open().Backup(t.Context(), first.Name)
	require.NoError(t, err)
	require.Equal(t, "audit", held.Backup.Annotations[v1alpha1.HoldAnnotation])
	require.ErrorIs(t, old.open().CheckOpen(t.Context()), repository.ErrMoved)
	require.Equal(t, next.open().ID(), l.Status.RepositoryID)
	w.complete(w.restore("back", first.Name, testenv.Name("clone")))
}

func TestTheNextOperatorEndsAMoveAndItsCopyFollows(t *testing.T) {
	w := newWorld(t)
	old, offsite, next, nextOffsite := newStore(t).initialized(), newStore(t), newStore(t), newStore(t)
	old.backUp(plane.Cluster, w.backup("before"))
	l := w.addLocation("default", old, func(spec *v1alpha1.BackupStorageLocationSpec) {
		spec.Maintenance = v1alpha1.Maintenance{CopyTo: "offsite", CopySchedule: "@every 1s"}
	})
	copied := w.addLocation("offsite", offsite)
	stop := w.start()
	w.await(copied, func() bool { return copied.Status.Backups == 1 })
	w.await(l, func() bool { return l.Status.Copy.LastSuccess != nil }) // The backup shows there before the copy has ended.
	stop()

	// As if the operator had been killed just before it changed the location.
	w.rotate(l, next)
	_, err := old.open().Maintenance().MoveTo(t.Context(), next.config(), repository.MoveOptions{RotateKey: true})
	require.NoError(t, err)
	b := w.backup("after")
	w.create(b)
	w.start()
	w.awaitEnd(b, v1alpha1.PhaseCompleted)
	require.Equal(t, []string{"before", "after"}, next.backupNames())
	w.awaitFailure(l, "Copied", "before the key was rotated")
	require.Equal(t, []string{"before"}, offsite.backupNames())

	w.rotate(copied, nextOffsite)
	w.awaitMove(copied, nextOffsite)
	w.await(copied, func() bool { return copied.Status.Backups == 2 })
}

func TestAMoveThatFailsCostsNoBackup(t *testing.T) {
	w, old, l := running(t)
	w.rotate(l, newStore(t).initialized())
	w.awaitFailure(l, "Moved", "another repository")
	w.complete(w.backup("meanwhile"))
	require.Equal(t, []string{"meanwhile"}, old.backupNames())

	w.patch(l, `{"spec": {"moveTo": null}}`)
	w.await(l, func() bool { return conditionOf(l.Status.Observed, "Moved").Status == "" })
}
