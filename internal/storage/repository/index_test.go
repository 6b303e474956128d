package repository

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kopia/kopia/repo/blob"
	"github.com/kopia/kopia/repo/blob/filesystem"
	"github.com/kopia/kopia/repo/content"
	"github.com/kopia/kopia/repo/manifest"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"cofferdam.dev/cofferdam/internal/storage/repository/indexset"
)

// stockKopia is kopia's own view of the world's index.
func (w *world) stockKopia() *content.WriteManager {
	w.t.Helper()
	storage, err := filesystem.New(w.t.Context(), &filesystem.Options{Path: w.config.Location.String()}, false)
	require.NoError(w.t, err)
	stock, err := content.NewManagerForTesting(w.t.Context(), storage, knownKeys(w.t).format, nil, nil)
	require.NoError(w.t, err)
	return stock
}

// requireKopiaAgrees checks that kopia finds the same live chunks and the same records, and can read them.
func (w *world) requireKopiaAgrees() {
	w.t.Helper()
	ctx, stock := w.t.Context(), w.stockKopia()
	ours, theirs := map[content.ID]content.Info{}, map[content.ID]content.Info{}
	require.NoError(w.t, w.client().Maintenance().eachIndexed(ctx, func(info content.Info) error {
		if !info.Deleted {
			ours[info.ContentID] = info
		}
		return nil
	}))
	require.NoError(w.t, stock.IterateContents(ctx, content.IterateOptions{}, func(info content.Info) error {
		theirs[info.ContentID] = info
		_, err := stock.GetContent(ctx, info.ContentID)
		return err
	}))
	require.Equal(w.t, ours, theirs)
	manifests, err := manifest.NewManager(ctx, stock, manifest.ManagerOptions{AutoCompactionThreshold: 1 << 30}, nil)
	require.NoError(w.t, err)
	records, err := manifests.Find(ctx, map[string]string{manifest.TypeLabelKey: backupRecords.manifestType})
	require.NoError(w.t, err)
	require.Len(w.t, records, len(w.completed))
}

func (w *world) indexBlobs() (blobs int, size int64) {
	w.t.Helper()
	found, err := w.client().store.List(w.t.Context(), indexset.Prefix)
	require.NoError(w.t, err)
	for _, b := range found {
		size += b.Size
	}
	return len(found), size
}

func numbered(from, to int) files {
	contents := files{}
	for i := from; i < to; i++ {
		contents[fmt.Sprint(i)] = fmt.Append(nil, "file ", i)
	}
	return contents
}

func TestRequestsDoNotGrowWithBackups(t *testing.T) {
	t.Parallel()
	w, ctx := newWorld(t), t.Context()
	var group errgroup.Group
	for client := range 2 {
		r := w.client()
		group.Go(func() (err error) {
			for i := 0; i < 40 && err == nil; i++ {
				if err = w.tryBackUp(r, fmt.Sprint(client, "-", i), numbered(i, i+2)); err == nil {
					err = r.Maintenance().QuickMaintenance(ctx)
				}
			}
			return err
		})
	}
	require.NoError(t, group.Wait())
	for i := range 6 {
		w.pass(7 * time.Hour)
		r, spy := w.clientOff(0)
		_, err := r.Backups(ctx)
		require.NoError(t, err)
		require.Less(t, spy.count(""), 25, spy.requests)

		r, spy = w.clientOff(0)
		before, _ := w.indexBlobs()
		require.NoError(t, w.tryBackUp(r, fmt.Sprint("later", i), numbered(0, 2)))
		require.NoError(t, r.Maintenance().QuickMaintenance(ctx))
		require.Less(t, spy.count(""), 60, spy.requests)
		after, _ := w.indexBlobs()
		require.True(t, i == 0 || after < before, "each backup deletes more index blobs than it adds")
	}
	w.requireKopiaAgrees()
	w.pruneDaily(2)
	blobs, _ := w.indexBlobs()
	require.Less(t, blobs, 8)
	w.requireKopiaAgrees()
	w.requireSound()

	r, spy := w.clientOff(0)
	require.NoError(t, r.Maintenance().QuickMaintenance(ctx))
	spy.reset(nil)
	require.NoError(t, r.Maintenance().QuickMaintenance(ctx))
	require.Empty(t, spy.requests, "nothing is due")
}

func TestTheIndexFollowsTheData(t *testing.T) {
	t.Parallel()
	for name, prune := range map[string]func(*world){
		"with notice": func(w *world) { w.pruneDaily(4) },
		"at once": func(w *world) {
			_, err := w.client().Maintenance().Prune(w.t.Context(), PruneOptions{Now: true})
			require.NoError(w.t, err)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t)
			ahead, _ := w.clientOff(30 * day)
			require.NoError(t, w.tryBackUp(ahead, "gone", numbered(0, 2000)))
			w.backUp("kept", numbered(2000, 2010))
			_, before := w.indexBlobs()
			w.delete("gone")
			stale := w.client()
			prune(w)
			_, after := w.indexBlobs()
			require.Less(t, after, before/20)
			w.requireKopiaAgrees()

			t.Log("the old entries, dated a month ahead, would not hide new copies if they came back")
			w.backUp("again", numbered(0, 2000))
			var old []content.Info
			require.NoError(t, stale.Maintenance().eachIndexed(t.Context(), func(info content.Info) error {
				if !info.ContentID.HasPrefix() && info.Timestamp().After(w.config.Clock().Add(day)) {
					old = append(old, info)
				}
				return nil
			}))
			require.Len(t, old, 2000)
			require.NoError(t, w.client().Maintenance().addToIndex(t.Context(), old))
			w.requireSound()
		})
	}
}

