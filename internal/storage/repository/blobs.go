package repository

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/kopia/kopia/repo/blob"
	"github.com/kopia/kopia/repo/content"

	"cofferdam.dev/cofferdam/internal/option"
	"cofferdam.dev/cofferdam/internal/storage/repository/diskcache"
	"cofferdam.dev/cofferdam/internal/storage/store"
)

// blobs is a store, with the repository's rules for writing to it and its words for what fails.
type blobs struct {
	store store.Store
	// steady has the last word on damage. It takes nothing from a cache, which may hold what went wrong on the way.
	steady   store.Store
	readOnly bool
	lock     ObjectLock
	now      func() time.Time
	// metadata has blocks of the packs of metadata, and heads the starts of the others.
	metadata, heads *blockCache
}

func newBlobs(config Config, s store.Store, lock ObjectLock) *blobs {
	return &blobs{
		store: s, steady: store.Steady(diskcache.Bypass(s)), readOnly: config.isReadOnly(), lock: lock, now: config.now,
		metadata: newBlockCache(s, blockSize, config.Memory()/4), heads: newBlockCache(s, packHeadSize, 8*packHeadSize),
	}
}

type namedBlob struct {
	id   string
	data []byte
}

// putAll writes in order, and stops at a failure.
func (b *blobs) putAll(ctx context.Context, all ...namedBlob) error {
	for _, one := range all {
		if err := b.put(ctx, one.id, store.Bytes(one.data)); err != nil {
			return err
		}
	}
	return nil
}

func (b *blobs) list(ctx context.Context, prefix string) ([]store.Blob, error) {
	found, err := b.store.List(ctx, prefix)
	return found, blobError("list", blob.ID(prefix+"*"), err)
}

func isMetadataPack(id blob.ID) bool {
	return strings.HasPrefix(string(id), string(content.PackBlobIDPrefixSpecial))
}

// blobError says what failed, and whether a blob is missing or the store could not be reached.
func blobError(verb string, id blob.ID, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, store.ErrNotFound):
		return fmt.Errorf("%s: %w", id, blob.ErrBlobNotFound)
	default:
		return accessError{fmt.Errorf("%s %s: %w", verb, id, err)}
	}
}

func (b *blobs) put(ctx context.Context, id string, data store.Data, rechecks ...store.Recheck) error {
	if b.readOnly {
		return ErrReadOnly
	}
	if b.lock != (ObjectLock{}) && needsLock(id) {
		retention := b.lock.from(b.now())
		// A backup's record says that it is safe. A restore needs no lock, and must work wherever a repository was moved to.
		retention.Required = strings.HasPrefix(id, backupRecords.blobPrefix)
		data = store.Locked{Data: data, Retention: retention}
	}
	err := b.store.Put(ctx, id, data, rechecks...)
	if errors.Is(err, ErrFull) {
		err = fmt.Errorf("%w; `cofferdam backup delete` and `cofferdam repo prune %s` make room", err, option.Now)
	}
	return blobError("write", blob.ID(id), err)
}

func (b *blobs) delete(ctx context.Context, id string, rechecks ...store.Recheck) error {
	if b.readOnly {
		return ErrReadOnly
	}
	return blobError("delete", blob.ID(id), b.store.Delete(ctx, id, rechecks...))
}

// deleteAll deletes in order, and stops at a failure.
func (b *blobs) deleteAll(ctx context.Context, ids []string) error {
	for _, id := range ids {
		if err := b.delete(ctx, id); err != nil {
			return err
		}
	}
	return nil
}

// withdraw deletes a blob even if ctx has ended.
func (b *blobs) withdraw(ctx context.Context, id string) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), withdrawTimeout)
	defer cancel()
	return b.delete(ctx, id)
}
