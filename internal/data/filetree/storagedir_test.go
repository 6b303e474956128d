//go:build linux

package filetree

import (
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"cofferdam.dev/cofferdam/test/testenv"
)

// addSnapshots gives a tree a read-only directory, as a NAS does.
func (t tree) addSnapshots(path string) {
	t.Helper()
	needRoot(t.T)
	t.text(path+"/hourly.0/file", "old")
	if err := unix.Mount(t.at(path), t.at(path), "", unix.MS_BIND, ""); err != nil {
		testenv.Unavailable(t.T, "cannot mount: "+err.Error())
	}
	t.Cleanup(func() { t.must(unix.Unmount(t.at(path), 0)) })
	t.must(unix.Mount("", t.at(path), "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY, ""))
}

func TestAStorageSystemsOwnDirectoriesArePassedOver(t *testing.T) {
	f := newFixture(t)
	f.source.text("dir/file", "data")
	f.source.text("app/.snapshot/state", "the application's own")
	f.source.addSnapshots(".snapshot")
	f.source.addSnapshots("dir/.zfs")
	result := f.backup()
	require.Equal(t, []string{"app", "app/.snapshot", "app/.snapshot/state", "dir", "dir/file"}, f.paths(result))

	target := newTree(t)
	target.addSnapshots(".snapshot")
	require.NoError(t, CheckVacant(target.root, ""))
	f.restore(result, target, RestoreOptions{})
	f.restore(result, target, RestoreOptions{})
	_, err := Compare(t.Context(), f.repo, result.Snapshot, target.root, nil, nil)
	require.NoError(t, err)
	target.text("stray", "")
	f.restore(result, target, RestoreOptions{Overwrite: true})
	require.NoFileExists(t, target.at("stray"))
	require.Equal(t, "old", target.read(".snapshot/hourly.0/file"))
}

func TestABackupThatHoldsSuchADirectoryIsRestoredAroundIt(t *testing.T) {
	f := newFixture(t)
	f.source.text(".snapshot/daily.0/file", "old")
	f.source.text("file", "data")
	saved, target := f.backup(), newTree(t)
	target.addSnapshots(".snapshot")
	result, err := Restore(t.Context(), f.repo, saved.Snapshot, target.root, RestoreOptions{})
	require.NoError(t, err)
	require.Equal(t, "data", target.read("file"))
	require.Equal(t, []Problem{{Path: ".snapshot", Message: errStorageDirectory.Error()}}, result.Problems)
	_, err = os.Stat(target.at(".snapshot/daily.0"))
	require.ErrorIs(t, err, os.ErrNotExist)
}

func TestPermissionsDoNotMakeADirectoryTheStorageSystems(t *testing.T) {
	needRoot(t)
	f := newFixture(t)
	s := f.source
	s.text(".snapshots/state", "another user's")
	s.text(".ckpt/model", "write-protected")
	s.must(os.Chmod(s.at(".ckpt"), 0o555))
	s.must(os.Chown(s.root, nobody, nobody))
	var result Result
	f.asNobody(func() {
		// access(2) goes by the real user.
		s.must(syscall.Setresuid(nobody, -1, -1))
		defer func() { s.must(syscall.Setresuid(0, -1, -1)) }()
		result = f.backup()
	})
	require.Equal(t, []string{".ckpt", ".ckpt/model", ".snapshots", ".snapshots/state"}, f.paths(result))
}
