package repository

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
)

func TestTheSpaceOfDeletedBackupsComesBack(t *testing.T) {
	t.Parallel()
	w, ctx := newWorld(t), t.Context()
	w.backUp("one", noise(1, 2, 3))
	w.backUp("two", noise(1, 2, 3, 4))
	info, err := w.client().Maintenance().Info(ctx)
	require.NoError(t, err)
	require.EqualValues(t, 7*40<<10, info.LogicalBytes)
	require.Zero(t, info.ReclaimableBytes)

	w.delete("one")
	w.delete("two")
	w.pass(2 * time.Hour)
	info, err = w.client().Maintenance().Info(ctx)
	require.NoError(t, err)
	require.Zero(t, info.LogicalBytes)
	require.Greater(t, info.ReclaimableBytes, int64(4*40<<10))
	require.WithinDuration(t, w.config.Clock().Add(gracePeriod), info.ReclaimableAt, 5*time.Minute)

	first := w.prune()
	require.Zero(t, first.FreedBytes)
	w.pass(gracePeriod - 10*time.Minute)
	require.Zero(t, w.prune().FreedBytes)

	w.pass(first.ReclaimableAt.Sub(w.config.Clock()))
	r, spy := w.clientOff(0)
	dry, err := r.Maintenance().Prune(ctx, PruneOptions{DryRun: true})
	require.NoError(t, err)
	require.Zero(t, spy.count("put")+spy.count("delete"))
	require.GreaterOrEqual(t, dry.FreedBytes, info.ReclaimableBytes)
	require.Equal(t, dry.FreedBytes, w.prune().FreedBytes)
	require.Zero(t, w.dataBytes())
	require.Zero(t, w.prune().ReclaimableBytes)

	w.backUp("again", noise(1, 2))
	w.requireSound()
}

// sparse returns a world in which one backup needs a fifth of the only pack of data.
func sparse(t *testing.T) *world {
	t.Helper()
	w := newWorld(t)
	w.backUp("old", noise(1, 2, 3, 4, 5))
	w.backUp("kept", noise(1))
	w.delete("old")
	w.pass(2 * time.Hour)
	return w
}

func TestClientsWithAnOldIndexFollowAPrune(t *testing.T) {
	t.Parallel()
	w, ctx := sparse(t), t.Context()
	reader, idle, writer := w.client(), w.client(), w.client()
	b, err := reader.Backup(ctx, "kept")
	require.NoError(t, err)
	require.Greater(t, w.prune().RewrittenBytes, int64(40<<10))
	w.pruneDaily(2)
	require.Less(t, w.dataBytes(), int64(2*40<<10))

	requireHolds(t, reader, b.Contents, noise(1))
	requireHolds(t, idle, b.Contents, noise(1))
	require.NoError(t, w.tryBackUp(writer, "new", noise(1, 2, 3)))
	w.requireSound()
}

func TestPruneKilledAtEveryWrite(t *testing.T) {
	t.Parallel()
	for n, killed := 0, true; killed; n++ {
		w := sparse(t)
		killed = false
		for range 2 { // One that retires, and one that deletes.
			r, spy := w.clientOff(0)
			spy.reset(killAfter(n))
			if _, err := r.Maintenance().Prune(t.Context(), PruneOptions{}); err != nil {
				require.ErrorIs(t, err, errKilled)
				killed = true
				w.requireWhole()
				w.prune()
			}
			w.pass(day)
		}
		w.pruneDaily(2)
		w.requireSound()
		require.Less(t, w.dataBytes(), int64(2*40<<10), "after %d writes", n)
	}
}

func TestAPrunerThatStandsStillForDaysHarmsNothing(t *testing.T) {
	t.Parallel()
	for _, prunesBefore := range []int{0, 1} {
		for n, reached := 0, true; reached; n++ {
			w := sparse(t)
			w.pruneDaily(prunesBefore)
			w.pass(day)
			r, spy := w.clientOff(0)
			reached = false
			spy.reset(pauseAt(n, &reached, func() {
				w.backUp("meanwhile", noise(2, 3))
				w.pruneDaily(2)
			}))
			if _, err := r.Maintenance().Prune(t.Context(), PruneOptions{}); err != nil {
				require.ErrorContains(t, err, "stood still")
			}
			w.requireWhole()
			w.pruneDaily(2)
			w.requireWhole()
		}
	}
}

