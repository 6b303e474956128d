// Package tenants uses self-service as teams would, and tries each line of its threat model. It has a lab of its own, since self-service is cluster-wide.
package tenants

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/keyutil"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/test/testenv"
)

const home = "cofferdam"

// site is a cluster with one installation.
type site struct {
	*testenv.Cluster

	bucket     *testenv.Bucket
	key, class string
}

func newSite(t testing.TB) *site {
	c := testenv.PrivateLab(t)
	return &site{c, testenv.NewBucket(t), testenv.Name("key"), c.StorageClass(t, storagev1.VolumeBindingWaitForFirstConsumer)}
}

// person has a kubeconfig, and works in one namespace.
type person struct {
	*testenv.User

	site *site
	t    testing.TB
	// name is the user's in Kubernetes.
	name, kubeconfig string
}

// admin has no key, like everyone else.
func (s *site) admin(t testing.TB) *person {
	return &person{User: testenv.NewBareUser(t, s.Cluster, home), site: s, t: t, kubeconfig: s.Kubeconfig}
}

// installer is the admin with the repository and its key.
func (s *site) installer(t testing.TB) *person {
	p := s.admin(t)
	p.User = p.WithImage().WithBucket(s.bucket).With("COFFERDAM_PASSWORD=" + s.key)
	return p
}

// team returns the admin of a new namespace, which has a ConfigMap and a Secret.
func (s *site) team(t testing.TB) *person {
	namespace := s.Namespace(t)
	s.Kubectl(t, "{apiVersion: v1, kind: ConfigMap, metadata: {name: prices}, data: {tea: '1'}}\n---\n"+
		"{apiVersion: v1, kind: Secret, metadata: {name: till}, stringData: {pin: '1234'}}", "-n", namespace, "create", "-f", "-")
	return s.member(t, namespace, "admin")
}

// member signs in with a client certificate, and has one ClusterRole in one namespace.
func (s *site) member(t testing.TB, namespace, role string) *person {
	p := s.stranger(t, namespace)
	p.grant(namespace, role)
	return p
}

func (s *site) stranger(t testing.TB, namespace string) *person {
	name := testenv.Name("user")
	return s.signedIn(t, namespace, name, certificateOf(t, name))
}

func (s *site) signedIn(t testing.TB, namespace, name string, auth clientcmdapi.AuthInfo) *person {
	p := &person{User: testenv.NewBareUser(t, s.Cluster, namespace), site: s, t: t, name: name}
	p.kubeconfig = strings.TrimPrefix(p.KubeconfigFlag(func(_ *clientcmdapi.Cluster, own *clientcmdapi.AuthInfo) { *own = auth }), "--kubeconfig=")
	p.Export("KUBECONFIG=" + p.kubeconfig)
	return p
}

func certificateOf(t testing.TB, name string) clientcmdapi.AuthInfo {
	pki := filepath.Join(os.Getenv("LAB_DIR"), "pki")
	authority, err := tls.LoadX509KeyPair(filepath.Join(pki, "ca.crt"), filepath.Join(pki, "ca.key"))
	require.NoError(t, err)
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	signed, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, NotAfter: time.Now().Add(24 * time.Hour), ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}, authority.Leaf, key.Public(), authority.PrivateKey)
	require.NoError(t, err)
	private, err := keyutil.MarshalPrivateKeyToPEM(key)
	require.NoError(t, err)
	return clientcmdapi.AuthInfo{ClientCertificateData: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: signed}), ClientKeyData: private}
}

// robot is a ServiceAccount with the role edit. It also returns its token.
func (s *site) robot(t testing.TB, namespace string) (p *person, token string) {
	account := testenv.Name("robot")
	s.Kubectl(t, "", "-n", namespace, "create", "serviceaccount", account)
	token = strings.TrimSpace(s.Kubectl(t, "", "-n", namespace, "create", "token", account))
	p = s.signedIn(t, namespace, "system:serviceaccount:"+namespace+":"+account, clientcmdapi.AuthInfo{Token: token})
	p.grant(namespace, "edit")
	return p, token
}

func (p *person) binding() string { return p.name[strings.LastIndex(p.name, ":")+1:] }

