package userfile

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/test/capped"
)

func TestLimitsOfADocument(t *testing.T) {
	if !capped.Enter(t) {
		return
	}
	nested := func(levels int) string { return strings.Repeat("[", levels) + "a" + strings.Repeat("]", levels) }
	list := func(values int) string { return "[" + strings.Repeat("a,", values-1) + "]" }
	aliased := func(times int) string {
		return "[&a " + strings.Repeat("x", 64<<10) + strings.Repeat(",*a", times) + "]"
	}
	doubling := "a0: &a0 [x]\n"
	for i := range 40 {
		doubling += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
	}
	for i, within := range []string{strings.Repeat("a", MaxSize), nested(MaxDepth), list(MaxValues), aliased(63)} {
		_, err := parse(within)
		require.NoError(t, err, "case %d", i)
	}
	for i, over := range []struct{ text, want string }{
		{strings.Repeat("a", MaxSize+1), "limit of 1 MiB"},
		{nested(MaxDepth + 1), "limit of 64 levels"},
		{nested(500_000), "max depth"},
		{"&a [*a]", "limit of 64 levels"},
		{list(MaxValues + 1), "limit of 200000 values"},
		{doubling, "limit of 200000 values"},
		{aliased(50_000), "4 MiB"},
	} {
		_, err := ToJSON(over.text)
		require.ErrorContains(t, err, over.want, "case %d", i)
	}
	_, err := Manifests(strings.Repeat(aliased(40)+"\n---\n", 2))
	require.ErrorContains(t, err, "4 MiB", "documents share the limits")

	sparse := filepath.Join(t.TempDir(), "rules.yaml")
	require.NoError(t, os.WriteFile(sparse, nil, 0o600))
	require.NoError(t, os.Truncate(sparse, 4<<30))
	_, err = Read(sparse)
	require.ErrorContains(t, err, "limit of 1 MiB")
}
