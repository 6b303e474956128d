package repository

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/resource"

	"cofferdam.dev/cofferdam/internal/storage/repository/indexset"
)

// twoBackups share no data.
func twoBackups(t *testing.T) *world {
	t.Helper()
	w := newWorld(t)
	w.backUp("hit", noise(1, 2))
	w.backUp("spared", noise(3))
	return w
}

func lostPaths(result VerifyResult) (paths []string) {
	for _, d := range result.Damaged {
		for _, loss := range d.Losses {
			paths = append(paths, d.Name+"/"+loss.Path)
		}
	}
	return paths
}

func TestVerifyNamesWhatIsLostAndTheNextBackupMendsIt(t *testing.T) {
	t.Parallel()
	packOf := func(w *world, file string) string {
		path, _ := w.place("hit", file)
		return path
	}
	for name, c := range map[string]struct {
		spoil     func(*world)
		needsRead bool
		lost      []string
	}{
		"a flipped bit":       {func(w *world) { w.flip("hit", "b") }, true, []string{"hit/b"}},
		"a damaged directory": {func(w *world) { w.flip("hit", "") }, false, []string{"hit/"}},
		"a missing pack":      {func(w *world) { require.NoError(w.t, os.Remove(packOf(w, "b"))) }, false, []string{"hit/b", "hit/c"}},
		"a short pack":        {func(w *world) { require.NoError(w.t, os.Truncate(packOf(w, "b"), 1000)) }, false, []string{"hit/b", "hit/c"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w, ctx := twoBackups(t), t.Context()
			// This client has read everything, and keeps it in memory and on disk.
			w.config.CacheDir = t.TempDir()
			w.config.Cache.Limit = resource.NewQuantity(minCacheLimit, resource.BinarySI)
			warm := open(t, w.config)
			requireRestores(t, warm, w.completed)
			c.spoil(w)

			require.Empty(t, w.verify(VerifyOptions{Backups: []string{"spared"}, ReadDataPercent: 100}).Problems)
			options := VerifyOptions{}
			if c.needsRead {
				require.Empty(t, w.verify(options).Problems)
				options.ReadDataPercent = 100
			}
			result, err := warm.Maintenance().Verify(ctx, options)
			require.NoError(t, err)
			require.ErrorIs(t, result.Err(), ErrCorrupt)
			require.ErrorContains(t, result.Err(), `affecting backup "hit"`)
			require.Equal(t, c.lost, lostPaths(result))
			require.Equal(t, c.lost, lostPaths(w.verify(VerifyOptions{})), "once it is known, it is found without reading everything")

			w.backUp("next", noise(1, 2))
			w.requireSound()
		})
	}
}

func TestABackupReusesNothingFromALostPackEvenWithoutVerify(t *testing.T) {
	t.Parallel()
	w, ctx := twoBackups(t), t.Context()
	r := w.client()
	b, err := r.Backup(ctx, "hit")
	require.NoError(t, err)
	file := entriesOf(t, r, b.Contents)[0]
	pack, _ := w.place("hit", file.Name)
	require.NoError(t, os.Remove(pack))

	newWriter(t, r)
	exists, err := r.Exists(ctx, file.Object)
	require.NoError(t, err)
	require.False(t, exists)
	w.backUp("next", noise(1, 2))
	w.requireSound()
}

