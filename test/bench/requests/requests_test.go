// Package requests counts what commands ask of the store. Run it with `make bench-requests`.
package requests

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/engine/backup"
	"cofferdam.dev/cofferdam/internal/engine/run"
	"cofferdam.dev/cofferdam/internal/storage/repository"
	"cofferdam.dev/cofferdam/internal/storage/store"
	"cofferdam.dev/cofferdam/test/bench/link"
	"cofferdam.dev/cofferdam/test/testenv"
)

var (
	binary = flag.String("cofferdam", "", "the program to measure, if not this tree's")
	delay  = flag.Duration("delay", 50*time.Millisecond, "what the proxy adds to each request")
	trace  = flag.Bool("each", false, "print every request, with its round trip")
	counts = flag.String("backups", "0,30,290,10000", "how many backups the repositories have")
	keep   = flag.String("keep", "", "a directory that keeps those repositories for the next run")
)

const password = "a key for the benchmark"

// bench is a user whose repository is behind a proxy.
type bench struct {
	*testenv.User

	bucket *testenv.Bucket
	proxy  *link.Proxy
	// files is a directory with one small file.
	files string
}

func newBench(b *testing.B) *bench {
	cluster, bucket := testenv.Shared(b), testenv.NewBucket(b)
	proxy, err := link.NewProxy(bucket.Endpoint)
	require.NoError(b, err)
	b.Cleanup(proxy.Close)
	u := &bench{bucket: bucket, proxy: proxy, files: b.TempDir()}
	proxied := *bucket
	proxied.Endpoint = u.proxy.URL
	u.User = testenv.NewBareUser(b, cluster, cluster.NamespaceName(b)).WithBucket(&proxied).With("COFFERDAM_PASSWORD=" + password)
	u.Binary = cmp.Or(*binary, u.Binary)
	require.NoError(b, os.WriteFile(filepath.Join(u.files, "file"), []byte("small"), 0o600))
	return u
}

func (u *bench) measure(what string, args ...string) {
	began := time.Now()
	requests := u.proxy.Watch(*delay, func() { u.Run(0, args...) })
	fmt.Printf("| %s | %d | %d | %.1f s |\n", what, len(requests), link.RoundTrips(requests, *trace), time.Since(began).Seconds())
}

func printHeader(title string) {
	fmt.Printf("\n| %s | Requests | Round trips | Time |\n|---|--:|--:|--:|\n", title)
}

func BenchmarkTinyRepository(b *testing.B) {
	u := newBench(b)
	u.Run(0, "repo", "init")
	namespace := u.Namespace(b)
	u.Kubectl(b, "", "create", "configmap", "settings", "-n", namespace, "--from-literal", "a=b")
	objects := []string{"--include-namespaces", namespace, "--include-resources", "configmaps"}
	u.Run(0, append([]string{"backup", "create", "objects"}, objects...)...)
	u.Run(0, "files", "backup", u.files, "--name", "files")

	printHeader("In a tiny repository")
	u.measure("`backup get`", "backup", "get")
	u.measure("`backup ls`", "backup", "ls", "objects")
	u.measure("`backup extract`", "backup", "extract", "files", "--to", b.TempDir())
	u.measure("unchanged backup of objects", append([]string{"backup", "create", "objects-again"}, objects...)...)
	u.measure("unchanged backup of files", "files", "backup", u.files, "--name", "files-again")
	u.measure("restore of objects", "restore", "create", "--from-backup", "objects", "--namespace-mappings", namespace+":"+u.NamespaceName(b))
	u.measure("`backup delete`", "backup", "delete", "objects", "--confirm")
}

func BenchmarkManyBackups(b *testing.B) {
	for text := range strings.SplitSeq(*counts, ",") {
		b.Run(text, func(b *testing.B) {
			count, err := strconv.Atoi(text)
			require.NoError(b, err)
			filled := fill(b, filepath.Join(cmp.Or(*keep, b.TempDir()), text), count)
			u := newBench(b)
			u.upload(b, filled)
			printHeader(fmt.Sprintf("With %d backups", count))
			u.measure("`backup get`", "backup", "get")
			u.measure("one more backup", "files", "backup", u.files, "--name", "more")
			if count <= 1000 { // These read every backup.
				u.measure("`repo prune`", "repo", "prune")
				u.measure("`repo verify`", "repo", "verify")
			}
		})
	}
}

// fill makes a repository with backups of one small file, as fast as it can: in a directory, and in this process.
func fill(b *testing.B, dir string, count int) repository.Location {
	location, err := repository.ParseLocation(dir)
	require.NoError(b, err)
	config, files := repository.Config{Location: location, Password: password}, b.TempDir()
	err = repository.Init(b.Context(), config)
	if errors.Is(err, repository.ErrAlreadyInitialized) {
		return location
	}
	require.NoError(b, errors.Join(err, os.WriteFile(filepath.Join(files, "file"), []byte("small"), 0o600)))
	repo, err := repository.Open(b.Context(), config)
	require.NoError(b, err)
	for i := range count {
		made := &v1alpha1.Backup{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("backup", i)}}
		_, err := backup.Files(b.Context(), run.Env{Repo: repo, ClusterName: "default"}, made, files)
		require.NoError(b, err)
	}
	require.NoError(b, repo.Close(b.Context()))
	return location
}

// upload puts a repository's blobs in the bucket as they are.
func (u *bench) upload(b *testing.B, from repository.Location) {
	to, err := store.ParseLocation(u.bucket.URL())
	require.NoError(b, err)
	source, err := store.Open(b.Context(), from, store.Access{})
	require.NoError(b, err)
	target, err := store.Open(b.Context(), to, store.Access{
		Credentials: store.Credentials{S3: store.S3Credentials{AccessKeyID: u.bucket.AccessKey, SecretAccessKey: u.bucket.SecretKey}},
	})
	require.NoError(b, err)
	blobs, err := source.List(b.Context(), "")
	require.NoError(b, err)
	var uploads errgroup.Group
	uploads.SetLimit(16)
	for _, blob := range blobs {
		uploads.Go(func() error {
			data, err := source.Get(b.Context(), blob.ID, 0, store.Whole, nil)
			if err != nil {
				return err
			}
			return target.Put(b.Context(), blob.ID, store.Bytes(data))
		})
	}
	require.NoError(b, errors.Join(uploads.Wait(), source.Close(), target.Close()))
}
