package repository

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/kopia/kopia/repo/manifest"
	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/internal/storage/store"
)

// withdrawTimeout bounds the removal of a record whose writing failed or was cancelled.
const withdrawTimeout = 15 * time.Second

func newRecord(version int, meta metav1.ObjectMeta, object []byte, contents SnapshotID) record {
	header := recordHeader{FormatVersion: cmp.Or(version, FormatVersion), UID: string(meta.UID), Name: meta.Name}
	return record{recordHeader: header, Object: object, Contents: contents}
}

// recordWrite is what goes with the writing of a record.
type recordWrite struct {
	kind recordKind
	// previous is the version to replace, or zero.
	previous record
	// change is applied along with the record's manifest.
	change manifestChange
	// started is from before the record's snapshots were seen to be whole.
	started time.Time
	// hasSentinel spares looking for it again.
	hasSentinel bool
}

// prepareRecord also returns the other records of its name.
func (c *catalog) prepareRecord(ctx context.Context, kind recordKind, rec record) (recordWrite, []record, error) {
	w := recordWrite{kind: kind, started: c.now()}
	if rec.UID == "" || rec.Name == "" {
		return w, nil, fmt.Errorf("a %s needs a name and a UID", strings.ToLower(kind.run))
	}
	var identity errgroup.Group
	identity.Go(func() error { return c.repo.ConfirmIdentity(ctx) })
	identity.Go(func() (err error) {
		w.hasSentinel, err = c.witnesses.hasSentinel(ctx)
		return err
	})
	records, err := c.named(ctx, kind, rec.Name)
	if err := cmp.Or(identity.Wait(), err); err != nil {
		return w, nil, err
	}
	if i := slices.IndexFunc(records, func(other record) bool { return other.UID == rec.UID }); i >= 0 {
		w.previous = records[i]
		records = slices.Delete(records, i, i+1)
	}
	if slices.ContainsFunc(records, func(other record) bool { return other.Name == rec.Name }) {
		return w, nil, nameTaken(kind, rec.Name)
	}
	return w, records, w.previous.readable(kind)
}

func (c *catalog) putRecord(ctx context.Context, kind recordKind, rec record, volumes []SnapshotID) error {
	w, others, err := c.prepareRecord(ctx, kind, rec)
	if err != nil {
		return err
	}
	if rec.Snapshots, err = c.completeSnapshots(ctx, rec.Contents, volumes); err != nil {
		return err
	}
	// Saving checked them, but a pruner that could not read their manifests may have been at work since.
	old := slices.DeleteFunc(slices.Clone(rec.Snapshots), func(s Snapshot) bool { return c.now.trusts(s.End) })
	if err := c.repo.checkSnapshots(ctx, old...); err != nil {
		return err
	}
	if w.change.remove, err = c.litter(ctx, kind, rec, others); err != nil {
		return err
	}
	return c.storeRecord(ctx, w, c.madeHere(rec, w.previous.Written))
}

// madeHere gives a record what copies and moves go by: where it was made, under which key, and a date after previous.
func (c *catalog) madeHere(rec record, previous time.Time) record {
	rec.Written, rec.Origin, rec.Servers = c.now.after(previous), c.config.Location.Place(), c.config.servers()
	rec.Generation = generationOf(c.codec.format.UniqueID())
	return rec
}

