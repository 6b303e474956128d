package driver

import (
	"cmp"
	"context"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"cofferdam.dev/cofferdam/internal/localvolume/disk"
)

// ControllerGetCapabilities lists the Controller calls that the driver has.
func (d *Driver) ControllerGetCapabilities(context.Context, *csi.ControllerGetCapabilitiesRequest) (*csi.ControllerGetCapabilitiesResponse, error) {
	response := &csi.ControllerGetCapabilitiesResponse{}
	for _, rpc := range []csi.ControllerServiceCapability_RPC_Type{
		csi.ControllerServiceCapability_RPC_CREATE_DELETE_VOLUME,
		csi.ControllerServiceCapability_RPC_LIST_VOLUMES,
		csi.ControllerServiceCapability_RPC_GET_CAPACITY,
		csi.ControllerServiceCapability_RPC_CREATE_DELETE_SNAPSHOT,
		csi.ControllerServiceCapability_RPC_LIST_SNAPSHOTS,
		csi.ControllerServiceCapability_RPC_CLONE_VOLUME,
		csi.ControllerServiceCapability_RPC_EXPAND_VOLUME,
		csi.ControllerServiceCapability_RPC_SINGLE_NODE_MULTI_WRITER,
	} {
		response.Capabilities = append(response.Capabilities, &csi.ControllerServiceCapability{
			Type: &csi.ControllerServiceCapability_Rpc{Rpc: &csi.ControllerServiceCapability_RPC{Type: rpc}},
		})
	}
	return response, nil
}

// CreateVolume makes a volume on this node. ResourceExhausted means that another node should
// be tried, and NotFound that the source is not here.
func (d *Driver) CreateVolume(ctx context.Context, request *csi.CreateVolumeRequest) (*csi.CreateVolumeResponse, error) {
	mode, modeErr := modeOf(request.GetVolumeCapabilities()...)
	content := request.GetVolumeContentSource()
	source := disk.Source{Snapshot: content.GetSnapshot().GetSnapshotId(), Volume: content.GetVolume().GetVolumeId()}
	if err := cmp.Or(required("name", request.GetName()), modeErr, checkParameters(request.GetParameters())); err != nil {
		return nil, err
	}
	switch allowed := request.GetAccessibilityRequirements().GetRequisite(); {
	case content != nil && source == disk.Source{}:
		return nil, invalid("the content source names no snapshot or volume")
	case len(request.GetMutableParameters()) > 0:
		return nil, invalid("this driver has no volume attributes: remove the claim's VolumeAttributesClass")
	case len(allowed) > 0 && !slices.ContainsFunc(allowed, d.within):
		return nil, status.Errorf(codes.ResourceExhausted, "node %s is not in the requested topology", d.options.NodeName)
	}
	volume, err := d.pool.CreateVolume(ctx, disk.VolumeSpec{
		Name: request.GetName(), Mode: mode, Size: sizeRange(request.GetCapacityRange()), Source: source,
	})
	if err != nil {
		return nil, asStatus(err)
	}
	return &csi.CreateVolumeResponse{Volume: d.describe(volume)}, nil
}

func (d *Driver) describe(volume disk.Volume) *csi.Volume {
	described := &csi.Volume{VolumeId: volume.ID, CapacityBytes: volume.Size, AccessibleTopology: []*csi.Topology{d.topology()}}
	switch {
	case volume.Source.Snapshot != "":
		described.ContentSource = &csi.VolumeContentSource{Type: &csi.VolumeContentSource_Snapshot{
			Snapshot: &csi.VolumeContentSource_SnapshotSource{SnapshotId: volume.Source.Snapshot},
		}}
	case volume.Source.Volume != "":
		described.ContentSource = &csi.VolumeContentSource{Type: &csi.VolumeContentSource_Volume{
			Volume: &csi.VolumeContentSource_VolumeSource{VolumeId: volume.Source.Volume},
		}}
	}
	return described
}

