//go:build linux

package filetree

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/data/filetree/fsat"
	"cofferdam.dev/cofferdam/internal/data/filetree/sidecar"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

func TestRestoreDestroysNothingUnasked(t *testing.T) {
	f := newFixture(t)
	f.source.text("d/file", "content")
	f.source.touch("d/file", 5, 0)
	f.source.touch("d", 5, 0)
	result := f.backup()

	changes := map[string]func(tree){
		"extra file":   func(to tree) { to.text("zzz", "") },
		"missing file": func(to tree) { to.must(os.Remove(to.at("d/file"))); to.touch("d", 5, 0) },
		"content":      func(to tree) { to.text("d/file", "CONTENT"); to.touch("d/file", 5, 0) },
		"mode":         func(to tree) { to.must(os.Chmod(to.at("d/file"), 0o600)) },
		"symlink":      func(to tree) { to.must(os.RemoveAll(to.at("d"))); to.must(os.Symlink(".", to.at("d"))) },
	}
	for name, change := range changes {
		target := newTree(t)
		f.restore(result, target, RestoreOptions{})
		require.Zero(t, f.restore(result, target, RestoreOptions{}).MovedBytes, "an equal target is accepted")
		change(target)
		before := target.state()

		_, err := Restore(t.Context(), f.repo, result.Snapshot, target.root, RestoreOptions{})
		require.ErrorIs(t, err, ErrNotEmpty, name)
		require.Equal(t, before, target.state(), name)

		f.restore(result, target, RestoreOptions{Overwrite: true})
		require.Equal(t, f.source.state(), target.state(), name)
	}
}

func TestLostAndFoundIsNeitherInTheWayNorRemoved(t *testing.T) {
	f, target := newFixture(t), newTree(t)
	f.source.text("file", "")
	target.text("lost+found/#1", "orphan")
	result := f.backup()
	for _, overwrite := range []bool{false, false, true} {
		f.restore(result, target, RestoreOptions{Overwrite: overwrite})
		require.Equal(t, "orphan", target.read("lost+found/#1"))
	}
}

func TestAnInterruptedRestoreResumes(t *testing.T) {
	f, target := newFixture(t), newMount(t, "tmpfs", "mode=755")
	other := f.backup()
	for i := range 20 {
		f.source.write(fmt.Sprintf("d/%02d", i), noise(uint64(i), 1000))
	}
	f.source.must(os.Link(f.source.at("d/00"), f.source.at("link")))
	result := f.backup()

	ctx, kill := context.WithCancel(t.Context())
	defer kill()
	stop := target.onOpen(func(path string) {
		if path == target.at("d/10") {
			kill()
		}
	})
	_, err := Restore(ctx, f.repo, result.Snapshot, target.root, RestoreOptions{})
	stop()
	require.ErrorIs(t, err, context.Canceled)
	_, err = Restore(t.Context(), f.repo, other.Snapshot, target.root, RestoreOptions{})
	require.ErrorIs(t, err, ErrNotEmpty, "only the same restore may resume")

	target.text("d/theirs", "written since")
	resumed, err := Restore(t.Context(), f.repo, result.Snapshot, target.root, RestoreOptions{})
	require.NoError(t, err)
	require.Equal(t, []Problem{{Path: "d/theirs", Message: "is not in the backup, and was left"}}, resumed.Problems)
	require.Less(t, resumed.MovedBytes, resumed.Bytes)
	target.must(os.Remove(target.at("d/theirs")))
	target.touch("d", f.source.stat("d").Mtim.Sec, f.source.stat("d").Mtim.Nsec)
	require.Equal(t, f.source.state(), target.state())
}

func TestOverwriteWritesOnlyWhatDiffers(t *testing.T) {
	f := newFixture(t)
	f.source.write("big", noise(1, 24<<20))
	f.source.must(os.Truncate(f.source.at("big"), 64<<20))
	f.source.text("same", "same")
	result, target := f.roundTrip()
	same := target.stat("same")

	target.writeAt("big", 10<<20, []byte("changed"))
	target.writeAt("big", 50<<20, []byte("in a hole"))
	target.writeAt("big", 70<<20, []byte("past the end"))
	target.setXattr("big", "user.stray", nil)
	target.text("extra/file", "")
	restored := f.restore(result, target, RestoreOptions{Overwrite: true})

	require.Equal(t, f.source.state(), target.state())
	require.LessOrEqual(t, restored.MovedBytes, int64(4<<20))
	require.Equal(t, same.Ctim, target.stat("same").Ctim)
}

