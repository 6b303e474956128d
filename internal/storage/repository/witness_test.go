package repository

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	_ "cofferdam.dev/cofferdam/internal/cli/flagname" // messages name flags
)

func (w *world) removeBlobs(prefixes ...string) {
	w.t.Helper()
	r := w.client()
	for _, prefix := range prefixes {
		blobs, err := r.store.List(w.t.Context(), prefix)
		require.NoError(w.t, err)
		for _, b := range blobs {
			require.NoError(w.t, r.store.Delete(w.t.Context(), b.ID))
		}
	}
}

// asFirstVersion leaves the backups as they were written before there were witnesses, origins and a gate.
func (w *world) asFirstVersion() {
	w.t.Helper()
	r, ctx := w.client(), w.t.Context()
	records, err := r.records(ctx, backupRecords)
	require.NoError(w.t, err)
	var change manifestChange
	for _, rec := range records {
		sealed, err := r.sealRecord(backupRecords, record{recordHeader: rec.recordHeader, Object: rec.Object, Contents: rec.Contents, Snapshots: rec.Snapshots})
		require.NoError(w.t, err)
		entry := sealed.manifestEntry(backupRecords)
		delete(entry.Labels, labelWitness)
		change.add, change.remove = append(change.add, entry), append(change.remove, rec.manifests...)
		require.NoError(w.t, r.blobs.deleteAll(ctx, rec.blobs))
		require.NoError(w.t, r.blobs.putAll(ctx, namedBlob{sealed.blob, sealed.sealed}))
	}
	require.NoError(w.t, r.manifests.apply(ctx, change))
	w.removeBlobs(witnessPrefix, gatePrefix)
}

func (w *world) fullClient() *Repository {
	r, spy := w.clientOff(0)
	spy.reset(fullStore)
	return r
}

func TestLosingAllBlobsButKopiasDeletesNoBackup(t *testing.T) {
	t.Parallel()
	for name, next := range map[string]func(*world){
		"verify": func(w *world) {
			result := w.verify(VerifyOptions{})
			require.Equal(w.t, 2, result.Backups)
			require.ErrorIs(w.t, result.Err(), ErrCorrupt)
		},
		"prune":  func(w *world) { w.pruneDaily(3) },
		"backup": func(w *world) { w.backUp("next", noise(3)) },
		"delete": func(w *world) { w.delete("gone") },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t)
			goneAndKept(w)
			w.removeBlobs(witnessPrefix, backupRecords.blobPrefix, gatePrefix)
			w.requireWhole()
			next(w)
			w.requireSound()
		})
	}
}

func TestAPlainPruneOfAFullStoreFreesNothingUnderAReader(t *testing.T) {
	t.Parallel()
	w := withWaste(t)
	before := w.dataBytes()

	_, err := w.fullClient().Maintenance().Prune(t.Context(), PruneOptions{})

	require.ErrorIs(t, err, ErrFull)
	require.ErrorContains(t, err, "repo prune --now")
	require.Equal(t, before, w.dataBytes())
}

func TestOldRecordsGetWitnessesWhenThereIsRoom(t *testing.T) {
	t.Parallel()
	for name, write := range map[string]func(*world){
		"verify": func(w *world) { require.Empty(w.t, w.verify(VerifyOptions{}).Problems) },
		"prune":  func(w *world) { w.prune() },
		"backup": func(w *world) { w.backUp("next", noise(3)) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t)
			goneAndKept(w)
			w.asFirstVersion()
			write(w)
			require.NoError(t, w.fullClient().DeleteBackup(t.Context(), "gone"))
			delete(w.completed, "gone")
			w.requireSound()
		})
	}
}

func TestAnOldRecordThatCannotBeDeletedIsLeftWhole(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	goneAndKept(w)
	w.asFirstVersion()

	require.ErrorContains(t, w.fullClient().DeleteBackup(t.Context(), "gone"), "--drop gone")

	require.Empty(t, w.verify(VerifyOptions{}).Warnings)
}

