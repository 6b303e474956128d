package relay

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/test/capped"
)

func TestLimitsOfARequest(t *testing.T) {
	if !capped.Enter(t) {
		return
	}
	announce := func(size uint32) error {
		_, err := readHeader[request](bytes.NewReader(fmt.Appendf(binary.BigEndian.AppendUint32(nil, size), "%*s", maxHeader, "{}")))
		return err
	}
	require.NoError(t, announce(maxHeader))
	require.ErrorContains(t, announce(maxHeader+1), "too long")
	require.ErrorContains(t, announce(math.MaxUint32), "too long")
	require.True(t, validRange(0, maxData))
	require.False(t, validRange(0, maxData+1))
	require.False(t, validRange(math.MaxInt64, 1))
}
