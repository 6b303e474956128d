package disk

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
)

func TestSnapshotsAndClonesAreIndependent(t *testing.T) {
	onEveryDisk(t, func(t *testing.T, r *rig) {
		for mode, file := range map[Mode]string{Filesystem: "file", Block: ""} {
			id, first, second := string(mode), noise(3*mib), noise(3*mib)
			source := filepath.Join(r.start(id, mode, 32*mib, Source{}), file)
			write(t, source, first)
			_, err := r.CreateSnapshot(t.Context(), id, id)
			require.NoError(t, err)
			write(t, source, second)
			clone := r.start(id+"-clone", mode, 0, Source{Volume: id})
			write(t, source, noise(3*mib))
			r.stop(id)
			require.NoError(t, r.DeleteVolume(t.Context(), id))
			larger := r.start(id+"-larger", mode, 100*mib, Source{Snapshot: id})
			require.NoError(t, r.DeleteSnapshot(t.Context(), id))

			require.True(t, bytes.HasPrefix(read(t, filepath.Join(larger, file)), first))
			require.True(t, bytes.HasPrefix(read(t, filepath.Join(clone, file)), second))
			usage, err := r.Usage(id+"-larger", larger)
			require.NoError(t, err)
			require.InDelta(t, 96*mib, usage.Bytes, 4*mib)
		}
		r.check("xfs-clone")
		r.check("xfs-larger")
		_, err := r.CreateVolume(t.Context(), VolumeSpec{Name: "mounted", Mode: Filesystem, Source: Source{Volume: "block-clone"}})
		require.ErrorIs(t, err, ErrInvalid)
	})
}

// count writes 1, 2, 3... to each path in turn until stop is called.
func count(t *testing.T, flags int, paths ...string) (stop func()) {
	var files []*os.File
	for _, path := range paths {
		write(t, path, make([]byte, 8))
		file, err := os.OpenFile(path, os.O_WRONLY|flags, 0)
		require.NoError(t, err)
		files = append(files, file)
	}
	ctx, cancel := context.WithCancel(t.Context())
	var writer errgroup.Group
	writer.Go(func() error {
		for n := uint64(1); ctx.Err() == nil; n++ {
			for _, file := range files {
				if _, err := file.WriteAt(binary.BigEndian.AppendUint64(nil, n), 0); err != nil {
					return err
				}
			}
		}
		return nil
	})
	return func() {
		cancel()
		require.NoError(t, writer.Wait())
		for _, file := range files {
			require.NoError(t, file.Close())
		}
	}
}

func TestAGroupIsOnePointInTime(t *testing.T) {
	onEveryDisk(t, func(t *testing.T, r *rig) {
		defer count(t, 0,
			filepath.Join(r.start("a", Filesystem, 1, Source{}), "n"),
			filepath.Join(r.start("b", Filesystem, 1, Source{}), "n"))()
		var latest uint64
		for round := range 3 {
			name := fmt.Sprint("group-", round)
			group, err := r.CreateGroup(t.Context(), name, []string{"b", "a"})
			require.NoError(t, err)
			again, err := r.CreateGroup(t.Context(), name, []string{"a", "b"})
			require.NoError(t, err)
			require.Equal(t, group, again)
			_, err = r.CreateGroup(t.Context(), name, []string{"a"})
			require.ErrorIs(t, err, ErrConflict)

			var counts []uint64
			for _, snapshot := range group.Snapshots {
				require.ErrorIs(t, r.DeleteSnapshot(t.Context(), snapshot.ID), ErrInvalid)
				id := name + snapshot.Volume
				dir := r.start(id, Filesystem, 0, Source{Snapshot: snapshot.ID})
				counts = append(counts, binary.BigEndian.Uint64(read(t, filepath.Join(dir, "n"))))
				r.check(id)
			}
			require.Contains(t, []uint64{counts[1], counts[1] + 1}, counts[0])
			require.Greater(t, counts[0], latest, "the writer goes on")
			latest = counts[0]
			require.NoError(t, r.DeleteGroup(t.Context(), group.ID))
		}
		_, err := r.CreateGroup(t.Context(), "partial", []string{"a", "elsewhere"})
		require.ErrorIs(t, err, ErrNotFound)
		left, err := r.ids(snapshots)
		require.NoError(t, err)
		require.Empty(t, left)
	})
}

func TestACopyOfAChangingDeviceIsRefused(t *testing.T) {
	r := newRig(t, "ext4", 1024*mib)
	device := r.start("raw", Block, 128*mib, Source{})
	write(t, device, noise(128*mib))
	stop := count(t, os.O_SYNC, device)
	_, err := r.CreateSnapshot(t.Context(), "snapshot", "raw")
	stop()
	require.ErrorIs(t, err, ErrInUse)
	_, err = r.CreateSnapshot(t.Context(), "snapshot", "raw")
	require.NoError(t, err)
}

func TestNothingStaysFrozen(t *testing.T) {
	r := newRig(t, "ext4", 1024*mib)
	r.start("app", Filesystem, 1, Source{})

	t.Run("after a crash", func(t *testing.T) {
		_, err := r.freeze("app")
		require.NoError(t, err)
		r.restart()
		require.False(t, r.frozen("app"))
	})
	t.Run("but what a hook froze", func(t *testing.T) {
		root, err := r.openRoot("app")
		require.NoError(t, err)
		defer release(root)
		_, err = freezeFS(root)
		require.NoError(t, err)
		_, err = r.CreateSnapshot(t.Context(), "hooked", "app")
		r.restart()
		require.True(t, r.frozen("app"))
		require.NoError(t, err)
	})
	t.Run("after a copy is abandoned", func(t *testing.T) {
		r.end()
		_, err := r.CreateSnapshot(t.Context(), "abandoned", "app")
		require.False(t, r.frozen("app"))
		require.ErrorIs(t, err, context.Canceled)
		require.NoDirExists(t, r.path(snapshots, "abandoned"))
	})
}

func TestOpenClearsWhatACrashLeft(t *testing.T) {
	r := newRig(t, "xfs", 1024*mib)
	r.create("app", Filesystem, 1, Source{})
	for _, name := range []string{"whole", "torn"} {
		_, err := r.CreateGroup(t.Context(), name, []string{"app"})
		require.NoError(t, err)
	}
	require.NoError(t, os.Rename(r.path(groups, "torn"), r.path(scratch, "torn")))
	r.restart()
	require.NoDirExists(t, r.path(scratch, "torn"))
	whole, err := r.Group("whole")
	require.NoError(t, err)
	left, err := r.ids(snapshots)
	require.NoError(t, err)
	require.Equal(t, []string{whole.Snapshots[0].ID}, left)
}

// BenchmarkSnapshot takes snapshots of a mounted 10 GiB volume that holds 9 GiB. It needs that much disk.
func BenchmarkSnapshot(b *testing.B) {
	r := newRig(b, "xfs", 32<<30)
	dir, data := r.start("app", Filesystem, 10<<30, Source{}), noise(64*mib)
	for i := range 9 * 16 {
		write(b, filepath.Join(dir, fmt.Sprint(i)), data)
	}
	require.NoError(b, r.flush("app"))
	for b.Loop() {
		_, err := r.CreateSnapshot(b.Context(), "snapshot", "app")
		require.NoError(b, err)
		b.StopTimer()
		require.NoError(b, r.DeleteSnapshot(b.Context(), "snapshot"))
		b.StartTimer()
	}
}
