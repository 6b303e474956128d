//go:build thirdparty

package operator

import (
	"encoding/base64"
	"testing"

	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/test/testenv"
)

func TestAProxysPasswordIsInstalledAsASecret(t *testing.T) {
	t.Parallel()
	u := newUser(t, testenv.NewControlPlane(t).Cluster).with("COFFERDAM_IMAGE=cofferdam:1")
	const install, first, second = "install --no-default-backup-location", "http://me:sesame@proxy.test", "http://me:barley@proxy.test"
	pod := func() string { return u.kubectl("get deployment cofferdam-operator -o jsonpath={.spec.template}") }

	preview := u.with("HTTPS_PROXY=" + first).ok(install + " --dry-run")
	require.NotRegexp(t, "sesame|"+base64.StdEncoding.EncodeToString([]byte(first)), preview)
	require.Contains(t, preview, "secretKeyRef")
	require.NotContains(t, u.with("HTTPS_PROXY=http://me:1/sesame@proxy.test").exits(2, install), "sesame")

	require.Contains(t, u.with("https_proxy="+first, "no_proxy=.own.test").ok(install), "this machine's HTTPS_PROXY, NO_PROXY")
	before := pod()
	require.Contains(t, before, ".own.test")
	u.ok(install + " --replicas 2")
	require.Equal(t, before, pod())
	u.ok(install + " --operator-env HTTPS_PROXY=" + second)
	require.Equal(t, second, u.secret("cofferdam-proxy", "HTTPS_PROXY"))
	require.NotEqual(t, before, pod(), "the operator keeps the old password")
	require.NotRegexp(t, "sesame|barley", u.kubectl("get deployment cofferdam-operator -o yaml"))

	u.ok(install + " --operator-env HTTPS_PROXY=")
	u.with("HTTPS_PROXY=" + first).ok(install)
	require.NotContains(t, pod()+u.kubectl("get secrets"), "cofferdam-proxy")
}