func TestABackupThatStandsStillForDaysIsWholeOrFails(t *testing.T) {
	t.Parallel()
	failed, completed := 0, 0
	for n, reached := 0, true; reached; n++ {
		w := newWorld(t)
		w.backUp("parent", noise(1, 2))
		r, spy := w.clientOff(0)
		reached = false
		spy.reset(pauseAt(n, &reached, func() {
			w.delete("parent")
			w.pass(abandonTime)
			w.pruneDaily(3)
		}))
		if err := w.tryBackUp(r, "slow", noise(1, 2, 3)); err != nil {
			require.ErrorIs(t, err, ErrCorrupt)
			w.requireWhole()
			failed++
			require.NoError(t, w.tryBackUp(r, "slow", noise(1, 2, 3)), "the second try, after write %d", n)
		} else {
			completed++
		}
		w.pruneDaily(2)
		w.requireWhole()
	}
	require.Positive(t, failed)
	require.Greater(t, completed, 1)
}

func TestABackupThatEndsDuringAPruneKeepsWhatItReused(t *testing.T) {
	t.Parallel()
	w, reached := sparse(t), false
	r, spy := w.clientOff(0)
	spy.reset(pauseAt(1, &reached, func() { w.backUp("racing", noise(2, 3)) }))
	_, err := r.Maintenance().Prune(t.Context(), PruneOptions{})
	require.NoError(t, err)
	require.True(t, reached)
	w.requireSound()
	w.pass(day)
	require.Greater(t, w.prune().RewrittenBytes, int64(2*40<<10))
	w.pruneDaily(2)
	w.requireSound()
	require.Less(t, w.dataBytes(), int64(4*40<<10))
}

func TestARunIsReleasedOnlyOnceItHasLongSavedNothing(t *testing.T) {
	t.Parallel()
	w, ctx := newWorld(t), t.Context()
	long, dead := backupRun("long", "long"), backupRun("dead", "dead")
	// Its clock is a month behind, so only the store's tells that it is alive.
	r, _ := w.clientOff(-30 * day)
	first := save(t, r, Snapshot{Source: volume, Run: long}, noise(1))
	save(t, w.client(), Snapshot{Source: volume, Run: dead, Checkpoint: true}, noise(2, 3, 4))
	var released []string
	for elapsed := 1; elapsed <= 10; elapsed++ {
		w.pass(day)
		save(t, r, Snapshot{Source: volume, Run: long, Checkpoint: true}, noise(5))
		released = append(released, w.prune().ReleasedRuns...)
		require.Equal(t, elapsed >= 8, len(released) > 0, "on day %d", elapsed)
	}
	require.Equal(t, []string{"dead"}, released)
	require.Less(t, w.dataBytes(), int64(3*40<<10))
	require.NoError(t, r.PutBackup(ctx, recordOf(long, first), nil))
	w.completed["long"] = noise(1)
	w.requireSound()
}

func TestPruneRefusesWhatItCannotJudge(t *testing.T) {
	t.Parallel()
	putBlob := func(w *world, version int) string {
		r := w.client()
		sealed, err := r.sealRecord(backupRecords, record{recordHeader: recordHeader{version, "odd", "odd", time.Now()}, Object: json.RawMessage("{}")})
		require.NoError(w.t, err)
		require.NoError(w.t, r.blobs.putAll(w.t.Context(), namedBlob{sealed.blob, sealed.sealed}))
		return fileOf(w.t, w.config, sealed.blob)
	}
	for name, c := range map[string]struct {
		spoil func(*world)
		skew  time.Duration
		want  error
	}{
		"a newer record":      {spoil: func(w *world) { putBlob(w, FormatVersion+1) }, want: ErrNewerFormat},
		"a damaged record":    {spoil: func(w *world) { flipBit(w.t, putBlob(w, FormatVersion), 30) }, want: ErrCorrupt},
		"a damaged directory": {spoil: func(w *world) { w.flip("kept", "") }, want: ErrCorrupt},
		"a damaged index":     {spoil: func(w *world) { flipBit(w.t, fileOf(w.t, w.config, w.client().indexes.view().Segments()[0].ID), 30) }, want: ErrCorrupt},
		"no index":            {spoil: func(w *world) { require.NoError(w.t, os.RemoveAll(filepath.Join(w.config.Location.String(), "x"))) }, want: ErrCorrupt},
		"a clock ahead":       {spoil: func(*world) {}, skew: 10 * time.Minute, want: ErrClockSkew},
		"a clock behind":      {spoil: func(*world) {}, skew: -10 * time.Minute, want: ErrClockSkew},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := sparse(t)
			w.prune()
			w.pass(day)
			c.spoil(w)
			r, spy := w.clientOff(c.skew)
			_, err := r.Maintenance().Prune(t.Context(), PruneOptions{})
			require.ErrorIs(t, err, c.want)
			require.Zero(t, spy.count("delete")+spy.count("put")-spy.count("put "+clockBlob))
			_, err = r.Maintenance().Info(t.Context())
			require.NoError(t, err)
		})
	}
}

