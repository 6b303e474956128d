package repository

import (
	"context"
	"errors"
	"io"
	"os"

	"cofferdam.dev/cofferdam/internal/repository/diskcache"
	"cofferdam.dev/cofferdam/internal/repository/relay"
	"cofferdam.dev/cofferdam/internal/repository/store"
	"cofferdam.dev/cofferdam/internal/usage"
)

// connect returns the store behind the disk cache, if there is to be one.
func connect(ctx context.Context, config Config) (store.Store, error) {
	s, err := reach(ctx, config)
	if err != nil || config.Cache.Limit.IsZero() {
		return s, err
	}
	cached, err := withDiskCache(s, config)
	if err != nil {
		return nil, errors.Join(usage.Errorf("cannot keep a cache (choose another --cache-dir): %w", err), s.Close())
	}
	return cached, nil
}

func reach(ctx context.Context, config Config) (store.Store, error) {
	if config.Relay == nil {
		return store.Open(ctx, config.Location, config.access())
	}
	s, err := relay.Dial(config.Relay)
	return store.Pace(s, config.Transfer.Bandwidth.Value()), err
}

func withDiskCache(s store.Store, config Config) (_ store.Store, err error) {
	options := diskcache.Options{Dir: config.CacheDir, Limit: config.Cache.Limit.Value(), MaxAge: config.Cache.MaxAge.Duration}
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
