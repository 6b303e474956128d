package cli

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"cofferdam.dev/cofferdam/internal/cli/flagvalue"
	"cofferdam.dev/cofferdam/internal/install"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/usage"
)

const defaultInstallTimeout = 5 * time.Minute

type installFlags struct {
	storage                   install.LocalStorage
	storageOnly, wait, dryRun bool
	timeout                   time.Duration
}

func (a *app) installCommand() *cobra.Command {
	f := installFlags{timeout: defaultInstallTimeout}
	cmd := &cobra.Command{
		Use:   "install --local-storage-only",
		Short: "Install or upgrade node-local storage",
		Long: `Install the node-local CSI driver and its StorageClass. Backups and restores need nothing installed.
Run it again to upgrade: settings that are not given keep their installed values.`,
		Example: `  cofferdam install --local-storage-only --image registry.example/cofferdam:1 --wait
  cofferdam install --local-storage-only --local-storage-dir /mnt/xfs --snapshotter-image registry.example/csi-snapshotter:8
  cofferdam install --local-storage-only --local-storage-driver-name fast.example.com --local-storage-dir /mnt/nvme --dry-run`,
		Args: takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error { return a.install(cmd.Context(), f) },
	}
	flags, s := cmd.Flags(), &f.storage
	flags.BoolVar(&f.storageOnly, "local-storage-only", false, "install the node-local driver and nothing else")
	flags.Var(flagvalue.Word("DIR", &s.Directory), "local-storage-dir", "where each node keeps its volumes, best on XFS or btrfs; "+install.DefaultDirectory+" if unset")
	addDriverNameFlag(cmd, &s.DriverName)
	flags.Var(flagvalue.Word("REF", &s.SnapshotterImage), "snapshotter-image", "upstream's csi-snapshotter, which snapshots need; "+install.NoSnapshotter+" removes it")
	flags.Var(flagvalue.Word("DIR", &s.KubeletDir), "kubelet-dir", "the kubelet's directory on the nodes, if not "+install.DefaultKubeletDir)
	flags.Var(flagvalue.List("NAMES", &s.PullSecrets), "pull-secrets", "Secrets in Cofferdam's namespace for pulling the images")
	flags.BoolVar(&f.wait, "wait", false, "wait until every node can take claims")
	flags.Var(flagvalue.Duration(func(d time.Duration) { f.timeout = d }), "timeout", "how long --wait waits; 5m if unset")
	flags.BoolVar(&f.dryRun, "dry-run", false, "print the objects as YAML, and install nothing")
	return cmd
}

func addDriverNameFlag(cmd *cobra.Command, name *string) {
	cmd.Flags().Var(flagvalue.Word("NAME", name), "local-storage-driver-name", "tells apart drivers in one cluster; "+install.DefaultDriverName+" if unset")
}

func (a *app) install(ctx context.Context, f installFlags) error {
	if !f.storageOnly {
		return usage.Errorf("only node-local storage can be installed: add --local-storage-only; backups and restores need nothing installed")
	}
	env := a.engineEnv()
	options := install.Options{Namespace: env.Namespace, Image: env.Image, LocalStorage: f.storage}
	if err := options.Validate(); err != nil {
		return err
	}
	cluster, err := kube.Connect(a.settings.kube)
	if err != nil {
		return err
	}
	plan, err := install.NewPlan(ctx, cluster, options)
	if err != nil {
		return err
	}
	if why := plan.SnapshotsOff(); why != "" {
		a.meter.Noticef("Snapshots are off: %s.", why)
	}
	if f.dryRun {
		return plan.WriteYAML(a.out)
	}
	if err := plan.Apply(ctx, func(object string) { a.meter.Noticef("%s applied", object) }); err != nil {
		return resumableError{err}
	}
	state := "installed"
	if f.wait {
		a.meter.Noticef("Waiting for the nodes.")
		if err := plan.Wait(ctx, f.timeout); err != nil {
			return err
		}
		state = "ready"
	}
	a.out.Linef("StorageClass %s is %s. Each node keeps its volumes in %s.", plan.LocalStorage.ClassName(), state, plan.LocalStorage.DataDirectory())
	return nil
}

func (a *app) uninstallCommand() *cobra.Command {
	var driverName string
	cmd := &cobra.Command{
		Use:   "uninstall",
		Short: "Remove node-local storage, and keep its data",
		Long: `Remove the node-local driver and its classes. Backups, claims, volumes, snapshots and the data on the nodes
all stay, and installing again puts them back in service.`,
		Example: `  cofferdam uninstall
  cofferdam uninstall --local-storage-driver-name fast.example.com`,
		Args: takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error { return a.uninstall(cmd.Context(), driverName) },
	}
	addDriverNameFlag(cmd, &driverName)
	addIgnoredSwitch(cmd.Flags(), "force")
	addIgnoredSwitch(cmd.Flags(), "wait")
	return cmd
}

func (a *app) uninstall(ctx context.Context, driverName string) error {
	cluster, err := kube.Connect(a.settings.kube)
	if err != nil {
		return err
	}
	removal, err := install.Uninstall(ctx, cluster, a.engineEnv().Namespace, driverName)
	for _, object := range removal.Removed {
		a.meter.Noticef("%s removed", object)
	}
	if err != nil {
		return resumableError{err}
	}
	if removal.PodsLeft {
		a.meter.Noticef("Some of the driver's pods have not stopped yet; their nodes may be down.")
	}
	if len(removal.Removed) == 0 {
		a.out.Linef("Nothing was installed for this driver.")
	} else {
		a.out.Linef("Local storage is uninstalled. No data was deleted.")
	}
	if removal.Volumes > 0 {
		a.out.Linef("Volumes left in %s on their nodes: %d. Until the driver is installed again, none can be mounted, unmounted or deleted.",
			removal.Directory, removal.Volumes)
	}
	return nil
}
