// Package cli runs the real binary in operator mode, against a real control plane, MinIO and `cofferdam operator`.
package cli

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/mover"
	"cofferdam.dev/cofferdam/test/testenv"
)

const key = "open sesame"

func TestMain(m *testing.M) {
	testenv.RunAtOnce(4)
	m.Run()
}

func TestOperatorMode(t *testing.T) {
	t.Parallel()
	plane := testenv.NewControlPlaneWith(t, testenv.ControlPlaneOptions{WithoutControllers: true})
	testenv.NewBareUser(t, plane.Cluster, "cofferdam").Run(2, "backup", "get")
	plane.InstallCRDs(t)
	for name, test := range map[string]func(*site){
		"backups": backups, "restores": restores, "interruptions": interruptions, "schedules": schedules,
		"locations": locations, "repository": repositoryVerbs, "adoption": adoption, "old restores": oldRestores, "failures": failures,
		"unpausing": unpausing, "unpausing volumes": unpausingVolumes,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(newSite(t, plane.Cluster))
		})
	}
}

// site is one operator in a namespace of its own, with a default location, and a user who has only a kubeconfig.
type site struct {
	*testenv.User

	t      *testing.T
	bucket *testenv.Bucket
	// shop is a namespace with one ConfigMap.
	shop     string
	operator *testenv.Command
}

func newSite(t *testing.T, c *testenv.Cluster) *site {
	s := &site{User: testenv.NewBareUser(t, c, testenv.Name("cofferdam")), t: t, bucket: testenv.NewBucket(t), shop: c.Namespace(t)}
	require.NoError(t, mover.EnsureNamespace(t.Context(), c.Client, s.Home))
	_, err := c.Client.CoreV1().Secrets(s.Home).Create(t.Context(), &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: "store"},
		StringData: map[string]string{"key": key, "cloud": credentialsOf(s.bucket)},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	s.setPrice("1")
	c.Kubectl(t, s.ok("backup-location create default --default --encryption-key store=key --credential store=cloud --backup-sync-period 1s -o yaml --repo",
		s.url("main")), "create", "--validate=false", "-f", "-")
	s.startOperator()
	return s
}

func credentialsOf(b *testenv.Bucket) string {
	return fmt.Sprintf("[default]\naws_access_key_id=%s\naws_secret_access_key=%s\n", b.AccessKey, b.SecretKey)
}

func (s *site) url(prefix string) string {
	return strings.Replace(s.bucket.URL(), "?", "/"+prefix+"?", 1)
}

// direct returns the same user with the settings of direct mode.
func (s *site) direct(prefix, key string) *site {
	return s.with(append(s.bucket.Env(), "COFFERDAM_REPO="+s.url(prefix), "COFFERDAM_PASSWORD="+key)...)
}

func (s *site) with(variables ...string) *site {
	same := *s
	same.User = s.With(variables...)
	return &same
}

func (s *site) startOperator() {
	s.operator = s.With(s.bucket.Env()...).Start("operator", "--image", "registry.example/cofferdam:1",
		"--leader-elect=false", "--metrics-address", "127.0.0.1:0", "--health-address", "127.0.0.1:0")
}

func (s *site) setPrice(price string) {
	patch := fmt.Sprintf(`{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "prices"}, "data": {"tea": %q}}`, price)
	_, err := s.Client.CoreV1().ConfigMaps(s.shop).Patch(s.t.Context(), "prices", "application/apply-patch+yaml", []byte(patch), metav1.PatchOptions{FieldManager: "test"})
	require.NoError(s.t, err)
}

// exits runs the words of line, and then more, which may hold spaces.
func (s *site) exits(status int, line string, more ...string) testenv.Output {
	s.t.Helper()
	return s.Run(status, append(strings.Fields(line), more...)...)
}

func (s *site) ok(line string, more ...string) string {
	s.t.Helper()
	return s.exits(0, line, more...).Stdout
}

func (s *site) refuses(want, line string, more ...string) {
	s.t.Helper()
	require.Contains(s.t, s.exits(2, line, more...).Stderr, want)
}

// backUp backs up the shop, and waits.
func (s *site) backUp(nameAndFlags string) string {
	s.t.Helper()
	return s.ok("backup create --wait --include-namespaces " + s.shop + " " + nameAndFlags)
}

// eventually runs a command until its output matches.
func (s *site) eventually(pattern, line string) {
	s.t.Helper()
	testenv.Eventually(s.t, func() error {
		_, output := s.Start(strings.Fields(line)...).Ends()
		return testenv.Matches(pattern, output.All())
	})
}

func get[T any](s *site, line string) T {
	s.t.Helper()
	return testenv.Decode[T](s.t, s.ok(line+" -o json"))
}

// names returns those that a get command lists.
func (s *site) names(line string) (names []string) {
	s.t.Helper()
	for _, item := range get[metav1.PartialObjectMetadataList](s, line).Items {
		names = append(names, item.Name)
	}
	return names
}

func (s *site) location(name string) v1alpha1.BackupStorageLocationSpec {
	s.t.Helper()
	return get[v1alpha1.BackupStorageLocation](s, "backup-location get "+name).Spec
}
