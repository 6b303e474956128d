// Package localvolumetest installs the node-local driver in the lab, for tests that need a real CSI driver.
package localvolumetest

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"cofferdam.dev/cofferdam/internal/data/nodelocal"
	"cofferdam.dev/cofferdam/internal/data/snapshotmetadata"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/localvolume"
	"cofferdam.dev/cofferdam/internal/setup/install"
	"cofferdam.dev/cofferdam/test/testenv"
)

// Directory is on a disk of each node's own, which has reflinks.
const Directory = "/var/lib/lab/local"

// Driver is an installed driver.
type Driver struct {
	Name string
	// Class names the StorageClass, the VolumeSnapshotClass and the VolumeGroupSnapshotClass.
	Class string
	// Namespace has the driver's pods. It will do as Cofferdam's own namespace too.
	Namespace string
	// DataDirectory is on each node.
	DataDirectory string

	cluster *testenv.Cluster
	nodes   []string
}

// Install installs a driver under a unique name, with snapshots, and returns once it is ready.
// When the test ends it deletes the driver's claims, snapshots and data, and then the driver.
// Call it before making the namespaces that use it, so that their pods are deleted first.
func Install(t testing.TB, c *testenv.Cluster) *Driver {
	t.Helper()
	c.Snapshots(t)
	options := install.Options{Namespace: c.NamespaceName(t), Image: testenv.Image(t), LocalStorage: install.LocalStorage{
		DriverName: testenv.Name("driver") + ".test", Directory: Directory, SnapshotterImage: testenv.SnapshotterImage(t),
	}}
	cluster, err := kube.New(c.REST)
	require.NoError(t, err)
	plan, err := install.NewPlan(t.Context(), cluster, options)
	require.NoError(t, err)
	require.Empty(t, plan.SnapshotsOff())
	d := Installed(c, plan.Namespace, plan.LocalStorage)
	d.nodes = c.Nodes(t)
	t.Cleanup(func() { d.remove(t, cluster) })
	require.NoError(t, plan.Apply(t.Context(), func(string) {}))
	require.NoError(t, plan.Wait(t.Context(), 3*time.Minute))
	testenv.Eventually(t, func() error {
		_, err := c.Dynamic.Resource(snapshotmetadata.Services.WithVersion("v1beta1")).Get(t.Context(), d.Name, metav1.GetOptions{})
		return err
	})
	return d
}

// Installed describes a driver that the test has installed itself, and will remove itself.
func Installed(c *testenv.Cluster, namespace string, settings install.LocalStorage) *Driver {
	return &Driver{Name: settings.DriverName, Class: settings.ClassName(), Namespace: namespace, DataDirectory: settings.DataDirectory(), cluster: c}
}

func (d *Driver) remove(t testing.TB, cluster *kube.Cluster) {
	ctx := context.WithoutCancel(t.Context())
	defer func() {
		_, err := install.Uninstall(ctx, cluster, d.Namespace, d.Name)
		for _, node := range d.nodes {
			_, removeErr := d.cluster.TryOnNode(ctx, node, "rm", "-rf", d.DataDirectory)
			err = errors.Join(err, removeErr)
		}
		require.NoError(t, err)
	}()
	testenv.Eventually(t, func() error { return errors.Join(d.deleteSnapshots(ctx), d.deleteVolumes(ctx)) })
}

var deleteData = []byte(`{"spec":{"persistentVolumeReclaimPolicy":"Delete"}}`)

// deleteVolumes returns nil once there are none.
func (d *Driver) deleteVolumes(ctx context.Context) error {
	core := d.cluster.Client.CoreV1()
	volumes, err := core.PersistentVolumes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	var left []error
	for _, pv := range volumes.Items {
		if pv.Spec.CSI == nil || pv.Spec.CSI.Driver != d.Name {
			continue
		}
		switch claim := pv.Spec.ClaimRef; {
		case pv.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimDelete:
			_, err = core.PersistentVolumes().Patch(ctx, pv.Name, types.MergePatchType, deleteData, metav1.PatchOptions{})
		case pv.Status.Phase == corev1.VolumeBound:
			err = core.PersistentVolumeClaims(claim.Namespace).Delete(ctx, claim.Name, metav1.DeleteOptions{})
		case pv.Status.Phase == corev1.VolumeAvailable:
			err = core.PersistentVolumes().Delete(ctx, pv.Name, metav1.DeleteOptions{})
		}
		left = append(left, fmt.Errorf("volume %s is %s", pv.Name, pv.Status.Phase), err)
	}
	return errors.Join(left...)
}

