package store

import (
	"cmp"
	"context"
	"crypto/md5" //nolint:gosec // S3's older check against damage in transit.
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"

	awsretry "github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/encrypt"
)

type s3Store struct {
	*s3Clients

	transport *http.Transport
	// encryption has the headers that ask for server-side encryption.
	encryption map[string]string
	// wantsMD5 is set once the server has turned down CRC32C, which costs a twentieth as much.
	wantsMD5 atomic.Bool
	// versioned is set once the server has given an upload a version.
	versioned atomic.Bool
	proof     lockProof
}

func openS3(ctx context.Context, l Location, a Access, transport *http.Transport) (Root, error) {
	l, provider, err := resolveS3(ctx, l, a)
	if err != nil {
		return nil, err
	}
	endpoint, err := url.Parse(cmp.Or(l.endpoint, "https://"+amazonGlobalHost))
	if err != nil {
		return nil, err
	}
	s := &s3Store{transport: transport, encryption: l.encryptionHeaders()}
	if s.s3Clients, err = newS3Clients(l, endpoint, provider, transport); err != nil {
		return nil, err
	}
	if asOf := l.AsOf(); !asOf.IsZero() {
		return &s3Past{s3Store: s, asOf: asOf}, nil
	}
	return s, nil
}

func (l Location) encryptionHeaders() map[string]string {
	switch {
	case l.kmsKeyID != "":
		return map[string]string{encrypt.SseGenericHeader: cmp.Or(l.sse, sseKMS), encrypt.SseKmsKeyID: l.kmsKeyID}
	case l.sse != "":
		return map[string]string{encrypt.SseGenericHeader: l.sse}
	}
	return nil
}

func (s *s3Store) Get(ctx context.Context, id string, offset, length int64, buf []byte) ([]byte, error) {
	return s.getVersion(ctx, id, "", offset, length, buf)
}

func (s *s3Store) getVersion(ctx context.Context, id, version string, offset, length int64, buf []byte) ([]byte, error) {
	options := minio.GetObjectOptions{VersionID: version}
	if length != Whole {
		options.Set("Range", byteRange(offset, length))
	}
	var body io.ReadCloser
	var info minio.ObjectInfo
	if err := s.do(ctx, func(client *minio.Client) (err error) {
		body, info, _, err = minio.Core{Client: client}.GetObject(ctx, s.bucket, s.prefix+id, options)
		return err
	}); err != nil {
		return pastEnd(s.explain(err))
	}
	return readResponse(body, info.Size, length, buf)
}

func (s *s3Store) Put(ctx context.Context, id string, data Data, _ ...Recheck) error {
	// Locks need versions. A server that has shown none may ignore them.
	if lock := RetentionOf(data); lock.Required && !s.versioned.Load() {
		if err := s.proveLocks(ctx, lock, false); err != nil {
			return err
		}
	}
	_, err := s.upload(ctx, id, data)
	if minio.ToErrorResponse(err).Code == minio.AccessDenied && s.encryption == nil {
		return fmt.Errorf("%w; if the bucket demands server-side encryption, add sse or kms-key-id to the repository's URL", s.explain(err))
	}
	return s.explain(err)
}

// upload returns the blob's version, if the bucket keeps any, and the client's own error.
func (s *s3Store) upload(ctx context.Context, id string, data Data) (version string, err error) {
	if !s.wantsMD5.Load() {
		sum, err := checksum(newCRC32C(), data)
		if err != nil {
			return "", err
		}
		if version, err = s.put(ctx, id, data, "", map[string]string{"X-Amz-Checksum-Crc32c": sum}); !rejectsChecksum(err) {
			return version, err
		}
	}
	sum, err := checksum(md5.New(), data) //nolint:gosec // See the import.
	if err == nil {
		version, err = s.put(ctx, id, data, sum, map[string]string{})
	}
	if err == nil {
		s.wantsMD5.Store(true)
	}
	return version, err
}

func rejectsChecksum(err error) bool {
	response := minio.ToErrorResponse(err)
	return response.StatusCode == http.StatusNotImplemented ||
		response.StatusCode == http.StatusBadRequest && (!isTransient(response) || response.Code == "InvalidDigest") // That has both meanings.
}

func (s *s3Store) put(ctx context.Context, id string, data Data, md5Sum string, headers map[string]string) (version string, err error) {
	maps.Copy(headers, s.encryption)
	lock := RetentionOf(data)
	err = s.do(ctx, func(client *minio.Client) error {
		body := lend(data)
		defer body.takeBack()
		// Signing the payload would hash it once more, and every chunk is authenticated anyway.
		info, err := minio.Core{Client: client}.PutObject(ctx, s.bucket, s.prefix+id, body, int64(data.Length()), md5Sum, "",
			minio.PutObjectOptions{DisableContentSha256: true, UserMetadata: headers, Mode: minio.RetentionMode(lock.Mode), RetainUntilDate: lock.Until})
		if info.VersionID != "" && info.VersionID != "null" {
			version = info.VersionID
			s.versioned.Store(true)
		}
		return err
	})
	return version, err
}

