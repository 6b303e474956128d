package indexset

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/kopia/kopia/repo/blob"
	"github.com/kopia/kopia/repo/compression"
	"github.com/kopia/kopia/repo/content/index"
	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/internal/storage/store"
)

// bucket holds index blobs in the clear.
type bucket struct {
	t     *testing.T
	now   time.Time
	blobs map[string]store.Blob
	plain map[string][]byte
}

func newBucket(t *testing.T) *bucket {
	return &bucket{t, time.Unix(1e9, 0), map[string]store.Blob{}, map[string][]byte{}}
}

func overhead() int { return 28 }

func (b *bucket) write(v *View, c Change) {
	for draft, err := range v.Drafts(c) {
		require.NoError(b.t, err)
		plain, err := draft.Encode()
		require.NoError(b.t, err)
		hash := sha256.Sum256(plain)
		id := draft.Name(hash[:], "s1")
		b.blobs[id], b.plain[id] = store.Blob{ID: id, Size: int64(len(plain)), Modified: b.now}, plain
	}
}

// view also returns how many blobs it has read.
func (b *bucket) view() (*View, int) {
	l, read := ParseListing(slices.Collect(maps.Values(b.blobs))), map[string]*Segment{}
	for missing := l.Missing(read); len(missing) > 0; missing = l.Missing(read) {
		for _, blob := range Likely(missing) {
			var err error
			read[blob.ID], err = Open(blob.ID, b.plain[blob.ID], overhead)
			require.NoError(b.t, err)
		}
	}
	return l.View(read), len(read)
}

// asKopia reads every blob, as kopia does.
func (b *bucket) asKopia() (all index.Merged) {
	for id := range b.blobs {
		one, err := index.Open(b.plain[id], nil, overhead)
		require.NoError(b.t, err)
		all = append(all, one)
	}
	return all
}

func chunk(t *testing.T, n int) index.ID {
	hash := sha256.Sum256(fmt.Append(nil, n))
	id, err := index.IDFromHash([]index.IDPrefix{"", "", "k", "m"}[n%4], hash[:16])
	require.NoError(t, err)
	return id
}

func TestMergesBesideEachOtherLoseNoEntry(t *testing.T) {
	t.Parallel()
	const chunks = 40
	for seed := range uint64(20) {
		random, b, want := rand.New(rand.NewPCG(seed, 0)), newBucket(t), index.Builder{}
		var views []*View
		for range 60 {
			b.now = b.now.Add(time.Duration(random.IntN(4)) * time.Hour)
			latest, _ := b.view()
			views = append(views, latest)
			v := views[max(0, len(views)-1-random.IntN(4))] // A client may be behind.
			change := Change{Add: index.Builder{}}
			for range random.IntN(5) {
				info := index.Info{
					ContentID: chunk(t, random.IntN(chunks)), TimestampSeconds: 1 + random.Int64N(9), Deleted: random.IntN(3) == 0,
					PackBlobID: blob.ID(fmt.Sprint("p", random.IntN(3))),
				}
				change.Add.Add(info)
				want.Add(info)
			}
			for _, s := range v.Segments() {
				if random.IntN(3) == 0 {
					change.Merge = append(change.Merge, s)
				}
			}
			b.write(v, change)
			for _, id := range v.Expired(b.now) {
				delete(b.blobs, id)
			}

			ours, _ := b.view()
			theirs := b.asKopia()
			for id, info := range want {
				got, found, err := ours.LookUp(id)
				require.NoError(t, err)
				require.True(t, found, "seed %d", seed)
				require.Equal(t, info, got, "seed %d", seed)
				_, err = theirs.GetInfo(id, &got)
				require.NoError(t, err)
				require.Equal(t, info, got, "seed %d, as kopia reads it", seed)
			}
		}
	}
}

func TestAMarkGoesOnlyWithWhatItBeats(t *testing.T) {
	t.Parallel()
	b, id := newBucket(t), chunk(t, 0)
	for _, info := range []index.Info{{TimestampSeconds: 5}, {TimestampSeconds: 6, Deleted: true}} {
		v, _ := b.view()
		info.ContentID, info.PackBlobID = id, "p1"
		b.write(v, Change{Add: index.Builder{id: info}})
	}
	rewrite := func(from int) (*View, bool) {
		v, _ := b.view()
		b.write(v, Change{Merge: v.Segments()[from:], Drop: func(index.Info) bool { return true }})
		v, _ = b.view()
		info, found, err := v.LookUp(id)
		require.NoError(t, err)
		require.Equal(t, found, info.Deleted)
		return v, found
	}
	_, found := rewrite(1)
	require.True(t, found)
	v, found := rewrite(0)
	require.False(t, found)
	require.Zero(t, v.Count())
	require.EqualValues(t, 6, v.Floor())
}

