package driver

import (
	"cmp"
	"context"
	"errors"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"cofferdam.dev/cofferdam/internal/localvolume/disk"
)

// NodeGetInfo gives the kubelet the label to put on this node.
func (d *Driver) NodeGetInfo(context.Context, *csi.NodeGetInfoRequest) (*csi.NodeGetInfoResponse, error) {
	return &csi.NodeGetInfoResponse{NodeId: d.options.NodeName, AccessibleTopology: d.topology()}, nil
}

// NodeGetCapabilities lists the Node calls that the driver has.
func (d *Driver) NodeGetCapabilities(context.Context, *csi.NodeGetCapabilitiesRequest) (*csi.NodeGetCapabilitiesResponse, error) {
	response := &csi.NodeGetCapabilitiesResponse{}
	for _, rpc := range []csi.NodeServiceCapability_RPC_Type{
		csi.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME,
		csi.NodeServiceCapability_RPC_GET_VOLUME_STATS,
		csi.NodeServiceCapability_RPC_EXPAND_VOLUME,
		csi.NodeServiceCapability_RPC_SINGLE_NODE_MULTI_WRITER,
	} {
		response.Capabilities = append(response.Capabilities, &csi.NodeServiceCapability{
			Type: &csi.NodeServiceCapability_Rpc{Rpc: &csi.NodeServiceCapability_RPC{Type: rpc}},
		})
	}
	return response, nil
}

// NodeStageVolume mounts a volume's file system, once for all its pods.
func (d *Driver) NodeStageVolume(ctx context.Context, request *csi.NodeStageVolumeRequest) (*csi.NodeStageVolumeResponse, error) {
	id, dir, capability := request.GetVolumeId(), request.GetStagingTargetPath(), request.GetVolumeCapability()
	if err := cmp.Or(required("volume ID", id), requiredPath("staging path", dir), d.checkUse(id, capability)); err != nil {
		return nil, err
	}
	return &csi.NodeStageVolumeResponse{}, asStatus(d.pool.Stage(ctx, id, dir, capability.GetMount().GetMountFlags()))
}

// NodeUnstageVolume unmounts a volume and releases its loop devices.
func (d *Driver) NodeUnstageVolume(ctx context.Context, request *csi.NodeUnstageVolumeRequest) (*csi.NodeUnstageVolumeResponse, error) {
	id, dir := request.GetVolumeId(), request.GetStagingTargetPath()
	if err := cmp.Or(required("volume ID", id), requiredPath("staging path", dir)); err != nil {
		return nil, err
	}
	return &csi.NodeUnstageVolumeResponse{}, undone(d.pool.Unstage(ctx, id, dir))
}

// undone counts a missing volume as unmounted. The kubelet would otherwise keep its pod for ever.
func undone(err error) error {
	if errors.Is(err, disk.ErrNotFound) {
		return nil
	}
	return asStatus(err)
}

// NodePublishVolume makes a volume appear in one pod's directory.
func (d *Driver) NodePublishVolume(ctx context.Context, request *csi.NodePublishVolumeRequest) (*csi.NodePublishVolumeResponse, error) {
	id, capability := request.GetVolumeId(), request.GetVolumeCapability()
	access := capability.GetAccessMode().GetMode()
	at := disk.Publication{
		StagedAt: request.GetStagingTargetPath(),
		Target:   request.GetTargetPath(),
		ReadOnly: request.GetReadonly() || access == csi.VolumeCapability_AccessMode_SINGLE_NODE_READER_ONLY,
		Alone:    access == csi.VolumeCapability_AccessMode_SINGLE_NODE_SINGLE_WRITER,
	}
	if err := cmp.Or(required("volume ID", id), requiredPath("target path", at.Target), d.checkUse(id, capability),
		requiredPath("staging path", at.StagedAt)); err != nil {
		return nil, err
	}
	return &csi.NodePublishVolumeResponse{}, asStatus(d.pool.Publish(ctx, id, at))
}

// NodeUnpublishVolume takes a volume out of one pod's directory.
func (d *Driver) NodeUnpublishVolume(ctx context.Context, request *csi.NodeUnpublishVolumeRequest) (*csi.NodeUnpublishVolumeResponse, error) {
	id, target := request.GetVolumeId(), request.GetTargetPath()
	if err := cmp.Or(required("volume ID", id), requiredPath("target path", target)); err != nil {
		return nil, err
	}
	return &csi.NodeUnpublishVolumeResponse{}, undone(d.pool.Unpublish(ctx, id, target))
}

// NodeGetVolumeStats reports the bytes and inodes of a file system, or the size of a raw volume.
func (d *Driver) NodeGetVolumeStats(_ context.Context, request *csi.NodeGetVolumeStatsRequest) (*csi.NodeGetVolumeStatsResponse, error) {
	if err := cmp.Or(required("volume ID", request.GetVolumeId()), required("volume path", request.GetVolumePath())); err != nil {
		return nil, err
	}
	usage, err := d.pool.Usage(request.GetVolumeId(), request.GetVolumePath())
	if err != nil {
		return nil, asStatus(err)
	}
	response := &csi.NodeGetVolumeStatsResponse{Usage: []*csi.VolumeUsage{
		{Unit: csi.VolumeUsage_BYTES, Total: usage.Bytes, Used: usage.UsedBytes, Available: usage.FreeBytes},
	}}
	if usage.Inodes > 0 {
		response.Usage = append(response.Usage,
			&csi.VolumeUsage{Unit: csi.VolumeUsage_INODES, Total: usage.Inodes, Used: usage.UsedInodes, Available: usage.FreeInodes})
	}
	return response, nil
}

// NodeExpandVolume grows a volume while pods use it. It does not depend on ControllerExpandVolume.
func (d *Driver) NodeExpandVolume(ctx context.Context, request *csi.NodeExpandVolumeRequest) (*csi.NodeExpandVolumeResponse, error) {
	id := request.GetVolumeId()
	if err := cmp.Or(required("volume ID", id), required("volume path", request.GetVolumePath())); err != nil {
		return nil, err
	}
	size, err := d.pool.Expand(ctx, id, sizeRange(request.GetCapacityRange()))
	if err == nil {
		err = d.pool.Refresh(ctx, id)
	}
	if err != nil {
		return nil, asStatus(err)
	}
	return &csi.NodeExpandVolumeResponse{CapacityBytes: size}, nil
}
