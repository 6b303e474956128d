package repository

import (
	"context"
	"encoding/json"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/test/testenv"
)

func bucketConfig(t *testing.T, b *testenv.Bucket, options string) Config {
	t.Helper()
	location, err := ParseLocation(b.URL() + options)
	require.NoError(t, err)
	return Config{Location: location, Password: testPassword, Credentials: Credentials{S3: S3Credentials{AccessKeyID: b.AccessKey, SecretAccessKey: b.SecretKey}}}
}

func objectsIn(ctx context.Context, t *testing.T, b *testenv.Bucket, withVersions bool) (objects []minio.ObjectInfo) {
	t.Helper()
	for object := range b.Client.ListObjectsIter(ctx, b.Name, minio.ListObjectsOptions{WithVersions: withVersions}) {
		require.NoError(t, object.Err)
		objects = append(objects, object)
	}
	return objects
}

func newLockedBucket(t *testing.T) *testenv.Bucket {
	t.Helper()
	b := testenv.NewLockedBucket(t)
	t.Cleanup(func() {
		ctx := context.Background()
		for _, v := range objectsIn(ctx, t, b, true) {
			require.NoError(t, b.Client.RemoveObject(ctx, b.Name, v.Key, minio.RemoveObjectOptions{VersionID: v.VersionID, GovernanceBypass: true}))
		}
		require.NoError(t, b.Client.RemoveBucket(ctx, b.Name))
	})
	return b
}

// requireLockedUntil returns the lock of each blob.
func requireLockedUntil(t *testing.T, b *testenv.Bucket, want minio.RetentionMode, least time.Time) map[string]time.Time {
	t.Helper()
	locks := map[string]time.Time{}
	for _, object := range objectsIn(t.Context(), t, b, false) {
		if strings.HasPrefix(object.Key, floorPrefix) || strings.HasPrefix(object.Key, gatePrefix) || strings.HasPrefix(object.Key, witnessPrefix) ||
			strings.HasPrefix(object.Key, turnsPrefix) || object.Key == clockBlob {
			continue
		}
		mode, until, err := b.Client.GetObjectRetention(t.Context(), b.Name, object.Key, "")
		require.NoError(t, err, object.Key)
		require.Equal(t, want, *mode)
		require.True(t, until.After(least), "%s is locked only until %s", object.Key, until)
		locks[object.Key] = *until
	}
	return locks
}

func TestALockedBucketSurvivesItsOwnersCredentials(t *testing.T) {
	t.Parallel()
	const period = 8 * day
	b, w, ctx := newLockedBucket(t), newWorld(t), t.Context()
	config := bucketConfig(t, b, "")
	config.Lock = ObjectLock{LockGovernance, period}
	require.NoError(t, Init(ctx, config))
	config.Lock = ObjectLock{}
	host := open(t, config)
	reopen := func(config Config) *Repository {
		r, err := host.Reopen(ctx, config)
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, r.Close(context.Background())) })
		return r
	}
	inPod := func(config Config) (sent Config) {
		config, err := config.ForPods(ctx)
		require.NoError(t, err)
		text, err := json.Marshal(config)
		require.NoError(t, err)
		require.NoError(t, json.Unmarshal(text, &sent))
		return sent
	}

	require.NoError(t, w.tryBackUp(reopen(inPod(config)), "first", noise(1, 2)))
	require.NoError(t, w.tryBackUp(host, "deleted", noise(3)))
	require.NoError(t, host.DeleteBackup(ctx, "deleted"))
	delete(w.completed, "deleted")
	_, err := host.Maintenance().Prune(ctx, PruneOptions{})
	require.NoError(t, err)
	requireLockedUntil(t, b, minio.Governance, time.Now().Add(period))

	// As in operator mode. Without its floor, every lock is extended.
	relayed := func(config Config) *Repository {
		near, far := net.Pipe()
		go func() { _ = ServeStore(ctx, bucketConfig(t, b, ""), near) }()
		config.Relay = far
		return reopen(config)
	}
	_, floors, err := host.locks.floor(ctx)
	require.NoError(t, err)
	require.NoError(t, host.blobs.deleteAll(ctx, floors))
	require.NoError(t, w.tryBackUp(relayed(config), "relayed", noise(1)))
	floor, _, err := host.locks.floor(ctx)
	require.NoError(t, err)
	require.True(t, floor.After(time.Now().Add(period)))
	locks := requireLockedUntil(t, b, minio.Governance, time.Now().Add(period))

	// A day later the margin still holds. After three it does not.
	later := config
	later.Clock = w.config.Clock
	w.pass(day)
	require.NoError(t, w.tryBackUp(reopen(later), "second", noise(1, 2)))
	require.Subset(t, requireLockedUntil(t, b, minio.Governance, later.now().Add(period)), locks)
	w.pass(2 * day)
	require.ErrorIs(t, w.tryBackUp(relayed(later), "skewed", noise(5)), ErrClockSkew)
	require.NoError(t, w.tryBackUp(reopen(later), "third", noise(1, 4)))
	requireLockedUntil(t, b, minio.Governance, later.now().Add(period))

	var before time.Time
	for _, v := range objectsIn(ctx, t, b, true) {
		before = maxTime(before, v.LastModified)
	}
	require.Eventually(t, func() bool { return time.Since(before) > time.Second }, time.Minute, 10*time.Millisecond)
	for i, object := range objectsIn(ctx, t, b, false) {
		if i%2 == 0 {
			require.NoError(t, b.Client.RemoveObject(ctx, b.Name, object.Key, minio.RemoveObjectOptions{}))
		} else {
			_, err := b.Client.PutObject(ctx, b.Name, object.Key, strings.NewReader("pay"), 3, minio.PutObjectOptions{})
			require.NoError(t, err)
		}
	}
	refused := 0
	for _, v := range objectsIn(ctx, t, b, true) {
		if !v.LastModified.After(before) && !v.IsDeleteMarker && b.Client.RemoveObject(ctx, b.Name, v.Key, minio.RemoveObjectOptions{VersionID: v.VersionID}) != nil {
			refused++
		}
	}
	require.Greater(t, refused, len(locks))
	_, err = Open(ctx, config)
	require.Error(t, err)

	past := reopen(inPod(bucketConfig(t, b, "&as-of="+before.Format(time.RFC3339Nano))))
	requireRestores(t, past, w.completed)
	require.ErrorIs(t, w.tryBackUp(past, "no", noise(5)), ErrReadOnly)
	result, err := past.Maintenance().Verify(ctx, VerifyOptions{ReadDataPercent: 100})
	require.NoError(t, err)
	require.Empty(t, result.Problems)

	rescued := directoryConfig(t, t.TempDir())
	_, err = past.Maintenance().CopyTo(ctx, rescued, CopyOptions{})
	require.NoError(t, err)
	r := reopen(rescued)
	require.NoError(t, w.tryBackUp(r, "after", noise(1, 5)))
	requireRestores(t, r, w.completed)
}

