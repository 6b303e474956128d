package disk

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"cofferdam.dev/cofferdam/internal/localvolume/disk/disktest"
)

// Every byte that can be promised is, and then every volume is overwritten to its end.
func TestFullVolumesHarmNoOne(t *testing.T) {
	for _, kind := range []string{"xfs", "btrfs", "ext4"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, kind, 400*mib)
			ctx := t.Context()
			greedy := filepath.Join(r.start("greedy", Filesystem, 64*mib, Source{}), "file")
			size, err := fillUp(t, greedy)
			require.ErrorIs(t, err, syscall.ENOSPC)
			require.InDelta(t, 54*mib, size, 10*mib)

			before := r.room()
			_, err = r.CreateSnapshot(ctx, "kept", "greedy")
			require.NoError(t, err)
			require.InDelta(t, size, before-r.room(), 8*mib, "a snapshot costs the data in it")

			neighbour := r.start("neighbour", Block, r.room()/mib*mib-mib, Source{})
			_, err = r.CreateVolume(ctx, VolumeSpec{Name: "late", Mode: Filesystem, Size: SizeRange{Least: 1}})
			require.ErrorIs(t, err, ErrNoRoom)
			_, err = r.Expand(ctx, "greedy", SizeRange{Least: 128 * mib})
			require.ErrorIs(t, err, ErrNoRoom)

			for _, path := range []string{greedy, neighbour} {
				_, err = fillUp(t, path)
				require.ErrorIs(t, err, syscall.ENOSPC)
			}
			_, err = r.CreateSnapshot(ctx, "late", "greedy")
			require.ErrorIs(t, err, ErrNoRoom)
			write(t, filepath.Join(r.disk, "the node's own"), noise(16*mib))
			r.check("greedy")
		})
	}
}

func TestAFullVolumeGrowsInUse(t *testing.T) {
	onEveryDisk(t, func(t *testing.T, r *rig) {
		for _, mode := range []Mode{Filesystem, Block} {
			id := string(mode)
			at := r.start(id, mode, 32*mib, Source{})
			file := at
			if mode == Filesystem {
				file = filepath.Join(at, "file")
			}
			before, err := fillUp(t, file)
			require.ErrorIs(t, err, syscall.ENOSPC)
			for _, wish := range []int64{65 * mib, 65 * mib, 40 * mib} {
				size, err := r.Expand(t.Context(), id, SizeRange{Least: wish})
				require.NoError(t, err)
				require.EqualValues(t, 65*mib, size)
				require.NoError(t, r.Refresh(t.Context(), id))
			}
			after, err := fillUp(t, file)
			require.ErrorIs(t, err, syscall.ENOSPC)
			require.InDelta(t, 33*mib, after-before, 3*mib)
			usage, err := r.Usage(id, at)
			require.NoError(t, err)
			require.InDelta(t, 61*mib, usage.Bytes, 4*mib)
			require.Less(t, usage.FreeBytes, int64(2*mib))
		}
		r.check(string(Filesystem))
	})
}

func TestManyFilesLeaveASoundFileSystem(t *testing.T) {
	r := newRig(t, "xfs", 8192*mib)
	for _, size := range []int64{32 * mib, 5001 * mib} {
		id := fmt.Sprint(size)
		dir := r.start(id, Filesystem, size, Source{})
		for i := range 3000 {
			path := filepath.Join(dir, fmt.Sprint(i%7), fmt.Sprint("file-", i))
			require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
			write(t, path, noise(i))
			if i%3 == 0 {
				require.NoError(t, os.Remove(path))
			}
		}
		r.check(id)
	}
}

func TestVolumesSurviveRestarts(t *testing.T) {
	r := newRig(t, "xfs", 1024*mib)
	data := noise(mib)
	paths := []string{filepath.Join(r.start("files", Filesystem, 32*mib, Source{}), "file"), r.start("raw", Block, mib, Source{})}
	for _, path := range paths {
		write(t, path, data)
	}
	useAgain := func() {
		r.restart()
		r.use("files")
		r.use("raw")
		require.Len(t, disktest.Loops(t, r.disk), 2)
		for _, path := range paths {
			require.True(t, bytes.Equal(data, read(t, path)), path)
		}
	}
	useAgain()

	// A node's restart takes the mounts and devices, and leaves the mount points.
	for _, path := range []string{r.place("files").Target, r.place("files").StagedAt, r.place("raw").Target} {
		require.NoError(t, unmount(path))
	}
	require.NoError(t, r.detach("raw"))
	require.ErrorIs(t, r.Publish(t.Context(), "files", r.place("files")), ErrNotReady)
	useAgain()

	for _, id := range []string{"files", "raw"} {
		require.ErrorIs(t, r.DeleteVolume(t.Context(), id), ErrInUse)
		r.stop(id)
		require.NoError(t, r.DeleteVolume(t.Context(), id))
	}
	require.Empty(t, disktest.Loops(t, r.disk))
}

func TestReadOnlyMeansIt(t *testing.T) {
	r := newRig(t, "xfs", 1024*mib)
	for mode, file := range map[Mode]string{Filesystem: "file", Block: ""} {
		id, data := string(mode), noise(mib)
		write(t, filepath.Join(r.start(id, mode, mib, Source{}), file), data)
		at := r.place(id)
		at.ReadOnly = true
		require.ErrorIs(t, r.Publish(t.Context(), id, at), ErrConflict)
		at.Target += " for reading"
		for range 2 {
			require.NoError(t, r.Publish(t.Context(), id, at))
		}
		path := filepath.Join(at.Target, file)
		require.Error(t, os.WriteFile(path, []byte("no"), 0o600))
		require.True(t, bytes.Equal(data, read(t, path)))
		require.NoError(t, r.Unpublish(t.Context(), id, at.Target))
		r.stop(id)
	}
	require.Empty(t, disktest.Loops(t, r.disk))
}

