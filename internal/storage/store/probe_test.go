package store_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/internal/storage/repository"
	"cofferdam.dev/cofferdam/internal/storage/repository/repositorytest"
	"cofferdam.dev/cofferdam/internal/storage/store"
	"cofferdam.dev/cofferdam/test/testenv"
)

type interceptor = func(w http.ResponseWriter, r *http.Request, server http.Handler)

func frontOf(t *testing.T, b *testenv.Bucket, intercept interceptor) *front {
	t.Helper()
	f := s3Bucket(b).behind(t, (*httptest.Server).Start)
	f.intercept.Store(&intercept)
	return f
}

// where has fault answer the requests that match, and the server all others.
func where(matches func(*http.Request) bool, fault interceptor) interceptor {
	return func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if matches(r) {
			fault(w, r, server)
		} else {
			server.ServeHTTP(w, r)
		}
	}
}

func answer(status int, body string) interceptor {
	return func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
		_, _ = io.Copy(io.Discard, r.Body)
		w.Header().Set("Last-Modified", time.Now().UTC().Format(http.TimeFormat))
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}
}

func s3Error(status int, code string) interceptor {
	return answer(status, fmt.Sprintf("<Error><Code>%s</Code><Message>no</Message></Error>", code))
}

func hasQuery(method, key string) func(*http.Request) bool {
	return func(r *http.Request) bool { return r.Method == method && r.URL.Query().Has(key) }
}

func versionsIn(t *testing.T, b *testenv.Bucket) (keys []string) {
	t.Helper()
	for v := range b.Client.ListObjectsIter(t.Context(), b.Name, minio.ListObjectsOptions{WithVersions: true, Recursive: true}) {
		require.NoError(t, v.Err)
		keys = append(keys, v.Key)
	}
	return keys
}

func TestAnUnfitStoreIsRefusedByName(t *testing.T) {
	t.Parallel()
	ranged := func(r *http.Request) bool { return r.Header.Get("Range") != "" }
	whole := func(r *http.Request) bool {
		return r.Method == http.MethodGet && strings.Contains(r.URL.Path, "cofferdam_t_")
	}
	var deletions atomic.Int32
	source := repositorytest.New(t)
	for want, fault := range map[string]interceptor{
		"is not read back":            where(whole, answer(http.StatusOK, "other")),
		"ignores requests for ranges": where(ranged, answer(http.StatusOK, strings.Repeat("all", 20))),
		"wrong bytes for a range":     where(ranged, answer(http.StatusPartialContent, strings.Repeat("x", 20))),
		"a listing lacks":             where(hasQuery(http.MethodGet, "list-type"), answer(http.StatusOK, "<ListBucketResult/>")),
		"deleted can still be read": where(func(r *http.Request) bool { return r.Method == http.MethodDelete && deletions.Add(1)%2 == 1 },
			answer(http.StatusNoContent, "")),
	} {
		b := testenv.NewBucket(t)
		config := frontOf(t, b, fault).config(t, "")
		_, copyErr := source.Maintenance().CopyTo(t.Context(), config, repository.CopyOptions{})
		for _, err := range []error{copyErr, repository.Init(t.Context(), config)} {
			require.ErrorIs(t, err, store.ErrUnfit, want)
			require.ErrorContains(t, err, want)
		}
		require.Empty(t, versionsIn(t, b), want)
	}
}

func TestLocksThatDoNotHoldAreRefused(t *testing.T) {
	t.Parallel()
	faults := map[string]interceptor{
		"does not keep the lock": where(hasQuery(http.MethodPut, "retention"), answer(http.StatusOK, "")),
		"lets a locked version be deleted": where(func(r *http.Request) bool { return r.Header.Get("X-Amz-Bypass-Governance-Retention") != "" },
			answer(http.StatusNoContent, "")),
	}
	done := make(chan func(), len(faults)) // Each outwaits its lock, so they run side by side.
	for want, fault := range faults {
		b := testenv.NewLockedBucket(t)
		config := frontOf(t, b, fault).config(t, "")
		config.Lock = repository.ObjectLock{Mode: repository.LockCompliance, Period: 24 * time.Hour}
		go func() {
			err := repository.Init(t.Context(), config)
			done <- func() {
				require.ErrorContains(t, err, want)
				require.Empty(t, versionsIn(t, b), want)
			}
		}()
	}
	for range faults {
		(<-done)()
	}
}

