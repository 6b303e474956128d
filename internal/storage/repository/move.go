package repository

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/option"
	"cofferdam.dev/cofferdam/internal/storage/store"
)

const (
	// heirPrefix, with a hash of a repository's ID and place, is a blob in the one to which its backups move.
	heirPrefix = "cofferdam_heir_"
	// movingBlob is there too, until the move has ended. By its name it also counts as fillingBlob.
	movingBlob = fillingBlob + "_move"
	// shortPass is how long the last pass may be expected to take, since it keeps backups waiting.
	shortPass = time.Minute
	// MovePatience is how long a move should wait for a moment at which no run is at work.
	MovePatience = time.Hour
)

// MoveOptions steer MoveTo.
type MoveOptions struct {
	// RotateKey keeps the new repository from being copied into the copies that the old one has.
	RotateKey bool
	// NoLock leaves the target without object lock. Otherwise one that is given none gets the source's.
	NoLock bool
	// Patience bounds the wait for runs that are at work. Those that outlast it get ErrMoved.
	Patience time.Duration
	// Idle, if set, must agree that no run is at work. The source is closed as soon as it has.
	Idle func() bool
	// Waiting, if set, is called once if there is such a wait.
	Waiting func()
	// Progress is as in CopyOptions.
	Progress Progress
}

// MoveResult says how a move ended.
type MoveResult struct {
	// Backups counts those that the new repository has from the old one.
	Backups   int      `json:"backups"`
	SentBytes int64    `json:"sentBytes,omitempty"`
	Warnings  []string `json:"warnings,omitempty"`
}

// Summary is one line.
func (m MoveResult) Summary() string {
	return fmt.Sprintf("moved %s, and sent %s", counted(m.Backups, "backup"), bytesText(m.SentBytes))
}

// MoveTo makes target the repository in r's place, with a master key of its own. It copies while backups go on, closes
// r, and copies what came last. It deletes nothing from r, and carries on where an interrupted call stopped.
func (r *Maintenance) MoveTo(ctx context.Context, target Config, options MoveOptions) (MoveResult, error) {
	if target.Lock == (ObjectLock{}) && !options.NoLock {
		target.Lock = r.blobs.lock
	}
	next, err := r.successor(ctx)
	if err != nil {
		return MoveResult{}, err
	}
	to, err := r.openCopy(ctx, target, copyTerms{rotated: options.RotateKey, mustExist: next != nil})
	switch {
	case errors.Is(err, store.ErrNoLocks) && r.blobs.lock != (ObjectLock{}):
		return MoveResult{}, fmt.Errorf("%w; the repository has object lock, and keeps it unless you give %s", err, option.NoLock)
	case errors.Is(err, ErrNotInitialized) && next != nil:
		return MoveResult{}, movedElsewhere(*next)
	case err != nil:
		return MoveResult{}, err
	}
	m := &moving{MoveOptions: options, from: r, to: to}
	if next != nil && next.ID != "" && next.ID != to.ID() {
		err = movedElsewhere(*next)
	} else {
		m.closed = next != nil
		err = m.run(ctx)
	}
	return m.result, errors.Join(err, to.Close(ctx))
}

func movedElsewhere(next successor) error {
	return badinput.Errorf("%w to %s already: move that one, or make another from this with `cofferdam repo copy`", ErrMoved, cmp.Or(next.Place, "another place"))
}

func (c *catalog) awaitsMove(ctx context.Context) (bool, error) {
	found, err := c.blobs.list(ctx, movingBlob)
	return len(found) > 0, err
}

// checkTakesCopies refuses a repository that a move has closed, or is filling.
func (r *Repository) checkTakesCopies(ctx context.Context) error {
	var open errgroup.Group
	open.Go(func() error { return r.CheckOpen(ctx) })
	unfinished, err := r.awaitsMove(ctx)
	if unfinished {
		err = badinput.Errorf("%s is the target of a move that has not ended: run that again, or copy to another place", r.config)
	}
	return cmp.Or(open.Wait(), err)
}

// moving is one call of MoveTo.
type moving struct {
	MoveOptions

	from   *Maintenance
	to     *Repository
	result MoveResult
	// closed says that the source may have its closing blob.
	closed bool
	// ended says that an earlier call got to the end, so the target may have been in use since.
	ended bool
	// checked says that a pass has looked at the data of every record.
	checked bool
}

func (m *moving) run(ctx context.Context) error {
	if err := m.claimTarget(ctx); err != nil {
		return err
	}
	if m.ended && m.closed { // Another pass would bring back what has expired there.
		backups, err := m.to.records(ctx, backupRecords)
		m.result.Backups = len(slices.DeleteFunc(backups, func(rec record) bool { return !rec.Moved }))
		return err
	}
	closing, err := m.from.closingBlob(m.to)
	if err != nil {
		return err
	}
	if m.closed {
		err = m.pass(ctx)
	} else if err = m.catchUp(ctx); err == nil {
		err = m.closeSource(ctx, closing)
	}
	if err != nil {
		if m.closed {
			_ = m.from.blobs.withdraw(ctx, closing.id) // Backups go on until the next try. If this fails, that try ends the move.
		}
		return err
	}
	return m.to.blobs.delete(ctx, movingBlob)
}

