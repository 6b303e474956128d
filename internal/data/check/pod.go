package check

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"cofferdam.dev/cofferdam/api/v1alpha1"
)

// Annotations on the workload's pod.
const (
	// CommandAnnotation is a shell command, or a JSON array of a program and its arguments.
	CommandAnnotation = v1alpha1.Group + "/check-command"
	// ContainerAnnotation names the container whose image and mounts the check gets.
	ContainerAnnotation = v1alpha1.Group + "/check-container"
)

const (
	// Container is the one of a check's pod whose termination message is the Verdict.
	Container   = "check"
	workDir     = "/.cofferdam"
	programPath = workDir + "/cofferdam"
)

// Pod describes the pod that checks a workload's data. claims gives the restored claim for some of the workload's volume
// names, and subject is the name to check. image is Cofferdam's. The pod gets no other storage of the workload's, and no token.
func Pod(workload *corev1.Pod, claims map[string]string, subject, image string) (corev1.PodSpec, error) {
	i := slices.IndexFunc(workload.Spec.Containers, func(c corev1.Container) bool {
		if name := workload.Annotations[ContainerAnnotation]; name != "" {
			return c.Name == strings.TrimSpace(name)
		}
		return slices.ContainsFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return m.Name == subject }) ||
			slices.ContainsFunc(c.VolumeDevices, func(d corev1.VolumeDevice) bool { return d.Name == subject })
	})
	if i < 0 {
		return corev1.PodSpec{}, fmt.Errorf("no container has volume %q, or the name that %s gives", subject, ContainerAnnotation)
	}
	from, original := workload.Spec.DeepCopy(), workload.Spec.Containers[i].DeepCopy()
	work := corev1.VolumeMount{Name: "cofferdam-check", MountPath: workDir}
	spec := corev1.PodSpec{
		RestartPolicy: corev1.RestartPolicyNever, AutomountServiceAccountToken: new(false), EnableServiceLinks: new(false),
		TerminationGracePeriodSeconds: new(int64(1)), SecurityContext: from.SecurityContext, ImagePullSecrets: from.ImagePullSecrets,
		NodeSelector: from.NodeSelector, Tolerations: from.Tolerations, RuntimeClassName: from.RuntimeClassName,
		Volumes: []corev1.Volume{{Name: work.Name, VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}},
	}
	var t task
	use := func(name string) {
		if !slices.ContainsFunc(spec.Volumes, func(v corev1.Volume) bool { return v.Name == name }) {
			spec.Volumes = append(spec.Volumes, corev1.Volume{Name: name, VolumeSource: standIn(from.Volumes, name, claims[name])})
		}
	}
	for i := range original.VolumeMounts {
		mount := &original.VolumeMounts[i]
		mount.MountPropagation = nil
		if use(mount.Name); claims[mount.Name] != "" {
			t.Mounts = append(t.Mounts, mount.MountPath)
		}
	}
	devices := slices.DeleteFunc(original.VolumeDevices, func(d corev1.VolumeDevice) bool { return claims[d.Name] == "" })
	for _, device := range devices {
		use(device.Name)
	}
	if command := strings.TrimSpace(workload.Annotations[CommandAnnotation]); command != "" && json.Unmarshal([]byte(command), &t.Command) != nil {
		t.Command = []string{"sh", "-ec", command}
	}
	order, err := json.Marshal(t)
	security := cmp.Or(original.SecurityContext, &corev1.SecurityContext{})
	security.Privileged = nil // it could reach the node's disks
	resources := corev1.ResourceRequirements{Limits: original.Resources.Limits, Requests: corev1.ResourceList{
		corev1.ResourceCPU: resource.MustParse("1m"), corev1.ResourceMemory: resource.MustParse("1Mi"),
	}}
	spec.InitContainers = []corev1.Container{{
		Name: "install", Image: image, ImagePullPolicy: corev1.PullIfNotPresent, Args: []string{Command}, VolumeMounts: []corev1.VolumeMount{work},
		Resources: resources, SecurityContext: &corev1.SecurityContext{
			RunAsUser: new(int64(65534)), RunAsNonRoot: new(true), AllowPrivilegeEscalation: new(false), ReadOnlyRootFilesystem: new(true),
			Capabilities:   &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
			SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
		},
	}}
	spec.Containers = []corev1.Container{{
		Name: Container, Image: original.Image, ImagePullPolicy: original.ImagePullPolicy, WorkingDir: original.WorkingDir,
		Command: []string{programPath, Command, strings.ReplaceAll(string(order), "$", "$$")}, // the kubelet expands $(NAME)
		Env:     original.Env, EnvFrom: original.EnvFrom, VolumeMounts: append(original.VolumeMounts, work), VolumeDevices: devices,
		Resources: resources, SecurityContext: security, TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
	}}
	doWithoutMissing(&spec.Containers[0])
	return spec, err
}

// standIn keeps what a drill may have stored, and puts an empty directory in the place of anything else.
func standIn(volumes []corev1.Volume, name, claim string) corev1.VolumeSource {
	var source corev1.VolumeSource
	if i := slices.IndexFunc(volumes, func(v corev1.Volume) bool { return v.Name == name }); i >= 0 {
		source = volumes[i].VolumeSource
	}
	switch {
	case claim != "":
		return corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim}}
	case source.ConfigMap != nil:
		source.ConfigMap.Optional = new(true)
	case source.Secret != nil:
		source.Secret.Optional = new(true)
	case source.EmptyDir == nil:
		return corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}
	}
	return source
}

// doWithoutMissing lets a container start without the ConfigMaps and Secrets that a drill does not store.
func doWithoutMissing(c *corev1.Container) {
	for _, variable := range c.Env {
		if from := variable.ValueFrom; from != nil && from.SecretKeyRef != nil {
			from.SecretKeyRef.Optional = new(true)
		} else if from != nil && from.ConfigMapKeyRef != nil {
			from.ConfigMapKeyRef.Optional = new(true)
		}
	}
	for _, from := range c.EnvFrom {
		if from.SecretRef != nil {
			from.SecretRef.Optional = new(true)
		} else if from.ConfigMapRef != nil {
			from.ConfigMapRef.Optional = new(true)
		}
	}
}
