package repository

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/kopia/kopia/repo/blob"

	"cofferdam.dev/cofferdam/internal/storage/store"
)

// The times on which pruning beside other clients rests. docs/internals/pruning.md has the argument.
const (
	// trustWindow is how long a client may go by what it has seen in the index.
	trustWindow = time.Hour
	// gracePeriod lies between the notice that a pack is to go, and the look at the backups that lets it go.
	gracePeriod = 12 * time.Hour
	// settlingTime spares the packs that a backup's next checkpoint is about to claim.
	settlingTime = time.Hour
	// sessionTime spares the packs that their writer has not put in the index yet.
	sessionTime = day
	// abandonTime is how long the snapshots of a run that has no record are kept after it saved the last.
	abandonTime = 7 * day
	// maxClockSkew is how far a pruner's clock may be from the store's.
	maxClockSkew = 5 * time.Minute
)

// clock is this client's time.
type clock func() time.Time

// trusts reports whether what was seen at a time can still be relied on. A clock that was set back ends the trust too.
func (now clock) trusts(seen time.Time) bool { return now.within(trustWindow, seen) }

var errStoodStill = errors.New("this process stood still for too long: try again")

// whileTrusted returns a check that fails once what was seen at a time can no longer be relied on.
func (now clock) whileTrusted(seen time.Time) func() error {
	return func() error {
		if now.trusts(seen) {
			return nil
		}
		return errStoodStill
	}
}

func (now clock) within(limit time.Duration, t time.Time) bool {
	return now().Sub(t).Abs() < limit
}

// after returns the present or, whatever the clocks say, a moment after previous.
func (now clock) after(previous time.Time) time.Time {
	if t := now().UTC(); t.After(previous) {
		return t
	}
	return previous.Add(time.Nanosecond)
}

// checkSpared makes sure that packs cannot be deleted within the grace period from now.
func (r *Repository) checkSpared(ctx context.Context, packs []string) error {
	// In this order, since a pack leaves the notice only after it was deleted.
	n, err := r.notices.read(ctx)
	if err != nil {
		return err
	}
	for _, id := range packs {
		_, err := r.direct.Get(ctx, id, 0, 1, nil)
		if _, noticed := n.Packs[id]; noticed || errors.Is(err, store.ErrNotFound) {
			r.damage.noteEnd(blob.ID(id), 0)
			return corruptf("this process stood still for so long that its pack %s was pruned", id)
		}
		if err != nil {
			return blobError("read", blob.ID(id), err)
		}
	}
	return nil
}

// checkSnapshots proves, by an index that it reads now, that snapshots are whole. It stores again what pruning has marked.
func (r *Repository) checkSnapshots(ctx context.Context, snapshots ...Snapshot) error {
	if len(snapshots) == 0 {
		return nil
	}
	if err := r.Refresh(ctx); err != nil {
		return err
	}
	w, err := r.NewWriter(ctx)
	if err != nil {
		return err
	}
	defer w.end(ctx)
	for _, s := range snapshots {
		if err := w.checkTree(ctx, s.Root); err != nil {
			return fmt.Errorf("check the snapshot of %s: %w", s.Source, err)
		}
	}
	return w.Flush(ctx)
}
