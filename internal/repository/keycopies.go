package repository

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"runtime"
	"time"

	"github.com/kopia/kopia/repo/blob"
	"github.com/kopia/kopia/repo/format"

	"cofferdam.dev/cofferdam/internal/repository/store"
)

// formatBlob is one of the two blobs without which nothing can be read, and the copy that Init makes of it.
type formatBlob struct{ id, copyID string }

var (
	keyBlob      = formatBlob{format.KopiaRepositoryBlobID, "cofferdam_f_key"}
	settingsBlob = formatBlob{format.KopiaBlobCfgBlobID, "cofferdam_f_blobcfg"}
	formatBlobs  = []formatBlob{keyBlob, settingsBlob}
)

func copyFormatBlobs(ctx context.Context, s store.Store) error {
	for _, b := range formatBlobs {
		data, err := s.Get(ctx, b.id, 0, store.Whole, nil)
		if err == nil {
			err = s.Put(ctx, b.copyID, store.Bytes(data))
		}
		if err != nil {
			return fmt.Errorf("copy %s: %w", b.id, err)
		}
	}
	return nil
}

// read returns nothing for what is missing.
func (b formatBlob) read(ctx context.Context, s store.Store) (primary, spare []byte, err error) {
	get := func(id string) ([]byte, error) {
		data, err := s.Get(ctx, id, 0, store.Whole, nil)
		if errors.Is(err, store.ErrNotFound) {
			return nil, nil
		}
		return data, blobError("read", blob.ID(id), err)
	}
	if spare, err = get(b.copyID); err == nil {
		primary, err = get(b.id)
	}
	return primary, spare, err
}

// withCopies reads some blobs from their copies.
type withCopies struct {
	*blobs

	copies map[string]string
}

func (w withCopies) GetBlob(ctx context.Context, id blob.ID, offset, length int64, out blob.OutputBuffer) error {
	if copyID, found := w.copies[string(id)]; found {
		id = blob.ID(copyID)
	}
	return w.blobs.GetBlob(ctx, id, offset, length, out)
}

// openFormat decrypts the master key, from the copies if it must.
func (r *Repository) openFormat(ctx context.Context) (*format.Manager, error) {
	open := func() (*format.Manager, error) {
		// Otherwise the heap would grow to twice scrypt's 64 MiB before any of it is used again.
		defer runtime.GC()
		return format.NewManager(ctx, withCopies{r.blobs, r.copiesInUse}, "", formatLifetime, r.config.Password, time.Now)
	}
	f, err := open()
	if err == nil || isAccessError(err) || ctx.Err() != nil {
		return f, err
	}
	var readErr error
	if r.copiesInUse, readErr = r.chooseCopies(ctx, err); readErr != nil {
		return nil, readErr
	}
	if len(r.copiesInUse) == 0 {
		return nil, err
	}
	return open()
}

// chooseCopies returns the copies that may get past a failure to open.
func (r *Repository) chooseCopies(ctx context.Context, failure error) (map[string]string, error) {
	copies := map[string]string{}
	primary, spare, err := keyBlob.read(ctx, r.store)
	switch {
	case err != nil:
		return nil, err
	case len(spare) > 0 && isDamagedKeyBlob(primary, spare):
		copies[keyBlob.id] = keyBlob.copyID
	case errors.Is(failure, format.ErrInvalidPassword), errors.Is(failure, blob.ErrBlobNotFound):
		return copies, nil
	}
	primary, spare, err = settingsBlob.read(ctx, r.store)
	if len(spare) > 0 && !bytes.Equal(primary, spare) {
		copies[settingsBlob.id] = settingsBlob.copyID
	}
	return copies, err
}

// isDamagedKeyBlob tells damage from a change of password, after which the copy must not let the old one in.
// kopia encrypts the blob anew for any change, which alters hundreds of bytes.
func isDamagedKeyBlob(primary, spare []byte) bool {
	const fewBytes = 64
	if parsed, err := format.ParseKopiaRepositoryJSON(primary); err != nil || parsed == nil {
		return true
	}
	if len(primary) != len(spare) {
		return false
	}
	differing := 0
	for i := range primary {
		if primary[i] != spare[i] {
			differing++
		}
	}
	return differing > 0 && differing <= fewBytes
}

// formatWarnings names the blobs of which there are not two sound copies.
func (r *Repository) formatWarnings(ctx context.Context) (warnings []string, err error) {
	for _, b := range formatBlobs {
		primary, spare, err := b.read(ctx, r.store)
		switch {
		case err != nil:
			return nil, err
		case bytes.Equal(primary, spare):
		case r.copiesInUse[b.id] != "" || len(primary) == 0:
			warnings = append(warnings, fmt.Sprintf("the blob %s is damaged or missing: copy %s over it", b.id, b.copyID))
		default:
			warnings = append(warnings, fmt.Sprintf("the spare blob %s is missing, damaged or out of date: copy %s over it", b.copyID, b.id))
		}
	}
	return warnings, nil
}
