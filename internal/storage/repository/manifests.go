package repository

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/kopia/kopia/repo/content"
	"github.com/kopia/kopia/repo/manifest"

	"cofferdam.dev/cofferdam/internal/storage/repository/indexset"
)

// manifests reads kopia's manifests, passing over the pieces that are damaged.
type manifests struct {
	repo *Repository
	// merging is held by the one writer that may merge.
	merging sync.Mutex

	mu sync.Mutex
	// read holds the pieces that were last in the index, and those that this client has written since.
	read map[content.ID]manifestPiece
	set  *manifestSet
}

// manifestSet is the manifests as of one view of the index. It never changes.
type manifestSet struct {
	segments []*indexset.Segment
	// sound are the pieces that could be read, smallest first.
	sound []soundPiece
	// damage is that of one of the others, if there are any.
	damage error
	latest latestEntries
}

type soundPiece struct {
	content.Info
	manifestPiece
}

// current returns the manifests that this client's view of the index leads to.
func (m *manifests) current(ctx context.Context) (*manifestSet, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for {
		// Reading refreshes the index if a piece is gone, as it may have been merged and pruned.
		view := m.repo.indexes.view()
		if m.set != nil && slices.Equal(m.set.segments, view.Segments()) {
			return m.set, nil
		}
		set, err := m.load(ctx, view)
		if err != nil {
			return nil, err
		}
		if m.set = set; set.damage == nil {
			return set, nil
		}
	}
}

func (m *manifests) load(ctx context.Context, view *indexset.View) (*manifestSet, error) {
	infos := view.Pieces()
	pieces, failures := make([]manifestPiece, len(infos)), make([]error, len(infos))
	err := forEach(ctx, indexRequests, len(infos), func(ctx context.Context, i int) error {
		var known bool
		if pieces[i], known = m.read[infos[i].ContentID]; known {
			return nil
		}
		if pieces[i], failures[i] = m.readPiece(ctx, infos[i].ContentID); errors.Is(failures[i], ErrCorrupt) {
			return nil
		}
		return failures[i]
	})
	if err != nil {
		return nil, err
	}
	set := &manifestSet{segments: view.Segments(), latest: latestEntries{}}
	m.read = map[content.ID]manifestPiece{}
	for i, info := range infos {
		if failures[i] != nil {
			set.damage = failures[i]
			continue
		}
		m.read[info.ContentID], set.sound = pieces[i], append(set.sound, soundPiece{info, pieces[i]})
		set.latest.add(pieces[i])
	}
	return set, nil
}

func (m *manifests) readPiece(ctx context.Context, id content.ID) (manifestPiece, error) {
	packed, err := m.repo.readContentBy(ctx, id, exactReads)
	if err != nil {
		return manifestPiece{}, err
	}
	piece, err := decodePiece(packed)
	if err != nil {
		return piece, corruptf("manifest %s: %w", id, err)
	}
	return piece, nil
}

// remember spares reading a piece that this client has stored.
func (m *manifests) remember(id content.ID, piece manifestPiece) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.read[id] = piece
}

// firstDamage returns some of the damage that was last passed over, if there was any.
func (m *manifests) firstDamage() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.set == nil {
		return nil
	}
	return m.set.damage
}

// find returns the manifests that have labels, oldest first. The caller must not change them.
func (m *manifests) find(ctx context.Context, labels map[string]string) (found []*manifestEntry, err error) {
	set, err := m.current(ctx)
	if err != nil {
		return nil, err
	}
	keys := slices.Sorted(maps.Keys(labels))
	for _, e := range set.latest {
		if !e.Deleted && !slices.ContainsFunc(keys, func(key string) bool { return e.Labels[key] != labels[key] }) {
			found = append(found, e)
		}
	}
	slices.SortFunc(found, func(a, b *manifestEntry) int { return a.Modified.Compare(b.Modified) })
	return found, nil
}

// get returns manifest.ErrNotFound for one that was deleted, too.
func (m *manifests) get(ctx context.Context, id manifest.ID) (*manifestEntry, error) {
	set, err := m.current(ctx)
	if err != nil {
		return nil, err
	}
	if e := set.latest[id]; e != nil && !e.Deleted {
		return e, nil
	}
	return nil, fmt.Errorf("manifest %s: %w", id, manifest.ErrNotFound)
}
