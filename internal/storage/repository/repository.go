// Package repository keeps backups in kopia's format: deduplicated, compressed and encrypted.
//
// It uses kopia's keys, ciphers and encoding of indexes, and does the reading and writing itself. kopia's own needs
// files on disk, holds all of the index in memory, waits for the store often, and stops at the first damaged manifest.
package repository

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"math"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kopia/kopia/repo/blob"
	"github.com/kopia/kopia/repo/compression"
	"github.com/kopia/kopia/repo/content"
	"github.com/kopia/kopia/repo/format"
	"golang.org/x/sync/semaphore"

	"cofferdam.dev/cofferdam/internal/option"
	"cofferdam.dev/cofferdam/internal/storage/repository/chunker"
	"cofferdam.dev/cofferdam/internal/storage/repository/diskcache"
	"cofferdam.dev/cofferdam/internal/storage/repository/relay"
	"cofferdam.dev/cofferdam/internal/storage/store"
)

// refreshEvery is how old a long run's view of the index may get.
const refreshEvery = time.Minute

// Repository is an open repository. It is safe for concurrent use, also alongside other clients.
//
// It holds the keys and the index, and joins the parts that work on them. Writer adds data, and Maintenance is the upkeep.
type Repository struct {
	reader
	*fetcher
	*catalog
	*leases

	witnesses witnesses
	notices   notices
	locks     locks

	config Config
	now    clock
	store  store.Store
	// direct is store without the disk cache.
	direct      store.Store
	keys        keys
	blobs       *blobs
	indexes     *indexes
	codec       *codec
	gear        *chunker.Table
	compression compression.HeaderID
	// chunkFormat is the version that kopia puts in each entry of the index.
	chunkFormat byte
	manifests   *manifests
	relay       *relay.Server
	damage      *damageLog
	survey      atomic.Pointer[packSurvey]
	// inspecting is set in the view that afresh gives.
	inspecting bool

	// The budgets are shared by all calls, so that concurrent ones do not multiply them.
	writing   chan struct{}
	readAhead *semaphore.Weighted

	refreshed, identified atomic.Pointer[time.Time]
	closing               sync.Once
}

// Open opens an existing repository. It writes nothing.
func Open(ctx context.Context, config Config) (*Repository, error) {
	return openKnowing(ctx, config, keys{})
}

// Reopen is Open, and gives a client that shares nothing with r. It only spares deriving the key, if that is the same.
func (r *Repository) Reopen(ctx context.Context, config Config) (*Repository, error) {
	return openKnowing(ctx, config, r.keys)
}

func openKnowing(ctx context.Context, config Config, known keys) (*Repository, error) {
	if err := config.Validate(); err != nil {
		return nil, err
	}
	s, err := connect(ctx, config)
	if err != nil {
		return nil, fmt.Errorf("repository %s: %w", config, err)
	}
	return openWith(ctx, config, s, known)
}

func newRepository(config Config, s store.Store) *Repository {
	config.ReadOnly = config.isReadOnly()
	return &Repository{
		config:    config,
		now:       config.now,
		store:     s,
		direct:    diskcache.Bypass(s),
		damage:    newDamageLog(),
		blobs:     newBlobs(config, s, ObjectLock{}),
		relay:     &relay.Server{Store: diskcache.Bypass(s), ReadOnly: config.ReadOnly},
		writing:   make(chan struct{}, config.writers()),
		readAhead: semaphore.NewWeighted(config.Memory() / 4),
	}
}

