package repository

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/kopia/kopia/repo/blob"
	"github.com/kopia/kopia/repo/content"
	"github.com/kopia/kopia/repo/format"

	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/storage/repository/indexset"
	"cofferdam.dev/cofferdam/internal/storage/store"
)

// LockMode says who can lift an S3 object lock.
type LockMode string

// The modes of S3.
const (
	// LockGovernance can be lifted by whoever has the permission to bypass it.
	LockGovernance LockMode = "GOVERNANCE"
	// LockCompliance can be lifted by nobody.
	LockCompliance LockMode = "COMPLIANCE"
)

// ObjectLock keeps all that a backup needs from being destroyed for at least Period after it was made. The zero value is none.
type ObjectLock struct {
	Mode   LockMode
	Period time.Duration
}

const (
	day           = 24 * time.Hour
	maxLockPeriod = 36500 * day
	// floorPrefix starts the name of the blob that says until when every other is locked.
	floorPrefix = "cofferdam_l_"
	// floorSlack allows for uploads that were under way while locks were extended, and for their clients' clocks.
	floorSlack   = time.Hour
	lockRequests = 16
)

func (l ObjectLock) validate(at Location) error {
	switch {
	case l == ObjectLock{}:
		return nil
	case l.Mode != LockGovernance && l.Mode != LockCompliance || l.Period == 0:
		return badinput.Errorf("object lock needs both a mode, governance or compliance, and a period")
	case l.Period < day || l.Period > maxLockPeriod:
		return badinput.Errorf("the period of an object lock must be between a day and 100 years, not %s", l.Period)
	case !at.IsS3():
		return badinput.Mark(store.ErrNoLocks)
	}
	return nil
}

func (l ObjectLock) settings() format.BlobStorageConfiguration {
	return format.BlobStorageConfiguration{RetentionMode: blob.RetentionMode(l.Mode), RetentionPeriod: l.Period}
}

// from returns the lock that is set at a time. It outlasts the period by a margin, which is how often locks need extending.
func (l ObjectLock) from(now time.Time) store.Retention {
	return store.Retention{Mode: string(l.Mode), Until: now.Add(l.Period + max(day, l.Period/4)).UTC().Truncate(time.Second)}
}

// needsLock is false for the blobs that no restore reads, and for those that are not ours.
func needsLock(id string) bool {
	prefixes := []string{indexset.Prefix, "kopia.", "cofferdam_f_", backupRecords.blobPrefix, restoreRecords.blobPrefix, configurationRecords.blobPrefix}
	return isPack(id) || slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(id, prefix) })
}

func isSessionMarker(id string) bool {
	return strings.HasPrefix(id, string(content.BlobIDPrefixSession)) && sessionName.MatchString(id)
}

// locks keeps the blobs of a repository with an ObjectLock locked.
type locks struct {
	blobs  *blobs
	codec  *codec
	direct store.Store
}

// floorName holds a time and a hash of it, which only the master key can make.
func (l locks) floorName(unix int64) string {
	name := floorPrefix + strconv.FormatInt(unix, 10)
	return fmt.Sprintf("%s_%x", name, l.codec.hash(slices.Concat(l.codec.format.GetMasterKey(), []byte(name))))
}

// floor returns the time until which every blob is locked, and the blobs that say so.
func (l locks) floor(ctx context.Context) (floor time.Time, names []string, err error) {
	found, err := l.blobs.list(ctx, floorPrefix)
	for _, b := range found {
		names = append(names, b.ID)
		digits, _, _ := strings.Cut(strings.TrimPrefix(b.ID, floorPrefix), "_")
		if unix, err := strconv.ParseInt(digits, 10, 64); err == nil && b.ID == l.floorName(unix) && unix > floor.Unix() {
			floor = time.Unix(unix, 0).UTC()
		}
	}
	return floor, names, err
}

// extend sees to it that every blob is locked for the period from now. Mostly that takes one request.
func (l locks) extend(ctx context.Context) error {
	if l.blobs.lock == (ObjectLock{}) {
		return nil
	}
	now := l.blobs.now()
	floor, superseded, err := l.floor(ctx)
	if err != nil || floor.After(now.Add(l.blobs.lock.Period+floorSlack)) {
		return err
	}
	stored, err := l.blobs.list(ctx, "")
	if err != nil {
		return err
	}
	stored = slices.DeleteFunc(stored, func(b store.Blob) bool { return !needsLock(b.ID) })
	retention := l.blobs.lock.from(now)
	err = forEach(ctx, lockRequests, len(stored), func(ctx context.Context, i int) error {
		if err := store.Extend(ctx, l.direct, stored[i].ID, retention); !errors.Is(err, store.ErrNotFound) {
			return blobError("extend the lock of", blob.ID(stored[i].ID), err)
		}
		return nil
	})
	if err != nil {
		return err
	}
	name := l.floorName(retention.Until.Add(-floorSlack).Unix())
	if err := l.blobs.putAll(ctx, namedBlob{name, []byte("locked until")}); err != nil {
		return err
	}
	return l.blobs.deleteAll(ctx, slices.DeleteFunc(superseded, func(other string) bool { return other == name }))
}
