package localvolumetest

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/internal/testenv"
)

// Shell runs the real binary against one cluster, with no environment but Env.
type Shell struct {
	Env []string

	t                 testing.TB
	binary, namespace string
}

// NewShell returns a Shell whose commands use the lab's image, and namespace as Cofferdam's own.
func NewShell(t testing.TB, c *testenv.Cluster, namespace string) *Shell {
	t.Helper()
	return &Shell{t: t, binary: testenv.Binary(t), namespace: namespace, Env: []string{
		"HOME=" + t.TempDir(), "KUBECONFIG=" + c.Kubeconfig, "COFFERDAM_IMAGE=" + testenv.Image(t),
	}}
}

// Command returns a command that has not been started.
func (s *Shell) Command(args ...string) *exec.Cmd {
	cmd := exec.Command(s.binary, slices.Concat(args, []string{"--namespace", s.namespace})...)
	cmd.Env = s.Env
	return cmd
}

// Run runs a command, which must end with the given exit status, and returns all that it printed.
func (s *Shell) Run(status int, args ...string) string {
	s.t.Helper()
	cmd := s.Command(args...)
	output, err := cmd.CombinedOutput()
	require.Equal(s.t, status, cmd.ProcessState.ExitCode(), "cofferdam %s: %v\n%s", strings.Join(args, " "), err, output)
	return string(output)
}
