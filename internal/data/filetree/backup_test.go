//go:build linux

package filetree

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/data/filetree/fsat"
	"cofferdam.dev/cofferdam/internal/storage/repository/repositorytest"
)

// backupNoting also returns the paths of the files that were read.
func (f *fixture) backupNoting() (result Result, read []string) {
	f.Helper()
	var mu sync.Mutex
	result, err := f.backUpWith(BackupOptions{}, disturbance{afterRead: func(path string) {
		mu.Lock()
		defer mu.Unlock()
		read = append(read, path)
	}})
	require.NoError(f, err)
	slices.Sort(read)
	return result, read
}

func TestOnlyChangedFilesAreRead(t *testing.T) {
	f := newFixture(t)
	s := f.source
	for _, path := range []string{"a/same", "a/rewritten", "a.b", "z"} {
		s.text(path, "old")
		s.touch(path, 1000, 0)
	}
	s.write("big", noise(1, 6<<20))
	s.setXattr("a/same", "user.kept", []byte("1"))
	settle()
	f.backup()

	s.text("a/rewritten", "new")
	s.touch("a/rewritten", 1000, 0)
	s.must(os.Chmod(s.at("big"), 0o600))
	result, read := f.backupNoting()

	require.Equal(t, []string{"a/rewritten", "big"}, read)
	require.Less(t, result.MovedBytes, int64(100<<10), "a new ctime costs no upload")
	target := newTree(t)
	f.restore(result, target, RestoreOptions{})
	require.Equal(t, s.state(), target.state())
}

func TestRecentChangeTimesAreNotTrusted(t *testing.T) {
	now := time.Unix(1000, 500_000_000)
	require.False(t, settled(fsat.Time{Sec: 1000, Nsec: 495_000_000}, now), "within one tick")
	require.False(t, settled(fsat.Time{Sec: 999}, now), "a file system that counts seconds")
	require.False(t, settled(fsat.Time{Sec: 2000, Nsec: 1}, now), "a server whose clock is ahead")
	require.True(t, settled(fsat.Time{Sec: 1000, Nsec: 1}, now))
}

func TestAChangingFileIsReadAgainOrReported(t *testing.T) {
	f := newFixture(t)
	f.source.text("once", "1")
	f.source.text("always", "1")
	var once sync.Once
	result, err := f.backUpWith(BackupOptions{}, disturbance{afterRead: func(path string) {
		if path == "always" {
			f.source.text(path, "1"+strconv.Itoa(len(f.source.read(path)))+f.source.read(path))
		} else {
			once.Do(func() { f.source.text(path, "22") })
		}
	}})

	require.NoError(t, err)
	require.Equal(t, []Problem{{Path: "always", Message: errChanged.Error()}}, result.Problems)
	target := newTree(t)
	f.restore(result, target, RestoreOptions{})
	require.Equal(t, "22", target.read("once"))
}

func TestAFileThatVanishesIsReported(t *testing.T) {
	f := newFixture(t)
	s := f.source
	for _, path := range []string{"gone", "kept", "link1"} {
		s.text(path, path)
	}
	s.must(os.Link(s.at("link1"), s.at("link2")))
	result, err := f.backUpWith(BackupOptions{CutAt: time.Now()}, disturbance{beforeOpen: func(path string) { // takes one pass
		if path == "gone" || path == "link1" {
			s.must(os.Remove(s.at(path)))
		}
	}})

	require.NoError(t, err)
	require.Equal(t, []int{0, 2}, []int{result.Lost, result.Warnings})
	require.Equal(t, []string{"kept", "link2"}, f.paths(result))
}

func TestBackupStaysInsideWhenADirectoryBecomesASymlink(t *testing.T) {
	for _, moment := range []string{"dir", "dir/a", "dir/sub"} {
		t.Run(moment, func(t *testing.T) {
			f, outside := newFixture(t), newTree(t)
			for _, path := range []string{"a", "sub/b", "z"} {
				f.source.text("dir/"+path, "inside")
				outside.text(path, "secret")
			}
			result, err := f.backUpWith(BackupOptions{}, whileWalking(moment, func() {
				f.source.must(os.Rename(f.source.at("dir"), f.source.at("moved")))
				f.source.must(os.Symlink(outside.root, f.source.at("dir")))
			}))
			require.NoError(t, err)
			target := newTree(t)
			f.restore(result, target, RestoreOptions{})
			// The first pass may have finished with the directory, under its old name.
			dir := "dir"
			if slices.Contains(f.paths(result), "moved") {
				dir = "moved"
			}
			for _, path := range []string{"a", "sub/b", "z"} {
				require.Equal(t, "inside", target.read(dir+"/"+path))
			}
		})
	}
}

