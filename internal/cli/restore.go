package cli

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/cli/flagvalue"
	"cofferdam.dev/cofferdam/internal/cli/render"
	"cofferdam.dev/cofferdam/internal/engine/restore"
	"cofferdam.dev/cofferdam/internal/service"
)

// restoreCommands are `cofferdam restore`.
type restoreCommands struct{ *app }

func (g restoreCommands) command() *cobra.Command {
	return group(&cobra.Command{
		Use:     "restore",
		Aliases: []string{"restores"},
		Short:   "Restore backups, and inspect restores",
		Example: `  cofferdam restore create --from-backup shop
  cofferdam restore get`,
	}, g.createCommand(), g.getCommand(), g.describeCommand(), g.logsCommand(),
		g.deleteCommand(), cancelCommand(g.app, v1alpha1.RestoreKind, g.services.listRestores, service.Service.CancelRestores))
}

// restoreFlags holds a Restore, and the flags that do not parse straight into it.
type restoreFlags struct {
	*createFlags

	restore                        v1alpha1.Restore
	policies, modifiers, operators *documentFlags
	status                         v1alpha1.StatusSelection
	scope                          v1alpha1.InPlace
	inPlace, allSchedules          bool
	dryRun, details                bool
}

func (g restoreCommands) createCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "create [NAME] (--from-backup BACKUP | --from-schedule SCHEDULE | --all-schedules)",
		Short: "Restore a backup into the cluster",
		Long: `Restore a backup into the cluster. Objects and claims that exist are left alone unless a flag says otherwise.
Filters use the names in the backup, before any mapping. Run an interrupted restore again to resume it.`,
		Example: `  cofferdam restore create --from-backup shop
  cofferdam restore create --from-schedule nightly --wait
  cofferdam restore create --from-backup shop --existing-resource-policy update --dry-run
  cofferdam restore create --from-backup shop --namespace-mappings shop:shop-copy --storage-class-mappings gp2:gp3
  cofferdam restore create --from-backup shop --in-place --volume shop/data --path uploads/logo.png
  cofferdam restore create --replace-lost --volume shop/data`,
		Args: takes(0, 1),
	}
	f := &restoreFlags{}
	allowVeleroRepo(cmd)
	f.add(cmd)
	g.settings.addTransferFlags(cmd.Flags(), downloadWorkers)
	g.settings.addMoverFlags(cmd.Flags())
	g.completeNameFlags(cmd)

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		r := &f.restore
		r.TypeMeta, r.Spec.DataPath, r.Spec.StorageLocation = typeMeta(v1alpha1.RestoreKind), g.settings.dataPath, g.settings.location
		if len(args) > 0 {
			r.Name = args[0]
		}
		if f.allSchedules {
			return g.restoreSchedules(cmd.Context(), f)
		}
		if err := f.complete(); err != nil {
			return err
		}
		if f.dryRun {
			return g.previewRestore(cmd.Context(), f)
		}
		if *f.format == "" {
			return g.createRestore(cmd.Context(), f)
		}
		if g.settings.veleroRepo != "" {
			return badinput.Errorf("a Restore object cannot name --velero-repo: add --dry-run to see the plan, or first run cofferdam migrate backups")
		}
		r.Name = cmp.Or(r.Name, service.RestoreName(r.Spec, time.Now()))
		return printNew(g.app, restoreListing(), r, f.createFlags)
	}
	return cmd
}

func (f *restoreFlags) add(cmd *cobra.Command) {
	flags, spec := cmd.Flags(), &f.restore.Spec
	flags.Var(flagvalue.Word("BACKUP", &spec.BackupName), "from-backup", "the backup to restore")
	flags.Var(flagvalue.Word("SCHEDULE", &spec.ScheduleName), "from-schedule", "restore this schedule's newest Completed backup")
	flags.BoolVar(&f.allSchedules, "all-schedules", false, "restore the newest Completed backup of each of the operator's schedules, as after install --recover")
	flags.BoolVar(&spec.AllowPartiallyFailed, "allow-partially-failed", false, "with --from-schedule or --all-schedules, take a newer PartiallyFailed backup too")
	f.createFlags = addRunFlags(cmd, &f.restore.ObjectMeta)
	flags.BoolVar(&f.dryRun, "dry-run", false, "show what would be created, changed, left and refused, and write nothing")
	flags.BoolVar(&f.details, "details", false, "list every object's outcome")
	flags.Var(flagvalue.Enum("POLICY", &spec.ExistingResourcePolicy, v1alpha1.ExistingResourceNone, v1alpha1.ExistingResourceUpdate),
		"existing-resource-policy", "for an object that exists and differs: none leaves it, update replaces it")
	flags.BoolVar(&spec.SkipVolumeData, "skip-volume-data", false, "create claims without filling them")
	addOptionalSwitch(flags, &spec.RestorePVs, "restore-volumes", "with =false, restore no data from snapshots; live copies are still restored")
	addOptionalSwitch(flags, &spec.LoadDumps, "load-dumps", "load every dump, REPLACING what its database holds; with =false, none, not even of a Dumped volume")
	addFileOwnersFlag(flags, &spec.FileOwners)
	flags.BoolVar(&spec.ReattachVolumes, "reattach-volumes", false, "bind claims to the disks that they had, instead of new ones")
	flags.BoolVar(&f.inPlace, "in-place", false, "overwrite the data of existing claims, stopping their workloads meanwhile; restores no objects")
	flags.BoolVar(&f.scope.ReplaceLost, "replace-lost", false, "replace node-local claims whose node is gone, and fill them from their last backup")
	flags.Var(flagvalue.List("NS/CLAIM", &f.scope.Volumes), "volume", "with --in-place or --replace-lost, only these claims")
	flags.Var(flagvalue.Paths(&f.scope.Paths), "path", "with --in-place, only this file or directory; repeat it for more")
	flags.Var(flagvalue.Count(&spec.MaxConcurrency), "max-concurrency", "the most requests in flight to the API server")
	moveToSection(flags, sectionVolumes, "skip-volume-data", "restore-volumes", "load-dumps", "reattach-volumes")
	moveToSection(flags, sectionInPlace, "in-place", "replace-lost", "volume", "path")
	moveToSection(flags, sectionTransfer, "max-concurrency")
	addRestoreHookFlags(flags, spec)
	addFixedSwitch(flags, "write-sparse-files", true, "holes always come back as holes, so leave it out")

	addSelectionFlags(flags, &spec.Selection)
	f.policies = addPolicyFlags(flags)
	f.modifiers = addDocumentFlags(flags, sectionChanges, "resource-modifier", "a file of patches to apply to objects")
	f.operators = addDocumentFlags(flags, sectionChanges, "operator-rules", "a file of rules for operators: what to skip, and what pauses them")
	inSection(flags, sectionChanges, func(s *pflag.FlagSet) {
		s.Var(flagvalue.Mapping(&spec.NamespaceMapping, ":="), "namespace-mappings", "restore into other namespaces")
		s.Var(flagvalue.Mapping(&spec.StorageClassMapping, ":="), "storage-class-mappings", "use other StorageClasses")
		s.Var(flagvalue.Mapping(&spec.ImageMapping, "="), "image-mappings", "replace prefixes of container images")
		addOptionalSwitch(s, &spec.PreserveNodePorts, "preserve-nodeports", "keep the node ports that the cluster chose, too")
		s.Var(flagvalue.List("NAMES", &f.status.IncludedResources), "status-include-resources", "restore the status of these resources; custom resources, if unset")
		s.Var(flagvalue.List("NAMES", &f.status.ExcludedResources), "status-exclude-resources", "do not restore the status of these")
	})
}

