package repository

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/option"
	"cofferdam.dev/cofferdam/internal/progress"
	"cofferdam.dev/cofferdam/internal/storage/repository/diskcache"
	"cofferdam.dev/cofferdam/internal/storage/repository/relay"
	"cofferdam.dev/cofferdam/internal/storage/store"
)

// connect returns the store behind the disk cache, if there is to be one.
func connect(ctx context.Context, config Config) (store.Store, error) {
	s, err := reach(ctx, config)
	if err != nil || config.Cache.Bytes() == 0 {
		return s, err
	}
	cached, err := withDiskCache(s, config)
	if err != nil {
		return nil, errors.Join(badinput.Errorf("cannot keep a cache (choose another %s): %w", option.CacheDir, err), s.Close())
	}
	return cached, nil
}

func reach(ctx context.Context, config Config) (store.Store, error) {
	if config.Relay == nil {
		if flat, isFlat := store.OpenIfFlat(config.Location, keyBlob.id); isFlat && config.Foreign {
			return store.Pace(flat, config.Transfer.BytesPerSecond()), nil
		}
		return store.Open(ctx, config.Location, config.access())
	}
	s, err := relay.Dial(config.Relay)
	return store.Pace(s, config.Transfer.BytesPerSecond()), err
}

func withDiskCache(s store.Store, config Config) (_ store.Store, err error) {
	options := diskcache.Options{Dir: config.CacheDir, Limit: config.Cache.Bytes(), MaxAge: config.Cache.MaxAge.Duration}
	if options.Dir == "" {
		if options.Dir, err = os.UserCacheDir(); err != nil {
			return nil, err
		}
	}
	return diskcache.Wrap(s, options)
}

// ServeRelay lets a Repository that is opened with the other end of stream as its Relay use this one's store, to read
// and to add snapshots. It returns when stream or ctx ends, and closes stream. Several may run at once.
func (r *Repository) ServeRelay(ctx context.Context, stream io.ReadWriteCloser) error {
	return r.relay.Serve(ctx, stream)
}

// ServeStore is ServeRelay for a client that also deletes, prunes and mends, unless config is read-only.
// It does not open the repository, and so needs neither its key nor memory for its index.
func ServeStore(ctx context.Context, config Config, stream io.ReadWriteCloser) error {
	s, err := store.Open(ctx, config.Location, config.access())
	if err != nil {
		return errors.Join(fmt.Errorf("repository %s: %w", config, err), stream.Close())
	}
	server := &relay.Server{Store: s, ReadOnly: config.isReadOnly(), Unrestricted: true}
	return errors.Join(server.Serve(ctx, stream), s.Close())
}

// CacheUse returns what this process has had of the disk cache. It makes no request and touches no file.
func (r *Repository) CacheUse() progress.CacheUse { return diskcache.Use(r.store) }

// DropCaches lets go of the memory that only a run has use for. The index and the records stay.
func (r *Repository) DropCaches() {
	r.blobs.metadata.drop()
	if r.survey.Load() != nil {
		r.startSurvey()
	}
}
