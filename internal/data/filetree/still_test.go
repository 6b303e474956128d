//go:build linux

package filetree

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/filetree/fsat"
	"cofferdam.dev/cofferdam/test/testenv"
)

func (t tree) append(path, text string) {
	file, err := os.OpenFile(t.at(path), os.O_WRONLY|os.O_APPEND, 0)
	t.must(err)
	_, err = file.WriteString(text)
	t.must(err)
	t.must(file.Close())
}

func (t tree) overwrite(path string, offset int64, data []byte) {
	file, err := os.OpenFile(t.at(path), os.O_WRONLY, 0)
	t.must(err)
	_, err = file.WriteAt(data, offset)
	t.must(err)
	t.must(file.Close())
}

// mapped returns a file's bytes, mapped for writing, with its first page already dirty.
func (t tree) mapped(path string) []byte {
	t.write(path, make([]byte, 4096))
	file, err := os.OpenFile(t.at(path), os.O_RDWR, 0)
	t.must(err)
	data, err := unix.Mmap(int(file.Fd()), 0, 4096, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	t.must(err)
	t.must(file.Close())
	t.Cleanup(func() { t.must(unix.Munmap(data)) })
	data[0] = 1
	return data
}

// newXFS returns a file system that has reflinks.
func newXFS(t *testing.T) tree {
	needRoot(t)
	image, root := newTree(t).at("disk"), t.TempDir()
	for _, command := range [][]string{{"mkfs.xfs", "-q", "-m", "reflink=1", "-d", "file,size=400m,name=" + image}, {"mount", "-o", "loop", image, root}} {
		if out, err := exec.Command(command[0], command[1:]...).CombinedOutput(); err != nil {
			testenv.Unavailable(t, fmt.Sprintf("%s: %v: %s", command[0], err, out))
		}
	}
	t.Cleanup(func() { require.NoError(t, unix.Unmount(root, 0), "a descriptor was left open") })
	return tree{t, root}
}

func onEachKindOfVolume(t *testing.T, test func(*testing.T, *fixture)) {
	for name, newVolume := range map[string]func(*testing.T) tree{
		"plain": newTree, "reflinks": newXFS, "in memory": func(t *testing.T) tree { return newMount(t, "tmpfs", "mode=755") },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.source = newVolume(t)
			test(t, f)
		})
	}
}

func (f *fixture) restored(result Result) tree {
	target := newTree(f.T)
	f.restore(result, target, RestoreOptions{})
	return target
}

func TestAWriteBehindThePassIsCaughtUpWith(t *testing.T) {
	onEachKindOfVolume(t, func(t *testing.T, f *fixture) {
		mapping := f.source.mapped("mapped")
		f.source.text("written", "old")
		settle()
		once := map[string]func(){
			"mapped":  sync.OnceFunc(func() { mapping[0] = 2 }),
			"written": sync.OnceFunc(func() { f.source.text("written", "new") }),
		}
		result, err := f.backUpWith(BackupOptions{}, disturbance{afterRead: func(path string) { once[path]() }})
		require.NoError(t, err)
		require.Equal(t, v1alpha1.ConsistencyStill, result.Stability.Consistency)
		require.Equal(t, f.source.state(), f.restored(result).state())

		mapping[0] = 3
		require.Equal(t, byte(3), f.restored(f.backup()).read("mapped")[0], "the next backup sees a write through the mapping too")
	})
}

