package store

import (
	"context"
	"errors"
)

// Access is what it takes to reach a bucket.
type Access struct {
	Credentials Credentials
	// CABundle holds PEM certificates to trust besides the system's.
	CABundle []byte
}

// Open returns the store at a location. It does not check that the store can be reached.
func Open(_ context.Context, l Location, _ Access) (Root, error) {
	if !l.IsDirectory() {
		return nil, errors.New("buckets are not supported yet")
	}
	return OpenDirectory(l.dir)
}

// Portable returns l and a with all that they take from this machine's environment and files filled in.
func Portable(_ context.Context, l Location, a Access) (Location, Access, error) { return l, a, nil }
