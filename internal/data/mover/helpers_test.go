package mover

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/filetree"
	"cofferdam.dev/cofferdam/internal/data/lease"
	"cofferdam.dev/cofferdam/internal/data/mover/mark"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/kube/podindex"
	"cofferdam.dev/cofferdam/internal/progress"
	"cofferdam.dev/cofferdam/internal/storage/repository"
	"cofferdam.dev/cofferdam/internal/storage/repository/repositorytest"
	"cofferdam.dev/cofferdam/test/testenv"
)

// TestMain lets the test binary stand in for the product: as the movers' image, and as a
// command line to kill. It is also a proxy that brings about faults.
func TestMain(m *testing.M) {
	switch {
	case len(os.Args) > 1 && os.Args[1] == "mover":
		os.Exit(Main(context.Background(), os.Args[2:]))
	case len(os.Args) > 1 && os.Args[1] == victimCommand:
		fmt.Fprintln(os.Stderr, victim())
		os.Exit(1)
	case len(os.Args) > 2 && os.Args[1] == proxyCommand:
		fmt.Fprintln(os.Stderr, serveFaults(os.Args[2]))
		os.Exit(1)
	}
	testenv.RunAtOnce(12)
	m.Run()
}

var loaded struct {
	sync.Mutex
	image string
}

func moverImage(t *testing.T) string {
	loaded.Lock()
	defer loaded.Unlock()
	if loaded.image == "" {
		self, err := os.Executable()
		require.NoError(t, err)
		loaded.image = testenv.LoadProgram(t, self)
	}
	return loaded.image
}

// fixture is a workload namespace, a repository, and a namespace of its own for the movers.
type fixture struct {
	*testenv.Cluster
	t         *testing.T
	namespace string
	class     string // provisions for the first consumer
	nodes     []string
	config    Config
	moving    moving
}

func newFixture(t *testing.T) *fixture {
	t.Helper()
	t.Parallel()
	cluster := testenv.Shared(t)
	f := &fixture{Cluster: cluster, t: t, nodes: cluster.Nodes(t), moving: make(moving, 100)}
	f.config = Config{
		REST: cluster.REST, Image: moverImage(t), Repo: repositorytest.New(t),
		Run:      repository.Run{Kind: v1alpha1.BackupKind, UID: testenv.Name("uid"), Name: "nightly"},
		Progress: f.moving, Log: slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelDebug})),
	}
	f.class = cluster.StorageClass(t, storagev1.VolumeBindingWaitForFirstConsumer)
	f.config.Namespace, f.namespace = testenv.Name("movers"), testenv.Name("app")
	f.ownNamespace(f.config.Namespace)
	f.ownNamespace(f.namespace)
	// Made raw: its default ServiceAccount may not exist yet.
	_, err := f.Client.CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: f.namespace}}, metav1.CreateOptions{})
	require.NoError(t, err)
	return f
}

// ownNamespace deletes a namespace at the end, and waits only for its pods, which hold volumes.
func (f *fixture) ownNamespace(name string) {
	f.t.Cleanup(func() {
		ctx, pods := context.Background(), f.Client.CoreV1().Pods(name)
		require.NoError(f.t, kube.IgnoreNotFound(f.Client.CoreV1().Namespaces().Delete(ctx, name, metav1.DeleteOptions{})))
		require.NoError(f.t, pods.DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{}))
		testenv.Eventually(f.t, func() error {
			left, err := pods.List(ctx, metav1.ListOptions{})
			if err == nil && len(left.Items) > 0 {
				return fmt.Errorf("pod %s is still there", left.Items[0].Name)
			}
			return err
		})
	})
}

func (f *fixture) useBucket() *testenv.Bucket {
	bucket := testenv.NewBucket(f.t)
	location, err := repository.ParseLocation(bucket.URL())
	require.NoError(f.t, err)
	config := repository.Config{Location: location, Password: repositorytest.Password}
	config.Credentials.S3 = repository.S3Credentials{AccessKeyID: bucket.AccessKey, SecretAccessKey: bucket.SecretKey}
	require.NoError(f.t, repository.Init(f.t.Context(), config))
	f.config.Repo, f.config.PodEndpoint = repositorytest.Open(f.t, config), bucket.PodEndpoint
	return bucket
}