func TestWhatKeepsChangingIsJudged(t *testing.T) {
	const perFile, torn = v1alpha1.ConsistencyPerFile, v1alpha1.ConsistencyTorn
	sqlite := "SQLite format 3\x00 and so on"
	grow := func(path string) func(tree, int) { return func(s tree, _ int) { s.append(path, "line\n") } }
	for name, c := range map[string]struct {
		files    map[string]string
		change   func(s tree, n int)
		want     v1alpha1.Consistency
		database v1alpha1.Database
	}{
		"a log":     {map[string]string{"log": ""}, grow("log"), perFile, ""},
		"large log": {map[string]string{"log": string(noise(1, maxRereadBytes+1))}, grow("log"), perFile, ""},
		"uploads":   {nil, func(s tree, n int) { s.text(fmt.Sprint("upload", n), "new") }, perFile, ""},
		"a log beside idle databases": {
			map[string]string{"log": "", "app": sqlite, "pg/PG_VERSION": ""}, grow("log"), perFile, v1alpha1.DatabasePostgres,
		},
		"PostgreSQL":    {map[string]string{"pg/PG_VERSION": "", "pg/base/1/2": ""}, grow("pg/base/1/2"), torn, v1alpha1.DatabasePostgres},
		"its log alone": {map[string]string{"archive_status/0": "", "0001": ""}, grow("0001"), torn, v1alpha1.DatabasePostgres},
		"SQLite":        {map[string]string{"app": sqlite}, grow("app"), torn, v1alpha1.DatabaseSQLite},
		"SQLite's log":  {map[string]string{"app": sqlite, "app-wal": ""}, grow("app-wal"), torn, v1alpha1.DatabaseSQLite},
		"RocksDB":       {map[string]string{"MANIFEST-000001": "", "1.log": ""}, grow("1.log"), torn, v1alpha1.DatabaseOther},
		"a file that is rewritten": {map[string]string{"state": "0"}, func(s tree, n int) {
			s.overwrite("state", 0, fmt.Append(nil, n))
			s.append("state", "more")
		}, torn, ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t)
			f.source.text("z/idle", "")
			for path, text := range c.files {
				f.source.text(path, text)
			}
			var changes atomic.Int64
			change := func(string) { c.change(f.source, int(changes.Add(1))) }
			done := make(chan struct{})
			var writer sync.WaitGroup
			writer.Go(func() {
				for {
					select {
					case <-done:
						return
					case <-time.After(time.Millisecond):
						change("")
					}
				}
			})
			result, err := f.backUpWith(BackupOptions{}, disturbance{afterRead: change, beforeOpen: change})
			close(done)
			writer.Wait()
			require.NoError(t, err)
			require.Zero(t, result.Lost)
			require.Equal(t, c.want, result.Stability.Consistency, result.Stability.Cause)
			require.Equal(t, c.database, result.Stability.Database)
		})
	}
}

func TestASnapshotsFreshFilesAreReadAgainNextTime(t *testing.T) {
	f := newFixture(t)
	f.source.text("file", "its data may not have reached the disk")
	settle()
	for _, c := range []struct {
		cutAt time.Time
		reads int
	}{{time.Now(), 1}, {time.Now().Add(time.Hour), 1}, {time.Now().Add(time.Hour), 0}} {
		reads := 0
		_, err := f.backUpWith(BackupOptions{CutAt: c.cutAt}, disturbance{afterRead: func(string) { reads++ }})
		require.NoError(t, err)
		require.Equal(t, c.reads, reads)
	}
}

func (f *fixture) openDelta(base Result, exclude ...string) *Delta {
	scratch, err := OpenScratch(f.TempDir())
	require.NoError(f, err)
	f.Cleanup(scratch.Close)
	delta, err := OpenDelta(f.Context(), f.repo, f.source.root, base.Snapshot, scratch, BackupOptions{Source: testSource, Run: testRun, Exclude: exclude})
	require.NoError(f, err)
	f.Cleanup(delta.Close)
	return delta
}

// churn changes a tree in one of the ways that programs do.
func churn(s tree, random *rand.Rand) {
	name := func() string { return fmt.Sprintf("dir%d/file%d", random.IntN(2), random.IntN(3)) }
	path, other, size := name(), name(), random.IntN(1<<random.IntN(23))
	if _, err := os.Stat(s.at(path)); err != nil {
		s.write(path, noise(random.Uint64(), size))
		return
	}
	switch random.IntN(8) {
	case 0:
		s.must(os.Remove(s.at(path)))
	case 1:
		_ = os.Rename(s.at(path), s.at(other))
	case 2:
		_ = os.Link(s.at(path), s.at(other))
	case 3:
		s.must(os.Truncate(s.at(path), int64(size)))
	case 4:
		s.must(os.Chmod(s.at(path), 0o600|os.FileMode(random.IntN(64))))
	case 5:
		_ = os.Symlink(other, s.at(fmt.Sprint(path, "-link", random.IntN(2))))
	default:
		s.overwrite(path, random.Int64N(3<<20), noise(random.Uint64(), size/8))
	}
}

