package localvolume

import (
	"context"
	"errors"
	"fmt"

	"github.com/container-storage-interface/spec/lib/go/csi"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/sig-storage-lib-external-provisioner/v13/controller"

	"cofferdam.dev/cofferdam/internal/data/nodelocal"
	"cofferdam.dev/cofferdam/internal/kube"
)

// source is what a new volume is copied from. The zero value is an empty volume.
type source struct {
	name    string
	content *csi.VolumeContentSource
	// home is unknown for a snapshot whose content was written by hand, without the node's label.
	home nodelocal.Home
}

func (n *node) findSource(ctx context.Context, claim *corev1.PersistentVolumeClaim) (found source, err error) {
	// The API server copies dataSource here.
	ref := claim.Spec.DataSourceRef
	if ref == nil {
		return source{}, nil
	}
	if ref.Namespace != nil && *ref.Namespace != claim.Namespace {
		return source{}, errors.New("the data source must be in the claim's namespace")
	}
	switch group := ptr.Deref(ref.APIGroup, ""); {
	case group == "" && ref.Kind == "PersistentVolumeClaim":
		found, err = n.claimSource(ctx, claim, ref.Name)
		found.name = "claim " + ref.Name
	case group == Snapshots.Group && ref.Kind == "VolumeSnapshot":
		found, err = n.snapshotSource(ctx, claim, ref.Name)
		found.name = "snapshot " + ref.Name
	default:
		return source{}, &controller.IgnoredError{Reason: "a volume populator fills claims from a " + ref.Kind}
	}
	if err != nil {
		return source{}, fmt.Errorf("copy %s: %w", found.name, err)
	}
	return found, nil
}

func (n *node) claimSource(ctx context.Context, claim *corev1.PersistentVolumeClaim, name string) (source, error) {
	original, err := n.client.CoreV1().PersistentVolumeClaims(claim.Namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return source{}, err
	}
	if original.Status.Phase != corev1.ClaimBound || original.DeletionTimestamp != nil {
		return source{}, errors.New("it is not bound, or is being deleted")
	}
	pv, err := n.client.CoreV1().PersistentVolumes().Get(ctx, original.Spec.VolumeName, metav1.GetOptions{})
	if err != nil {
		return source{}, err
	}
	home, local := nodelocal.HomeOf(pv)
	switch {
	case pv.Spec.ClaimRef == nil || pv.Spec.ClaimRef.UID != original.UID:
		return source{}, errors.New("its volume belongs to another claim")
	case !local || pv.Spec.CSI.Driver != n.DriverName:
		return source{}, fmt.Errorf("its volume is not one of %s", n.DriverName)
	case kube.IsBlock(pv.Spec.VolumeMode) != kube.IsBlock(claim.Spec.VolumeMode):
		return source{}, errors.New("it has another volumeMode")
	}
	return source{home: home, content: &csi.VolumeContentSource{
		Type: &csi.VolumeContentSource_Volume{Volume: &csi.VolumeContentSource_VolumeSource{VolumeId: pv.Spec.CSI.VolumeHandle}},
	}}, nil
}

func (n *node) snapshotSource(ctx context.Context, claim *corev1.PersistentVolumeClaim, name string) (source, error) {
	content, err := readyContent(ctx, n.dynamic, n.DriverName, claim.Namespace, name)
	if err != nil {
		return source{}, err
	}
	if mode := content.Spec.SourceVolumeMode; mode != nil && kube.IsBlock(mode) != kube.IsBlock(claim.Spec.VolumeMode) && content.Annotations[allowModeChangeAnnotation] != "true" {
		return source{}, fmt.Errorf("it is of a %s volume, and its content lacks the annotation %s", *mode, allowModeChangeAnnotation)
	}
	found := source{content: &csi.VolumeContentSource{
		Type: &csi.VolumeContentSource_Snapshot{Snapshot: &csi.VolumeContentSource_SnapshotSource{SnapshotId: *content.Status.SnapshotHandle}},
	}}
	if node := content.Labels[snapshotNodeLabel]; node != "" {
		found.home = nodelocal.HomeOn(node)
	}
	return found, nil
}
