package repository

import (
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	rules "cofferdam.dev/cofferdam/internal/engine/catalog"
	"cofferdam.dev/cofferdam/test/testenv"
)

// newCopy returns an empty place.
func newCopy(t *testing.T) *world {
	t.Helper()
	w := newWorld(t)
	w.config.Location = directoryConfig(t, t.TempDir()).Location
	return w
}

func (w *world) copyTo(to *world, options CopyOptions) CopyResult {
	w.t.Helper()
	result, err := w.client().Maintenance().CopyTo(w.t.Context(), to.config, options)
	require.NoError(w.t, err)
	return result
}

func TestACopyGetsOnlyWhatItLacksAndRestoresAlone(t *testing.T) {
	t.Parallel()
	w, to := sparse(t), newCopy(t)
	first := w.copyTo(to, CopyOptions{})
	require.Equal(t, 1, first.Copied)
	require.Less(t, first.SentBytes, int64(2*40<<10), "data that no backup needs was sent")

	w.pruneDaily(2)
	before := allBytes(t, to.config.Location.String())
	require.Equal(t, CopyResult{Present: 1}, w.copyTo(to, CopyOptions{}))
	require.Equal(t, before, allBytes(t, to.config.Location.String()))

	w.backUp("next", noise(1, 6))
	require.Less(t, w.copyTo(to, CopyOptions{}).SentBytes, int64(2*40<<10))
	require.NoError(t, os.RemoveAll(w.config.Location.String()))
	to.completed = w.completed
	to.requireSound()
	require.Empty(t, to.verify(VerifyOptions{}).Warnings)
	to.backUp("own", noise(1, 7))
	to.pruneDaily(2)
	to.requireSound()
}

func TestACopyKeepsDeletedBackupsUnlessToldOtherwise(t *testing.T) {
	t.Parallel()
	w, to, ctx := twoBackups(t), newCopy(t), t.Context()
	w.backUp("held", noise(4))
	w.copyTo(to, CopyOptions{})
	require.NoError(t, w.client().AnnotateBackup(ctx, "held", v1alpha1.HoldAnnotation, "audit"))
	w.copyTo(to, CopyOptions{})
	to.completed = maps.Clone(w.completed)
	w.delete("hit")
	w.delete("held")
	w.pruneDaily(2)
	require.Zero(t, w.copyTo(to, CopyOptions{}).Deleted)
	to.requireSound()

	// The name comes back, for another backup.
	run := backupRun("hit", "second")
	r := w.client()
	require.NoError(t, r.PutBackup(ctx, recordOf(run, save(t, r, Snapshot{Source: volume, Run: run}, noise(8))), nil))
	result, err := r.Maintenance().CopyTo(ctx, to.config, CopyOptions{})
	require.ErrorContains(t, err, "the name is taken")
	require.Len(t, result.Skipped, 1)

	result = w.copyTo(to, CopyOptions{Delete: true})
	require.Equal(t, 1, result.Deleted)
	require.Len(t, result.Warnings, 1)
	to.completed["hit"] = noise(8)
	to.requireSound()
}

// The source may end such a hold and let the backup expire between two copyings.
func TestAnAutomaticHoldLapsesInACopyToo(t *testing.T) {
	t.Parallel()
	w, to := twoBackups(t), newCopy(t)
	to.config.Clock = w.config.Clock
	_, err := w.client().EditAnnotations(t.Context(), "hit", func(b *v1alpha1.Backup) {
		b.Annotations[v1alpha1.HoldAnnotation] = "automatic, until " + time.Now().Add(day).UTC().Format(time.RFC3339)
		b.Annotations[rules.AutoHeldAnnotation] = "true"
	})
	require.NoError(t, err)
	w.copyTo(to, CopyOptions{})
	w.delete("hit")
	require.Zero(t, w.copyTo(to, CopyOptions{Delete: true}).Deleted)
	w.pass(2 * day)
	require.Equal(t, 1, w.copyTo(to, CopyOptions{Delete: true}).Deleted)
}

func TestACopySpreadsNoDamageAndMendsItsTarget(t *testing.T) {
	t.Parallel()
	w, good, late := twoBackups(t), newCopy(t), newCopy(t)
	w.copyTo(good, CopyOptions{})
	good.completed = w.completed
	w.flip("hit", "b")
	w.copyTo(good, CopyOptions{Delete: true})
	good.requireSound()

	result, err := w.client().Maintenance().CopyTo(t.Context(), late.config, CopyOptions{})
	require.ErrorContains(t, err, `backup "hit"`)
	require.Equal(t, 1, result.Copied)
	late.completed["spared"] = noise(3)
	late.requireSound()

	require.NotEmpty(t, w.verify(VerifyOptions{ReadDataPercent: 100}).Damaged)
	pack, _ := w.place("spared", "d")
	require.NoError(t, os.Remove(pack))
	good.copyTo(w, CopyOptions{})
	w.requireSound()
}

func TestACopyFailsOverWhatBothSidesHaveLost(t *testing.T) {
	t.Parallel()
	for name, file := range map[string]string{"a file": "b", "a directory": ""} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w, to := twoBackups(t), newCopy(t)
			w.copyTo(to, CopyOptions{})
			w.flip("hit", file)
			require.Equal(t, 2, w.copyTo(to, CopyOptions{}).Present)

			pack, _ := to.place("hit", "b")
			require.NoError(t, os.Remove(pack))
			result, err := w.client().Maintenance().CopyTo(t.Context(), to.config, CopyOptions{})
			require.ErrorContains(t, err, `backup "hit"`)
			require.Equal(t, 1, result.Present)
		})
	}
}

