package filetree

import (
	"context"
	"maps"
	"slices"

	"cofferdam.dev/cofferdam/internal/data/filetree/sidecar"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// merger builds a tree from the records of a pass and the entries that it missed.
type merger struct {
	*backup
	tree *treeBuilder
	// missed holds what is still to be added, in the sidecar's order.
	missed []*item
	// dirs holds the directories that lead to the latest record.
	dirs []string
	// newFirstLink has a key for each replaced file. Its value is the hard link, if any, that became the file's first name.
	newFirstLink map[string]string
	firstLinks   map[inodeID]*item
}

// merge returns the tree of a pass with the missed entries added. It reads the pass from its checkpoint.
func (b *backup) merge(ctx context.Context, checkpoint repository.SnapshotID, missed map[string]*item) (*treeBuilder, error) {
	snapshot, err := b.repo.Snapshot(ctx, checkpoint)
	if err != nil {
		return nil, err
	}
	pass, err := readVolume(ctx, b.repo, snapshot)
	if err != nil {
		return nil, err
	}
	m := &merger{backup: b, tree: b.newTree(ctx), newFirstLink: map[string]string{}, firstLinks: map[inodeID]*item{}}
	m.missed = slices.SortedFunc(maps.Values(missed), func(a, b *item) int { return sidecar.Compare(a.record.Path, b.record.Path) })
	err = pass.each(ctx, everything, func(r *sidecar.Record) error { return m.addRecord(ctx, r) })
	for err == nil && len(m.missed) > 0 {
		err = m.addMissed(ctx)
	}
	return m.tree, err
}

// addRecord adds what was missed before a record of the pass, and then the record or what has replaced it.
func (m *merger) addRecord(ctx context.Context, r *sidecar.Record) (err error) {
	for len(m.missed) > 0 && sidecar.Compare(m.missed[0].record.Path, r.Path) < 0 {
		if err := m.addMissed(ctx); err != nil {
			return err
		}
	}
	if len(m.missed) > 0 && m.missed[0].record.Path == r.Path {
		if r.Type != sidecar.Directory {
			m.newFirstLink[r.Path] = ""
			return m.addMissed(ctx)
		}
		// A file cannot replace a directory, whose contents may be nowhere else in the backup.
		if m.missed[0].record.Type != sidecar.Directory {
			m.problems.lose(r.Path, errKeptMoving)
		}
		m.missed = m.missed[1:]
	}
	if first, replaced := m.newFirstLink[r.HardLink]; replaced {
		if first == "" {
			m.newFirstLink[r.HardLink] = r.Path
		}
		r.HardLink = first
	}
	var object repository.ObjectID
	switch r.Type {
	case sidecar.Regular:
		object, err = repository.ParseObjectID(r.Object)
	case sidecar.Symlink:
		object, err = m.writer.WriteBytes(ctx, []byte(r.Target))
	}
	if err != nil {
		return err
	}
	return m.add(ctx, r, object)
}

func (m *merger) addMissed(ctx context.Context) error {
	it := m.missed[0]
	m.missed = m.missed[1:]
	if it.stat.Links > 1 && it.record.Type != sidecar.Directory && it.record.Type != sidecar.Unreadable {
		if first := m.firstLinks[inodeOf(it.stat)]; first != nil && first.stat.ChangeTime == it.stat.ChangeTime {
			it.linkTo(first)
		} else {
			m.firstLinks[inodeOf(it.stat)] = it
		}
	}
	return m.add(ctx, &it.record, it.object)
}

// add reports a record as lost if a file has taken the place of its directory.
func (m *merger) add(ctx context.Context, r *sidecar.Record, object repository.ObjectID) error {
	if parent, _ := sidecar.Split(r.Path); r.Path != "" {
		i := slices.Index(m.dirs, parent)
		if i < 0 {
			m.problems.lose(r.Path, errKeptMoving)
			return nil
		}
		m.dirs = m.dirs[:i+1]
	}
	if r.Type == sidecar.Directory {
		m.dirs = append(m.dirs, r.Path)
	}
	return m.tree.add(ctx, r, object)
}
