//go:build linux

package filetree

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/storage/repository"
	"cofferdam.dev/cofferdam/internal/storage/repository/repositorytest"
	"cofferdam.dev/cofferdam/test/testenv"
)

var (
	testSource = repository.Source{Kind: repository.SourceFiles, Name: "test"}
	testRun    = repository.Run{Kind: v1alpha1.BackupKind, UID: "1", Name: "test"}
)

// fixture is a repository and a directory to back up.
type fixture struct {
	*testing.T
	config repository.Config
	repo   *repository.Repository
	source tree
}

func newFixture(t *testing.T) *fixture {
	t.Helper()
	config := repositorytest.NewConfig(t)
	return &fixture{T: t, config: config, repo: repositorytest.Open(t, config), source: newTree(t)}
}

func (f *fixture) tryBackup(options BackupOptions) (Result, error) {
	options.Source, options.Run = testSource, testRun
	return Backup(f.Context(), f.repo, f.source.root, options)
}

// backup expects no problems.
func (f *fixture) backup() Result {
	f.Helper()
	result, err := f.tryBackup(BackupOptions{})
	require.NoError(f, err)
	require.Empty(f, result.Problems)
	return result
}

// restore expects no problems.
func (f *fixture) restore(of Result, to tree, options RestoreOptions) Result {
	f.Helper()
	result, err := Restore(f.Context(), f.repo, of.Snapshot, to.root, options)
	require.NoError(f, err)
	require.Empty(f, result.Problems)
	return result
}

// roundTrip backs the source up, restores it, and compares the two.
func (f *fixture) roundTrip() (Result, tree) {
	f.Helper()
	result, target := f.backup(), newTree(f.T)
	f.restore(result, target, RestoreOptions{})
	require.Equal(f, f.source.state(), target.state())
	return result, target
}

func (f *fixture) paths(of Result, paths ...string) (listed []string) {
	f.Helper()
	require.NoError(f, List(f.Context(), f.repo, of.Snapshot, paths, func(file File) error {
		listed = append(listed, file.Path)
		return nil
	}))
	return listed
}

// tree makes and describes files by plain paths, sharing no code with the package.
type tree struct {
	*testing.T
	root string
}

func newTree(t *testing.T) tree {
	t.Helper()
	root := t.TempDir()
	t.Cleanup(func() {
		_ = filepath.WalkDir(root, func(path string, d fs.DirEntry, err error) error {
			if err == nil && d.IsDir() {
				_ = os.Chmod(path, 0o700) // TempDir reports what then cannot be removed.
			}
			return nil
		})
	})
	return tree{t, root}
}

func (t tree) at(path string) string { return filepath.Join(t.root, path) }

func (t tree) must(err error) {
	t.Helper()
	require.NoError(t, err)
}

func (t tree) write(path string, data []byte) {
	t.Helper()
	t.must(os.MkdirAll(filepath.Dir(t.at(path)), 0o755))
	t.must(os.WriteFile(t.at(path), data, 0o644))
}

func (t tree) text(path, text string) {
	t.Helper()
	t.write(path, []byte(text))
}

func (t tree) writeAt(path string, offset int64, data []byte) {
	t.Helper()
	f, err := os.OpenFile(t.at(path), os.O_WRONLY|os.O_CREATE, 0o644)
	t.must(err)
	_, err = f.WriteAt(data, offset)
	t.must(errors.Join(err, f.Close()))
}

func (t tree) read(path string) string {
	t.Helper()
	data, err := os.ReadFile(t.at(path))
	t.must(err)
	return string(data)
}

func (t tree) stat(path string) (stat unix.Stat_t) {
	t.Helper()
	t.must(unix.Lstat(t.at(path), &stat))
	return stat
}

func (t tree) touch(path string, sec, nsec int64) {
	t.Helper()
	times := []unix.Timespec{{Nsec: unix.UTIME_OMIT}, {Sec: sec, Nsec: nsec}}
	t.must(unix.UtimesNanoAt(unix.AT_FDCWD, t.at(path), times, unix.AT_SYMLINK_NOFOLLOW))
}

func (t tree) setXattr(path, name string, value []byte) {
	t.Helper()
	t.must(unix.Lsetxattr(t.at(path), name, value, 0))
}

