package store

import (
	"cmp"
	"context"
	"crypto/md5" //nolint:gosec // S3's older check against damage in transit.
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
)

type s3Store struct {
	client         *minio.Client
	transport      *http.Transport
	bucket, prefix string
	// wantsMD5 is set once the server has turned down CRC32C, which costs a twentieth as much.
	wantsMD5 atomic.Bool
}

func openS3(ctx context.Context, l Location, given S3Credentials, transport *http.Transport) (Root, error) {
	l, provider, err := resolveS3(ctx, l, given)
	if err != nil {
		return nil, err
	}
	endpoint, err := url.Parse(cmp.Or(l.endpoint, "https://s3.amazonaws.com"))
	if err != nil {
		return nil, err
	}
	client, err := minio.New(endpoint.Host, &minio.Options{
		Creds: credentials.New(provider), Secure: endpoint.Scheme == "https", Region: l.region, Transport: transport, MaxRetries: 1,
	})
	if err != nil {
		return nil, err
	}
	s := &s3Store{client: client, transport: transport, bucket: l.bucket, prefix: l.prefix}
	if asOf := l.AsOf(); !asOf.IsZero() {
		return &s3Past{s3Store: s, asOf: asOf}, nil
	}
	return s, nil
}

func (s *s3Store) Get(ctx context.Context, id string, offset, length int64, buf []byte) ([]byte, error) {
	return s.getVersion(ctx, id, "", offset, length, buf)
}

func (s *s3Store) getVersion(ctx context.Context, id, version string, offset, length int64, buf []byte) ([]byte, error) {
	options := minio.GetObjectOptions{VersionID: version}
	if length != Whole {
		options.Set("Range", byteRange(offset, length))
	}
	body, info, _, err := minio.Core{Client: s.client}.GetObject(ctx, s.bucket, s.prefix+id, options)
	if err != nil {
		return pastEnd(s.explain(err))
	}
	return readResponse(body, info.Size, length, buf)
}

func (s *s3Store) Put(ctx context.Context, id string, data Data, _ ...Recheck) error {
	if !s.wantsMD5.Load() {
		sum, err := checksum(newCRC32C(), data)
		if err != nil {
			return err
		}
		if err = s.put(ctx, id, data, "", map[string]string{"X-Amz-Checksum-Crc32c": sum}); !rejectsChecksum(err) {
			return s.explain(err)
		}
	}
	sum, err := checksum(md5.New(), data) //nolint:gosec // See the import.
	if err == nil {
		err = s.put(ctx, id, data, sum, nil)
	}
	if err == nil {
		s.wantsMD5.Store(true)
	}
	return s.explain(err)
}

func rejectsChecksum(err error) bool {
	response := minio.ToErrorResponse(err)
	return response.StatusCode == http.StatusNotImplemented ||
		response.StatusCode == http.StatusBadRequest && !transientS3Codes[response.Code]
}

func (s *s3Store) put(ctx context.Context, id string, data Data, md5Sum string, headers map[string]string) error {
	body := lend(data)
	defer body.takeBack()
	lock := RetentionOf(data)
	// Signing the payload would hash it once more, and every chunk is authenticated anyway.
	_, err := minio.Core{Client: s.client}.PutObject(ctx, s.bucket, s.prefix+id, body, int64(data.Length()), md5Sum, "",
		minio.PutObjectOptions{DisableContentSha256: true, UserMetadata: headers, Mode: minio.RetentionMode(lock.Mode), RetainUntilDate: lock.Until})
	return err
}

func (s *s3Store) List(ctx context.Context, prefix string) ([]Blob, error) {
	var blobs []Blob
	for object := range s.client.ListObjectsIter(ctx, s.bucket, minio.ListObjectsOptions{Prefix: s.prefix + prefix}) {
		if object.Err != nil {
			return nil, s.explain(object.Err)
		}
		blobs = appendBlob(blobs, s.prefix, Blob{object.Key, object.Size, object.LastModified})
	}
	// The iterator ends quietly when its context does.
	return blobs, ctx.Err()
}

// appendBlob takes an object named by its full key. What is in folders below the prefix is not ours.
func appendBlob(blobs []Blob, prefix string, object Blob) []Blob {
	if object.ID = strings.TrimPrefix(object.ID, prefix); object.ID == "" || strings.Contains(object.ID, "/") {
		return blobs
	}
	return append(blobs, object)
}

func (s *s3Store) Occupant(ctx context.Context) (string, error) {
	for object := range s.client.ListObjectsIter(ctx, s.bucket, minio.ListObjectsOptions{Prefix: s.prefix, MaxKeys: 2}) {
		if name := strings.TrimPrefix(object.Key, s.prefix); name != "" || object.Err != nil {
			return name, s.explain(object.Err)
		}
	}
	return "", ctx.Err()
}

func (s *s3Store) Delete(ctx context.Context, id string, _ ...Recheck) error {
	return unlessMissing(s.explain(s.client.RemoveObject(ctx, s.bucket, s.prefix+id, minio.RemoveObjectOptions{})))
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

// transientS3Codes come with status 400, and yet are worth another try.
var transientS3Codes = map[string]bool{
	"RequestTimeout": true, "IncompleteBody": true, "BadDigest": true, "XAmzContentChecksumMismatch": true,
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
	case transientS3Codes[response.Code], response.StatusCode == 0:
		return errors.New(detail)
	default:
		return statusError(response.StatusCode, detail)
	}
}
