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

const configMapWith = "apiVersion: v1\nkind: ConfigMap\ndata:\n"

// editAll names every object in a record with this manifest and these hooks, and returns the manifest.
func editAll(t *testing.T, manifest string, hooks ...string) (string, error) {
	t.Helper()
	r := &Record{json: "{}"}
	r.set("manifest", manifest)
	for i, hook := range hooks {
		r.set(fmt.Sprintf("hooks.%d.manifest", i), hook)
	}
	err := r.EditObjects(func(obj *unstructured.Unstructured) bool {
		obj.SetName("edited")
		return true
	})
	return r.get("manifest"), err
}

func TestLimitsOfAManifest(t *testing.T) {
	if !capped.Enter(t) || !capped.Enforced { // This is too slow for the race detector.
		return
	}
	// A map for every two marks is the densest in memory. Comments reach the other limits sooner.
	dense := func(marks int) string { return configMapWith + "  a: [" + strings.Repeat("a: ,", (marks-5)/2) + "]\n" }
	comment := func(size int, fill string) string { return "---\n#" + strings.Repeat(fill, size-3) + "\n" }
	for i, c := range []struct {
		manifest string
		hooks    []string
		want     string
	}{
		{manifest: strings.Repeat("---\n", 50_000)},
		{manifest: strings.Repeat("---\n", 50_001), want: "limit of 50000 documents"},
		{manifest: strings.Repeat("---\n", 8<<20), want: "limit of 50000 documents"},
		{manifest: dense(300_000)},
		{manifest: dense(300_002), want: "300000 marks"},
		{manifest: dense(4 << 20), want: "300000 marks"},
		{manifest: strings.Repeat(comment(250_003, ","), 12)},
		{manifest: strings.Repeat(comment(250_003, ","), 12), hooks: []string{"#,"}, want: "3000000 marks"},
		{manifest: configMapWith + "  a: " + strings.Repeat("<", 8<<20-len(configMapWith)-5)},
		{manifest: comment(8<<20+1, " "), want: "8 MiB"},
		{manifest: strings.Repeat(comment(8<<20-3, " "), 4)},
		{manifest: strings.Repeat(comment(8<<20-3, " "), 4), hooks: []string{"#"}, want: "32 MiB"},
	} {
		if _, err := editAll(t, c.manifest, c.hooks...); c.want == "" {
			require.NoError(t, err, "case %d", i)
		} else {
			require.ErrorContains(t, err, c.want, "case %d", i)
		}
	}
}

// Indented, this would take gigabytes.
func TestADeepObjectIsWrittenAsJSON(t *testing.T) {
	if !capped.Enter(t) {
		return
	}
	deep := configMapWith + "  a: " + strings.Repeat("{a: ", 5000) + strings.Repeat("word ", 200_000) + strings.Repeat("}", 5000) + "\n"
	edited, err := editAll(t, deep+"---\n"+configMapWith)
	require.NoError(t, err)
	require.InDelta(t, len(deep), len(edited), 10_000)
	require.Contains(t, edited, `"metadata":{"name":"edited"}}`+"\n---\n")
	again, err := editAll(t, edited)
	require.NoError(t, err)
	require.Equal(t, edited, again)
}

func TestAliasesInAManifestAreLimited(t *testing.T) {
	if !capped.Enter(t) {
		return
	}
	edit := func(data string) error {
		_, err := editAll(t, configMapWith+data)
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
	for _, bomb := range []string{repeated(50_000), repeated(200) + "---\n" + configMapWith + repeated(200), nested, "  a: &a [*a]\n"} {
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