// state describes every name in the tree, a line each.
func (t tree) state() (lines []string) {
	t.Helper()
	firstName := map[uint64]string{}
	t.must(filepath.WalkDir(t.root, func(full string, _ fs.DirEntry, err error) error {
		t.must(err)
		path := strings.TrimPrefix(full, t.root)
		s := t.stat(path)
		if _, seen := firstName[s.Ino]; !seen {
			firstName[s.Ino] = path
		}
		line := fmt.Sprintf("%q mode=%o owner=%d:%d time=%v dev=%d inode=%q %q", path, s.Mode, s.Uid, s.Gid, s.Mtim, s.Rdev, firstName[s.Ino], t.xattrs(full))
		switch s.Mode & unix.S_IFMT {
		case unix.S_IFREG:
			line += fmt.Sprintf(" size=%d %s", s.Size, t.digest(full, s.Size))
		case unix.S_IFLNK:
			target, err := os.Readlink(full)
			t.must(err)
			line += fmt.Sprintf(" -> %q", target)
		}
		lines = append(lines, line)
		return nil
	}))
	return lines
}

func (t tree) xattrs(full string) (pairs []string) {
	buf := make([]byte, 8<<10)
	n, err := unix.Llistxattr(full, buf)
	t.must(err)
	for name := range strings.FieldsFuncSeq(string(buf[:n]), func(r rune) bool { return r == 0 }) {
		n, err := unix.Lgetxattr(full, name, buf)
		t.must(err)
		pairs = append(pairs, name+"="+string(buf[:n]))
	}
	slices.Sort(pairs)
	return pairs
}

// digest hashes the blocks that are not zero, with their offsets, so that it need not read holes.
func (t tree) digest(full string, size int64) string {
	f, err := os.Open(full)
	t.must(err)
	defer func() { t.must(f.Close()) }()
	sum, block := sha256.New(), make([]byte, 64<<10)
	for at := int64(0); at < size; at += int64(len(block)) {
		next, err := f.Seek(at, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			break
		}
		t.must(err)
		at = next - next%int64(len(block))
		n, err := f.ReadAt(block, at)
		if !errors.Is(err, io.EOF) {
			t.must(err)
		}
		if slices.ContainsFunc(block[:n], func(b byte) bool { return b != 0 }) {
			sum.Write(binary.AppendVarint(nil, at))
			sum.Write(block[:n])
		}
	}
	return fmt.Sprintf("%x", sum.Sum(nil)[:8])
}

func noise(seed uint64, n int) []byte {
	var key [32]byte
	binary.LittleEndian.PutUint64(key[:], seed)
	data := make([]byte, n)
	_, _ = rand.NewChaCha8(key).Read(data) // It never fails.
	return data
}

// acl gives a further user read access, in the form that Linux stores.
func acl(user uint32) []byte {
	const owner, namedUser, group, mask, other, nobody = 0x01, 0x02, 0x04, 0x10, 0x20, 1<<32 - 1
	data := binary.LittleEndian.AppendUint32(nil, 2)
	for _, e := range [][3]uint32{{owner, 7, nobody}, {namedUser, 4, user}, {group, 0, nobody}, {mask, 5, nobody}, {other, 0, nobody}} {
		data = binary.LittleEndian.AppendUint32(data, e[0]|e[1]<<16)
		data = binary.LittleEndian.AppendUint32(data, e[2])
	}
	return data
}

// settle waits until what was just written can be trusted to be unchanged.
func settle() { time.Sleep(80 * time.Millisecond) }

func isRoot() bool { return os.Geteuid() == 0 }

func needRoot(t *testing.T) {
	t.Helper()
	if !isRoot() {
		testenv.Unavailable(t, "needs root")
	}
}

// newMount returns a tree that is a file system of its own, in memory.
func newMount(t *testing.T, kind, options string) tree {
	t.Helper()
	needRoot(t)
	root := t.TempDir()
	if err := unix.Mount(kind, root, kind, 0, options); err != nil {
		testenv.Unavailable(t, "cannot mount "+kind+": "+err.Error())
	}
	t.Cleanup(func() { require.NoError(t, unix.Unmount(root, 0), "a descriptor was left open") })
	return tree{t, root}
}

// newQuickTree is for many files or many restores, which would wait long for a shared disk.
func newQuickTree(t *testing.T) tree {
	t.Helper()
	root := t.TempDir()
	if unix.Mount("tmpfs", root, "tmpfs", 0, "mode=755") != nil {
		return newTree(t)
	}
	t.Cleanup(func() { require.NoError(t, unix.Unmount(root, 0), "a descriptor was left open") })
	if unix.Setxattr(root, "user.probe", nil, 0) != nil || unix.Removexattr(root, "user.probe") != nil {
		return newTree(t)
	}
	return tree{t, root}
}
