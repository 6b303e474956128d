package disk

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"
)

// Snapshot is a volume's image at one point in time.
type Snapshot struct {
	ID      string    `json:"-"`
	Size    int64     `json:"-"`
	Mode    Mode      `json:"mode"`
	Volume  string    `json:"volume"`
	Group   string    `json:"group,omitempty"`
	Created time.Time `json:"created"`
}

// Snapshot returns one snapshot. A member of a group exists only while its group does.
func (p *Pool) Snapshot(id string) (Snapshot, error) {
	k := key{snapshots, id}
	snapshot, err := readRecord[Snapshot](p, k)
	if err == nil && snapshot.Group != "" {
		err = p.exists(key{groups, snapshot.Group})
	}
	if err != nil {
		return Snapshot{}, err
	}
	snapshot.ID = id
	snapshot.Size, err = p.imageSize(k)
	return snapshot, err
}

// Snapshots returns every snapshot, in order of ID.
func (p *Pool) Snapshots() ([]Snapshot, error) { return list(p, snapshots, p.Snapshot) }

// CreateSnapshot takes a snapshot of a volume, or returns the one taken before under this name.
func (p *Pool) CreateSnapshot(ctx context.Context, name, volumeID string) (Snapshot, error) {
	k := key{snapshots, idFor(name)}
	unlock, err := p.locks.take(ctx, k, key{volumes, volumeID})
	if err != nil {
		return Snapshot{}, err
	}
	defer unlock()

	snapshot, err := p.Snapshot(k.id)
	switch {
	case errors.Is(err, ErrNotFound):
		if err := p.takeSnapshots([]Snapshot{{ID: k.id, Volume: volumeID}}); err != nil {
			return Snapshot{}, fmt.Errorf("create %s: %w", k, err)
		}
		return p.Snapshot(k.id)
	case err == nil && snapshot.Volume != volumeID:
		return Snapshot{}, fmt.Errorf("%s %w: it is of volume %q", k, ErrConflict, snapshot.Volume)
	}
	return snapshot, err
}

// takeSnapshots takes the wanted snapshots at one point in time. The caller holds their volumes' locks.
func (p *Pool) takeSnapshots(wanted []Snapshot) error {
	var (
		ids    []string
		drafts []*draft
		images []*os.File
	)
	defer func() {
		for _, d := range drafts {
			p.discard(d)
		}
	}()
	for i := range wanted {
		volume, err := p.Volume(wanted[i].Volume)
		if err != nil {
			return err
		}
		d, err := p.draftSnapshot(volume.ID)
		if err != nil {
			return err
		}
		wanted[i].Mode = volume.Mode
		ids, drafts, images = append(ids, volume.ID), append(drafts, d), append(images, d.image)
	}
	moment, err := p.capture(ids, images)
	if err != nil {
		return err
	}
	for i, snapshot := range wanted {
		snapshot.Created = moment
		if err := publish(p, drafts[i], key{snapshots, snapshot.ID}, snapshot); err != nil {
			return err
		}
	}
	return nil
}

// draftSnapshot sets aside room for the data that the volume alone holds. A copy takes that
// much now; after a reflink the volume may take it later, as it overwrites what it shares.
func (p *Pool) draftSnapshot(volumeID string) (*draft, error) {
	if err := p.flush(volumeID); err != nil {
		return nil, err
	}
	_, held, err := p.measure(volumeID)
	if err != nil {
		return nil, err
	}
	return p.newDraft(held.written)
}

// DeleteSnapshot deletes a snapshot that belongs to no group. Volumes made from it stay.
func (p *Pool) DeleteSnapshot(ctx context.Context, id string) error {
	k := key{snapshots, id}
	unlock, err := p.locks.take(ctx, k)
	if err != nil {
		return err
	}
	defer unlock()
	if snapshot, err := p.Snapshot(id); err == nil && snapshot.Group != "" {
		return fmt.Errorf("%w: %s is part of group %q; delete the group", ErrInvalid, k, snapshot.Group)
	}
	return p.remove(k)
}
