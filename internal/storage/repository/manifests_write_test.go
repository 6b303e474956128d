package repository

import (
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
)

func TestWritersOfOneClientDoNotEachMergeTheSamePieces(t *testing.T) {
	at, err := ParseLocation(t.TempDir())
	require.NoError(t, err)
	config := Config{Location: at, Password: "open sesame"}
	require.NoError(t, Init(t.Context(), config))
	r, err := Open(t.Context(), config)
	require.NoError(t, err)
	defer func() { require.NoError(t, r.Close(t.Context())) }()

	const count = 200
	var writers errgroup.Group
	writers.SetLimit(8)
	for range count {
		writers.Go(func() error {
			return r.manifests.apply(t.Context(), manifestChange{add: []manifestEntry{{ID: newManifestID(), Labels: map[string]string{"type": "test"}, Data: "{}"}}})
		})
	}
	require.NoError(t, writers.Wait())
	set, err := r.manifests.current(t.Context())
	require.NoError(t, err)
	stored := 0
	for _, piece := range set.sound {
		stored += len(piece.Entries)
	}
	require.Len(t, set.latest, count)
	require.Equal(t, count, stored, "every reader holds each copy in memory")
}