func (s *s3Store) List(ctx context.Context, prefix string) (blobs []Blob, err error) {
	if err := s.list(ctx, minio.ListObjectsOptions{Prefix: s.prefix + prefix}, func(object minio.ObjectInfo) bool {
		blobs = appendBlob(blobs, s.prefix, Blob{object.Key, object.Size, object.LastModified})
		return true
	}); err != nil {
		return nil, err
	}
	return blobs, nil
}

// list calls visit for each object, for as long as that returns true.
func (s *s3Store) list(ctx context.Context, options minio.ListObjectsOptions, visit func(minio.ObjectInfo) bool) error {
	err := s.do(ctx, func(client *minio.Client) error {
		for object := range client.ListObjectsIter(ctx, s.bucket, options) {
			if object.Err != nil {
				return object.Err
			}
			s.settled.CompareAndSwap(nil, client) // A failure on a later page must not start the listing again.
			if !visit(object) {
				break
			}
		}
		return ctx.Err() // The iterator ends quietly when its context does.
	})
	return s.explain(err)
}

// appendBlob takes an object named by its full key. What is in folders below the prefix is not ours.
func appendBlob(blobs []Blob, prefix string, object Blob) []Blob {
	if object.ID = strings.TrimPrefix(object.ID, prefix); object.ID == "" || strings.Contains(object.ID, "/") {
		return blobs
	}
	return append(blobs, object)
}

func (s *s3Store) Occupant(ctx context.Context) (occupant string, err error) {
	err = s.list(ctx, minio.ListObjectsOptions{Prefix: s.prefix, MaxKeys: occupantPage}, func(object minio.ObjectInfo) bool {
		if name := strings.TrimPrefix(object.Key, s.prefix); occupies(name) {
			occupant = name
		}
		return occupant == ""
	})
	return occupant, err
}

func (s *s3Store) Delete(ctx context.Context, id string, _ ...Recheck) error {
	return unlessMissing(s.explain(s.remove(ctx, id, minio.RemoveObjectOptions{})))
}

func (s *s3Store) remove(ctx context.Context, id string, options minio.RemoveObjectOptions) error {
	return s.do(ctx, func(client *minio.Client) error { return client.RemoveObject(ctx, s.bucket, s.prefix+id, options) })
}

func unlessMissing(err error) error {
	if errors.Is(err, ErrNotFound) {
		return nil
	}
	return err
}

func (s *s3Store) Close() error {
	s.transport.CloseIdleConnections()
	return nil
}

// transientS3Codes may come with status 400 or 403, and yet are worth another try.
var transientS3Codes = map[string]bool{
	"RequestTimeout": true, "IncompleteBody": true,
	// An upload was damaged on the way. Garage says InvalidDigest.
	"BadDigest": true, "InvalidDigest": true, "XAmzContentChecksumMismatch": true,
	"SlowDownRead": true, "SlowDownWrite": true, "TooManyRequests": true,
}

// isTransient includes all that AWS's SDKs take for throttling. S3 passes on that of KMS with a prefix.
func isTransient(response minio.ErrorResponse) bool {
	_, throttled := awsretry.DefaultThrottleErrorCodes[strings.TrimPrefix(response.Code, "KMS.")]
	return throttled || transientS3Codes[response.Code]
}

func (s *s3Store) explain(err error) error {
	response, answered := errors.AsType[minio.ErrorResponse](err)
	detail := brief(response.Code + ": " + response.Message)
	switch {
	case !answered:
		return networkError(err)
	case response.Code == minio.NoSuchKey, response.Code == minio.NoSuchVersion:
		return ErrNotFound
	case response.Code == minio.NoSuchBucket:
		return noBucket(s.bucket)
	case response.StatusCode == http.StatusRequestedRangeNotSatisfiable:
		return errPastEnd
	case strings.HasSuffix(response.Code, "QuotaExceeded"): // MinIO's has status 400, and Ceph's 403.
		return statusError(http.StatusInsufficientStorage, detail)
	case lacksLocks(response):
		return Permanent(ErrNoLocks)
	case response.Code == "ExpiredToken", response.Code == "InvalidToken":
		return statusError(http.StatusForbidden, detail)
	case response.Code == "AuthorizationHeaderMalformed", response.StatusCode == http.StatusMovedPermanently:
		return Permanent(fmt.Errorf("check the region in the repository's URL (%s)", detail))
	case isTransient(response), response.StatusCode == 0:
		return errors.New(detail)
	default:
		return statusError(response.StatusCode, detail)
	}
}
