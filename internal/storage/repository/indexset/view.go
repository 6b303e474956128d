package indexset

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/kopia/kopia/repo/content/index"

	"cofferdam.dev/cofferdam/internal/storage/store"
)

const (
	// CoverTime is the least that a blob stays after another has covered it. A listing is not taken at one instant,
	// but one that takes less than this cannot miss both.
	CoverTime = 30 * time.Second
	// The newest keptBlobs stay for keptTime, for a program that lists the store and then takes hours to copy it.
	keptBlobs, keptTime = 200, 6 * time.Hour
)

// View is the index as of one listing. It never changes.
type View struct {
	Listing

	// segments are those that count, oldest first.
	segments []*Segment
	// listed has the time of each index blob, which is zero for one that this client has written since.
	listed map[string]time.Time
	floor  int64
}

// Missing returns the blobs that have to be read besides read, which is by ID, before a view can be made.
// Reading some of them may show that others are covered.
func (l Listing) Missing(read map[string]*Segment) []store.Blob {
	covered := l.covered(read)
	return slices.DeleteFunc(slices.Clone(l.Blobs), func(b store.Blob) bool { return read[b.ID] != nil || covered[b.ID] })
}

func (l Listing) covered(read map[string]*Segment) map[string]bool {
	covered := map[string]bool{}
	for _, b := range l.Blobs {
		if s := read[b.ID]; s != nil {
			for id := range s.note.Covers {
				covered[id] = true
			}
		}
	}
	return covered
}

// View takes segments of which none is Missing, or that were all of an earlier view.
func (l Listing) View(read map[string]*Segment) *View {
	v, covered := &View{Listing: l, listed: map[string]time.Time{}}, l.covered(read)
	for _, b := range slices.Concat(l.Blobs, l.superseded) {
		v.listed[b.ID] = b.Modified
	}
	for _, b := range l.Blobs {
		if s := read[b.ID]; s != nil && !covered[b.ID] {
			v.segments, v.floor = append(v.segments, s), max(v.floor, s.note.Floor)
		}
	}
	slices.SortFunc(v.segments, func(a, b *Segment) int {
		return cmp.Or(cmp.Compare(a.span.last, b.span.last), cmp.Compare(b.Size, a.Size), cmp.Compare(a.ID, b.ID))
	})
	return v
}

// With returns the view after this client has stored a segment.
func (v *View) With(s *Segment) *View {
	if _, seen := v.listed[s.ID]; seen {
		return v
	}
	l, read := v.Listing, v.ByID()
	l.Blobs, read[s.ID] = append(slices.Clip(l.Blobs), store.Blob{ID: s.ID, Size: s.Size}), s
	return l.View(read)
}

// Without returns the view after this client has deleted blobs that were covered.
func (v *View) Without(ids []string) *View {
	gone := map[string]bool{}
	for _, id := range ids {
		gone[id] = true
	}
	isGone := func(b store.Blob) bool { return gone[b.ID] }
	l := v.Listing
	l.Blobs, l.superseded = slices.DeleteFunc(slices.Clone(l.Blobs), isGone), slices.DeleteFunc(slices.Clone(l.superseded), isGone)
	return l.View(v.ByID())
}

// NewSince counts the blobs that an earlier view did not list.
func (v *View) NewSince(earlier *View) (n int) {
	for id := range v.listed {
		if _, known := earlier.listed[id]; !known {
			n++
		}
	}
	return n
}

// Explains reports whether each segment of an earlier view is listed or covered. If not, it was
// covered long ago, or the listing has missed both it and its cover.
func (v *View) Explains(earlier *View) bool {
	covered := v.covered(v.ByID())
	return !slices.ContainsFunc(earlier.segments, func(s *Segment) bool {
		_, listed := v.listed[s.ID]
		return !listed && !covered[s.ID]
	})
}

// StandIns returns the segments that stand in for damaged blobs.
func (v *View) StandIns() []*Segment {
	return slices.DeleteFunc(slices.Clone(v.segments), func(s *Segment) bool { return !s.StandIn })
}

// ByID returns the segments that count, in a new map.
func (v *View) ByID() map[string]*Segment {
	byID := make(map[string]*Segment, len(v.segments))
	for _, s := range v.segments {
		byID[s.ID] = s
	}
	return byID
}

// Segments returns those that count, oldest first. The caller must not change the slice.
func (v *View) Segments() []*Segment { return v.segments }

// Size is that of the blobs that count.
func (v *View) Size() (size int64) {
	for _, s := range v.segments {
		size += s.Size
	}
	return size
}

