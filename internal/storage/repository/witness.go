package repository

import (
	"context"
	"fmt"
	"slices"

	"github.com/kopia/kopia/repo/manifest"

	"cofferdam.dev/cofferdam/internal/storage/store"
)

// A witness is a small blob that exists for as long as a record does. A manifest can be removed only by a write, which
// a full store refuses and damage can undo. So a record counts as deleted once both its blob and its witness are gone,
// while one that has only lost its blob is still listed.
const (
	// witnessPrefix differs from the records' from its first letter on, so that one accident does not take both.
	witnessPrefix = "witness_"
	// labelWitness, on a record's manifest, says that the record was given a witness.
	labelWitness = "witness"
	// sentinelID is never deleted. If it is missing then the witnesses were lost, and their absence means nothing.
	sentinelID = witnessPrefix + "sentinel"
)

// witnesses names witnesses, and tells from them which records were deleted.
type witnesses struct {
	blobs *blobs
	codec *codec
}

func sentinel() namedBlob { return namedBlob{sentinelID, []byte("the witnesses are complete")} }

func (w witnesses) hasSentinel(ctx context.Context) (bool, error) {
	found, err := w.blobs.list(ctx, sentinelID)
	return len(found) > 0, err
}

// ensureSentinel comes before a new witness is written.
func (c *catalog) ensureSentinel(ctx context.Context) error {
	if found, err := c.witnesses.hasSentinel(ctx); found || err != nil {
		return err
	}
	return c.completeWitnesses(ctx)
}

// completeWitnesses gives a witness to the records that never had one or, if the sentinel is missing, to all of them.
// The sentinel comes last, as it makes the absence of a witness count.
func (c *catalog) completeWitnesses(ctx context.Context) error {
	complete, err := c.witnesses.hasSentinel(ctx)
	if err != nil {
		return err
	}
	for _, kind := range recordKinds {
		records, err := c.records(ctx, kind)
		if err != nil {
			return err
		}
		records = slices.DeleteFunc(records, func(rec record) bool { return complete && (rec.witnessed || len(rec.manifests) == 0) })
		err = forEach(ctx, c.config.requests(), len(records), func(ctx context.Context, i int) error {
			return c.blobs.putAll(ctx, c.witnesses.of(kind, records[i].UID))
		})
		if err == nil {
			err = c.labelWitnessed(ctx, kind, records)
		}
		if err != nil {
			return err
		}
	}
	if complete {
		return nil
	}
	return c.blobs.putAll(ctx, sentinel())
}

// labelWitnessed replaces the manifests that lack labelWitness. It takes back those whose record was deleted meanwhile.
func (c *catalog) labelWitnessed(ctx context.Context, kind recordKind, records []record) error {
	// If the newest version is only a blob, the manifests are of an older one.
	records = slices.DeleteFunc(records, func(rec record) bool { return rec.witnessed || rec.lacksManifest() })
	if len(records) == 0 {
		return nil
	}
	before, err := c.blobs.list(ctx, kind.blobPrefix)
	if err != nil {
		return err
	}
	change, stored := manifestChange{recheck: c.now.whileTrusted(c.now())}, idsOf(before)
	for _, rec := range records {
		if stored[rec.blobs[0]] {
			change.add = append(change.add, sealedRecord{blob: rec.blobs[0], text: rec.text}.manifestEntry(kind))
			change.remove = append(change.remove, rec.manifests...)
		}
	}
	if err := c.manifests.apply(ctx, change); err != nil {
		return err
	}
	after, err := c.blobs.list(ctx, kind.blobPrefix)
	if err != nil {
		return err
	}
	var deleted []manifest.ID
	stored = idsOf(after)
	for _, entry := range change.add {
		if !stored[entry.Labels[labelBlob]] {
			deleted = append(deleted, entry.ID)
		}
	}
	return c.manifests.delete(ctx, deleted)
}

func (w witnesses) of(kind recordKind, uid string) namedBlob {
	return namedBlob{fmt.Sprintf("%s%x", witnessPrefix, w.codec.hash([]byte(kind.manifestType+"/uid/"+uid))), []byte("not deleted")}
}

// separateDeleted takes the blobs of the kind, as listed. It makes a request only if a record has none.
func (w witnesses) separateDeleted(ctx context.Context, kind recordKind, records []record, listed []store.Blob) (live, deleted []record, err error) {
	stored := idsOf(listed)
	lacksBlob := func(rec record) bool {
		return rec.witnessed && !slices.ContainsFunc(rec.blobs, func(id string) bool { return stored[id] })
	}
	if !slices.ContainsFunc(records, lacksBlob) {
		return records, nil, nil
	}
	// This listing is later than the manifests, so it has the witness of a record that is newer than listed.
	found, err := w.blobs.list(ctx, witnessPrefix)
	if err != nil {
		return nil, nil, err
	}
	present := idsOf(found)
	for _, rec := range records {
		if lacksBlob(rec) && present[sentinelID] && !present[w.of(kind, rec.UID).id] {
			deleted = append(deleted, rec)
		} else {
			live = append(live, rec)
		}
	}
	return live, deleted, nil
}

func idsOf(blobs []store.Blob) map[string]bool {
	ids := make(map[string]bool, len(blobs))
	for _, b := range blobs {
		ids[b.ID] = true
	}
	return ids
}
