package disk

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"time"
)

// capture copies the volumes' images to empty files, all as they were at the moment it returns.
// The caller holds the volumes' locks.
//
// File systems are frozen meanwhile. A raw device cannot be, and a file system that someone else
// froze may thaw, so the kernel's count of writes has to prove that nothing changed. One reflink
// needs no proof, as it is atomic.
func (p *Pool) capture(ids []string, targets []*os.File) (moment time.Time, err error) {
	var devices []loop
	for _, id := range ids {
		loops, err := p.loops(id)
		if err != nil {
			return moment, err
		}
		devices = append(devices, loops...)
	}
	var thaws []func() error
	defer func() {
		for _, thaw := range thaws {
			err = errors.Join(err, thaw())
		}
	}()
	for _, id := range ids {
		thaw, err := p.freeze(id)
		if err != nil {
			return moment, fmt.Errorf("freeze volume %q: %w", id, err)
		}
		thaws = append(thaws, thaw)
	}
	for _, device := range devices {
		if err := syncPath(device.path); err != nil {
			return moment, err
		}
	}
	if p.reflinks && len(ids) == 1 {
		devices = nil
	}
	return time.Now().UTC(), whileUnwritten(devices, func() error {
		for i, id := range ids {
			if err := p.copyImage(targets[i], key{volumes, id}); err != nil {
				return err
			}
		}
		return nil
	})
}

// whileUnwritten calls do, and fails if one of the devices was written to meanwhile.
func whileUnwritten(devices []loop, do func() error) error {
	var before []writeCount
	for _, device := range devices {
		count, err := device.writes()
		if err != nil {
			return err
		}
		before = append(before, count)
	}
	if err := do(); err != nil {
		return err
	}
	for i, device := range devices {
		count, err := device.writes()
		if err != nil {
			return err
		}
		if count.inFlight > 0 || count.sectors != before[i].sectors {
			return fmt.Errorf("%w: %s was written to during the copy, which is therefore not one point in time; pause the writer and try again",
				ErrInUse, device.path)
		}
	}
	return nil
}

// flush writes out what is cached for a volume, so that it can be measured and its freeze is short.
func (p *Pool) flush(id string) error {
	root, err := p.openRoot(id)
	if err != nil {
		return err
	}
	if root != nil {
		defer release(root)
		if err := syncFS(root); err != nil {
			return err
		}
	}
	loops, err := p.loops(id)
	for _, device := range loops {
		err = errors.Join(err, syncPath(device.path))
	}
	return err
}

// freeze stops writes to a volume's file system, if it is mounted. A freeze outlives the process
// that asked for it, so a mark on disk tells the next Open to thaw.
func (p *Pool) freeze(id string) (thaw func() error, err error) {
	nothing := func() error { return nil }
	root, err := p.openRoot(id)
	if root == nil {
		return nothing, err
	}
	mark := p.path(volumes, id, frozenFile)
	if err := os.WriteFile(mark, nil, 0o600); err != nil {
		release(root)
		return nil, err
	}
	if ours, err := freezeFS(root); !ours {
		// Whoever froze it before us, such as a backup hook, will thaw it.
		release(root)
		return nothing, errors.Join(err, os.Remove(mark))
	}
	return func() error {
		defer release(root)
		if err := thawFS(root); err != nil {
			return fmt.Errorf("thaw volume %q: %w", id, err)
		}
		return os.Remove(mark)
	}, nil
}

// thawMarked thaws a volume if the pool froze it.
func (p *Pool) thawMarked(id string) error {
	mark := p.path(volumes, id, frozenFile)
	if _, err := os.Stat(mark); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	root, err := p.openRoot(id)
	if root != nil {
		defer release(root)
		err = thawFS(root)
	}
	if err != nil {
		return fmt.Errorf("thaw volume %q: %w", id, err)
	}
	return os.Remove(mark)
}

func (p *Pool) thawLeftovers() error {
	ids, err := p.ids(volumes)
	for _, id := range ids {
		err = errors.Join(err, p.thawMarked(id))
	}
	return err
}

// openRoot opens a directory of the volume's file system. It returns nil if that is not mounted.
func (p *Pool) openRoot(id string) (*os.File, error) {
	loops, err := p.loops(id)
	if err != nil {
		return nil, err
	}
	// What a pod made of a raw volume is its own business.
	if volume, err := p.Volume(id); err == nil && volume.Mode == Block {
		return nil, nil
	}
	i := slices.IndexFunc(loops, func(l loop) bool { return !l.readOnly })
	if i < 0 {
		return nil, nil
	}
	return loops[i].openRoot()
}

// copyImage makes an empty file the same as the image of source.
func (p *Pool) copyImage(target *os.File, source key) error {
	image, err := os.Open(p.path(source.shelf, source.id, imageFile))
	if err != nil {
		return err
	}
	defer release(image)
	if p.reflinks {
		return reflink(target, image)
	}
	info, err := image.Stat()
	if err != nil {
		return err
	}
	// Cached pages of blocks that were only set aside would pass for data.
	if err := dropCache(image); err != nil {
		return err
	}
	buffer := make([]byte, 1<<20)
	for offset := int64(0); offset < info.Size(); {
		start, end, err := nextData(image, offset)
		if errors.Is(err, io.EOF) {
			break
		}
		if err = errors.Join(err, p.life.Err()); err != nil {
			return err
		}
		offset = min(end, start+64<<20)
		if _, err := io.CopyBuffer(io.NewOffsetWriter(target, start), io.NewSectionReader(image, start, offset-start), buffer); err != nil {
			return err
		}
	}
	return target.Truncate(info.Size())
}