func TestPruneUnderLockHidesPacksAndDestroysNone(t *testing.T) {
	t.Parallel()
	b, w, ctx := newLockedBucket(t), twoBackups(t), t.Context()
	target := bucketConfig(t, b, "")
	target.Lock = ObjectLock{LockGovernance, 30 * day}
	_, err := w.client().Maintenance().CopyTo(ctx, target, CopyOptions{})
	require.NoError(t, err)
	requireLockedUntil(t, b, minio.Governance, time.Now().Add(30*day))
	both := bucketConfig(t, b, "&as-of="+time.Now().UTC().Format(time.RFC3339Nano))

	w.config = bucketConfig(t, b, "")
	w.config.Clock = func() time.Time { return time.Now().Add(time.Duration(w.ahead.Load())) }
	r := w.client()
	require.NoError(t, r.DeleteBackup(ctx, "hit"))
	var result PruneResult
	for range 2 {
		w.pass(day)
		result, err = r.Maintenance().Prune(ctx, PruneOptions{})
		require.NoError(t, err)
	}
	require.Greater(t, result.FreedBytes, int64(2*40<<10))
	require.Contains(t, result.Warnings[0], "lifecycle rule")
	requireRestores(t, r, map[string]files{"spared": noise(3)})
	requireRestores(t, open(t, both), w.completed)
}

func TestNobodyLiftsAComplianceLock(t *testing.T) {
	t.Parallel()
	// The bucket cannot be emptied, and goes with the lab.
	b, w, ctx := testenv.NewLockedBucket(t), twoBackups(t), t.Context()
	config := bucketConfig(t, b, "")
	config.Lock, config.Clock = ObjectLock{LockCompliance, day}, w.config.Clock
	_, err := w.client().Maintenance().CopyTo(ctx, config, CopyOptions{})
	require.NoError(t, err)
	w.pass(day)
	require.NoError(t, w.tryBackUp(open(t, config), "extending", noise(1, 4)))
	locks := requireLockedUntil(t, b, minio.Compliance, config.now().Add(day))

	past := bucketConfig(t, b, "&as-of="+time.Now().UTC().Format(time.RFC3339Nano))
	for _, v := range objectsIn(ctx, t, b, true) {
		if _, locked := locks[v.Key]; locked {
			require.Error(t, b.Client.RemoveObject(ctx, b.Name, v.Key, minio.RemoveObjectOptions{VersionID: v.VersionID, GovernanceBypass: true}), v.Key)
			require.NoError(t, b.Client.RemoveObject(ctx, b.Name, v.Key, minio.RemoveObjectOptions{}))
		}
	}
	requireRestores(t, open(t, past), w.completed)
}

func TestALockNeedsABucketThatHasThem(t *testing.T) {
	t.Parallel()
	plain := bucketConfig(t, testenv.NewBucket(t), "")
	for want, c := range map[string]struct {
		config Config
		lock   ObjectLock
	}{
		"with object lock enabled": {plain, ObjectLock{LockCompliance, day}},
		"needs an S3 bucket":       {directoryConfig(t, t.TempDir()), ObjectLock{LockCompliance, day}},
		"both a mode":              {plain, ObjectLock{Period: day}},
		"between a day":            {plain, ObjectLock{LockGovernance, time.Hour}},
	} {
		c.config.Lock = c.lock
		err := Init(t.Context(), c.config)
		require.ErrorContains(t, err, want)
		require.True(t, badinput.Is(err), want)
	}
}

func TestAsOfReadsAsPeopleWriteIt(t *testing.T) {
	t.Parallel()
	for _, text := range []string{"2030-01-31T17:00:00Z", "2030-01-31T18:00:00+01:00", "2030-01-31 18:00:00%2B01:00", "2030-01-31t17:00:00z"} {
		l, err := ParseLocation("s3://vault/prod?as-of=" + text)
		require.NoError(t, err)
		require.Equal(t, "s3://vault/prod?as-of=2030-01-31T17:00:00Z", l.String())
	}
	for _, text := range []string{"s3://vault?as-of=2030-01-31", "s3://vault?as-of=2030-01-31T17:00:00", "s3://vault?as-of=", "gs://vault?as-of=2030-01-31T17:00:00Z"} {
		_, err := ParseLocation(text)
		require.True(t, badinput.Is(err), text)
	}
}
