package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// BackupStorageLocationKind is the kind of a BackupStorageLocation.
const BackupStorageLocationKind = "BackupStorageLocation"

// BackupStorageLocation is a repository, and the settings for the runs that use it.
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:shortName=cdlocation,categories=cofferdam
// +kubebuilder:printcolumn:name=Phase,type=string,JSONPath=`.status.phase`
// +kubebuilder:printcolumn:name=Provider,type=string,JSONPath=`.spec.provider`
// +kubebuilder:printcolumn:name=Bucket,type=string,JSONPath=`.spec.objectStorage.bucket`
// +kubebuilder:printcolumn:name=Access,type=string,JSONPath=`.spec.accessMode`
// +kubebuilder:printcolumn:name=Default,type=boolean,JSONPath=`.spec.default`
// +kubebuilder:printcolumn:name=Synced,type=date,JSONPath=`.status.lastSyncedTime`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type BackupStorageLocation struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	// +required
	Spec   BackupStorageLocationSpec   `json:"spec,omitzero"`
	Status BackupStorageLocationStatus `json:"status,omitzero"`
}

// BackupStorageLocationList is a list of BackupStorageLocations.
// +kubebuilder:object:root=true
type BackupStorageLocationList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []BackupStorageLocation `json:"items"`
}

// Provider is a kind of store.
// +kubebuilder:validation:Enum=aws;gcp;azure
type Provider string

// ProviderAWS stands for every store that speaks S3.
const (
	ProviderAWS   Provider = "aws"
	ProviderGCP   Provider = "gcp"
	ProviderAzure Provider = "azure"
)

// AccessMode says whether a location may be written.
// +kubebuilder:validation:Enum=ReadWrite;ReadOnly
type AccessMode string

// The default is AccessReadWrite.
const (
	AccessReadWrite AccessMode = "ReadWrite"
	AccessReadOnly  AccessMode = "ReadOnly"
)

// BackupStorageLocationSpec says where a repository is and how to open it.
type BackupStorageLocationSpec struct {
	// +required
	Provider Provider `json:"provider"`
	// +required
	ObjectStorage ObjectStorage `json:"objectStorage"`
	Config        StoreConfig   `json:"config,omitzero"`
	// Credential holds the provider's credentials file. Unset uses the operator's own identity.
	Credential *SecretKey `json:"credential,omitempty"`
	// EncryptionKey holds the repository's key. There is no default.
	// +required
	EncryptionKey SecretKey  `json:"encryptionKey"`
	Default       bool       `json:"default,omitempty"`
	AccessMode    AccessMode `json:"accessMode,omitempty"`
	// BackupSyncPeriod is how often backups made elsewhere are looked for. Unset means 1m, over 1h means 1h, and 0 never.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:Pattern=`^(0|([0-9]{1,6}(\.[0-9]+)?(ns|us|µs|ms|s|m|h)){1,3})$`
	BackupSyncPeriod *metav1.Duration `json:"backupSyncPeriod,omitempty"`
	// ValidationFrequency is how often the store is tried. Unset means 1m. With 0, or over 1h, it is tried hourly.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:Pattern=`^(0|([0-9]{1,6}(\.[0-9]+)?(ns|us|µs|ms|s|m|h)){1,3})$`
	ValidationFrequency *metav1.Duration `json:"validationFrequency,omitempty"`

	// DataPath and VolumeCapture fill in what a run leaves unset.
	DataPath      `json:",inline"`
	VolumeCapture `json:",inline"`

	Maintenance Maintenance `json:"maintenance,omitzero"`
	// MoveTo has the operator bring every backup to a new repository, while runs go on. It then writes that
	// repository's store and Secrets into this spec, and removes this field.
	MoveTo *LocationMove `json:"moveTo,omitempty"`
}

// LocationMove is where a location's backups are to go. The first five fields are as in the location's spec.
type LocationMove struct {
	// +required
	Provider Provider `json:"provider"`
	// +required
	ObjectStorage ObjectStorage `json:"objectStorage"`
	Config        StoreConfig   `json:"config,omitzero"`
	Credential    *SecretKey    `json:"credential,omitempty"`
	// +required
	EncryptionKey SecretKey `json:"encryptionKey"`
	// RotateKey says that the old key is not to be trusted. Copies then take no more backups until they are rotated too.
	RotateKey bool `json:"rotateKey,omitempty"`
	// LockMode and LockPeriod give the new repository S3 object lock. Unset, it gets the old one's, unless NoLock is set.
	// +kubebuilder:validation:Enum=GOVERNANCE;COMPLIANCE
	LockMode string `json:"lockMode,omitempty"`
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:Pattern=`^(0|([0-9]{1,6}(\.[0-9]+)?(ns|us|µs|ms|s|m|h)){1,3})$`
	LockPeriod metav1.Duration `json:"lockPeriod,omitzero"`
	NoLock     bool            `json:"noLock,omitempty"`
}

// ObjectStorage is a bucket or container.
type ObjectStorage struct {
	// +required
	// +kubebuilder:validation:MinLength=2
	Bucket string `json:"bucket"`
	Prefix string `json:"prefix,omitempty"`
	// CACert and CACertRef hold PEM certificates to trust besides the system's.
	CACert    []byte     `json:"caCert,omitempty"`
	CACertRef *SecretKey `json:"caCertRef,omitempty"`
}

