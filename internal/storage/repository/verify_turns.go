package repository

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/kopia/kopia/repo/blob"

	"cofferdam.dev/cofferdam/internal/storage/store"
)

// turnsPrefix starts the blob that says which packs were read when.
const turnsPrefix = "cofferdam_v_"

// DataRead says how far verifications have come in reading all of a repository's data.
type DataRead struct {
	// Percent is the share that has had its turn. It stays at 100 after the first round.
	Percent int `json:"percent"`
	// Since is set from then on. All the data has been read, or else written, since that time.
	Since time.Time `json:"since,omitzero"`
}

// readingTurns lets packs take turns. Their random IDs place them on a ring, and each verification reads on from where
// the last one stopped. So the state has an entry for each verification of a round, however many packs there are.
type readingTurns struct {
	// Next is where the next verification starts.
	Next uint64 `json:"next"`
	// Arcs make up the ring from Next on, and so the least recently read is first.
	Arcs []arc `json:"arcs"`

	// blobs are those that it was read from.
	blobs []string
}

type arc struct {
	// Last is the arc's last place.
	Last uint64 `json:"last"`
	// Read is zero for an arc that has not had its turn.
	Read time.Time `json:"read,omitzero"`
	// Waited adds up the percentages of the verifications since.
	Waited int `json:"waited,omitempty"`
}

func newTurns() readingTurns {
	start := rand.Uint64()
	return readingTurns{Next: start, Arcs: []arc{{Last: start - 1}}}
}

// distance says how far along the ring a pack is.
func (t *readingTurns) distance(p *pack) uint64 {
	place, _ := strconv.ParseUint(p.ID[1:17], 16, 64) // isPack has seen to the digits.
	return place - t.Next
}

// take returns the packs whose turn it is, and moves on. They are percent of the bytes, or more if
// others would wait longer than a round, as they may when the repository changes.
func (t *readingTurns) take(packs []*pack, size func(*pack) int64, percent int, now time.Time) []*pack {
	packs = slices.SortedFunc(slices.Values(packs), func(a, b *pack) int { return cmp.Compare(t.distance(a), t.distance(b)) })
	var reach uint64
	for i := range t.Arcs {
		if t.Arcs[i].Waited += percent; t.Arcs[i].Waited >= 100 {
			reach = t.Arcs[i].Last - t.Next
		}
	}
	var total, taken int64
	for _, p := range packs {
		total += size(p)
	}
	n := 0
	for ; n < len(packs) && (taken*100 < total*int64(percent) || t.distance(packs[n]) <= reach); n++ {
		taken += size(packs[n])
	}
	if reach = math.MaxUint64; n < len(packs) {
		reach = t.distance(packs[n]) - 1
	}
	t.Arcs = slices.DeleteFunc(t.Arcs, func(a arc) bool { return a.Last-t.Next <= reach })
	t.Arcs = append(t.Arcs, arc{Last: t.Next + reach, Read: now.UTC()})
	t.Next += reach + 1
	return packs[:n]
}

func (t *readingTurns) progress(packs []*pack) *DataRead {
	first := t.Arcs[0]
	if !first.Read.IsZero() {
		return &DataRead{Percent: 100, Since: first.Read}
	}
	var total, read int64
	for _, p := range packs {
		if total += p.Size; t.distance(p) > first.Last-t.Next {
			read += p.Size
		}
	}
	return &DataRead{Percent: int(100 * read / max(total, 1))}
}

// readTurns takes the newest blob that is sound. Without one, a round begins.
func (r *Maintenance) readTurns(ctx context.Context) (readingTurns, error) {
	turns := newTurns()
	found, err := r.blobs.list(ctx, turnsPrefix)
	if err != nil {
		return turns, err
	}
	var ids []string
	for _, b := range found {
		ids = append(ids, b.ID)
		sealed, err := r.blobs.steady.Get(ctx, b.ID, 0, store.Whole, nil)
		if err != nil && !errors.Is(err, store.ErrNotFound) {
			return turns, blobError("read", blob.ID(b.ID), err)
		}
		var stored readingTurns
		if text, err := r.codec.openNamed(b.ID, sealed); err == nil && json.Unmarshal(text, &stored) == nil && stored.lastRead().After(turns.lastRead()) {
			turns = stored
		}
	}
	turns.blobs = ids
	return turns, nil
}

func (t *readingTurns) lastRead() time.Time {
	if len(t.Arcs) == 0 {
		return time.Time{}
	}
	return t.Arcs[len(t.Arcs)-1].Read
}

func (r *Maintenance) writeTurns(ctx context.Context, turns readingTurns) error {
	text, err := json.Marshal(turns)
	if err != nil {
		return err
	}
	sealed, err := r.codec.sealNamed(turnsPrefix, text)
	if err != nil {
		return err
	}
	if err := r.blobs.putAll(ctx, sealed); err != nil {
		return err
	}
	return r.blobs.deleteAll(ctx, slices.DeleteFunc(turns.blobs, func(id string) bool { return id == sealed.id }))
}

// choosePacks returns those to read. A verification that cannot note where it stopped starts at a random place.
func (v *verification) choosePacks(ctx context.Context, packs []*pack) (_ []*pack, err error) {
	if v.ReadDataPercent == 0 || len(packs) == 0 {
		return nil, nil
	}
	turns := newTurns()
	if len(v.Backups) == 0 && !v.repo.config.ReadOnly {
		if turns, err = v.repo.readTurns(ctx); err != nil {
			return nil, err
		}
		v.turns = &turns
	}
	return turns.take(packs, v.sizeInScope, v.ReadDataPercent, v.repo.now()), nil
}

// noteTurns comes last: once the damage that was found is marked, every verification meets it.
func (v *verification) noteTurns(ctx context.Context) error {
	if v.turns == nil {
		return nil
	}
	switch err := v.repo.writeTurns(ctx, *v.turns); {
	case err == nil:
		v.result.DataRead = v.turns.progress(v.packsInScope())
	case !isWriteDenied(err):
		return err
	case v.ReadDataPercent < 100:
		v.warn("the next verification may read the same data, as this one cannot note what it read: %v", err)
	}
	return nil
}
