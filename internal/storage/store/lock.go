package store

import (
	"context"
	"encoding/xml"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
)

// Retention is an S3 object lock. The zero value is none.
type Retention struct {
	// Mode is GOVERNANCE or COMPLIANCE.
	Mode  string    `json:"mode"`
	Until time.Time `json:"until"`
	// Required makes Put fail on a server that would store the blob and ignore its lock.
	Required bool `json:"required,omitempty"`
}

// Locked is Data that Put stores under a lock, if the store is a Locker.
type Locked struct {
	Data

	Retention Retention
}

// RetentionOf returns the lock that data asks for.
func RetentionOf(data Data) Retention {
	locked, _ := data.(Locked)
	return locked.Retention
}

// Locker is a Store that has object locks.
type Locker interface {
	// Extend makes a blob's lock last at least as long as r.
	Extend(ctx context.Context, id string, r Retention) error
}

// ErrNoLocks comes from a store or bucket that has no object locks.
var ErrNoLocks = errors.New("object lock needs an S3 bucket that was made with object lock enabled")

// Extend calls s's Extend, if it is a Locker.
func Extend(ctx context.Context, s Store, id string, r Retention) error {
	if locker, ok := s.(Locker); ok {
		return locker.Extend(ctx, id, r)
	}
	return Permanent(ErrNoLocks)
}

func (r *retrying) Extend(ctx context.Context, id string, retention Retention) error {
	_, err := retry(ctx, r, func(ctx context.Context) (struct{}, error) { return struct{}{}, Extend(ctx, r.Root, id, retention) })
	return err
}

func (p paced) Extend(ctx context.Context, id string, r Retention) error {
	return Extend(ctx, p.Store, id, r)
}

func (s *s3Store) Extend(ctx context.Context, id string, r Retention) error {
	if err := s.proveLocks(ctx, r, false); err != nil {
		return err
	}
	err := s.putRetention(ctx, id, r)
	switch minio.ToErrorResponse(err).StatusCode {
	case http.StatusMethodNotAllowed: // The newest version is a delete marker.
		return ErrNotFound
	case http.StatusBadRequest, http.StatusForbidden: // A lock cannot be shortened.
		if has, getErr := s.retention(ctx, id); getErr == nil && !has.Until.Before(r.Until) {
			return nil
		}
	}
	return s.explain(err)
}

func (s *s3Store) putRetention(ctx context.Context, id string, r Retention) error {
	return s.do(ctx, func(client *minio.Client) error {
		return client.PutObjectRetention(ctx, s.bucket, s.prefix+id,
			minio.PutObjectRetentionOptions{Mode: new(minio.RetentionMode(r.Mode)), RetainUntilDate: &r.Until})
	})
}

// retention returns none if the answer is not that of a store with locks.
func (s *s3Store) retention(ctx context.Context, id string) (r Retention, err error) {
	err = s.do(ctx, func(client *minio.Client) error {
		mode, until, err := client.GetObjectRetention(ctx, s.bucket, s.prefix+id, "")
		if mode != nil && until != nil {
			r = Retention{Mode: string(*mode), Until: *until}
		}
		if notXML := errors.Is(err, io.EOF) && !errors.As(err, new(*url.Error)); !notXML && !errors.As(err, new(xml.UnmarshalError)) {
			return err
		}
		// Versity's gateway gives the answer another name, but has the lock in an object's headers as well.
		info, err := client.StatObject(ctx, s.bucket, s.prefix+id, minio.StatObjectOptions{})
		r.Mode = info.Metadata.Get("X-Amz-Object-Lock-Mode")
		r.Until, _ = time.Parse(time.RFC3339, info.Metadata.Get("X-Amz-Object-Lock-Retain-Until-Date"))
		return err
	})
	return r, err
}

// lacksLocks recognises a bucket without object lock, for which S3 has no error code.
func lacksLocks(response minio.ErrorResponse) bool {
	return response.Code == "InvalidRequest" && strings.Contains(strings.ReplaceAll(response.Message, " ", ""), "missingObjectLock")
}
