package filetree

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"cofferdam.dev/cofferdam/internal/data/filetree/fsat"
	"cofferdam.dev/cofferdam/internal/data/filetree/sidecar"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// ErrDiffers means that Compare found a difference.
var ErrDiffers = errors.New("the volume is not as it was backed up")

// Compare reads all of the directory or block device at path, and changes nothing. Unless its names,
// contents and metadata are those of the snapshot, the error is ErrDiffers and names the first difference.
// With a tolerance, metadata that the volume may have imposed is only reported.
func Compare(ctx context.Context, repo *repository.Repository, id repository.SnapshotID, path string, progress Progress, tolerance *Tolerance) (result Result, err error) {
	v, err := openVolume(ctx, repo, id)
	if err != nil {
		return Result{}, err
	}
	sel, size, err := v.choose(ctx, nil)
	if err != nil {
		return Result{}, err
	}
	block, err := isBlockDevice(path)
	if err != nil {
		return Result{}, err
	}
	r := &restore{RestoreOptions: RestoreOptions{Tolerance: tolerance}, volume: v, sel: sel}
	r.meter.total.Store(size.bytes)
	stop := r.meter.start(progress)
	defer func() { stop(err == nil) }()
	if block {
		err = r.compareDevice(ctx, path)
	} else {
		err = r.compareDirectory(ctx, path)
	}
	if errors.Is(err, ErrNotEmpty) {
		err = fmt.Errorf("%w%s", ErrDiffers, strings.TrimPrefix(err.Error(), ErrNotEmpty.Error()))
	}
	result = Result{Snapshot: id, Block: v.index.Block, Files: size.files, Bytes: size.bytes}
	r.problems.fill(&result)
	return result, err
}

func (r *restore) compareDirectory(ctx context.Context, path string) (err error) {
	if err := r.openTarget(path); err != nil {
		return err
	}
	defer r.root.Release()
	r.mayImpose = !r.root.StampedByThisKernel() // a mover that only compares lacks the powers of the one that wrote
	c := &checker{restore: r, occupied: r.sel, links: newLinkTracker(r.sel)}
	defer func() {
		for _, dir := range c.open {
			dir.Release()
		}
	}()
	var top sidecar.Record
	err = r.each(ctx, r.sel, func(record *sidecar.Record) error {
		if record.Path == "" {
			top = *record
		}
		return c.visit(ctx, record)
	})
	if err == nil {
		err = c.leave(0)
	}
	if err != nil {
		return err
	}
	stat, err := r.root.Stat()
	if err == nil && !r.index.Block && !c.passes(r.root, stat, &top) {
		return notEmpty("", whyDiffers)
	}
	return err
}

// compareDevice leaves out what a larger device has beyond the end of the original.
func (r *restore) compareDevice(ctx context.Context, path string) error {
	if !r.index.Block {
		return fmt.Errorf("%w: it is a block device, and the backup holds a directory", ErrDiffers)
	}
	device, err := fsat.OpenDevice(path, false)
	if err != nil {
		return err
	}
	defer device.Release()
	size, err := device.DeviceSize()
	if err != nil {
		return err
	}
	return r.each(ctx, r.sel, func(record *sidecar.Record) error {
		if record.Type != sidecar.Regular {
			return nil
		}
		if size < record.Size {
			return fmt.Errorf("%w: the device has %d bytes, and had %d", ErrDiffers, size, record.Size)
		}
		chunks, err := r.chunksOf(ctx, record)
		if err != nil {
			return err
		}
		chunks, filled, err := r.compare(ctx, device, record, chunks)
		switch {
		case len(chunks) > 0:
			return fmt.Errorf("%w: the device differs in the %d bytes from offset %d", ErrDiffers, chunks[0].Length, chunks[0].Offset)
		case len(filled) > 0:
			return fmt.Errorf("%w: the device had only zeros in the %d bytes from offset %d", ErrDiffers, filled[0].Length, filled[0].Offset)
		}
		return err
	})
}
