package repository

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"math"
	"slices"
	"sync"

	"github.com/kopia/kopia/repo/content"
	"github.com/kopia/kopia/repo/manifest"
)

// manifests reads kopia's manifests, passing over those that are damaged.
type manifests struct {
	repo *Repository
	view *manifest.Manager

	mu sync.Mutex
	// loaded spares a request for each manifest whenever the index changes.
	loaded map[content.ID][]byte
	// damaged are the pieces that were passed over.
	damaged map[content.ID]error
}

func newManifests(ctx context.Context, r *Repository) (m *manifests, err error) {
	m = &manifests{repo: r, loaded: map[content.ID][]byte{}, damaged: map[content.ID]error{}}
	m.view, err = manifest.NewManager(ctx, manifestSource{r.contents, m}, manifest.ManagerOptions{AutoCompactionThreshold: math.MaxInt}, nil)
	return m, err
}

// manifestSource is how kopia's manifest manager reaches contents.
type manifestSource struct {
	*content.WriteManager

	owner *manifests
}

func (s manifestSource) GetContent(ctx context.Context, id content.ID) ([]byte, error) {
	data, err := s.owner.readPiece(ctx, id)
	if errors.Is(err, ErrCorrupt) {
		return manifestPiece{[]manifestEntry{}}.encode()
	}
	return data, err
}

// readPiece returns ErrContentNotFound for one that was merged and pruned since it was listed. kopia then starts again.
func (m *manifests) readPiece(ctx context.Context, id content.ID) ([]byte, error) {
	m.mu.Lock()
	data, known := m.loaded[id]
	m.mu.Unlock()
	if known {
		return data, nil
	}
	data, err := m.repo.readContent(withReads(ctx, exactReads), id)
	if errors.Is(err, ErrCorrupt) && m.isMerged(ctx, id) {
		return nil, content.ErrContentNotFound
	}
	if err == nil {
		m.keep(id, data)
	} else if errors.Is(err, ErrCorrupt) {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.damaged[id] = err
	}
	return data, err
}

// readAhead fetches the pieces that the index names so far, while that is being refreshed. A piece never changes, and
// the new index decides which of them count. Damage is left for readPiece to find.
func (m *manifests) readAhead(ctx context.Context) error {
	ids, err := m.pieces(ctx)
	if err != nil {
		return plainly(err)
	}
	m.mu.Lock()
	ids = slices.DeleteFunc(ids, func(id content.ID) bool { return m.loaded[id] != nil || m.damaged[id] != nil })
	m.mu.Unlock()
	return forEach(withReads(ctx, exactReads), prefetchRequests, len(ids), func(ctx context.Context, i int) error {
		data, err := m.repo.contents.GetContent(ctx, ids[i])
		if isAccessError(err) {
			return contentError(ctx, ids[i], err)
		}
		if err == nil {
			m.keep(ids[i], data)
		}
		return nil
	})
}

func (m *manifests) keep(id content.ID, data []byte) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.loaded[id] = data
	delete(m.damaged, id)
}

func (m *manifests) isMerged(ctx context.Context, id content.ID) bool {
	info, err := m.repo.contents.ContentInfo(ctx, id)
	return errors.Is(err, content.ErrContentNotFound) || info.Deleted
}

// forgetMerged keeps a process that runs for months from holding every piece there ever was.
func (m *manifests) forgetMerged(ctx context.Context) {
	m.mu.Lock()
	defer m.mu.Unlock()
	maps.DeleteFunc(m.loaded, func(id content.ID, _ []byte) bool { return m.isMerged(ctx, id) })
	maps.DeleteFunc(m.damaged, func(id content.ID, _ error) bool { return m.isMerged(ctx, id) })
}

// firstDamage returns some of the damage that was passed over, if there was any.
func (m *manifests) firstDamage() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, err := range m.damaged {
		return err
	}
	return nil
}

// storedManifest is a manifest with its payload.
type storedManifest struct {
	*manifest.EntryMetadata

	payload json.RawMessage
}

// find returns the manifests that have labels, oldest first.
func (m *manifests) find(ctx context.Context, labels map[string]string) ([]storedManifest, error) {
	matches, err := m.view.Find(ctx, labels)
	if err != nil {
		return nil, plainly(err)
	}
	found := make([]storedManifest, 0, len(matches))
	for _, match := range matches {
		stored, err := m.get(ctx, match.ID)
		if errors.Is(err, manifest.ErrNotFound) {
			continue
		}
		if err != nil {
			return nil, err
		}
		found = append(found, stored)
	}
	return found, nil
}

func (m *manifests) get(ctx context.Context, id manifest.ID) (stored storedManifest, err error) {
	stored.EntryMetadata, err = m.view.Get(ctx, id, &stored.payload)
	return stored, plainly(err)
}
