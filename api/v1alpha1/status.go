package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Phase is where a run stands.
// +kubebuilder:validation:Enum=New;InProgress;Completed;PartiallyFailed;Failed;Cancelled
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

// Final reports whether the run has ended.
func (p Phase) Final() bool { return p != "" && p != PhaseNew && p != PhaseInProgress }

// The types of conditions.
const (
	// ConditionReady is true of a Completed run, a valid Schedule and a location that can be reached.
	ConditionReady = "Ready"
	// ConditionReconciling is true of a run that is waiting or working.
	ConditionReconciling = "Reconciling"
	// ConditionStalled is true of what cannot go on until a person acts.
	ConditionStalled = "Stalled"
	// ConditionVerified tells of a location's last verification.
	ConditionVerified = "Verified"
	// ConditionSharpChange is true of a Backup that found one, and of its location until the hold that followed has ended.
	ConditionSharpChange = "SharpChange"
	// ConditionUsed is true of a location that has had a backup of this cluster, also once all are deleted.
	ConditionUsed = "UsedByThisCluster"
	// ConditionConfigurationStored says whether a location's repository has the installation's present configuration.
	ConditionConfigurationStored = "ConfigurationStored"
)

// Observed is what the operator adds to a status.
type Observed struct {
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// RunStatus is what backups and restores both report. It stays small however large the
// run: the details are in the Report.
type RunStatus struct {
	Observed `json:",inline"`

	Phase               Phase        `json:"phase,omitempty"`
	StartTimestamp      *metav1.Time `json:"startTimestamp,omitempty"`
	CompletionTimestamp *metav1.Time `json:"completionTimestamp,omitempty"`
	FailureReason       string       `json:"failureReason,omitempty"`
	// ValidationErrors is set when the run failed for its input, and changed nothing.
	ValidationErrors []string `json:"validationErrors,omitempty"`
	Warnings         int      `json:"warnings,omitempty"`
	Errors           int      `json:"errors,omitempty"`
	// Objects and Volumes count outcomes.
	Objects map[Outcome]int `json:"objects,omitempty"`
	Volumes map[Outcome]int `json:"volumes,omitempty"`
	// Files and Bytes total the volume data before deduplication and compression.
	Files int64 `json:"files,omitempty"`
	Bytes int64 `json:"bytes,omitempty"`
	// MovedBytes is the volume data that a backup uploaded, or a restore wrote.
	MovedBytes int64      `json:"movedBytes,omitempty"`
	HookStatus HookStatus `json:"hookStatus,omitzero"`
	// Progress is kept up to date by the operator.
	Progress Progress `json:"progress,omitzero"`
	// Attempts counts the times that the operator started or resumed the run.
	Attempts int `json:"attempts,omitempty"`
}

// HookStatus counts a run's hooks.
type HookStatus struct {
	HooksAttempted int `json:"hooksAttempted,omitempty"`
	HooksFailed    int `json:"hooksFailed,omitempty"`
}

// Progress is how far a run has come. A total of zero is not known yet.
type Progress struct {
	// Step is what the run is doing now.
	Step       string `json:"step,omitempty"`
	TotalItems int64  `json:"totalItems,omitempty"`
	// A backup counts ItemsBackedUp, and a restore ItemsRestored.
	ItemsBackedUp int64 `json:"itemsBackedUp,omitempty"`
	ItemsRestored int64 `json:"itemsRestored,omitempty"`
	TotalBytes    int64 `json:"totalBytes,omitempty"`
	BytesDone     int64 `json:"bytesDone,omitempty"`
}
