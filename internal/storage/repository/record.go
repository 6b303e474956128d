package repository

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/kopia/kopia/repo/blob"
	"github.com/kopia/kopia/repo/manifest"
	"github.com/tidwall/gjson"
	"golang.org/x/sync/errgroup"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/storage/store"
)

// FormatVersion is the newest format of records, and of all they point to, that this program reads and writes.
const FormatVersion = 1

// recordKind says where one kind of record is kept. Each record is both a blob of its own, which shares its fate
// with nothing else, and a kopia manifest, so that a thousand of them can be listed with a few requests.
type recordKind struct{ run, manifestType, blobPrefix string }

var (
	backupRecords  = recordKind{v1alpha1.BackupKind, "cofferdam-backup", "cofferdam_b_"}
	restoreRecords = recordKind{v1alpha1.RestoreKind, "cofferdam-restore", "cofferdam_r_"}
	// configurationRecords belong to no run, and have no snapshots.
	configurationRecords = recordKind{"Configuration", "cofferdam-configuration", "cofferdam_c_"}
	recordKinds          = []recordKind{backupRecords, restoreRecords, configurationRecords}
)

// labelBlob, on a record's manifest, names its blob.
const labelBlob = "blob"

// recordHeader keeps its meaning in every format version.
type recordHeader struct {
	FormatVersion int       `json:"formatVersion"`
	UID           string    `json:"uid"`
	Name          string    `json:"name"`
	Written       time.Time `json:"written"`
}

type record struct {
	recordHeader

	// Object is the Backup, the Restore or the configuration.
	Object   json.RawMessage `json:"object"`
	Contents SnapshotID      `json:"contents,omitempty"`
	// Snapshots are copies of the manifests of Contents and of the volumes.
	Snapshots []Snapshot `json:"snapshots,omitempty"`
	// Figures are as in BackupRecord.
	Figures json.RawMessage `json:"figures,omitempty"`
	// Shares is a list of Share.
	Shares json.RawMessage `json:"shares,omitempty"`
	// Copied says that a copy brought it here. Only such a record may be deleted because a source lacks it.
	Copied bool `json:"copied,omitempty"`
	// Moved says that a move brought it here, or to the repository of which this is a copy.
	Moved bool `json:"moved,omitempty"`
	// Generation is that of the repository in which it was made.
	Generation uint64 `json:"generation,omitempty"`
	// Origin is the Place of the repository in which it was made. It tells a copy that another tool made.
	Origin string `json:"origin,omitempty"`
	// Servers are the addresses by which its writer knew Origin's store.
	Servers []string `json:"servers,omitempty"`

	// These say where it is stored, along with its older versions.
	blobs     []string
	manifests []manifest.ID
	// witnessed says that its manifest has labelWitness.
	witnessed bool
	// text is the record as its manifest has it.
	text   jsonText
	damage error
}

func parseRecord(text []byte) (record, error) {
	var rec record
	if gjson.GetBytes(text, "formatVersion").Int() > FormatVersion {
		return rec, json.Unmarshal(text, &rec.recordHeader)
	}
	return rec, json.Unmarshal(text, &rec)
}

// readable returns why the record cannot be used, if it cannot.
func (rec record) readable(kind recordKind) error {
	if rec.FormatVersion > FormatVersion {
		return fmt.Errorf("%s %q was %w (%d; this version reads up to %d): upgrade Cofferdam",
			strings.ToLower(kind.run), rec.Name, ErrNewerFormat, rec.FormatVersion, FormatVersion)
	}
	return rec.damage
}

// namePrefix starts the blob IDs of all the records of one name, without giving the name away.
func (c *catalog) namePrefix(kind recordKind, name string) string {
	return fmt.Sprintf("%s%x_", kind.blobPrefix, c.codec.hash([]byte(kind.manifestType+"/"+name)))
}

// namePrefix is that of the record's name, which a damaged record does not tell.
func (rec record) namePrefix() string {
	return rec.blobs[0][:strings.LastIndexByte(rec.blobs[0], '_')+1]
}

// sealedRecord is a record ready to be stored.
type sealedRecord struct {
	blob   string
	text   jsonText
	sealed []byte
}

