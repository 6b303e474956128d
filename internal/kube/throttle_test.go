package kube

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestThrottleHalvesOnceForABurstAndRecovers(t *testing.T) {
	th := newThrottle(8)
	var releases []func(bool)
	for range 8 {
		release, err := th.acquire(t.Context())
		require.NoError(t, err)
		releases = append(releases, release)
	}
	full, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := th.acquire(full)
	require.ErrorIs(t, err, context.Canceled)

	for _, release := range releases {
		release(true)
	}
	require.InDelta(t, 4, th.limit, 0)

	for _, rejected := range []bool{true, false} {
		for range 100 {
			release, err := th.acquire(t.Context())
			require.NoError(t, err)
			release(rejected)
		}
		require.InDelta(t, map[bool]float64{true: 1, false: 8}[rejected], th.limit, 0)
	}
}
