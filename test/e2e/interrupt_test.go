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
		backup := u.Start(s.backup("shop", "--bandwidth", "256Ki")...)
		u.awaitRunningMover()
		r := backup.Signal(signal).Exits(1)
		require.True(t, strings.HasSuffix(r.Stderr, "Interrupted. Run the same command again to resume.\n"))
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
		u.Start(args...).AwaitProgress(`/data: .* in \d`).Signal(os.Kill).Exits(-1)
	}

	backup := s.backup("shop", "--bandwidth", "1Mi")
	killOnceDataIsDone(backup)
	u.requireNoBackups()
	u.ok(backup...)
	u.requireNoLitter(s.namespace)
	require.Less(t, u.describe("backup", "shop").volume(t, "data").MovedBytes, int64(100000), "its 300 kB were not uploaded again")
	requireOneMessage(t, u.Run(2, backup...), "shop")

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