func addFileOwnersFlag(flags *pflag.FlagSet, owners *v1alpha1.FileOwners) {
	flags.Var(flagvalue.Enum("OWNERS", owners, v1alpha1.FileOwnersKeep, v1alpha1.FileOwnersTarget), "file-owners",
		"if a volume imposes owners or modes: keep stops where the workload would lose access, target goes on")
	moveToSection(flags, sectionVolumes, "file-owners")
}

// complete finishes the Restore and checks it.
func (f *restoreFlags) complete() (err error) {
	spec := &f.restore.Spec
	if spec.AllowPartiallyFailed && spec.ScheduleName == "" {
		return badinput.Errorf("--allow-partially-failed needs --from-schedule; --from-backup takes the backup that it names, whatever its phase")
	}
	if err := f.check(f.restore.ObjectMeta); err != nil {
		return err
	}
	if f.inPlace || f.scope.ReplaceLost {
		spec.InPlace = &f.scope
	} else if len(f.scope.Volumes)+len(f.scope.Paths) > 0 {
		return badinput.Errorf("--volume and --path need --in-place; to copy files to this machine, use cofferdam backup extract")
	}
	if len(f.status.IncludedResources)+len(f.status.ExcludedResources) > 0 {
		spec.RestoreStatus = &f.status
	}
	if spec.ResourcePolicy, err = f.policies.read(checkRestorePolicy); err != nil {
		return err
	}
	if spec.ResourceModifier, err = f.modifiers.read(checkModifiers); err != nil {
		return err
	}
	if spec.OperatorRules, err = f.operators.read(checkOperatorRules); err != nil {
		return err
	}
	return restore.Validate(&f.restore)
}

func (g restoreCommands) createRestore(ctx context.Context, f *restoreFlags) error {
	chosen, err := g.services.forWriting(ctx)
	if err != nil {
		return err
	}
	result, err := chosen.CreateRestore(ctx, &f.restore, service.RunOptions{Wait: f.wait, NeedsReport: f.details})
	return g.finishRestore(f, result, err)
}

func (g restoreCommands) finishRestore(f *restoreFlags, result service.Result, err error) error {
	switch g.meter.Stop(); {
	case err == nil:
		return g.finishRun(v1alpha1.RestoreKind, result, f.details)
	case errors.Is(err, service.ErrNotAwaited):
		return badinput.Errorf("--details needs --wait, or use cofferdam restore describe --details afterwards")
	case result.Report != nil && len(result.Report.Objects)+len(result.Report.Volumes) > 0:
		// A run that stopped part of the way has changed the cluster, and must say how.
		g.printResult(v1alpha1.RestoreKind, result, f.details)
	}
	return err
}

func (g restoreCommands) previewRestore(ctx context.Context, f *restoreFlags) error {
	chosen, err := g.services.forWriting(ctx) // It must choose as the real run would.
	if err != nil {
		return err
	}
	report, err := chosen.PreviewRestore(ctx, &f.restore)
	g.meter.Stop()
	if err != nil {
		return err
	}
	r := &f.restore
	if !f.format.Structured() {
		g.printPreview(r, report, f.details)
	} else if err := g.out.Document(*f.format, restoreDescription{r, listed(report)}); err != nil {
		return err
	}
	return phaseError(r.Status.RunStatus)
}

func (g restoreCommands) printPreview(r *v1alpha1.Restore, report *v1alpha1.Report, details bool) {
	g.out.Linef("Dry run of restoring %s. Nothing was written.", cmp.Or(r.Status.BackupName, r.Spec.BackupName))
	g.out.Summary(render.Summary{Status: r.Status.RunStatus, Report: report, DryRun: true, Details: details})
}
