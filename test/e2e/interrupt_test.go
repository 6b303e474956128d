package e2e

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestCtrlCCleansUp(t *testing.T) {
	t.Parallel()
	u, s := newUser(t).withDirectory(), newShop(t)
	s.addUnmountedClaim("archive")
	s.addRandomFile("archive", 32)

	for _, signal := range []os.Signal{os.Interrupt, syscall.SIGTERM} {
		backup := u.start(s.backup("shop", "--bandwidth", "256Ki")...)
		u.awaitRunningMover()
		require.NoError(t, backup.Process.Signal(signal))
		r := backup.wait()
		require.Equal(t, 1, r.status)
		require.True(t, strings.HasSuffix(r.stderr, "Interrupted. Run the same command again to resume.\n"))
		u.requireNoLitter(s.namespace)
	}
	u.requireNoBackups()
}

func TestKilledRunsResume(t *testing.T) {
	t.Parallel()
	u, s := newUser(t).withBucket(), newShop(t)
	s.addUnmountedClaim("archive")
	s.addRandomFile("archive", 12)
	data, archive := s.fingerprint("data"), s.fingerprint("archive")
	killOnceDataIsDone := func(args []string) {
		c := u.start(args...)
		c.awaitProgress(`/data: .* in \d`)
		require.NoError(t, c.Process.Kill())
		require.Equal(t, -1, c.wait().status, "it was still running")
	}

	backup := s.backup("shop", "--bandwidth", "1Mi")
	killOnceDataIsDone(backup)
	u.requireNoBackups()
	u.ok(backup...)
	u.requireNoLitter(s.namespace)
	require.Less(t, u.describe("backup", "shop").volume(t, "data").MovedBytes, int64(100000), "its 300 kB were not uploaded again")
	requireOneMessage(t, u.exits(2, backup...), "shop")

	clone, mapping := s.clone()
	restore := []string{"restore", "create", "--from-backup", "shop", mapping, "--bandwidth", "1Mi"}
	killOnceDataIsDone(restore)
	u.ok(restore...)
	u.requireNoLitter(clone.namespace)
	require.Equal(t, data, clone.fingerprint("data"))
	require.Equal(t, archive, clone.fingerprint("archive"))
	clone.requireServing()
	require.Regexp(t, `^NAME.*\nshop-\d+ +shop +Completed.*\n$`, u.ok("restore", "get"))
}
