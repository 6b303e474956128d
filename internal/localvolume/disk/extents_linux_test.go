package disk

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// patched returns old with the extents taken from now.
func patched(old, now []byte, extents []Extent) (image []byte, total int64) {
	image = make([]byte, len(now))
	copy(image, old)
	for _, e := range extents {
		total += int64(copy(image[e.Offset:e.end()], now[e.Offset:]))
	}
	return image, total
}

func TestChangedBlocksTurnTheBaseIntoTheTarget(t *testing.T) {
	onEveryDisk(t, func(t *testing.T, r *rig) {
		const page = 4096
		size, random := int64(16*mib), rand.New(rand.NewPCG(1, 2))
		device, err := os.OpenFile(r.start("raw", Block, size, Source{}), os.O_RDWR, 0)
		require.NoError(t, err)
		defer release(device)
		snapshot := func(name, volume string) []byte {
			_, err := r.CreateSnapshot(t.Context(), name, volume)
			require.NoError(t, err)
			return read(t, r.path(snapshots, name, imageFile))
		}
		old := snapshot("s0", "raw")
		if !r.Reflinks() {
			_, _, err := r.AllocatedBlocks("s0")
			require.ErrorIs(t, err, ErrNotReady)
			return
		}
		_, allocated, err := r.AllocatedBlocks("s0")
		require.NoError(t, err)
		require.Empty(t, allocated, "blocks that are only set aside hold no data")

		for round := 1; round <= 12; round++ {
			if round%5 == 0 {
				size, err = r.Expand(t.Context(), "raw", SizeRange{Least: size + page*(1+random.Int64N(512))})
				require.NoError(t, err)
				require.NoError(t, r.Refresh(t.Context(), "raw"))
			}
			var touched int64
			for range round % 4 * 5 { // Nothing is flushed: the snapshot must see to that.
				at := page * random.Int64N(size/page)
				length := min(page*(1+random.Int64N(1<<random.IntN(9))), size-at)
				if touched += length; random.IntN(3) == 0 {
					require.NoError(t, unix.Fallocate(int(device.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, at, length))
				} else {
					_, err := device.WriteAt(noise(int(length)), at)
					require.NoError(t, err)
				}
			}
			base, target := fmt.Sprint("s", round-1), fmt.Sprint("s", round)
			now := snapshot(target, "raw")

			capacity, changed, err := r.ChangedBlocks(base, target)
			require.NoError(t, err)
			require.Equal(t, size, capacity)
			image, total := patched(old, now, changed)
			require.True(t, bytes.Equal(now, image), "round %d misses a change", round)
			if touched == 0 {
				require.Zero(t, total, "round %d", round)
			}
			_, allocated, err := r.AllocatedBlocks(target)
			require.NoError(t, err)
			image, _ = patched(nil, now, allocated)
			require.True(t, bytes.Equal(now, image), "round %d misses data", round)

			// The next round may be given the blocks that this frees.
			require.NoError(t, r.DeleteSnapshot(t.Context(), base))
			_, _, err = r.ChangedBlocks(base, target)
			require.ErrorIs(t, err, ErrNotFound)
			old = now
		}

		r.create("other", Block, size, Source{})
		snapshot("foreign", "other")
		_, _, err = r.ChangedBlocks("foreign", "s12")
		require.ErrorIs(t, err, ErrInvalid)
	})
}

func TestOnlyPlainSharedBlocksAreTheSame(t *testing.T) {
	const encoded = 0x8
	file := func(flags uint32) []mapping { return []mapping{{Extent{0, 8192}, 1 << 20, flags}} }
	require.Empty(t, differences(file(extentShared), file(extentShared|extentLast), 8192))
	for _, flags := range []uint32{0, extentShared | encoded, extentShared | extentUnknown | extentDelayed} {
		require.Equal(t, []Extent{{0, 8192}}, differences(file(flags), file(flags), 8192), "flags %#x", flags)
	}
	shifted := []mapping{{Extent{4096, 4096}, 1 << 20, extentShared}}
	require.Equal(t, []Extent{{0, 8192}}, differences(file(extentShared), shifted, 8192))
}
