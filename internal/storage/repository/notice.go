package repository

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"cofferdam.dev/cofferdam/internal/storage/store"
)

const (
	noticePrefix = "cofferdam_p_"
	clockBlob    = "cofferdam_clock"
)

// notice is what one prune tells the next: what is to go, and since when by the store's clock. A zero
// time stands for that of the notice's own blob, which is later than all that its writer had seen.
type notice struct {
	FormatVersion int `json:"formatVersion"`
	// Packs are idle, or deleted and still in the index.
	Packs map[string]time.Time `json:"packs,omitempty"`
	// Runs are abandoned. Each is named by its last snapshot.
	Runs map[string]time.Time `json:"runs,omitempty"`

	// blobs are those that it was read from.
	blobs []string
}

func newNotice() notice {
	return notice{FormatVersion: FormatVersion, Packs: map[string]time.Time{}, Runs: map[string]time.Time{}}
}

// notices keeps the notices in the store.
type notices struct {
	blobs *blobs
	codec *codec
}

// read joins the notices of all pruners. One that is damaged only makes the wait begin again.
func (s notices) read(ctx context.Context) (notice, error) {
	for {
		n, err := s.tryRead(ctx)
		if !errors.Is(err, store.ErrNotFound) { // It was replaced meanwhile.
			return n, err
		}
	}
}

func (s notices) tryRead(ctx context.Context) (notice, error) {
	joined := newNotice()
	found, err := s.blobs.list(ctx, noticePrefix)
	if err != nil {
		return joined, err
	}
	for _, b := range found {
		joined.blobs = append(joined.blobs, b.ID)
		sealed, err := s.blobs.steady.Get(ctx, b.ID, 0, store.Whole, nil)
		if err != nil {
			return joined, accessError{fmt.Errorf("read %s: %w", b.ID, err)}
		}
		var n notice
		text, err := s.codec.openNamed(b.ID, sealed)
		if err == nil {
			err = json.Unmarshal(text, &n)
		}
		if n.FormatVersion > FormatVersion {
			return joined, fmt.Errorf("the last prune's notice was %w: upgrade Cofferdam", ErrNewerFormat)
		}
		if err == nil {
			joinTimes(joined.Packs, n.Packs, b.Modified)
			joinTimes(joined.Runs, n.Runs, b.Modified)
		}
	}
	return joined, nil
}

func joinTimes(joined, times map[string]time.Time, written time.Time) {
	for name, since := range times {
		if since.IsZero() {
			since = written.UTC()
		}
		if since.After(joined[name]) {
			joined[name] = since
		}
	}
}

// replace stores next in place of previous, and returns it as stored.
func (s notices) replace(ctx context.Context, previous, next notice) (notice, error) {
	if len(previous.blobs) == 1 && len(next.Packs)+len(next.Runs) > 0 &&
		maps.EqualFunc(previous.Packs, next.Packs, time.Time.Equal) && maps.EqualFunc(previous.Runs, next.Runs, time.Time.Equal) {
		return previous, nil
	}
	next.blobs = nil
	if len(next.Packs)+len(next.Runs) > 0 {
		text, err := json.Marshal(next)
		if err != nil {
			return next, err
		}
		sealed, err := s.codec.sealNamed(noticePrefix, text)
		if err != nil {
			return next, err
		}
		next.blobs = []string{sealed.id}
		if err := s.blobs.putAll(ctx, sealed); err != nil {
			return next, err
		}
	}
	return next, s.blobs.deleteAll(ctx, slices.DeleteFunc(slices.Clone(previous.blobs), func(id string) bool { return slices.Contains(next.blobs, id) }))
}

// storeTime returns the present by the clock that dates the store's blobs.
func (b *blobs) storeTime(ctx context.Context) (time.Time, error) {
	before := b.now()
	if err := b.putAll(ctx, namedBlob{clockBlob, []byte("what time is it?")}); err != nil {
		return time.Time{}, err
	}
	written, err := b.list(ctx, clockBlob)
	if err != nil || len(written) == 0 {
		return time.Time{}, fmt.Errorf("read the store's clock: %w", cmp.Or(err, store.ErrNotFound))
	}
	now := written[0].Modified
	if skew := max(before.Sub(now), now.Sub(b.now())); skew > maxClockSkew {
		return now, fmt.Errorf("%w: it is %s here and %s at the store; correct the one that is wrong",
			ErrClockSkew, before.UTC().Format(time.RFC3339), now.UTC().Format(time.RFC3339))
	}
	return now, nil
}
