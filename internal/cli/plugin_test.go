package cli

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAsAKubectlPlugin(t *testing.T) {
	require.Empty(t, pluginName("/usr/bin/cofferdam"))
	require.Equal(t, "kubectl cofferdam", pluginName("kubectl-cofferdam.EXE"))
	output := func(args ...string) string {
		var out bytes.Buffer
		newApp(process{stdout: &out, stderr: &out, getenv: func(string) string { return "" }, plugin: pluginName("/bin/kubectl-cofferdam")}).run(t.Context(), args)
		return out.String()
	}
	help := output("restore", "create", "--help")
	require.Contains(t, help, "Usage:\n  kubectl cofferdam restore create")
	require.Contains(t, help, "Examples:\n  kubectl cofferdam restore create")
	require.NotRegexp(t, `(?m)^\s*cofferdam |kubectl kubectl`, help)
	require.Contains(t, output("--help"), "COFFERDAM_IMAGE=registry.example/cofferdam:1\n  kubectl cofferdam repo init")
	require.Contains(t, output("backup", "nonsense"), "; see kubectl cofferdam backup --help")
	require.Contains(t, output("restore", "create"), "; kubectl cofferdam backup get lists them")
}
