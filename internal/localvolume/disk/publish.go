package disk

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

// Publication says where a volume is to appear.
type Publication struct {
	StagedAt string
	Target   string // a directory for a file system and a file for a raw volume; made if missing
	ReadOnly bool
	// Alone refuses a volume that is published at another target.
	Alone bool
}

// Publish makes a staged volume appear at one more path.
func (p *Pool) Publish(ctx context.Context, id string, at Publication) error {
	return p.withVolume(ctx, id, func(volume Volume) error {
		mounted, err := p.mountOf(id, at.Target)
		if err != nil {
			return err
		}
		if at.Alone && mounted == nil {
			if err := p.checkUnpublished(id, at.StagedAt); err != nil {
				return err
			}
		}
		if volume.Mode == Filesystem {
			return p.publishFilesystem(id, at, mounted)
		}
		if mounted != nil {
			return mounted.matches(at)
		}
		if err := touch(at.Target); err != nil {
			return err
		}
		// A read-only mount does not stop writes to a device, so readers get a read-only device.
		return p.withDevice(volume, at.ReadOnly, func(device loop) error { return bind(device.path, at.Target, at.ReadOnly) })
	})
}

// checkUnpublished fails if the volume is mounted anywhere but at stagedAt, which may be empty.
func (p *Pool) checkUnpublished(id, stagedAt string) error {
	loops, err := p.loops(id)
	if err != nil {
		return err
	}
	if resolved, err := filepath.EvalSymlinks(stagedAt); err == nil {
		stagedAt = resolved
	}
	for _, device := range loops {
		paths, err := device.mountPoints()
		if err != nil {
			return err
		}
		if i := slices.IndexFunc(paths, func(path string) bool { return path != stagedAt }); i >= 0 {
			return fmt.Errorf("volume %q is %w: it is mounted at %s", id, ErrInUse, paths[i])
		}
	}
	return nil
}

func (p *Pool) publishFilesystem(id string, at Publication, mounted *mount) error {
	// Without this check a pod would write to the node's own disk, unlimited and not backed up.
	staged, err := p.mountOf(id, at.StagedAt)
	if err != nil {
		return err
	}
	if staged == nil {
		return fmt.Errorf("volume %q is %w: it is not mounted at %s", id, ErrNotReady, at.StagedAt)
	}
	at.ReadOnly = at.ReadOnly || staged.readOnly
	if mounted != nil {
		return mounted.matches(at)
	}
	if err := os.MkdirAll(at.Target, 0o750); err != nil {
		return err
	}
	return bind(at.StagedAt, at.Target, at.ReadOnly)
}

func (m mount) matches(at Publication) error {
	if m.readOnly != at.ReadOnly {
		return fmt.Errorf("the mount at %s %w: read-only is %t", at.Target, ErrConflict, m.readOnly)
	}
	return nil
}

func touch(path string) error {
	file, err := os.OpenFile(path, os.O_RDONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	return file.Close()
}

// Unpublish undoes Publish. It removes target only if that is empty.
func (p *Pool) Unpublish(ctx context.Context, id, target string) error {
	unlock, err := p.locks.take(ctx, key{volumes, id})
	if err != nil {
		return err
	}
	defer unlock()
	if err := p.exists(key{volumes, id}); err != nil {
		return err
	}
	if err := p.unmount(id, target); err != nil {
		return err
	}
	info, err := os.Lstat(target)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case !info.IsDir() && (!info.Mode().IsRegular() || info.Size() > 0):
		return fmt.Errorf("%w: %s is not a mount point of volume %q", ErrInvalid, target, id)
	}
	return os.Remove(target)
}
