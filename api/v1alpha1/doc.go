// Package v1alpha1 holds the types that describe backups and restores. The engine takes
// these specs, the repository stores them, and the command line prints them.
package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// The API group and version of every type here.
const (
	Group      = "cofferdam.dev"
	APIVersion = Group + "/v1alpha1"
)

// Phase is where a run stands.
type Phase string

// Completed is the only phase that promises that nothing selected was lost.
const (
	PhaseNew             Phase = "New"
	PhaseInProgress      Phase = "InProgress"
	PhaseCompleted       Phase = "Completed"
	PhasePartiallyFailed Phase = "PartiallyFailed"
	PhaseFailed          Phase = "Failed"
	PhaseCancelled       Phase = "Cancelled"
)

// RunStatus is what backups and restores both report. It stays small however large the
// run: the details are in the Report.
type RunStatus struct {
	Phase               Phase        `json:"phase,omitempty"`
	StartTimestamp      *metav1.Time `json:"startTimestamp,omitempty"`
	CompletionTimestamp *metav1.Time `json:"completionTimestamp,omitempty"`
	FailureReason       string       `json:"failureReason,omitempty"`
	Warnings            int          `json:"warnings,omitempty"`
	Errors              int          `json:"errors,omitempty"`
	// Objects and Volumes count outcomes.
	Objects map[Outcome]int `json:"objects,omitempty"`
	Volumes map[Outcome]int `json:"volumes,omitempty"`
	// Files and Bytes total the volume data before deduplication and compression.
	Files int64 `json:"files,omitempty"`
	Bytes int64 `json:"bytes,omitempty"`
}
