package controller

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	runtimelog "sigs.k8s.io/controller-runtime/pkg/log"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/controller/shared"
	"cofferdam.dev/cofferdam/internal/data/mover"
	"cofferdam.dev/cofferdam/internal/engine/backup"
	"cofferdam.dev/cofferdam/internal/engine/livelog"
	"cofferdam.dev/cofferdam/internal/engine/run"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/objects/archive"
	"cofferdam.dev/cofferdam/internal/storage/location"
	"cofferdam.dev/cofferdam/internal/storage/repository"
	"cofferdam.dev/cofferdam/test/testenv"
)

const (
	testKey   = "a key for tests"
	waitLimit = 2 * time.Minute
)

// All tests share one control plane, in which each has its own operator and namespace.
var (
	plane      *testenv.ControlPlane
	planeErr   error
	startPlane sync.Once
)

func TestMain(m *testing.M) {
	runtimelog.SetLogger(logr.Discard())
	klog.SetLogger(logr.Discard())
	testenv.RunAtOnce(4)
	code := m.Run()
	if plane != nil {
		if err := plane.Stop(); err != nil {
			fmt.Fprintln(os.Stderr, err)
			code = 1
		}
	}
	os.Exit(code)
}

// world is a namespace for an operator, and an application to back up.
type world struct {
	t *testing.T
	client.Client

	cluster        *testenv.Cluster
	namespace, app string
	clusterUID     string
	log            *run.Journal
	metricsURL     string
	// apiAway fails the operator's new requests to the API server, which apiFaults counts.
	apiAway   atomic.Bool
	apiFaults atomic.Int32
	// holdingNamespaces holds up the operator's creation of namespaces, which namespaceHeld tells of.
	holdingNamespaces, namespaceHeld atomic.Bool
}

func newWorld(t *testing.T) *world {
	t.Helper()
	t.Parallel()
	startPlane.Do(func() {
		if plane, planeErr = testenv.StartControlPlane(testenv.ControlPlaneOptions{WithoutControllers: true}); planeErr == nil {
			plane.InstallCRDs(t)
		}
	})
	require.NoError(t, planeErr)
	return newWorldIn(t, plane.Cluster, testenv.Name("cofferdam"), testenv.Name("app"))
}

func newWorldIn(t *testing.T, cluster *testenv.Cluster, namespace, app string) *world {
	t.Helper()
	scheme := runtime.NewScheme()
	require.NoError(t, errors.Join(corev1.AddToScheme(scheme), eventsv1.AddToScheme(scheme), v1alpha1.AddToScheme(scheme)))
	c, err := client.New(cluster.REST, client.Options{Scheme: scheme})
	require.NoError(t, err)
	w := &world{t: t, Client: c, cluster: cluster, namespace: namespace, app: app, log: run.NewJournal()}
	require.NoError(t, c.Create(t.Context(), mover.NewNamespace(w.namespace)))
	w.addApp(app)
	var system corev1.Namespace
	require.NoError(t, c.Get(t.Context(), types.NamespacedName{Name: metav1.NamespaceSystem}, &system))
	w.clusterUID = string(system.UID)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the operator's log:\n%s", w.log.Bytes())
		}
	})
	return w
}

func named(namespace, name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: namespace, Name: name}
}

// newApp makes a namespace that is ready for pods, although no controller runs.
func (w *world) newApp() string {
	app := testenv.Name("app")
	w.addApp(app)
	w.create(&corev1.ServiceAccount{ObjectMeta: named(app, "default")})
	return app
}

func (w *world) addApp(app string) {
	w.create(&corev1.Namespace{ObjectMeta: named("", app)},
		&corev1.ConfigMap{ObjectMeta: named(app, "settings"), Data: map[string]string{"colour": "blue"}})
}

func (w *world) create(objects ...client.Object) {
	w.t.Helper()
	for _, object := range objects {
		require.NoError(w.t, w.Create(w.t.Context(), object))
	}
}

func (w *world) patch(object client.Object, patch string) {
	w.t.Helper()
	require.NoError(w.t, w.Patch(w.t.Context(), object, client.RawPatch(types.MergePatchType, []byte(patch))))
}

