package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/mover"
	"cofferdam.dev/cofferdam/internal/testenv"
)

// commandTimeout is far more than any command here needs. One that hangs fails its test.
const commandTimeout = 3 * time.Minute

// user is someone with a shell, a cluster and a repository, and a mover namespace of their own.
type user struct {
	t       *testing.T
	cluster *testenv.Cluster
	binary  string
	home    string
	// namespace is Cofferdam's own.
	namespace string
	env       []string
	// One of bucket and directory holds the repository.
	bucket    *testenv.Bucket
	directory string
}

func newUser(t *testing.T) *user {
	t.Helper()
	cluster := testenv.Shared(t)
	u := &user{t: t, cluster: cluster, binary: testenv.Binary(t), home: t.TempDir(), namespace: cluster.NamespaceName(t)}
	u.export("HOME="+u.home, "KUBECONFIG="+cluster.Kubeconfig, "COFFERDAM_PASSWORD="+testenv.Name("key"), "COFFERDAM_IMAGE="+testenv.Image(t))
	return u
}

func (u *user) export(variables ...string) { u.env = append(u.env, variables...) }

func (u *user) withBucket() *user {
	u.t.Helper()
	u.bucket = testenv.NewBucket(u.t)
	u.export(u.bucket.Env()...)
	u.export("COFFERDAM_REPO="+u.bucket.URL(), "COFFERDAM_POD_ENDPOINT="+u.bucket.PodEndpoint)
	u.ok("repo", "init")
	return u
}

func (u *user) withDirectory() *user {
	u.t.Helper()
	u.directory = filepath.Join(u.home, "backups")
	u.export("COFFERDAM_REPO=" + u.directory)
	u.ok("repo", "init")
	return u
}

// command is a running cofferdam. Its output goes to files, which can be read meanwhile.
type command struct {
	*exec.Cmd

	t              *testing.T
	stdout, stderr string
}

type result struct {
	status         int
	stdout, stderr string
}

func (r result) String() string {
	return fmt.Sprintf("exit status %d\n%s%s", r.status, r.stderr, r.stdout)
}

func (u *user) start(args ...string) *command {
	u.t.Helper()
	ctx, cancel := context.WithTimeout(u.t.Context(), commandTimeout)
	u.t.Cleanup(cancel)
	dir := u.t.TempDir()
	c := &command{
		Cmd: exec.CommandContext(ctx, u.binary, append(args, "--namespace", u.namespace)...),
		t:   u.t, stdout: filepath.Join(dir, "stdout"), stderr: filepath.Join(dir, "stderr"),
	}
	stdout, err := os.Create(c.stdout)
	require.NoError(u.t, err)
	stderr, err := os.Create(c.stderr)
	require.NoError(u.t, err)
	c.Dir, c.Env, c.Stdout, c.Stderr = u.home, u.env, stdout, stderr
	require.NoError(u.t, errors.Join(c.Start(), stdout.Close(), stderr.Close()))
	return c
}

func (c *command) wait() result {
	c.t.Helper()
	if err := c.Wait(); err != nil {
		require.ErrorAs(c.t, err, new(*exec.ExitError))
	}
	r := result{c.ProcessState.ExitCode(), readFile(c.t, c.stdout), readFile(c.t, c.stderr)}
	c.t.Logf("cofferdam %s\n%s", strings.Join(c.Args[1:], " "), r)
	return r
}

// awaitProgress waits for a line of progress that matches pattern.
func (c *command) awaitProgress(pattern string) {
	c.t.Helper()
	testenv.Eventually(c.t, func() error { return matches(pattern, readFile(c.t, c.stderr)) })
}

// exits runs a command that must end with status.
func (u *user) exits(status int, args ...string) result {
	u.t.Helper()
	r := u.start(args...).wait()
	require.Equal(u.t, status, r.status)
	return r
}

func (u *user) ok(args ...string) string {
	u.t.Helper()
	return u.exits(0, args...).stdout
}

// description is the output of describe -o json, and of a dry run.
type description struct {
	Backup  v1alpha1.Backup
	Restore v1alpha1.Restore
	v1alpha1.Report
}

func (u *user) describe(noun, name string) (d description) {
	u.t.Helper()
	require.NoError(u.t, json.Unmarshal([]byte(u.ok(noun, "describe", name, "-o", "json")), &d))
	return d
}

func (d description) volume(t *testing.T, claim string) v1alpha1.VolumeResult {
	t.Helper()
	for _, volume := range d.Volumes {
		if volume.Claim == claim {
			return volume
		}
	}
	require.FailNow(t, "the report lacks volume "+claim)
	return v1alpha1.VolumeResult{}
}

func (u *user) requireNoBackups() {
	u.t.Helper()
	require.JSONEq(u.t, `{"apiVersion":"cofferdam.dev/v1alpha1","kind":"BackupList","items":[]}`, u.ok("backup", "get", "-o", "json"))
}

// requireNoLitter does not wait: a command cleans up before it exits.
func (u *user) requireNoLitter(workloadNamespaces ...string) {
	u.t.Helper()
	const kinds = "jobs,pods,secrets,persistentvolumeclaims,leases"
	require.Empty(u.t, u.cluster.Kubectl(u.t, "", "get", kinds, "-o", "name", "-n", u.namespace))
	for _, namespace := range workloadNamespaces {
		require.Empty(u.t, u.cluster.Kubectl(u.t, "", "get", kinds+",configmaps", "-o", "name", "-n", namespace, "-l", mover.TemporaryLabel))
	}
}

func (u *user) awaitRunningMover() {
	u.t.Helper()
	testenv.Eventually(u.t, func() error {
		return matches("pod/", u.cluster.Kubectl(u.t, "", "get", "pods", "-o", "name", "-n", u.namespace, "--field-selector", "status.phase=Running"))
	})
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(data)
}

func matches(pattern, text string) error {
	if !regexp.MustCompile(pattern).MatchString(text) {
		return fmt.Errorf("nothing matches %q in %q", pattern, text)
	}
	return nil
}
