package velero

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"os"
	"path/filepath"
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
		full := io.LimitReader(io.MultiReader(strings.NewReader("[]"), endless(' ')), maxSideFileBytes)
		require.NoError(t, decodeJSON(full, maxSideFileBytes, &volumes))
	}
}

// repeated gives a tar's entry a number of times. It leaves the buffer as it is for the body, which nothing looks at.
type repeated struct {
	header     []byte
	size, left int
	at         int
}

func repeat(t *testing.T, times, size int) *repeated {
	var header bytes.Buffer
	require.NoError(t, tar.NewWriter(&header).WriteHeader(&tar.Header{Name: "other", Size: int64(size - 512), Typeflag: tar.TypeReg}))
	return &repeated{header: header.Bytes(), size: size, left: times}
}

func (r *repeated) Read(p []byte) (int, error) {
	if r.left == 0 {
		return 0, io.EOF
	}
	n := min(len(p), r.size-r.at)
	if r.at < len(r.header) {
		copy(p, r.header[r.at:])
	}
	if r.at += n; r.at == r.size {
		r.at, r.left = 0, r.left-1
	}
	return n, nil
}

func TestLimitsOfAnArchive(t *testing.T) {
	t.Parallel()
	if !capped.Enter(t) || !capped.Enforced { // This is too slow for the race detector.
		return
	}
	visited := 0
	visit := func(entry) error {
		visited++
		return nil
	}
	lastAndOneMore := bytes.NewReader(tarOf(t, configMap("shop", "c")...))
	require.ErrorContains(t, readTarball(io.MultiReader(repeat(t, maxEntries-1, 512), lastAndOneMore), visit), "limit of 4000000 entries")
	require.Equal(t, 1, visited)

	const full = maxArchiveBytes / maxObjectBytes
	require.NoError(t, readTarball(repeat(t, full, maxObjectBytes), visit))
	require.ErrorContains(t, readTarball(io.MultiReader(repeat(t, full, maxObjectBytes), repeat(t, 1, 512)), visit), "limit of 65536 MiB")
}

func TestLimitsOfObjects(t *testing.T) {
	t.Parallel()
	if !capped.Enter(t) {
		return
	}
	sized := func(size int) file {
		text := func(data string) string { return object("v1", "ConfigMap", "shop", "c", `},"data":{"k":"`+data+`"}`) }
		return stored("configmaps", text(strings.Repeat("x", size-len(text("")))))[0]
	}
	s := newSite(t, "")
	s.backup("b", "Completed", sized(maxObjectBytes+1))
	s.refuses("b", "limit of 16 MiB")

	s.backup("b", "Completed", sized(maxObjectBytes))
	path := filepath.Join(s.dir, backupsFolder, "b", descriptionFile)
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	text = append(text, bytes.Repeat([]byte(" "), maxObjectBytes+1-len(text))...)
	s.write(path, text)
	s.refuses("b", "limit of 16 MiB")
	s.write(path, text[:maxObjectBytes])
	s.migrate("b")
	require.Len(t, read(t, s.repo, "b").objects["v1 configmaps/shop/c"].Get("data.k").Str, strings.Count(sized(maxObjectBytes).text, "x"))

	// Resources are what reaches the estimate of memory soonest.
	kinds := func(n int) error {
		var files []file
		for i := range n {
			files = append(files, stored(fmt.Sprint("k", i), object("v1", "K", "", "k", ""))[0])
		}
		budget := newBudget()
		objects, facts := newObjects(nil, budget), newVolumeFacts(budget)
		return readTarball(bytes.NewReader(tarOf(t, files...)), func(e entry) error {
			_, err := takeEntry(t.Context(), objects, facts, e)
			return err
		})
	}
	require.NoError(t, kinds(maxRetainedBytes/listCost-5))
	require.ErrorContains(t, kinds(maxRetainedBytes/listCost), "limit of 1024 MiB of memory")
}
