package repository

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/internal/storage/store"
)

// world is a directory repository whose clients and store share a clock that tests move.
type world struct {
	t      *testing.T
	config Config
	ahead  atomic.Int64
	// aheadAtPut holds how far ahead the clock was when each blob was written.
	aheadAtPut sync.Map

	mu sync.Mutex
	// completed holds what each backup that was reported complete must restore to.
	completed map[string]files
}

func newWorld(t *testing.T) *world {
	t.Helper()
	w := &world{t: t, config: newConfig(t), completed: map[string]files{}}
	w.config.Clock = func() time.Time { return time.Now().Add(time.Duration(w.ahead.Load())) }
	return w
}

func (w *world) pass(d time.Duration) { w.ahead.Add(int64(d)) }

type shiftedStore struct {
	store.Store

	world *world
}

func (s shiftedStore) Put(ctx context.Context, id string, data store.Data, rechecks ...store.Recheck) error {
	s.world.aheadAtPut.Store(id, time.Duration(s.world.ahead.Load()))
	return s.Store.Put(ctx, id, data, rechecks...)
}

func (s shiftedStore) List(ctx context.Context, prefix string) ([]store.Blob, error) {
	blobs, err := s.Store.List(ctx, prefix)
	for i, b := range blobs {
		if ahead, found := s.world.aheadAtPut.Load(b.ID); found {
			blobs[i].Modified = b.Modified.Add(ahead.(time.Duration))
		}
	}
	return blobs, err
}

func (s shiftedStore) Extend(ctx context.Context, id string, r store.Retention) error {
	return store.Extend(ctx, s.Store, id, r)
}

func (s *spy) Extend(ctx context.Context, id string, r store.Retention) error {
	return store.Extend(ctx, s.Store, id, r)
}

// clientOff is a new process, whose clock is off by skew.
func (w *world) clientOff(skew time.Duration) (*Repository, *spy) {
	w.t.Helper()
	config := w.config
	config.Clock = func() time.Time { return w.config.Clock().Add(skew) }
	root, err := store.Open(w.t.Context(), config.Location, config.access())
	require.NoError(w.t, err)
	s := &spy{Store: shiftedStore{root, w}}
	r, err := openWith(w.t.Context(), config, s, knownKeys(w.t))
	require.NoError(w.t, err)
	w.t.Cleanup(func() { require.NoError(w.t, r.Close(context.Background())) })
	return r, s
}

func (w *world) client() *Repository {
	w.t.Helper()
	r, _ := w.clientOff(0)
	return r
}

// noise returns files of 40 KiB that do not compress, named after their seeds.
func noise(seeds ...uint64) files {
	contents := files{}
	for _, seed := range seeds {
		contents[string(rune('a'+seed))] = randomBytes(seed, 40<<10)
	}
	return contents
}

func (w *world) tryBackUp(r *Repository, name string, contents files) error {
	run := backupRun(name, name)
	id, err := trySave(w.t.Context(), r, Snapshot{Source: volume, Run: run}, contents)
	if err == nil {
		err = r.PutBackup(w.t.Context(), recordOf(run, id), nil)
	}
	if err == nil {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.completed[name] = contents
	}
	return err
}

func (w *world) backUp(name string, contents files) {
	w.t.Helper()
	require.NoError(w.t, w.tryBackUp(w.client(), name, contents))
}

func (w *world) delete(name string) {
	w.t.Helper()
	require.NoError(w.t, w.client().DeleteBackup(w.t.Context(), name))
	delete(w.completed, name)
}

func (w *world) prune() PruneResult {
	w.t.Helper()
	result, err := w.client().Maintenance().Prune(w.t.Context(), PruneOptions{})
	require.NoError(w.t, err)
	return result
}

// pruneDaily lets a day pass before each prune, and returns the bytes freed.
func (w *world) pruneDaily(days int) (freed int64) {
	w.t.Helper()
	for range days {
		w.pass(day + time.Minute)
		freed += w.prune().FreedBytes
	}
	return freed
}

func (w *world) verify(options VerifyOptions) VerifyResult {
	w.t.Helper()
	result, err := w.client().Maintenance().Verify(w.t.Context(), options)
	require.NoError(w.t, err)
	return result
}

func requireRestores(t *testing.T, r *Repository, want map[string]files) {
	t.Helper()
	backups, err := r.Backups(t.Context())
	require.NoError(t, err)
	var names []string
	for _, b := range backups {
		require.NoError(t, b.Err)
		names = append(names, b.Backup.Name)
		requireHolds(t, r, b.Contents, want[b.Backup.Name])
	}
	require.ElementsMatch(t, slices.Collect(maps.Keys(want)), names)
}

// requireWhole checks that exactly the completed backups are listed, and that they restore.
func (w *world) requireWhole() {
	w.t.Helper()
	requireRestores(w.t, w.client(), w.completed)
}

func (w *world) requireSound() {
	w.t.Helper()
	w.requireWhole()
	require.Empty(w.t, w.verify(VerifyOptions{ReadDataPercent: 100}).Problems)
}

func (w *world) dataBytes() (size int64) {
	w.t.Helper()
	packs, err := w.client().store.List(w.t.Context(), "p")
	require.NoError(w.t, err)
	for _, b := range packs {
		size += b.Size
	}
	return size
}

// place returns the file that holds a backup's file, or with "" its directory, and where.
func (w *world) place(backup, file string) (path string, offset int) {
	w.t.Helper()
	r := w.client()
	b, err := r.Backup(w.t.Context(), backup)
	require.NoError(w.t, err)
	s, err := r.Snapshot(w.t.Context(), b.Contents)
	require.NoError(w.t, err)
	object := s.Root.Object
	for _, e := range entriesOf(w.t, r, b.Contents) {
		if e.Name == file {
			object = e.Object
		}
	}
	info := infoOf(w.t, r, object)
	return fileOf(w.t, w.config, string(info.PackBlobID)), int(info.PackOffset)
}

func (w *world) flip(backup, file string) {
	w.t.Helper()
	path, offset := w.place(backup, file)
	flipBit(w.t, path, offset+20)
}

func isWrite(request string) bool {
	return strings.HasPrefix(request, "put") || strings.HasPrefix(request, "delete")
}

var errKilled = errors.New("killed")

// killAfter lets n writes through.
func killAfter(n int) func(string) error {
	return func(request string) error {
		if isWrite(request) {
			n--
		}
		if n < 0 {
			return errKilled
		}
		return nil
	}
}

// pauseAt runs meanwhile while write n is on its way, and reports through reached whether it came to that.
func pauseAt(n int, reached *bool, meanwhile func()) func(string) error {
	return func(request string) error {
		if isWrite(request) {
			if n--; n == -1 {
				*reached = true
				meanwhile()
			}
		}
		return nil
	}
}
