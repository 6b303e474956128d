package repository

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/kopia/kopia/repo/blob"
	"github.com/kopia/kopia/repo/content"

	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/storage/store"
)

// VerifyOptions steer Verify.
type VerifyOptions struct {
	// Backups are the names or UIDs of the only ones to check. None means the whole repository.
	Backups []string
	// ReadDataPercent is the share of the data to read, the least recently read first.
	ReadDataPercent int
	// MendFrom, if set, is called when backups have lost something. It returns the result of OpenRelative, which stays the
	// caller's to close. All repairs are then checked, and only what is still wrong counts among the Problems.
	MendFrom func(context.Context) (*Repository, error)
	// Progress, which may be nil, follows the data that is read.
	Progress Progress
}

// VerifyResult is what Verify found.
type VerifyResult struct {
	// Backups and Chunks count what was checked.
	Backups   int   `json:"backups"`
	Chunks    int   `json:"chunks"`
	ReadBytes int64 `json:"readBytes"`
	// DataRead is set if data was read, and the repository has noted which.
	DataRead *DataRead `json:"dataRead,omitempty"`
	// Mended are the problems that a further check no longer found.
	Mended []Problem `json:"mended,omitempty"`
	// Problems are the damage, whether or not a backup suffers from it.
	Problems []Problem `json:"problems,omitempty"`
	// Damaged are the backups, and the reports of restores, that cannot be read in full.
	Damaged []DamagedBackup `json:"damaged,omitempty"`
	// Unlisted counts the records that only the packs still hold.
	Unlisted int `json:"unlisted,omitempty"`
	// Repairs say what was written to mend the damage, or to have the next backup do so.
	Repairs  []string `json:"repairs,omitempty"`
	Warnings []string `json:"warnings,omitempty"`
}

// Problem is one piece of damage.
type Problem struct {
	// Blob is where it is, if that is known.
	Blob    string `json:"blob,omitempty"`
	Message string `json:"message"`
}

// Err is ErrCorrupt, with the backups affected, if there were problems.
func (v VerifyResult) Err() error {
	if len(v.Problems) == 0 {
		return nil
	}
	return corruptf("%s", v.Summary())
}

// Summary is one line.
func (v VerifyResult) Summary() string {
	const mostNames = 5
	if len(v.Problems) == 0 && len(v.Mended) > 0 {
		return fmt.Sprintf("mended %s, and no damage is left in %s; read %s of data", counted(len(v.Mended), "problem"), counted(v.Backups, "backup"), bytesText(v.ReadBytes))
	}
	if len(v.Problems) == 0 {
		return fmt.Sprintf("no damage in %s; read %s of data", counted(v.Backups, "backup"), bytesText(v.ReadBytes))
	}
	if len(v.Damaged) == 0 && v.Unlisted > 0 {
		return fmt.Sprintf("%s, affecting %s that `cofferdam repo salvage` brings back", counted(len(v.Problems), "problem"), counted(v.Unlisted, "lost record"))
	}
	var names []string
	for _, d := range v.Damaged[:min(len(v.Damaged), mostNames)] {
		names = append(names, fmt.Sprintf("%s %q", strings.ToLower(d.Kind), cmp.Or(d.Name, d.UID)))
	}
	if more := len(v.Damaged) - len(names); more > 0 {
		names = append(names, fmt.Sprintf("%d more", more))
	}
	return fmt.Sprintf("%s, affecting %s", counted(len(v.Problems), "problem"), cmp.Or(strings.Join(names, ", "), "no backup"))
}

