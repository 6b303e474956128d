package repository

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/kopia/kopia/repo/manifest"
	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	rules "cofferdam.dev/cofferdam/internal/engine/catalog"
	"cofferdam.dev/cofferdam/internal/option"
)

// catalog keeps the records of backups and restores.
type catalog struct {
	repo      snapshotIndex
	config    *Config
	now       clock
	blobs     *blobs
	codec     *codec
	manifests *manifests
	witnesses witnesses
	locks     locks
	// annotating keeps one edit of a record from undoing another. A hash of the UID picks the lock.
	annotating [64]sync.Mutex
}

// snapshotIndex is what the catalog needs of the data that its records point to.
type snapshotIndex interface {
	Refresh(ctx context.Context) error
	ConfirmIdentity(ctx context.Context) error
	newWriter() (*Writer, error)
	snapshots(ctx context.Context, tags map[string]string) ([]Snapshot, error)
	savedSnapshot(ctx context.Context, id SnapshotID) (Snapshot, error)
	checkSnapshots(ctx context.Context, snapshots ...Snapshot) error
}

// BackupRecord says that a backup finished, and where it is.
type BackupRecord struct {
	FormatVersion int             `json:"formatVersion"`
	Backup        v1alpha1.Backup `json:"backup"`
	Contents      SnapshotID      `json:"contents"`
	// Figures are what the next backup of the series judges its changes by. This package does not look into them.
	Figures json.RawMessage `json:"-"`
	// Shares is a list of Share. It stays text until it is needed, since a cluster can have thousands of namespaces.
	Shares json.RawMessage `json:"-"`
	// Snapshots are those of Contents and of the volumes. PutBackup ignores them, and the next three.
	Snapshots []Snapshot `json:"-"`
	// Copied says that CopyTo brought it here.
	Copied bool `json:"-"`
	// Moved says that MoveTo brought it here.
	Moved bool `json:"-"`
	// Origin is the Place of the repository in which it was made, if that is known.
	Origin string `json:"-"`
	// Err is set in a list, for a record that is newer than this program or damaged. Backup then has at most a name and UID.
	Err error `json:"-"`
}

// Share sums up one namespace's part of a backup.
type Share struct {
	Namespace string    `json:"namespace"`
	UID       types.UID `json:"uid"`
	// Objects and Volumes count those that were captured.
	Objects  int   `json:"objects,omitempty"`
	Volumes  int   `json:"volumes,omitempty"`
	Files    int64 `json:"files,omitempty"`
	Bytes    int64 `json:"bytes,omitempty"`
	Errors   int   `json:"errors,omitempty"`
	Warnings int   `json:"warnings,omitempty"`
}

// BackupsOf returns the Backup in each record, in order.
func BackupsOf(records []BackupRecord) []*v1alpha1.Backup {
	backups := make([]*v1alpha1.Backup, len(records))
	for i := range records {
		backups[i] = &records[i].Backup
	}
	return backups
}

// RestoreRecord says how far a restore has come.
type RestoreRecord struct {
	FormatVersion int              `json:"formatVersion"`
	Restore       v1alpha1.Restore `json:"restore"`
	// Contents may be empty.
	Contents SnapshotID `json:"contents,omitempty"`
	// Err is as in BackupRecord.
	Err error `json:"-"`
}

// decodeObject fills in object, or only its meta if the record cannot be read.
func decodeObject[T v1alpha1.Backup | v1alpha1.Restore](rec record, kind recordKind, object *T, meta *metav1.ObjectMeta) error {
	meta.Name, meta.UID = rec.Name, types.UID(rec.UID)
	if err := rec.readable(kind); err != nil {
		return err
	}
	if err := json.Unmarshal(rec.Object, object); err != nil {
		return corruptf("the record of %q: %w", rec.Name, err)
	}
	return nil
}

func (rec record) backup() BackupRecord {
	b := BackupRecord{FormatVersion: rec.FormatVersion, Contents: rec.Contents, Figures: rec.Figures, Shares: rec.Shares, Snapshots: rec.Snapshots, Copied: rec.Copied, Moved: rec.Moved, Origin: rec.Origin}
	b.Err = decodeObject(rec, backupRecords, &b.Backup, &b.Backup.ObjectMeta)
	return b
}

func (rec record) restore() RestoreRecord {
	r := RestoreRecord{FormatVersion: rec.FormatVersion, Contents: rec.Contents}
	r.Err = decodeObject(rec, restoreRecords, &r.Restore, &r.Restore.ObjectMeta)
	return r
}

