package fsat

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestNamesThatWindowsWouldMisread(t *testing.T) {
	for _, name := range []string{
		"", "..", `..\up`, `\\host\share`, "C:", "C:file", "file:stream", "a/b", "what?", "a*", `"a"`, "<a>", "a|b", "line\n", "\xff",
		"dot.", "space ", "CON", "nul", "Nul.txt", "aux .tar.gz", "COM1", "lpt9.log", "COM¹", "CONIN$",
	} {
		require.ErrorIs(t, checkWindowsName(name), errWindowsName, "%q", name)
	}
	for _, name := range []string{".", ".hidden", "a b", "console", "COM10", "null.txt", "a.con", "naïve", "~1", "$x"} {
		require.NoError(t, checkWindowsName(name), "%q", name)
	}
}
