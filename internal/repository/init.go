package repository

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"runtime"
	"time"

	"github.com/kopia/kopia/repo/format"

	"cofferdam.dev/cofferdam/internal/repository/store"
	"cofferdam.dev/cofferdam/internal/usage"
)

// The choices for a new repository. The benchmarks in this package compare them with the others.
const (
	hashAlgorithm       = "BLAKE3-256-128"
	encryptionAlgorithm = "AES256-GCM-HMAC-SHA256"
	keyDerivation       = "scrypt-65536-8-1"
	packSize            = 16 << 20
	// kopiaSplitter is only for snapshots that kopia itself adds.
	kopiaSplitter = "DYNAMIC-1M-BUZHASH"
	// minEpoch is how soon index blobs can be merged. kopia's 24 hours would leave hundreds to read at each opening.
	minEpoch = time.Hour
)

// Init makes a repository at a location that holds nothing yet.
func Init(ctx context.Context, config Config) (err error) {
	if err := config.Validate(); err != nil {
		return err
	}
	if config.ReadOnly || config.Foreign || config.Relay != nil {
		return ErrReadOnly
	}
	root, err := store.Open(ctx, config.Location, config.access())
	if err != nil {
		return fmt.Errorf("repository %s: %w", config, err)
	}
	defer func() { err = errors.Join(err, root.Close()) }()
	if err := checkVacant(ctx, config, root); err != nil {
		return err
	}
	if err := initialize(ctx, config, root); err != nil {
		undoInitialize(ctx, root)
		return fmt.Errorf("make a repository at %s: %w", config, plainly(err))
	}
	runtime.GC() // Opening it next can then use scrypt's 64 MiB again.
	if err := copyFormatBlobs(ctx, root); err != nil {
		return fmt.Errorf("the repository at %s was made, but has no spare copy of its key: %w", config, err)
	}
	return nil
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
		return usage.Errorf("%w at %s", ErrAlreadyInitialized, config)
	}
	if !errors.Is(err, store.ErrNotFound) {
		return fmt.Errorf("repository %s: %w", config, err)
	}
	occupant, err := root.Occupant(ctx)
	if err != nil {
		return fmt.Errorf("repository %s: %w", config, err)
	}
	if occupant != "" {
		return usage.Errorf("%s is not empty (it holds %q): choose an empty or new directory or prefix", config, occupant)
	}
	return nil
}

func initialize(ctx context.Context, config Config, s store.Store) error {
	parameters := &format.RepositoryConfig{
		ContentFormat: format.ContentFormat{
			Hash: hashAlgorithm, Encryption: encryptionAlgorithm, HMACSecret: randomKey(), MasterKey: randomKey(),
			MutableParameters: format.MutableParameters{Version: format.FormatVersion3, MaxPackSize: packSize},
		},
		ObjectFormat: format.ObjectFormat{Splitter: kopiaSplitter},
	}
	if err := parameters.ResolveFormatVersion(); err != nil {
		return err
	}
	parameters.EpochParameters.MinEpochDuration = minEpoch
	header := &format.KopiaRepositoryJSON{Tool: "https://github.com/kopia/kopia", KeyDerivationAlgorithm: keyDerivation}
	return format.Initialize(ctx, &blobs{store: s}, header, parameters, format.BlobStorageConfiguration{}, config.Password)
}

func randomKey() []byte {
	key := make([]byte, 32)
	_, _ = rand.Read(key) // It never fails.
	return key
}
