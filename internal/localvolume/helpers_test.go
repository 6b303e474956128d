package localvolume_test

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"cofferdam.dev/cofferdam/internal/localvolume"
	"cofferdam.dev/cofferdam/internal/localvolume/localvolumetest"
	"cofferdam.dev/cofferdam/test/testenv"
)

const selectedNode = "volume.kubernetes.io/selected-node"

// plane has no scheduler and no kubelets: tests choose nodes as the scheduler would.
var plane *testenv.ControlPlane

func TestMain(m *testing.M) {
	localvolumetest.AllowManyNodes()
	klog.SetSlogLogger(slog.New(slog.DiscardHandler))
	slog.SetDefault(slog.New(slog.DiscardHandler))
	var err error
	if plane, err = testenv.StartControlPlane(testenv.ControlPlaneOptions{}); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	status := m.Run()
	if err := plane.Stop(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		status = 1
	}
	os.Exit(status)
}

// world is one driver, with nodes and a namespace of its own.
type world struct {
	*testenv.Cluster

	t                 *testing.T
	driver, namespace string
	// late and immediate are StorageClasses.
	late, immediate string
}

func newWorld(t *testing.T) *world {
	t.Helper()
	t.Parallel()
	testenv.Need(t, testenv.Controllers)
	w := &world{Cluster: plane.Cluster, t: t, driver: testenv.Name("driver"), namespace: plane.Namespace(t)}
	w.late, w.immediate = w.class(storagev1.VolumeBindingWaitForFirstConsumer), w.class(storagev1.VolumeBindingImmediate)
	return w
}

func (w *world) class(mode storagev1.VolumeBindingMode) string {
	class, err := w.Client.StorageV1().StorageClasses().Create(w.t.Context(), &storagev1.StorageClass{
		ObjectMeta: metav1.ObjectMeta{Name: testenv.Name("class")}, Provisioner: w.driver, VolumeBindingMode: &mode, AllowVolumeExpansion: new(true),
	}, metav1.CreateOptions{})
	require.NoError(w.t, err)
	return class.Name
}

// background runs a part until stop is called or the test ends.
func (w *world) background(run func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(w.t.Context())
	result := make(chan error, 1)
	go func() { result <- run(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		require.NoError(w.t, <-result)
	})
	w.t.Cleanup(stop)
	return stop
}

func (w *world) startCentral(config *rest.Config) {
	w.background(func(ctx context.Context) error {
		return localvolume.RunCentral(ctx, localvolume.CentralConfig{REST: config, DriverName: w.driver, Namespace: w.namespace})
	})
}

// node is a provisioner over the real driver, whose disk can be made to look full.
type node struct {
	csi.ControllerServer

	name, directory string
	full            atomic.Bool
	stop            func()
}

func (n *node) CreateVolume(ctx context.Context, request *csi.CreateVolumeRequest) (*csi.CreateVolumeResponse, error) {
	if n.full.Load() {
		return nil, status.Error(codes.ResourceExhausted, "not enough room")
	}
	return n.ControllerServer.CreateVolume(ctx, request)
}

func (n *node) GetCapacity(ctx context.Context, request *csi.GetCapacityRequest) (*csi.GetCapacityResponse, error) {
	if n.full.Load() {
		return &csi.GetCapacityResponse{}, nil
	}
	return n.ControllerServer.GetCapacity(ctx, request)
}

func (w *world) addNode() *node { return w.addNodeNamed(testenv.Name("node"), w.REST) }

