package repository

import (
	"bytes"
	"context"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/kopia/kopia/repo/content"
	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
)

var rotation = MoveOptions{RotateKey: true}

func newPlaceWithKey(t *testing.T, key string) *world {
	t.Helper()
	w := newCopy(t)
	w.config.Password = key
	return w
}

func (w *world) moveTo(to *world, options MoveOptions) MoveResult {
	w.t.Helper()
	result, err := w.client().Maintenance().MoveTo(w.t.Context(), to.config, options)
	require.NoError(w.t, err)
	to.completed = maps.Clone(w.completed)
	return result
}

// decryptable counts the chunks and records of w that leaked's keys open.
func (w *world) decryptable(leaked *Repository) (n int) {
	r, ctx := w.client(), w.t.Context()
	backups, err := r.records(ctx, backupRecords)
	require.NoError(w.t, err)
	trees := r.Maintenance().newTreeWalk()
	trees.found = func(info content.Info) {
		sealed, err := r.store.Get(ctx, string(info.PackBlobID), int64(info.PackOffset), int64(info.PackedLength), nil)
		if _, openErr := leaked.codec.open(nil, sealed, info.ContentID.Hash()); err != nil || openErr == nil {
			n++
		}
	}
	for _, rec := range backups {
		require.NoError(w.t, trees.add(ctx, rec.Snapshots...))
		sealed, err := readIfAny(ctx, r.store, rec.blobs[0])
		require.NoError(w.t, err)
		if _, err := leaked.codec.openNamed(rec.blobs[0], sealed); err == nil {
			n++
		}
	}
	return n
}

func TestTheOldKeyWithTheOldKeyBlobsDecryptsNothingNew(t *testing.T) {
	t.Parallel()
	for name, leave := range map[string]func(w, to *world){
		"rotation": func(w, to *world) { w.moveTo(to, rotation) },
		"copy":     func(w, to *world) { w.copyTo(to, CopyOptions{}) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w, to := twoBackups(t), newPlaceWithKey(t, "new")
			leaked := w.client()
			require.Greater(t, w.decryptable(leaked), 4)
			leave(w, to)
			to.backUp("later", noise(9))
			require.Zero(t, to.decryptable(leaked))

			for _, id := range []string{keyBlob.id, keyBlob.copyID, settingsBlob.id, settingsBlob.copyID} {
				old, err := os.ReadFile(filepath.Join(w.config.Location.String(), id+".f"))
				require.NoError(t, err)
				require.NoError(t, os.WriteFile(filepath.Join(to.config.Location.String(), id+".f"), old, 0o600))
			}
			grafted := to.config
			grafted.Password, grafted.ReadOnly = w.config.Password, true
			if r, err := Open(t.Context(), grafted); err == nil {
				_, err := r.Backup(t.Context(), "later")
				require.Error(t, err)
				require.NoError(t, r.Close(t.Context()))
			}
		})
	}
}

func TestARotationBringsEverythingAndBackupsBuildOnIt(t *testing.T) {
	t.Parallel()
	w, to, third, ctx := twoBackups(t), newPlaceWithKey(t, "new"), newPlaceWithKey(t, "newer"), t.Context()
	large := files{"large": randomBytes(1, 8<<20)}
	w.backUp("large", large)
	r := w.client()
	require.NoError(t, r.AnnotateBackup(ctx, "hit", v1alpha1.HoldAnnotation, "audit"))
	restore := RestoreRecord{}
	restore.Restore.Name, restore.Restore.UID = "back", "back"
	require.NoError(t, r.PutRestore(ctx, restore))
	require.NoError(t, r.PutConfiguration(ctx, []byte(`{}`)))

	require.Equal(t, 3, w.moveTo(to, rotation).Backups)
	to.moveTo(third, rotation)
	third.requireSound()
	r = third.client()
	held, err := r.Backup(ctx, "hit")
	require.NoError(t, err)
	require.Equal(t, "audit", held.Backup.Annotations[v1alpha1.HoldAnnotation])
	_, err = r.Restore(ctx, "back")
	require.NoError(t, err)
	configurations, err := r.Configurations(ctx)
	require.NoError(t, err)
	require.Len(t, configurations, 1)

	before := third.dataBytes()
	third.backUp("again", large)
	require.Equal(t, before, third.dataBytes(), "the same file was cut elsewhere")

	for place, want := range map[*world]bool{w: false, to: false, third: true} {
		original, err := place.client().IsOriginal(ctx, "hit")
		require.NoError(t, err)
		require.Equal(t, want, original, "only the last may delete kept snapshots")
	}
}

