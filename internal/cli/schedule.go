package cli

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/cli/flagvalue"
	"cofferdam.dev/cofferdam/internal/cli/render"
	"cofferdam.dev/cofferdam/internal/engine/catalog"
	"cofferdam.dev/cofferdam/internal/engine/run"
	"cofferdam.dev/cofferdam/internal/engine/schedule"
	"cofferdam.dev/cofferdam/internal/service"
	"cofferdam.dev/cofferdam/internal/service/operator"
)

// scheduleCommands are `cofferdam schedule`.
type scheduleCommands struct{ *app }

func (g scheduleCommands) command() *cobra.Command {
	return group(&cobra.Command{
		Use:     "schedule",
		Aliases: []string{"schedules"},
		Short:   "Have the operator make backups at set times, and let old ones go",
		Example: `  cofferdam schedule create nightly --schedule '30 2 * * *' --keep-daily 7 --keep-weekly 4
  cofferdam schedule get`,
	}, g.createCommand(), getCommand(g.app, scheduleListing(), "List schedules", g.services.listSchedules),
		describeCommand(g.app, "schedule", "Show a schedule and what it has done", g.services.listSchedules, g.describeSchedules),
		g.setCommand(), g.pauseCommand(true), g.pauseCommand(false), g.retentionCommand(), g.deleteCommand())
}

func scheduleListing() listing[*v1alpha1.Schedule] {
	return listing[*v1alpha1.Schedule]{
		kind: v1alpha1.ScheduleKind, command: "schedule",
		columns: []string{"NAME", "STATUS", "SCHEDULE", "KEEPS", "PAUSED", "LAST GOOD", "NEXT", "LAST RUN"},
		row: func(s *v1alpha1.Schedule) []string {
			return []string{
				s.Name, schedulePhase(s), timetableOf(s.Spec), keepsOf(s.Spec), strconv.FormatBool(s.Spec.Paused),
				timeOr(s.Status.LastSuccessfulBackup, "-"), timeOr(s.Status.NextBackup, "-"),
				string(cmp.Or(s.Status.LastRun, &v1alpha1.LastRun{Phase: "-"}).Phase),
			}
		},
	}
}

func schedulePhase(s *v1alpha1.Schedule) string {
	if catalog.IsRecovering(s) && s.Status.Phase != v1alpha1.SchedulePhaseFailedValidation {
		return "Recovering"
	}
	return string(cmp.Or(s.Status.Phase, v1alpha1.SchedulePhaseNew))
}

func timetableOf(spec v1alpha1.ScheduleSpec) string {
	return strings.TrimSpace(spec.Schedule + " " + spec.TimeZone)
}

const keepsEverything = "everything"

// keepsOf sums up a schedule's retention.
func keepsOf(spec v1alpha1.ScheduleSpec) string {
	var rules []string
	for _, rule := range retentionRules(&spec.Retention) {
		if *rule.count > 0 {
			rules = append(rules, fmt.Sprintf("%s=%d", rule.name, *rule.count))
		}
	}
	if ttl := spec.Template.TTL; ttl != nil && ttl.Duration > 0 {
		rules = append(rules, "ttl="+ttl.Duration.String())
	}
	return cmp.Or(strings.Join(rules, ","), keepsEverything)
}

func addTimetableFlags(flags *pflag.FlagSet, spec *v1alpha1.ScheduleSpec) {
	flags.Var(flagvalue.Word("CRON", &spec.Schedule), "schedule", "five cron fields, or @hourly, @daily, @weekly, @monthly or '@every 6h'")
	flags.Var(flagvalue.Word("ZONE", &spec.TimeZone), "time-zone", "for the schedule and the retention, as in Europe/Berlin; UTC if unset")
}

func addSkipFlag(flags *pflag.FlagSet, target **bool) {
	addOptionalSwitch(flags, target, "skip-immediately", "pass over a backup that is already due when the schedule starts or is unpaused")
}

func (g scheduleCommands) createCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "create NAME --schedule CRON",
		Short: "Make a schedule",
		Long: `Make a schedule. It takes the options of backup create, and passes its labels and annotations on.
A backup stays while its --ttl lasts or any --keep rule wants it, and the newest Completed one always does.`,
		Example: `  cofferdam schedule create nightly --schedule '30 2 * * *' --time-zone Europe/Berlin --keep-daily 7 --keep-monthly 12
  cofferdam schedule create shop --schedule '@every 6h' --include-namespaces shop --ttl 30d`,
		Args: takes(1, 1),
	}
	s, flags := &v1alpha1.Schedule{TypeMeta: typeMeta(v1alpha1.ScheduleKind)}, cmd.Flags()
	addTimetableFlags(flags, &s.Spec)
	flags.BoolVar(&s.Spec.Paused, "paused", false, "make no backups until schedule unpause")
	addSkipFlag(flags, &s.Spec.SkipImmediately)
	addOptionalSwitch(flags, &s.Spec.UseOwnerReferencesInBackup, "use-owner-references-in-backup", "let the Backup objects go with the schedule; their data stays")
	create := addCreateFlags(cmd, &s.ObjectMeta)
	addRetentionFlags(flags, &s.Spec.Retention)
	options := g.settings.addBackupFlags(flags, &s.Spec.Template)

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if s.Name = args[0]; s.Spec.Schedule == "" {
			return badinput.Errorf("say when with --schedule, as in --schedule '30 2 * * *'")
		}
		err := cmp.Or(run.CheckName(v1alpha1.ScheduleKind, s.Name), create.check(s.ObjectMeta), g.settings.overrides().Refuse(), options.complete(g.settings))
		if err := cmp.Or(err, schedule.Validate(s.Spec)); err != nil {
			return err
		}
		if *create.format != "" {
			return printNew(g.app, scheduleListing(), s, create)
		}
		return g.createSchedule(cmd.Context(), s)
	}
	return cmd
}

