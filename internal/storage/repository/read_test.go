package repository

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/kopia/kopia/repo/blob"
	"github.com/kopia/kopia/repo/content"
	"github.com/kopia/kopia/repo/object"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/resource"
)

func TestPlanRanges(t *testing.T) {
	t.Parallel()
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		maxSize, maxGap := 1+random.Int64N(3000), random.Int64N(300)
		var chunks []placement
		for pack := range 1 + random.IntN(4) {
			for i, offset := 0, uint32(0); i < 50; i++ {
				id, err := content.IDFromHash("", []byte{byte(pack), byte(i)})
				require.NoError(t, err)
				p := placement{id: id, pack: blob.ID(fmt.Sprint("p", pack)), offset: offset, length: 1 + random.Uint32N(400)}
				chunks = append(chunks, slices.Repeat([]placement{p}, random.IntN(3))...)
				offset += p.length
			}
		}
		random.Shuffle(len(chunks), func(i, j int) { chunks[i], chunks[j] = chunks[j], chunks[i] })
		for i := range chunks {
			chunks[i].wanted = i
		}

		var planned []placement
		ranges := planRanges(slices.Clone(chunks), maxSize, maxGap)
		for _, r := range ranges {
			first, last := r.chunks[0], r.chunks[len(r.chunks)-1]
			require.True(t, r.length <= maxSize || first.id == last.id, "seed %d: too long", seed)
			require.True(t, r.offset == int64(first.offset) && r.offset+r.length == last.end(), "seed %d: not tight", seed)
			for i, p := range r.chunks[1:] {
				require.True(t, p.pack == r.pack && p.offset >= r.chunks[i].offset && int64(p.offset)-r.chunks[i].end() <= maxGap, "seed %d", seed)
			}
			for _, later := range ranges {
				if later.pack == r.pack && later.chunks[0].wanted != first.wanted && later.offset >= r.offset {
					require.GreaterOrEqual(t, later.offset, last.end(), "seed %d: fetched twice", seed)
					require.True(t, later.offset-last.end() > maxGap || later.chunks[0].end()-r.offset > maxSize, "seed %d: split for nothing", seed)
				}
			}
			planned = append(planned, r.chunks...)
		}
		slices.SortFunc(planned, func(a, b placement) int { return a.wanted - b.wanted })
		require.Equal(t, chunks, planned)
	}
}

func entriesOf(t *testing.T, r *Repository, id SnapshotID) []Entry {
	t.Helper()
	s, err := r.Snapshot(t.Context(), id)
	require.NoError(t, err)
	entries, err := r.ReadDir(t.Context(), s.Root)
	require.NoError(t, err)
	return entries
}

func requireScatters(t *testing.T, r *Repository, entries []Entry, want files) {
	t.Helper()
	got := make([][]byte, len(entries))
	var missing atomic.Int64
	for i, e := range entries {
		got[i] = make([]byte, e.Size)
		missing.Add(e.Size)
	}
	require.NoError(t, scatter(t.Context(), r, entries, func(i int, offset int64, data []byte) error {
		missing.Add(-int64(copy(got[i][offset:], data)))
		return nil
	}))
	require.Zero(t, missing.Load())
	for i, e := range entries {
		require.True(t, bytes.Equal(want[e.Name], got[i]), "%s differs", e.Name)
	}
}

func TestReadsWithTheLeastMemory(t *testing.T) {
	t.Parallel()
	config := newConfig(t)
	config.Transfer.MemoryBudget.Set(minMemoryBudget)
	config.Transfer.Parallelism = 1
	want := files{"empty": nil, "tiny": []byte("x"), "text": textBytes(1, 5<<20), "noise": randomBytes(1, 18<<20), "zeros": make([]byte, 9<<20)}
	r := open(t, config)
	id := save(t, r, Snapshot{Source: volume}, want)
	requireHolds(t, r, id, want)
	entries := entriesOf(t, r, id)
	requireScatters(t, r, entries, want)

	require.NoError(t, r.ReadEach(t.Context(), entries, func(i int, contents io.Reader) error {
		start, err := io.ReadAll(io.LimitReader(contents, 3))
		require.Equal(t, string(want[entries[i].Name][:len(start)]), string(start))
		if i == 1 {
			requireHolds(t, r, id, want)
		}
		return err
	}))
	stop := errors.New("stop")
	require.ErrorIs(t, r.ReadEach(t.Context(), entries, func(int, io.Reader) error { return stop }), stop)
	require.ErrorIs(t, scatter(t.Context(), r, entries, func(int, int64, []byte) error { return stop }), stop)
	require.True(t, r.readAhead.TryAcquire(config.Memory()/4), "read-ahead was not given back")
}

