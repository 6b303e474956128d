package transform

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"cofferdam.dev/cofferdam/api/v1alpha1"
)

// What a restore adds to a pod stays there for the pod's life, and so gets into later backups. A restore takes it out again.
const (
	// InitHooksAnnotation lists the init containers that a restore has added.
	InitHooksAnnotation = v1alpha1.Group + "/init-hooks"
	// FilledAnnotation names the backup that a pod's emptyDirs were filled from.
	FilledAnnotation = v1alpha1.Group + "/filled"
	// GatePrefix starts the name of a ConfigMap that a pod's containers wait for.
	GatePrefix = "cofferdam-filled-"
)

// AddInitContainers puts containers before a pod's own. Their images are mapped as the pod's were.
func (o Options) AddInitContainers(pod *unstructured.Unstructured, added []corev1.Container) error {
	var values []any
	var names []string
	for _, container := range added {
		container.Image = o.image(container.Image)
		value, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&container)
		if err != nil {
			return err
		}
		values, names = append(values, value), append(names, container.Name)
	}
	spec := node(pod.Object).at("spec")
	if len(added) == 0 || spec == nil {
		return nil
	}
	spec["initContainers"] = append(values, spec.values("initContainers")...)
	return unstructured.SetNestedField(pod.Object, strings.Join(names, ","), "metadata", "annotations", InitHooksAnnotation)
}

// AddGate makes a pod's containers take their environment from a ConfigMap. While that is missing, the
// kubelet sets up the pod's volumes and starts nothing. Unlike an init container, this needs no image.
func AddGate(pod *unstructured.Unstructured, configMap string) {
	for _, container := range containers(node(pod.Object).at("spec")) {
		container["envFrom"] = append(container.values("envFrom"), map[string]any{"configMapRef": map[string]any{"name": configMap}})
	}
}

// GateOf returns the name of the ConfigMap that AddGate gave a pod, or "".
func GateOf(pod *corev1.Pod) string {
	for _, container := range pod.Spec.Containers {
		for _, source := range container.EnvFrom {
			if source.ConfigMapRef != nil && strings.HasPrefix(source.ConfigMapRef.Name, GatePrefix) {
				return source.ConfigMapRef.Name
			}
		}
	}
	return ""
}

func removeAdditions(pod node) {
	annotations, spec := pod.at("metadata", "annotations"), pod.at("spec")
	if names := annotations.text(InitHooksAnnotation); names != "" {
		spec.removeFrom("initContainers", func(container node) bool { return slices.Contains(strings.Split(names, ","), container.text("name")) })
	}
	annotations.remove(InitHooksAnnotation, FilledAnnotation, DumpLoadAnnotation)
	for _, container := range containers(spec) {
		container.removeFrom("envFrom", func(source node) bool { return strings.HasPrefix(source.at("configMapRef").text("name"), GatePrefix) })
	}
}
