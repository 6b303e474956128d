package operator

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"

	"cofferdam.dev/cofferdam/internal/setup/doctor"
	"cofferdam.dev/cofferdam/test/testenv"
)

func (u *user) doctor(status int, args ...string) (report doctor.Report) {
	u.t.Helper()
	stdout, _ := u.must(status, "cofferdam", append([]string{"doctor", "-o", "json"}, args...)...)
	require.NoError(u.t, json.Unmarshal([]byte(stdout), &report))
	require.NotContains(u.t, stdout, u.key)
	require.NotContains(u.t, stdout, u.bucket.SecretKey)
	for _, check := range report.Checks {
		require.Equal(u.t, check.Status == doctor.Failed || check.Status == doctor.Warning, check.Remedy != "", "%+v", check)
	}
	return report
}

func requireFound(t *testing.T, report doctor.Report, name doctor.Name, status doctor.Status, words string) {
	t.Helper()
	require.True(t, slices.ContainsFunc(report.Checks, func(c doctor.Check) bool {
		return c.Name == name && c.Status == status && strings.Contains(c.Subject+": "+c.Message+" "+c.Remedy, words)
	}), "no check %s is %s with %q", name, status, words)
}

func (u *user) requireFinding(exit int, name doctor.Name, status doctor.Status, words string) {
	u.t.Helper()
	requireFound(u.t, u.doctor(exit), name, status, words)
}

// proxy serves an upstream on loopback, and lets tamper change each answer.
func proxy(t *testing.T, upstream string, transport http.RoundTripper, tamper rewrite) string {
	t.Helper()
	target, err := url.Parse(upstream)
	require.NoError(t, err)
	forward := httputil.NewSingleHostReverseProxy(target)
	forward.Transport, forward.ModifyResponse = transport, tamper
	server := httptest.NewServer(forward)
	t.Cleanup(server.Close)
	return server.URL
}

// through returns the user with a kubeconfig for the same cluster, by way of a proxy.
func (u *user) through(config *rest.Config, tamper rewrite) *user {
	transport, err := rest.TransportFor(config)
	require.NoError(u.t, err)
	return u.with("KUBECONFIG=" + u.file("kubeconfig", fmt.Sprintf(
		"{current-context: c, contexts: [{name: c, context: {cluster: c}}], clusters: [{name: c, cluster: {server: %q}}]}",
		proxy(u.t, config.Host, transport, tamper))))
}

func (u *user) withStore(tamper rewrite) *user {
	bucket := *u.bucket
	bucket.Endpoint = proxy(u.t, bucket.Endpoint, nil, tamper)
	return u.with("COFFERDAM_REPO=" + bucket.URL())
}

func setBody(r *http.Response, body []byte) error {
	err := r.Body.Close()
	r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	r.Header.Set("Content-Length", strconv.Itoa(len(body)))
	return err
}

// rewrite changes an answer on its way through a proxy.
type rewrite func(*http.Response) error

func refuse(method string) rewrite {
	return func(r *http.Response) error {
		if r.Request.Method != method {
			return nil
		}
		r.StatusCode = http.StatusForbidden
		return setBody(r, []byte("<Error><Code>AccessDenied</Code></Error>"))
	}
}

func storeAhead(r *http.Response) error {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return err
	}
	later := "<LastModified>" + time.Now().Add(3*time.Minute).UTC().Format(time.RFC3339)
	return setBody(r, regexp.MustCompile(`<LastModified>[^<]*`).ReplaceAll(body, []byte(later)))
}

