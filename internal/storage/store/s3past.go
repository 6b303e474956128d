package store

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/minio/minio-go/v7"

	"cofferdam.dev/cofferdam/internal/badinput"
)

const asOfOption = "as-of"

// parseAsOf returns a time in the one form that a Location holds.
func parseAsOf(text string) (string, error) {
	// A "+" in a URL reads as a space, and people also put a space after the date.
	if text = strings.ToUpper(text); len(text) > len(time.DateOnly) && text[len(time.DateOnly)] == ' ' {
		text = strings.Replace(text, " ", "T", 1)
	}
	t, err := time.Parse(time.RFC3339Nano, strings.Replace(text, " ", "+", 1))
	if err != nil || t.IsZero() {
		return "", badinput.Errorf("option %q in the repository's URL takes a time with its zone, such as 2030-01-31T18:00:00Z", asOfOption)
	}
	return t.UTC().Format(time.RFC3339Nano), nil
}

// AsOf returns the time as of which a versioned bucket is read, or zero for the present.
func (l Location) AsOf() time.Time {
	t, _ := time.Parse(time.RFC3339Nano, l.asOf)
	return t
}

// s3Past is a versioned bucket as it was at one time.
type s3Past struct {
	*s3Store

	asOf time.Time
	// versions maps the IDs that were listed to their versions at that time.
	versions sync.Map
}

var errPastIsReadOnly = fmt.Errorf("%w: the past can only be read", ErrRefused)

func (s *s3Past) List(ctx context.Context, prefix string) ([]Blob, error) {
	type version struct {
		Blob

		id      string
		deleted bool
	}
	current := map[string]version{}
	if err := s.list(ctx, minio.ListObjectsOptions{Prefix: s.prefix + prefix, WithVersions: true}, func(object minio.ObjectInfo) bool {
		// Of versions with the same time, the newest is listed first.
		if known, found := current[object.Key]; !object.LastModified.After(s.asOf) && (!found || object.LastModified.After(known.Modified)) {
			current[object.Key] = version{Blob{object.Key, object.Size, object.LastModified}, object.VersionID, object.IsDeleteMarker}
		}
		return true
	}); err != nil {
		return nil, err
	}
	var blobs []Blob
	for key, v := range current {
		if !v.deleted {
			s.versions.Store(strings.TrimPrefix(key, s.prefix), v.id)
			blobs = appendBlob(blobs, s.prefix, v.Blob)
		}
	}
	return blobs, nil
}

func (s *s3Past) Get(ctx context.Context, id string, offset, length int64, buf []byte) ([]byte, error) {
	if _, listed := s.versions.Load(id); !listed {
		if _, err := s.List(ctx, id); err != nil {
			return nil, err
		}
	}
	version, existed := s.versions.Load(id)
	if !existed {
		return nil, ErrNotFound
	}
	return s.getVersion(ctx, id, version.(string), offset, length, buf)
}

func (*s3Past) Put(context.Context, string, Data, ...Recheck) error { return errPastIsReadOnly }

func (*s3Past) Delete(context.Context, string, ...Recheck) error { return errPastIsReadOnly }

func (*s3Past) Extend(context.Context, string, Retention) error { return errPastIsReadOnly }
