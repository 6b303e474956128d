package cli

import (
	"cmp"
	"context"
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/cli/flagvalue"
	"cofferdam.dev/cofferdam/internal/cli/render"
	"cofferdam.dev/cofferdam/internal/engine/backup"
	"cofferdam.dev/cofferdam/internal/service"
)

// backupCommands are `cofferdam backup`.
type backupCommands struct{ *app }

func (g backupCommands) command() *cobra.Command {
	return group(&cobra.Command{
		Use:     "backup",
		Aliases: []string{"backups"},
		Short:   "Make, inspect and delete backups",
		Example: `  cofferdam backup create shop --include-namespaces shop
  cofferdam backup get`,
	}, g.createCommand(), g.getCommand(), g.describeCommand(), g.logsCommand(), g.lsCommand(),
		g.extractCommand(), g.deleteCommand(), g.diffCommand(), g.downloadCommand(), g.verifyCommand(),
		cancelCommand(g.app, v1alpha1.BackupKind, g.services.listBackups, service.Service.CancelBackups), g.holdCommand(), g.releaseCommand())
}

func typeMeta(kind string) metav1.TypeMeta {
	return metav1.TypeMeta{APIVersion: v1alpha1.APIVersion, Kind: kind}
}

// backupFlags are the options of a backup, or of the backups of a schedule.
type backupFlags struct {
	spec     *v1alpha1.BackupSpec
	policies *documentFlags
	// contents are the flags that say what is captured and how.
	contents *pflag.FlagSet
}

func (s *settings) addBackupFlags(flags *pflag.FlagSet, spec *v1alpha1.BackupSpec) *backupFlags {
	contents := pflag.NewFlagSet("", pflag.ContinueOnError)
	contents.SortFlags = false
	contents.BoolVar(&spec.SkipVolumeData, "skip-volume-data", false, "capture claims without what they hold")
	addExcludePathFlag(contents, spec)
	addVolumeFlags(contents, spec)
	addBackupHookFlags(contents, spec)
	contents.Var(flagvalue.OrderedResources(&spec.OrderedResources), "ordered-resources",
		"objects to capture first and in order, as in 'pods=shop/a,shop/b;pvc=shop/data'")
	addSelectionFlags(contents, &spec.Selection)
	addScopedFlags(contents, &spec.ScopedResources)
	moveToSection(contents, sectionVolumes, "skip-volume-data")
	moveToSection(contents, sectionHooks, "ordered-resources")
	f := &backupFlags{spec: spec, policies: addPolicyFlags(contents), contents: contents}

	addTTLFlag(flags, spec)
	flags.AddFlagSet(contents)
	addDataMoverFlag(flags)
	s.addTransferFlags(flags, uploadWorkers)
	s.addMoverFlags(flags)
	return f
}

// complete adds what does not parse straight into the spec.
func (f *backupFlags) complete(s *settings) (err error) {
	f.spec.DataPath, f.spec.StorageLocation = s.dataPath, s.location
	f.spec.ResourcePolicy, err = f.policies.read(checkBackupPolicy)
	return err
}

func (g backupCommands) createCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "create NAME",
		Short: "Back up objects and the data of their claims",
		Long: `Back up objects and the data of their claims. With no filter, that is the whole cluster.
With --repo the backup runs here, and its mover Jobs need --image; run an interrupted one again to resume it.
Without, it is handed to the operator.`,
		Example: `  cofferdam backup create shop --include-namespaces shop --wait
  cofferdam backup create teams --include-namespaces 'team-*' --exclude-resources secrets --ttl 30d
  cofferdam backup create --from-schedule nightly
  cofferdam backup create config --skip-volume-data --or-selector 'app=web or app=api' -o yaml`,
		Args: takes(0, 1),
	}
	b := &v1alpha1.Backup{TypeMeta: typeMeta(v1alpha1.BackupKind)}
	create := addRunFlags(cmd, &b.ObjectMeta)
	dryRun := cmd.Flags().Bool("dry-run", false, "show what would be captured and how, and write nothing; needs no NAME")
	var scheduleName string
	cmd.Flags().Var(flagvalue.Word("SCHEDULE", &scheduleName), "from-schedule", "take the options of this schedule, and by default its name and the time")
	options := g.settings.addBackupFlags(cmd.Flags(), &b.Spec)
	g.completeNameFlags(cmd)

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx := cmd.Context()
		switch {
		case len(args) > 0:
			b.Name = args[0]
		case scheduleName != "":
		case *dryRun:
			b.Name = "preview"
		default:
			return badinput.Errorf("the backup's name is missing; usage: %s", cmd.UseLine())
		}
		if err := cmp.Or(create.check(b.ObjectMeta), options.complete(g.settings)); err != nil {
			return err
		}
		if scheduleName != "" {
			if err := g.fillFromSchedule(ctx, b, scheduleName, options.contents); err != nil {
				return err
			}
		}
		switch err := backup.Validate(b); {
		case err != nil:
			return err
		case *dryRun:
			return g.previewBackup(ctx, b, *create.format)
		case *create.format != "":
			return printNew(g.app, backupListing(), b, create)
		default:
			return g.createBackup(ctx, b, create.wait)
		}
	}
	return cmd
}

// fillFromSchedule makes b the backup that a Schedule would make now, with what else the command line gave it.
func (g backupCommands) fillFromSchedule(ctx context.Context, b *v1alpha1.Backup, name string, contents *pflag.FlagSet) (err error) {
	contents.VisitAll(func(flag *pflag.Flag) {
		if flag.Changed {
			err = badinput.Errorf("--from-schedule takes the schedule's options, so it does not go with --%s", flag.Name)
		}
	})
	if err != nil {
		return err
	}
	schedules, err := g.services.operator(ctx)
	if err != nil {
		return fmt.Errorf("--from-schedule: %w", err)
	}
	filled, err := schedules.BackupOfSchedule(ctx, name, b)
	if err != nil {
		return err
	}
	*b, g.settings.dataPath = *filled, filled.Spec.DataPath
	if g.settings.repo != "" {
		b.Spec.StorageLocation, b.OwnerReferences = "", nil
	}
	return nil
}

func (g backupCommands) previewBackup(ctx context.Context, b *v1alpha1.Backup, format render.Format) error {
	chosen, err := g.services.forBackupPreview(ctx)
	if err != nil {
		return err
	}
	report, err := chosen.PreviewBackup(ctx, b)
	g.meter.Stop()
	if err != nil {
		return err
	}
	if !format.Structured() {
		g.out.Linef("Dry run of backup %s. Nothing was written.", b.Name)
		g.out.BackupPlan(b.Status.RunStatus, report)
	} else if err := g.out.Document(format, backupDescription{b, listed(report)}); err != nil {
		return err
	}
	return phaseError(b.Status.RunStatus)
}

func (g backupCommands) createBackup(ctx context.Context, b *v1alpha1.Backup, wait bool) error {
	chosen, err := g.services.forWriting(ctx)
	if err != nil {
		return err
	}
	result, err := chosen.CreateBackup(ctx, b, service.RunOptions{Wait: wait})
	if g.meter.Stop(); err != nil {
		return err
	}
	return g.finishRun(v1alpha1.BackupKind, result, false)
}
