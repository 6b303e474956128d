package repository

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/kopia/kopia/repo/blob"

	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/storage/store"
)

// immediatePrune deletes packs without the grace period. The gate takes its place.
type immediatePrune struct {
	*pruning

	// witnesses are those from before the plan.
	witnesses map[string]time.Time

	mu sync.Mutex
	// confirmed is when it last saw that no other client has come.
	confirmed time.Time
}

// pruneNow takes a fresh view of the repository.
func (r *Maintenance) pruneNow(ctx context.Context, options PruneOptions) (PruneResult, error) {
	now, full := r.now(), false
	if !options.DryRun {
		stored, err := r.blobs.storeTime(ctx)
		if full = errors.Is(err, ErrFull); err == nil {
			now = stored
		} else if !full {
			return PruneResult{}, err
		}
	}
	// A pack that this listing has, without its writer's marker, is in the index that the plan reads, or never will be.
	before, err := r.blobs.list(ctx, "")
	if err != nil {
		return PruneResult{}, err
	}
	if full {
		if err := checkNotBehind(now, before); err != nil {
			return PruneResult{}, err
		}
	}
	dropped, err := r.findDropped(ctx, options.Drop)
	if err != nil {
		return PruneResult{}, err
	}
	// Discarding an unfinished backup takes a write, and none can go on in a full store.
	plan := &prunePlan{now: now, settled: settledPacks(before), dropsUnfinished: full, dropped: dropped}
	if err = plan.read(ctx, r); err == nil {
		err = plan.checkAlone(before)
	}
	if err != nil {
		return PruneResult{}, fmt.Errorf("nothing was pruned: %w", err)
	}
	p := &immediatePrune{pruning: newPruning(plan, options), witnesses: witnessTimes(before)}
	for _, rec := range dropped {
		p.result.Dropped = append(p.result.Dropped, rec.Name)
	}
	if options.DryRun {
		err = p.preview(ctx)
	} else {
		err = p.apply(ctx)
	}
	return p.result, err
}

// checkNotBehind is all that can be checked of the clock without a write: no blob is from the future.
func checkNotBehind(now time.Time, stored []store.Blob) error {
	for _, b := range stored {
		if b.Modified.Sub(now) > maxClockSkew {
			return fmt.Errorf("%w: it is %s here, and the store has a blob from %s; correct the one that is wrong",
				ErrClockSkew, now.UTC().Format(time.RFC3339), b.Modified.UTC().Format(time.RFC3339))
		}
	}
	return nil
}

func (r *Maintenance) findDropped(ctx context.Context, names []string) (dropped []record, err error) {
	for _, name := range names {
		rec, err := r.record(ctx, backupRecords, name)
		if err = cmp.Or(err, rec.readable(backupRecords)); err != nil {
			return nil, err
		}
		if rec.isHeld(r.now()) {
			return nil, badinput.Errorf("backup %q is on hold: release it first", rec.Name)
		}
		dropped = append(dropped, rec)
	}
	return dropped, nil
}

// openSessions returns when each session that has a marker last wrote.
func openSessions(stored []store.Blob) map[string]time.Time {
	last := map[string]time.Time{}
	for _, b := range stored {
		if isSessionMarker(b.ID) {
			last[string(sessionOf(b.ID))] = b.Modified
		}
	}
	for _, b := range stored {
		if written, open := last[string(sessionOf(b.ID))]; open {
			last[string(sessionOf(b.ID))] = maxTime(written, b.Modified)
		}
	}
	return last
}

func settledPacks(stored []store.Blob) map[string]bool {
	open, settled := openSessions(stored), map[string]bool{}
	for _, b := range stored {
		if _, writing := open[string(sessionOf(b.ID))]; isPack(b.ID) && !writing {
			settled[b.ID] = true
		}
	}
	return settled
}

