package repository

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"cofferdam.dev/cofferdam/api/v1alpha1"
)

func snapshotIDs(snapshots []Snapshot) (ids []SnapshotID) {
	for _, s := range snapshots {
		ids = append(ids, s.ID)
	}
	return ids
}

func requireSnapshots(t *testing.T, r *Repository, want ...SnapshotID) {
	t.Helper()
	all, err := r.snapshots(t.Context(), map[string]string{})
	require.NoError(t, err)
	require.ElementsMatch(t, want, snapshotIDs(all))
}

func TestLifeOfABackup(t *testing.T) {
	t.Parallel()
	r, ctx := open(t, newConfig(t)), t.Context()
	dead, run, other := backupRun("shop", "1"), backupRun("shop", "2"), backupRun("blog", "3")
	requireParents := func(want ...SnapshotID) {
		parents, err := r.Parents(ctx, volume)
		require.NoError(t, err)
		require.Equal(t, want, snapshotIDs(parents))
	}
	requireParents()
	left := save(t, r, Snapshot{Source: volume, Run: dead}, nil)
	save(t, r, Snapshot{Source: volume, Run: run, Checkpoint: true}, nil)
	checkpoint := save(t, r, Snapshot{Source: volume, Run: run, Checkpoint: true}, nil)
	running := save(t, r, Snapshot{Source: Source{Kind: SourceVolume, Namespace: "shop", Name: "data"}, Run: other}, nil)
	requireParents(checkpoint, left)
	data := save(t, r, Snapshot{Source: volume, Run: run}, nil)
	requireParents(data)

	contents := save(t, r, Snapshot{Source: Source{Kind: SourceBackup}, Run: run}, files{"uid": []byte("2")})
	require.ErrorIs(t, r.PutBackup(ctx, recordOf(run, contents), []SnapshotID{"gone"}), ErrNotFound)
	require.ErrorContains(t, r.PutBackup(ctx, recordOf(run, contents), []SnapshotID{checkpoint}), "only a checkpoint")
	requireBackups(t, r)
	require.NoError(t, r.PutBackup(ctx, recordOf(run, contents), []SnapshotID{data}))
	require.ErrorIs(t, r.PutBackup(ctx, recordOf(dead, contents), nil), ErrNameTaken)
	requireBackups(t, r, "shop")
	require.NoError(t, r.DiscardRun(ctx, run))
	requireSnapshots(t, r, contents, data, running)

	require.NoError(t, r.DeleteBackup(ctx, "2"))
	require.ErrorIs(t, r.DeleteBackup(ctx, "2"), ErrNotFound)
	requireSnapshots(t, r, running)
	require.NoError(t, r.DiscardRun(ctx, other))
	requireSnapshots(t, r)
	require.NoError(t, tryBackUp(ctx, r, "shop", "4"))
}

func TestRestoreRecordIsRewritten(t *testing.T) {
	t.Parallel()
	config, ctx := newConfig(t), t.Context()
	r := open(t, config)
	var rec RestoreRecord
	rec.Restore.Name, rec.Restore.UID = "shop-1", "1"
	require.NoError(t, r.PutRestore(ctx, rec))
	rec.Contents = save(t, r, Snapshot{Source: Source{Kind: SourceRestore}, Run: Run{v1alpha1.RestoreKind, "1", "shop-1"}}, nil)
	rec.Restore.Status.Warnings = 2
	require.NoError(t, r.PutRestore(ctx, rec))
	rec.FormatVersion = FormatVersion
	all, err := r.Restores(ctx)
	require.NoError(t, err)
	require.Equal(t, []RestoreRecord{rec}, all)
	require.Len(t, blobFiles(t, config, "c"), 1)
	rec.Restore.UID = "2"
	require.ErrorIs(t, r.PutRestore(ctx, rec), ErrNameTaken)
	require.NoError(t, r.DeleteRestore(ctx, "1"))
	_, err = r.Restore(ctx, "shop-1")
	require.ErrorIs(t, err, ErrNotFound)
}

