package repository

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/kopia/kopia/repo/content"
	"github.com/kopia/kopia/repo/content/index"
	"github.com/kopia/kopia/repo/manifest"
)

// Manifests are written here and not by kopia's manager. That cannot store one under a given ID, loses a deletion
// made by a clock that is behind, and forgets deletions when it merges, so that a merge beside it undoes them.

// deletionMemory is how long merging keeps the word that a manifest was deleted.
const deletionMemory = 7 * day

// manifestEntry is kopia's form of a manifest or of its deletion. Of entries with one ID, the last modified counts.
type manifestEntry struct {
	ID       manifest.ID       `json:"id"`
	Labels   map[string]string `json:"labels"`
	Modified time.Time         `json:"modified"`
	Deleted  bool              `json:"deleted,omitempty"`
	Data     json.RawMessage   `json:"data"`
}

// manifestPiece is what one chunk of manifests holds, in gzip.
type manifestPiece struct {
	Entries []manifestEntry `json:"entries"`
}

func (p manifestPiece) encode() ([]byte, error) {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	w.Comment = rand.Text() // A piece must never deduplicate against one that a merge is deleting.
	err := errors.Join(json.NewEncoder(w).Encode(p), w.Close())
	return packed.Bytes(), err
}

func decodePiece(packed []byte) (p manifestPiece, err error) {
	text, err := gzip.NewReader(bytes.NewReader(packed))
	if err == nil {
		err = json.NewDecoder(text).Decode(&p)
	}
	return p, err
}

func newManifestID() manifest.ID { return manifest.ID(hex.EncodeToString(randomKey()[:16])) }

// manifestChange is applied whole or not at all.
type manifestChange struct {
	add    []manifestEntry
	remove []manifest.ID
	// recheck, if set, can stop it at the last moment. What is added late could undo a deletion.
	recheck func() error
}

// apply stores a change, in a session of its own.
func (m *manifests) apply(ctx context.Context, change manifestChange) error {
	if len(change.add)+len(change.remove) == 0 {
		return nil
	}
	w, err := m.repo.newWriter()
	if err != nil {
		return err
	}
	defer w.end(ctx)
	w.uploads.recheck = change.recheck
	return w.commit(ctx, change)
}

func (m *manifests) delete(ctx context.Context, ids []manifest.ID) error {
	return m.apply(ctx, manifestChange{remove: ids})
}

// commit flushes along with a change. kopia writes the index, which makes the manifests visible, after every pack.
func (w *Writer) commit(ctx context.Context, change manifestChange) error {
	entries := slices.Clone(change.add)
	for i := range entries {
		entries[i].Modified = w.repo.now().UTC()
	}
	for _, id := range change.remove {
		known, err := w.repo.manifests.view.GetMetadata(ctx, id)
		if errors.Is(err, manifest.ErrNotFound) {
			continue
		}
		if err != nil {
			return plainly(err)
		}
		entries = append(entries, manifestEntry{ID: id, Modified: w.repo.now.after(known.ModTime), Deleted: true})
	}
	if len(entries) == 0 {
		return nil
	}
	return w.commitPiece(ctx, manifestPiece{entries}, nil)
}

func (w *Writer) commitPiece(ctx context.Context, piece manifestPiece, replaced []content.ID) error {
	packed, err := piece.encode()
	if err != nil {
		return err
	}
	return w.flushAfter(ctx, func(ctx context.Context) error {
		_, err := w.writeContent(ctx, packed, manifest.ContentPrefix, content.NoCompression)
		for i := 0; err == nil && i < len(replaced); i++ {
			err = w.contents.DeleteContent(ctx, replaced[i])
		}
		return err
	})
}

// pieces returns the chunks that hold the manifests.
func (m *manifests) pieces(ctx context.Context) (ids []content.ID, err error) {
	err = m.repo.contents.IterateContents(ctx, content.IterateOptions{Range: index.PrefixRange(manifest.ContentPrefix)},
		func(info content.Info) error {
			ids = append(ids, info.ContentID)
			return nil
		})
	return ids, err
}

// addTo keeps, of the entries of one ID, the one that counts.
func (p manifestPiece) addTo(latest map[manifest.ID]manifestEntry) {
	for _, e := range p.Entries {
		if known, found := latest[e.ID]; !found || e.Modified.After(known.Modified) {
			latest[e.ID] = e
		}
	}
}

// readAll returns the entries that count, deletions too, and the sound pieces that they are from. whole says that all pieces are sound.
func (m *manifests) readAll(ctx context.Context) (latest map[manifest.ID]manifestEntry, sound []content.ID, whole bool, err error) {
	ids, err := m.pieces(ctx)
	if err != nil {
		return nil, nil, false, err
	}
	latest = map[manifest.ID]manifestEntry{}
	for _, id := range ids {
		packed, err := m.readPiece(ctx, id)
		if errors.Is(err, ErrCorrupt) || errors.Is(err, content.ErrContentNotFound) {
			continue
		}
		if err != nil {
			return nil, nil, false, err
		}
		piece, err := decodePiece(packed)
		if err != nil {
			return nil, nil, false, corruptf("manifest %s: %w", id, err)
		}
		sound = append(sound, id)
		piece.addTo(latest)
	}
	return latest, sound, len(sound) == len(ids), nil
}

// merge puts one piece in place of all the sound ones. It is safe beside any other change or merge.
func (m *manifests) merge(ctx context.Context) error {
	if err := m.repo.refreshIfStale(ctx); err != nil {
		return err
	}
	seen := *m.repo.refreshed.Load()
	latest, merged, whole, err := m.readAll(ctx)
	if err != nil || len(merged) < 2 {
		return err
	}
	// What a deletion refers to may be in a piece that could not be read.
	if cutoff := m.repo.now().Add(-deletionMemory); whole {
		maps.DeleteFunc(latest, func(_ manifest.ID, e manifestEntry) bool { return e.Deleted && e.Modified.Before(cutoff) })
	}
	w, err := m.repo.newWriter()
	if err != nil {
		return err
	}
	defer w.end(ctx)
	// A piece that arrived after a deletion was forgotten would undo it.
	w.uploads.recheck = m.repo.now.whileTrusted(seen)
	return w.commitPiece(ctx, manifestPiece{slices.AppendSeq([]manifestEntry{}, maps.Values(latest))}, merged)
}
