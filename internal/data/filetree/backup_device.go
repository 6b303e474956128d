package filetree

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/filetree/fsat"
	"cofferdam.dev/cofferdam/internal/data/filetree/sidecar"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// BackupDevice stores a block device as a snapshot. With tracking it reads only what that does not vouch for.
func BackupDevice(ctx context.Context, repo *repository.Repository, path string, options BackupOptions, tracking Tracking) (Result, error) {
	d := &deviceBackup{path: path, tracking: tracking}
	from := source{block: true, produce: d.walk}
	result, err := backUp(ctx, repo, options, from)
	if errors.Is(err, repository.ErrCorrupt) && d.read.Method == v1alpha1.BlocksChanged {
		d.tracking.Base, d.tracking.NoBase = "", "the last backup is damaged: "+err.Error()
		result, err = backUp(ctx, repo, options, from)
	}
	if err == nil {
		result.Blocks = &d.read
	}
	return result, err
}

// deviceBackup reads one device.
type deviceBackup struct {
	path     string
	tracking Tracking
	// device, size and read are those of the latest try.
	device fsat.File
	size   int64
	read   v1alpha1.BlockRead
}

// walk presents the device as a directory with one file in it.
func (d *deviceBackup) walk(ctx context.Context, b *backup, q queue) error {
	earlier := b.openSnapshots(ctx, nil)
	defer earlier.close()
	now := sidecar.Time{Sec: time.Now().Unix()}
	q.add(&item{record: sidecar.Record{Type: sidecar.Directory, Mode: 0o700, ModTime: now}})
	device := &item{record: sidecar.Record{Path: deviceName, Type: sidecar.Regular, Mode: 0o600, ModTime: now}, store: d.store}
	earlier.match(device)
	q.add(device)
	earlier.finish(ctx)
	return nil
}

func (d *deviceBackup) store(ctx context.Context, r *reader, it *item) (err error) {
	if d.device, err = fsat.OpenDevice(d.path, false); err != nil {
		return err
	}
	defer d.device.Release()
	if d.size, err = d.device.DeviceSize(); err != nil {
		return err
	}
	r.meter.total.Store(d.size)
	if r.live() {
		defer r.watchDevice(d.device)()
	}
	known := d.survey(ctx, r)
	return r.stream(ctx, it, func(out *sparseWriter) error {
		for _, chunk := range known.chunks {
			if err := d.copy(ctx, r.buffer(), out, chunk.Offset, known.holes); err != nil {
				return err
			}
			if err := out.reuse(chunk); err != nil {
				return err
			}
		}
		if err := d.copy(ctx, r.buffer(), out, d.size, known.holes); err != nil {
			return err
		}
		return out.addHoles(known.holes, known.moreHoles)
	})
}

// copy stores the device up to end, and does not read what lies in holes. Only whole blocks of readSize
// become holes, since a device can zero only whole sectors.
func (d *deviceBackup) copy(ctx context.Context, buffer []byte, out *sparseWriter, end int64, holes []sidecar.Extent) error {
	for out.offset < end && ctx.Err() == nil {
		blockEnd := min(out.offset-out.offset%readSize+readSize, d.size)
		data := buffer[:min(blockEnd, end)-out.offset]
		whole := out.offset%readSize == 0 && blockEnd <= end
		blank := !reachesOutside(holes, out.offset, int64(len(data)))
		if !blank {
			if err := d.readAt(data, out.offset); err != nil {
				return err
			}
		} else if !whole {
			clear(data)
		}
		if whole && (blank || allZero(data)) {
			out.skip(int64(len(data)))
		} else if err := out.write(data); err != nil {
			return err
		}
	}
	return ctx.Err()
}

func (d *deviceBackup) readAt(data []byte, offset int64) error {
	d.read.Bytes += int64(len(data))
	if _, err := d.device.ReadAt(data, offset); err != nil {
		return fmt.Errorf("at byte %d: %w", offset, err)
	}
	return nil
}

func (w *sparseWriter) reuse(chunk repository.Chunk) error {
	if err := w.endHole(); err != nil {
		return err
	}
	w.offset += chunk.Length
	w.meter.done.Add(chunk.Length)
	return w.file.Reuse(chunk)
}

// addHoles ends the stream, and lists the holes that lie in reused chunks with the others.
func (w *sparseWriter) addHoles(holes []sidecar.Extent, more bool) error {
	if err := w.endHole(); err != nil {
		return err
	}
	all := slices.Concat(w.record.Holes, holes)
	slices.SortFunc(all, func(a, b sidecar.Extent) int { return cmp.Compare(a.Offset, b.Offset) })
	var joined []sidecar.Extent
	for _, hole := range all {
		joined = extend(joined, hole)
	}
	w.record.Holes = joined[:min(len(joined), sidecar.MaxHoles)]
	w.record.MoreHoles = w.record.MoreHoles || more || len(joined) > sidecar.MaxHoles
	return nil
}

// watchDevice returns a function that judges the device by whether it was written to meanwhile.
func (b *backup) watchDevice(device fsat.File) (conclude func()) {
	began := time.Now()
	before, beforeErr := device.DeviceWrites()
	return func() {
		after, err := device.DeviceWrites()
		switch err = cmp.Or(beforeErr, err); {
		case err != nil:
			b.problems.warn("", fmt.Errorf("cannot tell whether the device was written to while it was read: %w", err))
		case before != after:
			b.stability = Stability{Consistency: v1alpha1.ConsistencyTorn, Cause: "the block device was written to while it was read"}
		default:
			b.stability = Stability{Consistency: v1alpha1.ConsistencyStill, Since: began, Until: time.Now()}
		}
	}
}
