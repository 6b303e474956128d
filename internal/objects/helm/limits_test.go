package helm

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"cofferdam.dev/cofferdam/test/capped"
)

func TestLimitsOfARecord(t *testing.T) {
	if !capped.Enter(t) {
		return
	}
	// Streams of gzip can be joined, which makes a bomb cheap to build.
	mebibytes := func(n int, fill string) []byte { return bytes.Repeat(gzipped(t, strings.Repeat(fill, 1<<20)), n) }
	_, err := openPacked(mebibytes(16, "["))
	require.ErrorContains(t, err, "10000 levels")
	r, err := openPacked(gzipped(t, `{"config":`+strings.Repeat("[", 9999)+`"a"`+strings.Repeat("]", 9999)+"}"))
	require.NoError(t, err)
	require.Equal(t, []string{"a"}, valuesOf(r))

	if capped.Enforced { // These are too slow for the race detector.
		_, err = openPacked(slices.Concat(gzipped(t, "{}"), mebibytes(maxRecordSize>>20-1, " ")))
		require.NoError(t, err)
		_, err = openPacked(slices.Concat(gzipped(t, "{}"), mebibytes(4096, " ")))
		require.ErrorContains(t, err, "at most 128 MiB")
	}
}

func TestAliasesInAManifestAreLimited(t *testing.T) {
	if !capped.Enter(t) {
		return
	}
	edit := func(data string) error {
		_, err := editManifest("apiVersion: v1\nkind: ConfigMap\ndata:\n"+data, func(*unstructured.Unstructured) bool { return true })
		return err
	}
	repeated := func(times int) string {
		return "  a: &a " + strings.Repeat("x", 64<<10) + "\n  b: [" + strings.Repeat("*a,", times) + "]\n"
	}
	require.NoError(t, edit(repeated(250)))
	nested := "  a0: &a0 [x]\n"
	for i := range 40 {
		nested += fmt.Sprintf("  a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
	}
	for _, bomb := range []string{repeated(50_000), nested, "  a: &a [*a]\n"} {
		require.ErrorContains(t, edit(bomb), "limit of 16 MiB")
	}
}

func TestManyEditsDoNotEachCopyTheRecord(t *testing.T) {
	if !capped.Enter(t) {
		return
	}
	const many = 100_000
	r, err := openPacked(gzipped(t, `{"hooks":[`+strings.Repeat(`{},`, many)+`{}],"config":{"list":[`+strings.Repeat(`"a",`, many-1)+`"a"]}}`))
	require.NoError(t, err)
	r.EditValues(func(key, _ string) string { return key })
	require.NoError(t, r.EditObjects(func(*unstructured.Unstructured) bool { return true }))
	require.Equal(t, many, strings.Count(strings.Join(valuesOf(r), ","), "list"))
}
