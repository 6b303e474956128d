package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/service"
	"cofferdam.dev/cofferdam/internal/service/operator"
)

// completeForSchedules is complete for --all-schedules.
func (f *restoreFlags) completeForSchedules() error {
	switch spec := &f.restore.Spec; {
	case spec.BackupName+spec.ScheduleName != "":
		return badinput.Errorf("give only one of --from-backup, --from-schedule and --all-schedules")
	case f.inPlace || f.scope.ReplaceLost || spec.ExistingResourcePolicy == v1alpha1.ExistingResourceUpdate:
		return badinput.Errorf("--all-schedules overwrites nothing, since an older backup could then undo a newer one: use --from-schedule")
	case len(spec.IncludedNamespaces) > 0:
		return badinput.Errorf("--include-namespaces does not go with --all-schedules: use --from-schedule or --exclude-namespaces")
	case f.details && !f.wait && !f.dryRun:
		return badinput.Errorf("--details needs --wait, or use cofferdam restore describe --details afterwards")
	case *f.format != "" && !f.format.Structured() && !f.dryRun:
		return badinput.Errorf("--output: with --all-schedules, use yaml or json")
	default:
		spec.ScheduleName = "each"
		return f.complete()
	}
}

// restoreSchedules is restore create --all-schedules. One restore that fails does not stop the others.
func (g restoreCommands) restoreSchedules(ctx context.Context, f *restoreFlags) error {
	err := g.settings.refuse("the schedules are the operator's, and so are their locations", "velero-repo")
	if err := cmp.Or(err, f.completeForSchedules()); err != nil {
		return err
	}
	op, err := g.services.onlyOperator(ctx)
	if err != nil {
		return err
	}
	restores, lacking, err := op.RestoresOfSchedules(ctx, &f.restore)
	if err != nil {
		return err
	}
	var errs []error
	switch {
	case f.dryRun:
		errs = g.previewRestores(ctx, op, f, restores)
	case f.format.Structured():
		errs = []error{g.out.Document(*f.format, itemList[*v1alpha1.Restore]{restores})}
	default:
		errs = g.createRestores(ctx, op, f, restores)
	}
	for _, reason := range lacking {
		g.meter.Noticef("Not restored: %s", reason)
		errs = append(errs, errPartial)
	}
	// A failure is worse news than a partial result, and decides the exit status.
	return cmp.Or(errors.Join(slices.DeleteFunc(slices.Clone(errs), func(err error) bool { return errors.Is(err, errPartial) })...), errors.Join(errs...))
}

// itemList is the JSON of several things.
type itemList[T any] struct {
	Items []T `json:"items"`
}

func (g restoreCommands) previewRestores(ctx context.Context, op *operator.Service, f *restoreFlags, restores []*v1alpha1.Restore) (errs []error) {
	var previews itemList[restoreDescription]
	for _, r := range restores {
		report, err := op.PreviewRestore(ctx, r)
		switch g.meter.Stop(); {
		case err != nil:
			errs = append(errs, fmt.Errorf("backup %s: %w", r.Spec.BackupName, err))
			continue
		case f.format.Structured():
			previews.Items = append(previews.Items, restoreDescription{r, listed(report)})
		default:
			g.printPreview(r, report, f.details)
		}
		errs = append(errs, phaseError(r.Status.RunStatus))
	}
	if f.format.Structured() {
		errs = append(errs, g.out.Document(*f.format, previews))
	}
	return errs
}

// createRestores submits all before it waits for any, so that the operator runs them side by side.
func (g restoreCommands) createRestores(ctx context.Context, op *operator.Service, f *restoreFlags, restores []*v1alpha1.Restore) (errs []error) {
	var submitted []*v1alpha1.Restore
	for _, r := range restores {
		if _, err := op.CreateRestore(ctx, r, service.RunOptions{}); err != nil {
			errs = append(errs, fmt.Errorf("backup %s: %w", r.Spec.BackupName, err))
			continue
		}
		g.out.Linef("Restoring backup %s as %s.", r.Spec.BackupName, r.Name)
		submitted = append(submitted, r)
	}
	if !f.wait {
		g.meter.Noticef("See how they go with cofferdam restore get.")
		return errs
	}
	for _, r := range submitted {
		_ = g.out.Flush() // The Printer keeps an error for the end.
		result, err := op.FollowRestore(ctx, r)
		if err := g.finishRestore(f, result, err); err != nil {
			errs = append(errs, fmt.Errorf("restore %s: %w", r.Name, err))
		}
		if ctx.Err() != nil {
			break
		}
	}
	return errs
}
