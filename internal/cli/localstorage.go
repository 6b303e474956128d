package cli

import (
	"context"
	"log/slog"

	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/cli/flagvalue"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/localvolume"
)

// localStorageCommand holds what the pods of local storage run. No help lists it.
func (g daemonCommands) localStorageCommand() *cobra.Command {
	return group(&cobra.Command{
		Use: "local-storage", Short: "Run a part of node-local storage, inside its pod", Hidden: true,
		Example: "  cofferdam local-storage controller --driver-name local.cofferdam.dev",
	}, g.storageNodeCommand(), g.storageControllerCommand())
}

func (g daemonCommands) storageNodeCommand() *cobra.Command {
	var config localvolume.NodeConfig
	var kubeletDir string
	cmd := &cobra.Command{
		Use: "node", Short: "Run one node's driver and provisioner", Args: takes(0, 0),
		Example: "  cofferdam local-storage node --driver-name local.cofferdam.dev --node a --dir /var/lib/cofferdam --kubelet-dir /var/lib/kubelet",
	}
	flags := cmd.Flags()
	flags.Var(flagvalue.Word("NAME", &config.DriverName), "driver-name", "the driver's name")
	flags.Var(flagvalue.Word("NAME", &config.Node), "node", "this node's name")
	flags.Var(flagvalue.Word("DIR", &config.Directory), "dir", "the directory that holds the driver's folder")
	flags.Var(flagvalue.Word("DIR", &kubeletDir), "kubelet-dir", "the kubelet's directory")
	flags.Var(flagvalue.Word("IP:PORT", &config.MetadataAddress), "metadata-address", "where to answer the controller about snapshots' blocks")
	cmd.RunE = g.daemon([]string{"driver-name", "node", "dir", "kubelet-dir"}, func(ctx context.Context, cluster *kube.Cluster) error {
		config.REST, config.Namespace = cluster.REST, g.settings.env().Namespace
		return localvolume.Serve(ctx, config, kubeletDir, currentVersion().Version)
	})
	return cmd
}

func (g daemonCommands) storageControllerCommand() *cobra.Command {
	var config localvolume.CentralConfig
	cmd := &cobra.Command{
		Use: "controller", Short: "Run the central controller", Args: takes(0, 0),
		Example: "  cofferdam local-storage controller --driver-name local.cofferdam.dev",
	}
	cmd.Flags().Var(flagvalue.Word("NAME", &config.DriverName), "driver-name", "the driver's name")
	cmd.Flags().BoolVar(&config.Snapshots, "snapshots", false, "look after snapshots too")
	cmd.Flags().Var(flagvalue.Word("IP:PORT", &config.MetadataAddress), "metadata-address", "where to serve the SnapshotMetadata API")
	cmd.RunE = g.daemon([]string{"driver-name"}, func(ctx context.Context, cluster *kube.Cluster) error {
		config.REST, config.Namespace = cluster.REST, g.settings.env().Namespace
		config.Version = currentVersion().Version
		return localvolume.RunCentral(ctx, config)
	})
	return cmd
}

// daemon runs a part that logs to stderr until it is told to stop.
func (g daemonCommands) daemon(required []string, run func(context.Context, *kube.Cluster) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, _ []string) error {
		for _, name := range required {
			if !cmd.Flag(name).Changed {
				return badinput.Errorf("--%s is missing; cofferdam install sets this command up", name)
			}
		}
		cluster, err := g.settings.connect()
		if err != nil {
			return err
		}
		log := slog.New(slog.NewTextHandler(g.stderr, nil))
		slog.SetDefault(log)
		klog.SetSlogLogger(log)
		return run(cmd.Context(), cluster)
	}
}