// isHeld is false once an automatic hold has lapsed. A copy may never hear that it was ended.
func (rec record) isHeld(now time.Time) bool {
	b := rec.backup().Backup
	return rules.Hold(&b) != "" && !rules.HasLapsed(&b, now)
}

// ended is when the run stored its report. Unlike Written, a hold does not change it.
func (rec record) ended() time.Time {
	if len(rec.Snapshots) == 0 {
		return rec.Written
	}
	return rec.Snapshots[0].End
}

// Backups returns every finished backup, in the order in which they ended, as the store has them now.
func (c *catalog) Backups(ctx context.Context) ([]BackupRecord, error) {
	return listRecords(ctx, c, backupRecords, record.backup)
}

// Restores returns every restore, oldest first, as the store has them now.
func (c *catalog) Restores(ctx context.Context) ([]RestoreRecord, error) {
	return listRecords(ctx, c, restoreRecords, record.restore)
}

func listRecords[T any](ctx context.Context, c *catalog, kind recordKind, convert func(record) T) ([]T, error) {
	records, err := c.records(ctx, kind)
	if err != nil {
		return nil, err
	}
	slices.SortStableFunc(records, func(a, b record) int { return a.ended().Compare(b.ended()) })
	list := make([]T, len(records))
	return list, forEach(ctx, c.config.Workers(), len(records), func(_ context.Context, i int) error {
		list[i] = convert(records[i])
		return nil
	})
}

// Backup returns a finished backup, or ErrNotFound, ErrNewerFormat or ErrCorrupt.
func (c *catalog) Backup(ctx context.Context, nameOrUID string) (BackupRecord, error) {
	rec, err := c.record(ctx, backupRecords, nameOrUID)
	if err != nil {
		return BackupRecord{}, err
	}
	b := rec.backup()
	return b, b.Err
}

// HasBackup reports whether a backup has a name, even one whose record cannot be read.
func (c *catalog) HasBackup(ctx context.Context, name string) (bool, error) {
	records, err := c.named(ctx, backupRecords, name)
	return len(records) > 0, err
}

// Restore returns a restore, or ErrNotFound, ErrNewerFormat or ErrCorrupt.
func (c *catalog) Restore(ctx context.Context, nameOrUID string) (RestoreRecord, error) {
	rec, err := c.record(ctx, restoreRecords, nameOrUID)
	if err != nil {
		return RestoreRecord{}, err
	}
	restore := rec.restore()
	return restore, restore.Err
}

func (c *catalog) record(ctx context.Context, kind recordKind, nameOrUID string) (record, error) {
	records, err := c.around(ctx, kind, nameOrUID)
	if err != nil {
		return record{}, err
	}
	return c.findRecord(records, kind, nameOrUID)
}

// PutBackup finishes a backup, whose Contents and volumes must exist. Of clients that race for a name, all but one get
// ErrNameTaken. It then drops the run's other snapshots, and those of earlier runs of that name that have no record.
func (c *catalog) PutBackup(ctx context.Context, b BackupRecord, volumes []SnapshotID) error {
	if b.Contents == "" {
		return fmt.Errorf("backup %q has no contents", b.Backup.Name)
	}
	object, err := json.Marshal(b.Backup)
	if err != nil {
		return err
	}
	rec := newRecord(b.FormatVersion, b.Backup.ObjectMeta, object, b.Contents)
	rec.Figures, rec.Shares = b.Figures, b.Shares
	return c.putRecord(ctx, backupRecords, rec, volumes)
}

// PutRestore writes a restore's record, in place of any with the same UID. Another's name is ErrNameTaken.
func (c *catalog) PutRestore(ctx context.Context, restore RestoreRecord) error {
	object, err := json.Marshal(restore.Restore)
	if err != nil {
		return err
	}
	return c.putRecord(ctx, restoreRecords, newRecord(restore.FormatVersion, restore.Restore.ObjectMeta, object, restore.Contents), nil)
}

// DeleteBackup removes a backup's record and then its snapshots. It needs no room in the store. The space comes back when the repository is pruned.
func (c *catalog) DeleteBackup(ctx context.Context, uid string) error {
	return c.deleteRecord(ctx, backupRecords, uid)
}

// DeleteRestore removes a restore's record and report.
func (c *catalog) DeleteRestore(ctx context.Context, uid string) error {
	return c.deleteRecord(ctx, restoreRecords, uid)
}

// PrepareDeletion makes sure that DeleteBackup will need no room in the store. If it fails, the backup is as it was.
func (c *catalog) PrepareDeletion(ctx context.Context, uid string) error {
	_, err := c.prepareDeletion(ctx, backupRecords, uid)
	return err
}

