package disk

import (
	"errors"
	"fmt"
	"os"
	"slices"
)

// Extent is a range of an image, in bytes.
type Extent struct{ Offset, Length int64 }

func (e Extent) end() int64 { return e.Offset + e.Length }

// mapping is an extent of a file, and where the disk has it.
type mapping struct {
	Extent
	physical uint64
	flags    uint32
}

// The kernel's FIEMAP_EXTENT flags.
const (
	extentLast      = 0x1
	extentUnknown   = 0x2
	extentDelayed   = 0x4
	extentUnwritten = 0x800
	extentMerged    = 0x1000
	extentShared    = 0x2000
)

// blank reports whether the extent was only set aside, and so reads as zeros.
func (m mapping) blank() bool {
	return m.flags&(extentUnwritten|extentUnknown|extentDelayed) == extentUnwritten
}

// sameAs reports whether two files have the very same blocks where these extents overlap. Any flag but the plain
// ones means that the address says too little, as in a compressed extent.
func (m mapping) sameAs(other mapping) bool {
	plain := func(m mapping) bool { return m.flags&^(extentLast|extentMerged) == extentShared }
	return plain(m) && plain(other) && m.physical-uint64(m.Offset) == other.physical-uint64(other.Offset)
}

// AllocatedBlocks returns a snapshot's size, and the extents outside which it reads as zeros.
func (p *Pool) AllocatedBlocks(id string) (size int64, allocated []Extent, err error) {
	snapshot, written, err := p.mapSnapshot(id)
	return snapshot.Size, differences(nil, written, snapshot.Size), err
}

// ChangedBlocks returns the target's size, and the extents outside which it is the same as the base.
//
// Neither image is ever written, so blocks that both hold at one moment are equal. The disk may give a block to another
// file once it is moved or freed, which is why the base is mapped again after the target.
func (p *Pool) ChangedBlocks(baseID, targetID string) (size int64, changed []Extent, err error) {
	base, before, err := p.mapSnapshot(baseID)
	if err != nil {
		return 0, nil, err
	}
	target, after, err := p.mapSnapshot(targetID)
	if err != nil {
		return 0, nil, err
	}
	if base.Volume != target.Volume {
		return 0, nil, fmt.Errorf("%w: snapshots %q and %q are of different volumes", ErrInvalid, baseID, targetID)
	}
	_, again, err := p.mapSnapshot(baseID)
	if err != nil {
		return 0, nil, err
	}
	if !slices.Equal(placesOf(before), placesOf(again)) {
		return 0, nil, fmt.Errorf("snapshot %q is %w: its blocks are being moved", baseID, ErrNotReady)
	}
	return target.Size, differences(before, after, target.Size), nil
}

// placesOf leaves out what changes as other files come and go: which extents are shared, and so where they are cut.
func placesOf(extents []mapping) (places []mapping) {
	for _, m := range extents {
		if last := len(places) - 1; last >= 0 && places[last].end() == m.Offset && places[last].physical+uint64(places[last].Length) == m.physical {
			places[last].Length += m.Length
		} else {
			places = append(places, mapping{Extent: m.Extent, physical: m.physical})
		}
	}
	return places
}

// mapSnapshot returns the extents of a snapshot that may hold data.
func (p *Pool) mapSnapshot(id string) (snapshot Snapshot, written []mapping, err error) {
	if snapshot, err = p.Snapshot(id); err != nil {
		return Snapshot{}, nil, err
	}
	// A base would be a whole copy that is kept for nothing.
	if !p.reflinks {
		return Snapshot{}, nil, fmt.Errorf("%w: the file system of %s has no reflinks, by which changed blocks are found", ErrNotReady, p.dir)
	}
	k := key{snapshots, id}
	image, err := os.Open(p.path(snapshots, id, imageFile))
	if err != nil {
		return Snapshot{}, nil, p.unreadable(k, err)
	}
	defer release(image)
	err = eachExtent(image, true, func(m mapping) {
		if !m.blank() {
			written = append(written, m)
		}
	})
	if errors.Is(err, errors.ErrUnsupported) {
		return Snapshot{}, nil, fmt.Errorf("%w: the file system of %s does not map extents", ErrNotReady, p.dir)
	}
	// A deletion renames the image and then empties it, which would look like holes.
	if now, lookErr := p.Snapshot(id); lookErr != nil || !now.Created.Equal(snapshot.Created) {
		return Snapshot{}, nil, fmt.Errorf("%s: %w any more", k, ErrNotFound)
	}
	return snapshot, written, err
}

// differences returns where, up to size, only one of two files has data, or the two have different blocks.
func differences(a, b []mapping, size int64) (differing []Extent) {
	// at returns the extent at an offset, if any, and how far that answer holds.
	at := func(extents *[]mapping, offset int64) (*mapping, int64) {
		for len(*extents) > 0 && (*extents)[0].end() <= offset {
			*extents = (*extents)[1:]
		}
		if len(*extents) == 0 {
			return nil, size
		}
		if first := &(*extents)[0]; first.Offset <= offset {
			return first, first.end()
		}
		return nil, (*extents)[0].Offset
	}
	for offset := int64(0); offset < size; {
		inA, untilA := at(&a, offset)
		inB, untilB := at(&b, offset)
		end := min(untilA, untilB, size)
		switch last := len(differing) - 1; {
		case inA == nil && inB == nil, inA != nil && inB != nil && inA.sameAs(*inB):
		case last >= 0 && differing[last].end() == offset:
			differing[last].Length += end - offset
		default:
			differing = append(differing, Extent{offset, end - offset})
		}
		offset = end
	}
	return differing
}
