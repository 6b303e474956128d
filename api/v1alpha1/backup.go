package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// BackupKind is the kind of a Backup.
const BackupKind = "Backup"

// Backup is one capture of objects and volume data.
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:shortName=cdbackup,categories=cofferdam
// +kubebuilder:printcolumn:name=Phase,type=string,JSONPath=`.status.phase`
// +kubebuilder:printcolumn:name=Errors,type=integer,JSONPath=`.status.errors`
// +kubebuilder:printcolumn:name=Warnings,type=integer,JSONPath=`.status.warnings`
// +kubebuilder:printcolumn:name=Expires,type=string,JSONPath=`.status.expiration`
// +kubebuilder:printcolumn:name=Location,type=string,JSONPath=`.metadata.labels.cofferdam\.dev/storage-location`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type Backup struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	// +kubebuilder:default={}
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="the spec of a run cannot change"
	Spec   BackupSpec   `json:"spec,omitzero"`
	Status BackupStatus `json:"status,omitzero"`
}

// BackupList is a list of Backups.
// +kubebuilder:object:root=true
type BackupList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []Backup `json:"items"`
}

// BackupSpec says what to capture.
type BackupSpec struct {
	Selection       `json:",inline"`
	ScopedResources `json:",inline"`
	VolumeCapture   `json:",inline"`
	DataPath        `json:",inline"`

	// StorageLocation names a BackupStorageLocation. Empty means the default one.
	StorageLocation string `json:"storageLocation,omitempty"`
	// Metadata, in a Schedule's template, is given to each Backup.
	Metadata Metadata    `json:"metadata,omitzero"`
	Hooks    BackupHooks `json:"hooks,omitzero"`

	// OrderedResources maps a resource to a comma-separated list of its objects
	// (namespace/name, or name), which are captured first and in that order.
	OrderedResources map[string]string `json:"orderedResources,omitempty"`
	// ResourcePolicy holds volume policies and further filters.
	ResourcePolicy *Document `json:"resourcePolicy,omitempty"`
	// SkipVolumeData captures claims without what they hold.
	SkipVolumeData bool `json:"skipVolumeData,omitempty"`
	// ExcludedPaths are globs over paths from a volume's root. What they match is left out of every volume.
	ExcludedPaths []string `json:"excludedPaths,omitempty"`
	// TTL is how long the backup is kept. Unset or zero keeps it until it is deleted, unless it is labelled
	// with a Schedule that has retention rules, which then decide.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:Pattern=`^(0|([0-9]{1,6}(\.[0-9]+)?(ns|us|µs|ms|s|m|h)){1,3})$`
	TTL *metav1.Duration `json:"ttl,omitempty"`
}

// Metadata is labels and annotations for objects yet to be made.
type Metadata struct {
	Labels      map[string]string `json:"labels,omitempty"`
	Annotations map[string]string `json:"annotations,omitempty"`
}

// VolumeCapture chooses how volumes are captured where no volume policy matches.
type VolumeCapture struct {
	// SnapshotVolumes, when false, takes no CSI snapshots.
	SnapshotVolumes *bool `json:"snapshotVolumes,omitempty"`
	// SnapshotMoveData, when false, leaves the data in the storage system's snapshots.
	SnapshotMoveData *bool `json:"snapshotMoveData,omitempty"`
	// DefaultVolumesToFsBackup copies the volumes of pods live, unless a pod opts out.
	DefaultVolumesToFsBackup *bool `json:"defaultVolumesToFsBackup,omitempty"`
	// SnapshotClasses chooses a VolumeSnapshotClass for each driver.
	// +listType=map
	// +listMapKey=driver
	SnapshotClasses []SnapshotClass `json:"snapshotClasses,omitempty"`
	// VolumeGroupSnapshotLabelKey is the label by which claims share a VolumeGroupSnapshot.
	// Empty means velero.io/volume-group.
	VolumeGroupSnapshotLabelKey string `json:"volumeGroupSnapshotLabelKey,omitempty"`
	// CSISnapshotTimeout is how long a driver may take to cut a snapshot. Unset means 10m.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:Pattern=`^(0|([0-9]{1,6}(\.[0-9]+)?(ns|us|µs|ms|s|m|h)){1,3})$`
	CSISnapshotTimeout *metav1.Duration `json:"csiSnapshotTimeout,omitempty"`
	// MaxPause is how long the containers that write to a volume may be paused, if nothing else gives it at one
	// instant. Unset means 2s, and 0 never pauses.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:Pattern=`^(0|([0-9]{1,6}(\.[0-9]+)?(ns|us|µs|ms|s|m|h)){1,3})$`
	MaxPause *metav1.Duration `json:"maxPause,omitempty"`
}

// SnapshotClass is the VolumeSnapshotClass for the volumes of one CSI driver.
type SnapshotClass struct {
	// +required
	// +kubebuilder:validation:MinLength=1
	Driver string `json:"driver"`
	// +required
	// +kubebuilder:validation:MinLength=1
	Class string `json:"class"`
}

// BackupStatus is the result of a Backup.
type BackupStatus struct {
	RunStatus `json:",inline"`

	Expiration *metav1.Time `json:"expiration,omitempty"`
	// ClusterName tells apart clusters that share a repository.
	ClusterName       string `json:"clusterName,omitempty"`
	KubernetesVersion string `json:"kubernetesVersion,omitempty"`
	// Directory is the source of a backup made by `files backup`, which has no objects.
	Directory string `json:"directory,omitempty"`
	// ClusterUID is that of the kube-system namespace. Only that cluster, under that ClusterName, lets the backup expire.
	ClusterUID string `json:"clusterUID,omitempty"`
	// RecordUID is the backup's UID in the repository, which an object mirrored from it cannot have.
	RecordUID string `json:"recordUID,omitempty"`
	// BaseSnapshots counts the CSI snapshots that the backup left for the next one to find changed blocks by.
	BaseSnapshots int32 `json:"baseSnapshots,omitempty"`
	// SharpChanges are the first ten breaks with their own history that the backup found in volumes and namespaces.
	SharpChanges []SharpChange `json:"sharpChanges,omitempty"`
	// Undecided are the UIDs of earlier backups since which a change has begun that may yet add up to a sharp one.
	// They do not expire while this is the newest backup of its Schedule.
	Undecided []string `json:"undecided,omitempty"`
	// Tenant is set for a backup that a namespace made of itself.
	Tenant *TenantRun `json:"tenant,omitempty"`
	// ImportedFrom is "velero" for a backup that Velero took.
	ImportedFrom string `json:"importedFrom,omitempty"`
}