// Count is the number of entries, with those that do not count.
func (v *View) Count() (n int) {
	for _, s := range v.segments {
		n += s.entries.ApproximateCount()
	}
	return n
}

// Packs is how many the index names, at most.
func (v *View) Packs() (n int) {
	for _, s := range v.segments {
		n += s.packs
	}
	return n
}

// Floor is the time after which a new entry must be dated. An entry that was dropped can come back, with
// a merge that ran beside the one that dropped it, and must not then hide a newer copy whose writer's clock was behind.
func (v *View) Floor() int64 { return v.floor }

// LookUp returns the entry that counts for a chunk.
func (v *View) LookUp(id index.ID) (index.Info, bool, error) {
	info, holder, err := v.winner(id)
	return info, holder != nil && !v.hides(info), err
}

func (v *View) hides(info index.Info) bool {
	return info.Deleted && info.TimestampSeconds <= v.Watermark
}

// winner also returns the newest of the segments that have that entry.
func (v *View) winner(id index.ID) (best index.Info, holder *Segment, err error) {
	key := keyOf(id)
	for _, s := range v.segments {
		info, found, err := s.lookUp(id, key)
		if err != nil {
			return index.Info{}, nil, err
		}
		if found && (holder == nil || !beats(best, info)) {
			best, holder = info, s
		}
	}
	return best, holder, nil
}

// beats is kopia's order of the entries of one chunk.
func beats(a, b index.Info) bool {
	switch {
	case a.TimestampSeconds != b.TimestampSeconds:
		return a.TimestampSeconds > b.TimestampSeconds
	case a.Deleted != b.Deleted:
		return b.Deleted
	}
	return a.PackBlobID > b.PackBlobID
}

// Each visits the entry that counts for every chunk.
func (v *View) Each(visit func(index.Info) error) error {
	merged := make(index.Merged, len(v.segments))
	for i, s := range v.segments {
		merged[i] = s.entries
	}
	return merged.Iterate(index.AllIDs, func(info index.Info) error {
		if v.hides(info) {
			return nil
		}
		return visit(info)
	})
}

// Pieces returns the live chunks that hold manifests, smallest first.
func (v *View) Pieces() []index.Info {
	latest := index.Builder{}
	for _, s := range v.segments {
		for _, info := range s.pieces {
			latest.Add(info)
		}
	}
	pieces := slices.DeleteFunc(slices.Collect(maps.Values(latest)), func(info index.Info) bool { return info.Deleted })
	slices.SortFunc(pieces, func(a, b index.Info) int { return cmp.Compare(a.PackedLength, b.PackedLength) })
	return pieces
}

// coveredBy returns the stored blobs that segments cover, and since when. That is zero if it is not known yet.
func (v *View) coveredBy(segments []*Segment) map[string]int64 {
	covered := map[string]int64{}
	for _, s := range segments {
		for id, since := range s.note.Covers {
			if written := v.listed[s.ID]; since == 0 && !written.IsZero() {
				since = written.Unix() + 1
			}
			if _, stored := v.listed[id]; stored {
				covered[id] = max(covered[id], since)
			}
		}
	}
	return covered
}

// Covered returns the stored blobs that are no longer needed.
func (v *View) Covered() []string {
	return v.released(slices.Sorted(maps.Keys(v.coveredBy(v.segments))))
}

// Expired returns those of Covered that can be deleted, oldest first, given the store's time or any earlier one.
func (v *View) Expired(now time.Time) (expired []string) {
	since := v.coveredBy(v.segments)
	ids := slices.SortedFunc(maps.Keys(since), func(a, b string) int { return cmp.Compare(since[a], since[b]) })
	for i, id := range ids {
		if age := now.Sub(time.Unix(since[id], 0)); since[id] != 0 && (age >= keptTime || age >= CoverTime && i < len(ids)-keptBlobs) {
			expired = append(expired, id)
		}
	}
	return v.released(expired)
}

// released holds back the blobs that kopia has merged, until all of them can go. kopia reads
// those only as whole sets, and its ranges only as a chain from the first epoch on.
func (v *View) released(ids []string) []string {
	rest := maps.Clone(v.listed)
	for _, id := range ids {
		delete(rest, id)
	}
	for id := range rest {
		if isKopiasMerge(id) {
			return slices.DeleteFunc(ids, isKopiasMerge)
		}
	}
	return ids
}

// StoreTime returns a time that the store's clock has passed, unless both it and this machine's, which shows now, are wrong.
func (v *View) StoreTime(now time.Time) time.Time {
	if v.newest.Before(now) {
		return v.newest
	}
	return now
}