func findFaultsInDirectMode(u *user) {
	t, direct := u.t, u.direct()
	require.Contains(t, u.exits(1, "doctor"), "Give --repo")
	report := direct.doctor(1, "--storage-location", "offsite")
	requireFound(t, report, doctor.Location, doctor.Failed, "this is direct mode")
	require.Equal(t, doctor.DirectMode, report.Mode)
	requireFound(t, report, doctor.Nodes, doctor.Failed, "no Linux node is ready")
	requireFound(t, report, doctor.Key, doctor.Failed, "repo init")
	requireFound(t, report, doctor.SnapshotCRDs, doctor.Warning, "copied live")
	direct.ok("repo init")
	stored, err := u.bucket.Sizes(t.Context())
	require.NoError(t, err)

	visitor := rest.CopyConfig(u.cluster.REST)
	visitor.Impersonate.UserName = "visitor"
	report = direct.through(visitor, func(r *http.Response) error {
		r.Header.Set("Date", time.Now().Add(-time.Hour).UTC().Format(http.TimeFormat))
		return nil
	}).withStore(storeAhead).doctor(1)
	requireFound(t, report, doctor.Rights, doctor.Warning, "may not list everything")
	requireFound(t, report, doctor.Clock, doctor.Failed, "behind this machine's")
	requireFound(t, report, doctor.Clock, doctor.Warning, "ahead of this machine's")
	requireFound(t, report, doctor.Image, doctor.Failed, "--image")
	after, err := u.bucket.Sizes(t.Context())
	require.NoError(t, err)
	require.Equal(t, stored, after)

	report = direct.through(u.cluster.REST, refuse(http.MethodGet)).withStore(refuse(http.MethodPut)).doctor(1)
	requireFound(t, report, doctor.Cluster, doctor.Failed, "kubectl get namespaces")
	requireFound(t, report, doctor.Bucket, doctor.Failed, "only restores will work")
	direct.withStore(refuse(http.MethodDelete)).requireFinding(1, doctor.Bucket, doctor.Warning, "no backup will expire")
	past := direct.with("COFFERDAM_REPO=" + u.bucket.URL() + "&as-of=" + time.Now().UTC().Format(time.RFC3339Nano)).doctor(1)
	requireFound(t, past, doctor.Key, doctor.OK, "")
	require.False(t, slices.ContainsFunc(past.Checks, func(c doctor.Check) bool { return c.Name == doctor.Bucket && c.Status != doctor.OK }), "the past is not to be written")
	direct.with("COFFERDAM_PASSWORD=another").requireFinding(1, doctor.Key, doctor.Failed, "not the key")
	direct.with("COFFERDAM_PASSWORD=").requireFinding(1, doctor.Key, doctor.Failed, "no key")
	direct.with("AWS_SECRET_ACCESS_KEY=mistyped").requireFinding(1, doctor.Bucket, doctor.Failed, "Check the credentials")
	missing := *u.bucket
	missing.Name += "-not"
	report = direct.with("COFFERDAM_REPO="+missing.URL()).doctor(1, "-n", "default")
	requireFound(t, report, doctor.Bucket, doctor.Failed, "Make the bucket")
	requireFound(t, report, doctor.Namespace, doctor.Failed, "did not make it")
}

