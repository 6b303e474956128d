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

	"github.com/kopia/kopia/repo/blob"
	"github.com/kopia/kopia/repo/manifest"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/internal/repository/store"
)

// withdrawTimeout bounds the removal of a record whose writing failed or was cancelled.
const withdrawTimeout = 15 * time.Second

func newRecord(version int, meta metav1.ObjectMeta, object []byte, contents SnapshotID) record {
	header := recordHeader{FormatVersion: cmp.Or(version, FormatVersion), UID: string(meta.UID), Name: meta.Name}
	return record{recordHeader: header, Object: object, Contents: contents}
}

// putRecord writes the blob, which settles who has the name, and then the manifest.
func (r *Repository) putRecord(ctx context.Context, kind recordKind, rec record, volumes []SnapshotID) error {
	if rec.UID == "" || rec.Name == "" {
		return fmt.Errorf("a %s needs a name and a UID", strings.ToLower(kind.run))
	}
	records, err := r.records(ctx, kind)
	if err != nil {
		return err
	}
	var previous record
	if i := slices.IndexFunc(records, func(other record) bool { return other.UID == rec.UID }); i >= 0 {
		previous = records[i]
		records = slices.Delete(records, i, i+1)
		if err := previous.readable(kind); err != nil {
			return err
		}
	}
	rec.Written = r.after(previous.Written)
	if slices.ContainsFunc(records, func(other record) bool { return other.Name == rec.Name }) {
		return nameTaken(kind, rec.Name)
	}
	if rec.Snapshots, err = r.completeSnapshots(ctx, rec.Contents, volumes); err != nil {
		return err
	}
	litter, err := r.litter(ctx, kind, rec, records)
	if err != nil {
		return err
	}
	return r.storeRecord(ctx, kind, rec, previous, litter)
}

// after returns the present or, whatever the clocks say, a moment after previous.
func (r *Repository) after(previous time.Time) time.Time {
	if now := r.config.now().UTC(); now.After(previous) {
		return now
	}
	return previous.Add(time.Nanosecond)
}

// storeRecord writes both copies of rec in place of previous, and drops the snapshots in litter.
func (r *Repository) storeRecord(ctx context.Context, kind recordKind, rec, previous record, litter []manifest.ID) error {
	sealed, err := r.sealRecord(kind, rec)
	if err != nil {
		return err
	}
	if err := r.claimName(ctx, kind, rec.Name, sealed, previous.blobs); err != nil {
		return err
	}
	return r.putSecondCopy(ctx, kind, sealed, previous, litter)
}

func (r *Repository) putSecondCopy(ctx context.Context, kind recordKind, sealed sealedRecord, previous record, litter []manifest.ID) error {
	err := r.manifests.change(ctx, true, func(ctx context.Context, manager *manifest.Manager) error {
		labels := map[string]string{manifest.TypeLabelKey: kind.manifestType, labelBlob: sealed.blob}
		if _, err := manager.Put(ctx, labels, sealed.text); err != nil {
			return err
		}
		return deleteManifests(ctx, manager, append(litter, previous.manifests...))
	})
	if err != nil {
		// The caller will report a failure, so the record should not be listed.
		return errors.Join(err, r.withdraw(ctx, sealed))
	}
	// An old version that stays is harmless: the newest wins, and the next write removes the rest.
	_ = r.deleteBlobs(ctx, previous.blobs)
	return nil
}

func nameTaken(kind recordKind, name string) error {
	return fmt.Errorf("%s %q already exists: %w", strings.ToLower(kind.run), name, ErrNameTaken)
}

func (r *Repository) completeSnapshots(ctx context.Context, contents SnapshotID, volumes []SnapshotID) ([]Snapshot, error) {
	if contents != "" {
		volumes = append([]SnapshotID{contents}, volumes...)
	}
	snapshots := make([]Snapshot, len(volumes))
	for i, id := range volumes {
		s, err := r.savedSnapshot(ctx, id)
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
func (r *Repository) litter(ctx context.Context, kind recordKind, rec record, others []record) ([]manifest.ID, error) {
	snapshots, err := r.snapshots(ctx, map[string]string{tagRunKind: kind.run, tagRunName: rec.Name})
	return unclaimed(snapshots, append(others, rec)), err
}

// claimName needs no conditional write, which not every store has. Each client writes its blob and then looks for
// others of that name. Of two, at least one sees the other and withdraws; if both do, they try again after a pause.
func (r *Repository) claimName(ctx context.Context, kind recordKind, name string, sealed sealedRecord, own []string) error {
	hasRival := func() (bool, error) {
		prefix := r.namePrefix(kind, name)
		found, err := r.store.List(ctx, prefix)
		rival := slices.ContainsFunc(found, func(b store.Blob) bool { return b.ID != sealed.blob && !slices.Contains(own, b.ID) })
		return rival, blobError("list", blob.ID(prefix+"*"), err)
	}
	for pause := 50 * time.Millisecond; ; pause *= 2 {
		rival, err := false, r.blobs.PutBlob(ctx, blob.ID(sealed.blob), store.Bytes(sealed.sealed), blob.PutOptions{})
		if errors.Is(err, ErrReadOnly) {
			return err
		}
		if err == nil {
			rival, err = hasRival()
		}
		// One that is being rewritten has the name already.
		if err == nil && (!rival || len(own) > 0) {
			return nil
		}
		if withdrawErr := r.withdraw(ctx, sealed); err != nil || withdrawErr != nil {
			return cmp.Or(err, withdrawErr)
		}
		select {
		case <-time.After(rand.N(pause)):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		if rival, err := hasRival(); err != nil || rival {
			return cmp.Or(err, nameTaken(kind, name))
		}
	}
}

func (r *Repository) withdraw(ctx context.Context, sealed sealedRecord) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), withdrawTimeout)
	defer cancel()
	return r.deleteBlobs(ctx, []string{sealed.blob})
}