// deleteSnapshots returns nil once there are none.
func (d *Driver) deleteSnapshots(ctx context.Context) error {
	contents, err := d.cluster.Dynamic.Resource(localvolume.SnapshotContents).List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	var left []error
	for _, content := range contents.Items {
		spec := func(fields ...string) string {
			text, _, _ := unstructured.NestedString(content.Object, append([]string{"spec"}, fields...)...)
			return text
		}
		if spec("driver") != d.Name {
			continue
		}
		snapshots := d.cluster.Dynamic.Resource(localvolume.Snapshots).Namespace(spec("volumeSnapshotRef", "namespace"))
		err := snapshots.Delete(ctx, spec("volumeSnapshotRef", "name"), metav1.DeleteOptions{})
		if apierrors.IsNotFound(err) {
			err = d.cluster.Dynamic.Resource(localvolume.SnapshotContents).Delete(ctx, content.GetName(), metav1.DeleteOptions{})
		}
		left = append(left, fmt.Errorf("snapshot content %s is still there", content.GetName()), err)
	}
	return errors.Join(left...)
}

// ImmediateClass makes a StorageClass of the driver whose claims are bound without a pod.
func (d *Driver) ImmediateClass(t testing.TB) string {
	t.Helper()
	classes := d.cluster.Client.StorageV1().StorageClasses()
	class := &storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: testenv.Name("immediate")}, Provisioner: d.Name}
	_, err := classes.Create(t.Context(), class, metav1.CreateOptions{})
	require.NoError(t, err)
	t.Cleanup(func() {
		require.NoError(t, classes.Delete(context.WithoutCancel(t.Context()), class.Name, metav1.DeleteOptions{}))
	})
	return class.Name
}

// Snapshot takes a VolumeSnapshot of a claim, and returns a data source for it once it is ready.
func (d *Driver) Snapshot(t testing.TB, claim *corev1.PersistentVolumeClaim, name string) *corev1.TypedLocalObjectReference {
	t.Helper()
	snapshot := &unstructured.Unstructured{Object: map[string]any{"spec": map[string]any{
		"volumeSnapshotClassName": d.Class, "source": map[string]any{"persistentVolumeClaimName": claim.Name},
	}}}
	snapshot.SetGroupVersionKind(localvolume.Snapshots.GroupVersion().WithKind("VolumeSnapshot"))
	snapshot.SetName(name)
	snapshots := d.cluster.Dynamic.Resource(localvolume.Snapshots).Namespace(claim.Namespace)
	_, err := snapshots.Create(t.Context(), snapshot, metav1.CreateOptions{})
	require.NoError(t, err)
	testenv.Eventually(t, func() error {
		now, err := snapshots.Get(t.Context(), name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if ready, _, _ := unstructured.NestedBool(now.Object, "status", "readyToUse"); !ready {
			return fmt.Errorf("snapshot %s is not ready: %v", name, now.Object["status"])
		}
		return nil
	})
	return &corev1.TypedLocalObjectReference{APIGroup: &localvolume.Snapshots.Group, Kind: snapshot.GetKind(), Name: name}
}

// Volume waits until a claim is bound, and returns its volume and that volume's node.
func Volume(t testing.TB, c *testenv.Cluster, claim *corev1.PersistentVolumeClaim) (pv *corev1.PersistentVolume, node string) {
	t.Helper()
	core := c.Client.CoreV1()
	testenv.Eventually(t, func() error {
		now, err := core.PersistentVolumeClaims(claim.Namespace).Get(t.Context(), claim.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if now.Status.Phase != corev1.ClaimBound {
			return fmt.Errorf("claim %s is %s", claim.Name, now.Status.Phase)
		}
		pv, err = core.PersistentVolumes().Get(t.Context(), now.Spec.VolumeName, metav1.GetOptions{})
		return err
	})
	home, ok := nodelocal.HomeOf(pv)
	require.True(t, ok, "volume %s is not node-local", pv.Name)
	return pv, home.Node
}

// AwaitGone waits until a volume's object is gone.
func AwaitGone(t testing.TB, c *testenv.Cluster, pv *corev1.PersistentVolume) {
	t.Helper()
	testenv.Eventually(t, func() error {
		now, err := c.Client.CoreV1().PersistentVolumes().Get(t.Context(), pv.Name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return nil
		}
		return errors.Join(err, fmt.Errorf("volume %s is %s, with finalizers %q", pv.Name, now.Status.Phase, now.Finalizers))
	})
}

// AwaitEvent waits for an event about a claim whose message holds text, and returns the message.
func AwaitEvent(t testing.TB, c *testenv.Cluster, claim *corev1.PersistentVolumeClaim, text string) (message string) {
	t.Helper()
	testenv.Eventually(t, func() error {
		events, err := c.Client.CoreV1().Events(claim.Namespace).List(t.Context(), metav1.ListOptions{FieldSelector: "involvedObject.uid=" + string(claim.UID)})
		if err != nil {
			return err
		}
		var seen []string
		for _, event := range events.Items {
			if message = event.Message; strings.Contains(message, text) {
				return nil
			}
			seen = append(seen, message)
		}
		return fmt.Errorf("no event of claim %s says %q: %q", claim.Name, text, seen)
	})
	return message
}
