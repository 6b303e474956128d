package repository

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/kopia/kopia/repo/blob"
	"github.com/kopia/kopia/repo/content"

	"cofferdam.dev/cofferdam/internal/badinput"
)

// OpenRelative opens, for reading, a copy of r or the repository of which r is a copy.
func (r *Maintenance) OpenRelative(ctx context.Context, config Config) (*Repository, error) {
	if config.Location == r.config.Location {
		return nil, badinput.Errorf("%s is the repository itself: name its copy", config)
	}
	config.ReadOnly = true
	other, err := r.Reopen(ctx, config)
	if err != nil {
		return nil, err
	}
	if !bytes.Equal(other.keys.format.GetHmacSecret(), r.keys.format.GetHmacSecret()) {
		return nil, errors.Join(badinput.Errorf("%s is not a copy of this repository, so it has none of its data", config), other.Close(ctx))
	}
	return other, nil
}

// verifyMended checks again after repairs, and reads back what they stored. One repair may bring more damage to light.
func (r *Maintenance) verifyMended(ctx context.Context, v *verification) (VerifyResult, error) {
	const mostRounds = 8
	first, options := v.result, v.VerifyOptions
	options.ReadDataPercent, options.Progress = 0, nil
	var found []Problem
	var err error
	for round, repairs := 0, 0; err == nil && round < mostRounds && len(v.result.Problems) > 0 && len(v.result.Repairs) > repairs; round++ {
		found, repairs = append(found, v.result.Problems...), len(v.result.Repairs)
		next, failure := r.verifyBesidePrune(ctx, options, v.result.Repairs, v.mendedPacks)
		if err = failure; err == nil {
			v = next
		}
	}
	result := v.result
	result.ReadBytes, result.DataRead = first.ReadBytes, first.DataRead
	for _, p := range found {
		remains := slices.ContainsFunc(result.Problems, func(other Problem) bool { return other.Blob == p.Blob })
		if !remains && !slices.Contains(result.Mended, p) {
			result.Mended = append(result.Mended, p)
		}
	}
	return result, err
}

// mendFromCopy stores again what the damaged backups lack. A copy that is of no use leaves the damage as it was reported.
func (v *verification) mendFromCopy(ctx context.Context) (did string, err error) {
	if v.MendFrom == nil || len(v.result.Damaged) == 0 {
		return "", nil
	}
	m := &mending{verification: v}
	other, err := v.MendFrom(ctx)
	if err == nil {
		err = other.Maintenance().afresh(ctx, func(from *Maintenance) error {
			m.copying = &copying{from: from, to: v.repo}
			return inOrder(ctx, m.mendChunks, m.mendRecords)
		})
	}
	switch {
	case ctx.Err() != nil:
		return "", context.Cause(ctx)
	case err != nil:
		v.warn("cannot mend from the copy: %v", err)
	case m.chunks+m.records == 0:
		v.warn("the copy at %s has no sound form of what is still lost", other.config)
	}
	if m.chunks+m.records == 0 {
		return "", nil
	}
	did = counted(m.chunks, "chunk")
	if m.records > 0 {
		did += " and " + counted(m.records, "record")
	}
	return fmt.Sprintf("took %s from the copy at %s", did, other.config), nil
}

// mending is a copy in the other direction, of only what is lost. It writes new packs, so object lock is not in its way.
type mending struct {
	verification    *verification
	copying         *copying
	chunks, records int
}

func (m *mending) mendChunks(ctx context.Context) error {
	v := m.verification
	wanted, err := m.lostChunks(ctx)
	if err != nil || len(wanted) == 0 {
		return err
	}
	w, err := v.repo.newWriter()
	if err != nil {
		return err
	}
	defer w.end(ctx)
	// What the copy has lost too stops nothing else.
	if err := m.copying.send(ctx, w, wanted); err != nil && !errors.Is(err, ErrCorrupt) {
		return err
	}
	v.mendedPacks = map[blob.ID]bool{}
	for _, chunk := range wanted {
		info, stored, err := v.repo.reusable(ctx, chunk.ContentID)
		if err != nil {
			return err
		}
		if stored {
			m.chunks, v.mendedPacks[info.PackBlobID] = m.chunks+1, true
		}
	}
	return nil
}

// lostChunks returns the copy's entries for them. Only the copy can tell what lies below a directory that is lost here.
func (m *mending) lostChunks(ctx context.Context) (wanted []content.Info, err error) {
	v, from := m.verification, m.copying.from
	suspects := maps.Clone(v.trees.unindexed)
	for _, info := range v.damaged {
		if v.trees.needs(info.ContentID) {
			suspects[info.ContentID] = true
		}
	}
	theirs := from.newTreeWalk()
	theirs.found = func(info content.Info) { suspects[info.ContentID] = true }
	if len(v.trees.unreadable) > 0 {
		var snapshots []Snapshot
		for _, rec := range v.records {
			if slices.ContainsFunc(v.result.Damaged, func(d DamagedBackup) bool { return d.UID == rec.UID }) {
				snapshots = append(snapshots, rec.Snapshots...)
			}
		}
		if err := theirs.add(ctx, snapshots...); err != nil {
			return nil, err
		}
	}
	for id := range suspects {
		sound, err := v.repo.canReuse(ctx, id)
		if err != nil {
			return nil, err
		}
		if info, err := from.contents.entry(id); err == nil && !sound {
			wanted = append(wanted, info)
		}
	}
	return wanted, nil
}

// mendRecords replaces those that have no sound copy here. Only the hash of its name tells which a damaged record was.
func (m *mending) mendRecords(ctx context.Context) error {
	v, c := m.verification, m.copying
	for _, lost := range v.records {
		if lost.damage == nil {
			continue
		}
		theirs, _, err := c.from.readRecordsUnder(ctx, lost.kind, lost.namePrefix())
		if err != nil {
			return err
		}
		for _, rec := range theirs {
			c.startWalk()
			switch err := c.copyGroup(ctx, lost.kind, []record{rec}, nil)[0]; {
			case err == nil:
				m.records++
			case concernsOneRecord(err):
				v.warn("the copy's record cannot take the place of %s: %v", lost.UID, err)
			default:
				return err
			}
		}
	}
	return nil
}
