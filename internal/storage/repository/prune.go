package repository

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/kopia/kopia/repo/blob"
	"github.com/kopia/kopia/repo/content"
	"github.com/kopia/kopia/repo/manifest"

	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/storage/store"
)

// PruneOptions steer Prune.
type PruneOptions struct {
	// DryRun only reads, and goes by this machine's clock.
	DryRun bool `json:"dryRun,omitempty"`
	// Now frees the space at once. It returns ErrBusy if another client is at work, or comes to write a record meanwhile.
	Now bool `json:"now,omitempty"`
	// Drop names backups to delete along with their data, for a store that has no room to delete them first. It needs Now.
	Drop []string `json:"drop,omitempty"`
	// Progress, which may be nil, follows the data that is rewritten.
	Progress Progress `json:"-"`
}

// PruneResult says what a prune did or, in a dry run, would do.
type PruneResult struct {
	DryRun bool `json:"dryRun,omitempty"`
	// FreedBytes were deleted from the store.
	FreedBytes int64 `json:"freedBytes"`
	// RewrittenBytes were moved out of packs that are to go.
	RewrittenBytes int64 `json:"rewrittenBytes"`
	// StoredBytes are left, of which later prunes can have freed ReclaimableBytes at ReclaimableAt.
	StoredBytes      int64     `json:"storedBytes"`
	ReclaimableBytes int64     `json:"reclaimableBytes"`
	ReclaimableAt    time.Time `json:"reclaimableAt,omitzero"`
	// ReleasedRuns name the abandoned runs whose snapshots were dropped.
	ReleasedRuns []string `json:"releasedRuns,omitempty"`
	// Dropped name the backups that were deleted for PruneOptions.Drop.
	Dropped  []string `json:"dropped,omitempty"`
	Warnings []string `json:"warnings,omitempty"`
}

// Summary is one line.
func (p PruneResult) Summary() string {
	text := fmt.Sprintf("freed %s and rewrote %s", bytesText(p.FreedBytes), bytesText(p.RewrittenBytes))
	if p.ReclaimableBytes > 0 {
		text += fmt.Sprintf("; %s more can go from %s", bytesText(p.ReclaimableBytes), p.ReclaimableAt.Format(time.RFC3339))
	}
	return text
}

func bytesText(n int64) string { return humanize.IBytes(uint64(max(n, 0))) }

// Prune gives back the space that no backup needs. One run retires packs, and a run at least twelve hours later
// deletes them. It takes no lock: it is safe beside any other client or pruner, and wherever it is killed.
// In a full store it fails without Now: readers cannot write their leases there, so only the user knows that none is at work.
func (r *Maintenance) Prune(ctx context.Context, options PruneOptions) (result PruneResult, err error) {
	if r.config.Foreign || r.config.ReadOnly && !options.DryRun {
		return result, ErrReadOnly
	}
	if len(options.Drop) > 0 && !options.Now {
		return result, badinput.Errorf("backups can be dropped only by a prune that frees their space at once")
	}
	prune := (*Maintenance).pruneWithNotice
	if options.Now {
		prune = (*Maintenance).pruneNow
	}
	err = r.afresh(ctx, func(r *Maintenance) (err error) {
		result, err = prune(r, ctx, options)
		return err
	})
	return result, err
}

func (r *Maintenance) pruneWithNotice(ctx context.Context, options PruneOptions) (_ PruneResult, err error) {
	now := r.now()
	if !options.DryRun {
		if now, err = r.blobs.storeTime(ctx); err != nil {
			return PruneResult{}, err
		}
		if err := r.completeWitnesses(ctx); err != nil {
			return PruneResult{}, err
		}
	}
	plan, err := r.planPrune(ctx, now)
	if err != nil {
		return PruneResult{}, fmt.Errorf("nothing was pruned: %w", err)
	}
	p := newPruning(plan, options)
	if options.DryRun {
		err = p.preview(ctx)
	} else {
		err = p.apply(ctx)
	}
	return p.result, err
}

// pruning carries out a plan.
type pruning struct {
	*prunePlan

	result PruneResult
	moved  tally
}

func newPruning(plan *prunePlan, options PruneOptions) *pruning {
	return &pruning{prunePlan: plan, result: PruneResult{DryRun: options.DryRun}, moved: tally{report: options.Progress}}
}

