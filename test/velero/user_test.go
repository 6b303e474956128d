// Package velero runs the real binary on buckets that the real Velero wrote.
package velero

import (
	"bytes"
	"context"
	"encoding/json"
	"flag"
	"io/fs"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/internal/testenv"
)

func TestMain(m *testing.M) {
	// These tests wait for pods more than they compute. A -parallel flag still wins.
	if err := flag.Set("test.parallel", "6"); err != nil {
		log.Fatal(err)
	}
	os.Exit(m.Run())
}

// samplePath returns a path in the test data of internal/velero.
func samplePath(t *testing.T, path ...string) string {
	t.Helper()
	dir, err := filepath.Abs(filepath.Join("..", "..", "internal", "velero"))
	require.NoError(t, err)
	return filepath.Join(dir, filepath.Join(path...))
}

func sample(t *testing.T, path ...string) string {
	t.Helper()
	return samplePath(t, "testdata", filepath.Join(path...))
}

// user is someone with a shell, and a temporary directory that must be empty after every command.
type user struct {
	t               *testing.T
	home, temporary string
	env             []string
}

func newUser(t *testing.T) *user {
	t.Helper()
	u := &user{t: t, home: t.TempDir(), temporary: t.TempDir()}
	u.export("HOME="+u.home, "TMPDIR="+u.temporary)
	return u
}

func (u *user) export(variables ...string) { u.env = append(u.env, variables...) }

// withMovers gives the user the lab's cluster, and returns Cofferdam's namespace in it.
func (u *user) withMovers(c *testenv.Cluster) string {
	u.t.Helper()
	namespace := c.NamespaceName(u.t)
	u.export("KUBECONFIG="+c.Kubeconfig, "COFFERDAM_IMAGE="+testenv.Image(u.t), "COFFERDAM_NAMESPACE="+namespace)
	return namespace
}

func (u *user) reaches(bucket *testenv.Bucket) {
	u.export(bucket.Env()...)
	u.export("COFFERDAM_POD_ENDPOINT=" + bucket.PodEndpoint)
}

func (u *user) withRepository(url string) {
	u.t.Helper()
	u.export("COFFERDAM_REPO="+url, "COFFERDAM_PASSWORD="+testenv.Name("key"))
	u.ok("repo", "init")
}

func (u *user) command(args ...string) *exec.Cmd {
	u.t.Helper()
	binary := testenv.Binary(u.t)
	ctx, cancel := context.WithTimeout(u.t.Context(), 4*time.Minute)
	u.t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, binary, args...)
	cmd.Dir, cmd.Env = u.home, u.env
	return cmd
}

// exits runs a command that must end with status.
func (u *user) exits(status int, args ...string) (stdout, stderr string) {
	u.t.Helper()
	var out, errs bytes.Buffer
	cmd := u.command(args...)
	cmd.Stdout, cmd.Stderr = &out, &errs
	if err := cmd.Run(); err != nil {
		require.ErrorAs(u.t, err, new(*exec.ExitError))
	}
	u.t.Logf("cofferdam %s\n%s%.3000s", strings.Join(args, " "), &errs, &out)
	require.Equal(u.t, status, cmd.ProcessState.ExitCode())
	require.Empty(u.t, u.litter())
	return out.String(), errs.String()
}

func (u *user) ok(args ...string) string {
	u.t.Helper()
	stdout, _ := u.exits(0, args...)
	return stdout
}

func (u *user) litter() []os.DirEntry {
	u.t.Helper()
	entries, err := os.ReadDir(u.temporary)
	require.NoError(u.t, err)
	return entries
}

func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(text), &value))
	return value
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(data)
}

// upload puts a sample into a new bucket, and fails the test if anything is written or deleted there afterwards.
func upload(t *testing.T, name string) *testenv.Bucket {
	t.Helper()
	bucket, dir := testenv.NewBucket(t), sample(t, name)
	require.NoError(t, bucket.Client.EnableVersioning(t.Context(), bucket.Name))
	require.NoError(t, fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && (strings.HasPrefix(path, "backups/") || strings.HasPrefix(path, "kopia/")) {
			_, err = bucket.Client.FPutObject(t.Context(), bucket.Name, path, filepath.Join(dir, path), minio.PutObjectOptions{})
		}
		return err
	}))
	versions := func() (all []string) {
		for object := range bucket.Client.ListObjectsIter(context.Background(), bucket.Name, minio.ListObjectsOptions{Recursive: true, WithVersions: true}) {
			require.NoError(t, object.Err)
			all = append(all, object.Key+" "+object.VersionID)
		}
		return all
	}
	before := versions()
	require.NotEmpty(t, before)
	t.Cleanup(func() { require.Equal(t, before, versions(), "Velero's bucket was changed") })
	return bucket
}
