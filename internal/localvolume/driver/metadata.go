package driver

import (
	"cmp"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"cofferdam.dev/cofferdam/internal/localvolume/disk"
)

// maxBlocks is the most extents in one message.
const maxBlocks = 4096

// GetMetadataAllocated lists the extents of a snapshot that hold data.
func (d *Driver) GetMetadataAllocated(request *csi.GetMetadataAllocatedRequest, stream csi.SnapshotMetadata_GetMetadataAllocatedServer) error {
	if err := required("snapshot ID", request.GetSnapshotId()); err != nil {
		return err
	}
	size, extents, err := d.pool.AllocatedBlocks(request.GetSnapshotId())
	if err != nil {
		return asStatus(err)
	}
	return sendBlocks(request, size, extents, func(blocks []*csi.BlockMetadata) error {
		return stream.Send(&csi.GetMetadataAllocatedResponse{BlockMetadataType: csi.BlockMetadataType_VARIABLE_LENGTH, VolumeCapacityBytes: size, BlockMetadata: blocks})
	})
}

// GetMetadataDelta lists the extents in which two snapshots of one volume may differ.
func (d *Driver) GetMetadataDelta(request *csi.GetMetadataDeltaRequest, stream csi.SnapshotMetadata_GetMetadataDeltaServer) error {
	if err := cmp.Or(required("base snapshot ID", request.GetBaseSnapshotId()), required("target snapshot ID", request.GetTargetSnapshotId())); err != nil {
		return err
	}
	size, extents, err := d.pool.ChangedBlocks(request.GetBaseSnapshotId(), request.GetTargetSnapshotId())
	if err != nil {
		return asStatus(err)
	}
	return sendBlocks(request, size, extents, func(blocks []*csi.BlockMetadata) error {
		return stream.Send(&csi.GetMetadataDeltaResponse{BlockMetadataType: csi.BlockMetadataType_VARIABLE_LENGTH, VolumeCapacityBytes: size, BlockMetadata: blocks})
	})
}

type blockRequest interface {
	GetStartingOffset() int64
	GetMaxResults() int32
}

// sendBlocks sends at least one message, so that the caller learns the size.
func sendBlocks(request blockRequest, size int64, extents []disk.Extent, send func([]*csi.BlockMetadata) error) error {
	from, limit := request.GetStartingOffset(), int(request.GetMaxResults())
	switch {
	case from < 0 || from > size:
		return status.Errorf(codes.OutOfRange, "the starting offset %d is outside the snapshot's %d bytes", from, size)
	case limit < 0:
		return invalid("max_results cannot be %d", limit)
	}
	extents = slices.DeleteFunc(extents, func(e disk.Extent) bool { return e.Offset+e.Length <= from })
	if len(extents) == 0 {
		return send(nil)
	}
	for batch := range slices.Chunk(extents, min(cmp.Or(limit, maxBlocks), maxBlocks)) {
		blocks := make([]*csi.BlockMetadata, len(batch))
		for i, e := range batch {
			blocks[i] = &csi.BlockMetadata{ByteOffset: e.Offset, SizeBytes: e.Length}
		}
		if err := send(blocks); err != nil {
			return err
		}
	}
	return nil
}
