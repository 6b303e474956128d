package v1alpha1

import (
	"path"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Outcome is what happened to one object or volume. In a dry run it is what would happen.
type Outcome string

// Only OutcomeFailed keeps a run from being Completed.
const (
	// OutcomeCaptured means that it is in the backup.
	OutcomeCaptured Outcome = "Captured"
	// OutcomeCreated means that the restore made the object.
	OutcomeCreated Outcome = "Created"
	// OutcomeUpdated means that the object existed and was changed to match the backup.
	OutcomeUpdated Outcome = "Updated"
	// OutcomeUnchanged means that the object existed and already matched.
	OutcomeUnchanged Outcome = "Unchanged"
	// OutcomeLeft means that it existed, may differ from the backup, and was not touched.
	OutcomeLeft Outcome = "Left"
	// OutcomeFilled means that the volume holds the backup's data.
	OutcomeFilled Outcome = "Filled"
	// OutcomeLoaded means that a database has taken a dump.
	OutcomeLoaded Outcome = "Loaded"
	// OutcomeRan means that a hook ended with exit status 0.
	OutcomeRan Outcome = "Ran"
	// OutcomeSkipped means that the rule in Reason passed it over.
	OutcomeSkipped Outcome = "Skipped"
	// OutcomeFailed means that it was selected and could not be captured or restored.
	OutcomeFailed Outcome = "Failed"
)

// Reason names the rule or the cause behind an Outcome.
type Reason string

// Reasons for skipping.
const (
	ReasonExcludeLabel        Reason = "ExcludeLabel"
	ReasonBeingDeleted        Reason = "BeingDeleted"
	ReasonTransient           Reason = "Transient"
	ReasonClusterManaged      Reason = "ClusterManaged"
	ReasonRebuiltByController Reason = "RebuiltByController"
	ReasonFinished            Reason = "Finished"
	ReasonProvisionedAnew     Reason = "ProvisionedAnew"
	ReasonNotBound            Reason = "NotBound"
	ReasonNotRequested        Reason = "NotRequested"
	ReasonNoData              Reason = "NoData"
	ReasonNamespaceMapped     Reason = "NamespaceMapped"
	ReasonPolicy              Reason = "Policy"
	ReasonOptedOut            Reason = "OptedOut"
	ReasonNotPermitted        Reason = "NotPermitted"
	ReasonEphemeral           Reason = "Ephemeral"
)

// Reasons for leaving and failing.
const (
	ReasonDiffers        Reason = "Differs"
	ReasonClaimExists    Reason = "ClaimExists"
	ReasonRefused        Reason = "Refused"
	ReasonNotServed      Reason = "NotServed"
	ReasonModifierFailed Reason = "ModifierFailed"
	ReasonVolumeFailed   Reason = "VolumeFailed"
	ReasonIncomplete     Reason = "Incomplete"
	ReasonTorn           Reason = "Torn"
	ReasonUnusable       Reason = "Unusable"
	ReasonUnavailable    Reason = "Unavailable"
	ReasonDumpFailed     Reason = "DumpFailed"
	ReasonHookFailed     Reason = "HookFailed"
	ReasonUnsupported    Reason = "Unsupported"
)

// ObjectRef names an object, or a whole resource or API group when Name is empty.
type ObjectRef struct {
	// Resource is plural[.group].
	Resource  string `json:"resource"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name,omitempty"`
}

// String returns resource[.group]/namespace/name, without the parts that are empty.
func (r ObjectRef) String() string { return path.Join(r.Resource, r.Namespace, r.Name) }

// ObjectResult is the fate of one object. A restore names it as the target cluster does.
type ObjectResult struct {
	ObjectRef `json:",inline"`

	Outcome  Outcome  `json:"outcome"`
	Reason   Reason   `json:"reason,omitempty"`
	Message  string   `json:"message,omitempty"`
	Warnings []string `json:"warnings,omitempty"`
	// Diff is set in a dry run, for an object that exists and differs. Secret values are hidden.
	Diff string `json:"diff,omitempty"`
}

// VolumeMethod is how a volume's data was captured.
type VolumeMethod string

// The ways to capture a volume.
const (
	// VolumeMethodLiveCopy reads the volume while applications may be writing to it.
	VolumeMethodLiveCopy VolumeMethod = "LiveCopy"
	// VolumeMethodSnapshotCopy takes a CSI snapshot, copies it to the repository and removes it.
	VolumeMethodSnapshotCopy VolumeMethod = "SnapshotCopy"
	// VolumeMethodKeptSnapshot leaves the data in a CSI snapshot, and none in the repository.
	VolumeMethodKeptSnapshot VolumeMethod = "KeptSnapshot"
)

// KeptSnapshot finds a snapshot in the storage system, also from a cluster that has no object for it.
type KeptSnapshot struct {
	Driver string `json:"driver"`
	Handle string `json:"handle"`
	// Content is the VolumeSnapshotContent that stood for it when it was taken.
	Content string `json:"content,omitempty"`
	// Labels and Annotations are those that a copy of the content needs, for a sidecar to serve it.
	Labels      map[string]string `json:"labels,omitempty"`
	Annotations map[string]string `json:"annotations,omitempty"`
	RestoreSize int64             `json:"restoreSize,omitempty"`
	// GroupHandle and GroupContent are set for a member of a VolumeGroupSnapshot.
	GroupHandle  string `json:"groupHandle,omitempty"`
	GroupContent string `json:"groupContent,omitempty"`
}

// VolumeResult is the fate of one claim's data.
type VolumeResult struct {
	Namespace string `json:"namespace,omitempty"`
	Claim     string `json:"claim,omitempty"`
	// Pod and Volume take the place of Claim for a volume that has none, such as an emptyDir.
	Pod    string `json:"pod,omitempty"`
	Volume string `json:"volume,omitempty"`

	Outcome  Outcome      `json:"outcome"`
	Reason   Reason       `json:"reason,omitempty"`
	Message  string       `json:"message,omitempty"`
	Warnings []string     `json:"warnings,omitempty"`
	Method   VolumeMethod `json:"method,omitempty"`
	// Rule says what chose the Method, or chose to skip the volume.
	Rule string `json:"rule,omitempty"`
	// SnapshotClass is the VolumeSnapshotClass or VolumeGroupSnapshotClass, and SnapshotClassRule what chose it.
	SnapshotClass     string `json:"snapshotClass,omitempty"`
	SnapshotClassRule string `json:"snapshotClassRule,omitempty"`
	// SnapshotGroup is the label value of claims that shared a VolumeGroupSnapshot.
	SnapshotGroup string `json:"snapshotGroup,omitempty"`
	// Quiesced says that the data was captured after pre hooks that all succeeded, and before their post hooks.
	Quiesced bool `json:"quiesced,omitempty"`
	// Consistency says how near to one instant the data is, and Pause for how long at most its writers stood still.
	Consistency Consistency      `json:"consistency,omitempty"`
	Pause       *metav1.Duration `json:"pause,omitempty"`
	// DumpedPaths are the paths of a Dumped volume that a restore leaves out, since a dump has their data. The root is ".".
	DumpedPaths []string `json:"dumpedPaths,omitempty"`
	// Database is one whose files were found in the volume.
	Database Database      `json:"database,omitempty"`
	Kept     *KeptSnapshot `json:"kept,omitempty"`
	Block    bool          `json:"block,omitempty"`
	// Blocks says how a backup read a block volume.
	Blocks *BlockRead `json:"blocks,omitempty"`
	// Snapshot is the ID of the kopia snapshot that holds the data. A failed volume has
	// one if only some of its files could not be read.
	Snapshot string `json:"snapshot,omitempty"`
	Files    int64  `json:"files,omitempty"`
	Bytes    int64  `json:"bytes,omitempty"`
	// MovedBytes is what was uploaded by a backup, or written by a restore.
	MovedBytes int64 `json:"movedBytes,omitempty"`
	// Excluded is what a backup left out of the volume: excluded paths, and a storage system's own directories.
	Excluded PathList `json:"excluded,omitzero"`
	// Turnover is what has become of the files that the volume had in the backup before.
	Turnover *Turnover `json:"turnover,omitempty"`
	// Changes is what a restore in place did to the volume's files.
	Changes *Changes `json:"changes,omitempty"`
}

// PathList is some paths from a volume's root. Paths holds the first of them in order, and Count counts all.
type PathList struct {
	Count int64    `json:"count"`
	Paths []string `json:"paths,omitempty"`
}

// Changes sorts the files and directories that a restore touched.
type Changes struct {
	Added PathList `json:"added"`
	// Replaced had another type, content or metadata. A directory's own metadata does not count.
	Replaced PathList `json:"replaced"`
	Deleted  PathList `json:"deleted"`
}

// String returns namespace/claim, or namespace/pod/volume.
func (v VolumeResult) String() string { return path.Join(v.Namespace, v.Claim, v.Pod, v.Volume) }

// Report lists the outcome of everything that a run selected.
type Report struct {
	Objects  []ObjectResult `json:"objects,omitempty"`
	Volumes  []VolumeResult `json:"volumes,omitempty"`
	Dumps    []DumpResult   `json:"dumps,omitempty"`
	Hooks    []HookResult   `json:"hooks,omitempty"`
	Warnings []string       `json:"warnings,omitempty"`
	// SharpChanges are a backup's.
	SharpChanges []SharpChange `json:"sharpChanges,omitempty"`
}
