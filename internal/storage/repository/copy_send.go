package repository

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/kopia/kopia/repo/content"
)

// copyGroup stores packs, then their index, then the records, and returns an error for each. present has the target's, by UID.
func (c *copying) copyGroup(ctx context.Context, kind recordKind, group []record, present map[string]record) []error {
	errs, due := make([]error, len(group)), make([]bool, len(group))
	if err := c.copyNewData(ctx, kind, group, present); err != nil {
		return slices.Repeat([]error{err}, len(group))
	}
	for i, rec := range group {
		previous, listed := present[rec.UID], false
		if errs[i] = rec.readable(kind); errs[i] == nil {
			listed, errs[i] = c.copyDataBesidePrune(ctx, kind, rec, previous.UID == "")
		}
		switch {
		case errs[i] != nil && !concernsOneRecord(errs[i]):
			return slices.Repeat(errs[i:i+1], len(group))
		case errs[i] != nil, !listed:
		case previous.UID == "" || rec.Written.After(previous.Written):
			due[i] = true
		default:
			if previous.lacksManifest() { // An earlier copy was killed.
				errs[i] = c.to.completeRecord(ctx, kind, rec.Name)
			}
			c.count(kind, &c.result.Present)
		}
	}
	// Of records with one name, the oldest goes first.
	var imports sync.WaitGroup
	for i, rec := range group {
		if slices.ContainsFunc(group[:i], func(other record) bool { return other.Name == rec.Name }) {
			imports.Wait()
		}
		if due[i] {
			imports.Go(func() { errs[i] = c.importRecord(ctx, kind, rec) })
		}
	}
	imports.Wait()
	for i, rec := range group {
		switch {
		case !due[i] || errs[i] != nil:
		case present[rec.UID].UID == "":
			c.count(kind, &c.result.Copied)
		default:
			c.count(kind, &c.result.Present)
		}
	}
	return errs
}

// copyNewData sends in one go the data of the records that the target lacks. Damage is left for each record to meet by itself.
func (c *copying) copyNewData(ctx context.Context, kind recordKind, group []record, present map[string]record) error {
	var all record
	for _, rec := range group {
		if present[rec.UID].UID == "" && rec.readable(kind) == nil {
			all.Snapshots = append(all.Snapshots, rec.Snapshots...)
		}
	}
	err := c.copyData(ctx, all, true)
	if errors.Is(err, ErrCorrupt) {
		c.startWalk()
		return c.from.Refresh(ctx) // A prune may have moved the data.
	}
	return err
}

// copyDataBesidePrune looks again when it meets new damage: a prune may have moved the data, or removed it with its backup.
func (c *copying) copyDataBesidePrune(ctx context.Context, kind recordKind, rec record, isNew bool) (listed bool, err error) {
	for {
		known := c.from.DamageFound()
		failure := c.copyData(ctx, rec, isNew)
		if failure == nil {
			return true, nil
		}
		c.startWalk() // Later backups must not take for granted what they share with this one.
		if !errors.Is(failure, ErrCorrupt) {
			return true, failure
		}
		// This also reads the index again.
		switch _, err := c.from.record(ctx, kind, rec.UID); {
		case errors.Is(err, ErrNotFound):
			return false, nil
		case err != nil, c.from.DamageFound() == known:
			return true, cmp.Or(err, failure)
		}
	}
}

func (c *copying) copyData(ctx context.Context, rec record, isNew bool) error {
	c.found = nil
	if err := c.trees.add(ctx, rec.Snapshots...); err != nil {
		return err
	}
	if gap := c.trees.gap(); gap != nil {
		return gap
	}
	var metadata, data []content.Info
	var size int64
	for _, info := range c.found {
		has, err := c.to.canReuse(ctx, info.ContentID)
		switch {
		case err != nil:
			return err
		case has:
			continue
		case info.ContentID.HasPrefix():
			metadata = append(metadata, info)
		default:
			data = append(data, info)
		}
		size += int64(info.PackedLength)
	}
	if size == 0 {
		return nil
	}
	c.sent.add(0, size)
	w, err := c.to.newWriter()
	if err != nil {
		return err
	}
	defer w.end(ctx)
	defer func() { c.result.SentBytes += w.UploadedBytes() }()
	if !isNew || size < cmp.Or(c.CheckpointBytes, defaultCheckpointBytes) {
		return c.send(ctx, w, append(metadata, data...))
	}
	if err := c.send(ctx, w, metadata); err != nil {
		return err
	}
	for _, s := range rec.Snapshots {
		s.Checkpoint = true
		if _, err := w.Save(ctx, s); err != nil {
			return err
		}
	}
	return c.send(ctx, w, data)
}

// send decrypts and checks every chunk on its way, so that no damage is passed on.
func (c *copying) send(ctx context.Context, w *Writer, chunks []content.Info) error {
	slices.SortFunc(chunks, func(a, b content.Info) int {
		return cmp.Or(cmp.Compare(a.PackBlobID, b.PackBlobID), cmp.Compare(a.PackOffset, b.PackOffset))
	})
	err := inPortions(chunks, func(portion []content.Info) error {
		err := c.from.readChunks(ctx, portion, func(info content.Info, data []byte) error {
			if err := w.acquire(ctx); err != nil {
				return err
			}
			defer w.release()
			defer c.sent.add(int64(info.PackedLength), 0)
			_, err := w.storeAs(ctx, data, info.ContentID.Prefix(), info.CompressionHeaderID)
			return err
		})
		if err != nil {
			return err
		}
		return w.Flush(ctx)
	})
	for i := 0; err == nil && i < len(chunks); i++ {
		if c.from.damage.covers(chunks[i]) || c.from.isDamaged(chunks[i].ContentID) {
			err = corruptf("chunk %s in pack %s of the source cannot be read", chunks[i].ContentID, chunks[i].PackBlobID)
		}
	}
	return err
}

// importRecord stores the source's record, with its snapshots under the IDs that they have there.
func (c *copying) importRecord(ctx context.Context, kind recordKind, rec record) error {
	r := c.to
	w, others, err := r.prepareRecord(ctx, kind, rec)
	if err != nil || !rec.Written.After(w.previous.Written) {
		return err
	}
	if c.moving {
		rec, err = c.asMoved(ctx, rec)
	} else {
		rec.Copied, err = r.arrivesAsCopy(kind, rec, w.previous, others)
	}
	if err != nil {
		return err
	}
	if err := r.checkSnapshots(ctx, rec.Snapshots...); err != nil {
		return err
	}
	if w.change.add, err = r.absentManifests(ctx, rec.Snapshots); err != nil {
		return err
	}
	if w.change.remove, err = r.litter(ctx, kind, rec, others); err != nil {
		return err
	}
	return r.storeRecord(ctx, w, rec)
}
