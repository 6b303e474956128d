package repository

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/kopia/kopia/repo/blob"
	"github.com/kopia/kopia/repo/content"

	"cofferdam.dev/cofferdam/internal/option"
	"cofferdam.dev/cofferdam/internal/storage/repository/diskcache"
	"cofferdam.dev/cofferdam/internal/storage/store"
)

// blobs presents a store to kopia.
type blobs struct {
	blob.DefaultProviderImplementation

	store store.Store
	// steady has the last word on damage. It takes nothing from a cache, which may hold what went wrong on the way.
	steady   store.Store
	readOnly bool
	lock     ObjectLock
	now      func() time.Time
	metadata *blockCache
	// early is set while the repository is being opened.
	early atomic.Pointer[prefetch]
	// manyIndexes is set once they have filled more than a page of a listing. kopia's narrower listings are then as quick.
	manyIndexes atomic.Bool
	// vetIndex is set once an index blob was found damaged, and is then given each that is read.
	vetIndex atomic.Pointer[func(ctx context.Context, id string, sealed []byte) ([]byte, error)]
}

func newBlobs(config Config, s store.Store, lock ObjectLock) *blobs {
	return &blobs{
		store: s, steady: store.Steady(diskcache.Bypass(s)), readOnly: config.isReadOnly(), lock: lock, now: config.now,
		metadata: newBlockCache(s, config.Memory()/4),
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

// blobError says what failed, in the terms that kopia and plainly understand.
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

func (b *blobs) GetBlob(ctx context.Context, id blob.ID, offset, length int64, out blob.OutputBuffer) error {
	out.Reset()
	var data []byte
	var err error
	switch mode := kopiaCallOf(ctx).reads; {
	case length == 0:
	case mode == steadyReads:
		data, err = b.steady.Get(ctx, string(id), offset, max(length, store.Whole), nil)
	case length < 0:
		if data = b.early.Load().blob(string(id)); data == nil {
			data, err = b.store.Get(ctx, string(id), 0, store.Whole, nil)
		}
	case isMetadataPack(id) && mode == blockReads:
		err = b.metadata.copyRange(ctx, out, string(id), offset, length)
	default:
		data, err = b.store.Get(ctx, string(id), offset, length, nil)
	}
	if err != nil {
		return blobError("read", id, err)
	}
	if vet := b.vetIndex.Load(); vet != nil && strings.HasPrefix(string(id), indexPrefix) {
		if data, err = (*vet)(ctx, string(id), data); err != nil {
			return err
		}
	}
	if _, err := out.Write(data); err != nil {
		return err
	}
	return blob.EnsureLengthExactly(out.Length(), length)
}

func (b *blobs) PutBlob(ctx context.Context, id blob.ID, data blob.Bytes, options blob.PutOptions) error {
	if b.readOnly {
		return ErrReadOnly
	}
	if options.HasRetentionOptions() || options.DoNotRecreate || !options.SetModTime.IsZero() {
		return blob.ErrUnsupportedPutBlobOption
	}
	defer kopiaCallOf(ctx).indexes.forget()
	var rechecks []store.Recheck
	if u := kopiaCallOf(ctx).uploads; u != nil {
		var err error
		if rechecks, err = u.admit(ctx, string(id)); err != nil {
			return err
		}
	}
	if err := b.put(ctx, string(id), data, rechecks...); err != nil {
		return err
	}
	if options.GetModTime != nil {
		*options.GetModTime = b.now()
	}
	return nil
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

func (b *blobs) DeleteBlob(ctx context.Context, id blob.ID) error { return b.delete(ctx, string(id)) }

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

func (b *blobs) ListBlobs(ctx context.Context, prefix blob.ID, visit func(blob.Metadata) error) error {
	found, ok := b.early.Load().list(string(prefix))
	if !ok {
		var err error
		if found, err = kopiaCallOf(ctx).indexes.list(ctx, b, string(prefix)); err != nil {
			if abort := kopiaCallOf(ctx).abort; abort != nil {
				abort(err)
			}
			return err
		}
	}
	for _, item := range found {
		if err := visit(blob.Metadata{BlobID: blob.ID(item.ID), Length: item.Size, Timestamp: item.Modified}); err != nil {
			return err
		}
	}
	return nil
}

func (b *blobs) GetMetadata(ctx context.Context, id blob.ID) (blob.Metadata, error) {
	found, err := blob.ListAllBlobs(ctx, b, id)
	if err != nil {
		return blob.Metadata{}, err
	}
	for _, item := range found {
		if item.BlobID == id {
			return item, nil
		}
	}
	return blob.Metadata{}, blob.ErrBlobNotFound
}

func (b *blobs) IsReadOnly() bool { return b.readOnly }

func (b *blobs) DisplayName() string { return "cofferdam" }

func (b *blobs) ConnectionInfo() blob.ConnectionInfo { return blob.ConnectionInfo{Type: "cofferdam"} }
