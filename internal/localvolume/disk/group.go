package disk

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
)

// Group is snapshots of several volumes, all from one point in time.
type Group struct {
	ID        string
	Snapshots []Snapshot // at least one, in order of volume ID
}

// groupRecord is written after the group's snapshots and deleted before them.
type groupRecord struct {
	Volumes []string `json:"volumes"`
}

// members returns the snapshots that a group of these volumes has, and the keys that lock them.
func members(groupID string, volumeIDs []string) (wanted []Snapshot, keys []key) {
	for _, volumeID := range volumeIDs {
		id := idFor(groupID + "/" + volumeID)
		wanted = append(wanted, Snapshot{ID: id, Volume: volumeID, Group: groupID})
		keys = append(keys, key{snapshots, id})
	}
	return wanted, keys
}

// Group returns one group.
func (p *Pool) Group(id string) (Group, error) {
	k := key{groups, id}
	record, err := readRecord[groupRecord](p, k)
	if err != nil {
		return Group{}, err
	}
	if len(record.Volumes) == 0 {
		return Group{}, p.unreadable(k, errors.New("it names no volumes"))
	}
	group := Group{ID: id}
	wanted, _ := members(id, record.Volumes)
	for _, member := range wanted {
		snapshot, err := p.Snapshot(member.ID)
		if errors.Is(err, ErrNotFound) {
			err = p.unreadable(k, fmt.Errorf("snapshot %q is missing", member.ID))
		}
		if err != nil {
			return Group{}, err
		}
		group.Snapshots = append(group.Snapshots, snapshot)
	}
	return group, nil
}

// CreateGroup takes snapshots of all the volumes or of none, or returns those taken before under this name.
func (p *Pool) CreateGroup(ctx context.Context, name string, volumeIDs []string) (Group, error) {
	if len(volumeIDs) == 0 {
		return Group{}, fmt.Errorf("%w: a group needs at least one volume", ErrInvalid)
	}
	volumeIDs = slices.Compact(slices.Sorted(slices.Values(volumeIDs)))
	k := key{groups, idFor(name)}
	_, keys := members(k.id, volumeIDs)
	for _, id := range volumeIDs {
		keys = append(keys, key{volumes, id})
	}
	unlock, err := p.locks.take(ctx, append([]key{k}, keys...)...)
	if err != nil {
		return Group{}, err
	}
	defer unlock()

	record, err := readRecord[groupRecord](p, k)
	switch {
	case errors.Is(err, ErrNotFound):
		if err := p.buildGroup(k, volumeIDs); err != nil {
			return Group{}, fmt.Errorf("create %s: %w", k, err)
		}
	case err != nil:
		return Group{}, err
	case !slices.Equal(record.Volumes, volumeIDs):
		return Group{}, fmt.Errorf("%s %w: it is of volumes %q", k, ErrConflict, record.Volumes)
	}
	return p.Group(k.id)
}

func (p *Pool) buildGroup(k key, volumeIDs []string) error {
	wanted, keys := members(k.id, volumeIDs)
	if err := p.removeAll(keys); err != nil {
		return err
	}
	dir, err := os.MkdirTemp(p.path(scratch), "")
	if err != nil {
		return err
	}
	d := &draft{dir: dir}
	defer p.discard(d)
	if err = p.takeSnapshots(wanted); err == nil {
		err = publish(p, d, k, groupRecord{Volumes: volumeIDs})
	}
	if err != nil {
		return errors.Join(err, p.removeAll(append([]key{k}, keys...)))
	}
	return nil
}

// DeleteGroup deletes a group and its snapshots.
func (p *Pool) DeleteGroup(ctx context.Context, id string) error {
	k := key{groups, id}
	record, err := readRecord[groupRecord](p, k)
	if err != nil {
		return ignoreNotFound(err)
	}
	_, keys := members(id, record.Volumes)
	keys = append([]key{k}, keys...)
	unlock, err := p.locks.take(ctx, keys...)
	if err != nil {
		return err
	}
	defer unlock()
	return p.removeAll(keys)
}

func (p *Pool) removeAll(keys []key) error {
	for _, k := range keys {
		if err := p.remove(k); err != nil {
			return err
		}
	}
	return nil
}

// removeStrayMembers deletes the snapshots of groups that a crash left half made or half deleted.
func (p *Pool) removeStrayMembers() error {
	ids, err := p.ids(snapshots)
	if err != nil {
		return err
	}
	var strays []key
	for _, id := range ids {
		k := key{snapshots, id}
		snapshot, err := readRecord[Snapshot](p, k)
		if err == nil && snapshot.Group != "" && errors.Is(p.exists(key{groups, snapshot.Group}), ErrNotFound) {
			strays = append(strays, k)
		}
	}
	return p.removeAll(strays)
}