func TestRequestsFollowPacksAfterManyIncrementals(t *testing.T) {
	t.Parallel()
	const dirs, perDir, backups = 100, 10, 31
	config, random, ctx := newConfig(t), rand.New(rand.NewPCG(1, 0)), t.Context()
	writer, want := open(t, config), files{}
	tree := make([]Entry, dirs)
	for backup := range backups {
		w := newWriter(t, writer)
		for d := range tree {
			if backup > 0 && random.IntN(20) > 0 {
				continue
			}
			contents := files{fmt.Sprint(d, "-same"): randomBytes(0, 100<<10)}
			for f := range perDir {
				contents[fmt.Sprint(d, "-", f)] = textBytes(random.Uint64(), 2000)
			}
			var err error
			tree[d], err = writeFiles(ctx, w, contents)
			require.NoError(t, err)
			for name, data := range contents {
				want[name] = data
			}
		}
		require.NoError(t, w.Flush(ctx))
	}

	r, spy := openSpied(t, config)
	require.LessOrEqual(t, spy.count("list"), 1)
	spy.reset(nil)
	lists, err := r.ReadDirs(ctx, tree)
	require.NoError(t, err)
	requireScatters(t, r, slices.Concat(lists...), want)
	require.LessOrEqual(t, spy.count("get p"), backups)
	require.LessOrEqual(t, spy.count("get q"), backups)
	require.Less(t, spy.fetched, int64(3<<20), "the file that every directory has was fetched more than once")
}

func TestDamageIsNeverData(t *testing.T) {
	t.Parallel()
	config, ctx := newConfig(t), t.Context()
	want := files{"noise": randomBytes(1, 20000), "text": textBytes(1, 20000)}
	r := open(t, config)
	id := save(t, r, Snapshot{Source: volume}, want)
	pack, entries := blobFiles(t, config, "p")[0], entriesOf(t, r, id)
	requireCorrupt := func(e Entry) {
		require.ErrorIs(t, scatter(ctx, r, []Entry{e}, func(int, int64, []byte) error { return errors.New("delivered") }), ErrCorrupt)
		require.ErrorIs(t, r.ReadEach(ctx, []Entry{e}, func(_ int, contents io.Reader) error {
			data, _ := io.ReadAll(contents) // Even a visitor that ignores the error is told.
			require.Empty(t, data)
			return nil
		}), ErrCorrupt)
	}
	for _, e := range entries {
		info := infoOf(t, r, e.Object)
		for _, at := range []uint32{0, 14, info.PackedLength / 2, info.PackedLength - 1} {
			flipBit(t, pack, int(info.PackOffset+at))
			requireCorrupt(e)
			flipBit(t, pack, int(info.PackOffset+at))
		}
	}
	requireHolds(t, r, id, want)
	require.NoError(t, os.Truncate(pack, 2000))
	requireCorrupt(entries[0])
	require.NoError(t, os.Remove(pack))
	requireCorrupt(entries[0])

	s, err := r.Snapshot(ctx, id)
	require.NoError(t, err)
	flipBit(t, blobFiles(t, config, "q")[0], int(infoOf(t, r, s.Root.Object).PackOffset))
	_, err = tryLoad(ctx, open(t, config), id)
	require.ErrorIs(t, err, ErrCorrupt)
}

