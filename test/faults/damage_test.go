package faults

import (
	"bytes"
	"context"
	"io"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/minio/minio-go/v7"
	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/internal/engine"
	"cofferdam.dev/cofferdam/internal/repository"
)

// damage harms one of the keys given, in the bucket itself, and returns it.
type damage func(w *world, keys []string) string

func flipABit(w *world, keys []string) string {
	ctx, bucket, key := w.t.Context(), servers.bucket, pick(w, keys...)
	object, err := bucket.Client.GetObject(ctx, bucket.Name, key, minio.GetObjectOptions{})
	require.NoError(w.t, err)
	data, err := io.ReadAll(object)
	require.NoError(w.t, err)
	flipBit(data, w.random)
	_, err = bucket.Client.PutObject(ctx, bucket.Name, key, bytes.NewReader(data), int64(len(data)), minio.PutObjectOptions{})
	require.NoError(w.t, err)
	tally.add("bits flipped in the bucket", 1)
	return key
}

func removeAPack(w *world, keys []string) string {
	packs := slices.DeleteFunc(keys, func(key string) bool { return !strings.ContainsAny(path.Base(key)[:1], "pq") })
	if len(packs) == 0 {
		return "nothing"
	}
	key := pick(w, packs...)
	require.NoError(w.t, servers.bucket.Client.RemoveObject(w.t.Context(), servers.bucket.Name, key, minio.RemoveObjectOptions{}))
	tally.add("packs removed", 1)
	return key
}

func (w *world) keys() (keys []string) {
	bucket := servers.bucket
	for object := range bucket.Client.ListObjectsIter(w.t.Context(), bucket.Name, minio.ListObjectsOptions{Prefix: w.prefix() + "/"}) {
		require.NoError(w.t, object.Err)
		keys = append(keys, object.Key)
	}
	return keys
}

// damageAndRecover requires that every backup restores exactly or is refused, that verify names those
// that are refused, and that the next backup is whole.
func (w *world) damageAndRecover(harm damage) {
	w.t.Log("damaged", harm(w, w.keys()))
	var affected []string
	require.NoError(w.t, w.newClient(conditions{}).run(w.prefix(), func(ctx context.Context, env engine.Env) error {
		result, err := env.Repo.Verify(ctx, repository.VerifyOptions{ReadDataPercent: 100})
		affected = affectedBackups(result)
		return err
	}))
	for _, a := range w.completed() {
		if err := w.newClient(conditions{}).restore(a); err != nil {
			require.Contains(w.t, affected, a.name, "its restore failed with %v", err)
			tally.add("damaged backups that were refused, and named by verify", 1)
		}
	}
	d := w.directories[0]
	next := w.again(&attempt{name: "next", directory: d.path, contents: d.files})
	require.NoError(w.t, w.newClient(conditions{}).backUp(next))
	require.NoError(w.t, w.newClient(conditions{}).restore(next))
}

// T1, for every blob in turn.
func TestAFlippedBitInEachBlob(t *testing.T) {
	t.Parallel()
	for blob, more := 0, true; more; blob += *stride {
		w := newWorld(t, *firstSeed)
		require.NoError(t, w.newClient(conditions{}).backUp(w.plan(w.directories[0])))
		require.NoError(t, w.newClient(conditions{}).backUp(w.plan(nil)))
		w.damageAndRecover(func(w *world, keys []string) string {
			more = blob+*stride < len(keys)
			return flipABit(w, keys[blob:blob+1])
		})
	}
}
