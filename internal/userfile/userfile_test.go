package userfile_test

import (
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/userfile"
)

type sample struct {
	Version string            `json:"version"`
	Names   []string          `json:"names"`
	Labels  map[string]string `json:"matchLabels"`
	Value   userfile.Literal  `json:"value"`
	Inner   *sample           `json:"inner"`
}

const cleanSample = "version: v1\nnames: [é, b]\nmatchLabels:\n  Tier: 1.10\nvalue: ' x '\n"

func utf16(t *testing.T, order unicode.Endianness, text string) string {
	encoded, err := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(text)
	require.NoError(t, err)
	return encoded
}

func save(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "rules.yaml")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	want := &sample{Version: "v1", Names: []string{"é", "b"}, Labels: map[string]string{"Tier": "1.10"}, Value: " x "}
	crlf := strings.ReplaceAll(cleanSample, "\n", "\r\n")
	const manifest = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: rules}\n"
	for name, text := range map[string]string{
		"clean":            cleanSample,
		"BOM":              "\ufeff" + cleanSample,
		"CRLF":             crlf,
		"CR":               strings.ReplaceAll(cleanSample, "\n", "\r"),
		"UTF-16LE":         utf16(t, unicode.LittleEndian, crlf),
		"UTF-16BE":         utf16(t, unicode.BigEndian, cleanSample),
		"markers":          "---\n# rules\n---\n" + cleanSample + "---\n",
		"case and spaces":  "VERSION : ' v1 '  \nNames: ['é ', b]\n' matchlabels': {'Tier ': 1.10}\nvalue: ' x '",
		"JSON with tabs":   "{\n\t\"version\": \"v1\",\n\t\"names\": [\"\\u00e9\",\"b\"],\n\t\"matchLabels\": {\"Tier\":\"1.10\"},\n\t\"value\": \" x \"\n}",
		"merge keys":       "<<: [{version: v0, names: [é, b]}, {names: [c]}]\nversion: v1\nmatchLabels: {Tier: 1.10}\nvalue: ' x '\ninner:\n",
		"ConfigMap":        manifest + "data:\n  any.yaml: |\n    " + strings.ReplaceAll(cleanSample, "\n", "\n    "),
		"binary ConfigMap": manifest + "binaryData:\n  any: " + base64.StdEncoding.EncodeToString([]byte(utf16(t, unicode.LittleEndian, crlf))),
	} {
		t.Run(name, func(t *testing.T) {
			read, err := userfile.Read(save(t, text))
			require.NoError(t, err)
			for _, source := range []string{read, text} {
				got, err := userfile.Decode[sample](source)
				require.NoError(t, err)
				require.Equal(t, want, got)
			}
		})
	}
}

func TestJSONEscapes(t *testing.T) {
	got, err := userfile.Decode[sample](`{"value": "\ud83d\ude00 \\ud83d\\ude00 \/"}`)
	require.NoError(t, err)
	require.Equal(t, userfile.Literal(`😀 \ud83d\ude00 /`), got.Value)
}

func aliasBomb() string {
	text := "a0: &a0 [x, x, x, x, x, x, x, x, x]\n"
	for i := 1; i < 12; i++ {
		text += fmt.Sprintf("a%d: &a%d [%s]\n", i, i, strings.Repeat(fmt.Sprintf("*a%d, ", i-1), 9))
	}
	return text
}

func TestRefusals(t *testing.T) {
	for _, c := range []struct{ text, want string }{
		{"version: v1\nnmes: [a]", `line 2: unknown key "nmes" (did you mean "names"?)`},
		{"version: v1\nversion: v2", `line 2: key "version" was already given on line 1`},
		{"version: v1\nVersion: v2", `line 2: key "Version" was already given on line 1`},
		{"matchLabels: {a: b, 'a ': c}", `key "a " was already given`},
		{"version: v1\n---\nversion: v1", "line 2: a second document"},
		{"names: a", "line 1: names must be a list, not a single value"},
		{"version: [v1]", "version must be a single value, not a list"},
		{"names:\n- a\n-\n", "line 3: an item of names is empty"},
		{"- a", "the document must be a mapping"},
		{"inner:\n\tversion: v1", "line 2 is indented with a tab"},
		{"names: [*]", `put quotes around a value that starts with "*"`},
		{"version: !prod", `put quotes around a value that starts with "!"`},
		{"version: v1\n# caf\xe9", "line 2 is not UTF-8"},
		{"```yaml\nversion: v1\n```", "line 1 is a Markdown fence"},
		{"// rules\n{\n\"version\": \"v1\"}", "line 1 has a comment"},
		{"version:\u00a0v1\nnames: [a]", "line 1 has a no-break space"},
		{"inner:\n\u00a0\u00a0version: v1", "line 2 is indented with a tab or a special space"},
		{"names: [secrets\u200b]", `invisible character: "secrets\u200b"`},
		{"apiVersion: v1\nkind: Secret", `only one with "kind: ConfigMap"`},
		{"# nothing\n", "empty"},
		{"[a]: b", "a key must be plain text"},
		{"<<: a", `"<<" takes only mappings`},
		{"value: " + strings.Repeat("[", 65) + strings.Repeat("]", 65), "limit of 64 levels"},
		{strings.Repeat("[", 500_000), "depth"},
		{"inner: &self {inner: *self}", "limit of 64 levels"},
		{aliasBomb(), "with aliases expanded"},
		{"version: &a " + strings.Repeat("x", 500_000) + "\nnames: [" + strings.Repeat("*a, ", 20) + "]", "with aliases expanded"},
		{"#" + strings.Repeat("x", userfile.MaxSize), "limit of 1 MiB"},
		{"kind: ConfigMap\ndata: {a: x, b: y}", `exactly one data key, and has 2 ["a" "b"]`},
		{"kind: ConfigMap\ndata:\n  a:\n    version: v1", `put "|" after its colon`},
		{"kind: ConfigMap\ndata: {a: 'bad: 1'}", `in the ConfigMap's data: line 1: unknown key "bad"`},
	} {
		_, err := userfile.Decode[sample](c.text)
		require.ErrorContains(t, err, c.want, "%.60q", c.text)
		require.True(t, badinput.Is(err))
	}
}

func TestReadRefusals(t *testing.T) {
	for path, want := range map[string]string{
		save(t, " \n"): "empty",
		save(t, strings.Repeat("x", userfile.MaxSize+1)): "limit of 1 MiB",
		t.TempDir():                          "is a directory",
		filepath.Join(t.TempDir(), "absent"): "no such file",
	} {
		_, err := userfile.Read(path)
		require.ErrorContains(t, err, want)
		require.ErrorContains(t, err, path)
		require.True(t, badinput.Is(err))
	}
}

func TestToJSONTypesValuesAsKubectlDoes(t *testing.T) {
	data, err := userfile.ToJSON("a: &x {on1: yes, s: 'yes', big: 9007199254740993, gone: }\nb: *x\nday: 2024-01-02\nmode: 0644\nText: |\n  one\n  two\n")
	require.NoError(t, err)
	const inner = `{"big":9007199254740993,"gone":null,"on1":true,"s":"yes"}`
	require.Equal(t, `{"Text":"one\ntwo\n","a":`+inner+`,"b":`+inner+`,"day":"2024-01-02","mode":420}`, string(data))
}

func TestKeysThatKubectlWouldMergeAreRefused(t *testing.T) {
	for _, text := range []string{"0: a\n.0: b", "data: [{y: a, 'true': b}]", "0x10: a\n'16': b"} {
		_, err := userfile.ToJSON(text)
		require.ErrorContains(t, err, "two keys of one mapping", text)
	}
}