func infoOf(t *testing.T, r *Repository, id ObjectID) content.Info {
	t.Helper()
	contentID, _, _ := id.ContentID()
	info, err := r.contents.entry(contentID)
	require.NoError(t, err)
	return info
}

func TestOutageIsNotDamage(t *testing.T) {
	t.Parallel()
	r, spy := openSpied(t, newConfig(t))
	id := save(t, r, Snapshot{Source: volume}, files{"a": []byte("a")})
	outage := errors.New("outage")
	for _, failing := range []string{"get p", "get q"} {
		r.blobs.metadata = newBlockCache(spy, blockSize, blockSize)
		spy.reset(failOn(failing, outage))
		_, err := tryLoad(t.Context(), r, id)
		require.ErrorIs(t, err, outage)
		require.NotErrorIs(t, err, ErrCorrupt)
	}
	spy.reset(failOn("list", outage))
	require.ErrorIs(t, r.Refresh(t.Context()), outage)
}

func TestReadFollowsChunksThatPruningMoved(t *testing.T) {
	t.Parallel()
	config, want := newConfig(t), files{"a": textBytes(1, 5000)}
	r, pruner := open(t, config), open(t, config)
	id := save(t, r, Snapshot{Source: volume}, want)
	old := blobFiles(t, config, "p")[0]
	w := newWriter(t, pruner)
	require.NoError(t, w.write(t.Context(), infoOf(t, pruner, entriesOf(t, pruner, id)[0].Object), want["a"], content.NoCompression))
	require.NoError(t, w.Flush(t.Context()))
	require.NoError(t, os.Remove(old))
	requireHolds(t, r, id, want)
}

func TestDiskCache(t *testing.T) {
	t.Parallel()
	config, want := newConfig(t), files{"a": randomBytes(1, 100<<10)}
	config.CacheDir = t.TempDir()
	r := open(t, config)
	id := save(t, r, Snapshot{Source: volume}, want)
	requireHolds(t, r, id, want)
	require.Empty(t, allBytes(t, config.CacheDir))

	config.Cache.Limit = resource.NewQuantity(minCacheLimit, resource.BinarySI)
	r = open(t, config)
	requireHolds(t, r, id, want)
	require.NoError(t, os.Remove(blobFiles(t, config, "p")[0]))
	requireHolds(t, r, id, want)
	use := r.CacheUse()
	require.Greater(t, min(use.Held, use.Hit, use.Missed), int64(100<<10))
	require.False(t, bytes.Contains(allBytes(t, config.CacheDir), want["a"][:16]))
	require.NoError(t, r.Close(t.Context()))
	require.Empty(t, allBytes(t, config.CacheDir))
}

func TestAListOfListsIsRefused(t *testing.T) {
	w := newWriter(t, open(t, newConfig(t)))
	file := func(part ObjectID) ObjectID {
		id, err := w.NewFile(t.Context()).writeChunkList([]object.IndirectObjectEntry{{Length: 4, Object: part}})
		require.NoError(t, err)
		return id
	}
	chunk, err := w.WriteBytes(t.Context(), []byte("data"))
	require.NoError(t, err)

	chunks, err := w.chunksOf(t.Context(), file(chunk))
	require.NoError(t, err)
	require.Len(t, chunks, 1)
	_, err = w.chunksOf(t.Context(), file(file(chunk)))
	require.ErrorContains(t, err, "holds another list")
}

func TestAMarkedChunkIsNotKnownLost(t *testing.T) {
	r := open(t, newConfig(t))
	w := newWriter(t, r)
	id, err := w.WriteBytes(t.Context(), []byte("data"))
	require.NoError(t, err)
	require.True(t, r.KnownLost(id))
	require.NoError(t, w.Flush(t.Context()))
	chunk, _, _ := id.ContentID()
	info, err := r.lookUp(t.Context(), chunk)
	require.NoError(t, err)

	require.NoError(t, r.Maintenance().mark(t.Context(), []content.Info{info}))
	require.False(t, r.KnownLost(id))
	r.damage.noteEnd(info.PackBlobID, 0)
	require.True(t, r.KnownLost(id))
}
