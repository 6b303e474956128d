package filetree

import (
	"testing"

	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/internal/data/filetree/sidecar"
	"cofferdam.dev/cofferdam/test/capped"
)

func TestLimitsOfASegment(t *testing.T) {
	if !capped.Enter(t) {
		return
	}
	f := newFixture(t)
	read := func(size int) error {
		snapshot, err := f.repo.Snapshot(t.Context(), f.saveSegment(sidecar.Index{Segments: []string{""}}.Encode(), make([]byte, size)))
		require.NoError(t, err)
		_, err = readVolume(t.Context(), f.repo, snapshot)
		return err
	}
	require.NoError(t, read(sidecar.MaxSegmentBytes))
	require.ErrorContains(t, read(sidecar.MaxSegmentBytes+1), "too large")
}
