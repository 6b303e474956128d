package repository

import (
	"maps"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
)

func TestAMirrorDeletesNothingWhileItIsCopiedBack(t *testing.T) {
	t.Parallel()
	lost, offsite, primary := twoBackups(t), newWorld(t), newWorld(t)
	lost.copyTo(offsite, CopyOptions{})
	offsite.completed = lost.completed
	mirror := func(why string) {
		t.Helper()
		result := primary.copyTo(offsite, CopyOptions{Delete: true})
		require.Contains(t, strings.Join(result.Warnings, "\n"), why)
		offsite.requireWhole()
	}
	mirror("no backup at all")

	target, spy := primary.clientOff(0)
	spy.reset(failOn("put "+target.namePrefix(backupRecords, "spared"), errKilled))
	_, err := offsite.client().Maintenance().copyInto(t.Context(), target, CopyOptions{})
	require.ErrorIs(t, err, errKilled)
	mirror("has not finished")

	require.Equal(t, 1, offsite.copyTo(primary, CopyOptions{}).Copied)
	primary.delete("hit")
	require.Equal(t, 1, primary.copyTo(offsite, CopyOptions{Delete: true}).Deleted)
}

func TestAMirrorNeverDeletesWhatWasMadeInIt(t *testing.T) {
	t.Parallel()
	primary, offsite, ctx := twoBackups(t), newWorld(t), t.Context()
	primary.copyTo(offsite, CopyOptions{})
	offsite.backUp("recovered", noise(4))
	offsite.completed["spared"] = noise(3)
	annotate := func(w *world, name string) {
		require.NoError(t, w.client().AnnotateBackup(ctx, name, "note", "a new version of the record"))
	}
	annotate(offsite, "hit")
	require.NoError(t, offsite.client().PutRestore(ctx, RestoreRecord{Restore: v1alpha1.Restore{ObjectMeta: metav1.ObjectMeta{Name: "r", UID: "r"}}}))

	primary.delete("hit")
	result := primary.copyTo(offsite, CopyOptions{Delete: true})
	require.Equal(t, 1, result.Deleted)
	require.Equal(t, []string{"the copy keeps 1 backup made in it, which the source lacks"}, result.Warnings)
	offsite.requireWhole()
	_, err := offsite.client().Restore(ctx, "r")
	require.NoError(t, err)

	rehearsed := RestoreRecord{Restore: v1alpha1.Restore{ObjectMeta: metav1.ObjectMeta{Name: "r", UID: "another"}}}
	require.NoError(t, primary.client().PutRestore(ctx, rehearsed))
	result = primary.copyTo(offsite, CopyOptions{Delete: true})
	require.Empty(t, result.Skipped, "a restore of the same name does not fail the copy")
	require.Contains(t, result.Warnings[len(result.Warnings)-1], `not copied: restore "r"`)

	// Nor once it has been to the source, and has come back changed.
	offsite.copyTo(primary, CopyOptions{})
	annotate(primary, "recovered")
	primary.copyTo(offsite, CopyOptions{Delete: true})
	primary.delete("recovered")
	require.Zero(t, primary.copyTo(offsite, CopyOptions{Delete: true}).Deleted)
	offsite.requireSound()
}

func TestCopyingBackMendsTheOnlyCopyOfARecord(t *testing.T) {
	t.Parallel()
	w, to, ctx := twoBackups(t), newWorld(t), t.Context()
	w.copyTo(to, CopyOptions{})
	r := w.client()
	rec, err := r.record(ctx, backupRecords, "hit")
	require.NoError(t, err)
	require.NoError(t, r.manifests.delete(ctx, rec.manifests))
	flipBit(t, fileOf(t, w.config, rec.blobs[0]), 20)
	to.copyTo(w, CopyOptions{})
	w.requireSound()
}

func TestAMirrorDeletesNothingWhileABackupThatItHasIsDamagedAtTheSource(t *testing.T) {
	t.Parallel()
	w, to := twoBackups(t), newCopy(t)
	w.copyTo(to, CopyOptions{})
	to.completed = maps.Clone(w.completed)
	w.delete("spared")
	w.flip("hit", "")
	require.Zero(t, w.copyTo(to, CopyOptions{Delete: true}).Deleted)
	to.requireSound()
}