// claimTarget refuses a copy, whose records would stay those of a copy.
func (m *moving) claimTarget(ctx context.Context) error {
	to, heir := m.to.Maintenance(), fmt.Sprintf("%s%.16x", heirPrefix, sha256.Sum256([]byte(m.from.ID()+m.from.config.Location.Place())))
	found, err := to.blobs.list(ctx, heir)
	if err != nil {
		return err
	}
	if len(found) > 0 {
		unfinished, err := to.awaitsMove(ctx)
		m.ended = !unfinished
		return err
	}
	if err := checkUnused(ctx, to.store); errors.Is(err, ErrOtherRepository) {
		return badinput.Errorf("%s holds backups that no move from here has brought: choose an empty or new directory or prefix", to.config)
	} else if err != nil {
		return err
	}
	if err := to.blobs.putAll(ctx, namedBlob{movingBlob, []byte("a move has more to send")}); err != nil {
		return err
	}
	return to.blobs.putAll(ctx, namedBlob{heir, []byte("the backups of this repository move here")})
}

// pass brings the target up to date.
func (m *moving) pass(ctx context.Context) error {
	result, err := m.from.copyInto(ctx, m.to, CopyOptions{Delete: !m.ended, Progress: m.Progress, moving: true, onlyNews: m.checked})
	m.result.Backups, m.result.Warnings = result.Copied+result.Present, result.Warnings
	m.result.SentBytes += result.SentBytes
	if m.checked = true; len(result.Skipped) > 0 {
		err = fmt.Errorf("%w; mend that with `cofferdam repo verify`, or delete it, and move again", err)
	}
	return err
}

// closeSource writes the closing blob before it lists the records, and a client looks for that blob after it has
// written a record. So either the last pass sees the record, or its client withdraws it.
func (m *moving) closeSource(ctx context.Context, closing namedBlob) error {
	m.closed = true
	refusal := m.from.blobs.putAll(ctx, closing)
	if refusal != nil && !isUnwritable(refusal) {
		return refusal
	}
	err := m.pass(ctx)
	if refusal != nil {
		m.result.Warnings = append(m.result.Warnings, fmt.Sprintf(
			"the old repository could not be closed (%v): see to it that nothing more is backed up to it, or deleted from it", refusal))
	}
	return err
}

func isUnwritable(err error) bool {
	return errors.Is(err, ErrReadOnly) || errors.Is(err, ErrRefused) || errors.Is(err, ErrFull)
}

// catchUp makes passes until one is short and no run is at work, which spares runs from being refused at their end.
func (m *moving) catchUp(ctx context.Context) error {
	if err := m.pass(ctx); err != nil {
		return err
	}
	stored, err := m.from.blobs.storeTime(ctx)
	if isUnwritable(err) { // It cannot be closed either, so nobody will be refused.
		return nil
	}
	if err != nil && !errors.Is(err, ErrClockSkew) {
		return err
	}
	for began, told := time.Now(), false; ; told = true {
		passBegan := time.Now()
		if err := m.pass(ctx); err != nil {
			return err
		}
		waited, short := time.Since(began), time.Since(passBegan) < shortPass
		busy, err := m.from.othersAtWork(ctx, stored.Add(waited))
		if err != nil || !busy && short && (m.Idle == nil || m.Idle()) || waited >= m.Patience {
			return err
		}
		if !told && m.Waiting != nil {
			m.Waiting()
		}
		if err := sleep(ctx, min(max(waited/10, time.Second/4), time.Minute)); err != nil {
			return err
		}
	}
}

// othersAtWork reports whether a backup has saved something, or a restore has renewed its lease, within quietTime of the store's now.
func (r *Maintenance) othersAtWork(ctx context.Context, now time.Time) (bool, error) {
	unfinished, err := r.UnfinishedBackups(ctx)
	if err != nil || slices.ContainsFunc(unfinished, func(run UnfinishedBackup) bool { return r.now.within(quietTime, run.LastSaved) }) {
		return true, err
	}
	isRecent := func(written time.Time) bool { return now.Sub(written) < quietTime }
	leases, err := r.blobs.list(ctx, leasePrefix)
	if err != nil || slices.ContainsFunc(leases, func(b store.Blob) bool { return isRecent(b.Modified) }) {
		return true, err
	}
	stored, err := r.blobs.list(ctx, "")
	return slices.ContainsFunc(slices.Collect(maps.Values(openSessions(stored))), isRecent), err
}

// asMoved gives a record the new place as its origin if it was made in the old one, so that its kept snapshots go with it.
func (c *copying) asMoved(ctx context.Context, rec record) (record, error) {
	original, err := c.from.wasMadeHere(ctx, rec)
	if rec.Moved = true; original {
		rec.Origin, rec.Servers = c.to.config.Location.Place(), c.to.config.servers()
	}
	return rec, err
}