func TestCopyRefusesItsSourceByAnotherName(t *testing.T) {
	t.Parallel()
	w, b, ctx := twoBackups(t), testenv.NewBucket(t), t.Context()
	link := filepath.Join(t.TempDir(), "link")
	require.NoError(t, os.Symlink(w.config.Location.String(), link))
	_, err := w.client().Maintenance().CopyTo(ctx, directoryConfig(t, link), CopyOptions{})
	require.ErrorContains(t, err, "itself")

	_, err = w.client().Maintenance().CopyTo(ctx, bucketConfig(t, b, ""), CopyOptions{})
	require.NoError(t, err)
	_, err = open(t, bucketConfig(t, b, "")).Maintenance().CopyTo(ctx, bucketConfig(t, b, "&profile=other"), CopyOptions{})
	require.ErrorContains(t, err, "itself")
	require.True(t, badinput.Is(err))
}

func TestCopyKilledAtEveryWrite(t *testing.T) {
	t.Parallel()
	w, ctx := twoBackups(t), t.Context()
	from := w.client()
	for n, err := 0, errKilled; err != nil; n++ {
		require.ErrorIs(t, err, errKilled)
		to := newWorld(t)
		target, spy := to.clientOff(0)
		spy.reset(killAfter(n))
		_, err = from.Maintenance().copyInto(ctx, target, CopyOptions{})
		require.Empty(t, to.verify(VerifyOptions{ReadDataPercent: 100}).Problems)
		w.copyTo(to, CopyOptions{})
		to.completed = w.completed
		to.requireWhole()

		to.removeBlobs("x", backupRecords.blobPrefix)
		salvaged, err := to.client().Maintenance().Salvage(ctx)
		require.NoError(t, err)
		require.Len(t, salvaged.Backups, 2, "the packs have each record, after a kill at write %d", n)
		to.requireWhole()
	}

	to := newCopy(t)
	require.NoError(t, os.WriteFile(filepath.Join(to.config.Location.String(), settingsBlob.id+".f"), []byte("as far as it got"), 0o600))
	require.Equal(t, 2, w.copyTo(to, CopyOptions{}).Copied)
}

func TestACopyThatTakesDaysOutlastsPrunesAtItsTarget(t *testing.T) {
	t.Parallel()
	w, to := sparse(t), newWorld(t)
	target, spy := to.clientOff(0)
	var freed []int64
	spy.reset(func(request string) error {
		if strings.HasPrefix(request, "put p") {
			unfinished, err := to.client().UnfinishedBackups(t.Context())
			require.NoError(t, err)
			require.Len(t, unfinished, 1)
			freed = append(freed, to.pruneDaily(3))
		}
		return nil
	})
	_, err := w.client().Maintenance().copyInto(t.Context(), target, CopyOptions{CheckpointBytes: 1})
	require.NoError(t, err)
	require.Len(t, freed, 1)
	to.completed = w.completed
	to.requireSound()
	snapshots, err := to.client().RunSnapshots(t.Context(), backupRun("kept", "kept"))
	require.NoError(t, err)
	require.Len(t, snapshots, 1)
}

func TestCopyRefusesATargetThatIsNotItsOwn(t *testing.T) {
	t.Parallel()
	w, ctx := twoBackups(t), t.Context()
	r := w.client()
	other, occupied := directoryConfig(t, t.TempDir()), directoryConfig(t, t.TempDir())
	require.NoError(t, Init(ctx, other))
	require.NoError(t, os.WriteFile(filepath.Join(occupied.Location.String(), "notes.txt"), nil, 0o600))
	for want, target := range map[string]Config{
		"another repository": other, "not empty": occupied, "itself": w.config,
		"lies in it": directoryConfig(t, filepath.Join(w.config.Location.String(), "copy")),
	} {
		_, err := r.Maintenance().CopyTo(ctx, target, CopyOptions{})
		require.ErrorContains(t, err, want)
		require.True(t, badinput.Is(err), want)
	}

	displaced := open(t, other)
	used := directoryConfig(t, t.TempDir())
	_, err := displaced.Maintenance().CopyTo(ctx, used, CopyOptions{})
	require.NoError(t, err)
	inUse, err := displaced.Reopen(ctx, used)
	require.NoError(t, err)
	require.NoError(t, tryBackUp(ctx, inUse, "theirs", "1"))
	require.NoError(t, inUse.Close(ctx))
	_, err = r.Maintenance().CopyTo(ctx, used, CopyOptions{ReplaceUnused: true})
	require.ErrorIs(t, err, ErrOtherRepository)

	_, err = r.Maintenance().CopyTo(ctx, other, CopyOptions{ReplaceUnused: true})
	require.NoError(t, err)
	_, err = displaced.Maintenance().Verify(ctx, VerifyOptions{})
	require.ErrorIs(t, err, ErrOtherRepository)
	require.ErrorIs(t, displaced.Refresh(ctx), ErrOtherRepository)
	requireRestores(t, open(t, other), w.completed)
}
