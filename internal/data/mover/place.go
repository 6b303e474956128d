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

	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/kube/podindex"
)

// place is where a mover finds a volume: at a path on its node, or in a claim that it mounts.
type place struct {
	node, path string
	claim      *corev1.PersistentVolumeClaim
	block      bool
	// podUID is set if path is a mount point in the kubelet's directory for that pod.
	podUID      types.UID
	tolerations []corev1.Toleration
	// choices counts the nodes that the scheduler may choose from for a claim, if node is empty. within, if set, selects them.
	choices int
	within  *corev1.NodeSelector

	// A mover that may not have path mounts an alias of volume, or else share, as a pod with that security does.
	volume   *corev1.PersistentVolume
	share    *corev1.NFSVolumeSource
	security *corev1.PodSecurityContext
	// vacated says that the pod has let go of the volume.
	vacated bool
}

// mountAt gives a mover's pod the volume. alias is the name that its alias would have.
func (p place) mountAt(spec *corev1.PodSpec, mount corev1.VolumeMount, confinement Confinement, alias string) {
	claim := func(name string, readOnly bool) {
		source := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name, ReadOnly: readOnly}}
		if p.block {
			addDevice(spec, corev1.VolumeDevice{Name: mount.Name, DevicePath: mount.MountPath}, source)
		} else {
			addVolume(spec, mount, source)
		}
	}
	switch {
	case p.claim != nil:
		// The kubelet mounts it for writing if it can, since a snapshot's journal may need replaying.
		claim(p.claim.Name, !slices.ContainsFunc(p.claim.Spec.AccessModes, func(mode corev1.PersistentVolumeAccessMode) bool { return mode != corev1.ReadOnlyMany }))
	case p.path == "":
	case !confinement.NoHostPaths:
		// Neither type creates what is missing: an empty directory must not pass for the volume.
		kind := corev1.HostPathDirectory
		if p.block {
			kind = corev1.HostPathBlockDev
		}
		addVolume(spec, mount, corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: p.path, Type: &kind}})
	case p.share != nil:
		addVolume(spec, mount, corev1.VolumeSource{NFS: p.share})
	default:
		// Under SELinux the runtime relabels a writable volume, which would lock the application out but for the same level.
		claim(alias, mount.ReadOnly)
		spec.SecurityContext = p.levelled(spec.SecurityContext)
	}
}

// levelled gives a pod the SELinux level of the one whose volume it mounts.
func (p place) levelled(security *corev1.PodSecurityContext) *corev1.PodSecurityContext {
	if p.security == nil || p.security.SELinuxOptions == nil {
		return security
	}
	return &corev1.PodSecurityContext{
		SELinuxOptions: &corev1.SELinuxOptions{Level: p.security.SELinuxOptions.Level}, SELinuxChangePolicy: p.security.SELinuxChangePolicy,
	}
}

// boundVolume reads a claim's PersistentVolume from the cluster, the only source that may
// name a path on a host. It returns nil if the claim is not bound.
func (r *Runner) boundVolume(ctx context.Context, claim *corev1.PersistentVolumeClaim) (*corev1.PersistentVolume, error) {
	now, err := r.client.CoreV1().PersistentVolumeClaims(claim.Namespace).Get(ctx, claim.Name, metav1.GetOptions{})
	if err != nil {
		return nil, unlessRefused(fmt.Errorf("read the claim: %w", err))
	}
	if claim.UID != "" && now.UID != claim.UID {
		return nil, fmt.Errorf("claim %s/%s was deleted and made again during the run", claim.Namespace, claim.Name)
	}
	if now.Status.Phase != corev1.ClaimBound {
		return nil, nil
	}
	volume, err := r.client.CoreV1().PersistentVolumes().Get(ctx, now.Spec.VolumeName, metav1.GetOptions{})
	if err != nil {
		return nil, unlessRefused(fmt.Errorf("read the claim's volume: %w", err))
	}
	if ref := volume.Spec.ClaimRef; ref == nil || ref.UID != now.UID {
		return nil, fmt.Errorf("PersistentVolume %s is not bound to claim %s/%s", volume.Name, claim.Namespace, claim.Name)
	}
	return volume, nil
}