func TestOnlyOurOwnIsTouched(t *testing.T) {
	r := newRig(t, "xfs", 1024*mib)
	ctx := t.Context()
	r.create("mine", Filesystem, 1, Source{})
	theirs := r.start("theirs", Filesystem, 1, Source{})
	for _, id := range []string{"", ".", "..", "../volumes/mine", "mine/", "mine\n", "MINE", "mine\x00"} {
		require.NoError(t, errors.Join(r.DeleteVolume(ctx, id), r.DeleteSnapshot(ctx, id), r.DeleteGroup(ctx, id)), id)
		_, err := r.CreateSnapshot(ctx, "snapshot", id)
		require.ErrorIs(t, err, ErrNotFound, id)
		volume, err := r.CreateVolume(ctx, VolumeSpec{Name: id, Mode: Block, Size: SizeRange{Least: 1}})
		require.NoError(t, err)
		require.Regexp(t, hashedID, volume.ID)
	}
	require.ErrorIs(t, r.Unpublish(ctx, "mine", theirs), ErrConflict)
	require.ErrorIs(t, r.Stage(ctx, "mine", theirs, nil), ErrConflict)
	require.ErrorIs(t, r.Unpublish(ctx, "mine", r.path(volumes, "mine", imageFile)), ErrInvalid)
	require.ErrorContains(t, r.Stage(ctx, "mine", r.place("mine").StagedAt, []string{"noatime", "nonsense"}), "nonsense")
	require.Len(t, disktest.Loops(t, r.disk), 1)

	_, err := Open(Options{Dir: r.dir})
	require.ErrorIs(t, err, ErrInUse)

	// Damage must not look like absence, or the volume would be made again, empty.
	require.NoError(t, os.Remove(r.path(volumes, "mine", recordFile)))
	_, err = r.CreateVolume(ctx, VolumeSpec{Name: "mine", Mode: Filesystem})
	require.ErrorContains(t, err, "damaged")
	require.FileExists(t, r.path(volumes, "mine", imageFile))
}

func TestConcurrentCalls(t *testing.T) {
	onEveryDisk(t, func(t *testing.T, r *rig) {
		ctx, at := t.Context(), r.place("one")
		atOnce := func(call func(i int) error) {
			var calls errgroup.Group
			for i := range 12 {
				calls.Go(func() error { return call(i) })
			}
			require.NoError(t, calls.Wait())
		}
		atOnce(func(int) error {
			_, created := r.CreateVolume(ctx, VolumeSpec{Name: "one", Mode: Filesystem, Size: SizeRange{Least: 1}})
			used := errors.Join(r.Stage(ctx, "one", at.StagedAt, nil), r.Publish(ctx, "one", at))
			_, taken := r.CreateSnapshot(ctx, "snapshot", "one")
			return errors.Join(created, used, taken)
		})
		loops, err := r.loops("one")
		require.NoError(t, err)
		require.Len(t, loops, 1)
		mounts, err := loops[0].mountPoints()
		require.NoError(t, err)
		require.Equal(t, []string{at.StagedAt, at.Target}, mounts)
		atOnce(func(int) error {
			return errors.Join(r.Unpublish(ctx, "one", at.Target), r.Unstage(ctx, "one", at.StagedAt))
		})
		atOnce(func(int) error { return errors.Join(r.DeleteVolume(ctx, "one"), r.DeleteSnapshot(ctx, "snapshot")) })

		var made atomic.Int64
		size := r.room() * 2 / 7
		atOnce(func(i int) error {
			_, err := r.CreateVolume(ctx, VolumeSpec{Name: fmt.Sprint(i), Mode: Block, Size: SizeRange{Least: size}})
			if err == nil {
				made.Add(1)
			} else if !errors.Is(err, ErrNoRoom) {
				return err
			}
			return nil
		})
		require.EqualValues(t, 3, made.Load(), "room is promised once")
	})
}

func TestSizes(t *testing.T) {
	for _, c := range []struct {
		mode        Mode
		wish        SizeRange
		floor, want int64
	}{
		{Filesystem, SizeRange{}, 0, 1024 * mib},
		{Filesystem, SizeRange{Least: 1}, 0, 32 * mib},
		{Filesystem, SizeRange{Least: 1e9}, 0, 954 * mib},
		{Filesystem, SizeRange{Most: 1e8}, 0, 95 * mib},
		{Filesystem, SizeRange{Least: 40 * mib}, 64 * mib, 64 * mib},
		{Block, SizeRange{Least: 4097}, 0, 8192},
		{Filesystem, SizeRange{Most: mib}, 0, 0},
		{Block, SizeRange{Most: mib}, 2 * mib, 0},
		{Block, SizeRange{Least: -1}, 0, 0},
		{Block, SizeRange{Least: 1<<63 - 1}, 0, 0},
	} {
		size, err := c.wish.fit(c.mode, c.floor)
		require.Equal(t, c.want, size, "%+v", c)
		require.Equal(t, c.want == 0, errors.Is(err, ErrSize), "%+v", c)
	}
}