func TestNewerRecordHidesNoOther(t *testing.T) {
	t.Parallel()
	r, ctx := open(t, newConfig(t)), t.Context()
	require.NoError(t, tryBackUp(ctx, r, "old", "1"))
	newer := recordOf(backupRun("new", "2"), save(t, r, Snapshot{Source: volume, Run: backupRun("new", "2")}, nil))
	newer.FormatVersion = FormatVersion + 1
	require.NoError(t, r.PutBackup(ctx, newer, nil))

	_, err := r.Backup(ctx, "new")
	require.ErrorIs(t, err, ErrNewerFormat)
	require.ErrorContains(t, err, `backup "new"`)
	require.ErrorIs(t, r.DeleteBackup(ctx, "2"), ErrNewerFormat)
	require.NoError(t, r.DiscardRun(ctx, backupRun("new", "2")))
	requireHolds(t, r, newer.Contents, nil)
	all, err := r.Backups(ctx)
	require.NoError(t, err)
	require.Len(t, all, 2)
	require.NoError(t, all[0].Err)
	require.Equal(t, "new", all[1].Backup.Name)
	require.ErrorIs(t, all[1].Err, ErrNewerFormat)
}

func TestOneClientWinsAName(t *testing.T) {
	t.Parallel()
	config := newConfig(t)
	clients := []*Repository{open(t, config), open(t, config), open(t, config)}
	var names []string
	for round := range 5 {
		name := fmt.Sprint("backup-", round)
		names = append(names, name)
		records, errs := make([]BackupRecord, len(clients)), make([]error, len(clients))
		for i, r := range clients {
			run := backupRun(name, fmt.Sprint(name, "-", i))
			records[i] = recordOf(run, save(t, r, Snapshot{Source: volume, Run: run}, files{"uid": []byte(run.UID)}))
		}
		var racing sync.WaitGroup
		for i, r := range clients {
			racing.Go(func() { errs[i] = r.PutBackup(t.Context(), records[i], nil) })
		}
		racing.Wait()
		winner, err := clients[0].Backup(t.Context(), name)
		require.NoError(t, err)
		for i, err := range errs {
			if records[i].Backup.UID == winner.Backup.UID {
				require.NoError(t, err)
			} else {
				require.ErrorIs(t, err, ErrNameTaken)
			}
		}
	}
	requireBackups(t, clients[0], names...)
}

func TestEitherCopyOfARecordIsEnough(t *testing.T) {
	t.Parallel()
	config, ctx := newConfig(t), t.Context()
	r := open(t, config)
	var names []string
	var group errgroup.Group
	for i := range 8 {
		name := fmt.Sprint("backup-", i)
		names = append(names, name)
		group.Go(func() error { return tryBackUp(ctx, r, name, name+"-uid") })
	}
	require.NoError(t, group.Wait())
	require.NoError(t, r.manifests.merge(ctx))
	pieces := r.indexes.view().Pieces()
	require.Len(t, pieces, 1)

	record := blobFiles(t, config, "c")[0]
	flipBit(t, record, 30)
	requireBackups(t, open(t, config), names...)
	flipBit(t, record, 30)

	require.NoError(t, r.store.Delete(ctx, string(pieces[0].PackBlobID)))
	r = open(t, config)
	requireBackups(t, r, names...)
	require.NoError(t, tryBackUp(ctx, r, "later", "later"))
	require.ErrorIs(t, tryBackUp(ctx, r, names[0], "rival"), ErrNameTaken)
	info, err := r.Maintenance().Info(ctx)
	require.NoError(t, err)
	require.Len(t, info.Warnings, 1)

	flipBit(t, record, 30)
	damaged := 0
	for _, name := range names {
		if _, err := r.Backup(ctx, name); err != nil {
			require.ErrorIs(t, err, ErrCorrupt)
			require.NoError(t, r.DeleteBackup(ctx, name))
			damaged++
		}
	}
	require.Equal(t, 1, damaged)
	require.NoFileExists(t, record)
}

