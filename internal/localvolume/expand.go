package localvolume

import (
	"context"
	"fmt"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/internal/kube"
)

// outgrown reports whether a claim asks for more than it has.
func outgrown(claim *corev1.PersistentVolumeClaim) bool {
	return claim.Status.Phase == corev1.ClaimBound && claim.Spec.Resources.Requests.Storage().Cmp(*claim.Status.Capacity.Storage()) > 0
}

// expand grows a volume, and leaves the rest to the kubelet. The claim stays outgrown until
// the last step, so an expansion that was interrupted is picked up again.
func (n *node) expand(ctx context.Context, key string) error {
	claim, ok := n.claims.get(key)
	if !ok || !outgrown(claim) {
		return nil
	}
	pv, ok := n.volumes.get(claim.Spec.VolumeName)
	if !ok || pv.Spec.ClaimRef == nil || pv.Spec.ClaimRef.UID != claim.UID {
		return nil
	}
	request := claim.Spec.Resources.Requests.Storage()
	if withKubelet(claim) && pv.Spec.Capacity.Storage().Cmp(*request) >= 0 {
		return nil
	}
	grown, err := n.Storage.ControllerExpandVolume(ctx, &csi.ControllerExpandVolumeRequest{
		VolumeId:         pv.Spec.CSI.VolumeHandle,
		CapacityRange:    &csi.CapacityRange{RequiredBytes: request.Value()},
		VolumeCapability: capability(pv.Spec.VolumeMode, pv.Spec.CSI.FSType, pv.Spec.MountOptions),
	})
	if err != nil {
		n.events.Event(claim, corev1.EventTypeWarning, "VolumeResizeFailed", n.explain(err).Error())
		return fmt.Errorf("grow volume %s: %w", pv.Name, err)
	}
	n.capacityChanged()
	size := storageOf(grown.GetCapacityBytes())
	if err := amend(ctx, n.client.CoreV1().PersistentVolumes().Patch, pv, kube.Fields{"spec": kube.Fields{"capacity": size}}); err != nil {
		return err
	}
	return amend(ctx, n.client.CoreV1().PersistentVolumeClaims(claim.Namespace).Patch, claim, kube.Fields{"status": handOver(claim, size)}, "status")
}

// withKubelet reports whether the kubelet has been asked to finish the latest expansion.
// Before Kubernetes 1.32 a claim has only the condition to say so.
func withKubelet(claim *corev1.PersistentVolumeClaim) bool {
	if allocated := claim.Status.AllocatedResources.Storage(); !allocated.IsZero() {
		return allocated.Cmp(*claim.Spec.Resources.Requests.Storage()) >= 0
	}
	return slices.ContainsFunc(claim.Status.Conditions, isResizePending)
}

func isResizePending(condition corev1.PersistentVolumeClaimCondition) bool {
	return condition.Type == corev1.PersistentVolumeClaimFileSystemResizePending
}

func handOver(claim *corev1.PersistentVolumeClaim, size corev1.ResourceList) kube.Fields {
	conditions := []corev1.PersistentVolumeClaimCondition{{
		Type: corev1.PersistentVolumeClaimFileSystemResizePending, Status: corev1.ConditionTrue, LastTransitionTime: metav1.Now(),
		Message: "The volume has grown; the kubelet finishes the expansion while a pod uses it.",
	}}
	for _, condition := range claim.Status.Conditions {
		if !isResizePending(condition) {
			conditions = append(conditions, condition)
		}
	}
	return kube.Fields{
		"allocatedResources": size, "conditions": conditions,
		"allocatedResourceStatuses": kube.Fields{string(corev1.ResourceStorage): corev1.PersistentVolumeClaimNodeResizePending},
	}
}
