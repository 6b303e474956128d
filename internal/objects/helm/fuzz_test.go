package helm

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"cofferdam.dev/cofferdam/internal/kube"
)

func gzipped(t *testing.T, text string) []byte {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, err := w.Write([]byte(text))
	require.NoError(t, err)
	require.NoError(t, w.Close())
	return packed.Bytes()
}

func openPacked(packed []byte) (*Record, error) {
	data := map[string]any{"release": base64.StdEncoding.EncodeToString(packed)}
	return Open(kube.ConfigMaps, &unstructured.Unstructured{Object: map[string]any{"data": data}})
}

func valuesOf(r *Record) (values []string) {
	r.EditValues(func(_, value string) string {
		values = append(values, value)
		return value
	})
	return values
}

// FuzzRecord edits a release as a restore does, and reads it back.
func FuzzRecord(f *testing.F) {
	f.Add(`{"name":"shop","namespace":"a","version":1,"info":{"status":"deployed"},"config":{"a.b":["x",{"":"y"}],"7":"z","n":1e999},` +
		`"manifest":"---\n# Source: a\nkind: Service\napiVersion: v1\nmetadata: {name: &n a, labels: {app: *n}}\n",` +
		`"hooks":[{"manifest":"kind: Job\napiVersion: batch/v1\n"},{"manifest":"kind: List\napiVersion: v1\nitems: [{kind: Pod}]\n"}]}`)
	f.Add(`{"config":null,"hooks":null}`)
	f.Add(`[]`)
	f.Fuzz(func(t *testing.T, text string) {
		r, err := openPacked(gzipped(t, text))
		if err != nil {
			return
		}
		want := valuesOf(r)
		require.Equal(t, text, r.json, "no edit, no change")
		for i := range want {
			want[i] += `"`
		}
		r.EditValues(func(_, value string) string { return value + `"` })
		r.SetNamespace("b")
		err = r.EditObjects(func(obj *unstructured.Unstructured) bool {
			obj.SetNamespace("b")
			return obj.GetKind() != "Job"
		})
		if err != nil {
			return
		}
		require.NoError(t, r.Save())
		again, err := Open(kube.ConfigMaps, r.obj)
		require.NoError(t, err)
		require.Equal(t, "b", again.get("namespace"))
		require.Equal(t, want, valuesOf(again))
	})
}
