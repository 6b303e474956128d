package cli

import (
	"cmp"
	"context"

	"github.com/spf13/cobra"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/service"
	"cofferdam.dev/cofferdam/internal/service/operator"
)

func (g scheduleCommands) pauseCommand(paused bool) *cobra.Command {
	verb, short := "unpause", "Let paused schedules make backups again"
	if paused {
		verb, short = "pause", "Stop schedules from making backups"
	}
	cmd := &cobra.Command{
		Use:               verb + " (NAME... | --selector SELECTOR | --all)",
		Short:             short,
		Example:           "  cofferdam schedule " + verb + " nightly",
		Args:              takes(0, anyNumber),
		ValidArgsFunction: completeNames(g.app, g.services.listSchedules),
	}
	c := addChoiceFlags(cmd, "schedule")
	var skip *bool
	addSkipFlag(cmd.Flags(), &skip)
	var force bool
	if !paused {
		cmd.Long = `Let paused schedules make backups again.
After install --recover this also ends the recovery, and adopts the lost cluster's backups. It is refused while a schedule's
applications are not back. Schedules that were paused in the lost cluster stay paused, unless you name them.`
		cmd.Flags().BoolVar(&force, "force", false, "let recovered schedules go even if their applications are not back")
	}
	cmd.RunE = func(cmd *cobra.Command, names []string) error {
		if err := c.take(names); err != nil {
			return err
		}
		if !paused {
			return g.unpause(cmd.Context(), c.Choice, operator.Unpausing{SkipImmediately: skip, Force: force})
		}
		return g.changeSchedules(cmd.Context(), c.Choice, "Paused", func(spec *v1alpha1.ScheduleSpec) {
			spec.Paused, spec.SkipImmediately = paused, cmp.Or(skip, spec.SkipImmediately)
		})
	}
	return cmd
}

func (g scheduleCommands) unpause(ctx context.Context, c service.Choice, options operator.Unpausing) error {
	op, err := g.services.onlyOperator(ctx)
	if err != nil {
		return err
	}
	schedules, err := op.UnpauseSchedules(ctx, c, options)
	if err == nil && len(schedules) == 0 {
		g.meter.Noticef("No schedules found.")
	}
	for _, s := range schedules {
		if s.Spec.Paused {
			g.out.Linef("Schedule %s stays paused, as it was in the lost cluster.", s.Name)
		} else {
			g.out.Linef("Unpaused schedule %s.", s.Name)
		}
	}
	return err
}

func (g scheduleCommands) setCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "set NAME",
		Short: "Change when a schedule runs, where to, and what it keeps",
		Long: `Change when a schedule runs, its --storage-location, and what it keeps. What is not given stays, and 0 ends a rule.
The operator deletes what new --keep rules no longer want, so try them with schedule retention first.
A new --ttl is for backups made from now on.`,
		Example:           "  cofferdam schedule set nightly --keep-daily 14 --keep-hourly 0",
		Args:              takes(1, 1),
		ValidArgsFunction: completeNames(g.app, g.services.listSchedules),
	}
	var given v1alpha1.ScheduleSpec
	addTimetableFlags(cmd.Flags(), &given)
	addTTLFlag(cmd.Flags(), &given.Template)
	addRetentionFlags(cmd.Flags(), &given.Retention)
	cmd.RunE = func(cmd *cobra.Command, names []string) error {
		if err := g.settings.refuse("change the location's with cofferdam backup-location set, or edit the Schedule", "cache-limit", "cache-max-age"); err != nil {
			return err
		}
		if given.Schedule+given.TimeZone+g.settings.location == "" && given.Template.TTL == nil && !g.applyRetention(new(v1alpha1.Retention), given.Retention) {
			return badinput.Errorf("nothing to change%s", seeHelp(cmd))
		}
		if err := g.settings.overrides().Refuse(); err != nil {
			return err
		}
		return g.changeSchedules(cmd.Context(), service.Choice{Names: names}, "Changed", func(spec *v1alpha1.ScheduleSpec) {
			spec.Schedule, spec.TimeZone = cmp.Or(given.Schedule, spec.Schedule), cmp.Or(given.TimeZone, spec.TimeZone)
			spec.Template.TTL = cmp.Or(given.Template.TTL, spec.Template.TTL)
			spec.Template.StorageLocation = cmp.Or(g.settings.location, spec.Template.StorageLocation)
			g.applyRetention(&spec.Retention, given.Retention)
		})
	}
	return cmd
}

func (g scheduleCommands) changeSchedules(ctx context.Context, c service.Choice, done string, change func(*v1alpha1.ScheduleSpec)) error {
	op, err := g.services.onlyOperator(ctx)
	if err != nil {
		return err
	}
	schedules, err := op.ListSchedules(ctx, c)
	if err != nil {
		return err
	}
	if len(schedules) == 0 {
		g.meter.Noticef("No schedules found.")
	}
	for _, s := range schedules {
		spec := s.Spec.DeepCopy()
		change(spec)
		verdicts, err := op.ChangeSchedule(ctx, s, *spec)
		if err != nil {
			return err
		}
		g.noticeDeletions(verdicts)
		g.out.Linef("%s schedule %s.", done, s.Name)
	}
	return nil
}