// From the nth write on the store is gone, as if the client had been killed.
func TestCrashAtEveryWrite(t *testing.T) {
	t.Parallel()
	config, ctx, crash := newConfig(t), t.Context(), errors.New("crash")
	r, spy := openSpied(t, config)
	observer := open(t, config)
	crashing := func(n int, do func() error) error {
		spy.reset(func(request string) error {
			if strings.HasPrefix(request, "put") || strings.HasPrefix(request, "delete") {
				n--
			}
			if n < 0 {
				return crash
			}
			return nil
		})
		defer spy.reset(nil)
		return do()
	}
	listed := func() bool {
		_, err := observer.Backup(ctx, "shop")
		if errors.Is(err, ErrNotFound) {
			return false
		}
		requireBackups(t, observer, "shop")
		return true
	}
	for n, err := 0, crash; err != nil; n++ {
		require.ErrorIs(t, err, crash)
		if listed() {
			require.NoError(t, observer.DeleteBackup(ctx, "shop"))
		}
		err = crashing(n, func() error { return tryBackUp(ctx, r, "shop", fmt.Sprint(n)) })
	}
	require.True(t, listed())
	for n := 0; listed(); n++ {
		if err := crashing(n, func() error { return r.DeleteBackup(ctx, "shop") }); err != nil {
			require.ErrorIs(t, err, crash)
		}
	}
	_, err := observer.Maintenance().Prune(ctx, PruneOptions{})
	require.NoError(t, err)
	require.NoError(t, observer.Refresh(ctx))
	requireSnapshots(t, observer)
}

func TestNothingIsReadableInTheStore(t *testing.T) {
	t.Parallel()
	const word = "platypus"
	config, ctx := newConfig(t), t.Context()
	config.Transfer.Compression = "none"
	r, run := open(t, config), backupRun(word, word)
	id := save(t, r, Snapshot{Source: Source{SourceVolume, word, word, word}, Run: run}, files{word: []byte(word)})
	require.NoError(t, r.PutBackup(ctx, recordOf(run, id), nil))
	_, err := newWriter(t, r).WriteBytes(ctx, []byte("this leaves a session marker"))
	require.NoError(t, err)
	require.Len(t, blobFiles(t, config, "s"), 1)
	stored := allBytes(t, config.Location.String())
	for _, secret := range []string{word, fmt.Sprintf("%x", word), config.Password, "hostname", "_log"} {
		require.False(t, bytes.Contains(stored, []byte(secret)), secret)
	}
}

func TestReadOnly(t *testing.T) {
	t.Parallel()
	config, ctx := newConfig(t), t.Context()
	require.NoError(t, tryBackUp(ctx, open(t, config), "shop", "1"))
	config.ReadOnly = true
	r, spy := openSpied(t, config)
	requireBackups(t, r, "shop")
	require.ErrorIs(t, tryBackUp(ctx, r, "blog", "2"), ErrReadOnly)
	require.ErrorIs(t, r.DeleteBackup(ctx, "1"), ErrReadOnly)
	require.NoError(t, r.Maintenance().QuickMaintenance(ctx))
	require.Zero(t, spy.count("put")+spy.count("delete"))
}

func TestAnnotatingKeepsTheRestOfARecord(t *testing.T) {
	t.Parallel()
	r, ctx := open(t, newConfig(t)), t.Context()
	require.NoError(t, tryBackUp(ctx, r, "shop", "1"))
	for _, value := range []string{"audit", ""} {
		require.NoError(t, r.AnnotateBackup(ctx, "1", "example.com/hold", value))
		b, err := r.Backup(ctx, "shop")
		require.NoError(t, err)
		require.Equal(t, value, b.Backup.Annotations["example.com/hold"])
		require.Len(t, b.Backup.Annotations, min(len(value), 1))
		requireBackups(t, r, "shop")
		require.Len(t, blobFiles(t, r.config, "c"), 1)
	}
	snapshots, err := r.RunSnapshots(ctx, backupRun("shop", "1"))
	require.NoError(t, err)
	require.Len(t, snapshots, 1)
	require.ErrorIs(t, r.AnnotateBackup(ctx, "2", "a", "b"), ErrNotFound)
}
