//go:build linux

package filetree

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/test/testenv"
)

// whileWalking changes the tree once, as the walk is about to open a name.
func whileWalking(dir string, change func()) disturbance {
	change = sync.OnceFunc(change)
	return disturbance{beforeOpen: func(path string) {
		if path == dir {
			change()
		}
	}}
}

func TestWhatIsMovedDuringABackupIsInItOnce(t *testing.T) {
	for name, moves := range map[string][][2]string{
		"a directory, behind the walk":   {{"z/dir", "a/dir"}},
		"a directory, ahead of the walk": {{"a/dir0", "z/dir0"}},
		"a directory, renamed":           {{"z", "y"}},
		"a file":                         {{"z/file", "a/file"}},
		"a file, over another":           {{"z/file", "a/dir0/file"}},
		"into a new directory":           {{"z/dir", "b/new/dir"}},
		"into one that moves too":        {{"z/dir", "a/dir0/dir"}, {"a", "b"}},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			s := f.source
			for _, path := range []string{"a/dir0/file", "m/file", "z/dir/sub/file", "z/file"} {
				s.text(path, path)
			}
			settle()
			result, err := f.backUpWith(BackupOptions{}, whileWalking("m", func() {
				for _, move := range moves {
					s.must(os.MkdirAll(s.at(path.Dir(move[1])), 0o755))
					s.must(os.Rename(s.at(move[0]), s.at(move[1])))
				}
			}))
			require.NoError(t, err)
			target := newTree(t)
			f.restore(result, target, RestoreOptions{})
			// A pass that missed nothing may still have a directory's earlier time.
			isDirectory := func(line string) bool { return strings.Contains(line, " mode=40") }
			require.Equal(t, slices.DeleteFunc(s.state(), isDirectory), slices.DeleteFunc(target.state(), isDirectory))
			require.Empty(t, result.Problems)
		})
	}
}

func TestNoSeriesOfMovesLosesAFile(t *testing.T) {
	f := newFixture(t)
	for seed := range uint64(12) {
		random, s := rand.New(rand.NewPCG(seed, 0)), newTree(t)
		f.source = s
		var want []string
		homes := make([]int, 8)
		at := func(i int) string { return s.at(fmt.Sprintf("top%d/dir%d", homes[i], i)) }
		for i := range homes {
			homes[i], want = i, append(want, fmt.Sprint("file", i))
			s.text(fmt.Sprintf("top%d/dir%[1]d/file%[1]d", i), "data")
		}
		settle()
		var mu sync.Mutex
		moves := 5 + random.IntN(20)
		result, err := f.backUpWith(BackupOptions{}, disturbance{beforeOpen: func(string) {
			mu.Lock()
			defer mu.Unlock()
			if moves--; moves >= 0 {
				i := random.IntN(len(homes))
				from := at(i)
				homes[i] = (homes[i] + 1 + random.IntN(len(homes)-1)) % len(homes)
				s.must(os.Rename(from, at(i)))
			}
		}})
		require.NoError(t, err)
		var names []string
		for _, listed := range f.paths(result) {
			names = append(names, path.Base(listed))
		}
		require.Subset(t, names, want, "seed %d", seed)
		require.Zero(t, result.Lost, "seed %d", seed)
	}
}

// withoutBirthTimes gives the fixture a source that, like most NFS, does not say when a file was created.
func (f *fixture) withoutBirthTimes() {
	needRoot(f.T)
	if err := unix.Mount("ramfs", f.source.root, "ramfs", 0, ""); err != nil {
		testenv.Unavailable(f.T, "cannot mount: "+err.Error())
	}
	f.Cleanup(func() { f.source.must(unix.Unmount(f.source.root, unix.MNT_DETACH)) })
}

func onBothFileSystems(t *testing.T, test func(*testing.T, *fixture)) {
	t.Run("with birth times", func(t *testing.T) { test(t, newFixture(t)) })
	t.Run("without", func(t *testing.T) {
		f := newFixture(t)
		f.withoutBirthTimes()
		test(t, f)
	})
}

func (t tree) move(from, to string) { t.must(os.Rename(t.at(from), t.at(to))) }

func TestAFileThatIsWrittenAndThenMovedIsInTheBackup(t *testing.T) {
	onBothFileSystems(t, func(t *testing.T, f *fixture) {
		s := f.source
		for _, path := range []string{"a/current", "m/file", "z/log", "z/next"} {
			s.text(path, path)
		}
		s.must(os.Link(s.at("a/current"), s.at("m/link")))
		settle()
		result, err := f.backUpWith(BackupOptions{}, whileWalking("z", func() {
			settle()
			s.text("z/log", "grown")
			s.text("z/next", "next")
			s.move("z/log", "a/log")
			s.move("a/current", "a/previous")
			s.move("z/next", "a/current")
		}))
		require.NoError(t, err)
		require.Zero(t, result.Lost)
		target := newTree(t)
		f.restore(result, target, RestoreOptions{})
		for _, path := range []string{"a/log", "a/current", "a/previous", "m/link"} {
			require.Equal(t, s.read(path), target.read(path), path)
		}
	})
}

