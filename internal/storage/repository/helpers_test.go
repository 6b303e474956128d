package repository

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/types"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/storage/store"
)

const testPassword = "a key for tests"

var volume = Source{Kind: SourceVolume, Cluster: "east", Namespace: "shop", Name: "data"}

func directoryConfig(t testing.TB, dir string) Config {
	t.Helper()
	location, err := ParseLocation(dir)
	require.NoError(t, err)
	return Config{Location: location, Password: testPassword}
}

// testKeys are shared by the tests' repositories, as deriving a key is slow on purpose.
var testKeys = sync.OnceValues(func() (keys, error) {
	blobs, err := newKeyBlobs(context.Background(), Config{Password: testPassword})
	if err != nil {
		return keys{}, err
	}
	return unlock(context.Background(), blobs, testPassword)
})

func knownKeys(t testing.TB) keys {
	t.Helper()
	k, err := testKeys()
	require.NoError(t, err)
	return k
}

func newConfig(t testing.TB) Config {
	t.Helper()
	config, k := directoryConfig(t, t.TempDir()), knownKeys(t).held
	root, err := store.Open(t.Context(), config.Location, config.access())
	require.NoError(t, err)
	require.NoError(t, newBlobs(config, root, ObjectLock{}).putAll(t.Context(),
		namedBlob{keyBlob.id, k.key}, namedBlob{keyBlob.copyID, k.key}, namedBlob{settingsBlob.id, k.settings}, namedBlob{settingsBlob.copyID, k.settings},
		gateBlob(gateNew), sentinel()))
	return config
}

func open(t testing.TB, config Config) *Repository {
	t.Helper()
	r, err := openKnowing(t.Context(), config, knownKeys(t))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, r.Close(context.Background())) })
	return r
}

// spy counts requests, and fails those that fault objects to.
type spy struct {
	store.Store

	mu       sync.Mutex
	requests []string
	fetched  int64
	fault    func(request string) error
	// garble, if set, may change each answer.
	garble func(answer []byte) []byte
}

func openSpied(t testing.TB, config Config) (*Repository, *spy) {
	t.Helper()
	return openGarbled(t, config, nil)
}

func openGarbled(t testing.TB, config Config, garble func([]byte) []byte) (*Repository, *spy) {
	t.Helper()
	root, err := store.Open(t.Context(), config.Location, config.access())
	require.NoError(t, err)
	s := &spy{Store: root, garble: garble}
	r, err := openWith(t.Context(), config, s, knownKeys(t))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, r.Close(context.Background())) })
	return r, s
}

func (s *spy) see(request string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests = append(s.requests, request)
	if s.fault != nil {
		return s.fault(request)
	}
	return nil
}

func (s *spy) reset(fault func(string) error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests, s.fetched, s.fault = nil, 0, fault
}

func (s *spy) count(prefix string) (n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, request := range s.requests {
		if strings.HasPrefix(request, prefix) {
			n++
		}
	}
	return n
}

func (s *spy) Get(ctx context.Context, id string, offset, length int64, buf []byte) ([]byte, error) {
	if err := s.see("get " + id); err != nil {
		return nil, err
	}
	data, err := s.Store.Get(ctx, id, offset, length, buf)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fetched += int64(len(data))
	if s.garble != nil && len(data) > 0 {
		data = s.garble(data)
	}
	return data, err
}

func (s *spy) Put(ctx context.Context, id string, data store.Data, rechecks ...store.Recheck) error {
	if err := s.see("put " + id); err != nil {
		return err
	}
	return s.Store.Put(ctx, id, data, rechecks...)
}

func (s *spy) List(ctx context.Context, prefix string) ([]store.Blob, error) {
	if err := s.see("list " + prefix); err != nil {
		return nil, err
	}
	return s.Store.List(ctx, prefix)
}

func (s *spy) Delete(ctx context.Context, id string, rechecks ...store.Recheck) error {
	if err := s.see("delete " + id); err != nil {
		return err
	}
	return s.Store.Delete(ctx, id, rechecks...)
}

func randomBytes(seed uint64, n int) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8), byte(seed >> 16)}).Read(data)
	return data
}

// textBytes compresses about as a log does.
func textBytes(seed uint64, n int) []byte {
	random := rand.New(rand.NewPCG(seed, 0))
	data := make([]byte, 0, n+128)
	for len(data) < n {
		data = fmt.Appendf(data, `{"order":%d,"customer":"c-%d","status":"shipped","total":%d}`+"\n", random.Uint32(), random.IntN(5000), random.IntN(900))
	}
	return data[:n]
}

type files map[string][]byte

func newWriter(t testing.TB, r *Repository) *Writer {
	t.Helper()
	w, err := r.NewWriter(t.Context())
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, w.Close(context.Background())) })
	return w
}