func TestAClosedRepositoryIsRestoredFromAndTakesNothingNew(t *testing.T) {
	t.Parallel()
	w, to, ctx := twoBackups(t), newPlaceWithKey(t, "new"), t.Context()
	r := w.client() // It has been open since before.
	w.moveTo(to, rotation)

	require.ErrorContains(t, r.CheckOpen(ctx), to.config.Location.Place())
	require.ErrorIs(t, w.tryBackUp(r, "late", noise(9)), ErrMoved)
	require.ErrorIs(t, r.AnnotateBackup(ctx, "hit", v1alpha1.HoldAnnotation, "audit"), ErrMoved)
	_, err := to.client().Maintenance().CopyTo(ctx, w.config, CopyOptions{})
	require.ErrorIs(t, err, ErrMoved)
	w.requireWhole()
	restore := RestoreRecord{}
	restore.Restore.Name, restore.Restore.UID = "back", "back"
	require.NoError(t, r.PutRestore(ctx, restore))

	to.delete("hit")
	require.Equal(t, 1, w.client().mustMove(t, to.config).Backups, "a second run brought back what was deleted")
	elsewhere := newCopy(t)
	_, err = r.Maintenance().MoveTo(ctx, elsewhere.config, rotation)
	require.ErrorIs(t, err, ErrMoved)
	require.Empty(t, allBytes(t, elsewhere.config.Location.String()))
}

func (r *Repository) mustMove(t *testing.T, to Config) MoveResult {
	t.Helper()
	result, err := r.Maintenance().MoveTo(t.Context(), to, rotation)
	require.NoError(t, err)
	return result
}

// Whatever is reported as done in the old repository, at any request of the move, holds in the new one.
func TestWorkBesideAMoveIsCarriedOrRefused(t *testing.T) {
	t.Parallel()
	outcomes := map[bool]int{}
	for n, reached := 0, true; reached; n++ {
		w, to := twoBackups(t), newPlaceWithKey(t, "new")
		mover, spy := w.clientOff(0)
		var err error
		requests := 0
		reached = false
		spy.reset(func(request string) error {
			if strings.HasPrefix(request, "list "+backupRecords.blobPrefix) || isWrite(request) {
				if requests++; requests == n+1 {
					reached = true
					if err = w.tryBackUp(w.client(), "beside", noise(9)); err == nil {
						w.delete("hit")
					}
					outcomes[err == nil]++
				}
			}
			return nil
		})
		mover.mustMove(t, to.config)
		if err != nil {
			require.ErrorIs(t, err, ErrMoved)
		}
		to.completed = w.completed
		to.requireSound()
	}
	require.Positive(t, outcomes[true])
	require.Positive(t, outcomes[false])
}

func TestAMoveAtEachWriteOfABackup(t *testing.T) {
	t.Parallel()
	for n, reached := 0, true; reached; n++ {
		w, to := twoBackups(t), newPlaceWithKey(t, "new")
		r, spy := w.clientOff(0)
		reached = false
		spy.reset(pauseAt(n, &reached, func() { w.client().mustMove(t, to.config) }))
		if err := w.tryBackUp(r, "beside", noise(9)); err != nil {
			require.ErrorIs(t, err, ErrMoved)
		} else if reached {
			requireRestores(t, to.client(), w.completed)
		}
	}
}

