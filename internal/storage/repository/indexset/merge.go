package indexset

import (
	"hash/maphash"
	"iter"
	"slices"

	"github.com/kopia/kopia/repo/content/index"
)

const (
	// MergedSize bounds what is merged into one blob, and so the memory that it takes to write and to read it.
	MergedSize = 4 << 20
	// oversize is above what Cofferdam writes. kopia's own merges can be a hundred times that.
	oversize = 16 << 20
)

// Tier says which of several things are worth merging. Each is taken if it is not much larger than those taken
// before it together. So n bytes lie in about log n pieces, and each byte is rewritten about as often.
type Tier struct {
	// Least is the smallest number that is worth it, and Limit the most bytes.
	Least int
	Limit int64
}

// Take returns how many to merge, given their sizes from the smallest or newest on.
func (t Tier) Take(sizes []int64) (n int) {
	const negligible, growth = 8 << 10, 6
	var total int64
	for _, size := range sizes {
		if n > 0 && size > max(negligible, growth*total) || total+size > t.Limit {
			break
		}
		n, total = n+1, total+size
	}
	if n < t.Least {
		return 0
	}
	return n
}

// Due returns the segments that are worth merging.
func (v *View) Due(t Tier) []*Segment {
	// Those that could hardly grow any more are passed over.
	open := slices.DeleteFunc(slices.Clone(v.segments), func(s *Segment) bool { return s.Size > MergedSize/2 })
	slices.Reverse(open)
	// One that is large for its age, as after a first backup, is where a run of smaller ones begins.
	for start := range open {
		sizes := make([]int64, 0, len(open))
		for _, s := range open[start:] {
			sizes = append(sizes, s.Size)
		}
		if n := t.Take(sizes); n > 0 {
			return open[start : start+n]
		}
	}
	return nil
}

// Batches returns all the segments, oldest first, in groups that can each be merged. A mark is newer than
// the entries that it beats, so in this order those are gone when its turn comes.
func (v *View) Batches() (batches [][]*Segment) {
	var size int64
	for _, s := range v.segments {
		if size += s.Size; size > MergedSize || batches == nil {
			batches, size = append(batches, nil), s.Size
		}
		batches[len(batches)-1] = append(batches[len(batches)-1], s)
	}
	return batches
}

// HasOversize reports whether a blob is too large to be read in little memory.
func (v *View) HasOversize() bool {
	return slices.ContainsFunc(v.segments, func(s *Segment) bool { return s.Size > oversize })
}

// Change is what is to be written to the index.
type Change struct {
	// Add is not changed.
	Add index.Builder
	// Merge are the segments to cover. Those that no longer count are passed over.
	Merge []*Segment
	// Drop, if set, is true of the marks that are of no more use.
	Drop func(index.Info) bool
}

// Drafts returns the blobs that make a change, to be stored in order. There is one, unless a segment is oversize.
func (v *View) Drafts(c Change) iter.Seq2[Draft, error] {
	c.Merge = slices.DeleteFunc(slices.Clone(c.Merge), func(s *Segment) bool { return !slices.Contains(v.segments, s) })
	m := &merge{Change: c, view: v, parts: 1, seed: maphash.MakeSeed()}
	next := span{1, 1}
	if len(v.segments) > 0 {
		last := v.segments[len(v.segments)-1].span.last + 1
		next = span{last, last}
	}
	for _, s := range c.Merge {
		if next.first, m.floor = min(next.first, s.span.first), max(m.floor, s.note.Floor); s.Size > oversize {
			m.parts += uint64(s.Size / MergedSize)
		}
	}
	return func(yield func(Draft, error) bool) {
		for part := range m.parts {
			entries, err := m.entries(part)
			d := Draft{entries: entries, epoch: v.Epoch, span: next}
			if part == m.parts-1 && len(c.Merge) > 0 {
				d.note = note{Covers: m.covers(), Floor: m.floor}
			}
			if !yield(d, err) {
				return
			}
		}
	}
}

type merge struct {
	Change

	view  *View
	floor int64
	parts uint64
	seed  maphash.Seed
}

// entries returns one part. They are divided by pack, since each blob spells out the names of its packs.
func (m *merge) entries(part uint64) (index.Builder, error) {
	entries := index.Builder{}
	if part == m.parts-1 && len(m.Add) > 0 {
		if entries = m.Add; len(m.Merge) > 0 {
			entries = entries.Clone()
		}
	}
	for _, s := range m.Merge {
		err := s.entries.Iterate(index.AllIDs, func(info index.Info) error {
			if maphash.Comparable(m.seed, info.PackBlobID)%m.parts != part {
				return nil
			}
			keep, err := m.keeps(s, info)
			if keep {
				entries.Add(info)
			}
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return entries, nil
}

// keeps is true of an entry that counts. Of equal ones only the newest segment's does, so that merges
// beside each other cannot each leave it to the other.
func (m *merge) keeps(from *Segment, info index.Info) (bool, error) {
	if _, holder, err := m.view.winner(info.ContentID); err != nil || holder != from {
		return false, err
	}
	if m.Drop == nil || !info.Deleted || !m.Drop(info) {
		return true, nil
	}
	// Without its mark, an entry that it beats would count again.
	for _, s := range m.view.segments {
		if _, found, err := s.lookUp(info.ContentID, keyOf(info.ContentID)); err != nil || found && !slices.Contains(m.Merge, s) {
			return true, err
		}
	}
	m.floor = max(m.floor, info.TimestampSeconds)
	return false, nil
}

// covers includes what kopia has superseded, which would count again once the blob that did so is deleted.
func (m *merge) covers() map[string]int64 {
	covers, covered := m.view.coveredBy(m.Merge), m.view.coveredBy(m.view.segments)
	for _, s := range m.Merge {
		covers[s.ID] = 0
	}
	for _, b := range m.view.superseded {
		if _, done := covered[b.ID]; !done {
			covers[b.ID] = 0
		}
	}
	return covers
}
