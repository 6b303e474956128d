package filetree

import (
	"context"
	"errors"
	"fmt"
	"syscall"

	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/data/filetree/fsat"
	"cofferdam.dev/cofferdam/internal/data/filetree/sidecar"
)

func (r *restore) toDevice(ctx context.Context, path string) error {
	if !r.index.Block {
		return badinput.Errorf("it is a block device, and the backup holds a directory; restore it to a directory")
	}
	var record *sidecar.Record
	err := r.each(ctx, r.sel, func(found *sidecar.Record) error {
		record = found
		return nil
	})
	if err != nil {
		return err
	}
	if record == nil || record.Path != deviceName || record.Type != sidecar.Regular {
		return fmt.Errorf("%w: no %s", sidecar.ErrMalformed, deviceName)
	}
	device, err := fsat.OpenDevice(path, true)
	if errors.Is(err, syscall.EBUSY) {
		return fmt.Errorf("the device is mounted or otherwise in use: %w", err)
	}
	if err != nil {
		return err
	}
	defer device.Release()
	size, err := device.DeviceSize()
	if err != nil {
		return err
	}
	if size < record.Size {
		return badinput.Errorf("the device has %d bytes and the backup needs %d; use a larger one", size, record.Size)
	}
	if err := r.writeDevice(ctx, device, record); err != nil {
		return err
	}
	return device.Sync()
}

func (r *restore) writeDevice(ctx context.Context, device fsat.File, record *sidecar.Record) error {
	chunks, err := r.chunksOf(ctx, record)
	if err == nil && r.Overwrite {
		chunks, err = r.differing(ctx, device, chunks)
	}
	if err != nil {
		return err
	}
	for _, hole := range record.Holes {
		if err := zeroRange(ctx, device, hole); err != nil {
			return err
		}
	}
	r.skipped(record, chunks)
	return r.repo.SalvageChunks(ctx, chunks, func(i int, data []byte) error {
		return r.put(device, record, chunks[i].Offset, data, false)
	}, nil)
}
