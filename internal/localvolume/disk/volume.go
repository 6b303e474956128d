package disk

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"

	"cofferdam.dev/cofferdam/internal/localvolume/disk/xfs"
)

// Mode says what an image holds.
type Mode string

// The modes, as they are stored.
const (
	Filesystem Mode = "xfs"
	Block      Mode = "block"
)

const (
	// MaxSize is the size of the largest volume. The pool's file system may allow less.
	MaxSize     = 1 << 50
	defaultSize = 1 << 30
)

// Source is what a volume was filled from: a snapshot, a volume, or nothing.
type Source struct {
	Snapshot string `json:"snapshot,omitempty"`
	Volume   string `json:"volume,omitempty"`
}

func (s Source) key() key {
	if s.Snapshot != "" {
		return key{snapshots, s.Snapshot}
	}
	return key{volumes, s.Volume}
}

// Volume is an image that can be written to.
type Volume struct {
	ID     string `json:"-"`
	Size   int64  `json:"-"` // the length of the image
	Mode   Mode   `json:"mode"`
	Source Source `json:"source,omitzero"`
}

// SizeRange is a wish for a size in bytes. Zero leaves a bound open.
type SizeRange struct{ Least, Most int64 }

func (r SizeRange) holds(size int64) bool { return size >= r.Least && (r.Most == 0 || size <= r.Most) }

// fit returns the least size that is in range, suits the mode, and is no less than floor.
func (r SizeRange) fit(mode Mode, floor int64) (int64, error) {
	if r.Least < 0 || r.Most < 0 || r.Least > MaxSize {
		return 0, fmt.Errorf("%w: sizes run from 0 to 1 PiB", ErrSize)
	}
	step, least := int64(4096), int64(4096)
	if mode == Filesystem {
		step, least = xfs.SizeStep, xfs.MinSize
	}
	wanted := cmp.Or(max(r.Least, floor), min(defaultSize, cmp.Or(r.Most, defaultSize)/step*step))
	size := (max(wanted, least) + step - 1) / step * step
	if !r.holds(size) {
		return 0, fmt.Errorf("%w: the volume needs %d bytes and its limit is %d", ErrSize, size, r.Most)
	}
	return size, nil
}

// VolumeSpec describes a volume to create.
type VolumeSpec struct {
	Name   string
	Mode   Mode
	Size   SizeRange
	Source Source
}

// Volume returns one volume.
func (p *Pool) Volume(id string) (Volume, error) {
	k := key{volumes, id}
	volume, err := readRecord[Volume](p, k)
	if err != nil {
		return Volume{}, err
	}
	volume.ID = id
	volume.Size, err = p.imageSize(k)
	return volume, err
}

// Volumes returns every volume, in order of ID.
func (p *Pool) Volumes() ([]Volume, error) { return list(p, volumes, p.Volume) }

// CreateVolume makes a volume, or returns the one that the same spec made before.
// A volume is never smaller than its source.
func (p *Pool) CreateVolume(ctx context.Context, spec VolumeSpec) (Volume, error) {
	if spec.Mode != Filesystem && spec.Mode != Block {
		return Volume{}, fmt.Errorf("%w: unknown mode %q", ErrInvalid, spec.Mode)
	}
	k := key{volumes, idFor(spec.Name)}
	keys := []key{k}
	if spec.Source != (Source{}) {
		keys = append(keys, spec.Source.key())
	}
	unlock, err := p.locks.take(ctx, keys...)
	if err != nil {
		return Volume{}, err
	}
	defer unlock()

	volume, err := p.Volume(k.id)
	switch {
	case errors.Is(err, ErrNotFound):
		if err := p.buildVolume(k, spec); err != nil {
			return Volume{}, fmt.Errorf("create %s: %w", k, err)
		}
		return p.Volume(k.id)
	case err == nil && (volume.Mode != spec.Mode || volume.Source != spec.Source || !spec.Size.holds(volume.Size)):
		return Volume{}, fmt.Errorf("%s %w: %s, %d bytes", k, ErrConflict, volume.Mode, volume.Size)
	}
	return volume, err
}

