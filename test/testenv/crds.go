package testenv

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

// InstallCRDs installs Cofferdam's own CRDs, which stay, and waits until they are served.
func (c *Cluster) InstallCRDs(t testing.TB) {
	t.Helper()
	root, err := moduleRoot()
	require.NoError(t, err)
	crds := filepath.Join(root, "internal", "setup", "install", "crds")
	c.Kubectl(t, "", "apply", "--server-side", "--force-conflicts", "--validate=false", "-f", crds)
	Eventually(t, func() error {
		_, err := c.Client.Discovery().ServerResourcesForGroupVersion("cofferdam.dev/v1alpha1")
		return err
	})
	c.Kubectl(t, "", "wait", "--for=condition=Established", "--timeout", waitLimit.String(), "-f", crds)
}