func TestADirectoryThatEvadesEveryPassIsInTheBackup(t *testing.T) {
	onBothFileSystems(t, func(t *testing.T, f *fixture) {
		s := f.source
		s.text("a/dir/sub/file", "data")
		s.must(os.Link(s.at("a/dir/sub/file"), s.at("a/dir/link")))
		s.must(os.Symlink("link", s.at("a/dir/symlink")))
		s.text("z/file", "data")
		settle()
		result, err := f.backUpWith(BackupOptions{}, disturbance{beforeOpen: func(path string) {
			if other, dodge := map[string]string{"a": "z", "z": "a"}[path]; dodge {
				s.move(path+"/dir", other+"/dir")
			}
		}})
		require.NoError(t, err)
		require.Empty(t, result.Problems)
		target := newTree(t)
		f.restore(result, target, RestoreOptions{})
		require.Equal(t, "data", target.read("a/dir/symlink"))
		require.Equal(t, target.stat("a/dir/link").Ino, target.stat("a/dir/sub/file").Ino)
	})
}

func TestAFileThatEvadesEveryReadIsReportedAsLost(t *testing.T) {
	onBothFileSystems(t, func(t *testing.T, f *fixture) {
		s := f.source
		s.text("dir/file", "data")
		settle()
		result, err := f.backUpWith(BackupOptions{}, disturbance{beforeOpen: func(path string) {
			if path != "dir" {
				s.move(path, path+"x")
			}
		}})
		require.NoError(t, err)
		require.Equal(t, 1, result.Lost)
		require.Contains(t, result.Problems[0].String(), "kept moving")
	})
}

func TestATreeThatNeverStopsMovingIsBackedUpWhole(t *testing.T) {
	for name, exclude := range map[string][]string{"all": nil, "excluding the source": {"incoming"}} {
		t.Run(name, func(t *testing.T) {
			onBothFileSystems(t, func(t *testing.T, f *fixture) {
				s := f.source
				var want []string
				for i := range 500 {
					want = append(want, fmt.Sprint("job", i))
					s.text("incoming/"+want[i], want[i])
				}
				s.text("done/first", "")
				s.text("elsewhere/file", "")
				settle()
				var mu sync.Mutex
				passes, moved := 0, 0
				result, err := f.backUpWith(BackupOptions{Exclude: exclude}, disturbance{beforeOpen: func(path string) {
					mu.Lock()
					defer mu.Unlock()
					if path == "elsewhere" {
						passes++
					}
					if (path == "elsewhere" || strings.HasPrefix(path, "done/")) && moved < len(want) {
						s.move("incoming/"+want[moved], "done/"+want[moved])
						moved++
					}
				}})
				require.NoError(t, err)
				require.Zero(t, result.Lost, "%v", result.Problems)
				require.LessOrEqual(t, passes, maxPasses)
				require.Less(t, moved, len(want), "the worker never stopped")
				var names []string
				for _, listed := range f.paths(result) {
					names = append(names, path.Base(listed))
				}
				if exclude != nil {
					want = want[:passes]
				}
				require.Subset(t, names, want)
			})
		})
	}
}

func TestFilesThatKeepComingCostFewPasses(t *testing.T) { onBothFileSystems(t, addFilesDuringABackup) }

func addFilesDuringABackup(t *testing.T, f *fixture) {
	f.source.text("a/file", "data")
	f.source.text("z/file", "data")
	settle()
	passes := 0
	result, err := f.backUpWith(BackupOptions{}, disturbance{beforeOpen: func(path string) {
		if path == "z" {
			passes++
			settle()
			f.source.text(fmt.Sprint("a/new", passes), "data")
			f.source.text("a/file", "data that grew")
		}
	}})
	require.NoError(t, err)
	require.Equal(t, maxPasses, passes)
	require.Equal(t, v1alpha1.ConsistencyPerFile, result.Stability.Consistency)
	require.True(t, slices.Contains(f.paths(result), "z/file"))
}

func TestAFileThatBecomesAFIFOIsStoredAsOne(t *testing.T) {
	f := newFixture(t)
	s := f.source
	s.text("fifo", "data")
	s.must(os.Link(s.at("fifo"), filepath.Join(t.TempDir(), "keeps the inode's number in use")))
	result, err := f.backUpWith(BackupOptions{}, whileWalking("fifo", func() {
		s.must(os.Remove(s.at("fifo")))
		s.must(unix.Mkfifo(s.at("fifo"), 0o644))
	}))
	require.NoError(t, err)
	target := newTree(t)
	f.restore(result, target, RestoreOptions{})
	require.Equal(t, s.state(), target.state())
}