// slowDown makes each megabyte take two seconds, which leaves time to interfere.
func (f *fixture) slowDown() { f.config.DataPath.Transfer.Bandwidth = new(resource.MustParse("512Ki")) }

// newLease returns the Lease of one more process that works on the fixture's run.
func (f *fixture) newLease() *lease.Lease {
	held := lease.New(f.Client, f.config.Namespace, f.config.Run)
	f.t.Cleanup(func() { require.NoError(f.t, held.Release()) })
	return held
}

// start returns a Runner that must leave nothing behind.
func (f *fixture) start() *Runner {
	f.t.Helper()
	runner, err := Start(f.t.Context(), f.config, f.newLease())
	require.NoError(f.t, err)
	f.t.Cleanup(func() {
		require.NoError(f.t, runner.Close())
		require.NoError(f.t, runner.lease.Release())
		require.Empty(f.t, f.objects(mark.Runner+"="+runner.id))
	})
	return runner
}

// objects names what matches a selector in both namespaces.
func (f *fixture) objects(selector string) (names []string) {
	ctx, options := context.Background(), metav1.ListOptions{LabelSelector: selector}
	for _, namespace := range []string{f.config.Namespace, f.namespace} {
		for _, kind := range []schema.GroupVersionResource{
			{Version: "v1", Resource: "pods"}, {Version: "v1", Resource: "secrets"},
			{Group: "batch", Version: "v1", Resource: "jobs"}, {Group: "coordination.k8s.io", Version: "v1", Resource: "leases"},
		} {
			list, err := f.Dynamic.Resource(kind).Namespace(namespace).List(ctx, options)
			require.NoError(f.t, err)
			for _, item := range list.Items {
				names = append(names, kind.Resource+"/"+item.GetName())
			}
		}
	}
	return names
}

func (f *fixture) pods(namespace, selector string) []corev1.Pod {
	list, err := f.Client.CoreV1().Pods(namespace).List(context.Background(), metav1.ListOptions{LabelSelector: selector})
	require.NoError(f.t, err)
	return list.Items
}

func (f *fixture) holders() []corev1.Pod { return f.pods(f.namespace, mark.Component+"="+mark.Holder) }

func (f *fixture) moverPod() *corev1.Pod {
	return f.ReadyPod(f.t, f.config.Namespace, mark.Component+"="+mark.Mover)
}

func (f *fixture) newClaim(name string) *corev1.PersistentVolumeClaim {
	return f.CreateClaim(f.t, testenv.Claim(f.namespace, name, f.class))
}

// filledClaim returns a claim that is bound to a volume on the first node, in whose directory
// a script has run.
func (f *fixture) filledClaim(name, script string, modes ...corev1.PersistentVolumeAccessMode) *corev1.PersistentVolumeClaim {
	claim := testenv.Claim(f.namespace, name, f.class)
	claim.Annotations = map[string]string{kube.SelectedNodeAnnotation: f.nodes[0]}
	if len(modes) > 0 {
		claim.Spec.AccessModes = modes
	}
	claim = f.CreateClaim(f.t, claim)
	f.inVolume(claim, script)
	return claim
}

func (f *fixture) inVolume(claim *corev1.PersistentVolumeClaim, script string) string {
	return f.in(f.VolumeOf(f.t, claim.Namespace, claim.Name), script)
}

func (f *fixture) in(volume testenv.Volume, script string) string {
	return f.OnNode(f.t, volume.Node, "sh", "-ec", `cd "$1"; `+script, "sh", volume.Path)
}

const (
	smallTree = `mkdir -p private/deep; echo secret >private/deep/file; echo hello >greeting; ln greeting twin; ln -s /etc/passwd link
		mkfifo pipe; mknod null c 1 3; chown -R 1234:5678 private; chmod 700 private; chown 99:99 greeting; chmod 4751 greeting; chown 7:8 .; chmod 2750 .`
	bigFile  = `head -c 6000000 /dev/urandom >big`
	describe = `find . -printf '%p %y %m %U:%G %n %l %T@\n' | sort; find . -type f | sort | xargs -r sha256sum`
)