func fileEntry(name string, id ObjectID, size int) Entry {
	return Entry{Name: name, Type: EntryFile, Mode: 0o644, ModTime: time.Unix(1700000000, 5).UTC(), Size: int64(size), Object: id}
}

func writeFiles(ctx context.Context, w *Writer, contents files) (Entry, error) {
	var entries []Entry
	for name, data := range contents {
		id, err := w.WriteBytes(ctx, data)
		if err != nil {
			return Entry{}, err
		}
		entries = append(entries, fileEntry(name, id, len(data)))
	}
	return w.WriteDir(ctx, entries)
}

func trySave(ctx context.Context, r *Repository, s Snapshot, contents files) (SnapshotID, error) {
	w, err := r.NewWriter(ctx)
	if err != nil {
		return "", err
	}
	if s.Root, err = writeFiles(ctx, w, contents); err != nil {
		return "", err
	}
	return w.Save(ctx, s)
}

func save(t testing.TB, r *Repository, s Snapshot, contents files) SnapshotID {
	t.Helper()
	id, err := trySave(t.Context(), r, s, contents)
	require.NoError(t, err)
	return id
}

func tryLoad(ctx context.Context, r *Repository, id SnapshotID) (files, error) {
	s, err := r.Snapshot(ctx, id)
	if err != nil {
		return nil, err
	}
	entries, err := r.ReadDir(ctx, s.Root)
	if err != nil {
		return nil, err
	}
	contents := files{}
	return contents, r.ReadEach(ctx, entries, func(i int, r io.Reader) (err error) {
		contents[entries[i].Name], err = io.ReadAll(r)
		return err
	})
}

func requireHolds(t testing.TB, r *Repository, id SnapshotID, want files) {
	t.Helper()
	got, err := tryLoad(t.Context(), r, id)
	require.NoError(t, err)
	require.Len(t, got, len(want))
	for name, data := range want {
		require.True(t, string(data) == string(got[name]), "%s differs", name)
	}
}

func backupRun(name, uid string) Run { return Run{Kind: v1alpha1.BackupKind, UID: uid, Name: name} }

func recordOf(run Run, contents SnapshotID) BackupRecord {
	b := BackupRecord{Contents: contents}
	b.Backup.Name, b.Backup.UID = run.Name, types.UID(run.UID)
	return b
}

// tryBackUp makes a backup whose one file holds its UID.
func tryBackUp(ctx context.Context, r *Repository, name, uid string) error {
	run := backupRun(name, uid)
	id, err := trySave(ctx, r, Snapshot{Source: volume, Run: run}, files{"uid": []byte(uid)})
	if err != nil {
		return err
	}
	return r.PutBackup(ctx, recordOf(run, id), nil)
}

// requireBackups checks that exactly these backups are listed, and that each can be read.
func requireBackups(t testing.TB, r *Repository, names ...string) {
	t.Helper()
	backups, err := r.Backups(t.Context())
	require.NoError(t, err)
	var got []string
	for _, b := range backups {
		require.NoError(t, b.Err)
		requireHolds(t, r, b.Contents, files{"uid": []byte(b.Backup.UID)})
		got = append(got, b.Backup.Name)
	}
	require.ElementsMatch(t, names, got)
}

// blobFiles returns the files of the blobs that start with a letter.
func blobFiles(t testing.TB, config Config, letter string) []string {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(config.Location.String(), letter, "*", "*.f"))
	require.NoError(t, err)
	return paths
}

func flipBit(t testing.TB, path string, offset int) {
	t.Helper()
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	data[offset] ^= 1
	require.NoError(t, os.WriteFile(path, data, 0o600))
}

func failOn(prefix string, err error) func(string) error {
	return func(request string) error {
		if strings.HasPrefix(request, prefix) {
			return err
		}
		return nil
	}
}

// allBytes returns the names and contents of all that is below dir.
func allBytes(t testing.TB, dir string) (all []byte) {
	t.Helper()
	require.NoError(t, filepath.WalkDir(dir, func(path string, entry os.DirEntry, err error) error {
		all = append(all, strings.TrimPrefix(path, dir)...)
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := os.ReadFile(path)
		all = append(all, data...)
		return err
	}))
	return all
}

// scatter delivers the contents of files in pieces. An empty file gets no call.
func scatter(ctx context.Context, r *Repository, files []Entry, deliver func(i int, offset int64, data []byte) error) error {
	lists, err := r.Chunks(ctx, files)
	if err != nil {
		return err
	}
	chunks := slices.Concat(lists...)
	owners := make([]int, 0, len(chunks))
	for i, list := range lists {
		for range list {
			owners = append(owners, i)
		}
	}
	return r.ScatterChunks(ctx, chunks, func(i int, data []byte) error { return deliver(owners[i], chunks[i].Offset, data) })
}
