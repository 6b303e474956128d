package testenv

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"cofferdam.dev/cofferdam/internal/kube"
)

const (
	provisionerName        = "test.cofferdam.dev/local"
	provisionerRequestKey  = "volume.kubernetes.io/storage-provisioner"
	sharingParameter       = "directoryByClaimName"
	provisionerPollingTime = 100 * time.Millisecond
)

// provisioner serves one StorageClass for the length of a test.
type provisioner struct {
	cluster *Cluster
	class   *storagev1.StorageClass
	nodes   []string
	made    int
	volumes map[types.UID]Volume // by claim
	// Many provisioners run at once, so they look into copies that watches keep, and list nothing.
	claims, disks cache.Store
}

// StorageClass makes a class with a unique name and provisions its claims until the test ends.
// Each gets a `local` volume in a fresh directory, or on a loop device for a block claim, which
// is destroyed when the claim is deleted. Immediate volumes go to the nodes in turn.
func (c *Cluster) StorageClass(t testing.TB, mode storagev1.VolumeBindingMode, options ...func(*storagev1.StorageClass)) string {
	t.Helper()
	p := &provisioner{cluster: c, nodes: c.Nodes(t), volumes: map[types.UID]Volume{}}
	class := &storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: Name("test")}, Provisioner: provisionerName, VolumeBindingMode: &mode}
	for _, option := range options {
		option(class)
	}
	var err error
	p.class, err = c.Client.StorageV1().StorageClasses().Create(t.Context(), class, metav1.CreateOptions{})
	require.NoError(t, err)

	p.claims = c.mirror(t.Context(), "persistentvolumeclaims", &corev1.PersistentVolumeClaim{})
	p.disks = c.mirror(t.Context(), "persistentvolumes", &corev1.PersistentVolume{})
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		// A pass is never cut short, so that every volume it makes is known to the cleanup.
		for ; t.Context().Err() == nil; time.Sleep(provisionerPollingTime) {
			ctx, cancel := context.WithTimeout(context.Background(), waitLimit)
			if err := errors.Join(p.provisionPending(ctx), p.removeReleased(ctx)); err != nil {
				t.Logf("provisioner: %v", err)
			}
			cancel()
		}
	}()
	cleanup(t, func(ctx context.Context) error {
		<-stopped
		err := kube.IgnoreNotFound(c.Client.StorageV1().StorageClasses().Delete(ctx, p.class.Name, metav1.DeleteOptions{}))
		for _, volume := range p.volumes {
			err = errors.Join(err, c.removeVolume(ctx, volume))
		}
		return err
	})
	return p.class.Name
}

// Retaining is an option of StorageClass, for the Retain policy.
func Retaining(class *storagev1.StorageClass) {
	class.ReclaimPolicy = new(corev1.PersistentVolumeReclaimRetain)
}

// SharingPaths is an option of an Immediate StorageClass. Claims of one name get one directory, on the first node.
func SharingPaths(class *storagev1.StorageClass) {
	class.Parameters = map[string]string{sharingParameter: "true"}
}

// mirror follows all the objects of a core resource until ctx ends.
func (c *Cluster) mirror(ctx context.Context, resource string, kind runtime.Object) cache.Store {
	store := cache.NewStore(cache.MetaNamespaceKeyFunc)
	source := cache.NewListWatchFromClient(c.Client.CoreV1().RESTClient(), resource, metav1.NamespaceAll, fields.Everything())
	go cache.NewReflector(source, kind, store, 0).RunWithContext(ctx)
	return store
}

func (p *provisioner) provisionPending(ctx context.Context) (err error) {
	for _, key := range slices.Sorted(slices.Values(p.claims.ListKeys())) {
		item, _, _ := p.claims.GetByKey(key) // A store in memory never fails.
		if claim, ok := item.(*corev1.PersistentVolumeClaim); ok && p.waitsForUs(claim) {
			err = errors.Join(err, p.provision(ctx, claim))
		}
	}
	return err
}

func (p *provisioner) waitsForUs(claim *corev1.PersistentVolumeClaim) bool {
	_, done := p.volumes[claim.UID]
	class := claim.Spec.StorageClassName
	placed := *p.class.VolumeBindingMode == storagev1.VolumeBindingImmediate || claim.Annotations[kube.SelectedNodeAnnotation] != ""
	return !done && placed && class != nil && *class == p.class.Name && claim.Spec.VolumeName == "" &&
		claim.Annotations[provisionerRequestKey] == provisionerName && claim.DeletionTimestamp == nil
}

func (p *provisioner) provision(ctx context.Context, claim *corev1.PersistentVolumeClaim) error {
	volume := Volume{Name: "pvc-" + string(claim.UID), Node: claim.Annotations[kube.SelectedNodeAnnotation]}
	if p.class.Parameters[sharingParameter] != "" {
		volume.Node, volume.shared = p.nodes[0], p.class.Name+"-"+claim.Name
	}
	if volume.Node == "" {
		volume.Node = p.nodes[p.made%len(p.nodes)]
	}
	if err := p.create(ctx, claim, &volume); err != nil {
		return errors.Join(err, p.cluster.removeVolume(ctx, volume))
	}
	p.made++
	p.volumes[claim.UID] = volume
	return nil
}

func (p *provisioner) create(ctx context.Context, claim *corev1.PersistentVolumeClaim, volume *Volume) (err error) {
	if kube.IsBlock(claim.Spec.VolumeMode) {
		err = p.cluster.makeDevice(ctx, volume, claim.Spec.Resources.Requests.Storage().Value())
	} else {
		err = p.cluster.makeDirectory(ctx, volume)
	}
	if err != nil {
		return err
	}
	pv := persistentVolume(*volume, p.class.Name, localSource(volume.Path))
	pv.Annotations = map[string]string{kube.ProvisionedByAnnotation: provisionerName}
	pv.Spec.Capacity, pv.Spec.AccessModes, pv.Spec.VolumeMode = claim.Spec.Resources.Requests, claim.Spec.AccessModes, claim.Spec.VolumeMode
	pv.Spec.PersistentVolumeReclaimPolicy = *p.class.ReclaimPolicy
	pv.Spec.ClaimRef = &corev1.ObjectReference{
		APIVersion: "v1", Kind: "PersistentVolumeClaim", Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID,
	}
	_, err = p.cluster.Client.CoreV1().PersistentVolumes().Create(ctx, pv, metav1.CreateOptions{})
	return err
}

func (p *provisioner) removeReleased(ctx context.Context) error {
	for _, item := range p.disks.List() {
		pv, ok := item.(*corev1.PersistentVolume)
		if !ok || pv.Status.Phase != corev1.VolumeReleased || pv.Spec.ClaimRef == nil ||
			pv.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimDelete {
			continue
		}
		if volume, ours := p.volumes[pv.Spec.ClaimRef.UID]; ours {
			if err := p.cluster.removeVolume(ctx, volume); err != nil {
				return err
			}
			delete(p.volumes, pv.Spec.ClaimRef.UID)
		}
	}
	return nil
}