func TestOverwriteDoesNotWriteThroughLinks(t *testing.T) {
	f, target, outside := newFixture(t), newTree(t), newTree(t)
	for _, path := range []string{"dir/file", "hard", "soft"} {
		f.source.text(path, "from the backup")
	}
	outside.text("file", "outside")
	target.must(os.Symlink(outside.root, target.at("dir")))
	target.must(os.Symlink(outside.root, target.at("extra")))
	target.must(os.Symlink(outside.at("file"), target.at("soft")))
	target.must(os.Link(outside.at("file"), target.at("hard")))
	before := outside.state()

	f.restore(f.backup(), target, RestoreOptions{Overwrite: true})

	require.Equal(t, f.source.state(), target.state())
	require.Equal(t, before, outside.state())
}

func TestRestoreStaysInsideWhenADirectoryBecomesASymlink(t *testing.T) {
	f := newFixture(t)
	f.source.text("dir/a", "inside")
	f.source.text("dir/sub/b", "inside")
	f.source.must(unix.Mkfifo(f.source.at("dir/fifo"), 0o777))
	f.source.must(os.Link(f.source.at("dir/a"), f.source.at("link")))
	result := f.backup()
	copies := 0
	for moment := 1; ; moment++ {
		target, outside := newMount(t, "tmpfs", "mode=755"), newTree(t)
		outside.text("a", "secret")
		before := outside.state()

		opens, swapped := 0, false
		stop := target.onOpen(func(string) {
			if opens++; opens >= moment && !swapped && os.Rename(target.at("dir"), target.at("moved")) == nil {
				swapped = os.Symlink(outside.root, target.at("dir")) == nil
			}
		})
		restored, err := Restore(t.Context(), f.repo, result.Snapshot, target.root, RestoreOptions{})
		if stop(); !swapped {
			break
		}
		require.NoError(t, err)
		require.Equal(t, before, outside.state(), moment)
		require.Equal(t, "inside", target.read("link"), moment)
		copies += restored.Lost
	}
	require.Positive(t, copies, "the hard link became a copy")
}

func TestPaths(t *testing.T) {
	f, target := newFixture(t), newTree(t)
	for _, path := range []string{"a/first", "b/c/one", "b/c/two", "b/c.txt", "b/other"} {
		f.source.text(path, path)
	}
	f.source.must(os.Link(f.source.at("a/first"), f.source.at("b/c/x")))
	f.source.must(os.Link(f.source.at("a/first"), f.source.at("b/c/y")))
	result := f.backup()
	target.text("b/mine", "mine")
	target.must(os.Chmod(target.at("b"), 0o711))

	restored := f.restore(result, target, RestoreOptions{Paths: []string{"/b/c/", "b//c/one"}})
	require.EqualValues(t, 4, restored.Files)
	require.Equal(t, "a/first", target.read("b/c/y"))
	require.Equal(t, target.stat("b/c/x").Ino, target.stat("b/c/y").Ino)
	require.EqualValues(t, 0o711, target.stat("b").Mode&0o777, "a directory on the way keeps its mode")
	require.NoFileExists(t, target.at("b/c.txt"))
	require.NoDirExists(t, target.at("a"))

	f.restore(result, target, RestoreOptions{Paths: []string{"b/c", "a/first"}})
	require.Equal(t, f.source.stat("a").Mode, target.stat("a").Mode, "one that is made gets the backup's")

	target.text("b/c/extra", "")
	f.restore(result, target, RestoreOptions{Paths: []string{"b/c"}, Overwrite: true})
	require.NoFileExists(t, target.at("b/c/extra"))
	require.Equal(t, "mine", target.read("b/mine"))

	for _, path := range []string{"nope", "b/c/nope", "b/other/below", "../b", ""} {
		_, err := Restore(t.Context(), f.repo, result.Snapshot, target.at("new"), RestoreOptions{Paths: []string{"b/c", path}})
		require.True(t, badinput.Is(err), "%q: %v", path, err)
		require.NoDirExists(t, target.at("new"))
	}
	require.ErrorIs(t, List(t.Context(), f.repo, result.Snapshot, []string{"nope"}, nil), ErrNoSuchPath)
}

func TestADefaultACLOnTheTargetIsNotInherited(t *testing.T) {
	f, target := newFixture(t), newTree(t)
	f.source.text("d/file", "")
	f.source.must(unix.Mkfifo(f.source.at("d/fifo"), 0o600))
	target.setXattr("", defaultACL, acl(9))
	f.restore(f.backup(), target, RestoreOptions{})
	require.Equal(t, f.source.state(), target.state())
}

