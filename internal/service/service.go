// Package service is what a user can ask of Cofferdam. Front ends parse, call it and show the result.
//
// Package direct does the work in this process, on one repository. Package operator hands it to the operator.
package service

import (
	"context"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/engine/restore/drill"
	"cofferdam.dev/cofferdam/internal/engine/run"
	"cofferdam.dev/cofferdam/internal/progress"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// DefaultClusterName is that of a cluster that was given none.
const DefaultClusterName = "default"

// Service is what both implementations do. One serves one request at a time, and keeps repositories open until Close.
type Service interface {
	Backups
	Restores
	Repositories

	Close(ctx context.Context)
}

// Backups makes, reads and deletes backups.
type Backups interface {
	// CreateBackup runs b, or hands it over. Asking again for one that did not finish resumes it.
	CreateBackup(ctx context.Context, b *v1alpha1.Backup, options RunOptions) (Result, error)
	// PreviewBackup writes nothing, and fills in b's status as the run would.
	PreviewBackup(ctx context.Context, b *v1alpha1.Backup) (*v1alpha1.Report, error)
	// CancelBackups returns those that have ended, also along with an error.
	CancelBackups(ctx context.Context, names []string) ([]Result, error)

	// ListBackups returns the chosen backups, newest first.
	ListBackups(ctx context.Context, c Choice) ([]*v1alpha1.Backup, error)
	// Expired tells which of all the backups, as ListBackups returned them, no rule keeps any longer.
	Expired(ctx context.Context, all []*v1alpha1.Backup) map[*v1alpha1.Backup]bool
	// ReadBackups gives use one Backup for each name. They are valid until it returns.
	ReadBackups(ctx context.Context, names []string, use func([]Backup) error) error
	// Drill restores a backup from ReadBackups into scratch namespaces, and compares them with it.
	Drill(ctx context.Context, b Backup, options drill.Options) (drill.Result, error)

	// HoldBackups sets the reason for a hold, or releases if it is empty. It returns the names that it got through.
	HoldBackups(ctx context.Context, c Choice, reason string) ([]string, error)
	PlanBackupDeletion(ctx context.Context, c Choice) (Deletion, error)
	// PlanExpiry chooses the backups that nothing keeps, among those that c's selector takes.
	PlanExpiry(ctx context.Context, c Choice) (Deletion, error)
}

// Restores runs restores, and reads and deletes their records.
type Restores interface {
	// CreateRestore names r if it has no name. After a failure the Result's Report, if any, says what was changed.
	CreateRestore(ctx context.Context, r *v1alpha1.Restore, options RunOptions) (Result, error)
	// PreviewRestore writes nothing, and fills in r's status as the run would.
	PreviewRestore(ctx context.Context, r *v1alpha1.Restore) (*v1alpha1.Report, error)
	CancelRestores(ctx context.Context, names []string) ([]Result, error)

	// ListRestores returns the chosen restores, newest first.
	ListRestores(ctx context.Context, c Choice) ([]*v1alpha1.Restore, error)
	// ReadRestores is as ReadBackups.
	ReadRestores(ctx context.Context, names []string, use func([]Restore) error) error
	PlanRestoreDeletion(ctx context.Context, c Choice) (Deletion, error)
}

// Repositories looks after the repository: direct mode's, or that of the chosen location.
type Repositories interface {
	// InitRepository makes one. It returns no location if it has told the Observer itself.
	InitRepository(ctx context.Context, lock repository.ObjectLock) (repository.Location, error)
	// OpenRepository returns the surroundings for work on it in this process. They have Repo, and no Cluster.
	OpenRepository(ctx context.Context, access Access) (run.Env, error)
	// ChangeKey can be asked again after an interruption. It returns where the repository is.
	ChangeKey(ctx context.Context, key string) (repository.Location, error)

	DescribeRepository(ctx context.Context) (repository.Info, error)
	// VerifyRepository reads a percentage of the data, and mends what it can unless onlyRead is set. Damage is
	// an error that comes with a result. There is no result if the check broke off before it had found anything.
	VerifyRepository(ctx context.Context, request Verification) (*repository.VerifyResult, error)
	// PruneRepository drops no backup whose CSI snapshots would be left behind.
	PruneRepository(ctx context.Context, options repository.PruneOptions) (repository.PruneResult, error)
	SalvageRepository(ctx context.Context) (repository.SalvageResult, error)
	// CopyRepository takes the key and the certificates that target lacks from the source, but never its
	// credentials. A result comes with an error if some backups were skipped.
	CopyRepository(ctx context.Context, target repository.Config, options repository.CopyOptions) (*repository.CopyResult, error)
	// MoveRepository brings every backup under a new master key, in a place that is used from then on. It can be asked again after an interruption.
	MoveRepository(ctx context.Context, move Move) (repository.MoveResult, error)
}

// Schedules is served only by the operator.
type Schedules interface {
	ListSchedules(ctx context.Context, c Choice) ([]*v1alpha1.Schedule, error)
	Schedule(ctx context.Context, name string) (*v1alpha1.Schedule, error)
	// CreateSchedule and ChangeSchedule return the verdicts that new retention rules give on existing backups.
	CreateSchedule(ctx context.Context, s *v1alpha1.Schedule) ([]Verdict, error)
	ChangeSchedule(ctx context.Context, s *v1alpha1.Schedule, spec v1alpha1.ScheduleSpec) ([]Verdict, error)
	// BackupOfSchedule returns the backup that a schedule would make now, with the name, metadata and settings that given has.
	BackupOfSchedule(ctx context.Context, name string, given *v1alpha1.Backup) (*v1alpha1.Backup, error)
	// Retention judges a schedule's backups by the rules in s, which need not be in force. They are newest first.
	Retention(ctx context.Context, s *v1alpha1.Schedule, from Evidence) ([]Verdict, error)
	PlanScheduleDeletion(ctx context.Context, c Choice) (Deletion, error)
}

// Locations is served only by the operator.
type Locations interface {
	ListLocations(ctx context.Context, c Choice) ([]*v1alpha1.BackupStorageLocation, error)
	// Location returns the default one if name is empty.
	Location(ctx context.Context, name string) (*v1alpha1.BackupStorageLocation, error)
	// CreateLocation takes from the default location the key and credentials that l and the options lack.
	CreateLocation(ctx context.Context, l *v1alpha1.BackupStorageLocation, options LocationOptions) error
	ChangeLocation(ctx context.Context, name string, change LocationChange) error
	PlanLocationDeletion(ctx context.Context, c Choice) (Deletion, error)
}

// Observer is told how a request goes. Notices are whole sentences for a person.
type Observer interface {
	progress.Reporter
	Noticef(format string, args ...any)
}

// Warn passes each warning on as a notice.
func Warn(observer Observer, warnings ...string) {
	for _, warning := range warnings {
		observer.Noticef("Warning: %s", warning)
	}
}
