package localvolume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/sig-storage-lib-external-provisioner/v13/controller"

	"cofferdam.dev/cofferdam/internal/data/mover/mark"
	"cofferdam.dev/cofferdam/internal/data/nodelocal"
	"cofferdam.dev/cofferdam/internal/kube"
)

const (
	fsTypeParameter = "csi.storage.k8s.io/fstype"
	defaultFSType   = "xfs"
)

// SupportsBlock implements controller.BlockProvisioner.
func (n *node) SupportsBlock(context.Context) bool { return true }

// ShouldProvision implements controller.Qualifier.
func (n *node) ShouldProvision(_ context.Context, claim *corev1.PersistentVolumeClaim) bool {
	return n.chosenFor(claim)
}

// Provision implements controller.Provisioner.
func (n *node) Provision(ctx context.Context, options controller.ProvisionOptions) (*corev1.PersistentVolume, controller.ProvisioningState, error) {
	claim := options.PVC
	if !n.chosenFor(claim) {
		return nil, controller.ProvisioningFinished, &controller.IgnoredError{Reason: "the claim is no longer this node's"}
	}
	request, err := n.volumeRequest(options)
	if err != nil {
		return nil, controller.ProvisioningFinished, err
	}
	source, err := n.findSource(ctx, claim)
	if err != nil {
		return nil, controller.ProvisioningFinished, err
	}
	if source.home.Node != "" && source.home.Label != n.home.Label {
		return nil, controller.ProvisioningFinished, n.steer(ctx, claim, source)
	}
	if source.home.Node == "" && waitsForPod(options.StorageClass) {
		if err := n.yieldToCopies(ctx, claim); err != nil {
			return nil, controller.ProvisioningFinished, err
		}
	}
	request.VolumeContentSource = source.content
	if err := n.checkDisk(ctx); err != nil {
		if source.content != nil {
			return nil, controller.ProvisioningFinished, err
		}
		return nil, controller.ProvisioningReschedule, err
	}
	defer n.capacityChanged()
	created, err := n.Storage.CreateVolume(ctx, request)
	if err == nil {
		return n.persistentVolume(options, created.GetVolume()), controller.ProvisioningFinished, nil
	}
	// A copy can be made only beside its source, so it waits there for room.
	full := status.Code(err) == codes.ResourceExhausted && source.content == nil
	notHere := status.Code(err) == codes.NotFound && source.home.Node == ""
	state := controller.ProvisioningFinished
	if full || notHere {
		state = controller.ProvisioningReschedule
	}
	return nil, state, n.explain(err)
}

// steer passes a claim to the node that has its source. The scheduler then puts the pod there too.
func (n *node) steer(ctx context.Context, claim *corev1.PersistentVolumeClaim, source source) error {
	gone, err := source.home.Gone(ctx, n.client)
	if err != nil {
		return err
	}
	if gone {
		return fmt.Errorf("%s was on node %s, which is gone: restore from a backup instead", source.name, source.home.Node)
	}
	passed := kube.Fields{kube.SelectedNodeAnnotation: source.home.Node, mark.PassedOn: n.Node + " " + time.Now().UTC().Format(time.RFC3339Nano)}
	if err := amend(ctx, n.client.CoreV1().PersistentVolumeClaims(claim.Namespace).Patch, claim, kube.Fields{"metadata": kube.Fields{"annotations": passed}}); err != nil {
		return fmt.Errorf("pass the claim to node %s, which has %s: %w", source.home.Node, source.name, err)
	}
	n.events.Eventf(claim, corev1.EventTypeNormal, "SourceElsewhere", "%s is on node %s, so this volume and its pod will be too", source.name, source.home.Node)
	return &controller.IgnoredError{Reason: "the claim was passed on"}
}

func (n *node) volumeRequest(options controller.ProvisionOptions) (*csi.CreateVolumeRequest, error) {
	spec, class := options.PVC.Spec, options.StorageClass
	if spec.Selector != nil {
		return nil, errors.New("a claim with a selector cannot be provisioned: remove spec.selector")
	}
	if name := spec.VolumeAttributesClassName; name != nil && *name != "" {
		return nil, errors.New("node-local volumes have no attributes to set: remove spec.volumeAttributesClassName")
	}
	here := []*csi.Topology{{Segments: map[string]string{nodelocal.NodeLabel: n.home.Label}}}
	request := &csi.CreateVolumeRequest{
		Name:                      options.PVName,
		CapacityRange:             &csi.CapacityRange{RequiredBytes: spec.Resources.Requests.Storage().Value()},
		AccessibilityRequirements: &csi.TopologyRequirement{Requisite: here, Preferred: here},
		Parameters:                class.Parameters,
	}
	for _, mode := range spec.AccessModes {
		if mode != corev1.ReadWriteOnce && mode != corev1.ReadWriteOncePod {
			return nil, fmt.Errorf("a node-local volume cannot be %s: use ReadWriteOnce or ReadWriteOncePod", mode)
		}
	}
	request.VolumeCapabilities = []*csi.VolumeCapability{capability(spec.VolumeMode, fsType(class), class.MountOptions)}
	return request, nil
}

