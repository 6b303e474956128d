// Package driver is the CSI driver for node-local volumes. One runs on each node, serves only
// that node's volumes, and registers with the kubelet by itself. Its errors are gRPC statuses.
package driver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"sync/atomic"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"cofferdam.dev/cofferdam/internal/localvolume/disk"
)

const (
	// By default the kubelet evicts pods when under 15% of the disk with its images is free.
	sharedDiskReserve = 15
	// A disk of our own needs room only for its file system's bookkeeping.
	ownDiskReserve = 2
)

var driverName = regexp.MustCompile(`^[a-zA-Z0-9]([a-zA-Z0-9.-]{0,61}[a-zA-Z0-9])?$`)

// Options are the settings of a Driver. All but Version and Log are required.
type Options struct {
	// Name is the CSI driver's name. Drivers with different names can share every directory.
	Name     string
	NodeName string
	// TopologyKey and TopologyValue are the node label that ties a volume to this node.
	TopologyKey   string
	TopologyValue string
	// DataDir holds the volumes, in a subdirectory called Name.
	DataDir string
	// KubeletDir is the kubelet's root directory, at the path that the kubelet knows it by.
	KubeletDir string
	Version    string
	Log        *slog.Logger
}

// Driver implements CSI's Identity, Controller, GroupController, Node and SnapshotMetadata services.
type Driver struct {
	csi.UnimplementedIdentityServer
	csi.UnimplementedControllerServer
	csi.UnimplementedGroupControllerServer
	csi.UnimplementedNodeServer
	csi.UnimplementedSnapshotMetadataServer

	options    Options
	pool       *disk.Pool
	registered atomic.Bool
	// again asks Serve to offer the driver to the kubelet anew.
	again chan struct{}
}

// New opens the driver's data directory. The Controller methods work from then on, with or without Serve.
func New(options Options) (*Driver, error) {
	switch {
	case !driverName.MatchString(options.Name):
		return nil, fmt.Errorf("%q is not a driver name: use up to 63 letters, digits, dots and dashes", options.Name)
	case options.NodeName == "" || options.TopologyKey == "" || options.TopologyValue == "":
		return nil, errors.New("the driver needs its node's name and topology label")
	case !filepath.IsAbs(options.DataDir) || !filepath.IsAbs(options.KubeletDir):
		return nil, fmt.Errorf("the data directory %q and the kubelet's %q must be absolute paths", options.DataDir, options.KubeletDir)
	}
	options.Version = cmp.Or(options.Version, "unknown")
	options.Log = cmp.Or(options.Log, slog.Default())
	settings := disk.Options{Dir: filepath.Join(options.DataDir, options.Name), ReservePercent: ownDiskReserve}
	if err := os.MkdirAll(settings.Dir, 0o700); err != nil {
		return nil, fmt.Errorf("make the data directory: %w", err)
	}
	if disk.SameFilesystem(settings.Dir, options.KubeletDir) {
		settings.ReservePercent = sharedDiskReserve
	}
	pool, err := disk.Open(settings)
	if err != nil {
		return nil, err
	}
	options.Log.Info("Opened the data directory", "dir", settings.Dir, "reflinks", pool.Reflinks(), "reservePercent", settings.ReservePercent)
	return &Driver{options: options, pool: pool, again: make(chan struct{}, 1)}, nil
}

// Close waits until no volume is frozen and releases the data directory. Pods keep their volumes.
func (d *Driver) Close() error { return d.pool.Close() }

// GetPluginInfo names the driver.
func (d *Driver) GetPluginInfo(context.Context, *csi.GetPluginInfoRequest) (*csi.GetPluginInfoResponse, error) {
	return &csi.GetPluginInfoResponse{Name: d.options.Name, VendorVersion: d.options.Version}, nil
}

// GetPluginCapabilities lists the driver's services.
func (d *Driver) GetPluginCapabilities(context.Context, *csi.GetPluginCapabilitiesRequest) (*csi.GetPluginCapabilitiesResponse, error) {
	capabilities := []*csi.PluginCapability{{Type: &csi.PluginCapability_VolumeExpansion_{
		VolumeExpansion: &csi.PluginCapability_VolumeExpansion{Type: csi.PluginCapability_VolumeExpansion_ONLINE},
	}}}
	for _, service := range []csi.PluginCapability_Service_Type{
		csi.PluginCapability_Service_CONTROLLER_SERVICE,
		csi.PluginCapability_Service_GROUP_CONTROLLER_SERVICE,
		csi.PluginCapability_Service_SNAPSHOT_METADATA_SERVICE,
		csi.PluginCapability_Service_VOLUME_ACCESSIBILITY_CONSTRAINTS,
	} {
		capabilities = append(capabilities, &csi.PluginCapability{
			Type: &csi.PluginCapability_Service_{Service: &csi.PluginCapability_Service{Type: service}},
		})
	}
	return &csi.GetPluginCapabilitiesResponse{Capabilities: capabilities}, nil
}

// Probe reports that the driver is ready, as it is from New on.
func (d *Driver) Probe(context.Context, *csi.ProbeRequest) (*csi.ProbeResponse, error) {
	return &csi.ProbeResponse{Ready: wrapperspb.Bool(true)}, nil
}

func (d *Driver) topology() *csi.Topology {
	return &csi.Topology{Segments: map[string]string{d.options.TopologyKey: d.options.TopologyValue}}
}

// within reports whether this node is part of a topology. One that does not name a node holds them all.
func (d *Driver) within(topology *csi.Topology) bool {
	value, named := topology.GetSegments()[d.options.TopologyKey]
	return !named || value == d.options.TopologyValue
}
