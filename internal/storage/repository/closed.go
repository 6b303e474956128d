package repository

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/kopia/kopia/repo/blob"

	"cofferdam.dev/cofferdam/internal/storage/store"
)

// closedPrefix starts the blob that closes a repository whose backups have moved. Without it, a job that nobody
// has changed would go on writing backups under the old key.
const closedPrefix = "cofferdam_moved_"

// successor is what that blob holds. It is empty if the blob is damaged.
type successor struct {
	ID    string `json:"id"`
	Place string `json:"place"`
}

func (s successor) refusal() error {
	if s.Place == "" {
		return fmt.Errorf("%w, and takes no more backups or holds", ErrMoved)
	}
	return fmt.Errorf("%w to %s, and takes no more backups or holds here: use it there, with its key", ErrMoved, s.Place)
}

// CheckOpen returns ErrMoved if the repository has been closed by a move.
func (c *catalog) CheckOpen(ctx context.Context) error {
	next, err := c.successor(ctx)
	if next != nil {
		return next.refusal()
	}
	return err
}

// successor returns nil if the repository is open.
func (c *catalog) successor(ctx context.Context) (*successor, error) {
	found, err := c.blobs.list(ctx, closedPrefix)
	if err != nil || len(found) == 0 {
		return nil, err
	}
	sealed, err := c.blobs.steady.Get(ctx, found[0].ID, 0, store.Whole, nil)
	if errors.Is(err, store.ErrNotFound) {
		return nil, nil
	}
	if err != nil {
		return nil, blobError("read", blob.ID(found[0].ID), err)
	}
	var next successor
	if text, err := c.codec.openNamed(found[0].ID, sealed); err == nil {
		_ = json.Unmarshal(text, &next) // It is closed all the same.
	}
	return &next, nil
}

// closingBlob is the blob that closes r in favour of next.
func (r *Repository) closingBlob(next *Repository) (namedBlob, error) {
	text, err := json.Marshal(successor{ID: next.ID(), Place: next.config.Location.Place()})
	if err != nil {
		return namedBlob{}, err
	}
	return r.codec.sealNamed(closedPrefix, text)
}
