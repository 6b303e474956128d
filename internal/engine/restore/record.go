package restore

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/csisnapshot"
	"cofferdam.dev/cofferdam/internal/data/lease"
	"cofferdam.dev/cofferdam/internal/data/mover"
	"cofferdam.dev/cofferdam/internal/engine/restore/attempt"
	"cofferdam.dev/cofferdam/internal/engine/restore/objects"
	"cofferdam.dev/cofferdam/internal/engine/run"
	"cofferdam.dev/cofferdam/internal/objects/archive"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// Abandon removes the movers, holders, snapshot objects, fences and temporary CRD versions of a restore that was killed, and will
// not be resumed. A restore in place keeps its fence and its pauses, which keep the application from half-written claims.
func Abandon(ctx context.Context, env run.Env, restore *v1alpha1.Restore) error {
	run := attempt.RunOf(restore)
	err := errors.Join(mover.Abandon(ctx, env.Cluster.Typed, env.Namespace, run), csisnapshot.RemoveSources(ctx, env.Cluster, run))
	all, listErr := objects.Leftovers(ctx, env.Cluster)
	for _, l := range all {
		if l.Holder.Name == lease.Of(env.Home(), run).Name && (l.Fence == nil || slices.Contains(l.Fence.Covers, objects.FenceCover(run))) {
			err = errors.Join(err, l.Remove(ctx, env.Cluster))
		}
	}
	return errors.Join(err, listErr)
}

// conclude builds the report and the status. cause is what ended the restore early, if anything did.
func (p *Plan) conclude(cause error) *v1alpha1.Report {
	report := &v1alpha1.Report{Warnings: p.Warnings, Volumes: p.volumes.Results(), Dumps: p.dumps.Results()}
	if p.Restore.Spec.InPlace == nil {
		p.objects.AddResults(report)
	}
	p.addLosses(report)
	status := &p.Restore.Status.RunStatus
	p.Journal.Conclude(status, report, 0)
	if cause != nil {
		status.Phase, status.FailureReason = v1alpha1.PhaseFailed, cause.Error()
		if errors.Is(cause, context.Canceled) {
			status.Phase, status.FailureReason = v1alpha1.PhaseCancelled, "it was interrupted"
		}
		p.Journal.Error("ended early; running it again resumes it", "phase", status.Phase, "cause", cause)
	}
	return report
}

// addLosses names what the backup has lost. Objects that could not be read fail a restore that might have restored them.
func (p *Plan) addLosses(report *v1alpha1.Report) {
	losses := p.Backup.Losses()
	report.Warnings = append(losses.Notes, report.Warnings...)
	for _, part := range losses.Objects {
		message := fmt.Sprintf("backup %s has lost some or all of these: %s", p.BackupName(), part)
		if p.Restore.Spec.InPlace != nil {
			report.Warnings = append(report.Warnings, message)
			continue
		}
		report.Objects = append(report.Objects, v1alpha1.ObjectResult{
			ObjectRef: v1alpha1.ObjectRef{Resource: part.Resource, Namespace: p.objects.Edits.Namespace(part.Namespace)},
			Outcome:   v1alpha1.OutcomeFailed, Reason: v1alpha1.ReasonIncomplete, Message: message,
		})
	}
}

func (p *Plan) storeReport(ctx context.Context, report *v1alpha1.Report) {
	if !p.KeepsRecord() {
		return
	}
	ctx, cancel := run.CleanupContext(ctx)
	defer cancel()
	if err := p.writeRecord(ctx, report); err != nil {
		report.Warnings = append(report.Warnings, "this report could not be kept in the repository: "+err.Error())
		p.Restore.Status.Warnings++
	}
}

func (p *Plan) writeRecord(ctx context.Context, report *v1alpha1.Report) error {
	writer, err := archive.NewWriter(ctx, p.Env.Repo)
	if err != nil {
		return err
	}
	defer writer.Close(ctx)
	source := repository.Source{Kind: repository.SourceRestore, Cluster: p.Env.ClusterName, Name: p.Restore.Name}
	contents, err := writer.Save(ctx, source, p.ID(), report, p.Journal.Bytes())
	if err != nil {
		return err
	}
	return p.Env.Repo.PutRestore(ctx, repository.RestoreRecord{Restore: *p.Restore, Contents: contents})
}