// annotate takes the value as JSON.
func (w *world) annotate(object client.Object, key, value string) {
	w.t.Helper()
	w.patch(object, fmt.Sprintf(`{"metadata":{"annotations":{%q:%s}}}`, key, value))
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(request *http.Request) (*http.Response, error) { return f(request) }

// start runs an operator until stop is called or the test ends.
func (w *world) start(changes ...func(*shared.Options)) (stop func()) {
	w.t.Helper()
	config := rest.CopyConfig(w.cluster.REST)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(request *http.Request) (*http.Response, error) {
			if w.apiAway.Load() {
				w.apiFaults.Add(1)
				return nil, &net.OpError{Op: "dial", Err: errors.New("the API server is away")}
			}
			for request.Method == http.MethodPost && strings.HasSuffix(request.URL.Path, "/namespaces") && w.holdingNamespaces.Load() {
				w.namespaceHeld.Store(true)
				if err := kube.Sleep(request.Context(), 10*time.Millisecond); err != nil {
					return nil, err
				}
			}
			return next.RoundTrip(request)
		})
	})
	cluster, err := kube.New(config)
	require.NoError(w.t, err)
	listener, err := new(net.ListenConfig).Listen(w.t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(w.t, err)
	w.metricsURL = "http://" + listener.Addr().String() + "/metrics"
	options := shared.Options{
		Env: run.Env{Cluster: cluster, Namespace: w.namespace, ClusterName: "default"},
		Log: slog.New(slog.NewTextHandler(w.log, nil)), Metrics: listener,
	}
	for _, change := range changes {
		change(&options)
	}
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan error)
	go func() { ended <- Run(ctx, options) }()
	stop = sync.OnceFunc(func() {
		cancel()
		require.NoError(w.t, <-ended)
	})
	w.t.Cleanup(stop)
	return stop
}

// process returns the real program as an operator, not yet started.
func (w *world) process(kubeconfig string, flags ...string) *exec.Cmd {
	args := []string{"operator", "--kubeconfig", kubeconfig, "-n", w.namespace, "--metrics-address=127.0.0.1:0", "--health-address=127.0.0.1:0"}
	process := exec.CommandContext(w.t.Context(), testenv.Binary(w.t), append(args, flags...)...)
	process.Env, process.Stdout, process.Stderr = []string{"HOME=" + w.t.TempDir()}, w.log, w.log
	return process
}

func badGateway(response http.ResponseWriter, _ *http.Request, _ error) {
	response.WriteHeader(http.StatusBadGateway)
}

// store is a bucket in MinIO, which operators reach through a proxy that counts, holds up and refuses requests.
type store struct {
	*testenv.Bucket

	t        *testing.T
	proxyURL string
	key      string
	repo     *repository.Repository

	away, holdingWrites   atomic.Bool
	writes, held, refused atomic.Int32
}

