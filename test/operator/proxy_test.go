package operator

import (
	"net/url"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	proxysettings "cofferdam.dev/cofferdam/internal/proxy"
	"cofferdam.dev/cofferdam/internal/storage/location"
	"cofferdam.dev/cofferdam/test/testenv"
)

func TestMoversAndTheOperatorUseAProxy(t *testing.T) {
	t.Parallel()
	u := newLabUser(t)
	p, s := testenv.StartPodProxy(t), newShop(t, u.cluster)
	s.fill(t, 1)
	// This machine reaches the store and the API on loopback, and so never tries the proxy.
	proxied := u.direct().with("HTTPS_PROXY="+p.URL, "http_proxy="+p.URL)
	packs := func() (n int) {
		for _, request := range p.Requests(t) {
			require.Contains(t, request, u.bucket.Name, "only the store is behind the proxy")
			if strings.Contains(request, "PUT ") && strings.Contains(request, u.bucket.Name+"/p") {
				n++
			}
		}
		return n
	}
	shown := proxied.ok("repo init") + proxied.ok("backup create direct --include-namespaces %s", s.namespace)
	direct := packs()
	require.Positive(t, direct)

	shown += proxied.ok("install --wait")
	shown += u.ok("install --wait") // An upgrade from a shell that has no proxy keeps it.
	require.Equal(t, p.URL, u.secret("cofferdam-proxy", "HTTP_PROXY"))
	s.fill(t, 1)
	jobs := u.start("kubectl", "-n", u.namespace, "get", "jobs", "--watch", "-o", "yaml")
	shown += u.ok("backup create operated --include-namespaces %s --wait", s.namespace)
	require.Greater(t, packs(), direct)
	_, watched := jobs.Signal(os.Interrupt).Ends()
	require.Contains(t, watched.Stdout, "mover")
	shown += watched.Stdout + u.kubectl("get deployments,pods,configmaps,events,cofferdam -o yaml") + u.kubectl("logs deployment/cofferdam-operator")
	require.NotContains(t, shown, p.Password)

	store, err := url.Parse(u.bucket.PodEndpoint)
	require.NoError(t, err)
	api := u.cluster.Kubectl(t, "", "-n", "default", "get", "service", "kubernetes", "-o", "jsonpath={.spec.clusterIP}")
	for host, inside := range map[string]bool{s.pod(t).Status.PodIP: true, api: true, "kubernetes.default": true, "other.default": false, store.Hostname(): false} {
		settings := location.ProxyFor(t.Context(), u.cluster.Client, proxysettings.Settings{HTTP: p.URL}, "http://"+host)
		require.Equal(t, inside, settings.NoProxy == host, host)
	}
}