func (p *person) grant(namespace, role string) {
	p.site.Kubectl(p.t, "", "-n", namespace, "create", "rolebinding", p.binding(), "--clusterrole", role, "--user", p.name)
	p.awaitAnswer("yes", namespace)
}

func (p *person) revoke() {
	p.site.Kubectl(p.t, "", "-n", p.Home, "delete", "rolebinding", p.binding())
	p.awaitAnswer("no", p.Home)
}

// awaitAnswer lets the API server's authorizer catch up.
func (p *person) awaitAnswer(want, namespace string) {
	testenv.Eventually(p.t, func() error {
		_, output := p.site.admin(p.t).startKubectl("", "auth can-i list configmaps --as %s -n %s", p.name, namespace).Ends()
		return testenv.Matches("^"+want, output.Stdout)
	})
}

// in returns the same person at work in another namespace.
func (p *person) in(namespace string) *person {
	same := *p
	same.User = p.With()
	same.Home = namespace
	return &same
}

// exits runs a line of cofferdam, whose arguments hold no spaces, and returns all that it printed.
func (p *person) exits(status int, format string, args ...any) string {
	p.t.Helper()
	return p.Run(status, strings.Fields(fmt.Sprintf(format, args...))...).All()
}

func (p *person) ok(format string, args ...any) string {
	p.t.Helper()
	return p.exits(0, format, args...)
}

func (p *person) refused(want, format string, args ...any) {
	p.t.Helper()
	require.Regexp(p.t, want, p.exits(2, format, args...))
}

func (p *person) eventually(pattern, format string, args ...any) {
	p.t.Helper()
	testenv.Eventually(p.t, func() error {
		_, output := p.Start(strings.Fields(fmt.Sprintf(format, args...))...).Ends()
		return testenv.Matches(pattern, output.All())
	})
}

func (p *person) backup(name string) v1alpha1.Backup {
	p.t.Helper()
	return testenv.Decode[v1alpha1.Backup](p.t, p.Run(0, "backup", "get", name, "-o", "json").Stdout)
}

func (p *person) backupNames() (names []string) {
	p.t.Helper()
	for _, b := range testenv.Decode[metav1.PartialObjectMetadataList](p.t, p.Run(0, "backup", "get", "-o", "json").Stdout).Items {
		names = append(names, b.Name)
	}
	return names
}

// startKubectl passes a manifest, unless it is empty, with -f.
func (p *person) startKubectl(manifest, format string, args ...any) *testenv.Command {
	words := append([]string{"-n", p.Home}, strings.Fields(fmt.Sprintf(format, args...))...)
	if manifest != "" {
		words = append(words, "--validate=false", "-f", p.File(manifest))
	}
	return p.StartProgram(testenv.Tool(p.t, "kubectl"), words...)
}

func (p *person) kubectl(format string, args ...any) string {
	p.t.Helper()
	return p.startKubectl("", format, args...).Exits(0).Stdout
}

func (p *person) create(manifest string) {
	p.t.Helper()
	p.startKubectl(manifest, "create").Exits(0)
}

// object takes YAML for the rest of the metadata, and for the spec.
func object(kind, name, metadata, spec string) string {
	return fmt.Sprintf("{apiVersion: %s, kind: %s, spec: {%s}, metadata: {name: %s, %s}}\n---\n", v1alpha1.APIVersion, kind, spec, name, metadata)
}

// ended waits for a run, such as "backups/a", and returns its phase and why it failed.
func (p *person) ended(run string) string {
	p.t.Helper()
	run = strings.Replace(run, "/", "."+v1alpha1.Group+"/", 1)
	p.kubectl("wait %s --for=jsonpath={.status.completionTimestamp} --timeout=4m", run)
	return p.kubectl("get %s -o jsonpath={.status.phase}:{.status.failureReason}", run)
}

// audits returns the operator's audit lines about a person.
func (p *person) audits() (lines string) {
	for line := range strings.Lines(p.site.Kubectl(p.t, "", "-n", home, "logs", "deployment/cofferdam-operator")) {
		if strings.Contains(line, `"msg":"audit"`) && strings.Contains(line, p.name) {
			lines += line
		}
	}
	return lines
}