func TestADeltaIsTheTreeAsItWasLastRefreshed(t *testing.T) {
	onEachKindOfVolume(t, func(t *testing.T, f *fixture) {
		for seed := range uint64(4) {
			random := rand.New(rand.NewPCG(seed, 0))
			change := func(times int) {
				for range times {
					churn(f.source, random)
				}
			}
			change(8)
			delta := f.openDelta(f.backup())
			for range 4 {
				change(5)
				_, err := delta.Refresh(t.Context())
				require.NoError(t, err)
			}
			unchanged, err := delta.Unchanged(t.Context())
			require.NoError(t, err)
			require.True(t, unchanged)
			want := f.source.state()

			change(10)
			unchanged, err = delta.Unchanged(t.Context())
			require.NoError(t, err)
			require.False(t, unchanged)
			result, err := delta.Store(t.Context())
			require.NoError(t, err)
			require.Empty(t, result.Problems)
			require.Equal(t, want, f.restored(result).state(), "seed %d", seed)
		}
	})
}

func TestADeltaSeesWritesThroughAMappingAndKeepsItsBounds(t *testing.T) {
	onEachKindOfVolume(t, func(t *testing.T, f *fixture) {
		mapping := f.source.mapped("mapped")
		f.source.text("cache/file", "")
		delta := f.openDelta(f.backup(), "cache")
		for value := range byte(3) {
			mapping[0] = 5 + value
			settle()
			_, err := delta.Refresh(t.Context())
			require.NoError(t, err)
		}
		result, err := delta.Store(t.Context())
		require.NoError(t, err)
		require.Equal(t, byte(7), f.restored(result).read("mapped")[0])
		require.Equal(t, []string{"cache"}, result.Excluded.Paths)

		f.source.write("large", noise(1, 2<<20))
		delta.stage.scratch.room.left.Store(1 << 20)
		_, err = delta.Refresh(t.Context())
		if t.Name() == "TestADeltaSeesWritesThroughAMappingAndKeepsItsBounds/reflinks" {
			require.NoError(t, err, "a clone takes no scratch space")
			delta.stage.cloneRoom.left.Store(0)
			f.source.write("larger", noise(1, 3<<20))
			_, err = delta.Refresh(t.Context())
		}
		require.ErrorContains(t, err, "may be copied to the node's disk")
	})
}

func TestAWatchSeesAnyWrite(t *testing.T) {
	s := newTree(t)
	mapping := s.mapped("mapped")
	watch, err := OpenWatch(s.root)
	require.NoError(t, err)
	defer watch.Close()
	for _, c := range []struct {
		change    func()
		unchanged bool
	}{{func() {}, true}, {func() { mapping[0]++ }, false}, {func() { mapping[0]++ }, false}, {func() { s.text("new", "") }, false}} {
		settle()
		sure, err := watch.Refresh(t.Context())
		require.NoError(t, err)
		require.True(t, sure)
		c.change()
		unchanged, err := watch.Unchanged(t.Context())
		require.NoError(t, err)
		require.Equal(t, c.unchanged, unchanged)
	}
}

func TestADeviceThatIsWrittenToIsTorn(t *testing.T) {
	f := newFixture(t)
	f.source.root = newDevice(t, noise(1, 4<<20)).at("device")
	require.Equal(t, v1alpha1.ConsistencyStill, f.backup().Stability.Consistency)

	device, err := fsat.OpenDevice(f.source.root, false)
	require.NoError(t, err)
	defer device.Release()
	b := new(backup)
	conclude := b.watchDevice(device)
	f.source.overwrite("", 0, []byte("new"))
	conclude()
	require.Equal(t, v1alpha1.ConsistencyTorn, b.stability.Consistency)
}