// placeOf says where a pod's node has a volume that the pod has mounted.
func placeOf(kubeletDir string, pod *corev1.Pod, volume *corev1.PersistentVolume) (place, error) {
	p := place{node: pod.Spec.NodeName, tolerations: pod.Spec.Tolerations, block: kube.IsBlock(volume.Spec.VolumeMode), volume: volume, security: pod.Spec.SecurityContext}
	if volume.Spec.HostPath != nil {
		p.path = volume.Spec.HostPath.Path
		return p, nil
	}
	plugin := pluginOf(&volume.Spec.PersistentVolumeSource)
	if plugin == "" {
		return p, fmt.Errorf("PersistentVolume %s is of a type that Cofferdam cannot reach", volume.Name)
	}
	p.path, p.podUID = kubeletPath(kubeletDir, pod, plugin, volume.Name, p.block), pod.UID
	return p, nil
}

// placeInPod says where a pod's node has one of its volumes that has no claim.
func placeInPod(kubeletDir string, pod *corev1.Pod, name string) (place, error) {
	i := slices.IndexFunc(pod.Spec.Volumes, func(volume corev1.Volume) bool { return volume.Name == name })
	if i < 0 || !UsesVolume(pod, name) {
		return place{}, fmt.Errorf("no container of pod %s mounts a volume named %q", pod.Name, name)
	}
	source := &pod.Spec.Volumes[i].VolumeSource
	plugin := inlinePluginOf(source)
	if plugin == "" {
		return place{}, fmt.Errorf("volume %s of pod %s is of a type that Cofferdam cannot reach without a claim", name, pod.Name)
	}
	p := place{node: pod.Spec.NodeName, tolerations: pod.Spec.Tolerations, path: kubeletPath(kubeletDir, pod, plugin, name, false), share: source.NFS}
	// An emptyDir on disk is a plain directory, which is deleted with its pod.
	if source.EmptyDir == nil || source.EmptyDir.Medium != corev1.StorageMediumDefault {
		p.podUID = pod.UID
	}
	return p, nil
}

func kubeletPath(kubeletDir string, pod *corev1.Pod, plugin, volume string, block bool) string {
	podDir := path.Join(kubeletDir, "pods", string(pod.UID))
	switch {
	case block:
		return path.Join(podDir, "volumeDevices", plugin, volume)
	case plugin == csiPlugin:
		return path.Join(podDir, "volumes", plugin, volume, "mount")
	default:
		return path.Join(podDir, "volumes", plugin, volume)
	}
}

// inlinePluginOf is pluginOf for a volume that a pod describes itself. A hostPath is left out,
// since only a PersistentVolume may name a path on a host.
func inlinePluginOf(source *corev1.VolumeSource) string {
	switch {
	case source.EmptyDir != nil:
		return "kubernetes.io~empty-dir"
	case source.CSI != nil:
		return csiPlugin
	case source.NFS != nil:
		return nfsPlugin
	case source.ISCSI != nil:
		return iscsiPlugin
	case source.FC != nil:
		return fcPlugin
	case source.FlexVolume != nil:
		return flexPlugin(source.FlexVolume.Driver)
	default:
		return ""
	}
}

func flexPlugin(driver string) string { return strings.ReplaceAll(driver, "/", "~") }

const (
	csiPlugin   = "kubernetes.io~csi"
	nfsPlugin   = "kubernetes.io~nfs"
	iscsiPlugin = "kubernetes.io~iscsi"
	fcPlugin    = "kubernetes.io~fc"
)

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
		return nfsPlugin
	case source.ISCSI != nil:
		return iscsiPlugin
	case source.FC != nil:
		return fcPlugin
	case source.CephFS != nil:
		return "kubernetes.io~cephfs"
	case source.RBD != nil:
		return "kubernetes.io~rbd"
	case source.FlexVolume != nil:
		return flexPlugin(source.FlexVolume.Driver)
	default:
		return ""
	}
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

func usesClaim(pod *corev1.Pod, claim string) bool {
	return slices.ContainsFunc(VolumeIn(pod, claim), func(name string) bool { return UsesVolume(pod, name) })
}

// UsesVolume reports whether a container has the volume. The kubelet mounts none that a pod
// only lists.
func UsesVolume(pod *corev1.Pod, name string) bool {
	return slices.ContainsFunc(slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers), func(container corev1.Container) bool {
		return slices.ContainsFunc(container.VolumeMounts, func(m corev1.VolumeMount) bool { return m.Name == name }) ||
			slices.ContainsFunc(container.VolumeDevices, func(d corev1.VolumeDevice) bool { return d.Name == name })
	})
}
