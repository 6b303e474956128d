package store_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/api/resource"

	"cofferdam.dev/cofferdam/internal/badinput"
	_ "cofferdam.dev/cofferdam/internal/cli/flagname" // messages name flags
	"cofferdam.dev/cofferdam/internal/storage/repository"
	"cofferdam.dev/cofferdam/internal/storage/repository/relay"
	"cofferdam.dev/cofferdam/internal/storage/repository/repositorytest"
	"cofferdam.dev/cofferdam/internal/storage/store"
)

func noise(n int) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

func TestDirectory(t *testing.T) {
	t.Parallel()
	root := t.TempDir()
	testLocation(t, func(t *testing.T, name string) repository.Config { return configAt(t, filepath.Join(root, name)) })
}

func TestBuckets(t *testing.T) {
	t.Parallel()
	for name, start := range buckets {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := start(t)
			testLocation(t, b.config)
			t.Run("mistakes", func(t *testing.T) { testMistakes(t, b) })
			t.Run("private CA", func(t *testing.T) { testPrivateCA(t, b) })
			t.Run("faults", func(t *testing.T) { testFaults(t, b) })
			t.Run("connections", func(t *testing.T) { testConnections(t, b) })
		})
	}
}

func TestRelay(t *testing.T) {
	t.Parallel()
	s, err := relay.Dial(serve(t, openStore(t, configAt(t, t.TempDir()))))
	require.NoError(t, err)
	testBlobs(t, s)
	require.NoError(t, s.Close())

	config := repositorytest.NewConfig(t)
	config.Relay = serve(t, openStore(t, config))
	testSnapshot(t, config)
}

// testLocation is the suite that every kind of location passes.
func testLocation(t *testing.T, at func(t *testing.T, prefix string) repository.Config) {
	t.Run("blobs", func(t *testing.T) {
		s := openStore(t, at(t, "some blobs/é"))
		require.NoError(t, openStore(t, at(t, "some blobs/é2")).Put(t.Context(), packID("1"), store.Bytes("a neighbour")))
		testBlobs(t, s)
		for range 2 {
			require.NoError(t, s.Delete(t.Context(), packID("1")))
		}
		_, err := s.Get(t.Context(), packID("1"), 0, store.Whole, nil)
		require.ErrorIs(t, err, store.ErrNotFound)

		err = repository.Init(t.Context(), at(t, "some blobs"))
		require.ErrorContains(t, err, "is not empty")
		require.True(t, badinput.Is(err))
	})
	t.Run("repository", func(t *testing.T) {
		config := at(t, "new/repository")
		_, err := repository.Open(t.Context(), config)
		require.ErrorIs(t, err, repository.ErrNotInitialized)
		occupant, err := openStore(t, at(t, "new")).Occupant(t.Context())
		require.NoError(t, err)
		require.Empty(t, occupant)

		require.NoError(t, repository.Init(t.Context(), config))
		require.ErrorIs(t, repository.Init(t.Context(), config), repository.ErrAlreadyInitialized)
		testSnapshot(t, config)

		config.Password = "another key"
		_, err = repository.Open(t.Context(), config)
		require.ErrorIs(t, err, repository.ErrWrongKey)
	})
}

func testBlobs(t *testing.T, s store.Store) {
	ctx, data := t.Context(), noise(3<<20)
	size := int64(len(data))
	_, err := s.Get(ctx, packID("1"), 0, 10, nil)
	require.ErrorIs(t, err, store.ErrNotFound)
	require.NoError(t, s.Put(ctx, packID("1"), store.Bytes(data)))
	require.NoError(t, s.Put(ctx, packID("2"), store.Bytes("x")))

	for _, c := range []struct{ offset, length, from, to int64 }{
		{0, store.Whole, 0, size}, {0, 1, 0, 1}, {70000, 5, 70000, 70005}, {size - 3, 100, size - 3, size}, {size + 1, 5, 0, 0},
	} {
		got, err := s.Get(ctx, packID("1"), c.offset, c.length, make([]byte, 8))
		require.NoError(t, err, c)
		require.True(t, bytes.Equal(data[c.from:c.to], got), c)
	}
	for prefix, want := range map[string]int{"": 2, "p": 2, "p111": 1, packID("2"): 1, "q": 0} {
		blobs, err := s.List(ctx, prefix)
		require.NoError(t, err)
		require.Len(t, blobs, want, prefix)
	}
	blobs, err := s.List(ctx, "p1")
	require.NoError(t, err)
	require.Equal(t, store.Blob{ID: packID("1"), Size: size, Modified: blobs[0].Modified}, blobs[0])
	require.WithinDuration(t, time.Now(), blobs[0].Modified, time.Hour)

	cancelled, cancel := context.WithCancel(ctx)
	cancel()
	_, err = s.List(cancelled, "")
	require.ErrorIs(t, err, context.Canceled)
}

