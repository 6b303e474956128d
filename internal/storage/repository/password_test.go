package repository

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestChangePasswordKilledAtEveryWrite(t *testing.T) {
	t.Parallel()
	const writes, commitPoint = 4, 2
	for n := range writes + 1 {
		t.Run(fmt.Sprint(n), func(t *testing.T) {
			t.Parallel()
			w, ctx := twoBackups(t), t.Context()
			r, spy := w.clientOff(0)
			running := w.client()
			spy.reset(killAfter(n))
			require.Equal(t, n < writes, errors.Is(r.Maintenance().ChangePassword(ctx, "new"), errKilled))

			right, wrong := w.config, w.config
			if wrong.Password = "new"; n >= commitPoint {
				right, wrong = wrong, right
			}
			_, err := r.Reopen(ctx, wrong)
			require.ErrorIs(t, err, ErrWrongKey)
			again := open(t, right)
			requireRestores(t, again, w.completed)
			require.NoError(t, again.Maintenance().ChangePassword(ctx, "new"))

			primary, err := readKeyBlobs(ctx, again.store, keyBlob.id, settingsBlob.id)
			require.NoError(t, err)
			spare, err := readKeyBlobs(ctx, again.store, keyBlob.copyID, settingsBlob.copyID)
			require.NoError(t, err)
			require.Equal(t, primary, spare)
			require.NotEqual(t, knownKeys(t).held.key, primary.key)
			require.NotEqual(t, knownKeys(t).held.settings, primary.settings)

			w.pass(day)
			require.NoError(t, w.tryBackUp(running, "with the old key in memory", noise(1, 4)))
			result, err := running.Maintenance().Verify(ctx, VerifyOptions{})
			require.NoError(t, err)
			require.Empty(t, result.Repairs, "it put the old key back")
			requireRestores(t, again, w.completed)
		})
	}
}

func TestBackupsOutliveBothCopiesOfTheSettings(t *testing.T) {
	t.Parallel()
	for name, harm := range map[string]func(t *testing.T, path string){
		"damaged": func(t *testing.T, path string) { flipBit(t, path, 20) },
		"deleted": func(t *testing.T, path string) { require.NoError(t, os.Remove(path)) },
		"emptied": func(t *testing.T, path string) { require.NoError(t, os.Truncate(path, 0)) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w, to, ctx := twoBackups(t), newCopy(t), t.Context()
			running := w.client()
			harm(t, fileOf(t, w.config, settingsBlob.id))
			harm(t, fileOf(t, w.config, settingsBlob.copyID))
			_, err := Open(ctx, w.config)
			require.ErrorIs(t, err, ErrSettingsLost)

			config := w.config
			config.ReadOnly, to.completed = true, maps.Clone(w.completed)
			reading := open(t, config)
			result, err := reading.Maintenance().Verify(ctx, VerifyOptions{})
			require.NoError(t, err)
			require.Equal(t, []Problem{{settingsBlob.id, settingsLost().Error()}}, result.Problems)
			_, err = reading.Maintenance().CopyTo(ctx, to.config, CopyOptions{})
			require.NoError(t, err)
			r := open(t, to.config)
			require.NoError(t, to.tryBackUp(r, "later", noise(4)))
			requireRestores(t, r, to.completed)

			// A process that had it open before still knows them.
			result, err = running.Maintenance().Verify(ctx, VerifyOptions{})
			require.NoError(t, err)
			require.NotEmpty(t, result.Problems)
			w.requireSound()
		})
	}
}

func TestMendingDoesNotUndoAChangeOfPassword(t *testing.T) {
	t.Parallel()
	w, ctx := newWorld(t), t.Context()
	mender := w.client()
	require.NoError(t, w.client().Maintenance().ChangePassword(ctx, "new"))
	require.NoError(t, mender.Maintenance().mendKeyBlobs(ctx, mender.keys))
	w.config.Password = "new"
	open(t, w.config)
}