func TestAnInterruptedBackupResumesFromItsCheckpoint(t *testing.T) {
	f := newFixture(t)
	for i := range 20 {
		f.source.write(fmt.Sprintf("a/%02d", i), noise(uint64(i), 100<<10))
	}
	f.source.text("b/stall", "")
	f.source.write("c", noise(99, 6<<20))
	settle()

	ctx, kill := context.WithCancel(t.Context())
	defer kill()
	_, err := backUp(ctx, f.repo, BackupOptions{Source: testSource, Run: testRun}, disturbance{
		firstCheckpoint: 20 * time.Millisecond,
		beforeOpen: func(path string) {
			for deadline := time.Now().Add(time.Minute); path == "b/stall" && ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
				parents, err := f.repo.Parents(ctx, testSource)
				if err != nil || time.Now().After(deadline) || len(parents) > 0 && parents[0].Root.Size > 20*100<<10+6<<20 {
					kill()
				}
			}
		},
	}.of(f.source))
	require.ErrorIs(t, err, context.Canceled)

	f.repo = repositorytest.Open(t, f.config)
	parents, err := f.repo.Parents(t.Context(), testSource)
	require.NoError(t, err)
	_, err = Restore(t.Context(), f.repo, parents[0].ID, t.TempDir(), RestoreOptions{})
	require.ErrorContains(t, err, "checkpoint")

	result, read := f.backupNoting()
	require.Equal(t, []string{"b/stall", "c"}, read)
	require.Less(t, result.MovedBytes, int64(100<<10))
	target := newTree(t)
	f.restore(result, target, RestoreOptions{})
	require.Equal(t, f.source.state(), target.state())
}

func TestBeforeSaveCanRefuseTheSnapshot(t *testing.T) {
	f := newFixture(t)
	refusal := errors.New("the pod is gone")
	_, err := f.tryBackup(BackupOptions{BeforeSave: func() error { return refusal }})
	require.ErrorIs(t, err, refusal)
	parents, err := f.repo.Parents(t.Context(), testSource)
	require.NoError(t, err)
	require.Empty(t, parents)
}

func TestProgressHasATotalBeforeTheEnd(t *testing.T) {
	f := newFixture(t)
	f.source.text("a", "123")
	f.source.text("d/b", "4567")
	f.source.must(os.Link(f.source.at("a"), f.source.at("c")))
	var done, total atomic.Int64
	note := func(d, t int64) { done.Store(d); total.Store(t) }
	var early int64
	result, err := f.backUpWith(BackupOptions{Progress: note}, disturbance{beforeOpen: func(path string) {
		for deadline := time.Now().Add(time.Minute); path == "d" && early == 0 && time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
			early = total.Load()
		}
	}})
	require.NoError(t, err)
	require.Equal(t, []int64{7, 7, 7}, []int64{early, done.Load(), total.Load()})

	f.restore(result, newTree(t), RestoreOptions{Paths: []string{"d"}, Progress: note})
	require.Equal(t, []int64{4, 4}, []int64{done.Load(), total.Load()})
}

func TestBackupRefusesWhatIsNotAVolume(t *testing.T) {
	f := newFixture(t)
	f.source.text("file", "")
	f.source.must(unix.Mkfifo(f.source.at("fifo"), 0o600))
	for _, name := range []string{"file", "fifo", "missing"} {
		_, err := Backup(t.Context(), f.repo, f.source.at(name), BackupOptions{Source: testSource})
		require.True(t, badinput.Is(err), "%s: %v", name, err)
		require.ErrorContains(t, err, name)
	}
}

func TestLossesAreListedFirstAndFailTheVolume(t *testing.T) {
	var p problems
	for range 1000 {
		p.warn("w", errChanged)
	}
	p.lose("bad\xff\x1b", os.ErrPermission)
	var result Result
	p.fill(&result)
	volume := v1alpha1.VolumeResult{Outcome: v1alpha1.OutcomeCaptured}
	result.Fill(&volume)

	require.Equal(t, v1alpha1.OutcomeFailed, volume.Outcome)
	require.Equal(t, v1alpha1.ReasonIncomplete, volume.Reason)
	require.Equal(t, "1 file is incomplete: \"bad\uFFFDFF\\x1b\": permission denied", volume.Message)
	require.Len(t, volume.Warnings, maxListed+2)
	require.Equal(t, "and 950 more", volume.Warnings[maxListed+1])
}
