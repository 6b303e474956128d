package repository

import (
	"context"

	"cofferdam.dev/cofferdam/internal/repository/store"
)

// StillThere asks the store whether it holds the repository that was opened. It returns ErrNotInitialized or
// ErrOtherRepository if not, when whatever is written through r could never be read.
func (r *Repository) StillThere(ctx context.Context) error { return r.confirmIdentity(ctx) }

// IsPassing reports whether err is a failure to reach the store that a later try may not meet.
func IsPassing(err error) bool { return isAccessError(err) && !store.IsPermanent(err) }
