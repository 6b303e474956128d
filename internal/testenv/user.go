package testenv

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/api/v1alpha1"
)

// commandTimeout is far more than any command needs. One that hangs fails its test.
const commandTimeout = 5 * time.Minute

// User runs the real binary in direct mode, with a bucket and a Cofferdam namespace of their own.
type User struct {
	*Cluster

	// Home is Cofferdam's own namespace.
	Home string
	Env  []string

	t      testing.TB
	binary string
}

// NewUser returns a User of the shared cluster, whose repository is ready.
func NewUser(t testing.TB) *User {
	t.Helper()
	c, bucket := Shared(t), NewBucket(t)
	u := &User{Cluster: c, Home: c.NamespaceName(t), t: t, binary: Binary(t), Env: append(bucket.Env(),
		"HOME="+t.TempDir(), "KUBECONFIG="+c.Kubeconfig, "COFFERDAM_PASSWORD="+Name("key"), "COFFERDAM_IMAGE="+Image(t),
		"COFFERDAM_REPO="+bucket.URL(), "COFFERDAM_POD_ENDPOINT="+bucket.PodEndpoint)}
	u.Run(0, "repo", "init")
	return u
}

// In returns the same user, for a subtest.
func (u *User) In(t testing.TB) *User {
	same := *u
	same.t = t
	return &same
}

// Command is a running cofferdam. Its output goes to files, which can be read meanwhile.
type Command struct {
	*exec.Cmd

	t              testing.TB
	stdout, stderr string
}

// Output is what a command printed.
type Output struct{ Stdout, Stderr string }

// Start starts a command, which is killed when the test ends.
func (u *User) Start(args ...string) *Command {
	u.t.Helper()
	ctx, cancel := context.WithTimeout(u.t.Context(), commandTimeout)
	u.t.Cleanup(cancel)
	dir := u.t.TempDir()
	c := &Command{
		Cmd: exec.CommandContext(ctx, u.binary, slices.Concat(args, []string{"--namespace", u.Home})...),
		t:   u.t, stdout: filepath.Join(dir, "stdout"), stderr: filepath.Join(dir, "stderr"),
	}
	stdout, err := os.Create(c.stdout)
	require.NoError(u.t, err)
	stderr, err := os.Create(c.stderr)
	require.NoError(u.t, err)
	c.Dir, c.Env, c.Stdout, c.Stderr = dir, u.Env, stdout, stderr
	require.NoError(u.t, errors.Join(c.Start(), stdout.Close(), stderr.Close()))
	return c
}

// Run runs a command that must end with an exit status.
func (u *User) Run(status int, args ...string) Output {
	u.t.Helper()
	return u.Start(args...).Exits(status)
}

// Exits waits for the command, which must end with an exit status, or -1 if it was killed.
func (c *Command) Exits(status int) Output {
	c.t.Helper()
	if err := c.Wait(); err != nil {
		require.ErrorAs(c.t, err, new(*exec.ExitError))
	}
	output := c.output()
	c.t.Logf("cofferdam %s\n%s%s", strings.Join(c.Args[1:], " "), output.Stderr, output.Stdout)
	require.Equal(c.t, status, c.ProcessState.ExitCode())
	return output
}

func (c *Command) output() Output {
	stdout, err := os.ReadFile(c.stdout)
	require.NoError(c.t, err)
	stderr, err := os.ReadFile(c.stderr)
	require.NoError(c.t, err)
	return Output{string(stdout), string(stderr)}
}

// Signal sends the command a signal.
func (c *Command) Signal(signal os.Signal) *Command {
	c.t.Helper()
	require.NoError(c.t, c.Process.Signal(signal))
	return c
}

// AwaitProgress waits for a line of progress that matches a regular expression.
func (c *Command) AwaitProgress(pattern string) *Command {
	c.t.Helper()
	Eventually(c.t, func() error {
		if text := c.output().Stderr; !regexp.MustCompile(pattern).MatchString(text) {
			return fmt.Errorf("nothing matches %q in %q", pattern, text)
		}
		return nil
	})
	return c
}

// Report runs a command that prints a report with -o json, such as describe or a dry run.
func (u *User) Report(status int, args ...string) (report v1alpha1.Report) {
	u.t.Helper()
	require.NoError(u.t, json.Unmarshal([]byte(u.Run(status, slices.Concat(args, []string{"-o", "json"})...).Stdout), &report))
	return report
}

// File saves text in a new file, and returns its path.
func (u *User) File(text string) string {
	u.t.Helper()
	path := filepath.Join(u.t.TempDir(), "file.yaml")
	require.NoError(u.t, os.WriteFile(path, []byte(text), 0o600))
	return path
}
