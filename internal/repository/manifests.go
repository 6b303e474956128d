package repository

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"io"
	"math"
	"sync"

	"github.com/kopia/kopia/repo/content"
	"github.com/kopia/kopia/repo/manifest"
)

// manifests reads and changes kopia's manifests, passing over those that are damaged.
type manifests struct {
	repo *Repository
	view *manifest.Manager

	mu sync.Mutex
	// loaded spares a request for each manifest whenever the index changes.
	loaded map[content.ID][]byte
	// damage is the first that was passed over.
	damage error
}

func newManifests(ctx context.Context, r *Repository) (m *manifests, err error) {
	m = &manifests{repo: r, loaded: map[content.ID][]byte{}}
	m.view, err = newManifestManager(ctx, manifestSource{r.contents, m, true})
	return m, err
}

// newManifestManager returns one that never compacts of its own accord: that is for QuickMaintenance.
func newManifestManager(ctx context.Context, source manifestSource) (*manifest.Manager, error) {
	return manifest.NewManager(ctx, source, manifest.ManagerOptions{AutoCompactionThreshold: math.MaxInt}, nil)
}

// manifestSource is how kopia's manifest manager reaches contents.
type manifestSource struct {
	*content.WriteManager

	owner    *manifests
	tolerant bool
}

func (s manifestSource) GetContent(ctx context.Context, id content.ID) ([]byte, error) {
	m := s.owner
	m.mu.Lock()
	data, known := m.loaded[id]
	m.mu.Unlock()
	if known {
		return data, nil
	}
	data, err := reader{m.repo, s.WriteManager}.readContent(withExactReads(ctx), id)
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case err == nil:
		m.loaded[id] = data
		return data, nil
	case s.tolerant && errors.Is(err, ErrCorrupt):
		if m.damage == nil {
			m.damage = err
		}
		return noManifests()
	case errors.Is(err, content.ErrContentNotFound):
		// kopia would try again for ever.
		return nil, corruptf("manifest %s is not in the index", id)
	default:
		return nil, err
	}
}

var noManifests = sync.OnceValues(func() ([]byte, error) {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, err := io.WriteString(w, `{"entries":[]}`)
	err = errors.Join(err, w.Close())
	return packed.Bytes(), err
})

// firstDamage returns the damage that was passed over, if there was any.
func (m *manifests) firstDamage() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.damage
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

// change applies edit and stores the result, all of it or none.
func (m *manifests) change(ctx context.Context, tolerant bool, edit func(context.Context, *manifest.Manager) error) error {
	if m.repo.config.ReadOnly {
		return ErrReadOnly
	}
	return guarded(ctx, func(ctx context.Context) error {
		return m.commit(ctx, manifestSource{m.repo.newSession(nil), m, tolerant}, edit)
	})
}

// commit applies edit and flushes source. kopia writes the index, which makes the manifests visible, after every pack.
func (m *manifests) commit(ctx context.Context, source manifestSource, edit func(context.Context, *manifest.Manager) error) error {
	manager, err := newManifestManager(ctx, source)
	if err != nil {
		return err
	}
	if err := edit(ctx, manager); err != nil {
		return err
	}
	if err := manager.Flush(ctx); err != nil {
		return err
	}
	return source.Flush(ctx)
}

func deleteManifests(ctx context.Context, manager *manifest.Manager, ids []manifest.ID) error {
	for _, id := range ids {
		if err := manager.Delete(ctx, id); err != nil {
			return err
		}
	}
	return nil
}

func (m *manifests) delete(ctx context.Context, ids []manifest.ID) error {
	if len(ids) == 0 {
		return nil
	}
	return m.change(ctx, true, func(ctx context.Context, manager *manifest.Manager) error {
		return deleteManifests(ctx, manager, ids)
	})
}