func counted(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// Verify checks the repository as the store has it, using no cache. Damage is in the result; an error means that the
// check could not be finished. Unless the repository is read-only, Verify mends what has a second copy,
// and marks damaged chunks so that the next backup of the same data, in any process, stores them again.
func (r *Maintenance) Verify(ctx context.Context, options VerifyOptions) (result VerifyResult, err error) {
	if options.ReadDataPercent < 0 || options.ReadDataPercent > 100 {
		return result, badinput.Errorf("cannot read %d%% of the data: give 0 to 100", options.ReadDataPercent)
	}
	v, err := r.verifyBesidePrune(ctx, options, nil, nil)
	if err != nil || options.MendFrom == nil {
		return v.result, err
	}
	return r.verifyMended(ctx, v)
}

var errPrunedMeanwhile = fmt.Errorf("%w, and keeps deleting packs: verify again when that prune has ended", ErrBusy)

// verifyBesidePrune takes the repairs that were made so far, and the packs that they wrote.
func (r *Maintenance) verifyBesidePrune(ctx context.Context, options VerifyOptions, repairs []string, readBack map[blob.ID]bool) (v *verification, err error) {
	const tries = 3
	for range tries {
		v = &verification{VerifyOptions: options, toReadBack: readBack, read: tally{report: options.Progress}, result: VerifyResult{Repairs: repairs}}
		if err = v.run(ctx, r); !errors.Is(err, errPrunedMeanwhile) {
			break
		}
		repairs = v.result.Repairs
	}
	return v, err
}

func (v *verification) run(ctx context.Context, r *Maintenance) (err error) {
	if v.before, err = r.blobs.list(ctx, ""); err != nil {
		return err
	}
	return r.afresh(ctx, func(r *Maintenance) error {
		v.repo, v.trees = r, r.newTreeWalk()
		defer func() { v.repo, v.trees, v.census = nil, nil, nil }() // A further check needs their memory.
		return inOrder(ctx, v.checkKeys, v.checkSentinel, v.checkRecords, v.checkIndex, v.checkTrees, v.checkWitnesses, v.checkUnlisted,
			v.checkPackEnds, v.readData, v.checkNotPruned, v.findDamage, v.nameLosses, v.repair, v.noteTurns)
	})
}

// checkNotPruned asks for another try if a missing pack was there at the start, as a prune may have moved its chunks.
func (v *verification) checkNotPruned(context.Context) error {
	if slices.ContainsFunc(v.before, func(b store.Blob) bool { return b.Size > 0 && v.repo.damage.isMissing(blob.ID(b.ID)) }) {
		return errPrunedMeanwhile
	}
	return nil
}

type verification struct {
	VerifyOptions

	repo   *Maintenance
	result VerifyResult
	read   tally

	// before is what the store held before the index was read.
	before  []store.Blob
	records []kindOfRecord
	trees   *treeWalk
	census  *census
	// illEnded are the packs that have all their chunks, but not the right length.
	illEnded []*pack
	damaged  []content.Info
	repairs  []repair
	// turns is set if they are to be stored.
	turns *readingTurns
	// mendedPacks hold what this verification took from a copy, and toReadBack what the one before did.
	mendedPacks, toReadBack map[blob.ID]bool
}

// repair is a write that mends something. It says what it did, if anything.
type repair func(context.Context) (string, error)

func (v *verification) problem(id, format string, args ...any) {
	v.result.Problems = append(v.result.Problems, Problem{id, fmt.Sprintf(format, args...)})
}

func (v *verification) warn(format string, args ...any) {
	v.result.Warnings = append(v.result.Warnings, fmt.Sprintf(format, args...))
}

func (v *verification) rewrite(b namedBlob, from string) {
	v.repairs = append(v.repairs, func(ctx context.Context) (string, error) {
		return fmt.Sprintf("wrote %s again, from %s", b.id, from), v.repo.blobs.putAll(ctx, b)
	})
}

// checkKeys mends at once: the password may change while the data is read.
func (v *verification) checkKeys(ctx context.Context) error {
	if v.repo.config.Foreign {
		return nil
	}
	if v.repo.keys.settingsLost {
		v.problem(settingsBlob.id, "%v", settingsLost())
	}
	faults, err := v.repo.currentKeyFaults(ctx)
	if err != nil {
		return err
	}
	for _, fault := range faults {
		if fault.harmless {
			v.warn("%s", fault)
		} else {
			v.problem(fault.id, "%s", fault)
		}
		v.rewrite(fault.namedBlob, "its other copy")
	}
	return v.repair(ctx)
}

func (v *verification) checkIndex(ctx context.Context) error {
	// A record may be newer than the index that was read beside it.
	if err := v.repo.Refresh(ctx); err != nil {
		return err
	}
	standIns := v.repo.indexes.view().StandIns()
	for _, s := range standIns {
		v.problem(s.ID, "index %s is damaged", s.ID)
	}
	if len(standIns) > 0 {
		v.repairs = append(v.repairs, func(ctx context.Context) (string, error) {
			return fmt.Sprintf("replaced %s, from the packs", counted(len(standIns), "index blob")), v.repo.replaceDamaged(ctx, standIns)
		})
	}
	if err := v.checkCoveredIndexes(ctx); err != nil {
		return err
	}
	return v.repair(ctx)
}

// checkCoveredIndexes reads those that only kopia would, until they are deleted.
func (v *verification) checkCoveredIndexes(ctx context.Context) error {
	covered := v.repo.indexes.view().Covered()
	damaged := make([]bool, len(covered))
	err := forEach(ctx, v.repo.config.requests(), len(covered), func(ctx context.Context, i int) error {
		_, err := v.repo.readIndexBlob(ctx, covered[i], nil)
		if damaged[i] = errors.Is(err, ErrCorrupt); damaged[i] || errors.Is(err, blob.ErrBlobNotFound) {
			return nil
		}
		return err
	})
	for i, id := range covered {
		if damaged[i] {
			v.problem(id, "index %s is damaged, and no longer needed", id)
			v.repairs = append(v.repairs, func(ctx context.Context) (string, error) {
				return "deleted " + id, v.repo.deleteCovered(ctx, []string{id})
			})
		}
	}
	return err
}

func (v *verification) checkTrees(ctx context.Context) (err error) {
	var snapshots []Snapshot
	for _, rec := range v.records {
		snapshots = append(snapshots, rec.Snapshots...)
	}
	if err := v.trees.add(ctx, snapshots...); err != nil {
		return err
	}
	v.result.Chunks = len(v.trees.chunks)
	v.census, err = takeCensus(ctx, v.trees)
	return err
}

// concerns is true of the chunks in scope. In the whole repository that is also those which only a later backup may reuse.
func (v *verification) concerns(info content.Info) bool {
	return len(v.Backups) == 0 || v.trees.needs(info.ContentID)
}

func (v *verification) packsInScope() []*pack {
	return v.census.where(func(p *pack) bool { return p.needed > 0 || len(v.Backups) == 0 && p.live > 0 })
}

// checkPackEnds is how a pack's length is checked, as the index gives only the least that it can be.
func (v *verification) checkPackEnds(ctx context.Context) error {
	const longestEnd = 256
	packs := slices.DeleteFunc(v.packsInScope(), func(p *pack) bool { return p.live == 0 || v.repo.damage.isShort(blob.ID(p.ID)) })
	var mu sync.Mutex
	return forEach(ctx, 2*v.repo.config.requests(), len(packs), func(ctx context.Context, i int) error {
		p := packs[i]
		start := max(p.Size-longestEnd, 0)
		end, err := v.repo.store.Get(ctx, p.ID, start, longestEnd, nil)
		if err == nil && !endsAsPack(end) {
			end, err = v.repo.blobs.steady.Get(ctx, p.ID, start, longestEnd, nil)
		}
		if errors.Is(err, store.ErrNotFound) { // It was pruned meanwhile.
			return nil
		}
		if err == nil && !endsAsPack(end) {
			mu.Lock()
			defer mu.Unlock()
			v.illEnded = append(v.illEnded, p)
		}
		return blobError("read", blob.ID(p.ID), err)
	})
}

func (v *verification) sizeInScope(p *pack) int64 {
	if len(v.Backups) > 0 {
		return p.neededBytes
	}
	return p.Size
}

// readData always reads the needed chunks that are marked, as an earlier check may have found them damaged.
func (v *verification) readData(ctx context.Context) error {
	packs := v.packsInScope()
	chosen, err := v.choosePacks(ctx, packs)
	if err != nil {
		return err
	}
	sampled := map[blob.ID]bool{}
	maps.Copy(sampled, v.toReadBack)
	var size int64
	for _, p := range chosen {
		sampled[blob.ID(p.ID)], size = true, size+v.sizeInScope(p)
	}
	v.read.add(0, size)
	packs = slices.DeleteFunc(packs, func(p *pack) bool { return !sampled[blob.ID(p.ID)] && p.markedInError == 0 })
	err = v.census.eachBatch(ctx, packs, func(chunks []content.Info) error {
		chunks = slices.DeleteFunc(chunks, func(info content.Info) bool { return !v.concerns(info) || !sampled[info.PackBlobID] && !info.Deleted })
		return v.repo.readChunks(ctx, chunks, func(info content.Info, _ []byte) error {
			v.read.add(int64(info.PackedLength), 0)
			return nil
		})
	})
	v.result.ReadBytes = v.read.done
	return err
}

// findDamage turns what reading has noted into problems.
func (v *verification) findDamage(ctx context.Context) (err error) {
	if v.damaged, err = v.census.damaged(ctx); err != nil {
		return err
	}
	pruned := mayLackUnneededPacks(v.census.named(gatePrefix))
	v.damaged = slices.DeleteFunc(v.damaged, func(info content.Info) bool {
		return !v.concerns(info) || pruned && v.census.isNeedlessAndMissing(info)
	})
	chunksIn := map[blob.ID]int{}
	for _, info := range v.damaged {
		chunksIn[info.PackBlobID]++
	}
	for _, id := range slices.Sorted(maps.Keys(chunksIn)) {
		switch chunks := counted(chunksIn[id], "chunk"); {
		case !v.repo.damage.isShort(id):
			v.problem(string(id), "pack %s has damage in %s", id, chunks)
		case v.census.packs[id] == nil:
			v.problem(string(id), "pack %s is missing, with %s", id, chunks)
		default:
			v.problem(string(id), "pack %s is cut short, by %s", id, chunks)
		}
	}
	for _, p := range v.illEnded {
		v.problem(p.ID, "pack %s has the wrong length, or damage at its end", p.ID)
	}
	if n := len(v.trees.unindexed); n > 0 {
		v.problem("", "the index lacks %s", counted(n, "chunk"))
	}
	if gap := v.trees.gap(); gap != nil && len(v.damaged)+len(v.trees.unindexed) == 0 {
		v.problem("", "%v", gap)
	}
	v.repairs = append(v.repairs, v.rescueChunks, v.markChunks, v.mendFromCopy)
	return nil
}

func (v *verification) rescueChunks(ctx context.Context) (string, error) {
	n, err := v.census.rescue(ctx, v.damaged)
	if n == 0 {
		return "", err
	}
	return fmt.Sprintf("found %s in packs that the index did not lead to: verify again to see what is still lost", counted(n, "chunk")), err
}

func (v *verification) markChunks(ctx context.Context) (string, error) {
	if len(v.damaged)+len(v.illEnded) == 0 {
		return "", nil
	}
	illEnded := map[blob.ID]bool{}
	for _, p := range v.illEnded {
		illEnded[blob.ID(p.ID)] = true
	}
	chunks, err := v.census.collect(ctx, func(info content.Info) bool {
		switch {
		case info.Deleted:
			return false
		case !isManifest(info):
			return v.repo.damage.covers(info) || illEnded[info.PackBlobID]
		case len(v.Backups) > 0 || !v.repo.damage.covers(info):
			return false
		}
		// A marked manifest is never read again, so it gets a last chance.
		_, err := v.repo.readContentBy(ctx, info.ContentID, exactReads)
		return errors.Is(err, ErrCorrupt)
	})
	if err != nil || len(chunks) == 0 {
		return "", err
	}
	return fmt.Sprintf("marked %s, which the next backup of the same data stores again", counted(len(chunks), "chunk")), v.repo.mark(ctx, chunks)
}

func isWriteDenied(err error) bool {
	return errors.Is(err, ErrReadOnly) || errors.Is(err, ErrRefused) || errors.Is(err, ErrFull)
}

// repair makes the repairs that are waiting. Credentials that cannot write are no reason to stop checking.
func (v *verification) repair(ctx context.Context) error {
	const advice = "nothing was mended, so later backups may reuse damaged data: verify again with access to write"
	repairs := v.repairs
	v.repairs = nil
	for _, mend := range repairs {
		var did string
		err := ErrReadOnly
		if !v.repo.config.ReadOnly {
			did, err = mend(ctx)
		}
		switch {
		case isWriteDenied(err):
			if len(v.result.Problems) > 0 && !slices.Contains(v.result.Warnings, advice) {
				v.warn(advice)
			}
			return nil
		case err != nil:
			return fmt.Errorf("mend the damage: %w", err)
		case did != "":
			v.result.Repairs = append(v.result.Repairs, did)
		}
	}
	return nil
}
