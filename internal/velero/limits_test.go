package velero

import (
	"bytes"
	"compress/gzip"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/test/capped"
)

func TestLimitsOfSideFiles(t *testing.T) {
	t.Parallel()
	if !capped.Enter(t) {
		return
	}
	for _, c := range []struct {
		text  func(n int) string
		limit int
		want  string
	}{
		{func(n int) string { return strings.Repeat("[", n) + strings.Repeat("]", n) }, maxDepth, "limit of 512 levels"},
		{func(n int) string { return "[" + strings.Repeat("0,", n-1) + "0]" }, maxRecords, "limit of 200000 records"},
		{func(n int) string { return "[[" + strings.Repeat(",", n-1) + "]]" }, maxValues, "16000000 values"},
	} {
		require.NoError(t, checkShape([]byte(c.text(c.limit))), c.want)
		require.ErrorContains(t, checkShape([]byte(c.text(c.limit+1))), c.want)
	}

	// Streams of gzip can be joined, which makes a bomb of 4 GiB cheap to build.
	bomb := bytes.Repeat(gzipped(t, gzip.BestCompression, bytes.Repeat([]byte(" "), 1<<20)), 4096)
	s := newSite(t, "")
	s.backup("b", "Completed", configMap("shop", "c")...)
	s.write(s.path("b", logFile), bomb)
	log := s.open().readLog(t.Context(), "b")
	require.InDelta(t, maxLogBytes, len(log), maxLogBytes/2)
	require.Contains(t, string(log[len(log)-200:]), "limit of 32 MiB")

	if capped.Enforced { // This is too slow for the race detector.
		var volumes []volumeInfo
		err := gunzip(bytes.NewReader(bomb), func(in io.Reader) error { return decodeJSON(in, maxSideFileBytes, &volumes) })
		require.ErrorContains(t, err, "limit of 256 MiB")
	}
}