func TestRecordsKeepTheirDataWhenTheManifestsAreLost(t *testing.T) {
	t.Parallel()
	w := sparse(t)
	w.prune()
	require.NoError(t, os.Remove(fileOf(t, w.config, string(w.client().indexes.view().Pieces()[0].PackBlobID))))
	require.Positive(t, w.pruneDaily(3))
	w.requireWhole()

	result := w.verify(VerifyOptions{})
	require.Len(t, result.Problems, 1)
	require.Empty(t, result.Damaged)
	require.Empty(t, w.verify(VerifyOptions{}).Warnings)
	parents, err := w.client().Parents(t.Context(), volume)
	require.NoError(t, err)
	require.Len(t, parents, 1)
	w.requireSound()
}

func TestPruneKeepsTheLastCopyOfAChunk(t *testing.T) {
	t.Parallel()
	w := sparse(t)
	w.prune()
	rewritten, _ := w.place("kept", "b")
	require.NoError(t, os.Remove(rewritten))
	w.pruneDaily(3)
	w.requireSound()
}

func TestPruneRemovesOnlyItsOwnLitter(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.backUp("kept", noise(1))
	_, err := newWriter(t, w.client()).WriteBytes(t.Context(), []byte("this leaves a session marker"))
	require.NoError(t, err)
	pack, _ := w.place("kept", "b")
	litter, foreign := pack+".tmp.123", filepath.Join(w.config.Location.String(), "photos.f")
	require.NoError(t, os.WriteFile(litter, []byte("half"), 0o600))
	require.NoError(t, os.WriteFile(foreign, []byte("mine"), 0o600))
	w.prune()
	require.FileExists(t, litter)
	require.NoError(t, os.Chtimes(litter, time.Time{}, time.Now().Add(-3*day)))
	w.pruneDaily(3)
	require.NoFileExists(t, litter)
	require.Empty(t, blobFiles(t, w.config, "s"))
	require.FileExists(t, foreign)
}

func TestADeletionOutlivesWrongClocksAndMerges(t *testing.T) {
	t.Parallel()
	w, reached := newWorld(t), false
	ahead, _ := w.clientOff(day)
	require.NoError(t, w.tryBackUp(ahead, "gone", noise(1)))
	w.backUp("kept", noise(2))
	slow, spy := w.clientOff(0)
	spy.reset(pauseAt(0, &reached, func() {
		w.delete("gone")
		require.NoError(t, w.client().manifests.merge(t.Context()))
	}))
	require.NoError(t, slow.manifests.merge(t.Context()))
	require.True(t, reached)
	w.requireSound()
}

func TestTwoPrunersBesideBackupsLoseNothing(t *testing.T) {
	t.Parallel()
	w, random := newWorld(t), rand.New(rand.NewPCG(9, 0))
	clients := []*Repository{w.client(), w.client(), w.client(), w.client()}
	var freed [2]int64
	for round := range 30 {
		var group errgroup.Group
		for i, r := range clients[:2] {
			contents := noise(random.Uint64N(20), random.Uint64N(20), random.Uint64N(20))
			group.Go(func() error {
				if err := w.tryBackUp(r, fmt.Sprint(round, "-", i), contents); err != nil {
					return err
				}
				return r.Maintenance().QuickMaintenance(t.Context())
			})
			group.Go(func() error {
				result, err := clients[2+i].Maintenance().Prune(t.Context(), PruneOptions{})
				freed[i] += result.FreedBytes
				return err
			})
		}
		require.NoError(t, group.Wait())
		for names := slices.Sorted(maps.Keys(w.completed)); len(w.completed) > 3; names = slices.Sorted(maps.Keys(w.completed)) {
			w.delete(names[random.IntN(len(names))])
		}
		requireRestores(t, clients[0], w.completed)
		w.pass(time.Duration(random.IntN(20)) * time.Hour)
	}
	require.Positive(t, freed[0]+freed[1])
	w.requireSound()
}
