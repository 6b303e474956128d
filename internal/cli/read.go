package cli

import (
	"cmp"
	"context"

	"github.com/spf13/cobra"

	"cofferdam.dev/cofferdam/internal/cli/render"
	"cofferdam.dev/cofferdam/internal/service"
)

// readsBackup completes a command whose arguments are backups, ours or Velero's.
func (a *app) readsBackup(cmd *cobra.Command) *cobra.Command {
	cmd.ValidArgsFunction = completeNames(a, a.services.listBackups)
	return allowVeleroRepo(cmd)
}

// readBackups calls use, and then names what the backups have lost. A command that had to leave out objects is only partly done.
func (a *app) readBackups(ctx context.Context, names []string, use func([]service.Backup) error) error {
	chosen, err := a.services.forReading(ctx)
	if err != nil {
		return err
	}
	return chosen.ReadBackups(ctx, names, func(found []service.Backup) error {
		a.meter.Stop()
		err := use(found)
		for _, b := range found {
			if b.Stored == nil {
				continue
			}
			losses := b.Stored.Losses()
			service.Warn(a.meter, losses.Notes...)
			for _, part := range losses.Objects {
				a.meter.Noticef("Warning: backup %s has lost some or all of these, which are left out: %s", b.Stored.Recorded().Name, render.Line(part.String()))
				err = cmp.Or(err, errPartial)
			}
		}
		return err
	})
}

// readBackup calls use only with a backup whose contents can be read.
func (a *app) readBackup(ctx context.Context, name string, use func(service.Backup) error) error {
	return a.readBackups(ctx, []string{name}, func(found []service.Backup) error {
		if err := found[0].Err(); err != nil {
			return err
		}
		return use(found[0])
	})
}

func (a *app) readRestores(ctx context.Context, names []string, use func([]service.Restore) error) error {
	chosen, err := a.services.forReading(ctx)
	if err != nil {
		return err
	}
	return chosen.ReadRestores(ctx, names, use)
}