func (g scheduleCommands) createSchedule(ctx context.Context, s *v1alpha1.Schedule) error {
	schedules, err := g.services.onlyOperator(ctx)
	if err != nil {
		return err
	}
	verdicts, err := schedules.CreateSchedule(ctx, s)
	if err != nil {
		return err
	}
	timetable, err := schedule.Parse(s.Spec.Schedule, s.Spec.TimeZone)
	switch {
	case err != nil:
		return err
	case s.Spec.Paused:
		g.out.Linef("Schedule %s created, and paused.", s.Name)
	default:
		g.out.Linef("Schedule %s created. Its first backup is due at %s.", s.Name, render.Time(timetable.Next(s.CreationTimestamp.Time)))
	}
	g.noticeDeletions(verdicts)
	if keepsOf(s.Spec) == keepsEverything {
		g.meter.Noticef("Its backups never expire: to change that, use cofferdam schedule set with --ttl or a --keep rule.")
	}
	return nil
}

func (g scheduleCommands) describeSchedules(ctx context.Context, names []string, o describeOptions) error {
	op, err := g.services.onlyOperator(ctx)
	if err != nil {
		return err
	}
	evidence := service.FromObjects // They are enough for a count.
	if o.whole() {
		evidence = service.FromRecords
	}
	return g.describeEach(len(names), func(i int) error {
		s, err := op.Schedule(ctx, names[i])
		if err != nil {
			return err
		}
		verdicts, err := op.Retention(ctx, s, evidence)
		if err != nil {
			return err
		}
		if o.format.Structured() {
			return g.out.Document(o.format, scheduleDescription{s, verdictsOf(verdicts)})
		}
		rows := scheduleRows(s, len(verdicts))
		switch location, err := op.Location(ctx, s.Spec.Template.StorageLocation); {
		case op.IsTenant():
		case err != nil:
			rows = append(rows, []string{"Location:", err.Error()})
		case troubleOf(location) != "":
			rows = append(rows, []string{"Location:", location.Name + ": " + troubleOf(location)})
		}
		if err := printHeading(g.out, rows, s.Spec.Template); err != nil || !o.details {
			return err
		}
		g.printVerdicts(verdictsOf(verdicts))
		return nil
	})
}

type scheduleDescription struct {
	Schedule *v1alpha1.Schedule `json:"schedule"`
	Backups  []verdict          `json:"backups"`
}

func scheduleRows(s *v1alpha1.Schedule, backups int) [][]string {
	status := s.Status
	return append(metaRows(s.ObjectMeta),
		[]string{"Phase:", schedulePhase(s)},
		[]string{"Reason:", strings.Join(status.ValidationErrors, "; ")},
		[]string{"Schedule:", timetableOf(s.Spec)},
		[]string{"Paused:", strconv.FormatBool(s.Spec.Paused)},
		[]string{"Keeps:", keepsOf(s.Spec)},
		[]string{"Backups:", render.Number(backups)},
		[]string{"Last due:", strings.TrimSpace(timeOr(status.LastBackup, "never") + " " + status.LastBackupName)},
		[]string{"Last run:", lastRunOf(status.LastRun)},
		[]string{"Last good backup:", timeOr(status.LastSuccessfulBackup, "never")},
		[]string{"Last skipped:", timeOr(status.LastSkipped, "")},
		[]string{"Next backup:", timeOr(status.NextBackup, "")})
}

func lastRunOf(run *v1alpha1.LastRun) string {
	if run == nil {
		return ""
	}
	return strings.TrimSuffix(fmt.Sprintf("%s %s: %s", run.Name, run.Phase, run.Message), ": ")
}

func (g scheduleCommands) deleteCommand() *cobra.Command {
	cmd, _ := newDeleteCommand(g.app, "schedule", "Delete schedules; their backups stay until their TTL ends",
		g.services.listSchedules, g.services.onlyOperator, (*operator.Service).PlanScheduleDeletion)
	return cmd
}