func TestAFailureAtAnyWriteLeavesNothing(t *testing.T) {
	t.Parallel()
	source, b := repositorytest.New(t), testenv.NewBucket(t)
	var left atomic.Int32
	f := frontOf(t, b, where(func(r *http.Request) bool { return r.Method == http.MethodPut && left.Add(-1) == 0 }, s3Error(http.StatusForbidden, "AccessDenied")))
	for _, id := range []string{"kopia.blobcfg", "kopia.repository", "cofferdam_g_new", "cofferdam_f_key"} {
		refusing := frontOf(t, b, where(func(r *http.Request) bool { return r.Method == http.MethodPut && strings.HasSuffix(r.URL.Path, id) },
			s3Error(http.StatusForbidden, "AccessDenied")))
		_, err := source.Maintenance().CopyTo(t.Context(), refusing.config(t, ""), repository.CopyOptions{})
		require.ErrorIs(t, err, store.ErrRefused, id)
		require.Empty(t, versionsIn(t, b), id)
	}
	for n := int32(1); ; n++ {
		left.Store(n)
		err := repository.Init(t.Context(), f.config(t, ""))
		if err == nil {
			require.Greater(t, n, int32(8))
			return
		}
		require.ErrorIs(t, err, store.ErrRefused)
		require.Empty(t, versionsIn(t, b), n)
	}
}

func TestTheProbeOfAKilledProcessIsInNobodysWay(t *testing.T) {
	t.Parallel()
	for _, config := range []repository.Config{configAt(t, t.TempDir()), buckets["s3"](t).config(t, "a")} {
		require.NoError(t, openStore(t, config).Put(t.Context(), "cofferdam_t_abcdefgh", store.Bytes("left")))
		require.NoError(t, repository.Init(t.Context(), config))
	}
}

func TestS3ThrottlingWithStatus400(t *testing.T) {
	t.Parallel()
	codes := []string{"KMS.ThrottlingException", "", "RequestLimitExceeded", "", "SlowDown", ""}
	var requests, withMD5 atomic.Int32
	s := openStore(t, frontOf(t, testenv.NewBucket(t), func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if r.Header.Get("Content-Md5") != "" {
			withMD5.Add(1)
		}
		if code := codes[int(requests.Add(1)-1)%len(codes)]; code != "" {
			s3Error(http.StatusBadRequest, code)(w, r, server)
		} else {
			server.ServeHTTP(w, r)
		}
	}).config(t, ""))
	require.NoError(t, store.Prove(t.Context(), s, store.Retention{}))
	require.Zero(t, withMD5.Load(), "throttling was taken for a refusal of the checksum")
}

// The lab's MinIO has no KMS, so the front answers, as a bucket whose policy demands the header would.
func TestS3ServerSideEncryption(t *testing.T) {
	t.Parallel()
	const key = "arn:aws:kms:eu-west-1:111122223333:alias/backups"
	var seen atomic.Pointer[http.Header]
	f := frontOf(t, testenv.NewBucket(t), func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if seen.Store(&r.Header); r.Header.Get("X-Amz-Server-Side-Encryption") == "" {
			s3Error(http.StatusForbidden, "AccessDenied")(w, r, server)
		}
	})
	put := func(options string) error {
		f.options = "&region=r" + options
		return openStore(t, f.config(t, "")).Put(t.Context(), "blob", store.Bytes("data"))
	}
	require.ErrorContains(t, put(""), "add sse or kms-key-id")
	for options, want := range map[string][2]string{
		"&sse=AES256": {"AES256"}, "&sse=aws:kms": {"aws:kms"}, "&kms-key-id=" + key: {"aws:kms", key}, "&sse=aws:kms:dsse&kms-key-id=k": {"aws:kms:dsse", "k"},
	} {
		require.NoError(t, put(options))
		header := seen.Load()
		require.Equal(t, want, [2]string{header.Get("X-Amz-Server-Side-Encryption"), header.Get("X-Amz-Server-Side-Encryption-Aws-Kms-Key-Id")})
		require.Contains(t, header.Get("Authorization"), "x-amz-server-side-encryption")
	}
}

func TestAPolicyAgainstShortLocksRefusesOnlyTheFirstProbe(t *testing.T) {
	t.Parallel()
	short := func(r *http.Request) bool {
		until, err := time.Parse(time.RFC3339, r.Header.Get("X-Amz-Object-Lock-Retain-Until-Date"))
		return err == nil && time.Until(until) < time.Hour
	}
	config := frontOf(t, testenv.NewLockedBucket(t), where(short, s3Error(http.StatusForbidden, "AccessDenied"))).config(t, "")
	config.Lock = repository.ObjectLock{Mode: repository.LockGovernance, Period: 24 * time.Hour}
	require.NoError(t, repository.Init(t.Context(), config))
}
