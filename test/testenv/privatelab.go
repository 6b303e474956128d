package testenv

import (
	"bufio"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// PrivateLab starts a two-node lab for a test that harms nodes, and stops it when the test
// ends. It points the LAB_* variables at that lab, so that every other helper uses it. Since
// those remember what they have loaded, the test must be the only one in its package.
func PrivateLab(t testing.TB) *Cluster {
	t.Helper()
	Need(t, Nodes, S3)
	if borrowsNodes(t) {
		Unavailable(t, "the lab borrows a kind cluster's nodes, and cannot start a second set to destroy")
	}
	root, err := moduleRoot()
	require.NoError(t, err)
	// The lab lasts until its standard input is closed, which the end of this process does too.
	const script = `env | grep '^LAB_'; echo; read -r _ || true`
	cmd := exec.Command(filepath.Join(root, "hack", "lab", "lab"), "run", "--nodes", "2", "sh", "-c", script)
	cmd.Stderr = os.Stderr
	hold, err := cmd.StdinPipe()
	require.NoError(t, err)
	settings, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { require.NoError(t, errors.Join(hold.Close(), cmd.Wait())) })

	shared := os.Getenv("LAB_DIR")
	for lines := bufio.NewScanner(settings); lines.Scan() && lines.Text() != ""; {
		name, value, _ := strings.Cut(lines.Text(), "=")
		t.Setenv(name, value)
	}
	require.NotEqual(t, shared, os.Getenv("LAB_DIR"), "the private lab did not start")
	t.Setenv(privateVariable, os.Getenv("LAB_DIR"))
	return Shared(t)
}

const privateVariable = "LAB_PRIVATE_DIR"

func borrowsNodes(t testing.TB) bool {
	t.Helper()
	settings, err := os.ReadFile(filepath.Join(setting(t, "LAB_DIR"), "settings"))
	require.NoError(t, err)
	return len(strings.Fields(string(settings))) > 2
}

// PowerOff kills a node of the private lab, with all its pods, and leaves its Node object.
func PowerOff(t testing.TB, node string) {
	t.Helper()
	dir := os.Getenv(privateVariable)
	require.NotEmpty(t, dir, "only the nodes of a PrivateLab may be stopped")
	_, err := lab(t.Context(), "exec", node, "true") // fails unless the recorded process is still that node
	require.NoError(t, err)
	record, err := os.ReadFile(filepath.Join(dir, "pid", node))
	require.NoError(t, err)
	pid, err := strconv.Atoi(strings.Fields(string(record))[0])
	require.NoError(t, err)
	process, err := os.FindProcess(pid)
	require.NoError(t, err)
	require.NoError(t, process.Kill())
}