func witnessTimes(stored []store.Blob) map[string]time.Time {
	times := map[string]time.Time{}
	for _, b := range stored {
		if strings.HasPrefix(b.ID, witnessPrefix) {
			times[b.ID] = b.Modified
		}
	}
	return times
}

// checkAlone returns ErrBusy if a client is writing data or a record, or is reading a backup that was deleted.
func (p *prunePlan) checkAlone(stored []store.Blob) error {
	var until time.Time
	for _, written := range openSessions(stored) {
		until = maxTime(until, written.Add(quietTime))
	}
	for _, b := range stored {
		switch {
		case strings.HasPrefix(b.ID, witnessPrefix) && !p.recorded[b.ID]:
			until = maxTime(until, b.Modified.Add(quietTime))
		case strings.HasPrefix(b.ID, leasePrefix) && !p.recorded[b.ID[:strings.LastIndexByte(b.ID, '_')+1]]:
			until = maxTime(until, b.Modified.Add(leaseTime))
		}
	}
	if until.After(p.now) {
		return fmt.Errorf("%w: try again when it has ended or, if it was killed, in %s", ErrBusy, until.Sub(p.now).Round(time.Second))
	}
	return nil
}

func (p *immediatePrune) preview(ctx context.Context) error {
	p.released()
	if slices.Sort(p.unfinished); len(p.unfinished) > 0 { // Only a write shows whether the store is full.
		p.result.Warnings = append(p.result.Warnings, "if the store is full, the real run also drops these unfinished backups: "+strings.Join(p.unfinished, ", "))
	}
	retiring := p.retiring()
	for _, k := range retiring {
		p.result.RewrittenBytes += k.neededBytes
	}
	// Merging the manifests frees the packs that they alone keep in use.
	p.forget(p.where(func(k *pack) bool {
		return p.isRipe(k) && (k.idle() || k.holdsManifest && k.wasteful())
	}))
	p.forget(retiring)
	p.result.StoredBytes = p.storedBytes - p.result.FreedBytes + p.result.RewrittenBytes
	return p.conclude(ctx)
}

func (p *immediatePrune) apply(ctx context.Context) error {
	r := p.repo
	if err := r.ConfirmIdentity(ctx); err != nil {
		return err
	}
	doomed := []string{gateNew, gatePruned, gateHalted}
	for _, rec := range p.dropped {
		doomed = append(append(doomed, r.witnesses.of(backupRecords, rec.UID).id), rec.blobs...)
	}
	err := r.blobs.deleteAll(ctx, doomed)
	if err == nil {
		err = p.free(ctx)
	}
	if errors.Is(err, ErrFull) {
		if err = p.deleteUnmarked(ctx); err == nil {
			err = p.free(ctx)
		}
	}
	p.openGate(ctx, err == nil)
	if errors.Is(err, ErrFull) && len(p.dropped) > 0 {
		if _, lookErr := r.record(ctx, backupRecords, p.dropped[0].UID); !errors.Is(lookErr, ErrNotFound) {
			return fmt.Errorf("%s was freed, but %w, so what was dropped is still listed and cannot be restored: "+
				"run this again once the store has counted the freed space, or drop more", bytesText(p.result.FreedBytes), ErrFull)
		}
	}
	if errors.Is(err, ErrFull) {
		p.result.Warnings = append(p.result.Warnings, "the store has no room to rewrite the packs that are partly in use: "+
			"prune again once it has counted the freed space, or after deleting more backups")
		err = nil
	}
	if err != nil {
		return err
	}
	return inOrder(ctx, p.sweep, p.measure, p.conclude)
}

// openGate may fail, as the next client that writes a record opens the gate itself.
func (p *immediatePrune) openGate(ctx context.Context, finished bool) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), withdrawTimeout)
	defer cancel()
	state := gateHalted
	if finished {
		state = gatePruned
	}
	_ = p.repo.blobs.putAll(ctx, gateBlob(state))
}

