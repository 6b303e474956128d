//go:build thirdparty

package operator

import (
	"testing"

	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/internal/localvolume/localvolumetest"
	"cofferdam.dev/cofferdam/test/testenv"
)

func TestTheOperatorReadsChangedBlocksAndUninstallRemovesTheBase(t *testing.T) {
	t.Parallel()
	driver := localvolumetest.Install(t, testenv.Shared(t))
	u := newLabUser(t)
	app := u.cluster.Namespace(t)
	pod := u.cluster.StartPod(t, testenv.IdlePod(app, "vm", u.cluster.CreateClaim(t, testenv.BlockClaim(app, "disk", driver.Class))))
	u.cluster.InPod(t, pod, "sh", "-c", "echo data | dd of=/dev/disk conv=fsync")
	u.direct().ok("install --wait")
	require.Contains(t, u.ok("backup create first --include-namespaces %s --wait", app), "read for its allocated blocks")
	require.Contains(t, u.ok("backup create second --include-namespaces %s --wait", app), "0 B read for its changed blocks")
	bases := func() string {
		return u.cluster.Kubectl(t, "", "get", "volumesnapshotcontents", "-o", "name", "-l", "cofferdam.dev/home="+u.namespace)
	}
	require.Regexp(t, `^volumesnapshotcontent\S+\n$`, bases())
	u.direct().ok("uninstall")
	require.Empty(t, bases())
	require.NotContains(t, u.cluster.Kubectl(t, "", "get", "serviceaccounts,roles,rolebindings", "-o", "name", "-n", u.namespace), "snapshot-reader")
}
