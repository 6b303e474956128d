package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// RestoreKind is the kind of a Restore.
const RestoreKind = "Restore"

// Restore puts the contents of one Backup into a cluster.
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:shortName=cdrestore,categories=cofferdam
// +kubebuilder:printcolumn:name=Backup,type=string,JSONPath=`.status.backupName`
// +kubebuilder:printcolumn:name=Phase,type=string,JSONPath=`.status.phase`
// +kubebuilder:printcolumn:name=Errors,type=integer,JSONPath=`.status.errors`
// +kubebuilder:printcolumn:name=Warnings,type=integer,JSONPath=`.status.warnings`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type Restore struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	// +required
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="the spec of a run cannot change"
	Spec   RestoreSpec   `json:"spec,omitzero"`
	Status RestoreStatus `json:"status,omitzero"`
}

// RestoreList is a list of Restores.
// +kubebuilder:object:root=true
type RestoreList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []Restore `json:"items"`
}

// ExistingResourcePolicy says what happens to an object that exists and differs.
// +kubebuilder:validation:Enum=none;update
type ExistingResourcePolicy string

// The default is ExistingResourceNone.
const (
	ExistingResourceNone   ExistingResourcePolicy = "none"
	ExistingResourceUpdate ExistingResourcePolicy = "update"
)

// FileOwners says what a restore does where a volume imposes owners or modes, as shared file systems do.
// +kubebuilder:validation:Enum=keep;target
type FileOwners string

// The default is FileOwnersKeep.
const (
	FileOwnersKeep   FileOwners = "keep"
	FileOwnersTarget FileOwners = "target"
)

// RestoreSpec says what to restore and how to change it. Filters use the backup's names.
// +kubebuilder:validation:XValidation:rule="(has(self.backupName) && size(self.backupName) > 0) || has(self.scheduleName) || (has(self.inPlace) && has(self.inPlace.replaceLost))",message="set backupName or scheduleName"
// +kubebuilder:validation:XValidation:rule="!(has(self.backupName) && size(self.backupName) > 0 && has(self.scheduleName))",message="set backupName or scheduleName, not both"
type RestoreSpec struct {
	// +optional
	BackupName string `json:"backupName"`
	// ScheduleName stands for that schedule's newest Completed backup.
	ScheduleName string `json:"scheduleName,omitempty"`
	// AllowPartiallyFailed lets ScheduleName take a PartiallyFailed backup too.
	AllowPartiallyFailed bool `json:"allowPartiallyFailed,omitempty"`
	// StorageLocation names a BackupStorageLocation. Empty means the one that has the backup.
	StorageLocation string       `json:"storageLocation,omitempty"`
	Hooks           RestoreHooks `json:"hooks,omitzero"`

	Selection `json:",inline"`
	DataPath  `json:",inline"`

	NamespaceMapping    map[string]string `json:"namespaceMapping,omitempty"`
	StorageClassMapping map[string]string `json:"storageClassMapping,omitempty"`
	// ImageMapping replaces a prefix of container images. The longest match wins.
	ImageMapping map[string]string `json:"imageMapping,omitempty"`

	ExistingResourcePolicy ExistingResourcePolicy `json:"existingResourcePolicy,omitempty"`
	// PreserveNodePorts keeps the node ports that the cluster chose, too.
	PreserveNodePorts *bool `json:"preserveNodePorts,omitempty"`
	// RestoreStatus chooses the resources whose status is restored. Unset means custom resources.
	RestoreStatus *StatusSelection `json:"restoreStatus,omitempty"`
	// RestorePVs, when false, restores no data that came from a snapshot. Live copies are still restored.
	RestorePVs *bool `json:"restorePVs,omitempty"`
	// SkipVolumeData creates claims without filling them.
	SkipVolumeData bool `json:"skipVolumeData,omitempty"`
	// LoadDumps, when true, loads every dump into its database, even one that is running. Unset loads only
	// those that stand in for a restored volume. False loads none, and restores the files as they were copied.
	LoadDumps *bool `json:"loadDumps,omitempty"`
	// FileOwners is for a volume that imposes owners or modes. With keep, the default, the volume fails if the
	// workload's user would lose access to a file. With target it does not. Either way the differences are reported.
	FileOwners FileOwners `json:"fileOwners,omitempty"`
	// ReattachVolumes binds claims to the disks that they had, instead of new ones.
	ReattachVolumes bool `json:"reattachVolumes,omitempty"`

	ResourceModifier *Document `json:"resourceModifier,omitempty"`
	ResourcePolicy   *Document `json:"resourcePolicy,omitempty"`
	// OperatorRules adds to what is known of operators: what to skip, whose status to keep, and what pauses them.
	OperatorRules *Document `json:"operatorRules,omitempty"`

	// InPlace overwrites the data of existing claims, and restores no objects.
	InPlace *InPlace `json:"inPlace,omitempty"`

	// MaxConcurrency caps the requests in flight to the API server.
	// +kubebuilder:validation:Minimum=0
	MaxConcurrency int `json:"maxConcurrency,omitempty"`
}

// StatusSelection chooses resources by name. An empty IncludedResources means custom resources.
type StatusSelection struct {
	IncludedResources []string `json:"includedResources,omitempty"`
	ExcludedResources []string `json:"excludedResources,omitempty"`
}

// InPlace narrows a restore into existing claims.
type InPlace struct {
	// Volumes are namespace/claim, as in the backup. Empty means every selected claim.
	Volumes []string `json:"volumes,omitempty"`
	// Paths are files or directories, from the volume's root. Empty means the whole volume.
	Paths []string `json:"paths,omitempty"`
	// ReplaceLost gives the Volumes, whose node must be gone, new claims on other nodes. An empty
	// BackupName then means the newest backup of this cluster that has their data.
	ReplaceLost bool `json:"replaceLost,omitempty"`
}

// RestoreStatus is the result of a Restore.
type RestoreStatus struct {
	RunStatus `json:",inline"`

	// BackupName is the backup that the spec came to mean.
	BackupName string `json:"backupName,omitempty"`
	// RecordUID is the restore's UID in the repository.
	RecordUID string `json:"recordUID,omitempty"`
	// Tenant is set for a restore that a namespace asked for itself.
	Tenant *TenantRun `json:"tenant,omitempty"`
}
