package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// HookErrorMode says what a hook's failure means.
// +kubebuilder:validation:Enum=Continue;Fail
type HookErrorMode string

// The default is HookErrorFail for a backup, and HookErrorContinue for a restore.
const (
	HookErrorContinue HookErrorMode = "Continue"
	HookErrorFail     HookErrorMode = "Fail"
)

// HookSelection chooses the pods that hooks run in.
type HookSelection struct {
	// Name tells the hooks apart in reports.
	Name               string                `json:"name,omitempty"`
	IncludedNamespaces []string              `json:"includedNamespaces,omitempty"`
	ExcludedNamespaces []string              `json:"excludedNamespaces,omitempty"`
	IncludedResources  []string              `json:"includedResources,omitempty"`
	ExcludedResources  []string              `json:"excludedResources,omitempty"`
	LabelSelector      *metav1.LabelSelector `json:"labelSelector,omitempty"`
}

// Command is run in a container, with no shell.
type Command struct {
	// Container is the pod's first, if empty.
	Container string `json:"container,omitempty"`
	// +required
	// +kubebuilder:validation:MinItems=1
	Command []string      `json:"command"`
	OnError HookErrorMode `json:"onError,omitempty"`
}

// BackupHooks are run around the capture of volumes. A pod's annotations replace them.
type BackupHooks struct {
	Resources []BackupResourceHooks `json:"resources,omitempty"`
	// Deadline is the longest that a group of pods may stay between its pre and post hooks.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:Pattern=`^(0|([0-9]{1,6}(\.[0-9]+)?(ns|us|µs|ms|s|m|h)){1,3})$`
	Deadline *metav1.Duration `json:"deadline,omitempty"`
}

// BackupResourceHooks are the hooks of some pods.
type BackupResourceHooks struct {
	HookSelection `json:",inline"`

	Pre  []BackupHook `json:"pre,omitempty"`
	Post []BackupHook `json:"post,omitempty"`
}

// BackupHook is one step before or after a capture.
type BackupHook struct {
	// +required
	Exec *BackupExec `json:"exec"`
}

// BackupExec is a command of a BackupHook.
type BackupExec struct {
	Command `json:",inline"`

	// Timeout is 30s if unset.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:Pattern=`^(0|([0-9]{1,6}(\.[0-9]+)?(ns|us|µs|ms|s|m|h)){1,3})$`
	Timeout *metav1.Duration `json:"timeout,omitempty"`
}

// RestoreHooks are run in restored pods. A pod's annotations replace them.
type RestoreHooks struct {
	Resources []RestoreResourceHooks `json:"resources,omitempty"`
}

// RestoreResourceHooks are the hooks of some pods.
type RestoreResourceHooks struct {
	HookSelection `json:",inline"`

	PostHooks []RestoreHook `json:"postHooks,omitempty"`
}

// RestoreHook is one step after a pod is back.
// +kubebuilder:validation:ExactlyOneOf=exec;init
type RestoreHook struct {
	Exec *RestoreExec `json:"exec,omitempty"`
	// Init is Velero's init hook. Its initContainers run before those of the restored pod.
	// +kubebuilder:pruning:PreserveUnknownFields
	Init *runtime.RawExtension `json:"init,omitempty"`
}

// RestoreExec is a command of a RestoreHook.
type RestoreExec struct {
	Command `json:",inline"`

	// ExecTimeout is 30s if unset.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:Pattern=`^(0|([0-9]{1,6}(\.[0-9]+)?(ns|us|µs|ms|s|m|h)){1,3})$`
	ExecTimeout *metav1.Duration `json:"execTimeout,omitempty"`
	// WaitTimeout is how long the container may take to start.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:Pattern=`^(0|([0-9]{1,6}(\.[0-9]+)?(ns|us|µs|ms|s|m|h)){1,3})$`
	WaitTimeout *metav1.Duration `json:"waitTimeout,omitempty"`
	// WaitForReady waits until the container is ready, too.
	WaitForReady *bool `json:"waitForReady,omitempty"`
}

// HookStage says when a hook runs.
type HookStage string

// The stages of hooks.
const (
	HookStagePre     HookStage = "pre"
	HookStagePost    HookStage = "post"
	HookStageRestore HookStage = "restore"
	HookStageInit    HookStage = "init"
)

// HookResult is the fate of one hook in one pod: OutcomeRan, OutcomeSkipped or OutcomeFailed.
type HookResult struct {
	Namespace string    `json:"namespace"`
	Pod       string    `json:"pod"`
	Container string    `json:"container,omitempty"`
	Stage     HookStage `json:"stage"`
	// Name is that in the spec, or empty for an annotation.
	Name    string  `json:"name,omitempty"`
	Outcome Outcome `json:"outcome"`
	Message string  `json:"message,omitempty"`
	// OnError makes a failure a warning, when it is HookErrorContinue.
	OnError  HookErrorMode   `json:"onError,omitempty"`
	Duration metav1.Duration `json:"duration,omitzero"`
}

// String returns the stage and the pod.
func (h HookResult) String() string { return string(h.Stage) + " hook in " + h.Namespace + "/" + h.Pod }
