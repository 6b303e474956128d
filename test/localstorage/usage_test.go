package localstorage

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/internal/localvolume/localvolumetest"
	"cofferdam.dev/cofferdam/internal/testenv"
)

func TestBadUsageChangesNothing(t *testing.T) {
	t.Parallel()
	c := testenv.Shared(t)
	own := c.NamespaceName(t)
	shell := localvolumetest.NewShell(t, c, own)
	shell.Env = append(shell.Env, "COFFERDAM_REPO="+t.TempDir(), "COFFERDAM_PASSWORD="+testenv.Name("key"))
	shell.Run(0, "repo", "init")
	const replace = "restore create --replace-lost "
	for line, want := range map[string]string{
		"install --wait": "pods cannot reach a directory",
		"install --local-storage-only --local-storage-dir disk": "absolute path",
		"uninstall --local-storage-driver-name A/B":             "cannot name a driver",
		replace:                                          "--volume NS/CLAIM",
		replace + "--volume data":                        "is not NS/CLAIM",
		replace + "--volume a/data,b/data":               "one namespace at a time",
		replace + "--volume a/data --path etc":           "does not go with --path",
		replace + "--volume a/data --reattach-volumes":   "does not go with --reattach-volumes",
		replace + "--volume a/data --cluster-name other": `no backup of cluster "other"`,
	} {
		require.Contains(t, shell.Run(2, strings.Fields(line)...), want, line)
	}
	require.Contains(t, shell.Run(0, "install", "--local-storage-only", "--local-storage-driver-name", own, "--dry-run"), "kind: DaemonSet")
	require.Empty(t, c.Kubectl(t, "", "get", "namespace/"+own, "csidriver/"+own, "--ignore-not-found"))
}
