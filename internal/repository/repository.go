// Package repository keeps backups in kopia's format: deduplicated, compressed and encrypted.
//
// It puts kopia's format, content and manifest managers together itself, because kopia's own way of
// opening a repository needs files on disk, and stops at the first damaged manifest.
package repository

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kopia/kopia/repo/blob"
	"github.com/kopia/kopia/repo/compression"
	"github.com/kopia/kopia/repo/content"
	"github.com/kopia/kopia/repo/format"
	"golang.org/x/sync/semaphore"

	"cofferdam.dev/cofferdam/internal/repository/chunker"
	"cofferdam.dev/cofferdam/internal/repository/relay"
	"cofferdam.dev/cofferdam/internal/repository/store"
)

// formatLifetime is how long the repository's parameters are trusted before they are read again.
const formatLifetime = 15 * time.Minute

// Repository is an open repository. It is safe for concurrent use, also alongside other clients.
type Repository struct {
	reader

	config      Config
	store       store.Store
	blobs       *blobs
	shared      *content.SharedManager
	codec       *codec
	gear        *chunker.Table
	compression compression.HeaderID
	manifests   *manifests
	relay       *relay.Server
	damage      *damageLog
	// copiesInUse maps the format blobs that are damaged to their copies.
	copiesInUse map[string]string
	// zeroChunk is the ID of the chunk of which long holes are made.
	zeroChunk func() (content.ID, error)

	// The budgets are shared by all calls, so that concurrent ones do not multiply them.
	writing   chan struct{}
	fetching  chan struct{}
	readAhead *semaphore.Weighted
	ranges    sync.Pool

	refreshed atomic.Pointer[time.Time]
	closing   sync.Once
}

// Open opens an existing repository. It writes nothing.
func Open(ctx context.Context, config Config) (*Repository, error) {
	if err := config.Validate(); err != nil {
		return nil, err
	}
	s, err := connect(ctx, config)
	if err != nil {
		return nil, fmt.Errorf("repository %s: %w", config, err)
	}
	return openOn(ctx, config, s)
}

// openOn takes over s, and closes it on failure.
func openOn(ctx context.Context, config Config, s store.Store) (*Repository, error) {
	config.ReadOnly = config.ReadOnly || config.Foreign
	r := &Repository{
		config:    config,
		store:     s,
		damage:    newDamageLog(),
		blobs:     &blobs{store: s, readOnly: config.ReadOnly, metadata: newBlockCache(s, config.Memory()/4)},
		relay:     &relay.Server{Store: s, ReadOnly: config.ReadOnly},
		writing:   make(chan struct{}, config.writers()),
		fetching:  make(chan struct{}, config.fetchers()),
		readAhead: semaphore.NewWeighted(config.Memory() / 4),
	}
	early := startPrefetch(ctx, s)
	r.blobs.early.Store(early)
	err := guarded(ctx, r.load)
	r.blobs.early.Store(nil)
	if errors.Is(err, blob.ErrBlobNotFound) {
		// GCS says that the bucket is missing only when it is listed.
		if _, listErr := s.List(ctx, format.KopiaRepositoryBlobID); errors.Is(listErr, ErrNoBucket) {
			err = accessError{listErr}
		}
	}
	early.stop()
	if err != nil {
		return nil, errors.Join(explainOpen(ctx, config, err), s.Close())
	}
	return r, nil
}

func (r *Repository) load(ctx context.Context) error {
	started := time.Now()
	f, err := r.openFormat(ctx)
	if err != nil {
		return err
	}
	if err := r.checkFormat(ctx, f); err != nil {
		return err
	}
	r.codec = newCodec(f)
	key, err := r.codec.deriveKey("cofferdam chunker")
	if err != nil {
		return err
	}
	r.gear = chunker.NewTable([32]byte(key))
	r.zeroChunk = sync.OnceValues(func() (content.ID, error) { return content.IDFromHash("", r.codec.hash(zeros[:])) })
	if r.compression, err = parseCompression(r.config.Transfer.Compression); err != nil {
		return err
	}
	if r.shared, err = content.NewSharedManager(ctx, r.blobs, f, nil, nil, nil, nil); err != nil {
		return err
	}
	r.refreshed.Store(&started)
	r.reader = reader{repo: r, contents: r.newSession(nil)}
	r.manifests, err = newManifests(ctx, r)
	return err
}