func TestVerifyMendsWhatHasASecondCopy(t *testing.T) {
	t.Parallel()
	flipAll := func(letter string) func(*world) {
		return func(w *world) {
			for _, path := range blobFiles(w.t, w.config, letter) {
				flipBit(w.t, path, 30)
			}
		}
	}
	for name, spoil := range map[string]func(*world){
		"the indexes":    flipAll("x"),
		"the records":    flipAll("c"),
		"the key":        func(w *world) { flipBit(w.t, fileOf(w.t, w.config, keyBlob.id), 500) },
		"the key's copy": func(w *world) { flipBit(w.t, fileOf(w.t, w.config, keyBlob.copyID), 500) },
		"the settings":   func(w *world) { require.NoError(w.t, os.Remove(fileOf(w.t, w.config, settingsBlob.id))) },
		"a pack's end": func(w *world) {
			path, _ := w.place("hit", "b")
			info, err := os.Stat(path)
			require.NoError(w.t, err)
			require.NoError(w.t, os.Truncate(path, info.Size()-1))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := twoBackups(t)
			spoil(w)
			r := w.client()
			requireRestores(t, r, w.completed)
			require.NoError(t, w.tryBackUp(r, "later", noise(1, 4)))

			w.config.ReadOnly = true
			before := allBytes(t, w.config.Location.String())
			found := w.verify(VerifyOptions{})
			require.NotEmpty(t, found.Problems)
			require.Empty(t, found.Damaged)
			require.Contains(t, strings.Join(found.Warnings, "\n"), "nothing was mended")
			require.Equal(t, before, allBytes(t, w.config.Location.String()))

			w.config.ReadOnly = false
			require.NotEmpty(t, w.verify(VerifyOptions{}).Repairs)
			w.requireSound()
			w.pruneDaily(2)
			w.requireSound()
		})
	}
}

func TestAMergedIndexIsRebuiltFromThePacks(t *testing.T) {
	t.Parallel()
	w := twoBackups(t)
	require.NoError(t, w.tryBackUp(w.client(), "passing", noise(1, 5)))
	w.delete("passing")
	w.pruneDaily(4)
	merged := w.client().indexes.view().Segments()[0].ID
	require.True(t, indexset.IsMerged(merged))
	flipBit(t, fileOf(t, w.config, merged), 30)
	w.requireWhole()
	require.NotEmpty(t, w.verify(VerifyOptions{}).Problems)
	w.verify(VerifyOptions{})
	w.pruneDaily(2)
	w.requireSound()
}

func TestADamagedIndexThatNamesNoPackStopsNothing(t *testing.T) {
	t.Parallel()
	w := sparse(t)
	w.pruneDaily(2)
	indexes, err := filepath.Glob(filepath.Join(w.config.Location.String(), "x", "n*", "*.f"))
	require.NoError(t, err)
	require.NotEmpty(t, indexes)
	for _, path := range indexes {
		flipBit(t, path, 30)
	}
	w.requireWhole()
	require.Empty(t, w.verify(VerifyOptions{ReadDataPercent: 100}).Damaged)
	w.pruneDaily(2)
	w.requireWhole()
}

func TestVerifyFindsWhatAMissingIndexNamed(t *testing.T) {
	t.Parallel()
	w := twoBackups(t)
	require.NoError(t, os.RemoveAll(filepath.Join(w.config.Location.String(), "x")))
	require.Equal(t, []string{"hit/", "spared/"}, slices.Sorted(slices.Values(lostPaths(w.verify(VerifyOptions{})))))
	w.requireSound()
}

func TestVerifyReadsAShareOfTheData(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	for seed := range uint64(10) {
		w.backUp(string(rune('a'+seed)), noise(seed))
	}
	none, some, all := w.verify(VerifyOptions{}), w.verify(VerifyOptions{ReadDataPercent: 50}), w.verify(VerifyOptions{ReadDataPercent: 100})
	require.Zero(t, none.ReadBytes)
	require.Greater(t, all.ReadBytes, int64(10*40<<10))
	require.InDelta(t, 0.55, float64(some.ReadBytes)/float64(all.ReadBytes), 0.3)
	require.Equal(t, 10, all.Backups)

	_, err := w.client().Maintenance().Verify(t.Context(), VerifyOptions{Backups: []string{"missing"}})
	require.ErrorIs(t, err, ErrNotFound)
}

func TestOneBadReadDoesNotLeadTheIndexToADamagedCopy(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.backUp("hit", noise(1))
	w.flip("hit", "b")
	w.verify(VerifyOptions{ReadDataPercent: 100})
	w.backUp("next", noise(1))
	path, offset := w.place("next", "b")
	flipBit(t, path, offset+20)
	require.NotEmpty(t, w.verify(VerifyOptions{ReadDataPercent: 100}).Problems)
	flipBit(t, path, offset+20)
	w.requireWhole()
}
