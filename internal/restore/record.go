package restore

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apimachinery/pkg/util/validation"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/archive"
	"cofferdam.dev/cofferdam/internal/engine"
	"cofferdam.dev/cofferdam/internal/repository"
	"cofferdam.dev/cofferdam/internal/usage"
)

// identify gives the restore a name and a UID: new ones, or those of the interrupted restore that it resumes.
func (p *Plan) identify(ctx context.Context) error {
	records, err := p.env.Repo.Restores(ctx)
	if err != nil {
		return err
	}
	restore, now := p.restore, metav1.Now()
	restore.TypeMeta = metav1.TypeMeta{APIVersion: v1alpha1.APIVersion, Kind: v1alpha1.RestoreKind}
	restore.Status = v1alpha1.RestoreStatus{RunStatus: v1alpha1.RunStatus{Phase: v1alpha1.PhaseInProgress, StartTimestamp: &now}}
	taken := map[string]bool{}
	for _, record := range records {
		earlier := record.Restore
		taken[earlier.Name] = true
		finished := earlier.Status.Phase == v1alpha1.PhaseCompleted || earlier.Status.Phase == v1alpha1.PhasePartiallyFailed
		switch named := earlier.Name == restore.Name; {
		case !finished && sameWork(earlier.Spec, restore.Spec) && (named || restore.Name == ""):
			restore.Name, restore.UID, restore.CreationTimestamp = earlier.Name, earlier.UID, earlier.CreationTimestamp
			p.resumed = true
			return nil
		case named && finished:
			return usage.Errorf("a restore named %q has finished: choose another name", restore.Name)
		case named:
			return usage.Errorf("the interrupted restore %q had other options: repeat them to resume it, or choose another name", restore.Name)
		}
	}
	for at := now.Time; restore.Name == "" || taken[restore.Name]; at = at.Add(time.Second) {
		restore.Name = defaultName(restore.Spec.BackupName, at)
	}
	if restore.UID == "" {
		restore.UID, restore.CreationTimestamp = uuid.NewUUID(), now
	}
	return nil
}

func defaultName(backup string, at time.Time) string {
	suffix := at.UTC().Format("-20060102150405")
	return strings.TrimRight(backup[:min(len(backup), validation.DNS1123SubdomainMaxLength-len(suffix))], ".-") + suffix
}

// sameWork ignores the options that change only how fast a restore goes.
func sameWork(a, b v1alpha1.RestoreSpec) bool {
	a.DataPath, a.MaxConcurrency = b.DataPath, b.MaxConcurrency
	return equality.Semantic.DeepEqual(a, b)
}

func (r *run) id() repository.Run {
	return repository.Run{Kind: v1alpha1.RestoreKind, UID: string(r.restore.UID), Name: r.restore.Name}
}

// begin records that the restore is under way. A repository that cannot be written is no
// reason not to restore from it.
func (r *run) begin(ctx context.Context) {
	if r.dryRun {
		return
	}
	r.begun = true
	r.journal.Info("started", "restore", r.restore.Name, "backup", r.restore.Spec.BackupName)
	if err := r.env.Repo.PutRestore(ctx, repository.RestoreRecord{Restore: *r.restore}); err != nil {
		r.journal.Warn("the start of the restore could not be recorded", "error", err)
	}
}

// conclude builds the report and the status. cause is what ended the restore early, if anything did.
func (r *run) conclude(cause error) *v1alpha1.Report {
	report := &v1alpha1.Report{Warnings: r.warnings}
	if r.restore.Spec.InPlace == nil {
		report.Objects = slices.Grow(report.Objects, len(r.contents.items))
		for _, it := range r.contents.items {
			if it.pending() || it.unlinked {
				it.fail(v1alpha1.ReasonIncomplete, "the restore ended before it was done")
			}
			report.Objects = append(report.Objects, it.result)
		}
	}
	for _, v := range r.volumes {
		if v.result.Outcome == "" {
			v.set(v1alpha1.OutcomeFailed, v1alpha1.ReasonIncomplete, "the restore ended before it was filled")
		}
		report.Volumes = append(report.Volumes, v.result)
	}
	status := &r.restore.Status.RunStatus
	r.journal.Conclude(status, report, 0)
	if cause != nil {
		status.Phase, status.FailureReason = v1alpha1.PhaseFailed, cause.Error()
		if errors.Is(cause, context.Canceled) {
			status.Phase, status.FailureReason = v1alpha1.PhaseCancelled, "it was interrupted"
		}
		r.journal.Error("ended early; running it again resumes it", "phase", status.Phase, "cause", cause)
	}
	return report
}

func (r *run) storeReport(ctx context.Context, report *v1alpha1.Report) {
	ctx, cancel := engine.CleanupContext(ctx)
	defer cancel()
	if err := r.writeRecord(ctx, report); err != nil {
		report.Warnings = append(report.Warnings, "this report could not be kept in the repository: "+err.Error())
		r.restore.Status.Warnings++
	}
}

func (r *run) writeRecord(ctx context.Context, report *v1alpha1.Report) error {
	writer, err := archive.NewWriter(ctx, r.env.Repo)
	if err != nil {
		return err
	}
	defer writer.Close(ctx)
	source := repository.Source{Kind: repository.SourceRestore, Cluster: r.env.ClusterName, Name: r.restore.Name}
	contents, err := writer.Save(ctx, source, r.id(), report, r.journal.Bytes())
	if err != nil {
		return err
	}
	return r.env.Repo.PutRestore(ctx, repository.RestoreRecord{Restore: *r.restore, Contents: contents})
}
