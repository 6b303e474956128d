package sidecar

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protowire"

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
	holes, bytes, names := largest, largest, largest
	holes.Holes = append(holes.Holes, Extent{MaxHoles << 40, 1})
	bytes.Xattrs = append(bytes.Xattrs, Xattr{"b", ""})
	names.Xattrs = make([]Xattr, 1<<16)
	_, err = decode(encode(names)...)
	require.NoError(t, err)
	names.Xattrs = append(names.Xattrs, Xattr{})
	// Two bytes make an extended attribute or a hole, which takes far more in memory.
	dense := func(field protowire.Number) []byte {
		return message{}.element(fieldRecord, slices.Repeat(message{}.element(field, nil), MaxSegmentBytes/2-8))
	}
	for i, over := range [][]byte{dense(fieldXattr), dense(fieldHole), encode(holes)[0], encode(bytes)[0], encode(names)[0]} {
		_, err = decode(over)
		require.ErrorIs(t, err, ErrMalformed, "case %d", i)
		require.ErrorContains(t, err, "too many", "case %d", i)
	}

	// Each of these bytes opens a group of Protocol Buffers.
	_, err = decode([]byte(strings.Repeat("\x0b", 16<<20)))
	require.ErrorIs(t, err, ErrMalformed)
}
