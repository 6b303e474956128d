package restore

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apimachinery/pkg/util/validation"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/engine/catalog"
	"cofferdam.dev/cofferdam/internal/engine/restore/attempt"
	"cofferdam.dev/cofferdam/internal/engine/restore/volumes"
	"cofferdam.dev/cofferdam/internal/objects/archive"
	"cofferdam.dev/cofferdam/internal/option"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// identify opens the backup, and gives the restore a name and a UID: new ones, or those of the
// interrupted restore that it resumes.
func (p *Plan) identify(ctx context.Context) (err error) {
	var records []repository.RestoreRecord
	if p.KeepsRecord() {
		if records, err = p.Env.Repo.Restores(ctx); err != nil {
			return err
		}
	}
	restore, now := p.Restore, metav1.Now()
	if p.Earlier, err = findEarlier(restore, records); err != nil {
		return err
	}
	restore.TypeMeta = metav1.TypeMeta{APIVersion: v1alpha1.APIVersion, Kind: v1alpha1.RestoreKind}
	if p.hasFinished() {
		restore.Status = p.Earlier.Restore.Status
		return nil
	}
	if err := p.openBackup(ctx); err != nil {
		return err
	}
	p.Resumed = p.Earlier != nil || restore.Status.Attempts > 1
	if p.Earlier != nil {
		earlier := p.Earlier.Restore
		restore.Name, restore.UID, restore.CreationTimestamp = earlier.Name, earlier.UID, earlier.CreationTimestamp
	}
	restore.Status = v1alpha1.RestoreStatus{
		RunStatus:  v1alpha1.RunStatus{Phase: v1alpha1.PhaseInProgress, StartTimestamp: cmp.Or(restore.Status.StartTimestamp, &now)},
		BackupName: p.Backup.Record.Backup.Name, Tenant: p.Env.Owner(),
	}
	if restore.Name == "" {
		restore.Name = freeName(p.BackupName(), now.Time, records)
	}
	if restore.UID == "" {
		restore.UID, restore.CreationTimestamp = uuid.NewUUID(), now
	}
	if p.KeepsRecord() {
		restore.Status.RecordUID = string(restore.UID)
	}
	return nil
}

// findEarlier returns the record of this very restore, or of an interrupted one that it repeats, or nil.
func findEarlier(restore *v1alpha1.Restore, records []repository.RestoreRecord) (*repository.RestoreRecord, error) {
	if i := slices.IndexFunc(records, func(record repository.RestoreRecord) bool {
		return string(record.Restore.UID) == attempt.RunOf(restore).UID
	}); i >= 0 {
		return &records[i], nil
	}
	for i, record := range records {
		earlier := record.Restore
		switch named := earlier.Name == restore.Name; {
		case !isFinished(earlier.Status.Phase) && sameWork(earlier.Spec, restore.Spec) && (named || restore.Name == ""):
			return &records[i], nil
		case named && isFinished(earlier.Status.Phase):
			return nil, badinput.Errorf("a restore named %q has finished: choose another name", restore.Name)
		case named:
			return nil, badinput.Errorf("the interrupted restore %q had other options: repeat them to resume it, or choose another name", restore.Name)
		}
	}
	return nil, nil
}

func isFinished(phase v1alpha1.Phase) bool {
	return phase == v1alpha1.PhaseCompleted || phase == v1alpha1.PhasePartiallyFailed
}

// hasFinished is true when the caller died between the restore's end and its own note of that.
func (p *Plan) hasFinished() bool {
	return p.Earlier != nil && isFinished(p.Earlier.Restore.Status.Phase)
}

// sameWork ignores the options that change only how fast a restore goes, and by what way.
func sameWork(a, b v1alpha1.RestoreSpec) bool {
	a.DataPath, a.MaxConcurrency, a.StorageLocation = b.DataPath, b.MaxConcurrency, b.StorageLocation
	return equality.Semantic.DeepEqual(a, b)
}

// NameAt is Velero's name for a restore that was given none: that of its source, and the time.
func NameAt(source string, at time.Time) string {
	suffix := at.UTC().Format("-20060102150405")
	return strings.TrimRight(source[:min(len(source), validation.DNS1123SubdomainMaxLength-len(suffix))], ".-") + suffix
}

