package driver

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/protobuf/types/known/timestamppb"

	"cofferdam.dev/cofferdam/internal/localvolume/disk"
)

// CreateSnapshot takes a snapshot, which is ready to use on return.
func (d *Driver) CreateSnapshot(ctx context.Context, request *csi.CreateSnapshotRequest) (*csi.CreateSnapshotResponse, error) {
	if err := cmp.Or(required("name", request.GetName()), required("source volume ID", request.GetSourceVolumeId()),
		checkParameters(request.GetParameters())); err != nil {
		return nil, err
	}
	snapshot, err := d.pool.CreateSnapshot(ctx, request.GetName(), request.GetSourceVolumeId())
	if err != nil {
		return nil, asStatus(err)
	}
	return &csi.CreateSnapshotResponse{Snapshot: describeSnapshot(snapshot)}, nil
}

func describeSnapshot(snapshot disk.Snapshot) *csi.Snapshot {
	return &csi.Snapshot{
		SnapshotId: snapshot.ID, SourceVolumeId: snapshot.Volume, GroupSnapshotId: snapshot.Group,
		SizeBytes: snapshot.Size, CreationTime: timestamppb.New(snapshot.Created), ReadyToUse: true,
	}
}

// DeleteSnapshot deletes a snapshot that is not part of a group.
func (d *Driver) DeleteSnapshot(ctx context.Context, request *csi.DeleteSnapshotRequest) (*csi.DeleteSnapshotResponse, error) {
	if err := required("snapshot ID", request.GetSnapshotId()); err != nil {
		return nil, err
	}
	return &csi.DeleteSnapshotResponse{}, asStatus(d.pool.DeleteSnapshot(ctx, request.GetSnapshotId()))
}

// ListSnapshots lists this node's snapshots.
func (d *Driver) ListSnapshots(_ context.Context, request *csi.ListSnapshotsRequest) (*csi.ListSnapshotsResponse, error) {
	snapshots, err := d.findSnapshots(request.GetSnapshotId())
	if err != nil {
		return nil, asStatus(err)
	}
	if source := request.GetSourceVolumeId(); source != "" {
		snapshots = slices.DeleteFunc(snapshots, func(s disk.Snapshot) bool { return s.Volume != source })
	}
	snapshots, next, err := page(snapshots, func(s disk.Snapshot) string { return s.ID }, request.GetStartingToken(), request.GetMaxEntries())
	if err != nil {
		return nil, err
	}
	response := &csi.ListSnapshotsResponse{NextToken: next}
	for _, snapshot := range snapshots {
		response.Entries = append(response.Entries, &csi.ListSnapshotsResponse_Entry{Snapshot: describeSnapshot(snapshot)})
	}
	return response, nil
}

// findSnapshots returns the snapshot with an ID, if it exists, or all of them for no ID.
func (d *Driver) findSnapshots(id string) ([]disk.Snapshot, error) {
	if id == "" {
		return d.pool.Snapshots()
	}
	snapshot, err := d.pool.Snapshot(id)
	if errors.Is(err, disk.ErrNotFound) {
		return nil, nil
	}
	return []disk.Snapshot{snapshot}, err
}

// GroupControllerGetCapabilities says that the driver has group snapshots.
func (d *Driver) GroupControllerGetCapabilities(context.Context, *csi.GroupControllerGetCapabilitiesRequest) (*csi.GroupControllerGetCapabilitiesResponse, error) {
	return &csi.GroupControllerGetCapabilitiesResponse{Capabilities: []*csi.GroupControllerServiceCapability{{
		Type: &csi.GroupControllerServiceCapability_Rpc{Rpc: &csi.GroupControllerServiceCapability_RPC{
			Type: csi.GroupControllerServiceCapability_RPC_CREATE_DELETE_GET_VOLUME_GROUP_SNAPSHOT,
		}},
	}}}, nil
}

// CreateVolumeGroupSnapshot takes snapshots of several of this node's volumes at one point in time.
func (d *Driver) CreateVolumeGroupSnapshot(ctx context.Context, request *csi.CreateVolumeGroupSnapshotRequest) (*csi.CreateVolumeGroupSnapshotResponse, error) {
	if err := cmp.Or(required("name", request.GetName()), checkParameters(request.GetParameters())); err != nil {
		return nil, err
	}
	group, err := d.pool.CreateGroup(ctx, request.GetName(), request.GetSourceVolumeIds())
	if err != nil {
		return nil, asStatus(err)
	}
	return &csi.CreateVolumeGroupSnapshotResponse{GroupSnapshot: describeGroup(group)}, nil
}

func describeGroup(group disk.Group) *csi.VolumeGroupSnapshot {
	described := &csi.VolumeGroupSnapshot{
		GroupSnapshotId: group.ID, CreationTime: timestamppb.New(group.Snapshots[0].Created), ReadyToUse: true,
	}
	for _, snapshot := range group.Snapshots {
		described.Snapshots = append(described.Snapshots, describeSnapshot(snapshot))
	}
	return described
}

// GetVolumeGroupSnapshot returns a group snapshot.
func (d *Driver) GetVolumeGroupSnapshot(_ context.Context, request *csi.GetVolumeGroupSnapshotRequest) (*csi.GetVolumeGroupSnapshotResponse, error) {
	if err := required("group snapshot ID", request.GetGroupSnapshotId()); err != nil {
		return nil, err
	}
	group, err := d.pool.Group(request.GetGroupSnapshotId())
	if err != nil {
		return nil, asStatus(err)
	}
	if err := checkMembers(group, request.GetSnapshotIds()); err != nil {
		return nil, err
	}
	return &csi.GetVolumeGroupSnapshotResponse{GroupSnapshot: describeGroup(group)}, nil
}

// DeleteVolumeGroupSnapshot deletes a group snapshot with all its members.
func (d *Driver) DeleteVolumeGroupSnapshot(ctx context.Context, request *csi.DeleteVolumeGroupSnapshotRequest) (*csi.DeleteVolumeGroupSnapshotResponse, error) {
	id := request.GetGroupSnapshotId()
	if err := required("group snapshot ID", id); err != nil {
		return nil, err
	}
	if group, err := d.pool.Group(id); err == nil {
		if err := checkMembers(group, request.GetSnapshotIds()); err != nil {
			return nil, err
		}
	}
	return &csi.DeleteVolumeGroupSnapshotResponse{}, asStatus(d.pool.DeleteGroup(ctx, id))
}

// checkMembers refuses a request that names other snapshots than the group's. It may name none.
func checkMembers(group disk.Group, named []string) error {
	var ids []string
	for _, snapshot := range group.Snapshots {
		ids = append(ids, snapshot.ID)
	}
	slices.Sort(ids)
	if len(named) > 0 && !slices.Equal(ids, slices.Sorted(slices.Values(named))) {
		return invalid("group snapshot %q consists of %q, not %q", group.ID, ids, named)
	}
	return nil
}