func newStore(t *testing.T) *store {
	t.Helper()
	s := &store{Bucket: testenv.NewBucket(t), t: t, key: testKey}
	target, err := url.Parse(s.Endpoint)
	require.NoError(t, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.ErrorHandler = badGateway
	server := httptest.NewServer(http.HandlerFunc(func(response http.ResponseWriter, request *http.Request) {
		if request.Method != http.MethodGet && request.Method != http.MethodHead && !s.admitWrite(request) || s.away.Load() {
			s.refused.Add(1)
			response.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		proxy.ServeHTTP(response, request)
	}))
	t.Cleanup(func() {
		s.holdingWrites.Store(false)
		server.Close()
	})
	s.proxyURL = server.URL
	return s
}

// admitWrite drops a write whose client has gone meanwhile, which the server notices only once the body is read.
func (s *store) admitWrite(request *http.Request) bool {
	s.writes.Add(1)
	var body bytes.Buffer
	if _, err := body.ReadFrom(request.Body); err != nil {
		return false
	}
	request.Body = io.NopCloser(&body)
	if s.holdingWrites.Load() {
		s.held.Add(1)
		defer s.held.Add(-1)
	}
	for s.holdingWrites.Load() {
		if kube.Sleep(request.Context(), 10*time.Millisecond) != nil {
			return false
		}
	}
	return true
}

func (s *store) awaitHeld() {
	s.t.Helper()
	require.Eventually(s.t, func() bool { return s.held.Load() > 0 }, waitLimit, 10*time.Millisecond, "no write came")
}

func (s *store) config() repository.Config {
	at, err := repository.ParseLocation(s.URL())
	require.NoError(s.t, err)
	return repository.Config{Location: at, Password: s.key, Credentials: repository.Credentials{
		S3: repository.S3Credentials{AccessKeyID: s.AccessKey, SecretAccessKey: s.SecretKey},
	}}
}

// open reaches the repository past the proxy, as another client would.
func (s *store) open() *repository.Repository {
	s.t.Helper()
	if s.repo == nil {
		var err error
		s.repo, err = repository.Open(s.t.Context(), s.config())
		require.NoError(s.t, err)
		s.t.Cleanup(func() { require.NoError(s.t, s.repo.Close(context.Background())) })
	}
	return s.repo
}

func (s *store) initialized() *store {
	require.NoError(s.t, repository.Init(s.t.Context(), s.config()))
	return s
}

func (s *store) backupNames() (names []string) {
	s.t.Helper()
	records, err := s.open().Backups(s.t.Context())
	require.NoError(s.t, err)
	for _, record := range records {
		names = append(names, record.Backup.Name)
	}
	return names
}

func (s *store) logOf(name string) string {
	s.t.Helper()
	stored, err := archive.OpenBackup(s.t.Context(), s.open(), name)
	require.NoError(s.t, err)
	var log strings.Builder
	require.NoError(s.t, stored.Log(s.t.Context(), &log))
	return log.String()
}

// backUp makes a backup as the command line does, with no operator.
func (s *store) backUp(cluster *testenv.Cluster, b *v1alpha1.Backup) *v1alpha1.Backup {
	s.t.Helper()
	connection, err := kube.New(cluster.REST)
	require.NoError(s.t, err)
	b.Namespace = ""
	_, err = backup.Run(s.t.Context(), run.Env{Cluster: connection, Repo: s.open(), Namespace: testenv.Name("direct"), ClusterName: "default"}, b)
	require.NoError(s.t, err)
	return b
}

// addLocation does not wait for the location to be tried.
func (w *world) addLocation(name string, s *store, changes ...func(*v1alpha1.BackupStorageLocationSpec)) *v1alpha1.BackupStorageLocation {
	w.t.Helper()
	credentials, err := location.CredentialsFile(s.config())
	require.NoError(w.t, err)
	l := &v1alpha1.BackupStorageLocation{ObjectMeta: named(w.namespace, name), Spec: v1alpha1.BackupStorageLocationSpec{
		Provider: v1alpha1.ProviderAWS, ObjectStorage: v1alpha1.ObjectStorage{Bucket: s.Name},
		Config:     v1alpha1.StoreConfig{S3URL: s.proxyURL, Region: s.Region},
		Credential: &v1alpha1.SecretKey{Name: name, Key: "cloud"}, EncryptionKey: v1alpha1.SecretKey{Name: name, Key: "key"},
		BackupSyncPeriod: &metav1.Duration{Duration: time.Second},
	}}
	for _, change := range changes {
		change(&l.Spec)
	}
	w.create(&corev1.Secret{ObjectMeta: named(w.namespace, name), StringData: map[string]string{"cloud": credentials, "key": testKey + "\n"}}, l)
	return l
}

// running returns a world whose operator has an available default location.
func running(t *testing.T, changes ...func(*shared.Options)) (*world, *store, *v1alpha1.BackupStorageLocation) {
	t.Helper()
	w := newWorld(t)
	s := newStore(t)
	l := w.addLocation("default", s)
	w.start(changes...)
	w.awaitLocation(l, v1alpha1.LocationAvailable)
	return w, s, l
}

func configOf(namespace string) v1alpha1.BackupSpec {
	return v1alpha1.BackupSpec{Selection: v1alpha1.Selection{IncludedNamespaces: []string{namespace}, IncludedResources: []string{"configmaps"}}}
}

func (w *world) backup(name string) *v1alpha1.Backup {
	return &v1alpha1.Backup{ObjectMeta: named(w.namespace, name), Spec: configOf(w.app)}
}

func (w *world) restore(name, from, into string) *v1alpha1.Restore {
	return &v1alpha1.Restore{ObjectMeta: named(w.namespace, name), Spec: v1alpha1.RestoreSpec{BackupName: from, NamespaceMapping: map[string]string{w.app: into}}}
}

// await reads an object anew until it is as wanted.
func (w *world) await(object client.Object, wanted func() bool) {
	w.t.Helper()
	w.until(func() error {
		if err := w.Get(w.t.Context(), client.ObjectKeyFromObject(object), object); err != nil || wanted() {
			return err
		}
		return fmt.Errorf("it is %+v", object)
	})
}

func (w *world) until(check func() error) {
	w.t.Helper()
	require.EventuallyWithT(w.t, func(t *assert.CollectT) { require.NoError(t, check()) }, waitLimit, 50*time.Millisecond)
}

func (w *world) awaitEnd(object client.Object, phase v1alpha1.Phase) {
	w.t.Helper()
	w.await(object, func() bool { return shared.RunStatus(object).Phase.Final() })
	require.Equal(w.t, phase, shared.RunStatus(object).Phase, "%s: %+v", object.GetName(), shared.RunStatus(object))
}

func (w *world) complete(object client.Object) {
	w.t.Helper()
	w.create(object)
	w.awaitEnd(object, v1alpha1.PhaseCompleted)
}

// awaitCondition returns the message of a run's condition, once it has that reason.
func (w *world) awaitCondition(object client.Object, kind, reason string) string {
	w.t.Helper()
	w.await(object, func() bool { return conditionOf(shared.RunStatus(object).Observed, kind).Reason == reason })
	return conditionOf(shared.RunStatus(object).Observed, kind).Message
}

func conditionOf(observed v1alpha1.Observed, kind string) metav1.Condition {
	if condition := meta.FindStatusCondition(observed.Conditions, kind); condition != nil {
		return *condition
	}
	return metav1.Condition{}
}

func (w *world) awaitLocation(l *v1alpha1.BackupStorageLocation, phase v1alpha1.LocationPhase) {
	w.t.Helper()
	w.await(l, func() bool { return l.Status.Phase == phase && l.Status.ObservedGeneration == l.Generation })
}

// awaitSweep returns once a whole visit has begun and ended after the call.
func (w *world) awaitSweep(l *v1alpha1.BackupStorageLocation) {
	w.t.Helper()
	for range 2 {
		since := time.Now()
		w.await(l, func() bool { return l.Status.LastSyncedTime != nil && l.Status.LastSyncedTime.After(since) })
	}
}

func (w *world) awaitGone(object client.Object) {
	w.t.Helper()
	w.until(func() error {
		if err := w.Get(w.t.Context(), client.ObjectKeyFromObject(object), object); !apierrors.IsNotFound(err) {
			return errors.Join(err, fmt.Errorf("%s is still there", object.GetName()))
		}
		return nil
	})
}

func (w *world) backups() []v1alpha1.Backup {
	w.t.Helper()
	var list v1alpha1.BackupList
	require.NoError(w.t, w.List(w.t.Context(), &list, client.InNamespace(w.namespace)))
	return list.Items
}

func (w *world) liveLog(object client.Object) string {
	w.t.Helper()
	log, err := livelog.Read(w.t.Context(), w.cluster.Client, w.namespace, shared.KindOf(object), object.GetName())
	require.NoError(w.t, err)
	return string(log)
}

func (w *world) logObject(object client.Object) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: named(w.namespace, livelog.Name(shared.KindOf(object), object.GetName()))}
}