func TestEpochsThatKopiaHasMergedAreTakenOver(t *testing.T) {
	t.Parallel()
	w, ctx := newWorld(t), t.Context()
	w.backUp("gone", numbered(0, 100))
	for epoch := range 11 {
		w.backUp(fmt.Sprint("epoch", epoch), numbered(100+epoch, 101+epoch))
		require.NoError(t, w.client().blobs.putAll(ctx, namedBlob{fmt.Sprint("xe", epoch+1), []byte("epoch-marker")}))
		epochs, _, err := w.stockKopia().EpochManager(ctx)
		require.NoError(t, err)
		_, err = epochs.MaybeCompactSingleEpoch(ctx)
		require.NoError(t, err)
		epochs.Invalidate()
		_, err = epochs.MaybeGenerateRangeCheckpoint(ctx)
		require.NoError(t, err)
	}
	merged := func() (n int) {
		for _, prefix := range []string{"xs", "xr"} {
			found, err := w.client().store.List(ctx, prefix)
			require.NoError(t, err)
			n += min(1, len(found))
		}
		return n
	}
	require.Equal(t, 2, merged())
	w.requireKopiaAgrees()
	w.delete("gone")
	for range 4 {
		w.pruneDaily(1)
		w.requireWhole()
	}
	require.Zero(t, merged())
	w.requireKopiaAgrees()
	w.requireSound()
}

func TestKopiaReadsTheIndexInEachPack(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.backUp("shop", numbered(0, 500))
	packs, err := w.client().store.List(t.Context(), "p")
	require.NoError(t, err)
	entries, err := w.stockKopia().RecoverIndexFromPackBlob(t.Context(), blob.ID(packs[0].ID), packs[0].Size, false)
	require.NoError(t, err)
	require.Len(t, entries, 500)
	var ours []content.Info
	require.NoError(t, w.client().readPackIndexes(t.Context(), packs, func(info content.Info) { ours = append(ours, info) }))
	require.Equal(t, entries, ours)
}

func TestALargeIndexGoesToFilesIfItCan(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.backUp("shop", numbered(0, 8000))
	for dir, inMemory := range map[string]bool{t.TempDir(): false, os.DevNull: true} {
		w.config.IndexDir = dir
		r := w.client()
		r.indexes = &indexes{repo: r, memory: 0}
		require.NoError(t, r.Refresh(t.Context()))
		require.Equal(t, inMemory, r.indexes.view().Segments()[0].InMemory())
		requireRestores(t, r, w.completed)
	}
}

func TestAListingThatWasSlowIsRepeated(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	r, spy := w.clientOff(0)
	slow := true
	spy.reset(func(request string) error {
		if strings.HasPrefix(request, "list "+indexset.Prefix) && slow {
			slow = false
			w.pass(indexset.CoverTime)
		}
		return nil
	})
	require.NoError(t, r.Refresh(t.Context()))
	require.Equal(t, 2, spy.count("list "+indexset.Prefix))
}

func TestMendingAnIndexLosesNothingThatAnotherClientKnows(t *testing.T) {
	t.Parallel()
	w, ctx := newWorld(t), t.Context()
	w.backUp("large", numbered(0, 3000))
	for i := range 3 {
		w.backUp(fmt.Sprint("small", i), noise(uint64(i)))
	}
	keptOpen := w.client()
	segments := keptOpen.indexes.view().Segments()
	damaged := segments[slices.IndexFunc(segments, func(s *indexset.Segment) bool { return indexset.IsMerged(s.ID) })]
	flipBit(t, fileOf(t, w.config, damaged.ID), 30)

	t.Log("a stand-in offers nothing of a session that may yet be discarded")
	unfinished := newWriter(t, keptOpen)
	_, err := unfinished.WriteBytes(ctx, randomBytes(9, packSize+4<<20))
	require.NoError(t, err)
	require.NoError(t, w.tryBackUp(w.client(), "same", files{"a": randomBytes(9, 4<<20)}))
	require.NoError(t, unfinished.Close(ctx))
	w.requireWhole()

	require.NotEmpty(t, w.verify(VerifyOptions{}).Repairs)
	for _, r := range []*Repository{w.client(), keptOpen} {
		choose := func(v *indexset.View) indexset.Change {
			if r == keptOpen {
				return indexset.Change{Merge: v.Segments()[:len(v.Segments())-1]}
			}
			return indexset.Change{Merge: v.Segments()[:1]}
		}
		require.NoError(t, r.Maintenance().mergeSegments(ctx, choose))
	}
	w.requireSound()
}

func TestAPruneStopsIfTheIndexLosesWhatItHad(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	goneAndKept(w)
	w.delete("gone")
	r, spy := w.clientOff(0)
	spy.reset(func(request string) error {
		if strings.HasPrefix(request, "delete "+gateNew) {
			return os.RemoveAll(filepath.Join(w.config.Location.String(), indexset.Prefix))
		}
		return nil
	})
	_, err := r.Maintenance().Prune(t.Context(), PruneOptions{Now: true})
	require.ErrorContains(t, err, "the index now lacks")
	w.verify(VerifyOptions{})
	kept, err := w.client().Backup(t.Context(), "kept")
	require.NoError(t, err)
	requireHolds(t, w.client(), kept.Contents, w.completed["kept"])
}
