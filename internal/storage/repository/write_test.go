package repository

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/iotest"
	"time"

	"github.com/kopia/kopia/repo"
	"github.com/kopia/kopia/repo/blob/filesystem"
	"github.com/kopia/kopia/repo/content"
	"github.com/kopia/kopia/repo/manifest"
	"github.com/kopia/kopia/snapshot"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/resource"

	"cofferdam.dev/cofferdam/internal/badinput"
)

func TestStockKopiaReadsWhatIsWritten(t *testing.T) {
	t.Parallel()
	config, ctx := newConfig(t), t.Context()
	want := files{"empty": nil, "é \"\\\n<": []byte("x"), "noise": randomBytes(1, 3<<20), "zeros": make([]byte, 9<<20)}
	for i := range 3000 {
		want[fmt.Sprint("a directory of several chunks ", i)] = nil
	}
	sizes := map[string]int64{}
	for i, name := range Compressions() {
		config.Transfer.Compression = name
		want[name] = textBytes(uint64(i), 600<<10)
		w := newWriter(t, open(t, config))
		_, err := w.WriteBytes(ctx, want[name])
		require.NoError(t, errors.Join(err, w.Flush(ctx)))
		sizes[name] = w.UploadedBytes()
	}
	require.Less(t, sizes["s2"], sizes["none"]/2)
	require.Less(t, sizes[DefaultCompression], sizes["s2"])
	r := open(t, config)
	id := save(t, r, Snapshot{Source: volume, Run: backupRun("shop", "1")}, want)
	require.NoError(t, r.PutBackup(ctx, recordOf(backupRun("shop", "1"), id), nil))
	requireHolds(t, r, id, want)

	rotated := directoryConfig(t, t.TempDir()) // Its master key is twice as long.
	r.mustMove(t, rotated)
	for _, config := range []Config{config, rotated} {
		requireStockKopiaReads(t, config, id, want)
	}
}

func requireStockKopiaReads(t *testing.T, config Config, id SnapshotID, want files) {
	ctx := t.Context()
	storage, err := filesystem.New(ctx, &filesystem.Options{Path: config.Location.String()}, false)
	require.NoError(t, err)
	settings := filepath.Join(t.TempDir(), "kopia.json")
	require.NoError(t, repo.Connect(ctx, settings, storage, config.Password, nil))
	stock, err := repo.Open(ctx, settings, config.Password, nil)
	require.NoError(t, err)
	defer func() { require.NoError(t, stock.Close(ctx)) }()
	read := func(id ObjectID) []byte {
		object, err := stock.OpenObject(ctx, id)
		require.NoError(t, err)
		data, err := io.ReadAll(object)
		require.NoError(t, errors.Join(err, object.Close()))
		return data
	}
	found, err := snapshot.ListSnapshots(ctx, stock, snapshot.SourceInfo{UserName: "cofferdam", Host: "east", Path: "/volume/shop/data"})
	require.NoError(t, err)
	require.Len(t, found, 1)
	require.Equal(t, manifest.ID(id), found[0].ID)
	require.NotEmpty(t, found[0].Pins)
	var dir snapshot.DirManifest
	require.NoError(t, json.Unmarshal(read(found[0].RootObjectID()), &dir))
	require.Len(t, dir.Entries, len(want))
	require.EqualValues(t, len(want), dir.Summary.TotalFileCount)
	for _, e := range dir.Entries {
		require.True(t, bytes.Equal(want[e.Name], read(e.ObjectID)), e.Name)
	}
}

func TestEntriesMatchKopias(t *testing.T) {
	t.Parallel()
	id, err := ParseObjectID("Ik00112233445566778899aabbccddeeff")
	require.NoError(t, err)
	for _, e := range []Entry{
		{Name: "\u2028\t\"", Type: EntryFile, Mode: 0o750 | fs.ModeSetuid | fs.ModeSticky, UID: 1<<32 - 1, GID: 2, Size: 1<<62 + 1, ModTime: time.Unix(-5, 7).UTC()},
		{Name: "l", Type: EntrySymlink, ModTime: time.Unix(0, 0).UTC()},
		{Name: "d", Type: EntryDir, Mode: 1, Size: 9, ModTime: latest.UTC(), below: totals{1, 2, 3, 4}},
	} {
		e.Object = id
		var theirs snapshot.DirEntry
		require.NoError(t, json.Unmarshal(appendEntry(nil, &e), &theirs))
		text, err := json.Marshal(theirs)
		require.NoError(t, err)
		var ours Entry
		require.NoError(t, json.Unmarshal(text, &ours))
		require.Equal(t, e, ours)
	}
	for _, names := range [][]string{{""}, {".."}, {"a/b"}, {"a\x00"}, {"\xff"}, {"a", "a"}} {
		var entries []Entry
		for _, name := range names {
			entries = append(entries, fileEntry(name, id, 0))
		}
		require.Error(t, checkEntries(entries), names)
	}
}

