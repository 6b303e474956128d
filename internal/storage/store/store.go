// Package store keeps named blobs in a directory or a bucket. It knows nothing of what they hold.
package store

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"
)

// Whole is the length that asks Get for all of a blob.
const Whole = -1

// maxBlobSize keeps a wrong length from a server from exhausting memory.
const maxBlobSize = 2 << 30

// Errors that trying again will not mend.
var (
	ErrNotFound = errors.New("blob not found")
	ErrNoBucket = errors.New("no such bucket")
	ErrRefused  = errors.New("access refused")
	ErrFull     = errors.New("the store is full")
)

// Store is the seam to a storage system. Every method is safe for concurrent use and may be
// repeated after a failure. What Put has stored is at once visible to Get and List.
type Store interface {
	// Get returns length bytes from offset, or fewer if the blob ends first. It uses buf if that is large enough.
	Get(ctx context.Context, id string, offset, length int64, buf []byte) ([]byte, error)
	// Put stores a blob durably, whole or not at all.
	Put(ctx context.Context, id string, data Data, rechecks ...Recheck) error
	// List returns the blobs whose IDs start with prefix, in any order.
	List(ctx context.Context, prefix string) ([]Blob, error)
	// Delete removes a blob, and succeeds if there is none.
	Delete(ctx context.Context, id string, rechecks ...Recheck) error
	Close() error
}

// Recheck is called before a failed write or deletion is tried again, which its error prevents. A machine that sleeps
// through a request learns only days later that it failed, when it may no longer be right.
// A Store that wraps another passes it on, and one that does not retry ignores it.
type Recheck func() error

// Blob describes a stored blob.
type Blob struct {
	ID       string
	Size     int64
	Modified time.Time
}

type permanentError struct{ error }

func (e permanentError) Unwrap() error { return e.error }

// Permanent marks an error as not worth another try.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return permanentError{err}
}

// IsPermanent reports whether another try would fail in the same way.
func IsPermanent(err error) bool {
	return errors.Is(err, ErrNotFound) || errors.Is(err, ErrNoBucket) || errors.Is(err, ErrRefused) || errors.Is(err, ErrFull) ||
		errors.As(err, &permanentError{})
}

// ReadBody reads exactly size bytes, so that a body cut short is never taken for the end of a blob.
func ReadBody(body io.Reader, size int64, buf []byte) ([]byte, error) {
	if size < 0 || size > maxBlobSize {
		return nil, fmt.Errorf("the store announced an impossible length of %d bytes", size)
	}
	buf = slices.Grow(buf[:0], int(size))[:size]
	if _, err := io.ReadFull(body, buf); err != nil {
		return nil, fmt.Errorf("read %d bytes: %w", size, err)
	}
	return buf, nil
}

// Root is a Store that can tell whether its place is free for a new repository.
type Root interface {
	Store
	// Occupant names one thing that is there, blob or not, or returns "" if there is nothing but probes.
	Occupant(ctx context.Context) (string, error)
}

// occupantPage is enough names to see past any probes.
const occupantPage = 100

// occupies is false for the marker of the folder itself, whose name is empty.
func occupies(name string) bool { return name != "" && !IsProbe(name) }
