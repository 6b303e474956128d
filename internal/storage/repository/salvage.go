package repository

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/kopia/kopia/repo/blob"
	"github.com/kopia/kopia/repo/content"
	"github.com/kopia/kopia/repo/manifest"

	"cofferdam.dev/cofferdam/internal/storage/store"
)

// SalvageResult names what Salvage brought back.
type SalvageResult struct {
	Backups  []string `json:"backups"`
	Restores []string `json:"restores"`
	// Chunks were put back in the index.
	Chunks   int      `json:"chunks"`
	Warnings []string `json:"warnings,omitempty"`
}

// Salvage brings back the records that only the packs still hold, with the index of their data. It deletes nothing,
// and can be run again after a kill.
func (r *Maintenance) Salvage(ctx context.Context) (result SalvageResult, err error) {
	if r.config.ReadOnly {
		return result, ErrReadOnly
	}
	result.Backups, result.Restores = []string{}, []string{}
	err = r.afresh(ctx, func(r *Maintenance) error {
		c, err := takeCensus(ctx, r.newTreeWalk())
		if err != nil {
			return err
		}
		found, err := c.readUnindexed(ctx, c.where(func(*pack) bool { return true }))
		if err != nil {
			return err
		}
		result.Chunks, result.Warnings = len(found.chunks), found.warnings
		for _, rec := range found.lost {
			switch rec.kind {
			case backupRecords:
				result.Backups = append(result.Backups, rec.Name)
			case restoreRecords:
				result.Restores = append(result.Restores, rec.Name)
			}
		}
		return found.bringBack(ctx)
	})
	return result, err
}

// unindexed is what some packs hold and the index lacks.
type unindexed struct {
	repo   *Maintenance
	census *census
	chunks []content.Info
	// pieces hold manifests. entries are those of them that are newer than what the index leads to.
	pieces  []content.Info
	entries latestEntries
	// withRecords are the pieces that hold a record.
	withRecords []content.Info
	// lost are the records among the entries that are neither listed nor known to be deleted, oldest first.
	lost     []kindOfRecord
	warnings []string
}

// findLost looks for records whose index and blob are both gone. Their data looks like litter, but the packs
// of a writer that died keep its marker, and then are in a prune's notice.
func (c *census) findLost(ctx context.Context, n notice) (*unindexed, error) {
	return c.readUnindexed(ctx, c.where(func(k *pack) bool {
		_, noticed := n.Packs[k.ID]
		return k.indexed == 0 && isMetadataPack(blob.ID(k.ID)) && !noticed && !c.writing[sessionOf(k.ID)] && !c.repo.config.Foreign
	}))
}

// loss describes the lost records, or is nil.
func (u *unindexed) loss() error {
	if len(u.lost) == 0 {
		return nil
	}
	return fmt.Errorf("the packs hold %s that the repository no longer lists, such as that of %s: `cofferdam repo salvage` brings them back",
		counted(len(u.lost), "record"), u.lost[len(u.lost)-1])
}

func (c *census) readUnindexed(ctx context.Context, packs []*pack) (*unindexed, error) {
	r := c.repo
	u := &unindexed{repo: r, census: c, entries: latestEntries{}}
	if len(packs) == 0 {
		return u, nil
	}
	// The packs were listed after the index was read.
	if err := r.Refresh(ctx); err != nil {
		return nil, err
	}
	stored := make([]store.Blob, len(packs))
	for i, k := range packs {
		stored[i] = k.Blob
	}
	err := r.readPackIndexes(ctx, stored, func(info content.Info) {
		switch _, err := r.contents.entry(info.ContentID); {
		case info.Deleted, err == nil:
		case isManifest(info):
			u.pieces = append(u.pieces, info)
		default:
			u.chunks = append(u.chunks, info)
		}
	})
	if err != nil || len(u.pieces) == 0 {
		return u, err
	}
	return u, inOrder(ctx, u.readEntries, u.findRecords)
}

// inOpenSession reports whether a chunk's pack has a marker. Its writer may yet discard it, or may have been killed
// just after its commit. So what is wanted of it is copied, and the index never names it.
func (u *unindexed) inOpenSession(info content.Info) bool {
	return u.census.writing[sessionOf(string(info.PackBlobID))]
}

// isWitnessed reports whether an entry is a record that the witnesses do not show to be deleted.
func (u *unindexed) isWitnessed(e manifestEntry, stored map[string]bool) bool {
	rec, err := parseRecord([]byte(e.Data))
	return err == nil && slices.ContainsFunc(recordKinds, func(kind recordKind) bool {
		return kind.manifestType == e.Labels[manifest.TypeLabelKey] && (!stored[sentinelID] || stored[u.repo.witnesses.of(kind, rec.UID).id])
	})
}