func freeName(backup string, at time.Time, records []repository.RestoreRecord) string {
	for ; ; at = at.Add(time.Second) {
		name := NameAt(backup, at)
		if !slices.ContainsFunc(records, func(record repository.RestoreRecord) bool { return record.Restore.Name == name }) {
			return name
		}
	}
}

func (p *Plan) openBackup(ctx context.Context) (err error) {
	if p.Env.Tenant != nil {
		p.Backup = p.Env.Tenant.Source
		if p.Earlier != nil && p.Earlier.Restore.Status.BackupName != p.BackupName() { // It must never mix two.
			return badinput.Errorf("an interrupted restore of this name began with backup %s: restore that one, or choose another name", p.Earlier.Restore.Status.BackupName)
		}
		return nil
	}
	name := p.Restore.Spec.BackupName
	if name == "" {
		if name, err = p.backupOfSchedule(ctx); err != nil {
			return err
		}
	}
	if p.Backup, err = archive.OpenBackup(ctx, p.Env.Repo, name); err != nil {
		return err
	}
	if backup := p.Backup.Record.Backup; backup.Status.Directory != "" {
		return badinput.Errorf("backup %q holds a directory and no objects: use `cofferdam files restore`", backup.Name)
	}
	return nil
}

// readBackupReport notes the backup's volumes, and returns its dumps.
func (p *Plan) readBackupReport(ctx context.Context) ([]v1alpha1.DumpResult, error) {
	report, err := p.Backup.Report(ctx, false)
	if err != nil {
		return nil, err
	}
	p.Backup.StandInForLostClaims(report.Volumes)
	p.Saved = map[string]v1alpha1.VolumeResult{}
	for _, volume := range report.Volumes {
		if load := p.Restore.Spec.LoadDumps; load != nil && !*load {
			volume = volumes.WithoutDump(volume)
		}
		p.Saved[volume.String()] = volume
	}
	if backup := p.Backup.Record.Backup; !catalog.IsGood(&backup) {
		p.Warnings = append(p.Warnings, fmt.Sprintf("backup %s is %s: `cofferdam backup describe %[1]s` says what it lacks", backup.Name, backup.Status.Phase))
	}
	return report.Dumps, nil
}

// backupOfSchedule returns the UID of the schedule's newest good backup. A restore that has
// begun stays with the backup that it began with, so that it never mixes two.
func (p *Plan) backupOfSchedule(ctx context.Context) (string, error) {
	records, err := p.Env.Repo.Backups(ctx)
	if err != nil {
		return "", err
	}
	begun := p.Restore.Status.BackupName
	if p.Earlier != nil {
		begun = p.Earlier.Restore.Status.BackupName
	}
	newest, err := NewestOfSchedule(repository.BackupsOf(records), p.Restore.Spec, p.Env.ClusterName)
	for _, record := range records {
		switch b := &record.Backup; {
		case record.Err != nil:
			p.Warnings = append(p.Warnings, fmt.Sprintf("backup %s cannot be read, and was passed over: %v", b.Name, record.Err))
		case err == nil && b.UID != newest.UID && catalog.ScheduleOf(b) == catalog.ScheduleOf(newest) && catalog.IsAhead(catalog.Started(b), time.Now()):
			p.Warnings = append(p.Warnings, fmt.Sprintf("backup %s is dated in the future, and was passed over: if this machine's clock is wrong, use %s", b.Name, option.FromBackup))
		}
	}
	switch {
	case begun == "" && err != nil:
		return "", err
	case begun == "":
		return string(newest.UID), nil
	case !slices.ContainsFunc(records, func(record repository.BackupRecord) bool { return record.Backup.Name == begun }):
		return "", badinput.Errorf("the interrupted restore began with backup %q, which is gone: give this one a new name to take the newest", begun)
	case err == nil && newest.Name != begun:
		p.Warnings = append(p.Warnings, fmt.Sprintf("the interrupted restore was resumed from backup %s, though %s is newer", begun, newest.Name))
	}
	return begun, nil
}

// NewestOfSchedule returns the backup that a spec's ScheduleName stands for now.
func NewestOfSchedule(backups []*v1alpha1.Backup, spec v1alpha1.RestoreSpec, cluster string) (*v1alpha1.Backup, error) {
	return catalog.ForRestore(backups, spec, cluster, time.Now())
}
