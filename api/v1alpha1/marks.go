package v1alpha1

// Labels on Backups and Restores.
const (
	// ScheduleLabel names the Schedule that made a Backup, shortened with a hash past 63 characters.
	ScheduleLabel = Group + "/schedule-name"
	// LocationLabel names the BackupStorageLocation that holds a Backup, shortened in the same way.
	LocationLabel = Group + "/storage-location"
)

// Annotations by which users ask things of a run, whose spec cannot change.
const (
	// CancelAnnotation, set to "true", stops a Backup or Restore.
	CancelAnnotation = Group + "/cancel"
	// DeleteAnnotation, set to "true", deletes a Backup or Restore from the repository, and then the object.
	DeleteAnnotation = Group + "/delete"
	// HoldAnnotation keeps a Backup from expiring and from being deleted. Its value says why.
	HoldAnnotation = Group + "/hold"
)

// VersionAnnotation is where a running part of Cofferdam tells its version: on the operator's pod, and on the Lease of local storage.
const VersionAnnotation = Group + "/version"

// AuthorAnnotation is where admission notes who made a tenant's object, or last changed its spec.
const AuthorAnnotation = Group + "/author"

// PartAnnotation is "true" on an administrator's backup as a tenant is shown it: only the part in its namespace.
const PartAnnotation = Group + "/part"
