package snapshots

import (
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"

	"cofferdam.dev/cofferdam/test/testenv"
)

// overQuota is the user behind a proxy that refuses to add to a collection while it is full, as a quota would.
func (u *user) overQuota(collection string, full func() bool) *testenv.User {
	config := rest.CopyConfig(u.REST)
	config.NextProtos = []string{"http/1.1"} // for exec
	server, err := url.Parse(config.Host)
	require.NoError(u.t, err)
	forward := httputil.NewSingleHostReverseProxy(server)
	forward.Transport, err = rest.TransportFor(config)
	require.NoError(u.t, err)
	forward.FlushInterval, forward.ErrorLog = -1, log.New(io.Discard, "", 0)
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost && strings.HasSuffix(r.URL.Path, collection) && full() {
			http.Error(w, "exceeded quota", http.StatusForbidden)
			return
		}
		forward.ServeHTTP(w, r)
	}))
	u.t.Cleanup(proxy.Close)
	return u.Through(proxy.URL)
}

func copyWithoutRoomToShare(t *testing.T, d drivers) {
	u := newUser(t)
	u.StartPod(t, u.pod(u.claim("one", d.b.Class), u.claim("two", d.b.Class)))
	var claims atomic.Int32
	u.overQuota("/"+u.Home+"/persistentvolumeclaims", func() bool { return claims.Add(1) == 2 }).Run(0, u.create("b")...)
	require.Contains(t, u.Run(0, "backup", "logs", "b").Stdout, "a mover of its own")
	u.requireNoLitter(u.app)
}
