package faults

import (
	"bytes"
	"io"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/minio/minio-go/v7"
	"github.com/stretchr/testify/require"
)

// damage harms one of the keys given, in the bucket itself, and returns it.
type damage func(w *world, keys []string) string

func flipABit(w *world, keys []string) string {
	ctx, bucket, key := w.t.Context(), w.bucket, pick(w, keys...)
	object, err := bucket.Client.GetObject(ctx, bucket.Name, key, minio.GetObjectOptions{})
	require.NoError(w.t, err)
	data, err := io.ReadAll(object)
	require.NoError(w.t, err)
	flipBit(data, w.random)
	_, err = bucket.Client.PutObject(ctx, bucket.Name, key, bytes.NewReader(data), int64(len(data)), minio.PutObjectOptions{DisableContentSha256: true})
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
	require.NoError(w.t, w.bucket.Client.RemoveObject(w.t.Context(), w.bucket.Name, key, minio.RemoveObjectOptions{}))
	tally.add("packs removed", 1)
	return key
}

func (w *world) keys() (keys []string) {
	bucket := w.bucket
	for object := range bucket.Client.ListObjectsIter(w.t.Context(), bucket.Name, minio.ListObjectsOptions{Prefix: w.prefix() + "/"}) {
		require.NoError(w.t, object.Err)
		keys = append(keys, object.Key)
	}
	return keys
}

// damageAndRecover requires that every backup restores exactly or is refused, both before and after a verify, that
// verify names those that it leaves damaged, that none that was deleted comes back, and that the next backup is whole.
func (w *world) damageAndRecover(harm damage) {
	w.t.Log("damaged", harm(w, w.keys()))
	for _, a := range w.completed() {
		if w.newClient(conditions{}).restore(a) != nil {
			tally.add("damaged backups that were refused before a verify", 1)
		}
	}
	result, err := w.newClient(conditions{}).verify()
	require.NoError(w.t, err)
	for _, a := range w.attempts {
		require.False(w.t, a.promise == deleted && w.lists(a.uid), "%s was deleted, and is listed again", a.name)
		if a.promise != completed {
			continue
		}
		require.True(w.t, w.lists(a.uid), "%s is not listed", a.name)
		if err := w.newClient(conditions{}).restore(a); err != nil {
			require.Contains(w.t, affectedBackups(result), a.name, "its restore failed with %v", err)
			tally.add("damaged backups that were refused, and named by verify", 1)
		}
	}
	d := w.directories[0]
	next := w.again(&attempt{name: "next", directory: d.path, contents: d.files})
	require.NoError(w.t, w.newClient(conditions{}).backUp(next))
	require.NoError(w.t, w.newClient(conditions{}).restore(next))
}

func TestAFlippedBitInEachBlob(t *testing.T) {
	t.Parallel()
	for blob, more := 0, true; more; blob += *stride {
		w := newSweptWorld(t)
		require.NoError(t, w.newClient(conditions{}).backUp(w.plan(w.directories[0])))
		require.NoError(t, w.newClient(conditions{}).backUp(w.plan(nil)))
		w.damageAndRecover(func(w *world, keys []string) string {
			more = blob+*stride < len(keys)
			return flipABit(w, keys[blob:blob+1])
		})
	}
}

// Each server has its own word for a wrong checksum.
func TestAnUploadThatIsDamagedOnTheWayIsSentAgain(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"minio", "garage"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorldIn(t, startStore(t, name)(t), *firstSeed)
			// Reads are spared, as at this rate one may well be damaged too often to be trusted. The schedules damage them less often.
			for flipped := 0; flipped < 12; {
				c := w.newClient(conditions{store: trouble{faults: []fault{flippedBit}, rate: 0.25, uploadsOnly: true}})
				require.NoError(t, c.backUp(w.plan(w.directories[0])))
				flipped += c.store.count(flippedBit)
			}
			w.requirePromisesKept()
		})
	}
}