func (s sealedRecord) manifestEntry(kind recordKind) manifestEntry {
	labels := map[string]string{manifest.TypeLabelKey: kind.manifestType, labelBlob: s.blob, labelWitness: "true"}
	return manifestEntry{ID: newManifestID(), Labels: labels, Data: s.text}
}

// sealRecord names the blob after its hash, as kopia does with indexes, so that no blob is ever overwritten.
func (c *catalog) sealRecord(kind recordKind, rec record) (sealedRecord, error) {
	text, err := json.Marshal(rec)
	if err != nil {
		return sealedRecord{}, err
	}
	sealed, err := c.codec.sealNamed(c.namePrefix(kind, rec.Name), text)
	return sealedRecord{sealed.id, jsonText(text), sealed.data}, err
}

// readRecordBlob returns damage as a record, so that it hides no other. It returns nil if the blob is gone.
func (c *catalog) readRecordBlob(ctx context.Context, id string) (*record, error) {
	rec, err := c.readRecordFrom(ctx, c.blobs.store, id)
	if rec != nil && rec.damage != nil {
		return c.readRecordFrom(ctx, c.blobs.steady, id)
	}
	return rec, err
}

func (c *catalog) readRecordFrom(ctx context.Context, s store.Store, id string) (*record, error) {
	sealed, err := s.Get(ctx, id, 0, store.Whole, nil)
	if errors.Is(err, store.ErrNotFound) {
		return nil, nil
	}
	if err != nil {
		return nil, blobError("read", blob.ID(id), err)
	}
	rec, err := c.openRecord(id, sealed)
	if err != nil {
		rec = record{recordHeader: recordHeader{UID: id}, damage: corruptf("record %s: %w", id, err)}
	}
	rec.blobs = []string{id}
	return &rec, nil
}

func (c *catalog) openRecord(id string, sealed []byte) (record, error) {
	text, err := c.codec.openNamed(id, sealed)
	if err != nil {
		return record{}, err
	}
	return parseRecord(text)
}

// records returns the latest version of each record that has at least one copy, oldest first.
func (c *catalog) records(ctx context.Context, kind recordKind) ([]record, error) {
	live, _, err := c.readRecords(ctx, kind)
	return live, err
}

// readRecords also returns the records that were deleted, and whose manifests are still there.
func (c *catalog) readRecords(ctx context.Context, kind recordKind) (live, deleted []record, err error) {
	return c.readRecordsUnder(ctx, kind, kind.blobPrefix)
}

// named is records for one name. Its cost does not grow with the number of other records.
func (c *catalog) named(ctx context.Context, kind recordKind, name string) ([]record, error) {
	live, _, err := c.readRecordsUnder(ctx, kind, c.namePrefix(kind, name))
	return live, err
}

// around returns records among which findRecord finds nameOrUID if it exists, with all others of that record's name.
// Only a miss, or a UID that the manifests do not have, takes a listing of all.
func (c *catalog) around(ctx context.Context, kind recordKind, nameOrUID string) ([]record, error) {
	name := nameOrUID
	var records []record
	var reading errgroup.Group
	if uuid.Validate(nameOrUID) != nil { // It is most likely a name, and then the manifests need not be waited for.
		reading.Go(func() (err error) {
			records, err = c.named(ctx, kind, nameOrUID)
			return err
		})
	}
	found, err := c.manifests.find(ctx, map[string]string{manifest.TypeLabelKey: kind.manifestType})
	if err := cmp.Or(reading.Wait(), err); err != nil {
		return nil, err
	}
	for _, e := range found {
		if gjson.Get(string(e.Data), "uid").Str == nameOrUID {
			name = gjson.Get(string(e.Data), "name").Str
		}
	}
	if name != nameOrUID {
		if records, err = c.named(ctx, kind, name); err != nil {
			return nil, err
		}
	}
	if _, err := c.findRecord(records, kind, nameOrUID); err == nil {
		return records, nil
	}
	return c.records(ctx, kind)
}