// DeleteVolume deletes a volume, or fails with FailedPrecondition while it is in use.
func (d *Driver) DeleteVolume(ctx context.Context, request *csi.DeleteVolumeRequest) (*csi.DeleteVolumeResponse, error) {
	if err := required("volume ID", request.GetVolumeId()); err != nil {
		return nil, err
	}
	return &csi.DeleteVolumeResponse{}, asStatus(d.pool.DeleteVolume(ctx, request.GetVolumeId()))
}

// ValidateVolumeCapabilities confirms the capabilities if the volume has them all.
func (d *Driver) ValidateVolumeCapabilities(_ context.Context, request *csi.ValidateVolumeCapabilitiesRequest) (*csi.ValidateVolumeCapabilitiesResponse, error) {
	capabilities := request.GetVolumeCapabilities()
	if request.GetVolumeId() == "" || len(capabilities) == 0 {
		return nil, invalid("a volume ID and capabilities are needed")
	}
	if _, err := d.pool.Volume(request.GetVolumeId()); err != nil {
		return nil, asStatus(err)
	}
	if err := cmp.Or(d.checkUse(request.GetVolumeId(), capabilities...), checkParameters(request.GetParameters())); err != nil {
		return &csi.ValidateVolumeCapabilitiesResponse{Message: status.Convert(err).Message()}, nil
	}
	return &csi.ValidateVolumeCapabilitiesResponse{Confirmed: &csi.ValidateVolumeCapabilitiesResponse_Confirmed{
		VolumeContext: request.GetVolumeContext(), VolumeCapabilities: capabilities, Parameters: request.GetParameters(),
	}}, nil
}

// checkUse checks that a volume exists and has the capabilities.
func (d *Driver) checkUse(id string, capabilities ...*csi.VolumeCapability) error {
	mode, err := modeOf(capabilities...)
	if err != nil {
		return err
	}
	volume, err := d.pool.Volume(id)
	if err == nil && volume.Mode != mode {
		return status.Errorf(codes.FailedPrecondition, "volume %q was made as %s and cannot be used as %s", id, volume.Mode, mode)
	}
	return asStatus(err)
}

// ListVolumes lists this node's volumes.
func (d *Driver) ListVolumes(_ context.Context, request *csi.ListVolumesRequest) (*csi.ListVolumesResponse, error) {
	volumes, err := d.pool.Volumes()
	if err != nil {
		return nil, asStatus(err)
	}
	volumes, next, err := page(volumes, func(v disk.Volume) string { return v.ID }, request.GetStartingToken(), request.GetMaxEntries())
	if err != nil {
		return nil, err
	}
	response := &csi.ListVolumesResponse{NextToken: next}
	for _, volume := range volumes {
		response.Entries = append(response.Entries, &csi.ListVolumesResponse_Entry{Volume: d.describe(volume)})
	}
	return response, nil
}

// GetCapacity returns the size of the largest volume that this node can still promise.
func (d *Driver) GetCapacity(_ context.Context, request *csi.GetCapacityRequest) (*csi.GetCapacityResponse, error) {
	if !d.within(request.GetAccessibleTopology()) {
		return &csi.GetCapacityResponse{}, nil
	}
	available, err := d.pool.Available()
	if err != nil {
		return nil, asStatus(err)
	}
	// Sizes are rounded up to whole MiB, so a remainder could not be used.
	return &csi.GetCapacityResponse{AvailableCapacity: available >> 20 << 20}, nil
}

// ControllerExpandVolume takes the room for a larger volume. NodeExpandVolume hands it to pods.
func (d *Driver) ControllerExpandVolume(ctx context.Context, request *csi.ControllerExpandVolumeRequest) (*csi.ControllerExpandVolumeResponse, error) {
	if request.GetVolumeId() == "" || request.GetCapacityRange() == nil {
		return nil, invalid("a volume ID and a capacity range are needed")
	}
	size, err := d.pool.Expand(ctx, request.GetVolumeId(), sizeRange(request.GetCapacityRange()))
	if err != nil {
		return nil, asStatus(err)
	}
	return &csi.ControllerExpandVolumeResponse{CapacityBytes: size, NodeExpansionRequired: true}, nil
}