// free takes first the packs that nothing needs, so that there is room to rewrite the others.
func (p *immediatePrune) free(ctx context.Context) error {
	if err := inOrder(ctx, p.tidyManifests, p.recount, p.rescueLost, p.markMissing, p.recount, p.withdrawNotice); err != nil {
		return err
	}
	if err := p.remove(ctx, slices.DeleteFunc(p.retiring(), func(k *pack) bool { return k.needed > 0 })); err != nil {
		return err
	}
	packs := p.retiring()
	slices.SortStableFunc(packs, func(a, b *pack) int { return cmp.Compare(a.neededBytes, b.neededBytes) })
	for n := len(packs); len(packs) > 0; {
		n = min(n, len(packs))
		switch err := p.remove(ctx, packs[:n]); {
		case err == nil:
			packs, n = packs[n:], 2*n
		case errors.Is(err, ErrFull) && n > 1:
			n /= 2
		default:
			return err
		}
	}
	return inOrder(ctx, p.giveNotice, p.pruneIndex, p.deleteCovered, p.repo.locks.extend)
}

// deleteCovered does not wait. A client whose listing of the index misses something for that is one that the gate makes look again.
func (p *immediatePrune) deleteCovered(ctx context.Context) error {
	return p.repo.deleteCovered(ctx, p.repo.indexes.view().Covered())
}

// remove marks before it looks for other clients. One that comes later sees the marks, and stores those chunks again.
func (p *immediatePrune) remove(ctx context.Context, packs []*pack) error {
	if err := p.retirePacks(ctx, packs); err != nil {
		return err
	}
	if err := p.recount(ctx); err != nil {
		return err
	}
	return p.deleteNow(ctx, p.where(func(k *pack) bool { return k.idle() && p.isRipe(k) }))
}

// deleteUnmarked is for a store that has no room even for marks.
func (p *immediatePrune) deleteUnmarked(ctx context.Context) error {
	if err := p.recount(ctx); err != nil {
		return err
	}
	damaged, err := p.damaged(ctx)
	if err != nil {
		return err
	}
	// A pack that is out of use may hold the last copy of a damaged chunk.
	spareUnused := slices.ContainsFunc(damaged, p.needs)
	packs := p.where(func(k *pack) bool { return k.needed == 0 && p.isRipe(k) && (k.live > 0 || !spareUnused) })
	if err := p.deleteNow(ctx, packs); err != nil {
		return err
	}
	for _, k := range packs {
		p.repo.damage.noteEnd(blob.ID(k.ID), 0)
	}
	return nil
}

func (p *immediatePrune) deleteNow(ctx context.Context, packs []*pack) error {
	p.confirmed = time.Time{}
	confirm := func() error { return p.confirmAlone(ctx) }
	err := forEach(ctx, p.repo.config.requests(), len(packs), func(ctx context.Context, i int) error {
		if err := confirm(); err != nil {
			return err
		}
		return p.repo.blobs.delete(ctx, packs[i].ID, confirm)
	})
	if err == nil {
		p.forget(packs)
	}
	return err
}

// confirmAlone returns ErrBusy once a client has come to write a record. Its answer lasts for a part of drainTime.
func (p *immediatePrune) confirmAlone(ctx context.Context) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	r := p.repo
	if r.now.within(drainTime/4, p.confirmed) {
		return nil
	}
	witnesses, err := r.blobs.list(ctx, witnessPrefix)
	if err != nil {
		return err
	}
	asked := r.now()
	gate, err := r.blobs.list(ctx, gatePrefix)
	if err != nil {
		return err
	}
	if len(gate) > 0 || slices.ContainsFunc(witnesses, func(b store.Blob) bool { return !b.Modified.Equal(p.witnesses[b.ID]) }) {
		return fmt.Errorf("%w, so the prune has stopped: run it again when that has ended", ErrBusy)
	}
	p.confirmed = asked
	return nil
}