func findFaultsInOperatorMode(u *user) {
	t := u.t
	u.direct().ok("install --image cofferdam:1")
	u.direct().ok("backup-location create spare")
	u.ok("backup-location set default --copy-to spare")
	u.kubectl(`patch cdlocation default --subresource=status --type=merge -p {"status":{"conditions":[%s]}}`,
		`{"type":"Verified","status":"False","reason":"Failed","message":"damage","lastTransitionTime":"2025-01-01T00:00:00Z"}`)
	u.ok("schedule create nightly --schedule @daily")
	u.kubectl(`patch cdschedule nightly --subresource=status --type=merge -p {"status":{"lastRun":{"name":"n1","phase":"Failed","message":"why"}}}`)
	u.cluster.InstallSnapshotCRDs(t)
	u.ageCRD()
	u.kubectl("delete clusterrolebinding/cofferdam-operator-%s secret/cofferdam-key", u.namespace)
	u.kubectl("label --overwrite namespace %s pod-security.kubernetes.io/enforce=restricted", u.namespace)
	var objects strings.Builder
	for driver, classes := range map[string][]string{"none.test": nil, "one.test": {"only"}, "two.test": {"gold", "silver"}} {
		fmt.Fprintf(&objects, "---\n{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: %s}, provisioner: %[1]s}\n", driver)
		for _, class := range classes {
			fmt.Fprintf(&objects, "---\n{apiVersion: snapshot.storage.k8s.io/v1, kind: VolumeSnapshotClass, metadata: {name: %s}, driver: %s, deletionPolicy: Delete}\n", class, driver)
		}
	}
	u.apply(objects.String())
	u.cluster.Kubectl(t, fmt.Sprintf("---\n{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: hasty, namespace: kube-node-lease}, spec: {renewTime: %q}}",
		time.Now().Add(time.Hour).UTC().Format("2006-01-02T15:04:05.000000Z")), "create", "--validate=false", "-f", "-")

	report := u.doctor(1, "--timeout", "1s", "--image", "other:1")
	requireFound(t, report, doctor.Operator, doctor.Warning, "has its own: --image Give")
	requireFound(t, report, doctor.Maintenance, doctor.Failed, "the last verify failed: damage")
	requireFound(t, report, doctor.Schedule, doctor.Failed, "its last backup, n1, is Failed: why")
	requireFound(t, report, doctor.Key, doctor.Skipped, "spare: location default has not been copied to it yet")
	require.Equal(t, doctor.OperatorMode, report.Mode)
	requireFound(t, report, doctor.Operator, doctor.Failed, "no backup will run")
	requireFound(t, report, doctor.CRDs, doctor.Warning, "command: schedules.cofferdam.dev Use")
	requireFound(t, report, doctor.Rights, doctor.Failed, "cluster-admin")
	requireFound(t, report, doctor.Namespace, doctor.Failed, "enforce=privileged")
	requireFound(t, report, doctor.Clock, doctor.Warning, "hasty")
	requireFound(t, report, doctor.Location, doctor.Failed, `no Secret "cofferdam-key"`)
	requireFound(t, report, doctor.SnapshotClass, doctor.Warning, "none.test has no VolumeSnapshotClass")
	requireFound(t, report, doctor.SnapshotClass, doctor.OK, "one.test: only")
	requireFound(t, report, doctor.SnapshotClass, doctor.Warning, "gold, silver")
	requireFound(t, report, doctor.SnapshotController, doctor.Failed, "none answered")
	require.Empty(t, u.kubectl("get volumesnapshots -o name"))
}

func TestDoctorStartsAMover(t *testing.T) {
	t.Parallel()
	u := newLabUser(t).direct()
	u.cluster.Snapshots(t)
	u.ok("repo init")
	driver := testenv.Name("doctor") + ".test"
	u.apply(fmt.Sprintf(`---
{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: %s}, provisioner: %[1]s}
---
{apiVersion: snapshot.storage.k8s.io/v1, kind: VolumeSnapshotClass, metadata: {name: %[1]s}, driver: %[1]s, deletionPolicy: Delete}`, driver))
	defer u.kubectl("delete storageclass,volumesnapshotclass %s", driver)

	report := u.with("COFFERDAM_IMAGE=NOT/AN:IMAGE").doctor(1)
	requireFound(t, report, doctor.Image, doctor.Failed, "cannot pull")
	requireFound(t, report, doctor.SnapshotController, doctor.OK, "")
	u.with("COFFERDAM_POD_ENDPOINT=").requireFinding(1, doctor.Mover, doctor.Failed, "to a pod means itself")
	withoutTLS := strings.Replace(u.bucket.PodEndpoint, "http:", "https:", 1)
	u.with("COFFERDAM_POD_ENDPOINT="+withoutTLS).requireFinding(1, doctor.Mover, doctor.Failed, "--pod-endpoint")
	u.requireNoLitter()
}