func TestPruneNowInAFullStoreChecksTheClockAndItsDryRunNamesUnfinishedBackups(t *testing.T) {
	t.Parallel()
	w := withWaste(t)
	save(t, w.client(), Snapshot{Source: volume, Run: backupRun("half", "half"), Checkpoint: true}, noise(6))
	t.Run("dry run", func(t *testing.T) {
		dry, err := w.fullClient().Maintenance().Prune(t.Context(), PruneOptions{Now: true, DryRun: true})
		require.NoError(t, err)
		require.Contains(t, strings.Join(dry.Warnings, ""), "unfinished backups: half")
	})
	behind, spy := w.clientOff(-time.Hour)
	spy.reset(fullStore)
	_, err := behind.Maintenance().Prune(t.Context(), PruneOptions{Now: true})
	require.ErrorIs(t, err, ErrClockSkew)
}

// The prune moves a part of one backup, and removes another that the reader has listed.
func TestPruneNowAtEveryReadOfAVerifyOrACopy(t *testing.T) {
	t.Parallel()
	for name, read := range map[string]func(*testing.T, *Repository){
		"verify": func(t *testing.T, r *Repository) {
			result, err := r.Maintenance().Verify(t.Context(), VerifyOptions{ReadDataPercent: 100})
			require.NoError(t, err)
			require.Empty(t, result.Problems)
		},
		"copy": func(t *testing.T, r *Repository) {
			to := open(t, newConfig(t))
			result, err := r.Maintenance().copyInto(t.Context(), to, CopyOptions{})
			require.NoError(t, err)
			require.Empty(t, result.Warnings)
			kept, err := to.Backup(t.Context(), "kept")
			require.NoError(t, err)
			requireHolds(t, to, kept.Contents, noise(1))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			for n, reached := 0, true; reached; n++ {
				w := withWaste(t)
				w.backUp("expiring", noise(6))
				r, spy := w.clientOff(0)
				left := n
				reached = false
				spy.reset(func(request string) error {
					if id, reads := strings.CutPrefix(request, "get "); reads && isPack(id) {
						if left--; left == -1 {
							reached = true
							w.delete("expiring")
							_, err := w.pruneNow(nil)
							return err
						}
					}
					return nil
				})
				read(t, r)
				require.True(t, reached || n > 0)
			}
		})
	}
}

func TestAFullStoreWithOnlyOldRecordsCanDropOne(t *testing.T) {
	t.Parallel()
	for _, countsLate := range []bool{false, true} {
		w := newWorld(t)
		goneAndKept(w)
		w.asFirstVersion()
		drop := PruneOptions{Now: true, Drop: []string{"gone"}}
		r, spy := w.clientOff(0)
		freed := false
		spy.reset(func(request string) error {
			if freed = freed || strings.HasPrefix(request, "delete p") && !countsLate; freed {
				return nil
			}
			return fullStore(request)
		})

		result, err := r.Maintenance().Prune(t.Context(), drop)
		if countsLate {
			require.ErrorContains(t, err, "run this again")
			result, err = w.client().Maintenance().Prune(t.Context(), drop)
		}

		require.NoError(t, err)
		require.Equal(t, []string{"gone"}, result.Dropped)
		require.Less(t, w.dataBytes(), int64(2*40<<10))
		delete(w.completed, "gone")
		w.requireSound()
	}
}

func TestDropSparesWhatIsHeldOrRead(t *testing.T) {
	t.Parallel()
	w, ctx := newWorld(t), t.Context()
	goneAndKept(w)
	require.NoError(t, w.client().AnnotateBackup(ctx, "kept", v1alpha1.HoldAnnotation, "audit"))
	release, warning := w.client().Lease(ctx, "gone", "a restore")
	defer release()
	require.Empty(t, warning)

	_, err := w.client().Maintenance().Prune(ctx, PruneOptions{Now: true, Drop: []string{"kept"}})
	require.ErrorContains(t, err, "on hold")
	_, err = w.client().Maintenance().Prune(ctx, PruneOptions{Now: true, Drop: []string{"gone"}})
	require.ErrorIs(t, err, ErrBusy)
	w.requireSound()
}

