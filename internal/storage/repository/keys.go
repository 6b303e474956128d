package repository

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"time"

	"github.com/kopia/kopia/repo/blob"
	"github.com/kopia/kopia/repo/format"
	"golang.org/x/sync/errgroup"

	"cofferdam.dev/cofferdam/internal/storage/store"
)

// formatBlob is one of the two blobs without which nothing can be read, and the copy that is kept of it.
type formatBlob struct{ id, copyID string }

var (
	keyBlob      = formatBlob{format.KopiaRepositoryBlobID, "cofferdam_f_key"}
	settingsBlob = formatBlob{format.KopiaBlobCfgBlobID, "cofferdam_f_blobcfg"}
)

// keyBlobs are the bytes of those two, which are both encrypted with the password. One that is missing is empty.
type keyBlobs struct{ key, settings []byte }

func (b keyBlobs) equal(other keyBlobs) bool {
	return bytes.Equal(b.key, other.key) && bytes.Equal(b.settings, other.settings)
}

func readIfAny(ctx context.Context, s store.Store, id string) ([]byte, error) {
	data, err := s.Get(ctx, id, 0, store.Whole, nil)
	if errors.Is(err, store.ErrNotFound) {
		return nil, nil
	}
	return data, blobError("read", blob.ID(id), err)
}

// readKeyBlobs reads steadily, as parts of a key blob are not authenticated, and what is read may be written back.
func readKeyBlobs(ctx context.Context, s store.Store, keyID, settingsID string) (b keyBlobs, err error) {
	s = store.Steady(s)
	var settings errgroup.Group
	settings.Go(func() (err error) {
		b.settings, err = readIfAny(ctx, s, settingsID)
		return err
	})
	key, err := readIfAny(ctx, s, keyID)
	if settingsErr := settings.Wait(); err == nil {
		err = settingsErr
	}
	b.key = key
	return b, err
}

// heldBlobs is all the storage that kopia's format manager gets. So it is we who choose what it
// reads and in which order its changes are stored, and a running process outlives a change of password.
type heldBlobs struct {
	blob.Storage
	keyBlobs
}

func (h *heldBlobs) field(id blob.ID) *[]byte {
	if id == format.KopiaRepositoryBlobID {
		return &h.key
	}
	return &h.settings
}

func (h *heldBlobs) GetBlob(_ context.Context, id blob.ID, _, _ int64, out blob.OutputBuffer) error {
	if len(*h.field(id)) == 0 {
		return blob.ErrBlobNotFound
	}
	out.Reset()
	_, err := out.Write(*h.field(id))
	return err
}

func (h *heldBlobs) PutBlob(_ context.Context, id blob.ID, data blob.Bytes, _ blob.PutOptions) error {
	var buf bytes.Buffer
	_, err := data.WriteTo(&buf)
	*h.field(id) = buf.Bytes()
	return err
}

// keys are a repository's secrets and parameters, decrypted.
type keys struct {
	held     *heldBlobs
	password string
	format   *format.Manager
	// settingsLost is set if neither copy of the settings can be read, so that a lock cannot be told from none.
	settingsLost bool
}

func unlock(ctx context.Context, b keyBlobs, password string) (k keys, err error) {
	if bytes.Contains(b.key, []byte(`"scrypt-`)) {
		defer runtime.GC() // Otherwise the heap would grow to twice scrypt's 64 MiB before any of it is used again.
	}
	k = keys{held: &heldBlobs{keyBlobs: b}, password: password}
	k.format, err = format.NewManager(ctx, k.held, "", format.DefaultRepositoryBlobCacheDuration, password, time.Now)
	return k, err
}

