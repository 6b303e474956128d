package filetree

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sort"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/filetree/sidecar"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// BlockMap is what a storage system knows of a device that nothing writes to. Extents ascend, and lie within size.
type BlockMap interface {
	// Allocated returns extents outside which the device reads as zeros.
	Allocated(ctx context.Context, size int64) ([]sidecar.Extent, error)
	// Changed returns extents outside which the device is the same as Tracking.Base.
	Changed(ctx context.Context, size int64) ([]sidecar.Extent, error)
}

// Tracking spares a backup from reading all of a device. Trouble with it costs time, and is never an error.
type Tracking struct {
	// Map may be nil.
	Map BlockMap
	// Base is an earlier backup of the device. Without one, NoBase may say why.
	Base   repository.SnapshotID
	NoBase string
}

var errUnreported = errors.New("its driver has not reported")

// knownBlocks are the parts of a device that need not be read.
type knownBlocks struct {
	// chunks are stored already.
	chunks []repository.Chunk
	// holes are whole blocks of readSize that read as zeros. moreHoles says that chunks may have others.
	holes     []sidecar.Extent
	moreHoles bool
}

// survey finds the way to read least, and notes it in d.read.
func (d *deviceBackup) survey(ctx context.Context, r *reader) knownBlocks {
	d.read = v1alpha1.BlockRead{Method: v1alpha1.BlocksAll, Cause: d.tracking.NoBase}
	if d.tracking.Map == nil {
		return knownBlocks{}
	}
	if d.tracking.Base != "" {
		known, err := d.unchanged(ctx, r)
		if err == nil {
			d.read.Method = v1alpha1.BlocksChanged
			return known
		}
		if d.read.Cause = shown(err.Error()); errors.Is(err, errUnreported) {
			return knownBlocks{}
		}
	}
	holes, err := d.unallocated(ctx, r.buffer())
	if err != nil {
		d.read.Cause = shown(err.Error())
		return knownBlocks{}
	}
	d.read.Method = v1alpha1.BlocksAllocated
	return knownBlocks{holes: holes}
}

func (d *deviceBackup) unchanged(ctx context.Context, r *reader) (knownBlocks, error) {
	base, chunks, err := readBase(ctx, r.repo, d.tracking.Base, r.Source)
	if err != nil {
		return knownBlocks{}, fmt.Errorf("the last backup cannot be built on: %w", err)
	}
	if base.Size != d.size {
		return knownBlocks{}, fmt.Errorf("the volume was resized from %d to %d bytes", base.Size, d.size)
	}
	changed, err := d.tracking.Map.Changed(ctx, d.size)
	if err != nil {
		return knownBlocks{}, err
	}
	chunks = slices.DeleteFunc(chunks, func(chunk repository.Chunk) bool { return overlaps(changed, chunk.Offset, chunk.Length) })
	return knownBlocks{chunks: chunks, holes: d.blocksOutside(changed, base.Holes...), moreHoles: base.MoreHoles}, d.checkSample(r.repo, chunks)
}

// checkSample compares some unchanged chunks with the device. A wrong answer of the driver's would otherwise be inherited by
// every later backup. Each backup takes another sample, so in time it finds a small error too.
func (d *deviceBackup) checkSample(repo *repository.Repository, unchanged []repository.Chunk) error {
	const oneIn = 200
	var data []byte
	for range len(unchanged) / oneIn {
		chunk := unchanged[rand.IntN(len(unchanged))]
		data = slices.Grow(data[:0], int(chunk.Length))[:chunk.Length]
		if err := d.readAt(data, chunk.Offset); err != nil {
			return err
		}
		if !repo.Matches(chunk, data) {
			return fmt.Errorf("the device has changed near byte %d, which %w", chunk.Offset, errUnreported)
		}
	}
	return nil
}

// readBase returns the record and the chunks of a device's backup, all of which are still stored.
func readBase(ctx context.Context, repo *repository.Repository, id repository.SnapshotID, of repository.Source) (*sidecar.Record, []repository.Chunk, error) {
	snapshot, err := repo.Snapshot(ctx, id)
	if err != nil {
		return nil, nil, err
	}
	if snapshot.Checkpoint || snapshot.Source != of {
		return nil, nil, errors.New("it is unfinished, or of another volume")
	}
	v, err := readVolume(ctx, repo, snapshot)
	if err != nil {
		return nil, nil, err
	}
	var record *sidecar.Record
	err = v.each(ctx, everything, func(found *sidecar.Record) error {
		record = found
		return nil
	})
	if err != nil {
		return nil, nil, err
	}
	if !v.index.Block || record == nil || record.Path != deviceName || record.Type != sidecar.Regular {
		return nil, nil, errors.New("it is not of a block device")
	}
	content, err := contentOf(record)
	if err != nil {
		return nil, nil, err
	}
	switch stored, err := repo.Exists(ctx, content.Object); {
	case err != nil:
		return nil, nil, err
	case !stored:
		return nil, nil, errors.New("some of its data is damaged or gone")
	}
	chunks, err := repo.Chunks(ctx, []repository.Entry{content})
	if err != nil {
		return nil, nil, err
	}
	return record, chunks[0], nil
}

// unallocated samples what it returns: a driver may leave out what a clone has from its parent, or show old data in unwritten blocks.
func (d *deviceBackup) unallocated(ctx context.Context, buffer []byte) ([]sidecar.Extent, error) {
	const samples, sampleSize = 64, 16 << 10
	allocated, err := d.tracking.Map.Allocated(ctx, d.size)
	if err != nil {
		return nil, err
	}
	holes := d.blocksOutside(allocated, sidecar.Extent{Length: d.size})
	var total, next int64
	for _, hole := range holes {
		total += hole.Length
	}
	stride := max(total/samples/readSize, 1) * readSize
	for _, hole := range holes {
		for ; next < hole.Length; next += stride {
			data := buffer[:min(sampleSize, hole.Length-next)]
			if err := d.readAt(data, hole.Offset+next); err != nil {
				return nil, err
			}
			if !allZero(data) {
				return nil, fmt.Errorf("the device has data near byte %d, which its driver calls unallocated", hole.Offset+next)
			}
		}
		next -= hole.Length
	}
	return holes, nil
}

// blocksOutside returns the whole blocks of readSize that lie within some ranges, and clear of extents. The device's last block may be short.
func (d *deviceBackup) blocksOutside(extents []sidecar.Extent, ranges ...sidecar.Extent) (blocks []sidecar.Extent) {
	for _, within := range ranges {
		for gap := range dataIn(extents, within.Offset, within.Length) {
			start, end := (gap.Offset+readSize-1)/readSize*readSize, gap.End()
			if end < d.size {
				end -= end % readSize
			}
			if start < end {
				blocks = extend(blocks, sidecar.Extent{Offset: start, Length: end - start})
			}
		}
	}
	return blocks
}

// extend adds an extent that starts no earlier than the last, and joins the two if they meet.
func extend(extents []sidecar.Extent, next sidecar.Extent) []sidecar.Extent {
	last := len(extents) - 1
	if last < 0 || extents[last].End() < next.Offset {
		return append(extents, next)
	}
	extents[last].Length = max(extents[last].End(), next.End()) - extents[last].Offset
	return extents
}

func overlaps(extents []sidecar.Extent, offset, length int64) bool {
	i := sort.Search(len(extents), func(i int) bool { return extents[i].End() > offset })
	return i < len(extents) && extents[i].Offset < offset+length
}

func reachesOutside(extents []sidecar.Extent, offset, length int64) bool {
	for range dataIn(extents, offset, length) {
		return true
	}
	return false
}
