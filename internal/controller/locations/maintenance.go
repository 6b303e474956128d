package locations

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/controller/shared"
	"cofferdam.dev/cofferdam/internal/engine/catalog"
	"cofferdam.dev/cofferdam/internal/engine/restore/drill"
	"cofferdam.dev/cofferdam/internal/engine/run"
	"cofferdam.dev/cofferdam/internal/option"
	"cofferdam.dev/cofferdam/internal/storage/location"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// ErrNothingToDrill is neither a success nor a failure.
var ErrNothingToDrill = errors.New("nothing was tried: no Schedule has a Completed backup here")

func (c *Reconciler) prune(ctx context.Context, l *v1alpha1.BackupStorageLocation, repo *repository.Repository) (string, error) {
	result, err := repo.Maintenance().Prune(ctx, repository.PruneOptions{})
	return c.passOn(l, location.Prune, result.Summary(), result.Warnings), err
}

// passOn logs a chore's warnings, announces them as one Event, and returns its summary with them added.
func (c *Reconciler) passOn(l *v1alpha1.BackupStorageLocation, task location.Task, summary string, warnings []string) string {
	if len(warnings) == 0 {
		return summary
	}
	for _, warning := range warnings {
		c.Log.Warn(warning, "location", l.Name, "task", task)
	}
	text := strings.Join(warnings, "; ")
	c.Announce(l, false, "MaintenanceWarning", fmt.Sprintf("%s: %s", task, text))
	return summary + "; warning: " + text
}

func (c *Reconciler) copy(ctx context.Context, l *v1alpha1.BackupStorageLocation, repo *repository.Repository) (string, error) {
	target, err := c.LocationNamed(ctx, l.Spec.Maintenance.CopyTo)
	if err == nil {
		err = location.CheckCopy(l, target)
	}
	switch {
	case err != nil:
		return "", fmt.Errorf("copyTo: %w", err)
	case target.Spec.AccessMode == v1alpha1.AccessReadOnly:
		return "", badinput.Errorf("copyTo: location %s is ReadOnly", target.Name)
	}
	config, err := c.Repos.Config(ctx, target)
	if err != nil {
		return "", err
	}
	defer c.Wake(target.Name)
	// Until a recovery has ended, what only the copy has may be what is needed.
	result, err := repo.Maintenance().CopyTo(ctx, config, repository.CopyOptions{Delete: !catalog.IsRecovering(l), ReplaceUnused: true})
	return c.passOn(l, location.Copy, result.Summary(), result.Warnings), err
}

// drill tries the newest Completed backup of each schedule that has backed this cluster up to the repository.
func (c *Reconciler) drill(ctx context.Context, l *v1alpha1.BackupStorageLocation, repo *repository.Repository) (string, error) {
	var schedules v1alpha1.ScheduleList
	if err := c.Cached(ctx, &schedules); err != nil {
		return "", err
	}
	var passed []string
	var errs []error
	for i := range schedules.Items {
		if name, err := c.drillNewest(ctx, l, repo, catalog.Label(schedules.Items[i].Name)); err != nil {
			errs = append(errs, err)
		} else if name != "" {
			passed = append(passed, name)
		}
	}
	if len(passed) == 0 {
		return "", cmp.Or(errors.Join(errs...), ErrNothingToDrill)
	}
	return "restored and compared " + badinput.Enumerate(passed), errors.Join(errs...)
}

// drillNewest returns the name of the backup that passed, or "" if the schedule has none.
// It reads the records anew, as drills take long, and only once the schedule's backups cannot expire.
func (c *Reconciler) drillNewest(ctx context.Context, l *v1alpha1.BackupStorageLocation, repo *repository.Repository, scheduleLabel string) (string, error) {
	c.Drills.Note(l.Name, scheduleLabel, "")
	defer c.Drills.End(l.Name)
	listed, err := readListing(ctx, c.Operator, l, repo)
	if err != nil {
		return "", err
	}
	b := catalog.Newest(catalog.BySchedule(listed.backups)[scheduleLabel], time.Now(), func(b *v1alpha1.Backup) bool {
		return catalog.IsGood(b) && listed.owner.Owns(b)
	})
	if b == nil {
		return "", nil
	}
	c.Drills.Note(l.Name, scheduleLabel, b.Name)
	env, options := c.Env, drill.Options{}
	env.Repo, env.Journal = repo, run.NewJournal(c.Log.With("location", l.Name, "task", location.Drill, "backup", b.Name).Handler())
	location.FillDataPath(&options.DataPath, l.Spec)
	result, err := drill.Run(ctx, env, string(b.UID), options)
	c.passOn(l, location.Drill, "", result.Litter)
	if err == nil && !result.Passed() {
		err = fmt.Errorf("%s; `cofferdam backup verify %s %s` lists them", shared.Summary(&result.Status), b.Name, option.Restore)
	}
	if err != nil {
		return "", fmt.Errorf("backup %s: %w", b.Name, err)
	}
	return b.Name, nil
}
