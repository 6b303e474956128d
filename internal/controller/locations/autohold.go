package locations

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/controller/shared"
	"cofferdam.dev/cofferdam/internal/engine/catalog"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// autoHold holds the last backups before sharp changes, and ends such holds when their time is up.
// Each edit judges the record as it is then, so that a user's hold is never replaced.
func (c *listing) autoHold(ctx context.Context) error {
	if !c.writable {
		return nil
	}
	var errs []error
	edit := func(b *v1alpha1.Backup, change func(stored *v1alpha1.Backup)) bool {
		annotations, err := c.repo.EditAnnotations(ctx, string(b.UID), change)
		if err == nil {
			b.Annotations = annotations
		} else if !errors.Is(err, repository.ErrNotFound) {
			errs = append(errs, fmt.Errorf("the automatic hold of backup %s could not be changed: %w", b.Name, err))
		}
		return err == nil
	}
	now := time.Now()
	for _, b := range c.backups {
		if catalog.HasLapsed(b, now) && c.owner.Owns(b) && edit(b, func(stored *v1alpha1.Backup) {
			if catalog.HasLapsed(stored, now) {
				shared.Annotate(stored, v1alpha1.HoldAnnotation, "")
			}
		}) && catalog.Hold(b) == "" {
			c.Announce(c.location, true, "HoldEnded", "the automatic hold of backup "+b.Name+" has ended")
		}
	}
	for _, due := range c.owner.DueHolds(c.backups, now) {
		if !edit(due.Backup, due.Place) {
			continue
		}
		if edit(due.After, due.Answer); catalog.Hold(due.Backup) == due.Reason {
			c.Log.Warn("backup held", "backup", due.Backup.Name, "location", c.location.Name, "reason", due.Reason)
			c.Announce(c.location, false, "BackupHeld", fmt.Sprintf("backup %s is held (%s); `cofferdam backup release %[1]s` ends that", due.Backup.Name, due.Reason))
		}
	}
	return errors.Join(errs...)
}

// alarm describes the sharp changes that nobody has dismissed, or is empty. A copy leaves that to its original.
func (c *listing) alarm() string {
	if !c.writable {
		return ""
	}
	alarms := catalog.Alarms(slices.DeleteFunc(slices.Clone(c.backups), func(b *v1alpha1.Backup) bool { return !c.owner.Owns(b) }), time.Now())
	return strings.Join(slices.Sorted(maps.Values(alarms)), "; ")
}
