package cli

import (
	"context"

	"github.com/spf13/cobra"

	"cofferdam.dev/cofferdam/internal/cli/render"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/service"
	"cofferdam.dev/cofferdam/internal/setup/install"
	"cofferdam.dev/cofferdam/internal/setup/uninstall"
)

func (g installCommands) uninstallCommand() *cobra.Command {
	var options uninstall.Options
	var force bool
	cmd := &cobra.Command{
		Use:   "uninstall",
		Short: "Remove the operator or node-local storage, and keep every backup",
		Long: `Cancel the runs, and remove the operator, its credentials and its locations. The backups, the key, the Schedules
and the namespace stay. Local storage is removed only on request, or from a cluster that has never had the operator;
claims, volumes, snapshots and the data on the nodes all stay. To come back, install with the same --cluster-name,
and create any further locations again: this command prints each one that it removes.`,
		Example: `  cofferdam uninstall
  cofferdam uninstall --local-storage --delete-crds --force
  cofferdam uninstall --local-storage-only --local-storage-driver-name fast.example.com`,
		Args: takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error { return g.uninstall(cmd.Context(), options, force) },
	}
	flags := cmd.Flags()
	flags.BoolVar(&options.LocalStorage, "local-storage", false, "remove the node-local driver too")
	flags.BoolVar(&options.LocalStorageOnly, "local-storage-only", false, "remove the node-local driver and nothing else")
	addDriverNameFlag(cmd, &options.DriverName)
	flags.BoolVar(&options.DeleteKey, "delete-key", false, "delete the key's Secret too; without another copy, nothing can be restored")
	flags.BoolVar(&options.DeleteCRDs, "delete-crds", false, "delete the CRDs too, and with them the Schedules")
	flags.BoolVar(&force, "force", false, "ask no question at a terminal")
	addIgnoredSwitch(flags, "wait")
	return cmd
}

func (g installCommands) uninstall(ctx context.Context, options uninstall.Options, force bool) error {
	cluster, err := g.settings.connect()
	if err != nil {
		return err
	}
	options.Namespace, options.Noticef = g.settings.env().Namespace, g.meter.Noticef
	plan, err := uninstall.NewPlan(ctx, cluster, options)
	if err != nil {
		return err
	}
	if plan.Operator {
		if !force && g.attended() {
			if err := g.confirm(ctx, uninstallQuestion(options)); err != nil {
				return err
			}
		}
		if err := g.uninstallOperator(ctx, plan, options.Namespace); err != nil {
			return err
		}
	}
	if plan.Direct {
		if err := plan.RemoveTracking(ctx); err != nil {
			return service.ResumableError{Err: err}
		}
	}
	if plan.LocalStorage {
		return g.uninstallStorage(ctx, cluster, options)
	}
	return nil
}

func uninstallQuestion(options uninstall.Options) string {
	question := "Remove the operator from namespace " + options.Namespace
	if options.DeleteKey {
		question += ", and delete the key, of which this may be the only copy"
	}
	return question + "?"
}

func (g installCommands) uninstallOperator(ctx context.Context, plan *uninstall.Plan, namespace string) error {
	result, err := plan.RemoveOperator(ctx)
	if err != nil {
		return service.ResumableError{Err: err}
	}
	if result.PodsLeft {
		g.meter.Noticef("The operator's pod has not stopped yet; its node may be down.")
	}
	if result.Removed == 0 {
		g.out.Linef("The operator is not installed in namespace %s.", namespace)
	} else {
		g.out.Linef("The operator is uninstalled. No backup was deleted.")
	}
	if result.KeyKept {
		g.out.Linef("The key stays in Secret %s/%s, as it may be the only copy; --delete-key removes it.", namespace, install.KeySecret)
	}
	if result.Schedules > 0 {
		g.out.Linef("Kept for the next installation: %s.", render.Count(result.Schedules, "schedule"))
	}
	if !plan.LocalStorage {
		g.meter.Noticef("Local storage, if you have it, stays; --local-storage-only removes it.")
	}
	return nil
}

func (g installCommands) uninstallStorage(ctx context.Context, cluster *kube.Cluster, options uninstall.Options) error {
	removal, err := install.Uninstall(ctx, cluster, options.Namespace, options.DriverName)
	for _, object := range removal.Removed {
		g.meter.Noticef("%s removed", object)
	}
	if err != nil {
		return service.ResumableError{Err: err}
	}
	if removal.PodsLeft {
		g.meter.Noticef("Some of the driver's pods have not stopped yet; their nodes may be down.")
	}
	if len(removal.Removed) == 0 {
		g.out.Linef("Nothing was installed for this driver.")
	} else {
		g.out.Linef("Local storage is uninstalled. No data was deleted.")
	}
	if removal.Volumes > 0 {
		g.out.Linef("Volumes left in %s on their nodes: %d. Until the driver is installed again, none can be mounted, unmounted or deleted.",
			removal.Directory, removal.Volumes)
	}
	return nil
}
