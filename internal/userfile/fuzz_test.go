package userfile

import (
	"encoding/json"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
)

func FuzzDocument(f *testing.F) {
	for _, seed := range []string{
		"name: a\r\nitems: [b, c]\r\nvalues: {k: [1, null]}\r\n",
		"values:\n  a: &a {x: 1}\n  b: {<<: *a, y: 2}\n",
		`{"name": "\ud83d\ude00\/"}`,
		"apiVersion: v1\nkind: ConfigMap\ndata:\n  rules: |\n    name: a\n",
		"\xff\xfea\x00:\x00 \x001\x00", "a: 1\n---\nb: 2\n", "&a [*a]",
	} {
		f.Add(seed)
	}
	type document struct {
		Name   string             `json:"name"`
		Items  []string           `json:"items"`
		Values map[string]Literal `json:"values"`
	}
	f.Fuzz(func(t *testing.T, text string) {
		if cleaned, err := clean([]byte(text)); err == nil {
			require.True(t, utf8.ValidString(cleaned))
			require.NotContains(t, cleaned, "\r")
			require.NotContains(t, cleaned, "\x00")
		}
		doc, err := Decode[document](text)
		require.Equal(t, err == nil, doc != nil)
		data, err := ToJSON(text)
		if err != nil {
			return
		}
		require.True(t, json.Valid(data), "%s", data)
		// JSON takes up to six bytes for one.
		require.LessOrEqual(t, len(data), 6*maxExpandedSize+32*MaxValues)
		manifests, err := Manifests(text)
		require.NoError(t, err)
		require.Equal(t, [][]byte{data}, manifests)
	})
}