func (p *pruning) preview(ctx context.Context) error {
	p.released()
	for _, k := range p.retiring() {
		p.result.RewrittenBytes += k.neededBytes
	}
	p.forget(p.where(p.deletes))
	p.result.StoredBytes = p.storedBytes - p.result.FreedBytes
	return p.conclude(ctx)
}

func (p *pruning) apply(ctx context.Context) error {
	return inOrder(ctx, p.tidyManifests, p.rescueLost, p.markMissing, p.recount, p.withdrawNotice, p.retire, p.recount, p.deletePacks, p.giveNotice,
		p.sweep, p.pruneIndex, p.repo.locks.extend, p.measure, p.conclude)
}

// inOrder stops at the first step that fails.
func inOrder(ctx context.Context, steps ...func(context.Context) error) error {
	for _, step := range steps {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

// released returns the snapshots of the abandoned runs whose time is up.
func (p *pruning) released() (ids []manifest.ID) {
	p.result.ReleasedRuns = nil
	for _, a := range p.abandoned {
		if p.releases(a) {
			p.result.ReleasedRuns = append(p.result.ReleasedRuns, a.run.Name)
			for _, s := range a.snapshots {
				ids = append(ids, manifest.ID(s.ID))
			}
		}
	}
	slices.Sort(p.result.ReleasedRuns)
	return ids
}

// tidyManifests merges them, so that none keeps an old pack in use.
func (p *pruning) tidyManifests(ctx context.Context) error {
	if err := p.repo.manifests.delete(ctx, append(p.released(), p.remains...)); err != nil {
		return err
	}
	return p.repo.manifests.merge(ctx)
}

// rescueLost keeps a pack from going that holds the last copy of a chunk, whose newer pack is lost.
func (p *pruning) rescueLost(ctx context.Context) error {
	damaged, err := p.damaged(ctx)
	if err == nil {
		_, err = p.rescue(ctx, damaged)
	}
	return err
}

// markMissing brings the index up to date with the packs that were deleted from a full store.
func (p *pruning) markMissing(ctx context.Context) error {
	if p.repo.DamageFound() == 0 {
		return nil
	}
	missing, err := p.collect(ctx, p.isNeedlessAndMissing)
	if err != nil {
		return err
	}
	return p.repo.mark(ctx, missing)
}

// withdrawNotice comes before retiring, so that a pack that came back into use waits anew even if this run is killed.
func (p *pruning) withdrawNotice(ctx context.Context) (err error) {
	next := p.notice
	next.Packs = maps.Clone(next.Packs)
	maps.DeleteFunc(next.Packs, func(id string, _ time.Time) bool {
		k := p.packs[blob.ID(id)]
		return k != nil && !k.idle()
	})
	if len(next.Packs) < len(p.notice.Packs) {
		p.notice, err = p.repo.notices.replace(ctx, p.notice, next)
	}
	return err
}

func (p *pruning) retire(ctx context.Context) error { return p.retirePacks(ctx, p.retiring()) }

// retirePacks moves what is needed out of the packs that are to go, and marks the rest. It also stores again
// any needed chunk that was marked, as happens when a backup finishes during a prune.
func (p *pruning) retirePacks(ctx context.Context, going []*pack) error {
	retiring := map[string]bool{}
	for _, k := range going {
		retiring[k.ID] = true
		p.moved.add(0, k.neededBytes)
	}
	packs := p.where(func(k *pack) bool { return retiring[k.ID] || k.markedInError > 0 })
	return p.eachBatch(ctx, packs, func(chunks []content.Info) error {
		var needed, needless []content.Info
		for _, info := range chunks {
			switch {
			case isManifest(info), !retiring[string(info.PackBlobID)] && !info.Deleted:
			case p.needs(info):
				needed = append(needed, info)
			default:
				needless = append(needless, info)
			}
		}
		if err := inPortions(needed, func(portion []content.Info) error { return p.move(ctx, portion) }); err != nil {
			return err
		}
		// What could not be moved is marked too, so that the next backup uploads it again.
		unmoved := slices.DeleteFunc(needed, func(info content.Info) bool { return info.Deleted || !p.repo.damage.covers(info) })
		return p.repo.mark(ctx, append(needless, unmoved...))
	})
}

func (p *pruning) move(ctx context.Context, chunks []content.Info) error {
	w, err := p.repo.newWriter()
	if err != nil {
		return err
	}
	defer w.end(ctx)
	before := p.moved.done
	err = p.repo.readChunks(ctx, chunks, func(info content.Info, data []byte) error {
		if err := w.acquire(ctx); err != nil {
			return err
		}
		defer w.release()
		defer p.moved.add(int64(info.PackedLength), 0)
		// Its entry may be newer by now, and this copy must beat that too.
		latest, err := w.contents.entry(info.ContentID)
		if err != nil {
			latest = info
		}
		return w.write(ctx, latest, data, info.CompressionHeaderID)
	})
	if err != nil {
		return err
	}
	if err = w.Flush(ctx); err == nil {
		p.result.RewrittenBytes += p.moved.done - before
	}
	return err
}

func (p *pruning) deletePacks(ctx context.Context) error {
	due := p.where(p.deletes)
	if len(due) == 0 {
		return nil
	}
	if err := p.repo.ConfirmIdentity(ctx); err != nil {
		return err
	}
	err := forEach(ctx, p.repo.config.requests(), len(due), func(ctx context.Context, i int) error {
		return p.repo.blobs.delete(ctx, due[i].ID, p.repo.now.whileTrusted(p.repo.now()))
	})
	if err == nil {
		p.forget(due)
	}
	return err
}

func (p *pruning) forget(deleted []*pack) {
	for _, k := range deleted {
		p.result.FreedBytes += k.Size
		p.gone[blob.ID(k.ID)] = true
		delete(p.packs, blob.ID(k.ID))
	}
}

func (p *pruning) giveNotice(ctx context.Context) (err error) {
	next := newNotice()
	for _, k := range p.packs {
		if since, noticed := p.notice.Packs[k.ID]; k.idle() && (noticed || p.isRipe(k)) {
			next.Packs[k.ID] = since
		}
	}
	for id := range p.gone { // Its marks are still in the index.
		next.Packs[string(id)] = p.notice.Packs[string(id)]
	}
	for _, a := range p.abandoned {
		if !p.releases(a) {
			next.Runs[a.key()] = p.notice.Runs[a.key()]
		}
	}
	if _, err := p.repo.notices.replace(ctx, p.notice, next); err != nil {
		return err
	}
	p.notice, err = p.repo.notices.read(ctx) // With the times that the store gave it.
	return err
}

// sweep removes what dead clients left besides packs.
func (p *pruning) sweep(ctx context.Context) error {
	const age = 2 * sessionTime
	for _, b := range p.others {
		litter := isSessionMarker(b.ID) || strings.HasPrefix(b.ID, leasePrefix) || strings.HasPrefix(b.ID, witnessPrefix) && !p.recorded[b.ID]
		if litter && p.now.Sub(b.Modified) > age {
			if err := p.repo.blobs.delete(ctx, b.ID); err != nil {
				return err
			}
		}
	}
	if p.repo.config.Relay != nil {
		return nil
	}
	freed, err := store.Sweep(p.repo.config.Location, age)
	p.result.FreedBytes += freed
	return err
}

func (p *pruning) measure(ctx context.Context) (err error) {
	_, p.result.StoredBytes, err = p.repo.storedSize(ctx)
	return err
}

func (p *pruning) conclude(ctx context.Context) error {
	p.result.ReclaimableBytes, p.result.ReclaimableAt = p.forecast()
	damaged, err := p.damaged(ctx)
	if damaged = slices.DeleteFunc(damaged, p.isNeedlessAndMissing); len(damaged) > 0 {
		p.result.Warnings = append(p.result.Warnings, fmt.Sprintf("%d chunks are damaged or missing: run `cofferdam repo verify`", len(damaged)))
	}
	if p.repo.blobs.lock != (ObjectLock{}) && p.result.FreedBytes > 0 {
		p.result.Warnings = append(p.result.Warnings,
			"the bucket keeps what is deleted until its lock ends, and then until a lifecycle rule expires noncurrent versions")
	}
	return err
}
