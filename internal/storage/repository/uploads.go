package repository

import (
	"context"
	"errors"
	"slices"
	"time"

	"cofferdam.dev/cofferdam/internal/storage/store"
)

// discardTimeout bounds the tidying up after a writer, whose store may be away.
const discardTimeout = 5 * time.Second

// session is what a writer has sent since its last index.
type session struct {
	marker string
	packs  []string
	// indexSent does not say that the index arrived.
	indexSent bool
}

// discard removes what a writer that will write no more has left unindexed. Its marker would
// show it as being at work, and in a full store its packs take the room that is left.
func (u *uploads) discard(ctx context.Context, failure error) {
	u.mu.Lock()
	s := u.session
	u.session = session{}
	u.mu.Unlock()
	if s.marker == "" || s.indexSent && !errors.Is(failure, ErrFull) {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), discardTimeout)
	defer cancel()
	if s.indexSent {
		// The store may have refused only the repetition of a write that it had taken.
		indexes, err := u.repo.blobs.list(ctx, indexPrefix+"n")
		if err != nil || slices.ContainsFunc(indexes, func(b store.Blob) bool { return sessionOf(b.ID) == sessionOf(s.marker) }) {
			return
		}
	}
	_ = u.repo.blobs.deleteAll(ctx, append(s.packs, s.marker)) // Pruning removes what stays.
}
