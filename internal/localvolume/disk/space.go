package disk

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
)

// Usage is how full a file system is. A raw block volume has only Bytes.
type Usage struct {
	Bytes, UsedBytes, FreeBytes    int64
	Inodes, UsedInodes, FreeInodes int64
}

type fsStats struct {
	Usage
	copyOnWrite bool // every write goes to new blocks, so none can be set aside
}

// holding is the disk space that one file shares with no other.
type holding struct{ allocated, written int64 }

// Available returns the bytes that can still be promised: the disk's free space, less the
// reserve, less what the volumes would take if each were overwritten from end to end.
func (p *Pool) Available() (int64, error) {
	p.space.Lock()
	defer p.space.Unlock()
	return p.available()
}

func (p *Pool) available() (int64, error) {
	// Reservations are read before free space, so a write in between is counted twice and not missed.
	reserved, err := p.reserved()
	if err != nil {
		return 0, err
	}
	stats, err := statFS(p.dir)
	if err != nil {
		return 0, err
	}
	return max(0, stats.FreeBytes-stats.Bytes/100*p.reservePercent-reserved), nil
}

// reserved adds up the blocks that were promised and are not yet held. A block that a volume shares
// with a snapshot is one of them, since writing to it takes a new one.
func (p *Pool) reserved() (total int64, err error) {
	ids, err := p.ids(volumes)
	if err != nil {
		return 0, err
	}
	for _, id := range ids {
		size, held, err := p.measure(id)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return 0, err
		}
		total += max(0, size-held.allocated)
	}
	for d := range p.drafts {
		held, err := p.holding(d.image)
		if err != nil {
			return 0, err
		}
		total += max(0, d.promised-held.allocated)
	}
	return total, nil
}

func (p *Pool) measure(id string) (size int64, held holding, err error) {
	image, err := os.Open(p.path(volumes, id, imageFile))
	if err != nil {
		return 0, held, err
	}
	defer release(image)
	info, err := image.Stat()
	if err != nil {
		return 0, held, err
	}
	held, err = p.holding(image)
	return info.Size(), held, err
}

func (p *Pool) holding(image *os.File) (holding, error) {
	var held holding
	err := eachExtent(image, false, func(m mapping) {
		if m.flags&extentShared == 0 {
			held.allocated += m.Length
		}
		if m.flags&(extentShared|extentUnwritten) == 0 {
			held.written += m.Length
		}
	})
	if !errors.Is(err, errors.ErrUnsupported) {
		return held, err
	}
	// With no map of extents, assume the worst of each number.
	allocated, err := allocatedBytes(image)
	if p.reflinks {
		return holding{written: allocated}, err
	}
	return holding{allocated: allocated, written: allocated}, err
}

// checkRoom is called with p.space held.
func (p *Pool) checkRoom(need int64) error {
	available, err := p.available()
	if err != nil {
		return err
	}
	if need > available {
		return fmt.Errorf("%w in %s: %d MiB are needed and %d MiB are left to promise; delete volumes or snapshots, or enlarge the disk",
			ErrNoRoom, p.dir, (need+1<<20-1)>>20, available>>20)
	}
	return nil
}

// extend grows an image to size and fills its holes with real blocks where the disk can, which
// keeps other users of the disk from taking them. It is called with p.space held.
func (p *Pool) extend(image *os.File, size int64) error {
	if p.preallocate {
		if err := allocate(image, size); err != nil && !errors.Is(err, errors.ErrUnsupported) {
			return err
		}
	}
	return image.Truncate(size)
}