// openWith takes over s, and closes it on failure.
func openWith(ctx context.Context, config Config, s store.Store, known keys) (_ *Repository, err error) {
	r := newRepository(config, s)
	early := startPrefetch(ctx, r.blobs)
	if r.keys, err = findKeys(ctx, s, config.Password, known); err == nil {
		if config.KeptOpen {
			// kopia pools buffers of 8 MiB for ever. Cut from what scrypt has used, they would be zeroed, and so resident.
			debug.FreeOSMemory()
		}
		err = r.load(ctx, early)
	}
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

func (r *Repository) load(ctx context.Context, early *prefetch) error {
	started, f := r.now(), r.keys.format
	r.identified.Store(&started)
	if err := r.checkFormat(ctx, f); err != nil {
		return err
	}
	r.codec = newCodec(f)
	key, err := r.codec.chunkerKey()
	if err != nil {
		return err
	}
	r.gear = chunker.NewTable([32]byte(key))
	if r.compression, err = parseCompression(r.config.Transfer.Compression); err != nil {
		return err
	}
	r.fetcher = &fetcher{config: &r.config, blobs: r.blobs, codec: r.codec, damage: r.damage, fetching: make(chan struct{}, r.config.fetchers())}
	r.leases = &leases{blobs: r.blobs, codec: r.codec, direct: r.direct, writable: r.config.writesLeases()}
	r.witnesses, r.notices, r.locks = witnesses{r.blobs, r.codec}, notices{r.blobs, r.codec}, locks{r.blobs, r.codec, r.direct}
	r.chunkFormat = byte(f.GetCachedMutableParameters().Version)
	r.indexes = &indexes{repo: r, memory: r.config.indexMemory()}
	if r.inspecting {
		r.indexes.memory = math.MaxInt64 // It goes through all of the index, several times.
	}
	r.reader = reader{repo: r, contents: contents{repo: r}}
	r.index = r.reader
	r.manifests = &manifests{repo: r, read: map[content.ID]manifestPiece{}}
	r.catalog = &catalog{repo: r, config: &r.config, now: r.now, blobs: r.blobs, codec: r.codec, manifests: r.manifests, witnesses: r.witnesses, locks: r.locks}
	if err := r.indexes.refresh(ctx, early); err != nil {
		return err
	}
	r.refreshed.Store(&r.indexes.current.Load().listed)
	return nil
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
	settings, err := f.BlobCfgBlob(ctx)
	if err != nil {
		return err
	}
	if settings.IsRetentionEnabled() {
		r.blobs.lock = ObjectLock{LockMode(settings.RetentionMode), settings.RetentionPeriod}
	}
	upgrade, err := f.UpgradeLockIntent(ctx)
	switch {
	case err != nil, r.config.ReadOnly:
		return err
	case r.keys.settingsLost:
		return corruptf("%w", settingsLost())
	case settings.IsRetentionEnabled() && r.config.Relay == nil && !r.config.Location.IsS3():
		return fmt.Errorf("cannot write to it: it uses object lock, and is not in S3: %w", errors.ErrUnsupported)
	case upgrade != nil || !f.GetCachedMutableParameters().EpochParameters.Enabled:
		return fmt.Errorf("cannot write to it: it is being upgraded, or has kopia's first format: %w", errors.ErrUnsupported)
	}
	return nil
}

func explainOpen(ctx context.Context, config Config, err error) error {
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case errors.Is(err, format.ErrInvalidPassword):
		return fmt.Errorf("%w for the repository at %s: check %s or COFFERDAM_PASSWORD", ErrWrongKey, config, option.PasswordFile)
	case errors.Is(err, blob.ErrBlobNotFound) && !config.Location.AsOf().IsZero():
		return fmt.Errorf("%w at %s: check the location and the time, and that the bucket keeps versions", ErrNotInitialized, config)
	case errors.Is(err, blob.ErrBlobNotFound):
		return fmt.Errorf("%w at %s: check the location, or make one with `cofferdam repo init`", ErrNotInitialized, config)
	case isAccessError(err), errors.Is(err, ErrNewerFormat), errors.Is(err, ErrCorrupt), errors.Is(err, errors.ErrUnsupported):
		return fmt.Errorf("repository %s: %w", config, err)
	default:
		return corruptf("open %s: %w", config, err)
	}
}

// Config returns what the repository was opened with.
func (r *Repository) Config() Config { return r.config }

// ID tells repositories apart. Related tells their copies.
func (r *Repository) ID() string { return hex.EncodeToString(r.codec.format.UniqueID()) }

// Refresh makes visible what other clients have written since the repository was opened.
func (r *Repository) Refresh(ctx context.Context) error {
	started := r.now()
	if !r.now.within(refreshEvery, *r.identified.Load()) {
		if err := r.ConfirmIdentity(ctx); err != nil {
			return err
		}
	}
	if err := r.indexes.refresh(ctx, nil); err != nil {
		return err
	}
	r.refreshed.Store(&started)
	return nil
}

// refreshIfStale keeps a long run's view of the index well within the hours that pruning allows for.
func (r *Repository) refreshIfStale(ctx context.Context) error {
	if r.now.within(refreshEvery, *r.refreshed.Load()) {
		return nil
	}
	return r.Refresh(ctx)
}

// refreshAfterMiss looks for a chunk that another client has added or moved. An inspection
// follows only records that it read before the index, and may meet thousands of misses.
func (r *Repository) refreshAfterMiss(ctx context.Context) error {
	if r.inspecting {
		return r.refreshIfStale(ctx)
	}
	return r.Refresh(ctx)
}

// Close releases the store and removes this process's share of the disk cache.
func (r *Repository) Close(context.Context) (err error) {
	r.closing.Do(func() { err = r.store.Close() })
	return err
}
