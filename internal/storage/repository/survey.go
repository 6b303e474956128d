package repository

import (
	"context"
	"math"
	"sync"

	"github.com/kopia/kopia/repo/blob"
	"github.com/kopia/kopia/repo/content"
)

// packSurvey learns which packs exist, as far as a backup asks, so that it reuses nothing from one that is lost or cut short.
type packSurvey struct {
	// sizes maps the IDs of packs to their lengths.
	sizes sync.Map

	mu     sync.Mutex
	listed map[blob.ID]bool
}

func (r *Repository) startSurvey() { r.survey.Store(&packSurvey{listed: map[blob.ID]bool{}}) }

// vouchFor notes a pack of this client's own, which it may not have sent yet. A nil survey needs no note.
func (s *packSurvey) vouchFor(pack blob.ID) {
	if s != nil {
		s.sizes.LoadOrStore(pack, int64(math.MaxInt64))
	}
}

// shardOf returns the prefix to list for a pack. It keeps a listing to a few requests, and a small backup from listing all of a large repository.
func (s *packSurvey) shardOf(pack blob.ID, packs int) blob.ID {
	const perListing, singly = 2000, 4
	if packs > perListing && len(s.listed) < singly {
		return pack
	}
	length := 1
	for ; packs > perListing && length < 3; length++ {
		packs /= 16
	}
	return pack[:min(length, len(pack))]
}

// isLost reports whether a chunk's stored copy is known to be damaged or, once a Writer was made, is not in the store.
func (r *Repository) isLost(ctx context.Context, info content.Info) (bool, error) {
	if s := r.survey.Load(); s != nil {
		size, known := s.sizes.Load(info.PackBlobID)
		if !known {
			if err := s.lookFor(ctx, r, info); err != nil {
				return false, err
			}
			size, _ = s.sizes.Load(info.PackBlobID)
		}
		if size := size.(int64); size < endOf(info) {
			r.damage.noteEnd(info.PackBlobID, size)
		}
	}
	return r.damage.covers(info), nil
}

func endOf(info content.Info) int64 { return int64(info.PackOffset) + int64(info.PackedLength) }

func (s *packSurvey) lookFor(ctx context.Context, r *Repository, info content.Info) error {
	pack := info.PackBlobID
	if stored, err := r.contents.entry(info.ContentID); err != nil || stored.PackBlobID != pack {
		s.vouchFor(pack) // It was begun before this survey.
		return nil       //nolint:nilerr // That is what the error says.
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	// A pack that its shard's listing lacks may be newer than that.
	for _, prefix := range []blob.ID{s.shardOf(pack, r.indexes.view().Packs()), pack} {
		if _, known := s.sizes.Load(pack); known || s.listed[prefix] {
			continue
		}
		prefixes := []blob.ID{prefix}
		if len(prefix) == 1 { // Whatever reuses data reuses directories too.
			prefixes = content.PackBlobIDPrefixes
		}
		err := forEach(ctx, len(prefixes), len(prefixes), func(ctx context.Context, i int) error {
			found, err := r.blobs.list(ctx, string(prefixes[i]))
			for _, b := range found {
				s.sizes.Store(blob.ID(b.ID), b.Size)
			}
			return err
		})
		if err != nil {
			return err
		}
		for _, prefix := range prefixes {
			s.listed[prefix] = true
		}
	}
	s.sizes.LoadOrStore(pack, int64(0))
	return nil
}