// StoreConfig is what a provider needs besides the bucket.
type StoreConfig struct {
	Region string `json:"region,omitempty"`
	// S3URL is the address of an S3 store as pods reach it, and Endpoint that of any other.
	S3URL    string `json:"s3Url,omitempty"`
	Endpoint string `json:"endpoint,omitempty"`
	// PublicURL is the store's address from outside the cluster, where that differs.
	PublicURL string `json:"publicUrl,omitempty"`
	// Profile is a section of an AWS credentials file.
	Profile string `json:"profile,omitempty"`
	// Addressing puts an S3 bucket's name in the path or in the host's name. If empty, it is found out.
	// +kubebuilder:validation:Enum=path;virtual
	Addressing string `json:"addressing,omitempty"`
	// ServerSideEncryption is sent with each upload, for an S3 bucket that demands it.
	// +kubebuilder:validation:Enum=AES256;"aws:kms";"aws:kms:dsse"
	ServerSideEncryption string `json:"serverSideEncryption,omitempty"`
	// KMSKeyID is the ID, alias or ARN of the key for that, and implies aws:kms.
	KMSKeyID       string `json:"kmsKeyId,omitempty"`
	StorageAccount string `json:"storageAccount,omitempty"`
	// ActiveDirectoryAuthorityURI is where to sign in to Azure. If empty, it is in the cloud that the endpoint is in.
	ActiveDirectoryAuthorityURI string `json:"activeDirectoryAuthorityURI,omitempty"`
}

// SecretKey is one key of a Secret in Cofferdam's namespace.
type SecretKey struct {
	// +required
	// +kubebuilder:validation:MinLength=1
	Name string `json:"name"`
	// +required
	// +kubebuilder:validation:MinLength=1
	Key string `json:"key"`
}

// Maintenance schedules the care of a repository. Each schedule is written as a Schedule's is, or is "never".
type Maintenance struct {
	// PruneSchedule, if empty, prunes daily, but only a copy, or a repository that this cluster has backed up to.
	PruneSchedule string `json:"pruneSchedule,omitempty"`
	// VerifySchedule, if empty, verifies weekly.
	VerifySchedule string `json:"verifySchedule,omitempty"`
	// ReadDataPercent is the share of the data that each verification reads, the least recently read first.
	// Unset means 10, so that weekly verifications read all of it in ten weeks.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=100
	ReadDataPercent *int `json:"readDataPercent,omitempty"`
	// CopyTo names another BackupStorageLocation, which is kept as a copy of this one. Verifying either mends it from the other.
	CopyTo string `json:"copyTo,omitempty"`
	// CopySchedule, if empty, copies daily.
	CopySchedule string `json:"copySchedule,omitempty"`
	// DrillSchedule, if set, restores each Schedule's newest Completed backup into scratch namespaces.
	DrillSchedule string `json:"drillSchedule,omitempty"`
}

// LocationPhase says whether a location can be used.
// +kubebuilder:validation:Enum=Available;Unavailable
type LocationPhase string

// The phases of a location.
const (
	LocationAvailable   LocationPhase = "Available"
	LocationUnavailable LocationPhase = "Unavailable"
)

// BackupStorageLocationStatus is what the operator last saw of a repository.
type BackupStorageLocationStatus struct {
	Observed `json:",inline"`

	Phase              LocationPhase `json:"phase,omitempty"`
	Message            string        `json:"message,omitempty"`
	LastSyncedTime     *metav1.Time  `json:"lastSyncedTime,omitempty"`
	LastValidationTime *metav1.Time  `json:"lastValidationTime,omitempty"`
	RepositoryID       string        `json:"repositoryID,omitempty"`
	Backups            int           `json:"backups,omitempty"`
	// ClusterUID and ClusterName are the operator's own. Only backups that have both, or were adopted, expire here.
	ClusterUID  string `json:"clusterUID,omitempty"`
	ClusterName string `json:"clusterName,omitempty"`
	// Adopted says when the operator first saw each word of the annotation cofferdam.dev/adopt-backups-of.
	// The backups that a word adopts stay for at least a day from then.
	Adopted map[string]metav1.Time `json:"adopted,omitempty"`

	// DataRead says how far verifications have come in reading all the data.
	DataRead *DataRead `json:"dataRead,omitempty"`

	Prune  Chore `json:"prune,omitzero"`
	Verify Chore `json:"verify,omitzero"`
	Copy   Chore `json:"copy,omitzero"`
	Drill  Chore `json:"drill,omitzero"`
	Move   Chore `json:"move,omitzero"`
}

// DataRead says how much of a repository's data has had its turn to be read.
type DataRead struct {
	// Percent stays at 100 after the first round.
	Percent int `json:"percent"`
	// Since is set from then on. All the data has been read, or else written, since that time.
	Since *metav1.Time `json:"since,omitempty"`
}

// Chore is the record of one kind of maintenance.
type Chore struct {
	LastAttempt *metav1.Time `json:"lastAttempt,omitempty"`
	LastSuccess *metav1.Time `json:"lastSuccess,omitempty"`
	// Message sums up the last attempt.
	Message string `json:"message,omitempty"`
}