func fsType(class *storagev1.StorageClass) string {
	return cmp.Or(class.Parameters[fsTypeParameter], defaultFSType)
}

func capability(mode *corev1.PersistentVolumeMode, fsType string, mountOptions []string) *csi.VolumeCapability {
	c := &csi.VolumeCapability{AccessMode: &csi.VolumeCapability_AccessMode{Mode: csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER}}
	if kube.IsBlock(mode) {
		c.AccessType = &csi.VolumeCapability_Block{Block: &csi.VolumeCapability_BlockVolume{}}
	} else {
		c.AccessType = &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{FsType: fsType, MountFlags: mountOptions}}
	}
	return c
}

func (n *node) persistentVolume(options controller.ProvisionOptions, volume *csi.Volume) *corev1.PersistentVolume {
	claim, class := options.PVC, options.StorageClass
	source := &corev1.CSIPersistentVolumeSource{
		Driver: n.DriverName, VolumeHandle: volume.GetVolumeId(), VolumeAttributes: map[string]string{nodelocal.NodeAttribute: n.Node},
	}
	maps.Copy(source.VolumeAttributes, volume.GetVolumeContext())
	pv := &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{
			Name:        options.PVName,
			Labels:      map[string]string{nodelocal.NodeLabel: n.home.Label},
			Annotations: map[string]string{DirectoryAnnotation: n.Directory},
		},
		Spec: corev1.PersistentVolumeSpec{
			Capacity:                      storageOf(volume.GetCapacityBytes()),
			AccessModes:                   claim.Spec.AccessModes,
			VolumeMode:                    claim.Spec.VolumeMode,
			PersistentVolumeReclaimPolicy: *class.ReclaimPolicy,
			PersistentVolumeSource:        corev1.PersistentVolumeSource{CSI: source},
			NodeAffinity:                  n.home.Affinity(),
		},
	}
	if !kube.IsBlock(claim.Spec.VolumeMode) {
		source.FSType, pv.Spec.MountOptions = fsType(class), class.MountOptions
	}
	return pv
}

func storageOf(bytes int64) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceStorage: *resource.NewQuantity(bytes, resource.BinarySI)}
}

// Delete implements controller.Provisioner.
func (n *node) Delete(ctx context.Context, pv *corev1.PersistentVolume) error {
	// The cache may not have seen a change to Retain, or a new claim, of a moment ago.
	now, err := n.client.CoreV1().PersistentVolumes().Get(ctx, pv.Name, metav1.GetOptions{})
	if err := kube.IgnoreNotFound(err); err != nil {
		return err
	}
	if err != nil || now.UID != pv.UID || !reclaimable(now) {
		return &controller.IgnoredError{Reason: "the volume is no longer to be deleted"}
	}
	if err := n.checkDisk(ctx); err != nil {
		return err
	}
	defer n.capacityChanged()
	_, err = n.Storage.DeleteVolume(ctx, &csi.DeleteVolumeRequest{VolumeId: pv.Spec.CSI.VolumeHandle})
	switch status.Code(err) {
	case codes.OK:
		return nil
	case codes.FailedPrecondition: // usual for a moment after its pod has gone
		return &controller.VolumeInUseError{Reason: n.explain(err).Error()}
	default:
		return n.explain(err)
	}
}

// checkDisk fails if the node has none of its bound volumes, as when their disk is not mounted.
// New volumes would then vanish under that disk, and deleted ones would stay on it.
func (n *node) checkDisk(ctx context.Context) error {
	missing := 0
	for _, pv := range n.volumes.all() {
		if pv.Status.Phase != corev1.VolumeBound {
			continue
		}
		if !n.lacks(ctx, pv) {
			return nil
		}
		missing++
	}
	if missing == 0 {
		return nil
	}
	return fmt.Errorf("node %s has none of its %d volumes in %s: mount their disk and restart the driver, or delete their claims", n.Node, missing, n.Directory)
}

// lacks reports whether a volume is certainly not on this node's disk.
func (n *node) lacks(ctx context.Context, pv *corev1.PersistentVolume) bool {
	_, err := n.Storage.ValidateVolumeCapabilities(ctx, &csi.ValidateVolumeCapabilitiesRequest{
		VolumeId: pv.Spec.CSI.VolumeHandle, VolumeCapabilities: []*csi.VolumeCapability{capability(pv.Spec.VolumeMode, "", nil)},
	})
	return status.Code(err) == codes.NotFound
}

// explain makes an error of the driver fit for an event.
func (n *node) explain(err error) error {
	return fmt.Errorf("node %s: %s", n.Node, status.Convert(err).Message())
}

// reclaimable reports whether a volume's claim is gone and its policy is to go too.
func reclaimable(pv *corev1.PersistentVolume) bool {
	return pv.Status.Phase == corev1.VolumeReleased && pv.Spec.ClaimRef != nil && pv.Spec.ClaimRef.UID != "" &&
		pv.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete
}