func (u *unindexed) read(ctx context.Context, info content.Info) ([]byte, error) {
	data, err := u.repo.getSteadily(ctx, info.PackBlobID, int64(info.PackOffset), int64(info.PackedLength), nil)
	if err != nil {
		return nil, err
	}
	at := &placement{id: info.ContentID, pack: info.PackBlobID, offset: info.PackOffset, size: info.OriginalLength, compression: info.CompressionHeaderID}
	return u.repo.codec.decode(at, data, new([]byte))
}

func (u *unindexed) readEntries(ctx context.Context) error {
	r := u.repo
	pieces := make([]manifestPiece, len(u.pieces))
	err := forEach(ctx, r.config.requests(), len(pieces), func(ctx context.Context, i int) error {
		data, err := u.read(ctx, u.pieces[i])
		if err == nil {
			pieces[i], err = decodePiece(data)
		}
		if errors.Is(err, ErrCorrupt) { // The others may still be sound.
			return nil
		}
		return err
	})
	if err != nil {
		return err
	}
	stored := idsOf(u.census.others)
	for i, piece := range pieces {
		if u.inOpenSession(u.pieces[i]) {
			piece.Entries = slices.DeleteFunc(piece.Entries, func(e manifestEntry) bool { return !u.isWitnessed(e, stored) })
		}
		if u.entries.add(piece); slices.ContainsFunc(piece.Entries, func(e manifestEntry) bool { return e.Labels[labelBlob] != "" }) {
			u.withRecords = append(u.withRecords, u.pieces[i])
		}
	}
	set, err := r.manifests.current(ctx)
	if err != nil {
		return err
	}
	maps.DeleteFunc(u.entries, func(id manifest.ID, e *manifestEntry) bool {
		return set.latest[id] != nil && !e.Modified.After(set.latest[id].Modified)
	})
	return nil
}

func (u *unindexed) findRecords(ctx context.Context) error {
	for _, kind := range recordKinds {
		live, deleted, err := u.repo.readRecords(ctx, kind)
		if err != nil {
			return err
		}
		known := map[string]bool{}
		for _, rec := range slices.Concat(live, deleted) {
			known[rec.UID] = true
		}
		var lost []record
		for id, e := range u.entries {
			if e.Deleted || e.Labels[manifest.TypeLabelKey] != kind.manifestType {
				continue
			}
			if rec, err := parseRecord([]byte(e.Data)); err != nil || known[rec.UID] {
				delete(u.entries, id)
			} else {
				lost = append(lost, rec)
			}
		}
		for _, rec := range latestVersions(lost) {
			found := kindOfRecord{rec, kind}
			if u.lost = append(u.lost, found); slices.ContainsFunc(live, func(other record) bool { return other.Name == rec.Name }) {
				u.warnings = append(u.warnings, fmt.Sprintf("the name of %s has been used again: give its UID, %s", found, rec.UID))
			}
		}
	}
	return nil
}

// bringBack keeps to the usual order: the index of the data, the witnesses, and then the records.
func (u *unindexed) bringBack(ctx context.Context) error {
	r := u.repo
	if err := r.addToIndex(ctx, slices.DeleteFunc(slices.Clone(u.chunks), u.inOpenSession)); err != nil {
		return err
	}
	if err := u.copyOutOfOpenSessions(ctx); err != nil {
		return err
	}
	var witnesses, copies []namedBlob
	for _, rec := range u.lost {
		witnesses = append(witnesses, r.witnesses.of(rec.kind, rec.UID))
		if sealed, err := r.sealRecord(rec.kind, rec.record); err == nil && rec.readable(rec.kind) == nil {
			copies = append(copies, namedBlob{sealed.blob, sealed.sealed})
		}
	}
	if err := r.blobs.putAll(ctx, witnesses...); err != nil {
		return err
	}
	if len(u.entries) > 0 {
		w, err := r.newWriter()
		if err != nil {
			return err
		}
		defer w.end(ctx)
		if err := w.commitPiece(ctx, u.entries.piece(), nil); err != nil {
			return err
		}
	}
	return cmp.Or(r.blobs.putAll(ctx, copies...), r.mark(ctx, slices.DeleteFunc(u.pieces, u.inOpenSession)))
}

func (u *unindexed) copyOutOfOpenSessions(ctx context.Context) error {
	w, err := u.repo.newWriter()
	if err != nil {
		return err
	}
	defer w.end(ctx)
	err = forEach(ctx, w.Concurrency(), len(u.chunks), func(ctx context.Context, i int) error {
		info := u.chunks[i]
		if !u.inOpenSession(info) {
			return nil
		}
		data, err := u.read(ctx, info)
		if errors.Is(err, ErrCorrupt) { // A verification names what needed it.
			return nil
		}
		if err == nil {
			_, err = w.storeAs(ctx, data, info.ContentID.Prefix(), info.CompressionHeaderID)
		}
		return err
	})
	if err != nil {
		return err
	}
	return w.Flush(ctx)
}
