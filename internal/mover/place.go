package mover

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"cofferdam.dev/cofferdam/internal/podindex"
)

// place is where a mover finds a volume.
type place struct {
	node, path string
	block      bool
	// podUID is set if path is in the kubelet's directory for that pod.
	podUID      types.UID
	tolerations []corev1.Toleration
}

// boundVolume reads a claim's PersistentVolume from the cluster, the only source that may
// name a path on a host. It returns nil if the claim is not bound.
func (r *Runner) boundVolume(ctx context.Context, claim *corev1.PersistentVolumeClaim) (*corev1.PersistentVolume, error) {
	now, err := r.client.CoreV1().PersistentVolumeClaims(claim.Namespace).Get(ctx, claim.Name, metav1.GetOptions{})
	if err != nil {
		return nil, fmt.Errorf("read the claim: %w", err)
	}
	if claim.UID != "" && now.UID != claim.UID {
		return nil, fmt.Errorf("claim %s/%s was deleted and made again during the run", claim.Namespace, claim.Name)
	}
	if now.Status.Phase != corev1.ClaimBound {
		return nil, nil
	}
	volume, err := r.client.CoreV1().PersistentVolumes().Get(ctx, now.Spec.VolumeName, metav1.GetOptions{})
	if err != nil {
		return nil, fmt.Errorf("read the claim's volume: %w", err)
	}
	if ref := volume.Spec.ClaimRef; ref == nil || ref.UID != now.UID {
		return nil, fmt.Errorf("PersistentVolume %s is not bound to claim %s/%s", volume.Name, claim.Namespace, claim.Name)
	}
	return volume, nil
}

// placeOf says where a pod's node has a volume that the pod has mounted.
func placeOf(kubeletDir string, pod *corev1.Pod, volume *corev1.PersistentVolume) (place, error) {
	p := place{node: pod.Spec.NodeName, tolerations: pod.Spec.Tolerations, block: isBlock(volume.Spec.VolumeMode)}
	if volume.Spec.HostPath != nil {
		p.path = volume.Spec.HostPath.Path
		return p, nil
	}
	plugin := pluginOf(&volume.Spec.PersistentVolumeSource)
	if plugin == "" {
		return p, fmt.Errorf("PersistentVolume %s is of a type that Cofferdam cannot reach", volume.Name)
	}
	p.podUID = pod.UID
	podDir := path.Join(kubeletDir, "pods", string(pod.UID))
	switch {
	case p.block:
		p.path = path.Join(podDir, "volumeDevices", plugin, volume.Name)
	case plugin == csiPlugin:
		p.path = path.Join(podDir, "volumes", plugin, volume.Name, "mount")
	default:
		p.path = path.Join(podDir, "volumes", plugin, volume.Name)
	}
	return p, nil
}

const csiPlugin = "kubernetes.io~csi"

// pluginOf returns the kubelet's directory name for a type of volume.
func pluginOf(source *corev1.PersistentVolumeSource) string {
	switch {
	// The kubelet hands the old cloud types to their CSI drivers.
	case source.CSI != nil, source.AWSElasticBlockStore != nil, source.GCEPersistentDisk != nil, source.AzureDisk != nil,
		source.AzureFile != nil, source.Cinder != nil, source.VsphereVolume != nil, source.PortworxVolume != nil:
		return csiPlugin
	case source.Local != nil:
		return "kubernetes.io~local-volume"
	case source.NFS != nil:
		return "kubernetes.io~nfs"
	case source.ISCSI != nil:
		return "kubernetes.io~iscsi"
	case source.FC != nil:
		return "kubernetes.io~fc"
	case source.CephFS != nil:
		return "kubernetes.io~cephfs"
	case source.RBD != nil:
		return "kubernetes.io~rbd"
	case source.FlexVolume != nil:
		return strings.ReplaceAll(source.FlexVolume.Driver, "/", "~")
	default:
		return ""
	}
}

func isBlock(mode *corev1.PersistentVolumeMode) bool {
	return mode != nil && *mode == corev1.PersistentVolumeBlock
}

// isLive reports whether a pod is neither finished nor on its way out.
func isLive(pod *corev1.Pod) bool {
	return pod != nil && pod.DeletionTimestamp == nil && !podindex.Finished(pod)
}

// hasMounted reports whether the kubelet has mounted a pod's volumes, which it does before it
// pulls an image or starts a container.
func hasMounted(pod *corev1.Pod) bool {
	return isLive(pod) && pod.Spec.NodeName != "" && slices.ContainsFunc(containerStatuses(pod), func(s corev1.ContainerStatus) bool {
		waiting := s.State.Waiting
		return waiting == nil || isPullFailure(waiting.Reason) || waiting.Reason == "CrashLoopBackOff" || waiting.Reason == "CreateContainerConfigError"
	})
}

func containerStatuses(pod *corev1.Pod) []corev1.ContainerStatus {
	return slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses)
}

// usesClaim reports whether a container has the claim. The kubelet mounts no volume that a
// pod only lists.
func usesClaim(pod *corev1.Pod, claim string) bool {
	for i := range pod.Spec.Volumes {
		volume := &pod.Spec.Volumes[i]
		if podindex.ClaimOf(pod, volume) != claim {
			continue
		}
		for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
			if slices.ContainsFunc(container.VolumeMounts, func(m corev1.VolumeMount) bool { return m.Name == volume.Name }) ||
				slices.ContainsFunc(container.VolumeDevices, func(d corev1.VolumeDevice) bool { return d.Name == volume.Name }) {
				return true
			}
		}
	}
	return false
}
