package repository

import (
	"maps"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAMirrorDeletesNothingWhileItIsCopiedBack(t *testing.T) {
	t.Parallel()
	offsite, primary := twoBackups(t), newWorld(t)
	mirror := func(why string) {
		t.Helper()
		result := primary.copyTo(offsite, CopyOptions{Delete: true})
		require.Contains(t, strings.Join(result.Warnings, "\n"), why)
		offsite.requireWhole()
	}
	mirror("no backup at all")

	target, spy := primary.clientOff(0)
	spy.reset(func(request string) error {
		if strings.HasPrefix(request, "put p") {
			if arrived, err := primary.client().Backups(t.Context()); err != nil || len(arrived) > 0 {
				return errKilled
			}
		}
		return nil
	})
	_, err := offsite.client().copyInto(t.Context(), target, CopyOptions{})
	require.ErrorIs(t, err, errKilled)
	mirror("has not finished")

	require.Equal(t, 1, offsite.copyTo(primary, CopyOptions{}).Copied)
	primary.delete("hit")
	require.Equal(t, 1, primary.copyTo(offsite, CopyOptions{Delete: true}).Deleted)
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
