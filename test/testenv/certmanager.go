package testenv

import (
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

// RunCertManager installs cert-manager's CRDs and webhooks, and runs it until the control plane stops.
// `lab install certmanager` builds it.
func (p *ControlPlane) RunCertManager(t testing.TB) {
	t.Helper()
	crds := filepath.Join(setting(t, "LAB_BIN"), "cert-manager-crds") + "/"
	p.Kubectl(t, "", "apply", "--server-side", "-f", crds)
	p.Kubectl(t, "", "wait", "--for=condition=Established", "--timeout", waitLimit.String(), "-f", crds)
	ports, err := freePorts(1)
	require.NoError(t, err)
	address := "127.0.0.1:" + ports[0]
	require.NoError(t, p.servers.start("cert-manager", nil, "-cluster", p.Kubeconfig, "-listen", address,
		"-tls-cert-file", "server.crt", "-tls-private-key-file", "server.key"))
	require.NoError(t, p.servers.await(listens(ports[0])))
	certificate, err := os.ReadFile(p.servers.path("server.crt"))
	require.NoError(t, err)
	// The rules are those of cert-manager's chart.
	const webhook = `{apiVersion: admissionregistration.k8s.io/v1, kind: %sWebhookConfiguration, metadata: {name: cert-manager}, webhooks: [{
  name: webhook.cert-manager.io, admissionReviewVersions: [v1], sideEffects: None, clientConfig: {url: "https://%s/%s", caBundle: %s}, rules: [%s]}]}`
	bundle := base64.StdEncoding.EncodeToString(certificate)
	p.Kubectl(t, "---\n"+fmt.Sprintf(webhook, "Mutating", address, "mutate", bundle,
		"{apiGroups: [cert-manager.io], apiVersions: [v1], operations: [CREATE], resources: [certificaterequests]}")+
		"\n---\n"+fmt.Sprintf(webhook, "Validating", address, "validate", bundle,
		`{apiGroups: [cert-manager.io, acme.cert-manager.io], apiVersions: [v1], operations: [CREATE, UPDATE], resources: ["*/*"]}`), "create", "-f", "-")
}