func TestAMoveWaitsForABackupThatIsUnderWay(t *testing.T) {
	t.Parallel()
	w, to, ctx := twoBackups(t), newPlaceWithKey(t, "new"), t.Context()
	r, run := w.client(), backupRun("slow", "slow")
	id := save(t, r, Snapshot{Source: volume, Run: run}, noise(9))
	w.completed["slow"] = noise(9)
	w.moveTo(to, MoveOptions{Patience: time.Hour, Waiting: func() { require.NoError(t, r.PutBackup(ctx, recordOf(run, id), nil)) }})
	to.requireSound()
}

func TestCopiesOutliveAMoveAndNotARotation(t *testing.T) {
	t.Parallel()
	w, offsite, moved, rotated, ctx := twoBackups(t), newCopy(t), newCopy(t), newPlaceWithKey(t, "new"), t.Context()
	w.copyTo(offsite, CopyOptions{})
	_, err := w.client().Maintenance().MoveTo(ctx, offsite.config, MoveOptions{})
	require.ErrorContains(t, err, "no move from here has brought")
	w.moveTo(moved, MoveOptions{})
	require.Equal(t, CopyResult{Present: 2}, moved.copyTo(offsite, CopyOptions{}))

	moved.moveTo(rotated, rotation)
	rotated.backUp("secret", noise(9))
	before := allBytes(t, offsite.config.Location.String())
	_, err = rotated.client().Maintenance().CopyTo(ctx, offsite.config, CopyOptions{})
	require.ErrorContains(t, err, "before the key was rotated")
	require.True(t, badinput.Is(err))
	require.True(t, bytes.Equal(before, allBytes(t, offsite.config.Location.String())))

	next := newPlaceWithKey(t, "offsite")
	offsite.moveTo(next, rotation)
	rotated.delete("hit")
	result := rotated.copyTo(next, CopyOptions{Delete: true})
	require.Equal(t, [3]int{1, 1, 1}, [3]int{result.Copied, result.Present, result.Deleted})
	original, err := next.client().IsOriginal(ctx, "spared")
	require.False(t, original, "%v", err)
}

func TestADamagedBackupStopsAMoveAndLeavesTheSourceOpen(t *testing.T) {
	t.Parallel()
	w, to := twoBackups(t), newPlaceWithKey(t, "new")
	w.flip("hit", "")
	_, err := w.client().Maintenance().MoveTo(t.Context(), to.config, rotation)
	require.ErrorContains(t, err, `backup "hit"`)
	w.backUp("later", noise(9))
	w.delete("hit")
	w.moveTo(to, rotation)
	to.requireSound()
}

func TestASourceThatCannotBeWrittenIsMovedWithAWarning(t *testing.T) {
	t.Parallel()
	w, to := twoBackups(t), newPlaceWithKey(t, "new")
	reading := w.config
	reading.ReadOnly = true
	require.Contains(t, open(t, reading).mustMove(t, to.config).Warnings[0], "could not be closed")
	to.completed = maps.Clone(w.completed)
	w.delete("hit")
	open(t, reading).mustMove(t, to.config)
	to.requireSound()
}

func TestARotationKeepsTheObjectLock(t *testing.T) {
	t.Parallel()
	ctx, lock := t.Context(), ObjectLock{LockGovernance, day}
	source, target := bucketConfig(t, newLockedBucket(t), ""), bucketConfig(t, newLockedBucket(t), "")
	source.Lock = lock
	require.NoError(t, Init(ctx, source))
	r := open(t, source)
	_, err := r.Maintenance().MoveTo(ctx, directoryConfig(t, t.TempDir()), rotation)
	require.ErrorContains(t, err, "keeps it unless")
	r.mustMove(t, target)
	require.Equal(t, lock, open(t, target).blobs.lock)
}