func (w *world) addNodeNamed(name string, config *rest.Config) *node {
	nodes := w.Client.CoreV1().Nodes()
	_, err := nodes.Create(w.t.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
	require.NoError(w.t, err)
	ready := fmt.Sprintf(`{"status":{"conditions":[{"type":"Ready","status":"True","lastHeartbeatTime":%q}]}}`, time.Now().UTC().Format(time.RFC3339))
	_, err = nodes.PatchStatus(w.t.Context(), name, []byte(ready))
	require.NoError(w.t, err)
	_, err = nodes.Patch(w.t.Context(), name, types.MergePatchType, []byte(`{"spec":{"taints":null}}`), metav1.PatchOptions{})
	require.NoError(w.t, err)

	settings := localvolume.NodeConfig{REST: config, DriverName: w.driver, Node: name, Namespace: w.namespace, Directory: w.t.TempDir()}
	storage, err := localvolume.OpenDriver(settings, "/no/kubelet", "")
	require.NoError(w.t, err)
	w.t.Cleanup(func() { require.NoError(w.t, storage.Close()) })
	n := &node{ControllerServer: storage, name: name, directory: settings.Directory}
	settings.Storage, settings.Metadata, settings.MetadataAddress = n, storage, "127.0.0.1:0"
	n.stop = w.background(func(ctx context.Context) error { return localvolume.RunNode(ctx, settings) })
	return n
}

func (w *world) volumesOn(n *node) (ids []string) {
	volumes, err := n.ListVolumes(w.t.Context(), &csi.ListVolumesRequest{})
	require.NoError(w.t, err)
	for _, entry := range volumes.GetEntries() {
		ids = append(ids, entry.GetVolume().GetVolumeId())
	}
	return ids
}

// claim makes a small block claim: one that the scheduler gave to a node or, with nil, one with Immediate binding.
func (w *world) claim(on *node, edits ...func(*corev1.PersistentVolumeClaim)) *corev1.PersistentVolumeClaim {
	claim := testenv.BlockClaim(w.namespace, testenv.Name("claim"), w.immediate)
	claim.Spec.Resources.Requests[corev1.ResourceStorage] = resource.MustParse("1Mi")
	if on != nil {
		claim.Spec.StorageClassName, claim.Annotations = &w.late, map[string]string{selectedNode: on.name}
	}
	for _, edit := range edits {
		edit(claim)
	}
	return w.CreateClaim(w.t, claim)
}

func (w *world) patchClaim(claim *corev1.PersistentVolumeClaim, patch string) {
	_, err := w.Client.CoreV1().PersistentVolumeClaims(w.namespace).Patch(w.t.Context(), claim.Name, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	require.NoError(w.t, err)
}

func (w *world) patchVolume(pv *corev1.PersistentVolume, patch string) {
	_, err := w.Client.CoreV1().PersistentVolumes().Patch(w.t.Context(), pv.Name, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	require.NoError(w.t, err)
}

func (w *world) deleteClaim(claim *corev1.PersistentVolumeClaim) {
	require.NoError(w.t, w.Client.CoreV1().PersistentVolumeClaims(w.namespace).Delete(w.t.Context(), claim.Name, metav1.DeleteOptions{}))
}

func (w *world) deleteNode(n *node) {
	n.stop()
	require.NoError(w.t, w.Client.CoreV1().Nodes().Delete(w.t.Context(), n.name, metav1.DeleteOptions{}))
}

func (w *world) awaitClaim(claim *corev1.PersistentVolumeClaim, done func(*corev1.PersistentVolumeClaim) bool) {
	w.t.Helper()
	testenv.Eventually(w.t, func() error {
		now, err := w.Client.CoreV1().PersistentVolumeClaims(w.namespace).Get(w.t.Context(), claim.Name, metav1.GetOptions{})
		if err == nil && !done(now) {
			return fmt.Errorf("the claim is still %v", now)
		}
		return err
	})
}

func (w *world) awaitPhase(pv *corev1.PersistentVolume, phase corev1.PersistentVolumePhase) {
	w.t.Helper()
	testenv.Eventually(w.t, func() error {
		now, err := w.Client.CoreV1().PersistentVolumes().Get(w.t.Context(), pv.Name, metav1.GetOptions{})
		require.NoError(w.t, err)
		require.Nil(w.t, now.DeletionTimestamp)
		if now.Status.Phase != phase {
			return fmt.Errorf("the volume is %s", now.Status.Phase)
		}
		return nil
	})
}

func unplaced(claim *corev1.PersistentVolumeClaim) bool { return claim.Annotations[selectedNode] == "" }

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(request *http.Request) (*http.Response, error) { return f(request) }

// intercepted lets see answer a request in the server's place; a nil response passes it on.
func (w *world) intercepted(see func(*http.Request) *http.Response) *rest.Config {
	config := rest.CopyConfig(w.REST)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(request *http.Request) (*http.Response, error) {
			if response := see(request); response != nil {
				return response, nil
			}
			return next.RoundTrip(request)
		})
	})
	return config
}
