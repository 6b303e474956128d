package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/cli/flagvalue"
	"cofferdam.dev/cofferdam/internal/cli/render"
	"cofferdam.dev/cofferdam/internal/engine/restore/drill"
	"cofferdam.dev/cofferdam/internal/service"
)

// drillFlags are the flags that only --restore gives a meaning.
type drillFlags struct {
	*pflag.FlagSet

	options drill.Options
	details bool
}

func (g backupCommands) verifyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "verify NAME",
		Short: "Check that a backup can be restored",
		Long: `Check that the repository has all of a backup's data. With --restore, run a drill as well: restore the backup into
scratch namespaces, compare objects and files with it, and remove those namespaces again. A drill starts no workload,
but runs each database's own check, or the pod's cofferdam.dev/check-command, in the workload's image and with no network.
It reads only what it restores, which the files of an emptyDir never are: --read-data reads them too.`,
		Example: `  cofferdam backup verify shop
  cofferdam backup verify shop --read-data
  cofferdam backup verify shop --restore`,
		Args: takes(1, 1),
	}
	format, percent := addFormatFlag(cmd), addReadDataFlag(cmd)
	restore := cmd.Flags().Bool("restore", false, "also restore it into scratch namespaces, and compare")
	f := g.addDrillFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx := cmd.Context()
		if g.settings.veleroRepo != "" && *percent > 0 {
			return badinput.Errorf("a backup of Velero's can be verified only by a drill: use --restore, without --read-data")
		}
		if *restore {
			return g.drill(ctx, args[0], f, *percent, *format)
		}
		if err := f.refuseAny(); err != nil {
			return err
		}
		if g.settings.veleroRepo != "" {
			return badinput.Errorf("a backup of Velero's can be verified only by a drill: add --restore")
		}
		return g.readBackup(ctx, args[0], func(b service.Backup) error {
			g.warnOfUnchecked(ctx, b.Stored)
			result, err := b.Stored.Verify(ctx, *percent, g.meter)
			return errors.Join(g.printVerification(result, *percent, *format), err)
		})
	}
	return g.readsBackup(cmd)
}

// warnOfUnchecked keeps "No damage" from being read as more than it says.
func (g backupCommands) warnOfUnchecked(ctx context.Context, b service.Contents) {
	if made := b.Recorded(); made.Status.Phase != v1alpha1.PhaseCompleted {
		g.meter.Noticef("Warning: backup %s is %s, and only what it holds is checked; cofferdam backup describe says what it lacks.", made.Name, made.Status.Phase)
	}
	report, _ := b.Report(ctx, false) // Verifying will name any damage to it.
	for _, volume := range listed(report).Volumes {
		if volume.Kept != nil {
			g.meter.Noticef("Warning: volume %s is in a snapshot of the storage system, which only --restore checks.", volume)
		}
	}
}

func (g backupCommands) addDrillFlags(cmd *cobra.Command) *drillFlags {
	f := &drillFlags{FlagSet: pflag.NewFlagSet("drill", pflag.ContinueOnError)}
	f.SortFlags = false
	f.BoolVar(&f.details, "details", false, "with --restore, list every object's outcome")
	f.Var(flagvalue.Mapping(&f.options.StorageClassMapping, ":="), "storage-class-mappings", "with --restore, use other StorageClasses")
	addFileOwnersFlag(f.FlagSet, &f.options.FileOwners)
	addSelectionFlags(f.FlagSet, &f.options.Selection)
	g.settings.addMoverFlags(f.FlagSet)
	cmd.Flags().AddFlagSet(f.FlagSet)
	g.settings.addTransferFlags(cmd.Flags(), downloadWorkers)
	return f
}

func (f *drillFlags) refuseAny() (err error) {
	f.VisitAll(func(flag *pflag.Flag) {
		if flag.Changed {
			err = badinput.Errorf("--%s is for a drill: add --restore", flag.Name)
		}
	})
	return err
}

func (g backupCommands) drill(ctx context.Context, name string, f *drillFlags, percent int, format render.Format) error {
	chosen, err := g.services.forReading(ctx)
	if err != nil {
		return err
	}
	return g.readBackup(ctx, name, func(b service.Backup) error {
		f.options.DataPath = g.settings.dataPath
		result, err := chosen.Drill(ctx, b, f.options)
		if result.Report == nil {
			g.meter.Stop()
			for _, warning := range result.Litter {
				g.meter.Noticef("Warning: %s.", warning)
			}
			return err
		}
		if !result.Passed() {
			err = errors.Join(fmt.Errorf("the drill failed: backup %s does not come back whole in this cluster", result.Backup), err)
		}
		report := drillReport{Result: result, outcomes: listed(result.Report)}
		if g.settings.veleroRepo == "" {
			verified, verifyErr := b.Stored.Verify(ctx, percent, g.meter)
			report.Verification, err = explainVerification(verified), errors.Join(err, verifyErr)
		}
		g.meter.Stop()
		return errors.Join(err, g.printDrill(report, f.details, percent, format))
	})
}

type drillReport struct {
	drill.Result
	outcomes

	// Verification is the check of the repository. A backup of Velero's has none.
	Verification *verifyReport `json:"verification,omitempty"`
}

func (g backupCommands) printDrill(report drillReport, details bool, percent int, format render.Format) error {
	if format.Structured() {
		return g.out.Document(format, report)
	}
	verdict := "failed"
	if report.Passed() {
		verdict = "passed"
	}
	g.out.Linef("Drill of %s: %s", report.Backup, verdict)
	g.out.Summary(render.Summary{Status: report.Status, Report: report.Report, Details: details, DetailsCommand: "--details"})
	if report.Verification != nil {
		g.out.Linef("In the repository:")
		g.printVerifyReport(*report.Verification, percent)
	}
	return nil
}
