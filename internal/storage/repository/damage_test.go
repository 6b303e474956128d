package repository

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestADamagedChunkIsStoredAgainThroughTheRelay(t *testing.T) {
	config, contents := newConfig(t), files{"a": randomBytes(1, 1000)}
	host := open(t, config)
	first := save(t, host, Snapshot{Source: volume}, contents)
	flipBit(t, blobFiles(t, config, "p")[0], 500)

	near, far := net.Pipe()
	go func() { _ = host.ServeRelay(t.Context(), near) }()
	relayed := config
	relayed.Relay = far
	r := open(t, relayed)
	_, err := tryLoad(t.Context(), r, first)
	require.ErrorIs(t, err, ErrCorrupt)
	second := save(t, r, Snapshot{Source: volume}, contents)

	fresh := open(t, config)
	requireHolds(t, fresh, second, contents)
	requireHolds(t, fresh, first, contents)
}

func TestADirectoryIsNotTakenFromALostPack(t *testing.T) {
	config, contents := newConfig(t), files{"a": []byte("content")}
	w := newWriter(t, open(t, config))
	_, err := writeFiles(t.Context(), w, contents)
	require.NoError(t, err)
	require.NoError(t, w.Flush(t.Context()))
	require.NoError(t, os.Remove(blobFiles(t, config, "q")[0]))

	id := save(t, open(t, config), Snapshot{Source: volume}, contents)

	requireHolds(t, open(t, config), id, contents)
}

// fileOf returns the file of a blob in a directory repository.
func fileOf(t *testing.T, config Config, id string) (found string) {
	t.Helper()
	dir := config.Location.String()
	require.NoError(t, filepath.WalkDir(dir, func(path string, _ os.DirEntry, err error) error {
		if strings.ReplaceAll(strings.TrimPrefix(path, dir), "/", "") == id+".f" {
			found = path
		}
		return err
	}))
	require.NotEmpty(t, found)
	return found
}

func TestTheKeySurvivesDamageToOneCopy(t *testing.T) {
	config := newConfig(t)
	require.NoError(t, tryBackUp(t.Context(), open(t, config), "shop", "1"))
	for _, id := range []string{keyBlob.id, settingsBlob.id, keyBlob.copyID} {
		path := fileOf(t, config, id)
		sound, err := os.ReadFile(path)
		require.NoError(t, err)
		for _, damage := range []func(){
			func() { flipBit(t, path, len(sound)/2) },
			func() { require.NoError(t, os.Remove(path)) },
		} {
			damage()
			r := open(t, config)
			requireBackups(t, r, "shop")
			info, err := r.Maintenance().Info(t.Context())
			require.NoError(t, err)
			require.Len(t, info.Warnings, 1)
			require.Contains(t, info.Warnings[0], "blob "+id+" is")
			require.NoError(t, os.WriteFile(path, sound, 0o600))
		}
	}
}

func TestANameMeansTheWinnerOfItsRace(t *testing.T) {
	r := open(t, newConfig(t))
	loser := recordOf(backupRun("shop", "loser"), "dropped")
	sealed, err := r.sealRecord(backupRecords, newRecord(0, loser.Backup.ObjectMeta, []byte("{}"), loser.Contents))
	require.NoError(t, err)
	require.NoError(t, tryBackUp(t.Context(), r, "shop", "winner"))
	require.NoError(t, r.blobs.putAll(t.Context(), namedBlob{sealed.blob, sealed.sealed}))

	found, err := r.Backup(t.Context(), "shop")
	require.NoError(t, err)
	require.EqualValues(t, "winner", found.Backup.UID)
}

func TestALongHoleCanBeCancelled(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	f := newWriter(t, open(t, newConfig(t))).NewFile(ctx)
	defer f.Abort()
	require.NoError(t, f.WriteZeros(8<<20))
	cancel()
	require.ErrorIs(t, f.WriteZeros(1<<30), context.Canceled)
}
