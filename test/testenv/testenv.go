// Package testenv gives tests the real parts that hack/lab runs: a cluster with nodes,
// private control planes and object stores.
//
// It reads only the LAB_* variables, never the user's kube context. A test that needs a
// missing part fails, unless LAB_LEFT_OUT names that part and CI is not "true".
package testenv

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Part is a piece of the lab that some machines cannot run.
type Part string

// The parts that LAB_LEFT_OUT may name.
const (
	Controllers Part = "controllers" // the controller manager and the scheduler
	Nodes       Part = "nodes"
	S3          Part = "s3"
	Azure       Part = "azure"
	GCS         Part = "gcs"
	Rclone      Part = "rclone"
	Garage      Part = "garage"
	Tinyproxy   Part = "tinyproxy"
)

const (
	// waitLimit bounds every wait. It is long because test packages share a small machine.
	waitLimit = 3 * time.Minute
	tick      = 100 * time.Millisecond
	// slowTick is for what takes seconds and then lasts, such as a pod's start. A dozen tests may be waiting for one.
	slowTick = 400 * time.Millisecond
	wayOut   = "run `make test`, or `hack/lab/lab install && hack/lab/lab up` and source the env file that it names"
)

// LeftOut reports whether the runner declared that the lab lacks part.
func LeftOut(part Part) bool {
	return slices.Contains(strings.Fields(os.Getenv("LAB_LEFT_OUT")), string(part))
}

// Need skips the test if one of the parts was declared left out, or fails it under CI.
// The other helpers call it for the parts that they use.
func Need(t testing.TB, parts ...Part) {
	t.Helper()
	for _, part := range parts {
		if LeftOut(part) {
			Unavailable(t, fmt.Sprintf("the lab has no %s (LAB_LEFT_OUT)", part))
		}
	}
}

// Unavailable skips a test that cannot run here, or fails it if CI=true. The linter allows no other skip.
func Unavailable(t testing.TB, why string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf("%s, and nothing may be skipped when CI=true", why)
	} else {
		t.Skipf("%s", why) //nolint:forbidigo // This is the one place.
	}
}

func lookup(variable string) (string, error) {
	value := os.Getenv(variable)
	if value == "" {
		return "", fmt.Errorf("%s is not set: %s", variable, wayOut)
	}
	return value, nil
}

func setting(t testing.TB, variable string) string {
	t.Helper()
	value, err := lookup(variable)
	require.NoError(t, err)
	return value
}

func findTool(name string) (string, error) {
	dir, err := lookup("LAB_BIN")
	if err != nil {
		return "", err
	}
	path, err := exec.LookPath(filepath.Join(dir, name))
	if err != nil {
		return "", fmt.Errorf("%w: %s", err, wayOut)
	}
	return path, nil
}

// Tool returns the path of a program that the lab installed, such as kubectl.
func Tool(t testing.TB, name string) string {
	t.Helper()
	path, err := findTool(name)
	require.NoError(t, err)
	return path
}

// Name returns prefix with a random ending, fit for a Kubernetes object or a bucket.
func Name(prefix string) string { return prefix + "-" + strings.ToLower(rand.Text()[:8]) }

// Eventually calls try until it returns nil, and fails the test with its last error after a few minutes.
func Eventually(t testing.TB, try func() error) {
	t.Helper()
	eventuallyEvery(t, tick, try)
}

func eventuallyEvery(t testing.TB, interval time.Duration, try func() error) {
	t.Helper()
	deadline := time.Now().Add(waitLimit)
	for {
		began := time.Now()
		err := try()
		if err == nil {
			return
		}
		require.True(t, time.Now().Before(deadline), "still failing after %s: %v", waitLimit, err)
		// A costly try, such as one that runs kubectl, must leave the processors to what it waits for.
		time.Sleep(min(max(interval, time.Since(began)), time.Second))
	}
}

// Matches returns an error, as Eventually takes it, unless text matches a regular expression.
func Matches(pattern, text string) error {
	if !regexp.MustCompile(pattern).MatchString(text) {
		return fmt.Errorf("nothing matches %q in %q", pattern, text)
	}
	return nil
}

// RunAtOnce lets n tests run at once however few processors there are. Call it in a TestMain.
// It suits tests that wait more than they compute. A -parallel flag still wins.
func RunAtOnce(n int) {
	if err := flag.Set("test.parallel", strconv.Itoa(n)); err != nil {
		panic(err)
	}
}

// cleanup is t.Cleanup with a context, since t.Context has ended by then.
func cleanup(t testing.TB, undo func(context.Context) error) {
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), waitLimit)
		defer cancel()
		if err := undo(ctx); err != nil {
			t.Errorf("clean up: %v", err)
		}
	})
}

// Tests may change directory, so the starting one is kept.
var startDir, errStartDir = os.Getwd()

func moduleRoot() (string, error) {
	if errStartDir != nil {
		return "", errStartDir
	}
	for dir := startDir; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "hack", "lab", "lab")); err == nil {
			return dir, nil
		}
	}
	return "", errors.New("not inside the Cofferdam checkout")
}

// output runs cmd and returns its standard output. An error carries its standard error.
func output(cmd *exec.Cmd) (string, error) {
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); err != nil {
		return stdout.String(), fmt.Errorf("%s: %w: %s", cmd, err, stderr.String())
	}
	return stdout.String(), nil
}

// lab runs hack/lab/lab against the lab in LAB_DIR.
func lab(ctx context.Context, args ...string) (string, error) {
	if _, err := lookup("LAB_DIR"); err != nil {
		return "", err
	}
	root, err := moduleRoot()
	if err != nil {
		return "", err
	}
	return output(exec.CommandContext(ctx, filepath.Join(root, "hack", "lab", "lab"), args...))
}
