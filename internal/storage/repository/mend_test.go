package repository

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/internal/storage/store"
)

func mendingFrom(t *testing.T, r *Repository, config Config) VerifyOptions {
	return VerifyOptions{ReadDataPercent: 100, MendFrom: func(ctx context.Context) (*Repository, error) {
		other, err := r.Maintenance().OpenRelative(ctx, config)
		if err == nil {
			t.Cleanup(func() { require.NoError(t, other.Close(context.Background())) })
		}
		return other, err
	}}
}

func (w *world) mendFrom(other *world) VerifyResult {
	w.t.Helper()
	return w.verify(mendingFrom(w.t, w.client(), other.config))
}

func (w *world) removeAll(letters ...string) {
	for _, letter := range letters {
		require.NoError(w.t, os.RemoveAll(filepath.Join(w.config.Location.String(), letter)))
	}
}

func copiedPair(t *testing.T) (original, copied *world) {
	original, copied = twoBackups(t), newCopy(t)
	copied.config.Password = "the copy's own"
	original.copyTo(copied, CopyOptions{})
	require.NotEqual(t, original.client().keys.format.GetMasterKey(), copied.client().keys.format.GetMasterKey())
	copied.completed = maps.Clone(original.completed)
	return original, copied
}

func TestDamageIsMendedFromACopyInEitherDirection(t *testing.T) {
	t.Parallel()
	for name, spoil := range map[string]func(*world){
		"a flipped bit": func(w *world) { w.flip("hit", "b") },
		"a directory, and what is below it": func(w *world) {
			w.flip("hit", "b")
			w.flip("hit", "")
		},
		"a short pack": func(w *world) {
			path, _ := w.place("hit", "b")
			require.NoError(w.t, os.Truncate(path, 1000))
		},
		"every pack of data":          func(w *world) { w.removeAll("p") },
		"every pack, and their index": func(w *world) { w.removeAll("p", "q", "x") },
		"both copies of a record": func(w *world) {
			rec, err := w.client().record(w.t.Context(), backupRecords, "hit")
			require.NoError(w.t, err)
			flipBit(w.t, fileOf(w.t, w.config, rec.blobs[0]), 30)
			w.removeAll("q", "x")
		},
	} {
		for _, direction := range []string{"original", "copy"} {
			t.Run(name+" in the "+direction, func(t *testing.T) {
				t.Parallel()
				w, other := copiedPair(t)
				if direction == "copy" {
					w, other = other, w
				}
				spoil(w)
				before := allBytes(t, other.config.Location.String())
				result := w.mendFrom(other)
				require.NoError(t, result.Err(), "%+v", result)
				require.NotEmpty(t, result.Mended)
				require.Contains(t, strings.Join(result.Repairs, "\n"), "from the copy")
				require.Equal(t, before, allBytes(t, other.config.Location.String()))
				w.requireSound()
				w.pruneDaily(2)
				w.requireSound()
			})
		}
	}
}

func TestMendingNamesWhatTheCopyCannotGive(t *testing.T) {
	t.Parallel()
	w, other := copiedPair(t)
	w.backUp("uncopied", noise(2, 5))
	w.flip("hit", "b")
	other.flip("hit", "b")
	w.flip("hit", "c")
	w.flip("uncopied", "f")

	away := w.verify(VerifyOptions{ReadDataPercent: 100, MendFrom: func(context.Context) (*Repository, error) { return nil, errors.New("it is away") }})
	require.ElementsMatch(t, []string{"hit/b", "hit/c", "uncopied/c", "uncopied/f"}, lostPaths(away))
	require.Contains(t, away.Warnings, "cannot mend from the copy: it is away")

	result := w.mendFrom(other)
	require.ErrorIs(t, result.Err(), ErrCorrupt)
	require.ElementsMatch(t, []string{"hit/b", "uncopied/f"}, lostPaths(result))
	require.Contains(t, strings.Join(result.Warnings, "\n"), "no sound form of what is still lost")

	_, err := w.client().Maintenance().OpenRelative(t.Context(), w.config)
	require.ErrorContains(t, err, "the repository itself")
	stranger := directoryConfig(t, t.TempDir())
	require.NoError(t, Init(t.Context(), stranger))
	_, err = w.client().Maintenance().OpenRelative(t.Context(), stranger)
	require.ErrorContains(t, err, "not a copy")
}

func TestADeletedBackupOfTheSameNameMendsNoRecord(t *testing.T) {
	t.Parallel()
	w, other := copiedPair(t)
	w.delete("hit")
	require.NoError(t, tryBackUp(t.Context(), w.client(), "hit", "another"))
	rec, err := w.client().record(t.Context(), backupRecords, "hit")
	require.NoError(t, err)
	flipBit(t, fileOf(t, w.config, rec.blobs[0]), 30)
	w.removeAll("q", "x")
	result := w.mendFrom(other)
	require.ErrorIs(t, result.Err(), ErrCorrupt)
	_, err = w.client().Backup(t.Context(), "hit")
	require.ErrorIs(t, err, ErrCorrupt)
}

