package repository

import (
	"context"
	"errors"
	"io"

	"cofferdam.dev/cofferdam/internal/repository/store"
)

func connect(ctx context.Context, config Config) (store.Store, error) {
	return store.Open(ctx, config.Location, config.access())
}

// ServeRelay lets the Repository that was opened on the other end of stream use this one's store.
func (r *Repository) ServeRelay(context.Context, io.ReadWriteCloser) error {
	return errors.ErrUnsupported
}