func TestABurstOfWritesLeavesFewBlobsToRead(t *testing.T) {
	t.Parallel()
	b := newBucket(t)
	v, _ := b.view()
	for i := range 300 {
		id := chunk(t, i)
		b.write(v, Change{Add: index.Builder{id: {ContentID: id, TimestampSeconds: 1, PackBlobID: "p1"}}, Merge: v.Due(Tier{Least: 3, Limit: MergedSize})})
		var read int
		v, read = b.view()
		require.Less(t, read, 8)
	}
	require.Equal(t, 300, v.Count())
	require.Empty(t, v.Expired(b.now.Add(CoverTime)))
	require.Len(t, v.Expired(b.now.Add(CoverTime+time.Second)), 300-len(v.Segments())-keptBlobs)
	require.Len(t, v.Expired(b.now.Add(keptTime+time.Second)), 300-len(v.Segments()))
}

func TestASpilledSegmentReadsAsKopiaDoes(t *testing.T) {
	t.Parallel()
	// The sizes give entries each of their optional fields.
	for _, c := range []struct{ entries, formats, packs, length int }{{1, 1, 1, 9}, {500, 3, 7, 1 << 20}, {500, 1, 2, 1 << 27}, {70_000, 2, 1 << 30, 9}} {
		random, entries := rand.New(rand.NewPCG(1, 0)), index.Builder{}
		for i := range c.entries {
			entries.Add(index.Info{
				ContentID: chunk(t, i), PackBlobID: blob.ID(fmt.Sprint("p", random.IntN(c.packs))), PackOffset: random.Uint32N(1 << 30),
				TimestampSeconds: random.Int64N(1 << 32), Deleted: i%5 == 0, CompressionHeaderID: compression.HeaderID(random.IntN(c.formats) << 12),
				OriginalLength: uint32(random.IntN(c.length)), PackedLength: uint32(random.IntN(c.length)), FormatVersion: 3,
			})
		}
		plain, err := StandIn(entries)
		require.NoError(t, err)
		s, err := Open("xn0_a", plain, overhead)
		require.NoError(t, err)
		s, err = s.Spilled(t.TempDir(), plain)
		require.NoError(t, err)
		require.False(t, s.InMemory())
		for i := 0; i < c.entries+100; i += 1 + c.entries/2000 {
			got, found, err := s.lookUp(chunk(t, i), keyOf(chunk(t, i)))
			require.NoError(t, err)
			require.Equal(t, i < c.entries, found)
			require.Equal(t, entries[chunk(t, i)], got)
		}
	}
}

func TestWhatKopiaHasMergedIsNotRead(t *testing.T) {
	t.Parallel()
	counting := []string{"xr0_7_a-s1-c1", "xs8_b-s2-c1", "xs9_half-s3-c2", "xn9_c-s4-c1", "xn10_d-s5-c1"}
	var listed []store.Blob
	for _, id := range append([]string{"xe11", "xw1700000000", "xs7_e-s6-c1", "xn7_f-s7-c1", "xn8_g-s8-c1"}, counting...) {
		listed = append(listed, store.Blob{ID: id})
	}
	l := ParseListing(listed)
	require.Equal(t, listed[5:], l.Blobs)
	require.Equal(t, listed[2:5], l.superseded)
	require.Equal(t, 11, l.Epoch)
	require.EqualValues(t, 1700000000, l.Watermark)
	require.Equal(t, 11, ParseListing(listed[1:]).Epoch, "with no marker")
}

func TestAnOversizeBlobIsSplit(t *testing.T) {
	t.Parallel()
	b, entries := newBucket(t), index.Builder{}
	for i := range 100 {
		entries.Add(index.Info{ContentID: chunk(t, i), TimestampSeconds: 1, PackBlobID: blob.ID(fmt.Sprint("p", i))})
	}
	plain, err := StandIn(entries)
	require.NoError(t, err)
	b.blobs["xs0_a-s1-c1"], b.plain["xs0_a-s1-c1"] = store.Blob{ID: "xs0_a-s1-c1"}, append(plain, make([]byte, oversize)...)
	b.blobs["xn0_b-s2-c1"] = store.Blob{ID: "xn0_b-s2-c1"}
	v, _ := b.view()
	require.True(t, v.HasOversize())
	b.write(v, Change{Merge: v.Batches()[0]})
	v, _ = b.view()
	require.Len(t, v.Segments(), 5)
	require.Equal(t, 100, v.Count())
	require.Equal(t, []string{"xn0_b-s2-c1", "xs0_a-s1-c1"}, v.Covered())
}

func TestKopiasChainOfRangesGoesWhole(t *testing.T) {
	t.Parallel()
	b, ranges := newBucket(t), []string{"xr0_7_a-s1-c1", "xr8_15_b-s2-c1"}
	for _, id := range ranges {
		plain, err := StandIn(nil)
		require.NoError(t, err)
		b.blobs[id], b.plain[id] = store.Blob{ID: id}, plain
	}
	for i, want := range [][]string{{}, ranges} {
		v, _ := b.view()
		b.write(v, Change{Merge: []*Segment{v.ByID()[ranges[i]]}})
		v, _ = b.view()
		require.ElementsMatch(t, want, v.Covered())
		require.ElementsMatch(t, want, v.Expired(b.now.Add(2*keptTime)))
	}
}