func TestEveryWayOfWritingGivesTheSameObject(t *testing.T) {
	t.Parallel()
	const hole = 21<<20 + 5
	r, ctx := open(t, newConfig(t)), t.Context()
	w, part := newWriter(t, r), randomBytes(1, 5<<20)
	data := slices.Concat(part, make([]byte, hole), part)
	want, err := w.WriteBytes(ctx, data)
	require.NoError(t, err)

	f := w.NewFile(ctx)
	_, err = f.ReadFrom(iotest.HalfReader(bytes.NewReader(part)))
	require.NoError(t, errors.Join(err, f.WriteZeros(hole)))
	f.inFlight.Wait()
	partial, partialSize, err := f.Checkpoint()
	require.NoError(t, err)
	require.Greater(t, partialSize, int64(len(part)))
	_, err = f.Write(part)
	require.NoError(t, err)
	got, size, err := f.Finish()
	require.NoError(t, err)
	require.Equal(t, want, got)
	require.EqualValues(t, len(data), size)
	require.NoError(t, w.Flush(ctx))

	entries := []Entry{fileEntry("whole", got, len(data)), fileEntry("partial", partial, int(partialSize))}
	requireScatters(t, r, entries, files{"whole": data, "partial": data[:partialSize]})
	lists, err := r.Chunks(ctx, entries)
	require.NoError(t, err)
	require.True(t, slices.ContainsFunc(lists[0], func(c Chunk) bool { return r.Matches(c, zeros[:]) }))
	for _, c := range lists[0] {
		held := data[c.Offset : c.Offset+c.Length]
		require.True(t, r.Matches(c, held))
		held[0]++
		require.False(t, r.Matches(c, held))
	}
}

func TestStreamsDeduplicateAroundEdits(t *testing.T) {
	t.Parallel()
	r, ctx := open(t, newConfig(t)), t.Context()
	upload := func(data []byte) int64 {
		w := newWriter(t, r)
		f := w.NewStream(ctx)
		_, err := f.Write(data)
		require.NoError(t, err)
		_, _, err = f.Finish()
		require.NoError(t, errors.Join(err, w.Flush(ctx)))
		return w.UploadedBytes()
	}
	lines := textBytes(1, 20<<20)
	first := upload(lines)
	for i := range 5 {
		lines = slices.Insert(lines, i*len(lines)/5, []byte("{\"new\":true}\n")...)
	}
	require.Less(t, upload(lines), first/10)
}

func TestLooksRandom(t *testing.T) {
	t.Parallel()
	require.True(t, looksRandom(randomBytes(1, 1<<10)))
	require.True(t, looksRandom(randomBytes(1, 1<<20)))
	require.False(t, looksRandom(textBytes(1, 1<<20)))
	require.False(t, looksRandom(slices.Concat(randomBytes(1, 900<<10), textBytes(1, 40<<10))))
}

func TestLostPackFailsTheSnapshot(t *testing.T) {
	t.Parallel()
	r, spy := openSpied(t, newConfig(t))
	w, ctx, outage := newWriter(t, r), t.Context(), errors.New("outage")
	root, err := writeFiles(ctx, w, files{"in the lost pack": []byte("x")})
	require.NoError(t, err)
	spy.reset(failOn("put p", outage))
	_, err = w.WriteBytes(ctx, randomBytes(1, packSize+4<<20))
	require.ErrorIs(t, err, outage)
	spy.reset(nil)
	_, err = w.Save(ctx, Snapshot{Source: volume, Root: root, Checkpoint: true})
	require.ErrorIs(t, err, outage)
}

func TestSaveChecksWhatItRefersTo(t *testing.T) {
	t.Parallel()
	r, ctx, want := open(t, newConfig(t)), t.Context(), files{"a": []byte("from the parent")}
	entries := entriesOf(t, r, save(t, r, Snapshot{Source: volume}, want))
	saveEntries := func() (SnapshotID, error) {
		w := newWriter(t, r)
		root, err := w.WriteDir(ctx, entries)
		require.NoError(t, err)
		return w.Save(ctx, Snapshot{Source: volume, Root: root})
	}
	exists := func() bool {
		exists, err := r.Exists(ctx, entries[0].Object)
		require.NoError(t, err)
		return exists
	}

	require.NoError(t, r.Maintenance().mark(ctx, []content.Info{infoOf(t, r, entries[0].Object)}))
	require.False(t, exists())
	id, err := saveEntries()
	require.NoError(t, err)
	require.True(t, exists())
	requireHolds(t, r, id, want)

	entries[0].Object, err = ParseObjectID("00112233445566778899aabbccddeeff")
	require.NoError(t, err)
	_, err = saveEntries()
	require.ErrorIs(t, err, ErrCorrupt)
}

func TestConfig(t *testing.T) {
	t.Parallel()
	good := directoryConfig(t, filepath.Join(t.TempDir(), "new"))
	good.Transfer.Compression = " ZSTD "
	for want, spoil := range map[string]func(*Config){
		"no repository given": func(c *Config) { c.Location = Location{} },
		"there is no default": func(c *Config) { c.Password = " \n" },
		"no PEM certificate":  func(c *Config) { c.CABundle = []byte("text") },
		"unknown compression": func(c *Config) { c.Transfer.Compression = "rar" },
		"parallelism is -1":   func(c *Config) { c.Transfer.Parallelism = -1 },
		"500m is too small":   func(c *Config) { c.Cache.Limit = new(resource.MustParse("500m")) },
		"bandwidth of -1":     func(c *Config) { c.Transfer.Bandwidth = resource.NewQuantity(-1, resource.BinarySI) },
	} {
		bad := good
		spoil(&bad)
		err := Init(t.Context(), bad)
		require.ErrorContains(t, err, want)
		require.True(t, badinput.Is(err))
	}
	_, err := Open(t.Context(), good)
	require.ErrorIs(t, err, ErrNotInitialized)
	_, err = os.Stat(good.Location.String())
	require.ErrorIs(t, err, fs.ErrNotExist)

	good.Credentials.S3.SecretAccessKey = "hunter2"
	require.Equal(t, good.Location.String(), fmt.Sprintf("%+v", good))
	text, err := json.Marshal(good)
	require.NoError(t, err)
	var again Config
	require.NoError(t, json.Unmarshal(text, &again))
	require.Equal(t, good, again)
}