// findKeys decrypts the master key, from the copies if it must. It derives nothing if known, which may be zero, still holds.
func findKeys(ctx context.Context, s store.Store, password string, known keys) (keys, error) {
	primary, err := readKeyBlobs(ctx, s, keyBlob.id, settingsBlob.id)
	if err != nil {
		return keys{}, err
	}
	if known.held != nil && known.password == password && len(primary.settings) > 0 && known.held.equal(primary) {
		return known, nil
	}
	k, failure := unlock(ctx, primary, password)
	if failure == nil && len(primary.settings) > 0 {
		return k, nil
	}
	spare, err := readKeyBlobs(ctx, s, keyBlob.copyID, settingsBlob.copyID)
	if err != nil || failure == nil && len(spare.settings) == 0 {
		k.settingsLost = true
		return k, err
	}
	var candidates [][]byte
	if !errors.Is(failure, format.ErrInvalidPassword) {
		candidates = append(candidates, primary.key)
	}
	if len(spare.key) > 0 && isDamagedKeyBlob(primary.key, spare.key) {
		candidates = append(candidates, spare.key)
	}
	settings := slices.DeleteFunc([][]byte{spare.settings, primary.settings}, func(b []byte) bool { return len(b) == 0 })
	for _, key := range candidates {
		if k, failure = unlockWithAny(ctx, key, slices.CompactFunc(slices.Clone(settings), bytes.Equal), password); failure == nil {
			break
		}
	}
	return k, failure
}

// unlockWithAny does without the settings in the end, as reading needs none.
func unlockWithAny(ctx context.Context, key []byte, settings [][]byte, password string) (keys, error) {
	for _, candidate := range settings {
		if k, err := unlock(ctx, keyBlobs{key, candidate}, password); err == nil || errors.Is(err, format.ErrInvalidPassword) {
			return k, err
		}
	}
	k, err := unlock(ctx, keyBlobs{key: key}, password)
	k.settingsLost = true
	return k, err
}

// isDamagedKeyBlob tells damage from a change of password, after which the copy must not let the old one in.
// kopia encrypts the blob anew for any change, which alters hundreds of bytes.
func isDamagedKeyBlob(a, b []byte) bool {
	const fewBytes = 64
	return len(idIn(a)) == 0 || differsSlightly(a, b, fewBytes)
}

func differsSlightly(a, b []byte, most int) bool {
	if len(a) != len(b) {
		return false
	}
	differing := 0
	for i := range a {
		if a[i] != b[i] {
			differing++
		}
	}
	return differing > 0 && differing <= most
}

// idIn returns the repository's ID, which a key blob holds in the clear, or nothing.
func idIn(key []byte) []byte {
	if parsed, err := format.ParseKopiaRepositoryJSON(key); err == nil && parsed != nil {
		return parsed.UniqueID
	}
	return nil
}

// findID returns the ID in either of s's key blobs that accept takes, or else ErrNotInitialized or ErrOtherRepository.
func findID(ctx context.Context, s store.Store, accept func(id []byte) bool) ([]byte, error) {
	verdict := ErrNotInitialized
	for _, name := range []string{keyBlob.id, keyBlob.copyID} {
		key, err := readIfAny(ctx, s, name)
		if len(key) > 0 && !accept(idIn(key)) {
			key, err = readIfAny(ctx, store.Steady(s), name)
		}
		if err != nil || accept(idIn(key)) {
			return idIn(key), err
		}
		if len(key) > 0 {
			verdict = ErrOtherRepository
		}
	}
	return nil, verdict
}

// ConfirmIdentity keeps a process that has been running for long from writing into a store that was emptied or reused.
// It returns ErrNotInitialized or ErrOtherRepository unless the store still holds the repository that was opened.
func (r *Repository) ConfirmIdentity(ctx context.Context) error {
	started := r.now()
	_, err := findID(ctx, r.store, func(id []byte) bool { return bytes.Equal(id, r.keys.format.UniqueID()) })
	switch {
	case err == nil:
		r.identified.Store(&started)
	case !isAccessError(err):
		err = fmt.Errorf("%s has changed since it was opened: there is now %w", r.config, err)
	}
	return err
}