func TestOnlyARotationAfterTheSourcesMakesACopySafe(t *testing.T) {
	t.Parallel()
	w, offsite, early, rotated, ctx := twoBackups(t), newCopy(t), newCopy(t), newPlaceWithKey(t, "new"), t.Context()
	w.copyTo(offsite, CopyOptions{})
	third := newCopy(t)
	offsite.copyTo(third, CopyOptions{})
	offsite.moveTo(early, rotation)
	w.moveTo(rotated, rotation)
	rotated.backUp("secret", noise(9))
	_, err := rotated.client().Maintenance().CopyTo(ctx, early.config, CopyOptions{})
	require.ErrorContains(t, err, "before the key was rotated")

	late := newPlaceWithKey(t, "offsite")
	early.moveTo(late, rotation)
	rotated.copyTo(late, CopyOptions{})
	_, err = late.client().Maintenance().CopyTo(ctx, third.config, CopyOptions{})
	require.ErrorContains(t, err, "before the key was rotated", "a copy of the copy")
	rotated.delete("secret")
	require.Equal(t, 1, late.copyTo(rotated, CopyOptions{}).Copied, "the way back")
}

func TestACopyFromAClosedRepositoryDeletesNothing(t *testing.T) {
	t.Parallel()
	w, moved, offsite := twoBackups(t), newCopy(t), newCopy(t)
	w.moveTo(moved, MoveOptions{})
	moved.backUp("later", noise(9))
	moved.copyTo(offsite, CopyOptions{})
	require.Zero(t, w.copyTo(offsite, CopyOptions{Delete: true}).Deleted)
}

// Those backups would be originals in both places, and either could delete their kept snapshots.
func TestTheTargetOfAnUnfinishedMoveIsNoCopy(t *testing.T) {
	t.Parallel()
	w, to := twoBackups(t), newCopy(t)
	w.moveUntilClosing(to)
	_, err := w.client().Maintenance().CopyTo(t.Context(), to.config, CopyOptions{})
	require.ErrorContains(t, err, "a move that has not ended")
}

func (w *world) moveUntilClosing(to *world) {
	w.t.Helper()
	ctx, cancel := context.WithCancel(w.t.Context())
	defer cancel()
	_, err := w.client().Maintenance().MoveTo(ctx, to.config, MoveOptions{Patience: time.Hour, Idle: func() bool { return false }, Waiting: cancel})
	require.ErrorIs(w.t, err, context.Canceled)
}

func TestAMoveFollowsTheReleaseAndDeletionOfAHeldBackup(t *testing.T) {
	t.Parallel()
	w, to, ctx := twoBackups(t), newCopy(t), t.Context()
	require.NoError(t, w.client().AnnotateBackup(ctx, "hit", v1alpha1.HoldAnnotation, "audit"))
	w.moveUntilClosing(to)
	w.delete("hit")
	w.moveTo(to, MoveOptions{})
	_, err := to.client().Backup(ctx, "hit")
	require.ErrorIs(t, err, ErrNotFound)
}

func TestWhatEndsDuringTheWaitIsCopiedBeforeTheSourceIsClosed(t *testing.T) {
	t.Parallel()
	w, to, waited := twoBackups(t), newCopy(t), false
	w.moveTo(to, MoveOptions{
		Patience: time.Hour,
		Waiting:  func() { w.backUp("late", noise(9)); waited = true },
		Idle: func() bool {
			if waited {
				requireRestores(t, to.client(), w.completed)
			}
			return waited
		},
	})
}

func TestAMoveThatCannotCloseTheSourceStillBringsWhatCameLast(t *testing.T) {
	t.Parallel()
	w, to := twoBackups(t), newCopy(t)
	r, spy := w.clientOff(0)
	spy.reset(func(request string) error {
		if strings.HasPrefix(request, "put "+closedPrefix) {
			w.backUp("late", noise(9))
			return ErrFull
		}
		return nil
	})
	require.Contains(t, r.mustMove(t, to.config).Warnings[0], "could not be closed")
	requireRestores(t, to.client(), w.completed)
}
