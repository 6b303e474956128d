package repository

import (
	"bytes"
	"context"
	"fmt"

	"github.com/kopia/kopia/repo/format"

	"cofferdam.dev/cofferdam/internal/repository/store"
)

// StillThere asks the store whether it holds the repository that was opened. It returns ErrNotInitialized if the
// store has been emptied or holds another, when whatever is written through r could never be read.
func (r *Repository) StillThere(ctx context.Context) error {
	primary, spare, err := keyBlob.read(ctx, r.store)
	if err != nil {
		return err
	}
	for _, stored := range [][]byte{primary, spare} {
		if parsed, err := format.ParseKopiaRepositoryJSON(stored); err == nil && parsed != nil && bytes.Equal(parsed.UniqueID, r.codec.format.UniqueID()) {
			return nil
		}
	}
	return fmt.Errorf("%w at %s any more", ErrNotInitialized, r.config)
}

// IsPassing reports whether err is a failure to reach the store that a later try may not meet.
func IsPassing(err error) bool { return isAccessError(err) && !store.IsPermanent(err) }
