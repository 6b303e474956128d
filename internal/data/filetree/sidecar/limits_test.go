package sidecar

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/test/capped"
)

func TestLimitsOfARecord(t *testing.T) {
	if !capped.Enter(t) {
		return
	}
	deep := func(names int) string { return strings.Repeat("d/", names-1) + "f" }
	largest := Record{Path: deep(MaxDepth), Type: Regular, Object: "ab", Size: 1 << 60, Xattrs: []Xattr{{"a", strings.Repeat("x", MaxXattrBytes-1)}}}
	for i := range int64(MaxHoles) {
		largest.Holes = append(largest.Holes, Extent{i << 40, 1 << 39})
	}
	segments := encode(largest)
	require.Less(t, len(segments[0])+fullSegmentBytes, MaxSegmentBytes)
	records, err := decode(segments...)
	require.NoError(t, err)
	require.Equal(t, largest.Weight(), records[0].Weight())

	for _, names := range []int{MaxDepth + 1, 1 << 20} {
		_, err = decode(encode(Record{Path: deep(names), Type: Directory})...)
		require.ErrorIs(t, err, ErrMalformed)
	}
	// Each of these bytes opens a group of Protocol Buffers.
	_, err = decode([]byte(strings.Repeat("\x0b", 16<<20)))
	require.ErrorIs(t, err, ErrMalformed)
}