func (f *fixture) startPod(pod *corev1.Pod) *corev1.Pod {
	testenv.Eventually(f.t, func() error {
		_, err := f.Client.CoreV1().ServiceAccounts(f.namespace).Get(f.t.Context(), "default", metav1.GetOptions{})
		return err
	})
	return f.StartPod(f.t, pod)
}

func (f *fixture) deletePod(pod *corev1.Pod) {
	require.NoError(f.t, f.Client.CoreV1().Pods(pod.Namespace).Delete(f.t.Context(), pod.Name, metav1.DeleteOptions{}))
}

func (f *fixture) index() *podindex.Index {
	index := podindex.New()
	for _, pod := range f.pods(f.namespace, "") {
		index.Add(&pod)
	}
	return index
}

func volumes(claims ...*corev1.PersistentVolumeClaim) (list []Volume) {
	for _, claim := range claims {
		source := repository.Source{Kind: repository.SourceVolume, Cluster: "lab", Namespace: claim.Namespace, Name: claim.Name}
		list = append(list, Volume{Claim: claim, Source: source})
	}
	return list
}

// backUp starts a backup, and returns what waits for it.
func (f *fixture) backUp(ctx context.Context, runner *Runner, claims ...*corev1.PersistentVolumeClaim) func() ([]Outcome, error) {
	var outcomes []Outcome
	var err error
	var running sync.WaitGroup
	index := f.index()
	running.Go(func() { outcomes, err = runner.Backup(ctx, volumes(claims...), index) })
	f.t.Cleanup(running.Wait)
	return func() ([]Outcome, error) { running.Wait(); return outcomes, err }
}

// succeeded requires every volume to be whole, and returns the first.
func (f *fixture) succeeded(outcomes []Outcome, err error) filetree.Result {
	f.t.Helper()
	require.NoError(f.t, err)
	require.NotEmpty(f.t, outcomes)
	for _, outcome := range outcomes {
		require.NoError(f.t, outcome.Err, outcome.Claim)
		require.Zero(f.t, outcome.Result.Lost, outcome.Result.Problems)
	}
	return outcomes[0].Result
}

func (f *fixture) capture(runner *Runner, claim *corev1.PersistentVolumeClaim) filetree.Result {
	f.t.Helper()
	return f.succeeded(f.backUp(f.t.Context(), runner, claim)())
}

func (f *fixture) restore(runner *Runner, groups ...Group) (outcomes []Outcome, err error) {
	err = runner.Restore(f.t.Context(), groups, func(outcome Outcome) { outcomes = append(outcomes, outcome) })
	require.Empty(f.t, f.holders())
	return outcomes, err
}

func into(claim *corev1.PersistentVolumeClaim, snapshot repository.SnapshotID) Group {
	return Group{Volumes: []Volume{{Claim: claim, Snapshot: snapshot}}}
}

// snapshot stores one file without a cluster.
func (f *fixture) snapshot(name string, data []byte) repository.SnapshotID {
	dir := f.t.TempDir()
	require.NoError(f.t, os.WriteFile(dir+"/"+name, data, 0o600))
	result, err := filetree.Backup(f.t.Context(), f.config.Repo, dir, filetree.BackupOptions{
		Source: repository.Source{Kind: repository.SourceFiles, Name: name}, Run: f.config.Run,
	})
	require.NoError(f.t, err)
	return result.Snapshot
}

func (f *fixture) files(snapshot repository.SnapshotID) string {
	require.NoError(f.t, f.config.Repo.Refresh(f.t.Context()))
	var paths []string
	require.NoError(f.t, filetree.List(f.t.Context(), f.config.Repo, snapshot, nil, func(file filetree.File) error {
		paths = append(paths, file.Path)
		return nil
	}))
	return strings.Join(paths, " ")
}

func (f *fixture) apply(namespace, manifest string) {
	f.Kubectl(f.t, manifest, "apply", "-n", namespace, "-f", "-")
}

// moving receives a volume's name each time that a mover has started on it.
type moving chan string

func (m moving) Start(name string, _ progress.Unit) progress.Task {
	m <- name
	return progress.Discard{}
}

func (f *fixture) awaitMoving() {
	f.t.Helper()
	select {
	case <-f.moving:
	case <-time.After(2 * time.Minute):
		f.t.Fatal("no mover started")
	}
}