func TestALeaseThatCannotBeWrittenIsAWarning(t *testing.T) {
	t.Parallel()
	release, warning := newWorld(t).fullClient().Lease(t.Context(), "any", "a restore")
	defer release()
	require.Contains(t, warning, "the store is full")
}

func TestOnlyTheOriginalIsTakenForIt(t *testing.T) {
	t.Parallel()
	isOriginal := func(r *Repository) bool {
		original, err := r.IsOriginal(t.Context(), "kept")
		require.NoError(t, err)
		return original
	}
	w := newWorld(t)
	at := func(endpoint string, others ...string) *Repository {
		r := w.client()
		location, err := ParseLocation("s3://bucket/prefix?endpoint=" + endpoint)
		require.NoError(t, err)
		r.config.Location, r.config.OtherEndpoints = location, others
		return r
	}
	require.NoError(t, w.tryBackUp(at("http://pods.invalid", "http://public.invalid"), "kept", noise(1)))
	require.True(t, isOriginal(at("http://pods.invalid")))
	require.True(t, isOriginal(at("http://public.invalid")))
	require.False(t, isOriginal(at("http://mirror.invalid")))

	w.asFirstVersion()
	require.True(t, isOriginal(w.client()))
	time.Sleep(20 * time.Millisecond) // Files are dated by a coarse clock.
	copied := t.TempDir()
	require.NoError(t, os.CopyFS(copied, os.DirFS(w.config.Location.String())))
	require.False(t, isOriginal(open(t, directoryConfig(t, copied))))
	require.NoError(t, filepath.WalkDir(copied, func(path string, _ fs.DirEntry, _ error) error {
		return os.Chtimes(path, time.Time{}, time.Now().Add(-time.Hour))
	}))
	require.False(t, isOriginal(open(t, directoryConfig(t, copied))), "a copy that keeps the files' times")
}

func TestAHoldThatWasKilledAtAnyWriteKeepsItsBackupThroughAVerification(t *testing.T) {
	t.Parallel()
	for writes := 0; ; writes++ {
		w := newWorld(t)
		w.backUp("kept", noise(1))
		killed, spy := w.clientOff(0)
		spy.reset(killAfter(writes))
		err := killed.AnnotateBackup(t.Context(), "kept", v1alpha1.HoldAnnotation, "audit")
		before, listErr := w.client().Backups(t.Context())
		require.NoError(t, listErr)

		w.verify(VerifyOptions{})

		after, listErr := w.client().Backups(t.Context())
		require.NoError(t, listErr)
		require.Len(t, after, 1, "killed after %d writes", writes)
		require.Equal(t, before[0].Backup.ObjectMeta, after[0].Backup.ObjectMeta)
		if err == nil {
			require.Positive(t, writes)
			return
		}
	}
}

func TestADeletionLeavesNoWitnessThatAVerifyWroteBesideIt(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	goneAndKept(w)
	r, spy := w.clientOff(0)
	rec, err := r.record(t.Context(), backupRecords, "gone")
	require.NoError(t, err)
	witness := r.witnesses.of(backupRecords, rec.UID).id
	var once sync.Once
	witnessGoes := make(chan struct{})
	spy.reset(func(request string) error {
		switch request {
		case "delete " + witness:
			once.Do(func() { close(witnessGoes) })
		case "delete " + rec.blobs[0]:
			<-witnessGoes
			assert.NoError(t, w.client().store.Delete(t.Context(), witness))
			w.verify(VerifyOptions{})
		}
		return nil
	})

	require.NoError(t, r.DeleteBackup(t.Context(), "gone"))

	left, err := r.store.List(t.Context(), witness)
	require.NoError(t, err)
	require.Empty(t, left, "with it, damage to the deletion marker would bring the backup back")
}
