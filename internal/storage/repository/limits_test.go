package repository

import (
	"slices"
	"testing"

	"github.com/kopia/kopia/repo/compression"
	"github.com/kopia/kopia/repo/object"
	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/test/capped"
)

// The lists here only declare their lengths, as another program's may.
func TestLimitsOfAListOfChunks(t *testing.T) {
	if !capped.Enter(t) {
		return
	}
	ctx, r := t.Context(), open(t, newConfig(t))
	w := newWriter(t, r)
	chunk, err := w.WriteBytes(ctx, make([]byte, 256<<10))
	require.NoError(t, err)
	list := func(lengths ...int64) Entry {
		var entries []object.IndirectObjectEntry
		var start int64
		for _, length := range lengths {
			entries, start = append(entries, object.IndirectObjectEntry{Start: start, Length: length, Object: chunk}), start+length
		}
		id, err := w.NewFile(ctx).writeChunkList(entries)
		require.NoError(t, err)
		require.NoError(t, w.Flush(ctx))
		return Entry{Name: "dir", Type: EntryDir, Object: id}
	}
	_, err = r.chunksOf(ctx, list(maxChunkSize).Object)
	require.NoError(t, err)
	_, err = r.chunksOf(ctx, list(maxChunkSize+1).Object)
	require.ErrorIs(t, err, ErrCorrupt)

	gibibyte := slices.Repeat([]int64{maxChunkSize}, 16)
	over := list(append(gibibyte, 1)...)
	_, _, err = r.ReadPlainDir(ctx, over)
	require.ErrorContains(t, err, "limit of 1 GiB")
	_, err = r.readListEntries(ctx, over.Object)
	require.ErrorContains(t, err, "at most 1073741824")

	// These are within the limit, until their first chunk gives them away. The second would come to 5 GiB.
	for _, lengths := range [][]int64{gibibyte, slices.Repeat([]int64{1}, 20_000)} {
		_, _, err = r.ReadPlainDir(ctx, list(lengths...))
		require.ErrorContains(t, err, "has 262144 bytes instead of")
	}
}

func TestAChunkUnpacksToNoMoreThanItsIndexSays(t *testing.T) {
	if !capped.Enter(t) {
		return
	}
	const size = 1 << 20
	for _, header := range []compression.HeaderID{compression.HeaderZstdFastest, compression.ByName["s2-default"].HeaderID(), compression.ByName["gzip"].HeaderID()} {
		packed, err := compress(nil, make([]byte, size), header)
		require.NoError(t, err)
		data, err := decompress(make([]byte, 0, size+decoderSlack), packed, header)
		require.NoError(t, err)
		require.Len(t, data, size)
		// Streams can be joined, which makes a bomb of 4 GiB cheap to build.
		bomb := slices.Concat(packed, slices.Repeat(packed[compressionHeaderSize:], 4095))
		_, err = decompress(make([]byte, 0, size+decoderSlack), bomb, header)
		require.ErrorContains(t, err, "exceed")
	}
}
