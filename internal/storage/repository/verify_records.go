package repository

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/kopia/kopia/repo/manifest"
)

type kindOfRecord struct {
	record

	kind recordKind
}

func (rec kindOfRecord) String() string {
	return fmt.Sprintf("%s %q", strings.ToLower(rec.kind.run), rec.Name)
}

func (v *verification) chooseRecords(ctx context.Context) error {
	for _, kind := range recordKinds {
		if len(v.Backups) > 0 && kind != backupRecords {
			continue
		}
		records, err := v.repo.records(ctx, kind)
		if err != nil {
			return err
		}
		chosen := map[string]bool{}
		for _, name := range v.Backups {
			rec, err := v.repo.findRecord(records, kind, name)
			if err != nil {
				return err
			}
			chosen[rec.UID] = true
		}
		for _, rec := range records {
			if len(chosen) == 0 || chosen[rec.UID] {
				v.records = append(v.records, kindOfRecord{rec, kind})
			}
		}
	}
	return nil
}

// checkRecords reads both copies of each record. One that is absent is only a warning, as a kill leaves that too.
func (v *verification) checkRecords(ctx context.Context) error {
	if err := v.chooseRecords(ctx); err != nil {
		return err
	}
	inBlobs := make([]*record, len(v.records))
	err := forEach(ctx, v.repo.config.requests(), len(v.records), func(ctx context.Context, i int) (err error) {
		inBlobs[i], err = v.repo.readRecordBlob(ctx, v.records[i].blobs[0])
		return err
	})
	if err != nil {
		return err
	}
	for i, rec := range v.records {
		if rec.kind == backupRecords {
			v.result.Backups++
		}
		if err := v.checkRecord(ctx, rec, inBlobs[i]); err != nil {
			return err
		}
	}
	return v.repair(ctx)
}

func (v *verification) checkRecord(ctx context.Context, rec kindOfRecord, inBlob *record) error {
	if rec.FormatVersion > FormatVersion {
		if len(v.Backups) > 0 {
			return rec.readable(rec.kind)
		}
		v.warn("not checked: %v", rec.readable(rec.kind))
		return nil
	}
	switch id := rec.blobs[0]; {
	case rec.damage != nil:
		v.problem(id, "record %s is damaged, and has no second copy", id)
		return nil
	case inBlob == nil && !rec.witnessed && v.repo.manifests.firstDamage() != nil:
		v.warn("%s may have been deleted, and be listed only because its deletion marker is damaged: if so, delete it again", rec)
	case inBlob == nil:
		v.warn("the record of %s lacks its first copy, %s", rec, id)
	case inBlob.damage != nil:
		v.problem(id, "the first copy of the record of %s is damaged", rec)
	}
	if inBlob == nil || inBlob.damage != nil {
		v.repairs = append(v.repairs, func(ctx context.Context) (string, error) { return v.restoreBlob(ctx, rec) })
	}
	absent, err := v.repo.absentManifests(ctx, rec.Snapshots)
	if err != nil || len(absent) == 0 && !rec.lacksManifest() {
		return err
	}
	v.warn("%s lacks some of its kopia manifests", rec)
	// A record that is being written has none yet, and the loser of a race for a name must get none.
	settled := !v.repo.now.trusts(rec.Written) || v.repo.manifests.firstDamage() != nil
	contested := slices.ContainsFunc(v.records, func(other kindOfRecord) bool {
		return other.kind == rec.kind && other.Name == rec.Name && other.UID != rec.UID
	})
	if settled && !contested && len(v.Backups) == 0 && inBlob != nil && inBlob.damage == nil {
		v.repairs = append(v.repairs, func(ctx context.Context) (string, error) { return v.repo.restoreManifests(ctx, rec, absent) })
	}
	return nil
}

// checkSentinel reports that the witnesses were lost. It also gives one to each record that never had any.
func (v *verification) checkSentinel(ctx context.Context) error {
	// Object lock does not cover witnesses, so a view of the past may lack them.
	if v.repo.config.Foreign || !v.repo.config.Location.AsOf().IsZero() {
		return nil
	}
	found, err := v.repo.witnesses.hasSentinel(ctx)
	if err != nil {
		return err
	}
	var did string
	for _, kind := range recordKinds {
		records, err := v.repo.records(ctx, kind)
		if err != nil {
			return err
		}
		if !found && did == "" && slices.ContainsFunc(records, func(rec record) bool { return rec.witnessed }) {
			v.problem(sentinelID, "%s is missing, so the repository has lost blobs or was copied in part", sentinelID)
			did = "wrote the witnesses of the records again"
		}
	}
	v.repairs = append(v.repairs, func(ctx context.Context) (string, error) { return did, v.repo.completeWitnesses(ctx) })
	return v.repair(ctx)
}

