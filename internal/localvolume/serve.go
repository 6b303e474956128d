package localvolume

import (
	"context"
	"errors"

	"golang.org/x/sync/errgroup"

	"cofferdam.dev/cofferdam/internal/data/nodelocal"
	"cofferdam.dev/cofferdam/internal/localvolume/driver"
)

// OpenDriver opens the driver of the node that config describes. The caller must close it.
func OpenDriver(config NodeConfig, kubeletDir, version string) (*driver.Driver, error) {
	return driver.New(driver.Options{
		Name: config.DriverName, NodeName: config.Node, TopologyKey: nodelocal.NodeLabel, TopologyValue: nodelocal.LabelValue(config.Node),
		DataDir: config.Directory, KubeletDir: kubeletDir, Version: version,
	})
}

// Serve runs a node's driver and its provisioner until ctx ends. The driver does not wait for
// the API server, so volumes are mounted after a reboot even while that is down.
func Serve(ctx context.Context, config NodeConfig, kubeletDir, version string) error {
	storage, err := OpenDriver(config, kubeletDir, version)
	if err != nil {
		return err
	}
	config.Storage, config.Metadata, config.Register = storage, storage, storage.RegisterAgain
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return storage.Serve(ctx) })
	group.Go(func() error { return RunNode(ctx, config) })
	return errors.Join(group.Wait(), storage.Close())
}
