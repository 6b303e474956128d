package repository

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func goneAndKept(w *world) {
	w.backUp("gone", noise(1))
	w.backUp("kept", noise(2))
}

func TestAMergeThatStoodStillUndoesNoDeletion(t *testing.T) {
	t.Parallel()
	w, reached := newWorld(t), false
	goneAndKept(w)
	slow, spy := w.clientOff(0)
	spy.reset(pauseAt(0, &reached, func() {
		w.delete("gone")
		w.pruneDaily(3)
		w.pass(deletionMemory)
		w.backUp("later", noise(3))
		w.pruneDaily(1)
	}))

	require.ErrorIs(t, slow.manifests.merge(t.Context()), errStoodStill)

	require.True(t, reached)
	w.requireSound()
}

func TestABackupThatStoodStillUndoesNoDeletionOfItself(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	slow, spy := w.clientOff(0)
	var recorded, deleted bool
	spy.reset(func(request string) error {
		if recorded && !deleted && strings.HasPrefix(request, "put q") {
			deleted = true
			w.delete("slow")
			w.pruneDaily(3)
		}
		recorded = recorded || strings.HasPrefix(request, "put "+backupRecords.blobPrefix)
		return nil
	})

	require.ErrorContains(t, w.tryBackUp(slow, "slow", noise(1)), "deleted while this process stood still")

	w.requireSound()
}

func TestAVerifyUndoesNoDeletion(t *testing.T) {
	t.Parallel()
	for write, reached := 0, true; reached; write++ {
		w := newWorld(t)
		goneAndKept(w)
		r, spy := w.clientOff(0)
		reached = false
		spy.reset(pauseAt(write, &reached, func() { w.verify(VerifyOptions{}) }))

		require.NoError(t, r.DeleteBackup(t.Context(), "gone"))

		require.True(t, reached || write > 1)
		delete(w.completed, "gone")
		w.requireSound()
	}
}

func TestALostDeletionMarkerBringsNoBackupBack(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	goneAndKept(w)
	r, spy := w.clientOff(0)
	require.NoError(t, r.DeleteBackup(t.Context(), "gone"))
	delete(w.completed, "gone")
	for _, request := range spy.requests {
		if id, isPut := strings.CutPrefix(request, "put "); isPut && isPack(id) {
			require.NoError(t, r.store.Delete(t.Context(), id))
		}
	}

	w.requireWhole()
	require.NotEmpty(t, w.verify(VerifyOptions{}).Problems)
	w.pruneDaily(3)
	w.requireSound()
	require.Less(t, w.dataBytes(), int64(2*40<<10))
}
