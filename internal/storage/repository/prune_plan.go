package repository

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/kopia/kopia/repo/manifest"
	"github.com/kopia/kopia/snapshot"
)

const (
	// A pack is rewritten once more than this share of it is waste.
	wasteDivisor = 5
	// Every pack has padding and an index of its own, which rewriting would not save.
	packOverhead  = 8 << 10
	chunkOverhead = 64
	// Packs smaller than smallPack are merged once there are manySmallPacks of a kind, as each costs a restore a request.
	smallPack      = 1 << 20
	manySmallPacks = 16
)

// prunePlan is what a prune knows before it writes. It decides for a real run, a dry one and Info alike.
type prunePlan struct {
	*census

	// now is from before the backups were looked at.
	now       time.Time
	notice    notice
	abandoned []abandonedRun
	// remains are the manifests of deleted records and of their snapshots.
	remains []manifest.ID
	// recorded holds the witness of each record, and the prefix of each backup's leases.
	recorded map[string]bool

	// An immediate prune has settled, the packs that it need not wait for, and may drop the unfinished backups.
	settled         map[string]bool
	dropsUnfinished bool
	// dropped are backups that count as deleted, though they are still listed.
	dropped []record
	// unfinished name the unfinished backups that stay.
	unfinished []string
}

// abandonedRun has snapshots that no record claims, and has saved none for long.
type abandonedRun struct {
	run Run
	// snapshots are oldest first.
	snapshots []Snapshot
}

func (a abandonedRun) key() string { return string(a.snapshots[len(a.snapshots)-1].ID) }

func (r *Maintenance) planPrune(ctx context.Context, now time.Time) (*prunePlan, error) {
	p := &prunePlan{now: now}
	return p, p.read(ctx, r)
}

// read fails unless it can tell all that the backups need.
func (p *prunePlan) read(ctx context.Context, r *Maintenance) (err error) {
	if p.notice, err = r.notices.read(ctx); err != nil {
		return err
	}
	trees := r.newTreeWalk()
	if err := p.walkSnapshots(ctx, trees); err != nil {
		return err
	}
	if p.census, err = takeCensus(ctx, trees); err != nil {
		return err
	}
	found, err := p.findLost(ctx, p.notice)
	if err == nil && found.loss() != nil {
		return corruptf("%w", found.loss())
	}
	return err
}

func (p *prunePlan) walkSnapshots(ctx context.Context, trees *treeWalk) error {
	r := trees.repo
	kept, err := p.readRecords(ctx, r)
	if err != nil {
		return err
	}
	// A record may be newer than the index that was read beside it.
	if err := r.Refresh(ctx); err != nil {
		return err
	}
	if damaged := r.indexes.view().StandIns(); len(damaged) > 0 {
		return corruptf("index %s cannot be read: `cofferdam repo verify` mends it", damaged[0].ID)
	}
	plain, unfinished, err := p.sortUnrecorded(ctx, r, kept)
	if err != nil {
		return err
	}
	if err := trees.add(ctx, append(kept, plain...)...); err != nil {
		return err
	}
	if gap := trees.gap(); gap != nil {
		return fmt.Errorf("%w; `cofferdam repo verify` names the backups affected: back up the same data again, or delete them", gap)
	}
	// A checkpoint need not be whole, and a run checks its snapshots again before it records them.
	err = trees.add(ctx, unfinished...)
	clear(trees.unindexed)
	return err
}

// readRecords returns the snapshots that records claim.
func (p *prunePlan) readRecords(ctx context.Context, r *Maintenance) (snapshots []Snapshot, err error) {
	p.recorded = map[string]bool{sentinelID: true}
	for _, kind := range recordKinds {
		records, deleted, err := r.readRecords(ctx, kind)
		if err != nil {
			return nil, err
		}
		if kind == backupRecords {
			deleted, records = append(deleted, p.dropped...), slices.DeleteFunc(records, func(rec record) bool {
				return slices.ContainsFunc(p.dropped, func(other record) bool { return other.UID == rec.UID })
			})
		}
		for _, rec := range records {
			if err := rec.readable(kind); err != nil && (kind != configurationRecords || rec.damage == nil) { // A configuration needs no data.
				return nil, fmt.Errorf("what a record needs is not known: %w", err)
			}
			snapshots = append(snapshots, rec.Snapshots...)
			p.recorded[r.witnesses.of(kind, rec.UID).id], p.recorded[r.leasesOf(rec.UID)] = true, true
		}
		for _, rec := range deleted {
			p.remains = slices.Concat(p.remains, rec.manifests, unclaimed(rec.Snapshots, records))
		}
	}
	for _, rec := range p.dropped {
		p.recorded[r.witnesses.of(backupRecords, rec.UID).id] = true // It is no sign of a writer.
	}
	return snapshots, nil
}

