package repository

import (
	"bytes"
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/klauspost/compress/gzip"
	"github.com/kopia/kopia/repo/manifest"
	"github.com/tidwall/gjson"
)

// manifestEntry is kopia's form of a manifest or of its deletion. Of entries with one ID, the last modified counts.
type manifestEntry struct {
	ID       manifest.ID       `json:"id"`
	Labels   map[string]string `json:"labels"`
	Modified time.Time         `json:"modified"`
	Deleted  bool              `json:"deleted,omitempty"`
	Data     jsonText          `json:"data"`
}

// jsonText is json.RawMessage as a string, which can share the memory of the text that it is from.
type jsonText string

func (t jsonText) MarshalJSON() ([]byte, error) {
	if t == "" {
		return []byte("null"), nil
	}
	return []byte(t), nil
}

func newManifestID() manifest.ID { return manifest.ID(hex.EncodeToString(randomKey()[:16])) }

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

// decodePiece skips over the manifests' data, most of which nobody will ask for. The cipher has vouched for the text.
func decodePiece(packed []byte) (p manifestPiece, err error) {
	reader, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return p, err
	}
	var text strings.Builder
	if _, err := io.Copy(&text, reader); err != nil {
		return p, err
	}
	for _, stored := range gjson.Get(text.String(), "entries").ForEach {
		var e manifestEntry
		for key, value := range stored.ForEach {
			switch key.Str {
			case "id":
				e.ID = manifest.ID(value.Str)
			case "labels":
				e.Labels = map[string]string{}
				for key, value := range value.ForEach {
					e.Labels[key.Str] = value.Str
				}
			case "modified":
				err = errors.Join(err, e.Modified.UnmarshalText([]byte(value.Str)))
			case "deleted":
				e.Deleted = value.Bool()
			case "data":
				e.Data = jsonText(value.Raw)
			}
		}
		p.Entries = append(p.Entries, e)
	}
	return p, err
}

// latestEntries has, of the entries of each ID, the one that counts.
type latestEntries map[manifest.ID]*manifestEntry

func (l latestEntries) add(p manifestPiece) {
	for i := range p.Entries {
		if e, known := &p.Entries[i], l[p.Entries[i].ID]; known == nil || e.Modified.After(known.Modified) {
			l[e.ID] = e
		}
	}
}

// piece has the entries oldest first. Neighbours are then alike, and compress better.
func (l latestEntries) piece() manifestPiece {
	p := manifestPiece{make([]manifestEntry, 0, len(l))}
	for _, e := range l {
		p.Entries = append(p.Entries, *e)
	}
	slices.SortFunc(p.Entries, func(a, b manifestEntry) int { return a.Modified.Compare(b.Modified) })
	return p
}
