package e2e

import (
	"encoding/base64"
	"io"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/minio/minio-go/v7"
	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/test/testenv"
)

func TestJobThroughMinIO(t *testing.T) {
	t.Parallel()
	doTheJob(t, newUser(t).withBucket())
}

func TestJobThroughADirectoryWithAnInstalledBinary(t *testing.T) {
	testenv.Need(t, testenv.Nodes)
	installed := installFromGit(t) // It takes the longest, so it does not wait for this test's turn.
	t.Parallel()
	u := newUser(t)
	u.Binary = installed()
	reference := "cofferdam:" + testenv.Name("installed")
	u.ok("image", "--tag", reference, "--output", "image.tar")
	testenv.LoadArchive(t, filepath.Join(u.Dir, "image.tar"))
	u.Export("COFFERDAM_IMAGE=" + reference)
	u = u.withDirectory()
	doTheJob(t, u)
	require.Contains(t, strings.Join(slices.Collect(maps.Values(storedBlobs(t, u))), ""), "scrypt-65536-8-1", "only the tests' own build does without")
}

func doTheJob(t *testing.T, u *user) {
	s := newShop(t)
	s.addUnmountedClaim("archive")
	data, archive := s.fingerprint("data"), s.fingerprint("archive")

	// Compression alone would hide the words that requireNothingReadable looks for.
	summary := u.ok(s.backup("shop", "--compression", "none")...)
	require.Contains(t, summary, "Backup shop: Completed")
	require.Regexp(t, s.namespace+`/archive +captured +6 files.*copied live`, summary)
	u.requireNoLitter(s.namespace)
	require.Contains(t, u.ok("backup", "ls", "shop"), "\nsecrets/"+s.namespace+"/"+secretName+"\n")

	s.destroy()
	require.Contains(t, u.ok("restore", "create", "--from-backup", "shop", "--dry-run"), "deployments.apps/"+s.namespace+"/web")
	require.Empty(t, u.Kubectl(t, "", "get", "namespace", s.namespace, "--ignore-not-found"))
	require.Regexp(t, `Restore shop-\d{14}: Completed`, u.ok("restore", "create", "--from-backup", "shop"))

	u.requireNoLitter(s.namespace)
	require.Equal(t, data, s.fingerprint("data"))
	require.Equal(t, archive, s.fingerprint("archive"))
	s.requireServing()
	require.Equal(t, "restricted", s.kubectl("", "get", "namespace", s.namespace, "-o", `jsonpath={.metadata.labels.pod-security\.kubernetes\.io/enforce}`))
	require.Regexp(t, `shop-\d{14} +shop +`+string(v1alpha1.PhaseCompleted), u.ok("restore", "get"))
	requireNothingReadable(t, u, secretName, secretValue, base64.StdEncoding.EncodeToString([]byte(secretValue)), fileName, fileContent, s.namespace)
}

// installFromGit starts to build what is committed, far from the checkout, and returns what waits for the binary.
func installFromGit(t *testing.T) func() string {
	t.Helper()
	root, err := filepath.Abs("../..")
	require.NoError(t, err)
	clone, bin := t.TempDir(), t.TempDir()
	const script = `git clone --quiet "file://$0" . && exec go install '-ldflags=-s -w' ./cmd/cofferdam`
	var output strings.Builder
	cmd := exec.CommandContext(t.Context(), "sh", "-c", script, root)
	// The compiler spends much of its time collecting garbage, unless it is told otherwise.
	cmd.Env = append(os.Environ(), "GOBIN="+bin, "CGO_ENABLED=0", "GOGC=400", "GOFLAGS="+strings.ReplaceAll(os.Getenv("GOFLAGS"), "-tags=testing", ""))
	cmd.Dir, cmd.Stdout, cmd.Stderr = clone, &output, &output
	require.NoError(t, cmd.Start())
	return func() string {
		t.Helper()
		require.NoError(t, cmd.Wait(), "%s", &output)
		require.NoError(t, os.RemoveAll(clone))
		return filepath.Join(bin, "cofferdam")
	}
}

func requireNothingReadable(t *testing.T, u *user, words ...string) {
	t.Helper()
	total := 0
	for name, content := range storedBlobs(t, u) {
		total += len(content)
		for _, word := range words {
			require.False(t, strings.Contains(name+content, word), "%q is readable in %s", word, name)
		}
	}
	require.Greater(t, total, 600000, "both volumes' random bytes were searched")
}

func storedBlobs(t *testing.T, u *user) map[string]string {
	t.Helper()
	blobs := map[string]string{}
	if u.bucket == nil {
		require.NoError(t, filepath.WalkDir(u.directory, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && !entry.IsDir() {
				blobs[path] = testenv.ReadFile(t, path)
			}
			return err
		}))
		return blobs
	}
	sizes, err := u.bucket.Sizes(t.Context())
	require.NoError(t, err)
	for key := range sizes {
		object, err := u.bucket.Client.GetObject(t.Context(), u.bucket.Name, key, minio.GetObjectOptions{})
		require.NoError(t, err)
		content, err := io.ReadAll(object)
		require.NoError(t, err)
		require.NoError(t, object.Close())
		blobs[key] = string(content)
	}
	return blobs
}