func testSnapshot(t *testing.T, config repository.Config) {
	ctx, repo, data := t.Context(), repositorytest.Open(t, config), noise(18<<20)
	w, err := repo.NewWriter(ctx)
	require.NoError(t, err)
	id, err := w.WriteBytes(ctx, data)
	require.NoError(t, err)
	root, err := w.WriteDir(ctx, []repository.Entry{{Name: "f", Type: repository.EntryFile, Size: int64(len(data)), Object: id}})
	require.NoError(t, err)
	saved, err := w.Save(ctx, repository.Snapshot{Source: repository.Source{Kind: repository.SourceFiles}, Root: root})
	require.NoError(t, err)
	require.NoError(t, w.Close(ctx))

	config.Relay = nil
	other := repositorytest.Open(t, config)
	record := repository.BackupRecord{Contents: saved}
	record.Backup.Name, record.Backup.UID = "shop", "1"
	require.NoError(t, other.PutBackup(ctx, record, nil))

	record, err = repo.Backup(ctx, "shop")
	require.NoError(t, err)
	snapshot, err := repo.Snapshot(ctx, record.Contents)
	require.NoError(t, err)
	entries, err := repo.ReadDir(ctx, snapshot.Root)
	require.NoError(t, err)
	var got bytes.Buffer
	require.NoError(t, repo.ReadEach(ctx, entries, func(_ int, r io.Reader) error {
		_, err := got.ReadFrom(r)
		return err
	}))
	require.True(t, bytes.Equal(data, got.Bytes()))
	require.NoError(t, other.DeleteBackup(ctx, "1"))
	_, err = repo.Backup(ctx, "shop")
	require.ErrorIs(t, err, repository.ErrNotFound)
}

// requireBothFail checks the one line that Init and Open each give.
func requireBothFail(t *testing.T, config repository.Config, message string) {
	t.Helper()
	_, openErr := repository.Open(t.Context(), config)
	for _, err := range []error{openErr, repository.Init(t.Context(), config)} {
		require.ErrorContains(t, err, message)
		require.NotContains(t, err.Error(), "\n")
		require.NotContains(t, err.Error(), "not-the-secret")
		t.Log(err)
	}
}

func testMistakes(t *testing.T, b bucket) {
	missing := b
	missing.name = "no-such-bucket"
	requireBothFail(t, missing.config(t, ""), `no such bucket "no-such-bucket"`)

	if refused := b; b.wrong != (store.Credentials{}) {
		refused.credentials = b.wrong
		requireBothFail(t, refused.config(t, ""), "access refused")
	}

	plain := b.behind(t, (*httptest.Server).Start).bucket
	plain.endpoint = strings.Replace(plain.endpoint, "http:", "https:", 1)
	requireBothFail(t, plain.config(t, ""), "does not speak TLS")

	hangsUp := b.behind(t, (*httptest.Server).Start)
	hangsUp.intercept.Store(new(func(http.ResponseWriter, *http.Request, http.Handler) { panic(http.ErrAbortHandler) }))
	requireBothFail(t, hangsUp.config(t, ""), "cannot reach the store")
}

func TestSilentServer(t *testing.T) {
	t.Parallel()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer func() { require.NoError(t, listener.Close()) }()
	config := configAt(t, fmt.Sprintf("s3://backups?region=r&endpoint=http://%s", listener.Addr()))
	config.Credentials.S3 = store.S3Credentials{AccessKeyID: "id", SecretAccessKey: "secret"}
	_, err = repository.Open(t.Context(), config)
	require.ErrorContains(t, err, "cannot reach the store: no answer in 10s")
}