// readRecordsUnder takes the start of the IDs of the records' blobs.
func (c *catalog) readRecordsUnder(ctx context.Context, kind recordKind, prefix string) (live, deleted []record, err error) {
	var listed []store.Blob
	group, groupCtx := errgroup.WithContext(ctx)
	group.Go(func() error { return c.repo.Refresh(groupCtx) })
	group.Go(func() error { // Most pieces will still count after the refresh.
		_, err := c.manifests.current(groupCtx)
		return err
	})
	group.Go(func() (err error) {
		listed, err = c.blobs.list(groupCtx, prefix)
		return err
	})
	if err := group.Wait(); err != nil {
		return nil, nil, err
	}
	records, err := c.recordsInManifests(ctx, kind, prefix)
	if err != nil {
		return nil, nil, err
	}
	known := map[string]bool{}
	for _, rec := range records {
		known[rec.blobs[0]] = true
	}
	unknown := slices.DeleteFunc(slices.Clone(listed), func(b store.Blob) bool { return known[b.ID] })
	others := make([]*record, len(unknown))
	err = forEach(ctx, c.config.requests(), len(unknown), func(ctx context.Context, i int) (err error) {
		others[i], err = c.readRecordBlob(ctx, unknown[i].ID)
		return err
	})
	if err != nil {
		return nil, nil, err
	}
	for _, rec := range others {
		if rec != nil {
			records = append(records, *rec)
		}
	}
	return c.witnesses.separateDeleted(ctx, kind, latestVersions(records), listed)
}

func (c *catalog) recordsInManifests(ctx context.Context, kind recordKind, prefix string) ([]record, error) {
	found, err := c.manifests.find(ctx, map[string]string{manifest.TypeLabelKey: kind.manifestType})
	if err != nil {
		return nil, err
	}
	found = slices.DeleteFunc(found, func(e *manifestEntry) bool { return !strings.HasPrefix(e.Labels[labelBlob], prefix) })
	records := make([]record, len(found))
	err = forEach(ctx, c.config.Workers(), len(found), func(_ context.Context, i int) error {
		// One that cannot be parsed leaves its blob to speak for it.
		if rec, err := parseRecord([]byte(found[i].Data)); err == nil {
			rec.blobs, rec.manifests = []string{found[i].Labels[labelBlob]}, []manifest.ID{found[i].ID}
			rec.witnessed, rec.text = found[i].Labels[labelWitness] != "", found[i].Data
			records[i] = rec
		}
		return nil
	})
	return slices.DeleteFunc(records, func(rec record) bool { return rec.blobs == nil }), err
}

func latestVersions(records []record) []record {
	slices.SortFunc(records, func(a, b record) int { return cmp.Or(a.Written.Compare(b.Written), cmp.Compare(a.UID, b.UID)) })
	var latest []record
	place := map[string]int{}
	for _, rec := range records {
		i, seen := place[rec.UID]
		if !seen {
			place[rec.UID] = len(latest)
			latest = append(latest, rec)
			continue
		}
		rec.blobs, rec.manifests = append(rec.blobs, latest[i].blobs...), append(rec.manifests, latest[i].manifests...)
		latest[i] = rec
	}
	return latest
}

// findRecord prefers a UID to a name. Only a crash during a race leaves two records with one name, and
// then the one that got as far as its manifest has won: it dropped the other's snapshots. If both have one, the older was salvaged.
func (c *catalog) findRecord(records []record, kind recordKind, nameOrUID string) (record, error) {
	prefix := c.namePrefix(kind, nameOrUID)
	for _, matches := range []func(record) bool{
		func(rec record) bool { return rec.UID == nameOrUID },
		func(rec record) bool { return len(rec.manifests) > 0 && rec.Name == nameOrUID },
		func(rec record) bool { return rec.damage == nil && rec.Name == nameOrUID },
		func(rec record) bool { return strings.HasPrefix(rec.blobs[0], prefix) },
	} {
		for _, rec := range slices.Backward(records) {
			if matches(rec) {
				return rec, nil
			}
		}
	}
	return record{}, fmt.Errorf("%s %q %w", strings.ToLower(kind.run), nameOrUID, ErrNotFound)
}
