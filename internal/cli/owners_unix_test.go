//go:build unix

package cli

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/test/testenv"
)

func TestOnlyRootRestoresOwners(t *testing.T) {
	t.Parallel()
	if os.Geteuid() != 0 {
		testenv.Unavailable(t, "only root can make another user's file")
	}
	s := newShell(t).withRepository()
	source := tempTree(t, map[string]string{"a": "1"})
	require.NoError(t, os.Chown(filepath.Join(source, "a"), 999, 999))
	s.ok("files", "backup", source, "--name", "monday")
	for ordinary, want := range map[bool]uint32{false: 999, true: 0} {
		s.ordinary = ordinary
		target := t.TempDir()
		s.ok("files", "restore", "monday", target)
		var stat syscall.Stat_t
		require.NoError(t, syscall.Stat(filepath.Join(target, "a"), &stat))
		require.Equal(t, want, stat.Uid)
	}
}
