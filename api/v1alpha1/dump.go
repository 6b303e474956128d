package v1alpha1

// Annotations on a pod, besides DumpAnnotation.
const (
	// DumpCommandAnnotation is a command that prints the pod's data.
	DumpCommandAnnotation = Group + "/dump-command"
	// LoadCommandAnnotation is a command that reads a dump, and puts its data in place of the pod's.
	LoadCommandAnnotation = Group + "/load-command"
	// DumpContainerAnnotation names the container in which dumps are taken and loaded.
	DumpContainerAnnotation = Group + "/dump-container"
)

// DumpResult is the fate of one pod's dump.
type DumpResult struct {
	Namespace string `json:"namespace"`
	Pod       string `json:"pod"`
	Container string `json:"container,omitempty"`
	// Workload is what makes the pod, or else the pod itself.
	Workload ObjectRef `json:"workload,omitzero"`
	// Database is empty for a command of the user's.
	Database Database `json:"database,omitempty"`

	Outcome  Outcome  `json:"outcome"`
	Reason   Reason   `json:"reason,omitempty"`
	Message  string   `json:"message,omitempty"`
	Warnings []string `json:"warnings,omitempty"`

	// Volumes are the Dumped volumes that it stands in for, as VolumeResult.String names them.
	Volumes []string `json:"volumes,omitempty"`
	// Snapshot is the ID of the kopia snapshot that holds the dump.
	Snapshot string `json:"snapshot,omitempty"`
	Bytes    int64  `json:"bytes,omitempty"`
	// MovedBytes is what a backup uploaded.
	MovedBytes int64 `json:"movedBytes,omitempty"`
}

// String returns namespace/pod.
func (d DumpResult) String() string { return d.Namespace + "/" + d.Pod }