// badChown stands for a file system that refuses chown, or pretends.
type badChown struct {
	fsat.Node
	err error
}

func (n badChown) Chown(uint32, uint32) error { return n.err }

func TestAnOwnerThatDoesNotStickIsLost(t *testing.T) {
	needRoot(t)
	record := sidecar.Record{Path: "program", Type: sidecar.Regular, Mode: 0o6755, UID: 1000, GID: 1000}
	for word, failure := range map[string]error{"refused": unix.EPERM, "ignored": nil} {
		target := newTree(t)
		target.text("program", "content")
		root, err := fsat.OpenRoot(target.root)
		require.NoError(t, err)
		var r restore
		r.applyMetadata(badChown{root.At("program"), failure}, &record, false)
		root.Release()
		var restored Result
		r.problems.fill(&restored)
		require.Equal(t, 1, restored.Lost)
		require.Equal(t, "program", restored.Problems[0].Path)
		require.Contains(t, restored.Problems[0].Message, word)
		require.Equal(t, "content", target.read("program"))
		require.EqualValues(t, 0o755, target.stat("program").Mode&0o7777, "it must not be setuid root")
	}
}

func TestAttributesThatTheTargetCannotHoldAreLost(t *testing.T) {
	f, target := newFixture(t), newMount(t, "ramfs", "")
	f.source.text("file", "content")
	f.source.setXattr("file", "user.note", []byte("x"))
	restored, err := Restore(t.Context(), f.repo, f.backup().Snapshot, target.root, RestoreOptions{})
	require.NoError(t, err)
	require.Equal(t, 1, restored.Lost)
	require.Contains(t, restored.Problems[0].Message, "user.note")
}

func TestARestoreNeedsNoDiskButItsTarget(t *testing.T) {
	f := newFixture(t)
	f.source.write("big", noise(1, 16<<20))
	result := f.backup()
	target, tooSmall, node := newMount(t, "tmpfs", "size=17m"), newMount(t, "tmpfs", "size=8m"), newMount(t, "tmpfs", "size=4k")
	for _, name := range []string{"TMPDIR", "HOME", "XDG_CACHE_HOME"} {
		t.Setenv(name, node.root)
	}
	before := node.state()

	f.restore(result, target, RestoreOptions{})
	require.Equal(t, f.source.state(), target.state())
	require.Equal(t, before, node.state())

	_, err := Restore(t.Context(), f.repo, result.Snapshot, tooSmall.root, RestoreOptions{})
	require.ErrorIs(t, err, unix.ENOSPC)
	require.NoFileExists(t, tooSmall.at("big"), "half a file must not pass for a whole one")
}

// damagePack changes the one pack that is larger than size.
func (f *fixture) damagePack(size int, damage func(path string, data []byte) error) {
	f.Helper()
	require.NoError(f, filepath.WalkDir(f.config.Location.String(), func(path string, _ fs.DirEntry, err error) error {
		if data, _ := os.ReadFile(path); len(data) > size {
			return damage(path, data)
		}
		return err
	}))
}

func TestDamageCostsOnlyTheFilesItTouches(t *testing.T) {
	damages := map[string]func(string, []byte) error{
		"a flipped bit": func(path string, data []byte) error {
			data[len(data)/2] ^= 1
			return os.WriteFile(path, data, 0o600)
		},
		"a short pack":   func(path string, _ []byte) error { return os.Truncate(path, 1<<20) },
		"a missing pack": func(path string, _ []byte) error { return os.Remove(path) },
	}
	for name, damage := range damages {
		t.Run(name, func(t *testing.T) {
			f, target := newFixture(t), newTree(t)
			f.source.write("big", noise(1, 8<<20))
			f.source.must(os.Link(f.source.at("big"), f.source.at("link")))
			f.backup()
			f.source.text("a", "sound")
			f.source.text("z", "sound too")
			result := f.backup()
			f.damagePack(4<<20, damage)

			restored, err := Restore(t.Context(), f.repo, result.Snapshot, target.root, RestoreOptions{})

			require.ErrorIs(t, err, repository.ErrCorrupt)
			require.Equal(t, "big", restored.Problems[0].Path)
			require.Equal(t, "link", restored.Problems[1].Path)
			require.NoFileExists(t, target.at("big"))
			require.NoFileExists(t, target.at("link"))
			require.Equal(t, []string{"sound", "sound too"}, []string{target.read("a"), target.read("z")})
		})
	}
}
