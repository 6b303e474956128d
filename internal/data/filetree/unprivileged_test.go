//go:build linux

package filetree

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// asNobody runs do without root's powers. They belong to the process, so no test may run in parallel.
func (f *fixture) asNobody(do func()) {
	f.Helper()
	repo := f.config.Location.String()
	require.NoError(f, os.Chmod(filepath.Dir(repo), 0o755))
	require.NoError(f, filepath.WalkDir(repo, func(path string, _ os.DirEntry, _ error) error { return os.Chown(path, nobody, nobody) }))
	require.NoError(f, syscall.Seteuid(nobody))
	defer func() { require.NoError(f, syscall.Seteuid(0)) }()
	do()
}

func TestAUserCanExtractOthersFiles(t *testing.T) {
	needRoot(t)
	f := newFixture(t)
	s := f.source
	s.text("locked/program", "content")
	s.setXattr("locked/program", "user.note", []byte("x"))
	s.must(unix.Chmod(s.at("locked/program"), 0o4555))
	s.must(unix.Chmod(s.at("locked"), 0o555))
	s.must(unix.Mknod(s.at("device"), unix.S_IFCHR|0o600, int(unix.Mkdev(240, 0))))
	result := f.backup()
	strict, lenient := newTree(t), newTree(t)
	strict.must(os.Chown(strict.root, nobody, nobody))
	lenient.must(os.Chown(lenient.root, nobody, nobody))

	f.asNobody(func() {
		restored, err := Restore(t.Context(), f.repo, result.Snapshot, strict.root, RestoreOptions{})
		require.NoError(t, err)
		require.Equal(t, 4, restored.Lost, "%v", restored.Problems)

		for _, overwrite := range []bool{false, true} {
			restored, err = Restore(t.Context(), f.repo, result.Snapshot, lenient.root, RestoreOptions{SkipOwners: true, Overwrite: overwrite})
			require.NoError(t, err)
			require.Equal(t, []Problem{{Path: "device", Message: "was left out: mknod: operation not permitted"}}, restored.Problems)
		}
	})

	require.Equal(t, "content", lenient.read("locked/program"))
	require.Equal(t, []string{"user.note=x"}, lenient.xattrs(lenient.at("locked/program")))
	require.EqualValues(t, 0o555, lenient.stat("locked/program").Mode&0o7777)
	require.EqualValues(t, 0o555, lenient.stat("locked").Mode&0o7777)
}

func TestUnreadableFilesAreLostAndNeverOverwritten(t *testing.T) {
	needRoot(t)
	f := newFixture(t)
	s := f.source
	for _, path := range []string{"closed/file", "open", "secret"} {
		s.text(path, path)
	}
	s.must(os.Chmod(s.at("closed"), 0o700))
	s.must(os.Chmod(s.at("secret"), 0o600))
	var result Result
	f.asNobody(func() {
		var err error
		result, err = f.tryBackup(BackupOptions{})
		require.NoError(t, err)
	})
	require.ElementsMatch(t, []Problem{
		{Path: "closed", Message: "open: permission denied", Lost: true},
		{Path: "secret", Message: "open: permission denied", Lost: true},
	}, result.Problems)

	before := s.state()
	restored, err := Restore(t.Context(), f.repo, result.Snapshot, s.root, RestoreOptions{Overwrite: true})
	require.NoError(t, err)
	require.Equal(t, 2, restored.Lost)
	require.Equal(t, before, s.state())
}
