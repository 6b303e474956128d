package disk

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"
)

// loop is a loop device that shows a volume's image.
type loop struct {
	path     string
	number   uint64 // major and minor
	readOnly bool
}

type writeCount struct{ sectors, inFlight uint64 }

// mount is what is mounted at a path: a file system on a device, or the device itself.
type mount struct {
	device   uint64
	readOnly bool
}

func (p *Pool) loops(id string) ([]loop, error) {
	loops, err := findLoops(p.path(volumes, id, imageFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return loops, err
}

// mountOf returns the volume's mount at path, or nil if nothing is mounted there.
// Anything else that is mounted there is a conflict.
func (p *Pool) mountOf(id, path string) (*mount, error) {
	found, err := mountAt(path)
	if found == nil {
		return nil, err
	}
	loops, err := p.loops(id)
	if err != nil {
		return nil, err
	}
	if !slices.ContainsFunc(loops, func(l loop) bool { return l.number == found.device }) {
		return nil, fmt.Errorf("a mount at %s %w: it is not volume %q", path, ErrConflict, id)
	}
	return found, nil
}

// withDevice calls do with a loop device of the volume, which it attaches if there is none.
// A file system's device goes by itself once it is not mounted; a raw one stays until detach.
func (p *Pool) withDevice(volume Volume, readOnly bool, do func(loop) error) error {
	device, handle, err := attachLoop(p.path(volumes, volume.ID, imageFile), readOnly, volume.Mode == Block)
	if err != nil {
		return fmt.Errorf("attach volume %q to a loop device: %w", volume.ID, err)
	}
	defer release(handle)
	return do(device)
}

// detach lets go of a volume's loop devices, each as soon as nothing has it open.
// It refuses while one is mounted: a device's number passes to the next image that is attached.
func (p *Pool) detach(id string) error {
	if err := p.checkUnpublished(id, ""); err != nil {
		return err
	}
	loops, err := p.loops(id)
	if err != nil {
		return err
	}
	for _, device := range loops {
		if err := device.detach(p.path(volumes, id, imageFile)); err != nil {
			return err
		}
	}
	// udev opens a device for a moment whenever it changes.
	for deadline := time.Now().Add(time.Second); err == nil && len(loops) > 0 && time.Now().Before(deadline); {
		time.Sleep(5 * time.Millisecond)
		loops, err = p.loops(id)
	}
	return err
}

// Stage mounts a volume's file system at dir with the given mount options, and grows it to
// fill its image. A raw volume needs no staging.
func (p *Pool) Stage(ctx context.Context, id, dir string, options []string) error {
	return p.withVolume(ctx, id, func(volume Volume) error {
		if volume.Mode == Block {
			return nil
		}
		mounted, err := p.mountOf(id, dir)
		if err != nil {
			return err
		}
		if mounted == nil {
			if err := os.MkdirAll(dir, 0o750); err != nil {
				return err
			}
			if err := p.withDevice(volume, false, func(device loop) error { return mountXFS(device, dir, options) }); err != nil {
				return err
			}
		}
		return p.refresh(volume)
	})
}

// Unstage undoes Stage, and releases the volume's devices.
func (p *Pool) Unstage(ctx context.Context, id, dir string) error {
	return p.withVolume(ctx, id, func(volume Volume) error {
		// A file system that is unmounted while frozen stays frozen, out of everyone's reach.
		root, err := p.openRoot(id)
		if root != nil {
			err = thawFS(root)
			release(root)
		}
		if err != nil {
			return err
		}
		if err := p.unmount(id, dir); err != nil {
			return err
		}
		// Other mounts of a file system keep their device alive, so they need not hold us up.
		if err := p.detach(id); volume.Mode == Block || !errors.Is(err, ErrInUse) {
			return err
		}
		return nil
	})
}

func (p *Pool) unmount(id, path string) error {
	for {
		mounted, err := p.mountOf(id, path)
		if mounted == nil {
			return err
		}
		if err := unmount(path); err != nil {
			return err
		}
	}
}

// Refresh makes a volume's devices and mounted file system as large as its image.
func (p *Pool) Refresh(ctx context.Context, id string) error { return p.withVolume(ctx, id, p.refresh) }

func (p *Pool) refresh(volume Volume) error {
	loops, err := p.loops(volume.ID)
	if err != nil {
		return err
	}
	for _, device := range loops {
		if err := device.resize(); err != nil {
			return err
		}
		if volume.Mode == Filesystem {
			if err := device.growXFS(volume.Size); err != nil {
				return fmt.Errorf("grow the file system of volume %q: %w", volume.ID, err)
			}
		}
	}
	return nil
}

// Usage returns how full the volume that is mounted at path is. It does not wait for other operations.
func (p *Pool) Usage(id, path string) (Usage, error) {
	volume, err := p.Volume(id)
	if err != nil {
		return Usage{}, err
	}
	mounted, err := p.mountOf(id, path)
	if err != nil && !errors.Is(err, ErrConflict) {
		return Usage{}, err
	}
	if mounted == nil {
		return Usage{}, fmt.Errorf("volume %q: %w at %s", id, ErrNotFound, path)
	}
	if volume.Mode == Block {
		return Usage{Bytes: volume.Size}, nil
	}
	stats, err := statFS(path)
	return stats.Usage, err
}
