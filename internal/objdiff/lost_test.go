package objdiff

import (
	"testing"

	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/internal/kube"
)

func TestLostIgnoresOnlyAdditions(t *testing.T) {
	sent, err := kube.ParseObject(`{"a": {"n": 9007199254740993, "none": null, "empty": {}}, "list": [{"name": "x", "v": 1}, {"name": "y"}]}`).Unstructured()
	require.NoError(t, err)
	const number, list = `"a": {"n": 9007199254740993}`, `"list": [{"name": "x", "v": 1}, {"name": "y"}]`
	for answer, want := range map[string][]string{
		number + `, "more": 1, "list": [{"name": "injected"}, {"name": "x", "v": 1, "default": true}, {"name": "y"}]`: nil,
		`"a": {"n": 9007199254740992}, ` + list:                     {"a.n"},
		`"a": ["n"], ` + list:                                       {"a.n"},
		number + `, "list": [{"name": "x", "v": 2}, {"name": "y"}]`: {"list[0].v"},
		number + `, "list": [{"name": "y"}, {"name": "x", "v": 1}]`: {"list[1]"},
		number: {"list[0]", "list[1]"},
	} {
		got, err := kube.ParseObject("{" + answer + "}").Unstructured()
		require.NoError(t, err)
		require.Equal(t, want, Lost(sent, got), answer)
	}
}