func TestWhatMendingStoresIsReadBack(t *testing.T) {
	t.Parallel()
	w, other := copiedPair(t)
	w.flip("hit", "b")
	r, spy := w.clientOff(0)
	var written string
	spoiled := false
	spy.reset(func(request string) error {
		if id, isPack := strings.CutPrefix(request, "put p"); isPack && written == "" {
			written = "p" + strings.Fields(id)[0]
		} else if strings.HasPrefix(request, "put x") && written != "" && !spoiled {
			spoiled = true
			w.flipWhole(written)
		}
		return nil
	})
	result, err := r.Maintenance().Verify(t.Context(), mendingFrom(t, r, other.config))
	require.NoError(t, err)
	require.NoError(t, result.Err())
	require.Len(t, result.Mended, 2)
	w.requireSound()
}

// flipWhole flips a bit in the middle of a pack.
func (w *world) flipWhole(id string) {
	path := fileOf(w.t, w.config, id)
	info, err := os.Stat(path)
	require.NoError(w.t, err)
	flipBit(w.t, path, int(info.Size()/2))
}

func TestMendingWorksUnderObjectLock(t *testing.T) {
	t.Parallel()
	w, bucket, ctx := twoBackups(t), newLockedBucket(t), t.Context()
	config := bucketConfig(t, bucket, "")
	config.Lock = ObjectLock{LockGovernance, day}
	_, err := w.client().Maintenance().CopyTo(ctx, config, CopyOptions{})
	require.NoError(t, err)
	for _, object := range objectsIn(ctx, t, bucket, false) {
		if name := filepath.Base(object.Key); isPack(name) && name[0] == 'p' {
			require.NoError(t, bucket.Client.RemoveObject(ctx, bucket.Name, object.Key, minio.RemoveObjectOptions{}))
		}
	}
	r := open(t, config)
	for _, mended := range []bool{true, false} {
		result, err := r.Maintenance().Verify(ctx, mendingFrom(t, r, w.config))
		require.NoError(t, err)
		require.NoError(t, result.Err())
		require.Equal(t, mended, len(result.Mended) > 0)
	}
	requireRestores(t, open(t, config), w.completed)
	requireLockedUntil(t, bucket, minio.Governance, time.Now().Add(day))
}

func TestVerificationsTakeTurnsAcrossProcesses(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	for seed := range uint64(8) {
		w.backUp(string(rune('a'+seed)), noise(seed))
		w.flip(string(rune('a'+seed)), string(rune('a'+seed)))
	}
	first := w.verify(VerifyOptions{ReadDataPercent: 25})
	require.InDelta(t, 2.5, len(first.Damaged), 0.5)
	require.InDelta(t, 33, first.DataRead.Percent, 9)
	require.Zero(t, first.DataRead.Since)
	var last VerifyResult
	for range 3 {
		last = w.verify(VerifyOptions{ReadDataPercent: 25})
	}
	require.Len(t, last.Damaged, 8)
	require.Equal(t, 100, last.DataRead.Percent)
	require.NotZero(t, last.DataRead.Since)

	states, err := w.client().store.List(t.Context(), turnsPrefix)
	require.NoError(t, err)
	require.Len(t, states, 1)
	flipBit(t, fileOf(t, w.config, states[0].ID), 30)
	require.Zero(t, w.verify(VerifyOptions{ReadDataPercent: 25}).DataRead.Since, "a round begins")
}

func TestNoPackWaitsLongerThanARound(t *testing.T) {
	t.Parallel()
	for seed := range uint64(100) {
		random := rand.New(rand.NewPCG(seed, 0))
		percent, turns := 1+random.IntN(60), newTurns()
		round, seen := (99+percent)/percent, map[*pack]int{}
		for run := 1; run < 3*round; run++ {
			for range random.IntN(40) {
				id := fmt.Sprintf("p%016x%016x", random.Uint64(), 0)
				seen[&pack{Blob: store.Blob{ID: id, Size: 1 + random.Int64N(16<<20)}}] = run - 1
			}
			packs := slices.SortedFunc(maps.Keys(seen), func(a, b *pack) int { return strings.Compare(a.ID, b.ID) })
			for _, p := range turns.take(packs, func(p *pack) int64 { return p.Size }, percent, time.Unix(int64(run), 0)) {
				seen[p] = run
			}
			since := turns.progress(packs).Since.Unix()
			for _, p := range packs {
				if run-seen[p] >= round || int64(seen[p]) < since {
					require.Failf(t, "a pack was passed over", "seed %d: run %d, last read in %d, all said to be read since %d", seed, run, seen[p], since)
				}
				if random.IntN(20) == 0 {
					delete(seen, p)
				}
			}
			require.LessOrEqual(t, len(turns.Arcs), round)
		}
	}
}