// checkFormat refuses what kopia's own opening would refuse or handle, and we do not.
func (r *Repository) checkFormat(ctx context.Context, f *format.Manager) error {
	features, err := f.RequiredFeatures(ctx)
	if err != nil {
		return err
	}
	for _, required := range features {
		if required.Feature != "index-v1" && required.Feature != "index-v2" && !required.IfNotUnderstood.Warn {
			return fmt.Errorf("%w: it needs the feature %q; upgrade Cofferdam", ErrNewerFormat, required.Feature)
		}
	}
	if r.config.ReadOnly {
		return nil
	}
	upgrade, err := f.UpgradeLockIntent(ctx)
	if err != nil {
		return err
	}
	retention, err := f.BlobCfgBlob(ctx)
	if err != nil {
		return err
	}
	if upgrade != nil || retention.IsRetentionEnabled() || !f.GetCachedMutableParameters().EpochParameters.Enabled {
		return fmt.Errorf("cannot write to it: it uses object lock, is being upgraded, or has kopia's first format: %w", errors.ErrUnsupported)
	}
	return nil
}

func explainOpen(ctx context.Context, config Config, err error) error {
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case errors.Is(err, format.ErrInvalidPassword):
		return fmt.Errorf("%w for the repository at %s: check --password-file or COFFERDAM_PASSWORD", ErrWrongKey, config)
	case errors.Is(err, blob.ErrBlobNotFound):
		return fmt.Errorf("%w at %s: check the location, or make one with `cofferdam repo init`", ErrNotInitialized, config)
	case isAccessError(err), errors.Is(err, ErrNewerFormat), errors.Is(err, errors.ErrUnsupported):
		return fmt.Errorf("repository %s: %w", config, err)
	default:
		return corruptf("open %s: %w", config, err)
	}
}

// newSession returns a view of the index to which writes can be added. It names no user or host.
func (r *Repository) newSession(onUpload func(int64)) *content.WriteManager {
	session := content.NewWriteManager(context.Background(), r.shared, content.SessionOptions{
		SessionUser: kopiaUser, SessionHost: kopiaUser, OnUpload: onUpload,
	}, "")
	// kopia would refresh in the middle of a lookup, where a failure cannot be guarded.
	session.DisableIndexRefresh()
	return session
}

// Config returns what the repository was opened with.
func (r *Repository) Config() Config { return r.config }

// ID tells repositories apart. A copy has the ID of its source.
func (r *Repository) ID() string { return hex.EncodeToString(r.codec.format.UniqueID()) }

// Refresh makes visible what other clients have written since the repository was opened.
func (r *Repository) Refresh(ctx context.Context) error {
	started := time.Now()
	if err := guarded(ctx, r.shared.Refresh); err != nil {
		if ctx.Err() != nil || isAccessError(err) {
			return err
		}
		return corruptf("read the index: %w", err)
	}
	r.refreshed.Store(&started)
	return nil
}

// refreshIfStale keeps a long run's view of the index well within the hours that pruning allows for.
func (r *Repository) refreshIfStale(ctx context.Context) error {
	// Round drops the monotonic clock, which stands still while a machine sleeps.
	if time.Since(r.refreshed.Load().Round(0)).Abs() < time.Minute {
		return nil
	}
	return r.Refresh(ctx)
}

// Close releases the store and removes this process's share of the disk cache.
func (r *Repository) Close(ctx context.Context) (err error) {
	r.closing.Do(func() { err = errors.Join(r.shared.CloseShared(ctx), r.store.Close()) })
	return err
}