// storeRecord writes the witness, then the blob, which settles who has the name, and then the manifest.
func (c *catalog) storeRecord(ctx context.Context, w recordWrite, rec record) (err error) {
	if c.config.ReadOnly {
		return ErrReadOnly
	}
	sealed, err := c.sealRecord(w.kind, rec)
	if err != nil {
		return err
	}
	if w.kind == backupRecords && w.previous.UID == "" {
		if err := c.locks.extend(ctx); err != nil {
			return err
		}
	}
	if !w.hasSentinel {
		if err := c.ensureSentinel(ctx); err != nil {
			return err
		}
	}
	gate := &gatePass{catalog: c, witness: c.witnesses.of(w.kind, rec.UID)}
	if rec.Contents != w.previous.Contents {
		gate.snapshots = rec.Snapshots
	}
	defer func() {
		if err != nil && w.previous.UID == "" && !rec.Copied && !rec.Moved { // Another copier may be writing the same record.
			_ = c.blobs.withdraw(ctx, gate.witness.id) // Pruning removes one that stays.
		}
	}()
	if err := gate.pass(ctx); err != nil {
		return err
	}
	recheck := func() error {
		if err := gate.pass(ctx); err != nil || c.now.trusts(w.started) {
			return err
		}
		return c.repo.checkSnapshots(ctx, rec.Snapshots...)
	}
	writer, err := c.repo.newWriter()
	if err != nil {
		return err
	}
	defer writer.end(ctx)
	var beginning errgroup.Group // The manifest's session begins beside the claim, which saves a round trip.
	beginning.Go(func() error {
		_, err := writer.session.begin(ctx)
		return err
	})
	err = c.claimName(ctx, w.kind, rec.Name, sealed, w.previous.blobs, recheck)
	failure := beginning.Wait()
	if err != nil {
		return err
	}
	// From here on every pruner sees the record, so its snapshots need no later check. But it can be deleted.
	if err = cmp.Or(failure, recheck()); err == nil {
		err = c.manifests.applyIn(ctx, writer, manifestChange{
			add: append(w.change.add, sealed.manifestEntry(w.kind)), remove: append(w.change.remove, w.previous.manifests...),
			recheck: c.whileStored(ctx, sealed.blob, w.started),
		})
	}
	if err != nil {
		// The caller will report a failure, so the record should not be listed.
		return errors.Join(err, c.blobs.withdraw(ctx, sealed.blob))
	}
	// An old version that stays is harmless: the newest wins, and the next write removes the rest.
	_ = c.blobs.deleteAll(ctx, w.previous.blobs)
	return nil
}

// whileStored returns a check that fails if a record's blob, last seen at a time that is long ago, has been deleted.
func (c *catalog) whileStored(ctx context.Context, id string, seen time.Time) func() error {
	return func() error {
		if c.now.trusts(seen) {
			return nil
		}
		found, err := c.blobs.list(ctx, id)
		if err == nil && len(found) == 0 {
			return errors.New("its record was deleted while this process stood still")
		}
		return err
	}
}

func nameTaken(kind recordKind, name string) error {
	return fmt.Errorf("%s %q already exists: %w", strings.ToLower(kind.run), name, ErrNameTaken)
}

func (c *catalog) completeSnapshots(ctx context.Context, contents SnapshotID, volumes []SnapshotID) ([]Snapshot, error) {
	if contents != "" {
		volumes = append([]SnapshotID{contents}, volumes...)
	}
	snapshots := make([]Snapshot, len(volumes))
	for i, id := range volumes {
		s, err := c.repo.savedSnapshot(ctx, id)
		if err != nil {
			return nil, err
		}
		if s.Checkpoint {
			return nil, fmt.Errorf("snapshot %s is only a checkpoint", id)
		}
		snapshots[i] = s
	}
	return snapshots, nil
}

// litter returns the snapshots that rec makes needless: its own run's checkpoints, and what other runs of its
// name left. Those runs are dead or, if rec is written, can no longer finish.
func (c *catalog) litter(ctx context.Context, kind recordKind, rec record, others []record) ([]manifest.ID, error) {
	snapshots, err := c.repo.snapshots(ctx, map[string]string{tagRunKind: kind.run, tagRunName: rec.Name})
	return unclaimed(snapshots, append(others, rec)), err
}

// claimName needs no conditional write, which not every store has. Each client writes its blob and then looks for
// others of that name. Of two, at least one sees the other and withdraws; if both do, they try again after a pause.
func (c *catalog) claimName(ctx context.Context, kind recordKind, name string, sealed sealedRecord, own []string, recheck func() error) error {
	hasRival := func() (bool, error) {
		found, err := c.blobs.list(ctx, c.namePrefix(kind, name))
		rival := slices.ContainsFunc(found, func(b store.Blob) bool { return b.ID != sealed.blob && !slices.Contains(own, b.ID) })
		return rival, err
	}
	for pause := 50 * time.Millisecond; ; pause *= 2 {
		rival, err := false, c.blobs.put(ctx, sealed.blob, store.Bytes(sealed.sealed), recheck)
		if err == nil {
			var open errgroup.Group
			if kind != restoreRecords { // Nothing may stop a restore.
				open.Go(func() error { return c.CheckOpen(ctx) })
			}
			rival, err = hasRival()
			err = cmp.Or(open.Wait(), err)
		}
		// One that is being rewritten has the name already.
		if err == nil && (!rival || len(own) > 0) {
			return nil
		}
		if withdrawErr := c.blobs.withdraw(ctx, sealed.blob); err != nil || withdrawErr != nil {
			return cmp.Or(err, withdrawErr)
		}
		if err := sleep(ctx, rand.N(pause)); err != nil {
			return err
		}
		if rival, err := hasRival(); err != nil || rival {
			return cmp.Or(err, nameTaken(kind, name))
		}
	}
}