func testPrivateCA(t *testing.T, b bucket) {
	f := b.behind(t, (*httptest.Server).StartTLS)
	config := f.config(t, "tls")
	requireBothFail(t, config, "--cacert")
	config.CABundle = f.ca
	testBlobs(t, openStore(t, config))
}

// truncating cuts a response off in the middle of a large body.
type truncating struct{ http.ResponseWriter }

func (w truncating) Write(p []byte) (int, error) {
	if len(p) > 4096 {
		_, _ = w.ResponseWriter.Write(p[:4096])
		panic(http.ErrAbortHandler)
	}
	return w.ResponseWriter.Write(p)
}

func testFaults(t *testing.T, b bucket) {
	f := b.behind(t, (*httptest.Server).Start)
	s := openStore(t, f.config(t, "faults"))
	_, err := s.List(t.Context(), "")
	require.NoError(t, err)
	var requests atomic.Int32
	f.intercept.Store(new(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		switch requests.Add(1) % 7 {
		case 1:
			http.Error(w, "slow down", http.StatusServiceUnavailable)
		case 2:
			panic(http.ErrAbortHandler)
		case 4:
			http.Error(w, "slow down", http.StatusTooManyRequests)
		case 5:
			server.ServeHTTP(truncating{w}, r)
		default:
			server.ServeHTTP(w, r)
		}
	}))
	testBlobs(t, s)
}

func testConnections(t *testing.T, b bucket) {
	const workers = 8
	f := b.behind(t, (*httptest.Server).Start)
	s := openStore(t, f.config(t, "connections"))
	require.NoError(t, s.Put(t.Context(), packID("1"), store.Bytes(noise(1000))))
	for range 10 {
		var group errgroup.Group
		for range workers {
			group.Go(func() error {
				_, err := s.Get(t.Context(), packID("1"), 10, 500, nil)
				return err
			})
		}
		require.NoError(t, group.Wait())
	}
	require.LessOrEqual(t, int(f.connections.Load()), 2*workers)
}

func TestS3WithoutCRC32C(t *testing.T) {
	t.Parallel()
	f := buckets["s3"](t).behind(t, (*httptest.Server).Start)
	var rejected atomic.Int32
	f.intercept.Store(new(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if r.Method == http.MethodPut && r.Header.Get("Content-Md5") == "" {
			rejected.Add(1)
			http.Error(w, "unknown header", http.StatusNotImplemented)
			return
		}
		server.ServeHTTP(w, r)
	}))
	testBlobs(t, openStore(t, f.config(t, "")))
	require.EqualValues(t, 1, rejected.Load())
}

func TestS3UploadDamagedInTransit(t *testing.T) {
	t.Parallel()
	f := buckets["s3"](t).behind(t, (*httptest.Server).Start)
	var damaged atomic.Bool
	f.intercept.Store(new(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if r.Method == http.MethodPut && !damaged.Swap(true) {
			r.Body = io.NopCloser(strings.NewReader("bad!"))
		}
		server.ServeHTTP(w, r)
	}))
	s := openStore(t, f.config(t, ""))
	require.NoError(t, s.Put(t.Context(), packID("1"), store.Bytes("good")))
	got, err := s.Get(t.Context(), packID("1"), 0, store.Whole, nil)
	require.NoError(t, err)
	require.Equal(t, "good", string(got))
}

// A limit can only make things slower, so a busy machine cannot fail this.
func TestBandwidthLimit(t *testing.T) {
	t.Parallel()
	for _, config := range []repository.Config{configAt(t, t.TempDir()), buckets["s3"](t).config(t, "")} {
		config.Transfer.Bandwidth = resource.NewQuantity(1<<20, resource.BinarySI)
		s, start := openStore(t, config), time.Now()
		require.NoError(t, s.Put(t.Context(), packID("1"), store.Bytes(noise(512<<10))))
		require.Greater(t, time.Since(start), 350*time.Millisecond)
		start = time.Now()
		_, err := s.Get(t.Context(), packID("1"), 0, store.Whole, nil)
		require.NoError(t, err)
		require.Greater(t, time.Since(start), 350*time.Millisecond)
	}
}
