// Package requests counts what commands ask of the store. Run it with `make bench-requests`.
package requests

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/engine/backup"
	"cofferdam.dev/cofferdam/internal/engine/run"
	"cofferdam.dev/cofferdam/internal/storage/repository"
	"cofferdam.dev/cofferdam/test/bench/link"
	"cofferdam.dev/cofferdam/test/testenv"
)

var (
	binary = flag.String("cofferdam", "", "the program to measure, if not this tree's")
	delay  = flag.Duration("delay", 50*time.Millisecond, "what the proxy adds to each request")
	trace  = flag.Bool("each", false, "print every request, with its round trip")
	counts = flag.String("backups", "0,30,290,10000", "how many backups the repositories have")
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
	u.Run(0, "repo", "init")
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
			u := newBench(b)
			u.fill(b, count)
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

// fill makes backups in this process, which spares deriving the key for each.
func (u *bench) fill(b *testing.B, count int) {
	location, err := repository.ParseLocation(u.bucket.URL())
	require.NoError(b, err)
	repo, err := repository.Open(b.Context(), repository.Config{
		Location: location, Password: password,
		Credentials: repository.Credentials{S3: repository.S3Credentials{AccessKeyID: u.bucket.AccessKey, SecretAccessKey: u.bucket.SecretKey}},
	})
	require.NoError(b, err)
	for i := range count {
		made := &v1alpha1.Backup{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("backup", i)}}
		_, err := backup.Files(b.Context(), run.Env{Repo: repo, ClusterName: "default"}, made, u.files)
		require.NoError(b, err)
	}
	require.NoError(b, repo.Close(b.Context()))
}