// prepareDeletion returns the records as they are afterwards.
func (c *catalog) prepareDeletion(ctx context.Context, kind recordKind, uid string) ([]record, error) {
	var complete bool
	var looking errgroup.Group
	looking.Go(func() (err error) {
		complete, err = c.witnesses.hasSentinel(ctx)
		return err
	})
	records, err := c.around(ctx, kind, uid)
	if err := cmp.Or(looking.Wait(), err); err != nil {
		return nil, err
	}
	rec, err := c.findRecord(records, kind, uid)
	if err != nil || len(rec.manifests) == 0 || rec.witnessed && complete {
		return records, err
	}
	err = c.completeWitnesses(ctx)
	if errors.Is(err, ErrFull) && kind == backupRecords {
		return nil, fmt.Errorf("%w, and deleting this backup takes a few KiB: `cofferdam repo prune %s %s %s` deletes it and frees its space", ErrFull, option.Now, option.Drop, rec.Name)
	}
	if err != nil {
		return nil, err
	}
	return c.around(ctx, kind, uid)
}

func (c *catalog) deleteRecord(ctx context.Context, kind recordKind, uid string) error {
	records, err := c.prepareDeletion(ctx, kind, uid)
	if err != nil {
		return err
	}
	rec, err := c.findRecord(records, kind, uid)
	if err != nil {
		return err
	}
	// A verify beside this takes a witness, blob or manifest that is missing for lost, and may write it again.
	const tries = 4
	for range tries {
		if err := c.deleteCopies(ctx, kind, rec, records); err != nil {
			return err
		}
		var tidying errgroup.Group
		tidying.Go(func() error { return c.blobs.delete(ctx, c.witnesses.of(kind, rec.UID).id) })
		var deleted []record
		records, deleted, err = c.readRecordsUnder(ctx, kind, rec.namePrefix())
		if err := cmp.Or(tidying.Wait(), err); err != nil {
			return err
		}
		same := func(other record) bool { return other.UID == rec.UID }
		if i := slices.IndexFunc(deleted, same); i >= 0 && !slices.Equal(deleted[i].manifests, rec.manifests) {
			_ = c.manifests.delete(ctx, deleted[i].manifests) // Salvage goes by these. In a full store they stay until a prune.
		}
		i := slices.IndexFunc(records, same)
		if i < 0 {
			return nil
		}
		rec = records[i]
	}
	return fmt.Errorf("another client keeps writing the record of %q: delete it again when that has ended", rec.Name)
}

func (c *catalog) deleteCopies(ctx context.Context, kind recordKind, rec record, records []record) error {
	if err := rec.readable(kind); errors.Is(err, ErrNewerFormat) {
		return err
	}
	own, err := c.repo.snapshots(ctx, map[string]string{tagRunKind: kind.run, tagRunUID: rec.UID})
	if err != nil {
		return err
	}
	others := slices.DeleteFunc(records, func(other record) bool { return other.UID == rec.UID })
	// The manifest goes in one step with the snapshots, so a crash leaves the backup whole or gone.
	if err := c.blobs.deleteAll(ctx, append([]string{c.witnesses.of(kind, rec.UID).id}, rec.blobs...)); err != nil {
		return err
	}
	err = c.manifests.delete(ctx, append(rec.manifests, unclaimed(append(own, rec.Snapshots...), others)...))
	if rec.witnessed {
		return nil // It is deleted already, and the next prune removes any manifests that stay.
	}
	return err
}

// DiscardRun drops the snapshots of a run, unless it has a record.
func (c *catalog) DiscardRun(ctx context.Context, run Run) error {
	kind := backupRecords
	if run.Kind == restoreRecords.run {
		kind = restoreRecords
	}
	records, err := c.records(ctx, kind)
	if err != nil {
		return err
	}
	own, err := c.repo.snapshots(ctx, map[string]string{tagRunKind: run.Kind, tagRunUID: run.UID})
	if err != nil {
		return err
	}
	return c.manifests.delete(ctx, unclaimed(own, records))
}

// unclaimed returns the snapshots that none of records needs, or might need if it could be read.
func unclaimed(snapshots []Snapshot, records []record) []manifest.ID {
	needed, opaque := map[SnapshotID]bool{}, map[string]bool{}
	for _, rec := range records {
		opaque[rec.UID] = rec.FormatVersion > FormatVersion
		for _, s := range rec.Snapshots {
			needed[s.ID] = true
		}
	}
	var ids []manifest.ID
	for _, s := range snapshots {
		if !needed[s.ID] && !opaque[s.Run.UID] {
			ids = append(ids, manifest.ID(s.ID))
		}
	}
	return ids
}
