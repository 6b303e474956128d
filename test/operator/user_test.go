// Package operator installs the operator with the real binary and with Helm, and uses it as a user would.
package operator

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/internal/testenv"
)

// commandTimeout is far more than any command here needs. One that hangs fails its test.
const commandTimeout = 5 * time.Minute

func TestMain(m *testing.M) {
	// These tests wait for pods more than they compute. A -parallel flag still wins.
	if err := flag.Set("test.parallel", "6"); err != nil {
		log.Fatal(err)
	}
	os.Exit(m.Run())
}

// user has a shell, a cluster, a bucket and a key. Only direct commands are given the last two.
type user struct {
	t       *testing.T
	cluster *testenv.Cluster
	bucket  *testenv.Bucket
	key     string
	home    string
	// namespace is Cofferdam's own.
	namespace string
	env       []string
}

func newUser(t *testing.T, cluster *testenv.Cluster) *user {
	t.Helper()
	u := &user{t: t, cluster: cluster, bucket: testenv.NewBucket(t), key: testenv.Name("key"), home: t.TempDir(), namespace: cluster.NamespaceName(t)}
	path := filepath.Dir(testenv.Binary(t)) + ":" + filepath.Dir(testenv.Tool(t, "kubectl")) + ":/usr/bin:/bin"
	u.env = []string{"HOME=" + u.home, "PATH=" + path, "KUBECONFIG=" + cluster.Kubeconfig, "COFFERDAM_NAMESPACE=" + u.namespace, "AWS_EC2_METADATA_DISABLED=true"}
	return u
}

// newLabUser has nodes, and leaves nothing cluster-wide behind but the CRDs.
func newLabUser(t *testing.T) *user {
	t.Helper()
	testenv.Need(t, testenv.Nodes)
	u := newUser(t, testenv.Shared(t))
	t.Cleanup(func() {
		if t.Failed() {
			u.run("kubectl", "-n", u.namespace, "logs", "deployment/cofferdam-operator", "--tail=60")
			u.run("kubectl", "-n", u.namespace, "get", "pods,jobs,cofferdam")
		}
		u.must(0, "kubectl", "delete", "clusterrolebinding", "cofferdam-operator-"+u.namespace, "--ignore-not-found")
	})
	return u.with("COFFERDAM_IMAGE=" + testenv.Image(t))
}

// in returns the same user for a subtest.
func (u *user) in(t *testing.T) *user {
	other := *u
	other.t = t
	return &other
}

func (u *user) with(variables ...string) *user {
	other := *u
	other.env = slices.Concat(u.env, variables)
	return &other
}

// direct returns the same user with the repository, its key and its credentials in the environment.
func (u *user) direct() *user {
	return u.with(u.bucket.Env()...).with("COFFERDAM_REPO="+u.bucket.URL(), "COFFERDAM_POD_ENDPOINT="+u.bucket.PodEndpoint, "COFFERDAM_PASSWORD="+u.key)
}

func (u *user) run(program string, args ...string) (status int, stdout, stderr string) {
	u.t.Helper()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(u.t.Context()), commandTimeout)
	defer cancel()
	switch program {
	case "cofferdam":
		program = testenv.Binary(u.t)
	case "helm", "kubectl":
		program = testenv.Tool(u.t, program)
	}
	var out, errs strings.Builder
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = u.home, u.env, &out, &errs
	began := time.Now()
	if err := cmd.Run(); err != nil {
		require.ErrorAs(u.t, err, new(*exec.ExitError))
	}
	u.t.Logf("%s %q: %s after %s\n%s%.3000s", filepath.Base(program), args, cmd.ProcessState, time.Since(began).Round(time.Millisecond), &errs, &out)
	return cmd.ProcessState.ExitCode(), out.String(), errs.String()
}

// must runs a program, which must end with status.
func (u *user) must(status int, program string, args ...string) (stdout, stderr string) {
	u.t.Helper()
	got, stdout, stderr := u.run(program, args...)
	require.Equal(u.t, status, got)
	return stdout, stderr
}

// exits runs a line of cofferdam, whose arguments hold no spaces, and returns all that it printed.
func (u *user) exits(status int, format string, args ...any) string {
	u.t.Helper()
	stdout, stderr := u.must(status, "cofferdam", strings.Fields(fmt.Sprintf(format, args...))...)
	return stderr + stdout
}

func (u *user) ok(format string, args ...any) string {
	u.t.Helper()
	return u.exits(0, format, args...)
}

// kubectl runs a line in Cofferdam's namespace.
func (u *user) kubectl(format string, args ...any) string {
	u.t.Helper()
	return u.cluster.Kubectl(u.t, "", append([]string{"-n", u.namespace}, strings.Fields(fmt.Sprintf(format, args...))...)...)
}

func (u *user) apply(manifest string) {
	u.t.Helper()
	u.cluster.Kubectl(u.t, manifest, "-n", u.namespace, "apply", "--validate=false", "-f", "-")
}

func (u *user) secret(name, key string) string {
	u.t.Helper()
	return u.cluster.Kubectl(u.t, "", "-n", u.namespace, "get", "secret", name, "-o", fmt.Sprintf(`go-template={{index .data %q | base64decode}}`, key))
}

func (u *user) file(name, content string) string {
	u.t.Helper()
	path := filepath.Join(u.t.TempDir(), name)
	require.NoError(u.t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func (u *user) credentialsFile() string {
	return u.file("credentials", fmt.Sprintf("[default]\naws_access_key_id=%s\naws_secret_access_key=%s\n", u.bucket.AccessKey, u.bucket.SecretKey))
}

func inCheckout(t *testing.T, path string) string {
	t.Helper()
	absolute, err := filepath.Abs(filepath.Join("..", "..", path))
	require.NoError(t, err)
	return absolute
}

func matches(pattern, text string) error {
	if !regexp.MustCompile(pattern).MatchString(text) {
		return fmt.Errorf("nothing matches %q in %q", pattern, text)
	}
	return nil
}
