package repository

import (
	"fmt"
	"testing"
	"time"

	"github.com/kopia/kopia/repo/blob"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/internal/storage/store"
)

func TestRequestsOfEverydayWork(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.backUp("first", noise(1))
	w.backUp("second", noise(2))
	frozen := time.Now()
	w.config.Clock = func() time.Time { return frozen } // So that nothing goes stale on a slow machine.
	for _, c := range []struct {
		name               string
		do                 func(*Repository) error
		listings, requests int
	}{
		{"refresh", func(r *Repository) error { return r.Refresh(t.Context()) }, 1, 1},
		{"list", func(r *Repository) error { _, err := r.Backups(t.Context()); return err }, 1, 6},
		{"back up unchanged files", func(r *Repository) error { return w.tryBackUp(r, "third", noise(2)) }, 3, 26},
		{"delete", func(r *Repository) error { return r.DeleteBackup(t.Context(), "first") }, 3, 19},
	} {
		r, s := openSpied(t, w.config)
		s.reset(nil)
		require.NoError(t, c.do(r), c.name)
		assert.Equal(t, c.listings, s.count("list "+indexPrefix), "%s: %q", c.name, s.requests)
		assert.Equal(t, c.requests, s.count(""), "%s: %q", c.name, s.requests)
	}
}

func TestAListingOfIndexesAnswersOnlyOneLook(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	r, s := w.clientOff(0)
	frozen := time.Now()
	r.blobs.now = func() time.Time { return frozen }
	ctx := withOneListing(t.Context())
	look := func(prefix string, listings int) []store.Blob {
		t.Helper()
		s.reset(nil)
		found, err := kopiaCallOf(ctx).indexes.list(ctx, r.blobs, prefix)
		require.NoError(t, err)
		require.Equal(t, listings, s.count("list"), prefix)
		return found
	}
	require.Empty(t, look("xn0_", 1))
	look("xe", 0)

	w.backUp("meanwhile", noise(1))
	require.Len(t, look("xn0_", 1), 2, "a second look")
	require.Empty(t, look("xe", 0))

	require.NoError(t, r.blobs.PutBlob(ctx, "xe1", store.Bytes("epoch-marker"), blob.PutOptions{}))
	look("xs", 1)

	frozen = frozen.Add(listingLife)
	require.Len(t, look("xe", 1), 1)
}

func TestOnlyIndexesThatCountArePrefetched(t *testing.T) {
	t.Parallel()
	wanted := []string{"xr0_7_a-c1", "xs8_b-c1", "xn9_c-c1"}
	for i := range 1000 {
		wanted = append(wanted, fmt.Sprintf("xn10_%x-c1", i))
	}
	listing := []store.Blob{{ID: "xn10_large-c1", Size: prefetchedIndexSize + 1}}
	for _, id := range append([]string{"xe10", "xw1700000000", "xs7_d-c1", "xn7_e-c1", "xn8_f-c1"}, wanted...) {
		listing = append(listing, store.Blob{ID: id, Size: 200})
	}
	require.ElementsMatch(t, wanted, worthPrefetching(listing))

	for i := range listing {
		listing[i].Size = prefetchedIndexSize
	}
	require.Len(t, worthPrefetching(listing), prefetchedBytes/prefetchedIndexSize)
}

// What was read ahead of a refresh must not outlast it.
func TestReadingAheadRevivesNoBackup(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.backUp("gone", noise(1))
	w.backUp("kept", noise(2))
	early, late := w.client(), w.client()
	require.NoError(t, early.manifests.readAhead(t.Context()))
	require.Len(t, early.manifests.loaded, 4)
	w.delete("gone")
	w.pruneDaily(3)
	require.NoError(t, late.manifests.readAhead(t.Context()), "its pieces were merged and pruned")
	for _, r := range []*Repository{early, late} {
		requireRestores(t, r, w.completed)
		require.NoError(t, r.manifests.firstDamage())
	}
}
