package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// BackupKind is the kind of a Backup.
const BackupKind = "Backup"

// Backup is one capture of objects and volume data.
type Backup struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Spec   BackupSpec   `json:"spec,omitzero"`
	Status BackupStatus `json:"status,omitzero"`
}

// BackupSpec says what to capture.
type BackupSpec struct {
	Selection       `json:",inline"`
	ScopedResources `json:",inline"`
	DataPath        `json:",inline"`

	// OrderedResources maps a resource to a comma-separated list of its objects
	// (namespace/name, or name), which are captured first and in that order.
	OrderedResources map[string]string `json:"orderedResources,omitempty"`
	// ResourcePolicy holds further filters.
	ResourcePolicy *Document `json:"resourcePolicy,omitempty"`
	// SkipVolumeData captures claims without what they hold.
	SkipVolumeData bool `json:"skipVolumeData,omitempty"`
	// TTL is how long the backup is kept. Unset or zero keeps it until it is deleted.
	TTL *metav1.Duration `json:"ttl,omitempty"`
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
}
