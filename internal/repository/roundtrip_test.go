package repository

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestRoundTrip(t *testing.T) {
	t.Parallel()
	config := newConfig(t)
	want := files{"empty": nil, "tiny": []byte("x"), "text": textBytes(1, 9<<20), "noise": randomBytes(1, 40<<20), "zeros": make([]byte, 13<<20)}
	r := open(t, config)
	id := save(t, r, Snapshot{Source: volume}, want)
	require.NoError(t, tryBackUp(t.Context(), r, "shop", "1"))
	requireHolds(t, r, id, want)

	other := open(t, config)
	requireHolds(t, other, id, want)
	requireBackups(t, other, "shop")
	require.NoError(t, other.DeleteBackup(t.Context(), "1"))
	requireBackups(t, r)
}
