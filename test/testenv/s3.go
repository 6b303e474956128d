package testenv

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/stretchr/testify/require"
)

// S3Server is a running MinIO.
type S3Server struct {
	Endpoint    string // a URL for this machine
	PodEndpoint string // a URL for pods; never dial it from this machine
	Region      string
	AccessKey   string
	SecretKey   string
	Client      *minio.Client
}

// Bucket is one bucket of an S3Server.
type Bucket struct {
	S3Server
	Name string
}

// NewBucket makes an empty bucket in the lab's MinIO and deletes it when the test ends.
func NewBucket(t testing.TB) *Bucket {
	t.Helper()
	Need(t, S3)
	server := S3Server{
		Endpoint: setting(t, "LAB_S3_ENDPOINT"), PodEndpoint: setting(t, "LAB_S3_POD_ENDPOINT"),
		AccessKey: setting(t, "LAB_S3_ACCESS_KEY"), SecretKey: setting(t, "LAB_S3_SECRET_KEY"),
	}
	require.NoError(t, server.connect())
	bucket, err := server.MakeBucket(t.Context())
	require.NoError(t, err)
	cleanup(t, func(ctx context.Context) error {
		err := server.Client.RemoveBucketWithOptions(ctx, bucket.Name, minio.RemoveBucketOptions{ForceDelete: true})
		if minio.ToErrorResponse(err).Code == minio.NoSuchBucket {
			return nil
		}
		return err
	})
	return bucket
}

// NewLockedBucket makes an empty bucket with object lock in the lab's MinIO. It may not be possible to empty, so it goes with the lab.
func NewLockedBucket(t testing.TB) *Bucket {
	t.Helper()
	b := &Bucket{S3Server: NewBucket(t).S3Server, Name: Name("locked")}
	require.NoError(t, b.makeLocked(t.Context()))
	return b
}

// StartS3 starts a MinIO of one's own on loopback, which pods cannot reach. It dies with this process.
func StartS3() (server S3Server, stop func() error, err error) {
	server = S3Server{AccessKey: Name("access"), SecretKey: Name("secret")}
	s, err := launch(func(s *servers) error {
		ports, err := freePorts(1)
		if err != nil {
			return err
		}
		server.Endpoint = loopbackURL(ports[0])
		env := []string{
			"MINIO_UPDATE=off", "MINIO_BROWSER=off", "MINIO_CALLHOME_ENABLE=off",
			"_MINIO_SCANNER=off", "MINIO_API_ODIRECT=off", "GOGC=400", // Processor time is scarcer than memory.
			"MINIO_ROOT_USER=" + server.AccessKey, "MINIO_ROOT_PASSWORD=" + server.SecretKey,
		}
		if err := errors.Join(server.connect(), s.start("minio", env, "server", "--quiet", "--address=127.0.0.1:"+ports[0], "data")); err != nil {
			return err
		}
		return s.await(answers(server.Endpoint+"/minio/health/cluster", http.StatusOK))
	})
	if err != nil {
		return S3Server{}, nil, fmt.Errorf("start MinIO: %w", err)
	}
	return server, s.stop, nil
}

func (s *S3Server) connect() (err error) {
	s.Region = "us-east-1"
	s.Client, err = minio.New(strings.TrimPrefix(s.Endpoint, "http://"), &minio.Options{
		Creds: credentials.NewStaticV4(s.AccessKey, s.SecretKey, ""), Region: s.Region,
	})
	return err
}

// MakeBucket makes an empty bucket with a unique name.
func (s *S3Server) MakeBucket(ctx context.Context) (*Bucket, error) {
	bucket := &Bucket{S3Server: *s, Name: Name("test")}
	if err := s.Client.MakeBucket(ctx, bucket.Name, minio.MakeBucketOptions{}); err != nil {
		return nil, fmt.Errorf("make a bucket at %s: %w", s.Endpoint, err)
	}
	return bucket, nil
}

// Env returns the credentials as AWS_* variables, in the form of exec.Cmd.Env.
func (s *S3Server) Env() []string {
	return []string{
		"AWS_ACCESS_KEY_ID=" + s.AccessKey, "AWS_SECRET_ACCESS_KEY=" + s.SecretKey, "AWS_SESSION_TOKEN=",
		"AWS_REGION=" + s.Region, "AWS_EC2_METADATA_DISABLED=true",
	}
}

// URL returns the bucket as a value for --repo.
func (b *Bucket) URL() string {
	return "s3://" + b.Name + "?" + url.Values{"endpoint": {b.Endpoint}, "region": {b.Region}}.Encode()
}

// Sizes returns the size of every object, by key.
func (b *Bucket) Sizes(ctx context.Context) (map[string]int64, error) {
	sizes := map[string]int64{}
	for object := range b.Client.ListObjectsIter(ctx, b.Name, minio.ListObjectsOptions{Recursive: true}) {
		if object.Err != nil {
			return nil, object.Err
		}
		sizes[object.Key] = object.Size
	}
	return sizes, nil
}
