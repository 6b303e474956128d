package tenants

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"cofferdam.dev/cofferdam/internal/server"
	"cofferdam.dev/cofferdam/internal/service/wire"
	"cofferdam.dev/cofferdam/test/testenv"
)

// withoutNodes returns a new cluster with the same repository. Its operator is a process, which clients reach at the address that is returned.
func (s *site) withoutNodes(t testing.TB) (next *site, address string) {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	address = "https://" + listener.Addr().String()
	next = &site{Cluster: testenv.NewControlPlane(t).Cluster, bucket: s.bucket, key: s.key}
	admin := next.admin(t)
	installer := next.admin(t)
	installer.User = admin.WithBucket(s.bucket).With("COFFERDAM_PASSWORD=" + s.key)
	installer.ok("install --self-service --image cofferdam:1 --cluster-name new --server-url %s", address)
	admin.kubectl(`patch cdlocation/default --type=merge -p {"spec":{"config":{"s3Url":%q}}}`, s.bucket.Endpoint)
	for step, kind := range map[string]string{"mutate": "mutating", "validate": "validating"} {
		admin.kubectl(`patch %swebhookconfiguration cofferdam-tenants cofferdam-server-%s --type=json -p [{"op":"replace","path":"/webhooks/0/clientConfig","value":{"url":"%s/admission/%s"}}]`, kind, home, address, step)
	}
	operator := next.signedIn(t, home, "", clientcmdapi.AuthInfo{Token: strings.TrimSpace(admin.kubectl("create token cofferdam-operator --duration 2h"))})
	require.NoError(t, listener.Close())
	operator.Start("operator", "--image=cofferdam:1", "--cluster-name=new", "--leader-elect=false", "--metrics-address=127.0.0.1:0", "--health-address=127.0.0.1:0",
		"--self-service", "--server-url", address, "--server-address", listener.Addr().String())
	admin.eventually("default.*Available", "backup-location get")
	return next, address
}

func newCluster(t *testing.T, s *site) {
	old := s.team(t)
	old.ok("backup create own --wait")
	s.admin(t).ok("backup create before-the-move --include-namespaces %s --wait", old.Home)

	next, address := s.withoutNodes(t)
	next.Kubectl(t, "", "create", "namespace", old.Home)
	p, token := next.robot(t, old.Home)
	p.eventually("No backups", "backup get")
	next.admin(t).ok("tenant hand-over %s", p.Home)
	p.eventually(`(?m)^own +Completed`, "backup get")
	p.ok("restore create --from-backup own --include-resources configmaps --wait")
	p.ok("restore create --from-backup before-the-move --include-resources secrets --wait")
	require.Equal(t, "configmap/prices\nsecret/till\n", p.kubectl("get configmap/prices secret/till -o name"))

	// A script needs only the certificate and a token.
	trusted := x509.NewCertPool()
	trusted.AppendCertsFromPEM([]byte(next.Kubectl(t, "", "-n", home, "get", "secret", "cofferdam-server", "-o", `go-template={{index .data "tls.crt" | base64decode}}`)))
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: trusted}}}
	send := func(method, path, token string) string {
		request, err := http.NewRequestWithContext(t.Context(), method, address+path, strings.NewReader(`{"key": "own"}`))
		require.NoError(t, err)
		request.Header = http.Header{"Authorization": {"Bearer " + token}, "Accept": {wire.BytesType}}
		answer, err := client.Do(request)
		require.NoError(t, err)
		text, err := io.ReadAll(answer.Body)
		require.NoError(t, errors.Join(err, answer.Body.Close()))
		return fmt.Sprint(answer.StatusCode, " ", string(text))
	}
	require.Equal(t, "200 "+p.Run(0, "backup", "logs", "own").Stdout, send(http.MethodPost, wire.BackupLog.Path(p.Home), token))
	require.Regexp(t, "^401 ", send(http.MethodPost, wire.BackupLog.Path(p.Home), "made-up"))
	require.Regexp(t, "^403 ", send(http.MethodPost, wire.BackupLog.Path("default"), token))
	require.Equal(t, "200 "+string(server.OpenAPI), send(http.MethodGet, "/openapi.json", ""))
}
