package hook

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/yaml"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/kube"
)

const defaultInitName = "restore-init"

var initOptions = []string{"container-image", "container-name", "command", "timeout"}

// HasInit reports whether annotations ask for an init hook.
func HasInit(annotations map[string]string) bool { return len(under(annotations, initPrefix)) > 0 }

func initHook(container corev1.Container) Hook {
	h := Hook{Stage: v1alpha1.HookStageInit, Container: container.Name, Init: &container, OnError: v1alpha1.HookErrorFail}
	if faults := validation.IsDNS1123Label(container.Name); len(faults) > 0 {
		h.Fault = fmt.Errorf("%.80q cannot name a container: %s", container.Name, faults[0])
	} else if container.Image == "" {
		h.Fault = fmt.Errorf("container %s has no image", container.Name)
	}
	return h
}

// initHooks returns a hook for each container of a spec's init hook.
func initHooks(raw *runtime.RawExtension) (hooks []Hook) {
	var spec struct {
		InitContainers []json.RawMessage `json:"initContainers"`
		Timeout        metav1.Duration   `json:"timeout"`
	}
	err := yaml.UnmarshalStrict(raw.Raw, &spec)
	if err == nil && len(spec.InitContainers) == 0 {
		err = errors.New("it has no initContainers")
	}
	if err = cmp.Or(err, checkDuration(spec.Timeout.Duration)); err != nil {
		return []Hook{{Stage: v1alpha1.HookStageInit, Fault: err}}
	}
	for _, text := range spec.InitContainers {
		var container corev1.Container
		text, err := kube.Vet(text, new(corev1.Container))
		if err == nil {
			err = yaml.UnmarshalStrict(text, &container)
		}
		h := initHook(container)
		h.Fault, h.WaitTimeout = cmp.Or(err, h.Fault), cmp.Or(spec.Timeout.Duration, DefaultWaitTimeout)
		hooks = append(hooks, h)
	}
	return hooks
}

// initFromAnnotations gives the container the security context of the pod's first, so that admission takes it as it took that.
func initFromAnnotations(pod *corev1.Pod) Hook {
	value := func(option string) string { return strings.TrimSpace(pod.Annotations[initPrefix+option]) }
	container := corev1.Container{Name: cmp.Or(value("container-name"), defaultInitName), Image: value("container-image")}
	if len(pod.Spec.Containers) > 0 {
		container.SecurityContext = pod.Spec.Containers[0].SecurityContext
	}
	var fault error
	note := func(option string, err error) {
		if err != nil && fault == nil {
			fault = fmt.Errorf("annotation %s%s: %w", initPrefix, option, err)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(under(pod.Annotations, initPrefix))) {
		if option := strings.TrimPrefix(key, initPrefix); !slices.Contains(initOptions, option) {
			note(option, fmt.Errorf("there is no such option%s; there are %s", badinput.Nearest(option, initOptions), strings.Join(initOptions, ", ")))
		}
	}
	if container.Image == "" {
		note("container-image", errors.New("it is missing"))
	}
	timeout, err := parseDuration(value("timeout"))
	note("timeout", err)
	if text := value("command"); text != "" {
		container.Command, err = parseCommand(text)
		note("command", err)
	}
	h := initHook(container)
	h.Fault, h.WaitTimeout = cmp.Or(fault, h.Fault), cmp.Or(timeout, DefaultWaitTimeout)
	return h
}
