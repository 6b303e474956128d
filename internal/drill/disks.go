package drill

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/localvolume"
	"cofferdam.dev/cofferdam/internal/restore"
	"cofferdam.dev/cofferdam/internal/snapshot"
)

// settleDisks decides, for each disk that was provisioned for the drill, whether its storage goes with its claim.
// It returns those that exist.
func (r *removal) settleDisks(ctx context.Context) (left []string, err error) {
	disks, err := r.env.Cluster.ListAll(ctx, kube.PersistentVolumesPath)
	// This user's drills make no claims, but a dead drill may be another's.
	if apierrors.IsForbidden(err) && (!r.inherited || !r.mayHaveClaims(ctx)) {
		return nil, nil
	}
	handles := map[string]int{}
	for _, disk := range disks {
		handles[handleOf(disk)]++
	}
	for _, disk := range disks {
		since, ours := r.born[disk.Get("spec.claimRef.namespace").Str]
		if !ours || disk.Annotation(kube.ProvisionedByAnnotation) == "" || disk.Meta("creationTimestamp").Time().Before(since) {
			continue
		}
		left = append(left, "volume "+disk.Name)
		err = errors.Join(err, kube.IgnoreNotFound(r.settle(ctx, disk, handles[handleOf(disk)] == 1)))
	}
	return left, err
}

func (r *removal) mayHaveClaims(ctx context.Context) bool {
	for namespace := range r.born {
		claims, err := r.env.Cluster.Typed.CoreV1().PersistentVolumeClaims(namespace).List(ctx, metav1.ListOptions{Limit: 1})
		if err != nil || len(claims.Items) > 0 {
			return true
		}
	}
	return false
}

// settle overrules the class either way. Storage that may be another volume's too is retained, and loses only its object.
func (r *removal) settle(ctx context.Context, disk kube.Object, unique bool) error {
	path := kube.PersistentVolumesPath + "/" + disk.Name
	disposable, err := r.isDisposable(ctx, disk, unique)
	if err != nil {
		return err
	}
	policy, annotations := corev1.PersistentVolumeReclaimRetain, "{}"
	if disposable {
		policy, annotations = corev1.PersistentVolumeReclaimDelete, fmt.Sprintf(`{%q:"true"}`, restore.DisposableAnnotation)
	}
	patch := fmt.Appendf(nil, `{"metadata":{"uid":%q,"annotations":%s},"spec":{"persistentVolumeReclaimPolicy":%q}}`, disk.UID(), annotations, policy)
	if _, err := r.env.Cluster.Patch(ctx, path, types.MergePatchType, patch, asDrill); err != nil || disposable {
		return err
	}
	r.spared[disk.Name] = fmt.Sprintf("the storage of claim %s (%s) was not deleted, as the drill did not find it empty, and another volume may share it",
		disk.Get("spec.claimRef.name").Str, handleOf(disk))
	return r.env.Cluster.Delete(ctx, path) // it stays until its claim has gone
}

func handleOf(disk kube.Object) string {
	return cmp.Or(disk.Get("spec.csi.volumeHandle").Str, disk.Name)
}

// isDisposable is true of a disk that was found empty, was made from a kept snapshot, or is a new device.
// unique says that no other volume has its handle.
func (r *removal) isDisposable(ctx context.Context, disk kube.Object, unique bool) (bool, error) {
	if disk.Annotation(restore.DisposableAnnotation) != "" {
		return true, nil
	}
	ref := disk.Get("spec.claimRef")
	claim, err := r.env.Cluster.Get(ctx, kube.NamespacesPath+"/"+ref.Get("namespace").Str+"/persistentvolumeclaims/"+ref.Get("name").Str)
	if err != nil || !snapshot.MadeFor(disk, claim) {
		return false, kube.IgnoreNotFound(err)
	}
	return claim.Get("spec.dataSource.kind").Str == "VolumeSnapshot" || unique && r.isDevice(ctx, disk), nil
}

// isDevice is true of what cannot be a directory on a share: a raw device, an image of the node-local driver,
// or a disk that is attached to one node at a time. In doubt it is false.
func (r *removal) isDevice(ctx context.Context, disk kube.Object) bool {
	name := disk.Get("spec.csi.driver").Str
	switch {
	case disk.Get("spec.volumeMode").Str == string(corev1.PersistentVolumeBlock):
		return true
	case name == "" || strings.Contains(disk.Get("spec.accessModes").Raw, "Many"):
		return false
	case disk.Label(localvolume.NodeLabel) != "":
		return true
	}
	driver, err := r.env.Cluster.Typed.StorageV1().CSIDrivers().Get(ctx, name, metav1.GetOptions{})
	return err == nil && ptr.Deref(driver.Spec.AttachRequired, false)
}