// sortUnrecorded returns the snapshots that stay though no record claims them: kopia's own, and those of unfinished runs.
func (p *prunePlan) sortUnrecorded(ctx context.Context, r *Maintenance, recorded []Snapshot) (plain, unfinished []Snapshot, err error) {
	claimed := map[SnapshotID]bool{}
	for _, s := range recorded {
		claimed[s.ID] = true
	}
	for _, id := range p.remains {
		claimed[SnapshotID(id)] = true
	}
	found, err := r.manifests.find(ctx, map[string]string{manifest.TypeLabelKey: snapshot.ManifestType})
	if err != nil {
		return nil, nil, err
	}
	ofRun, lastSaved := map[Run][]Snapshot{}, map[Run]time.Time{}
	for _, stored := range found {
		switch s, err := parseSnapshot(stored); {
		case err != nil:
			return nil, nil, err
		case claimed[s.ID], s.Root.Object == ObjectID{}:
		case s.Plain || s.Run.UID == "":
			plain = append(plain, s)
		default:
			ofRun[s.Run], lastSaved[s.Run] = append(ofRun[s.Run], s), stored.Modified
		}
	}
	for run, snapshots := range ofRun {
		// The run's clock may be wrong, so the store's has to see the grace period pass too.
		a := abandonedRun{run, snapshots}
		if p.now.Sub(lastSaved[run]) >= abandonTime || p.releases(a) && p.dropsUnfinished {
			if p.abandoned = append(p.abandoned, a); p.releases(a) {
				continue
			}
		}
		if unfinished = append(unfinished, snapshots...); run.Kind == backupRecords.run {
			p.unfinished = append(p.unfinished, run.Name)
		}
	}
	return plain, unfinished, nil
}

func (p *prunePlan) waitedFor(noticed map[string]time.Time, name string) bool {
	since, found := noticed[name]
	return found && !since.IsZero() && p.now.Sub(since) >= gracePeriod
}

func (p *prunePlan) releases(a abandonedRun) bool {
	return p.dropsUnfinished && a.run.Kind == backupRecords.run || p.waitedFor(p.notice.Runs, a.key())
}

func (p *prunePlan) deletes(k *pack) bool { return k.idle() && p.waitedFor(p.notice.Packs, k.ID) }

// ripeAt is the time until which a pack is left alone.
func (p *prunePlan) ripeAt(k *pack) time.Time {
	if p.writing[sessionOf(k.ID)] {
		return k.Modified.Add(sessionTime)
	}
	return k.Modified.Add(settlingTime)
}

func (p *prunePlan) isRipe(k *pack) bool { return p.settled[k.ID] || !p.now.Before(p.ripeAt(k)) }

func (k *pack) wasteful() bool {
	return k.needed == 0 || k.Size-k.neededBytes-packOverhead-int64(k.needed)*chunkOverhead > k.Size/wasteDivisor
}

// retiring returns the packs that are to be made idle.
func (p *prunePlan) retiring() []*pack {
	// Manifests leave a pack by being merged. Moving one could undo a merge.
	packs := p.where(func(k *pack) bool { return !k.idle() && !k.holdsManifest && p.isRipe(k) })
	small := map[byte]int{}
	for _, k := range packs {
		if k.needed > 0 && k.Size < smallPack {
			small[k.ID[0]]++
		}
	}
	return slices.DeleteFunc(packs, func(k *pack) bool {
		return !k.wasteful() && (k.Size >= smallPack || small[k.ID[0]] < manySmallPacks)
	})
}

// forecast returns how much can be freed, and when all of it can have been.
func (p *prunePlan) forecast() (size int64, at time.Time) {
	for _, k := range p.packs {
		if !k.wasteful() {
			continue
		}
		since := p.notice.Packs[k.ID]
		if since.IsZero() || !k.idle() {
			since = maxTime(p.now, p.ripeAt(k))
		}
		size, at = size+k.Size-k.neededBytes, maxTime(at, since.Add(gracePeriod))
	}
	if size == 0 {
		return 0, time.Time{}
	}
	return size, at.UTC().Truncate(time.Minute).Add(time.Minute)
}

func maxTime(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
