// Package hook runs users' commands in their pods: around the capture of volumes, and after a restore.
//
// What a pre hook freezes must be thawed even if this process dies. So a Runner first writes the
// post hooks that are pending into a ConfigMap, the store, where a guard, which is a small Job, runs
// them if the run falls silent or overstays its deadline.
package hook

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"cofferdam.dev/cofferdam/api/v1alpha1"
)

// Defaults for what a hook leaves unset.
const (
	DefaultTimeout = 30 * time.Second
	// DefaultWaitTimeout is how long a restore waits for the container of a hook.
	DefaultWaitTimeout = 10 * time.Minute
	// DefaultDeadline is how long a group may wait for its post hooks, on top of its pre hooks' timeouts.
	DefaultDeadline = time.Hour
)

// Hook is one command, with its defaults filled in. Guards of other versions read its JSON.
type Hook struct {
	Stage v1alpha1.HookStage `json:"stage"`
	// Name is that in the spec, or empty for an annotation.
	Name      string                 `json:"name,omitempty"`
	Container string                 `json:"container"`
	Command   []string               `json:"command"`
	OnError   v1alpha1.HookErrorMode `json:"onError"`
	Timeout   time.Duration          `json:"timeout"`
	// WaitTimeout and WaitForReady are for a restore.
	WaitTimeout  time.Duration `json:"-"`
	WaitForReady bool          `json:"-"`
	// Init is the container of an init hook.
	Init *corev1.Container `json:"-"`
	// Rule counts the spec's resources from 1, and is 0 for an annotation.
	Rule int `json:"-"`
	// Fault says why the hook cannot be run as it was written.
	Fault error `json:"-"`
}

// Pod names one pod, and never its replacement.
type Pod struct {
	Namespace string    `json:"namespace"`
	Name      string    `json:"name"`
	UID       types.UID `json:"uid"`
}

// PodOf names a pod.
func PodOf(pod *corev1.Pod) Pod { return Pod{Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID} }

func (p Pod) String() string { return p.Namespace + "/" + p.Name }

// Result describes what became of the hook in a pod.
func (h Hook) Result(pod Pod, outcome v1alpha1.Outcome, message string) v1alpha1.HookResult {
	return v1alpha1.HookResult{
		Namespace: pod.Namespace, Pod: pod.Name, Container: h.Container, Stage: h.Stage, Name: h.Name,
		Outcome: outcome, Message: message, OnError: h.OnError,
	}
}

// Preview describes what a run would do with the hook. Arguments are left out, since they may hold passwords.
func (h Hook) Preview(pod Pod) v1alpha1.HookResult {
	switch {
	case h.Fault != nil:
		return h.Result(pod, v1alpha1.OutcomeFailed, h.Fault.Error())
	case h.Stage == v1alpha1.HookStageInit:
		return h.Result(pod, v1alpha1.OutcomeSkipped, "it was not run, since init hooks go only into pods that the backup has, and that are not a Job's")
	}
	return h.Result(pod, v1alpha1.OutcomeRan, fmt.Sprintf("would run %.80q", h.Command[0]))
}

// withDefaults fills in what was left unset.
func (h Hook) withDefaults(pod *corev1.Pod, onError v1alpha1.HookErrorMode) Hook {
	if h.Container == "" && len(pod.Spec.Containers) > 0 {
		h.Container = pod.Spec.Containers[0].Name
	}
	h.OnError = cmp.Or(h.OnError, onError)
	h.Timeout = cmp.Or(h.Timeout, DefaultTimeout)
	h.WaitTimeout = cmp.Or(h.WaitTimeout, DefaultWaitTimeout)
	return h
}

// CheckContainer returns an error if the pod lacks the hook's container.
func (h Hook) CheckContainer(pod *corev1.Pod) error {
	var names []string
	for _, container := range slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers) {
		names = append(names, container.Name)
	}
	if slices.Contains(names, h.Container) {
		return nil
	}
	return fmt.Errorf("the pod has no container %.80q, only %q", h.Container, names)
}

// Status returns the state of the hook's container, which is empty until the kubelet reports it.
func (h Hook) Status(pod *corev1.Pod) corev1.ContainerStatus {
	for _, status := range slices.Concat(pod.Status.ContainerStatuses, pod.Status.InitContainerStatuses) {
		if status.Name == h.Container {
			return status
		}
	}
	return corev1.ContainerStatus{}
}

// Stops reports whether a result keeps the hooks after it from running.
func Stops(result v1alpha1.HookResult) bool {
	return result.Outcome == v1alpha1.OutcomeFailed && result.OnError != v1alpha1.HookErrorContinue
}

func totalTimeout(hooks []Hook) (total time.Duration) {
	for _, h := range hooks {
		total += h.Timeout
	}
	return total
}