// checkWitnesses writes again those that are lost, as losing the blob too would then delete the record.
func (v *verification) checkWitnesses(context.Context) error {
	stored := idsOf(v.census.others)
	for _, rec := range v.records {
		if witness := v.repo.witnesses.of(rec.kind, rec.UID); rec.witnessed && stored[rec.blobs[0]] && !stored[witness.id] {
			v.warn("the record of %s lacks its witness, %s", rec, witness.id)
			v.rewrite(witness, "the record")
		}
	}
	return nil
}

// checkUnlisted looks in the packs for records that have lost both their blob and their index.
func (v *verification) checkUnlisted(ctx context.Context) error {
	if len(v.Backups) > 0 {
		return nil
	}
	n, err := v.repo.notices.read(ctx)
	if err != nil && !errors.Is(err, ErrNewerFormat) {
		return err
	}
	found, err := v.census.findLost(ctx, n)
	if err != nil {
		return err
	}
	if v.result.Unlisted = len(found.lost); v.result.Unlisted > 0 {
		v.problem("", "%v", found.loss())
		return nil
	}
	// Their records are listed, and once deleted would pass for lost.
	v.repairs = append(v.repairs, func(ctx context.Context) (string, error) { return "", v.repo.mark(ctx, found.withRecords) })
	return nil
}

// absentManifests returns the manifests, as they were, of those snapshots that have none.
func (r *Maintenance) absentManifests(ctx context.Context, snapshots []Snapshot) (absent []manifestEntry, err error) {
	for _, s := range snapshots {
		if _, err = r.savedSnapshot(ctx, s.ID); errors.Is(err, ErrNotFound) {
			var entry manifestEntry
			entry, err = s.manifestEntry()
			absent = append(absent, entry)
		}
		if err != nil {
			return nil, err
		}
	}
	return absent, nil
}

// Both repairs take themselves back if their source has gone meanwhile, so as not to undo a deletion.

func (v *verification) restoreBlob(ctx context.Context, rec kindOfRecord) (string, error) {
	r := v.repo
	sealed, err := r.sealRecord(rec.kind, rec.record)
	if err != nil || sealed.blob != rec.blobs[0] || len(rec.manifests) == 0 {
		return "", err
	}
	if err := r.blobs.putAll(ctx, namedBlob{sealed.blob, sealed.sealed}); err != nil {
		return "", err
	}
	if err := r.Refresh(ctx); err != nil {
		return "", err
	}
	if _, err = r.manifests.get(ctx, rec.manifests[0]); errors.Is(err, manifest.ErrNotFound) {
		return "", r.blobs.withdraw(ctx, sealed.blob)
	}
	return fmt.Sprintf("wrote the first copy of the record of %s again", rec), err
}

// lacksManifest reports whether a record's newest version is only a blob, and so is in no pack that Salvage reads.
func (rec record) lacksManifest() bool { return len(rec.text) == 0 }

// CompleteBackup writes the manifest that the record of a backup lacks if its writer was killed after its blob.
func (r *Maintenance) CompleteBackup(ctx context.Context, name string) error {
	return r.completeRecord(ctx, backupRecords, name)
}

func (r *Maintenance) completeRecord(ctx context.Context, kind recordKind, name string) error {
	records, err := r.named(ctx, kind, name)
	// The loser of a race for a name must get none.
	if err != nil || len(records) != 1 || !records[0].lacksManifest() || records[0].readable(kind) != nil {
		return err
	}
	absent, err := r.absentManifests(ctx, records[0].Snapshots)
	if err == nil {
		_, err = r.restoreManifests(ctx, kindOfRecord{records[0], kind}, absent)
	}
	return err
}

func (r *Maintenance) restoreManifests(ctx context.Context, rec kindOfRecord, entries []manifestEntry) (string, error) {
	if rec.lacksManifest() {
		sealed, err := r.sealRecord(rec.kind, rec.record)
		if err != nil || sealed.blob != rec.blobs[0] {
			return "", err
		}
		if err := r.blobs.putAll(ctx, r.witnesses.of(rec.kind, rec.UID)); err != nil {
			return "", err
		}
		entries = append(entries, sealed.manifestEntry(rec.kind))
	}
	if err := r.manifests.apply(ctx, manifestChange{add: entries, recheck: r.now.whileTrusted(r.now())}); err != nil {
		return "", err
	}
	if inBlob, err := r.readRecordBlob(ctx, rec.blobs[0]); err != nil || inBlob != nil {
		return fmt.Sprintf("wrote the kopia manifests of %s again", rec), err
	}
	var ids []manifest.ID
	for _, entry := range entries {
		ids = append(ids, entry.ID)
	}
	return "", r.manifests.delete(ctx, ids)
}