func (w *world) awaitEvent(object client.Object, reason string) {
	w.t.Helper()
	w.until(func() error {
		var list eventsv1.EventList
		err := w.List(w.t.Context(), &list, client.InNamespace(w.namespace))
		for _, event := range list.Items {
			if event.Regarding.UID == object.GetUID() && event.Reason == reason {
				return nil
			}
		}
		return errors.Join(err, fmt.Errorf("%s has no event %s", object.GetName(), reason))
	})
}

// awaitMetrics waits for a scrape that has lines with each of these beginnings.
func (w *world) awaitMetrics(starts ...string) {
	w.t.Helper()
	w.until(func() error {
		page, err := w.scrape()
		for _, start := range starts {
			if !strings.Contains(page, "\n"+start) {
				err = errors.Join(err, fmt.Errorf("no line starts with %q", start))
			}
		}
		return err
	})
}

func (w *world) awaitNoSeries(label string) {
	w.t.Helper()
	w.until(func() error {
		page, err := w.scrape()
		if strings.Contains(page, label) {
			return fmt.Errorf("a series has %s", label)
		}
		return err
	})
}

func (w *world) scrape() (string, error) {
	response, err := http.Get(w.metricsURL)
	if err != nil {
		return "", err
	}
	page, err := io.ReadAll(response.Body)
	return string(page), errors.Join(err, response.Body.Close())
}
