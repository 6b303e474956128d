package repository

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"runtime"
	"time"

	"github.com/kopia/kopia/repo/format"

	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/storage/store"
)

// The choices for a new repository. The benchmarks in this package compare them with the others.
const (
	hashAlgorithm       = "BLAKE3-256-128"
	encryptionAlgorithm = "AES256-GCM-HMAC-SHA256"
	// keyDerivation is scrypt. Under kopia's build tag "testing" it is one that costs nothing, and protects nothing.
	keyDerivation = format.DefaultKeyDerivationAlgorithm
	packSize      = 16 << 20
	// kopiaSplitter is only for snapshots that kopia itself adds.
	kopiaSplitter = "DYNAMIC-1M-BUZHASH"
	// minEpoch is how soon index blobs can be merged. kopia's 24 hours would leave hundreds to read at each opening.
	minEpoch = time.Hour
)

// Init makes a repository at a location that holds nothing yet.
func Init(ctx context.Context, config Config) (err error) {
	if err := config.validateForInit(); err != nil {
		return err
	}
	root, err := store.Open(ctx, config.Location, config.access())
	if err != nil {
		return fmt.Errorf("repository %s: %w", config, err)
	}
	defer func() { err = errors.Join(err, root.Close()) }()
	if err := checkVacant(ctx, config, root); err != nil {
		return err
	}
	keys, err := newKeyBlobs(ctx, config)
	if err != nil {
		return explainInit(config, err)
	}
	runtime.GC() // Opening it next can then use scrypt's 64 MiB again.
	b := newBlobs(config, root, config.Lock)
	if err := b.putAll(ctx, namedBlob{settingsBlob.id, keys.settings}, namedBlob{keyBlob.id, keys.key}); err != nil {
		undoInitialize(ctx, root)
		return explainInit(config, err)
	}
	if err := b.putAll(ctx, namedBlob{keyBlob.copyID, keys.key}, namedBlob{settingsBlob.copyID, keys.settings}, gateBlob(gateNew), sentinel()); err != nil {
		return fmt.Errorf("the repository at %s was made, but has no spare copy of its key: %w", config, err)
	}
	if config.Lock == (ObjectLock{}) {
		return nil
	}
	// This also shows whether the store, and the credentials, can really lock.
	r, err := Open(ctx, config)
	if err == nil {
		err = errors.Join(r.locks.extend(ctx), r.Close(ctx))
	}
	if err != nil {
		return fmt.Errorf("the repository at %s was made, but backups will fail until its locks can be extended: %w", config, err)
	}
	return nil
}

func (c Config) validateForInit() error {
	if err := c.Validate(); err != nil {
		return err
	}
	if !c.Location.AsOf().IsZero() {
		return badinput.Errorf("%w: a location with as-of cannot be written", ErrReadOnly)
	}
	if c.isReadOnly() || c.Relay != nil {
		return ErrReadOnly
	}
	return c.Lock.validate(c.Location)
}

func explainInit(config Config, err error) error {
	if err == nil {
		return nil
	}
	if err = fmt.Errorf("make a repository at %s: %w", config, err); errors.Is(err, store.ErrNoLocks) {
		return badinput.Mark(err)
	}
	return err
}

// undoInitialize removes the first of a repository's two blobs if the second is missing, so that Init can be run again.
func undoInitialize(ctx context.Context, s store.Store) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), withdrawTimeout)
	defer cancel()
	if _, err := s.Get(ctx, format.KopiaRepositoryBlobID, 0, store.Whole, nil); errors.Is(err, store.ErrNotFound) {
		_ = s.Delete(ctx, format.KopiaBlobCfgBlobID) // If it stays, the next Init names it.
	}
}

func checkVacant(ctx context.Context, config Config, root store.Root) error {
	_, err := root.Get(ctx, format.KopiaRepositoryBlobID, 0, store.Whole, nil)
	if err == nil {
		return badinput.Errorf("%w at %s", ErrAlreadyInitialized, config)
	}
	if !errors.Is(err, store.ErrNotFound) {
		return fmt.Errorf("repository %s: %w", config, err)
	}
	occupant, err := root.Occupant(ctx)
	if err != nil {
		return fmt.Errorf("repository %s: %w", config, err)
	}
	if occupant != "" {
		return notEmpty(config, occupant)
	}
	return nil
}

func notEmpty(config Config, occupant string) error {
	return badinput.Errorf("%s is not empty (it holds %q): choose an empty or new directory or prefix", config, occupant)
}

func newKeyBlobs(ctx context.Context, config Config) (keyBlobs, error) {
	parameters := &format.RepositoryConfig{
		ContentFormat: format.ContentFormat{
			Hash: hashAlgorithm, Encryption: encryptionAlgorithm, HMACSecret: randomKey(), MasterKey: randomKey(),
			MutableParameters: format.MutableParameters{Version: format.FormatVersion3, MaxPackSize: packSize},
		},
		ObjectFormat: format.ObjectFormat{Splitter: kopiaSplitter},
	}
	if err := parameters.ResolveFormatVersion(); err != nil {
		return keyBlobs{}, err
	}
	parameters.EpochParameters.MinEpochDuration = minEpoch
	header := &format.KopiaRepositoryJSON{Tool: "https://github.com/kopia/kopia", KeyDerivationAlgorithm: keyDerivation}
	held := &heldBlobs{}
	err := format.Initialize(ctx, held, header, parameters, config.Lock.settings(), config.Password)
	return held.keyBlobs, err
}

func randomKey() []byte {
	key := make([]byte, 32)
	_, _ = rand.Read(key) // It never fails.
	return key
}