func (p *Pool) buildVolume(k key, spec VolumeSpec) error {
	floor, err := p.sourceSize(spec)
	if err != nil {
		return err
	}
	size, err := spec.Size.fit(spec.Mode, floor)
	if err != nil {
		return err
	}
	promised := size
	if spec.Source.Volume != "" && p.reflinks {
		// The source loses sole use of its blocks. Only one of the two will need new ones,
		// but each is counted as if it were that one.
		_, held, err := p.measure(spec.Source.Volume)
		if err != nil {
			return err
		}
		promised += held.written
	}
	d, err := p.newDraft(promised)
	if err != nil {
		return err
	}
	defer p.discard(d)
	if err := p.fill(d.image, spec, size); err != nil {
		return err
	}
	return publish(p, d, k, Volume{Mode: spec.Mode, Source: spec.Source})
}

func (p *Pool) sourceSize(spec VolumeSpec) (int64, error) {
	var source Volume
	var err error
	switch {
	case spec.Source.Snapshot != "":
		var snapshot Snapshot
		snapshot, err = p.Snapshot(spec.Source.Snapshot)
		source = Volume{Mode: snapshot.Mode, Size: snapshot.Size}
	case spec.Source.Volume != "":
		source, err = p.Volume(spec.Source.Volume)
	default:
		return 0, nil
	}
	// A pod chose every byte of a raw volume, and the kernel must not be asked to mount those.
	if err == nil && spec.Mode == Filesystem && source.Mode != Filesystem {
		err = fmt.Errorf("%w: %s is raw, so only a raw block volume can be made from it", ErrInvalid, spec.Source.key())
	}
	return source.Size, err
}

// fill gives a new image its content. A file system copied into a larger image grows when it is mounted.
func (p *Pool) fill(image *os.File, spec VolumeSpec, size int64) (err error) {
	switch {
	case spec.Source.Snapshot != "":
		err = p.copyImage(image, spec.Source.key())
	case spec.Source.Volume != "":
		_, err = p.capture([]string{spec.Source.Volume}, []*os.File{image})
	}
	if err != nil {
		return err
	}
	p.space.Lock()
	err = p.extend(image, size)
	p.space.Unlock()
	if err == nil && spec.Mode == Filesystem && spec.Source == (Source{}) {
		err = xfs.Format(image, size)
	}
	return err
}

// withVolume calls do while no other operation works on the volume.
func (p *Pool) withVolume(ctx context.Context, id string, do func(Volume) error) error {
	unlock, err := p.locks.take(ctx, key{volumes, id})
	if err != nil {
		return err
	}
	defer unlock()
	volume, err := p.Volume(id)
	if err != nil {
		return err
	}
	return do(volume)
}

// DeleteVolume deletes a volume that is not in use. Its snapshots and clones stay.
func (p *Pool) DeleteVolume(ctx context.Context, id string) error {
	k := key{volumes, id}
	unlock, err := p.locks.take(ctx, k)
	if err != nil {
		return err
	}
	defer unlock()
	if err := p.exists(k); err != nil {
		return ignoreNotFound(err)
	}
	if err := p.detach(id); err != nil {
		return err
	}
	if loops, err := p.loops(id); err != nil {
		return err
	} else if len(loops) > 0 {
		return fmt.Errorf("%s is %w: something on the node holds %s open", k, ErrInUse, loops[0].path)
	}
	return p.remove(k)
}

// Expand grows a volume's image and returns its size. It never shrinks one.
// Pods see the new size after Refresh or the next Stage.
func (p *Pool) Expand(ctx context.Context, id string, wish SizeRange) (size int64, err error) {
	err = p.withVolume(ctx, id, func(volume Volume) error {
		if size, err = wish.fit(volume.Mode, volume.Size); err != nil || size == volume.Size {
			return err
		}
		image, err := os.OpenFile(p.path(volumes, id, imageFile), os.O_RDWR, 0)
		if err != nil {
			return err
		}
		defer release(image)
		p.space.Lock()
		defer p.space.Unlock()
		if err := p.checkRoom(size - volume.Size); err != nil {
			return err
		}
		if err := p.extend(image, size); err != nil {
			return err
		}
		return image.Sync()
	})
	return size, err
}
