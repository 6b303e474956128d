package install

import (
	"crypto/sha256"
	"fmt"
	"path"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/internal/localvolume/driver"
)

const (
	// revisionAnnotation tells the pods of this installation from those that it replaces.
	revisionAnnotation = "cofferdam.dev/revision"
	// minReadySeconds stops an upgrade at the first node where the driver dies on starting.
	minReadySeconds = 5
	unprivilegedUID = 65532
)

func (p *Plan) nodeDaemonSet() *appsv1.DaemonSet {
	s := p.LocalStorage
	main := container("driver", p.Image, "local-storage", nodeComponent,
		"--driver-name="+s.driver(), "--node=$(NODE_NAME)", "--namespace="+p.Namespace, "--dir="+s.Directory, "--kubelet-dir="+s.KubeletDir)
	main.Env = nodeNameEnv()
	main.SecurityContext = &corev1.SecurityContext{Privileged: new(true), RunAsUser: new(int64(0)), ReadOnlyRootFilesystem: new(true)}
	main.VolumeMounts = []corev1.VolumeMount{
		{Name: "data", MountPath: s.DataDirectory()},
		{Name: "kubelet", MountPath: s.KubeletDir, MountPropagation: new(corev1.MountPropagationBidirectional)},
		{Name: "dev", MountPath: "/dev"},
	}
	pod := p.podTemplate(nodeComponent, main)
	pod.Spec.Volumes = []corev1.Volume{
		hostDirectory("data", s.DataDirectory(), corev1.HostPathDirectoryOrCreate),
		hostDirectory("kubelet", s.KubeletDir, corev1.HostPathDirectory),
		hostDirectory("dev", "/dev", corev1.HostPathDirectory),
	}
	// Wherever a pod can run, its volumes must be mounted and unmounted.
	pod.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	pod.Spec.PriorityClassName = "system-node-critical"
	if p.SnapshotsOff() == "" {
		p.addSnapshotter(&pod.Spec)
	}
	return &appsv1.DaemonSet{ObjectMeta: p.componentMeta(nodeComponent), Spec: appsv1.DaemonSetSpec{
		Selector: &metav1.LabelSelector{MatchLabels: pod.Labels}, Template: pod, MinReadySeconds: minReadySeconds,
	}}
}

func (p *Plan) addSnapshotter(pod *corev1.PodSpec) {
	s := p.LocalStorage
	socket := driver.SocketPath(s.KubeletDir, s.driver())
	sidecar := container("csi-snapshotter", s.SnapshotterImage,
		"--csi-address="+path.Join("/csi", path.Base(socket)), "--node-deployment",
		"--timeout=30m") // without reflinks, a snapshot is a copy
	if !p.snapshots.Groups.Empty() {
		sidecar.Args = append(sidecar.Args, "--feature-gates=CSIVolumeGroupSnapshot=true")
	}
	sidecar.Env, sidecar.SecurityContext = nodeNameEnv(), confined(0) // the socket is root's
	sidecar.VolumeMounts = []corev1.VolumeMount{{Name: "socket", MountPath: "/csi"}}
	pod.Containers = append(pod.Containers, sidecar)
	pod.Volumes = append(pod.Volumes, hostDirectory("socket", path.Dir(socket), corev1.HostPathDirectoryOrCreate))
}

func (p *Plan) controllerDeployment() *appsv1.Deployment {
	controller := container(controllerComponent, p.Image, "local-storage", controllerComponent,
		"--driver-name="+p.LocalStorage.driver(), fmt.Sprintf("--snapshots=%t", p.SnapshotsOff() == ""))
	controller.SecurityContext = confined(unprivilegedUID)
	pod := p.podTemplate(controllerComponent, controller)
	pod.Spec.PriorityClassName = "system-cluster-critical"
	return &appsv1.Deployment{ObjectMeta: p.componentMeta(controllerComponent), Spec: appsv1.DeploymentSpec{
		Selector: &metav1.LabelSelector{MatchLabels: pod.Labels}, Template: pod, Replicas: new(int32(1)),
	}}
}

func (p *Plan) podTemplate(component string, main corev1.Container) corev1.PodTemplateSpec {
	meta := p.componentMeta(component)
	pod := corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: meta.Labels, Annotations: map[string]string{revisionAnnotation: p.revision()}},
		Spec: corev1.PodSpec{
			ServiceAccountName: meta.Name, Containers: []corev1.Container{main},
			NodeSelector: map[string]string{corev1.LabelOSStable: "linux"},
		},
	}
	for _, secret := range p.LocalStorage.PullSecrets {
		pod.Spec.ImagePullSecrets = append(pod.Spec.ImagePullSecrets, corev1.LocalObjectReference{Name: secret})
	}
	return pod
}

func (p *Plan) revision() string {
	s := p.LocalStorage
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", []string{
		p.Image, s.Directory, s.KubeletDir, s.SnapshotterImage, fmt.Sprint(s.PullSecrets), p.SnapshotsOff(), p.snapshots.Groups.String(),
	}))
	return fmt.Sprintf("%x", sum[:6])
}

func container(name, image string, args ...string) corev1.Container {
	return corev1.Container{
		Name: name, Image: image, Args: args, TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
		Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{
			corev1.ResourceCPU: resource.MustParse("10m"), corev1.ResourceMemory: resource.MustParse("32Mi"),
		}},
	}
}

func confined(user int64) *corev1.SecurityContext {
	return &corev1.SecurityContext{
		RunAsUser: &user, RunAsNonRoot: new(user != 0), ReadOnlyRootFilesystem: new(true), AllowPrivilegeEscalation: new(false),
		Capabilities:   &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
		SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
	}
}

func nodeNameEnv() []corev1.EnvVar {
	return []corev1.EnvVar{{Name: "NODE_NAME", ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: "spec.nodeName"}}}}
}

func hostDirectory(name, dir string, kind corev1.HostPathType) corev1.Volume {
	return corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: dir, Type: &kind}}}
}
