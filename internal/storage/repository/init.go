package repository

import (
	"bytes"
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
	keyBytes      = 32
	// kopiaSplitter is only for snapshots that kopia itself adds.
	kopiaSplitter = "DYNAMIC-1M-BUZHASH"
)

// Init makes a repository at a location that holds nothing yet, once the store has shown that it can hold one.
// If it fails, it removes what it wrote.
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
	if err := store.Prove(ctx, root, config.Lock.from(time.Now())); err != nil {
		return explainInit(config, err)
	}
	made, err := newKeyBlobs(ctx, config)
	if err != nil {
		return explainInit(config, err)
	}
	runtime.GC() // Opening it next can then use scrypt's 64 MiB again.
	// Those steps take time, in which another client may have made one.
	if err := checkVacant(ctx, config, root); err != nil {
		return err
	}
	if err := writeNew(ctx, config, root, made); err != nil {
		return explainInit(config, undoInit(ctx, root, made, err))
	}
	return nil
}

func writeNew(ctx context.Context, config Config, root store.Root, made keyBlobs) error {
	err := newBlobs(config, root, config.Lock).putAll(ctx, namedBlob{settingsBlob.id, made.settings}, namedBlob{keyBlob.id, made.key},
		namedBlob{keyBlob.copyID, made.key}, namedBlob{settingsBlob.copyID, made.settings}, gateBlob(gateNew), sentinel())
	if err != nil || config.Lock == (ObjectLock{}) {
		return err
	}
	// Closing it only drops the idle connections of root, which knows that the locks have been tried.
	r, err := openWith(ctx, config, root, keys{})
	if err != nil {
		return err
	}
	return errors.Join(r.locks.extend(ctx), r.Close(ctx))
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
	if err = fmt.Errorf("make a repository at %s: %w", config, err); errors.Is(err, store.ErrNoLocks) || errors.Is(err, store.ErrUnfit) {
		return badinput.Mark(err)
	}
	return err
}

// undoInit removes a repository that could not be finished, unless another client has replaced or used it.
// It returns cause, and adds what is left.
func undoInit(ctx context.Context, s store.Store, made keyBlobs, cause error) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), withdrawTimeout)
	defer cancel()
	key, err := readIfAny(ctx, store.Steady(s), keyBlob.id)
	if err == nil && key != nil && !bytes.Equal(key, made.key) {
		return cause
	}
	if err == nil {
		err = removeUnused(ctx, s)
	}
	if err == nil {
		err = s.Delete(ctx, settingsBlob.id)
	}
	if err != nil && !errors.Is(err, ErrOtherRepository) {
		return fmt.Errorf("%w; what was written could not be removed: %w", cause, err)
	}
	return cause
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
	return sealKeyBlobs(ctx, config, randomKey(), format.ContentFormat{Hash: hashAlgorithm, HMACSecret: randomKey(), MasterKey: randomKey()})
}

// sealKeyBlobs takes the hash and the two secrets from chunks.
func sealKeyBlobs(ctx context.Context, config Config, id []byte, chunks format.ContentFormat) (keyBlobs, error) {
	chunks.Encryption, chunks.Version, chunks.MaxPackSize = encryptionAlgorithm, format.FormatVersion3, packSize
	parameters := &format.RepositoryConfig{ContentFormat: chunks, ObjectFormat: format.ObjectFormat{Splitter: kopiaSplitter}}
	if err := parameters.ResolveFormatVersion(); err != nil {
		return keyBlobs{}, err
	}
	header := &format.KopiaRepositoryJSON{Tool: "https://github.com/kopia/kopia", UniqueID: id, KeyDerivationAlgorithm: keyDerivation}
	held := &heldBlobs{}
	err := format.Initialize(ctx, held, header, parameters, config.Lock.settings(), config.Password)
	return held.keyBlobs, err
}

func randomKey() []byte {
	key := make([]byte, keyBytes)
	_, _ = rand.Read(key) // It never fails.
	return key
}
