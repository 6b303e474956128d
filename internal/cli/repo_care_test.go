package cli

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/internal/storage/repository"
)

func incompressible(seed byte, size int) string {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return string(data)
}

// largestPack returns the path and contents of a directory repository's largest pack of data.
func largestPack(t *testing.T, repo string) (path string, data []byte) {
	t.Helper()
	packs, err := filepath.Glob(filepath.Join(repo, "p", "*", "*.f"))
	require.NoError(t, err)
	for _, pack := range packs {
		if contents := readFile(t, pack); len(contents) > len(data) {
			path, data = pack, []byte(contents)
		}
	}
	return path, data
}

func TestAFlippedBitIsNamedAndTheNextBackupMendsIt(t *testing.T) {
	t.Parallel()
	s := newShell(t).withRepository()
	ledger := incompressible(1, 300<<10)
	source := tempTree(t, map[string]string{"books/ledger.db": ledger, "note": "fine"})
	// Only a file that has lain still for a moment is taken for unchanged.
	written := time.Now()
	require.Eventually(t, func() bool { return time.Since(written) > 100*time.Millisecond }, time.Minute, 10*time.Millisecond)
	s.ok("files", "backup", source, "--name", "monday")
	s.ok("files", "backup", tempTree(t, map[string]string{"other": "data"}), "--name", "spared")
	pack, data := largestPack(t, s.env["COFFERDAM_REPO"])
	data[len(data)/2] ^= 1
	require.NoError(t, os.WriteFile(pack, data, 0o600))

	require.Contains(t, s.ok("repo", "verify"), "--read-data does that")
	found := s.exits(exitFailed, "repo", "verify", "--read-data", "--read-only")
	require.Contains(t, found.stdout, "file books/ledger.db in ")
	require.Contains(t, found.stderr, `affecting backup "monday"`)
	report := decode[verifyReport](t, s.exits(exitFailed, "repo", "verify", "--read-data=100%", "-o", "json").stdout)
	require.Len(t, report.Damaged, 1)
	require.Equal(t, "monday", report.Damaged[0].Name)
	require.Equal(t, "books/ledger.db", report.Damaged[0].Losses[0].Path)
	require.NotEmpty(t, report.Repairs)

	s.ok("files", "backup", source, "--name", "tuesday")
	require.Contains(t, s.ok("repo", "verify", "--read-data"), "No damage in 3 backups")
	target := filepath.Join(t.TempDir(), "out")
	s.ok("files", "restore", "monday", target)
	require.Equal(t, ledger, readFile(t, target, "books/ledger.db"))
}

func TestVerifyMendsFromANamedCopy(t *testing.T) {
	t.Parallel()
	s, copied := newShell(t).withRepository(), filepath.Join(t.TempDir(), "copy")
	ledger := incompressible(1, 300<<10)
	s.ok("files", "backup", tempTree(t, map[string]string{"ledger.db": ledger}), "--name", "monday")
	s.ok("repo", "copy", "--to", copied)
	require.Regexp(t, "has had its turn|has been read since", s.ok("repo", "verify", "--read-data=1"))
	pack, data := largestPack(t, s.env["COFFERDAM_REPO"])
	data[len(data)/2] ^= 1
	require.NoError(t, os.WriteFile(pack, data, 0o600))

	s.refuses("mends nothing", "repo", "verify", "--read-only", "--mend-from", copied)
	s.refuses("--mend-from URL", "repo", "verify", "--mend-from-cacert", pack)
	s.refuses("the repository itself", "repo", "verify", "--mend-from", s.env["COFFERDAM_REPO"])
	require.Regexp(t, `Found and mended: pack \w+-\w+ has damage in 1 chunk(?s:.*)took 1 chunk from the copy`, s.ok("repo", "verify", "--read-data", "--mend-from", copied))
	target := filepath.Join(t.TempDir(), "out")
	s.ok("files", "restore", "monday", target)
	require.Equal(t, ledger, readFile(t, target, "ledger.db"))
}

func TestAWipeIsReportedInDirectMode(t *testing.T) {
	t.Parallel()
	s, source := newShell(t).withRepository(), tempTree(t, map[string]string{"ledger.db": incompressible(1, 300<<10)})
	s.ok("files", "backup", source, "--name", "monday")
	require.NoError(t, os.Remove(filepath.Join(source, "ledger.db")))
	const change = "directory: 100% of it is gone; the last backup before that is monday"
	require.Contains(t, s.ok("files", "backup", source, "--name", "tuesday"), change)
	require.Contains(t, s.ok("backup", "describe", "tuesday"), change)
	require.Regexp(t, `tuesday +Completed \(sharp change\)`, s.ok("backup", "get"))
}

func TestARepositoryWithoutItsSettingsIsOnlyRead(t *testing.T) {
	t.Parallel()
	s := newShell(t).withRepository()
	for _, name := range []string{"kopia.blobcfg.f", "cofferdam_f_blobcfg.f"} {
		require.NoError(t, os.Remove(filepath.Join(s.env["COFFERDAM_REPO"], name)))
	}
	require.Contains(t, s.exits(exitFailed, "files", "backup", t.TempDir(), "--name", "unlocked").stderr, "can only be read")
	require.Contains(t, s.exits(exitFailed, "repo", "verify").stdout, "Problem: neither copy of the settings")
	require.Contains(t, s.ok("repo", "info"), "can only be read")
}

func TestLostObjectsAreNamedByResourceAndNamespace(t *testing.T) {
	t.Parallel()
	for path, want := range map[string]string{
		"objects/deployments.apps/v1.shop.jsonl": "deployments.apps in namespace shop",
		"objects/namespaces/v1._cluster.jsonl":   "namespaces",
		"objects/secrets":                        "secrets",
		"":                                       "all its objects",
		"log.txt":                                "log.txt",
	} {
		require.Equal(t, want, lossOfObjects(repository.Loss{Source: repository.Source{Kind: repository.SourceBackup}, Path: path}).Description)
	}
}

func TestCopyPruneAndChangePassword(t *testing.T) {
	t.Parallel()
	s := newShell(t).withRepository()
	s.ok("files", "backup", tempTree(t, map[string]string{"a": incompressible(2, 100<<10)}), "--name", "monday")
	second, newKey := filepath.Join(t.TempDir(), "copy"), tempFile(t, "\ufeffnew key\r\n")
	require.Equal(t, 1, decode[repository.CopyResult](t, s.ok("repo", "copy", "--to", second, "-o", "json")).Copied)

	s.ok("backup", "delete", "monday", "--confirm")
	require.Contains(t, s.ok("repo", "prune", "--dry-run"), "Would free:")
	pruned := decode[repository.PruneResult](t, s.ok("repo", "prune", "-o", "json"))
	require.Greater(t, pruned.ReclaimableBytes, int64(100<<10))
	require.True(t, pruned.ReclaimableAt.After(time.Now().Add(12*time.Hour)))

	for range 2 { // The second is as after an interruption.
		require.Contains(t, s.ok("repo", "change-password", "--new-password-file", newKey), "cofferdam repo rotate-key")
	}
	s.refuses("wrong key", "repo", "info")
	s.refuses("keeps its own", "repo", "copy", "--to", second, "--password-file", newKey)
	s.ok("repo", "copy", "--to", second, "--password-file", newKey, "--to-password-file", tempFile(t, "open sesame"))
	require.Contains(t, s.ok("backup", "get", "--repo", second), "monday")
}

func TestRotatingTheKey(t *testing.T) {
	t.Parallel()
	s, files := newShell(t), tempTree(t, map[string]string{"note": "hello"})
	s.env["COFFERDAM_REPO"], s.env[passwordVariable] = t.TempDir(), "leaked"
	copied, rotated, moved, newKey := t.TempDir(), t.TempDir(), t.TempDir(), tempFile(t, "\ufeffsafe\r\n")
	s.ok("repo", "init")
	s.ok("files", "backup", files, "--name", "monday")
	s.ok("repo", "copy", "--to", copied)

	s.refuses("--new-password-file", "repo", "rotate-key", "--to", rotated)
	s.refuses("--to URL", "repo", "rotate-key", "--new-password-file", newKey)
	s.refuses("the repository itself", "repo", "rotate-key", "--to", s.env["COFFERDAM_REPO"], "--new-password-file", newKey)
	s.refuses("not empty", "repo", "rotate-key", "--to", files, "--new-password-file", newKey)
	require.Contains(t, s.ok("repo", "rotate-key", "--to", rotated, "--new-password-file", newKey), "has 1 backup, under a new master key")
	require.Contains(t, s.ok("repo", "info"), "has moved to "+rotated)
	s.refuses("has moved to "+rotated, "repo", "move", "--to", moved)

	s.env["COFFERDAM_REPO"] = rotated
	s.refuses("wrong key", "backup", "get")
	s.env[passwordVariable] = "safe"
	s.ok("files", "backup", files, "--name", "tuesday")
	s.refuses("before the key was rotated", "repo", "copy", "--to", copied, "--to-password-file", tempFile(t, "leaked"))
	require.Equal(t, 2, decode[repository.MoveResult](t, s.ok("repo", "move", "--to", moved, "-o", "json")).Backups)
	s.ok("backup", "verify", "monday", "--read-data", "--repo", moved)
}

func TestTheDefaultRepositoryFollowsItsNewKey(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	s.terminal, s.env["XDG_DATA_HOME"] = true, tempTree(t, map[string]string{"cofferdam/key": "older\n"})
	s.ok("repo", "init")
	s.ok("repo", "change-password", "--new-password-file", tempFile(t, "newer"))
	s.ok("repo", "info")
	aside, err := filepath.Glob(filepath.Join(s.env["XDG_DATA_HOME"], "cofferdam", "key.until-*"))
	require.NoError(t, err)
	require.Len(t, aside, 1)
	require.Equal(t, "older\n", readFile(t, aside[0]))
}

func TestRepositoryCareRefusesBadInput(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	s.env["COFFERDAM_REPO"], s.env[passwordVariable] = t.TempDir(), "open sesame"
	s.refuses("0 to 100", "repo", "verify", "--read-data=101")
	s.refuses("--to URL", "repo", "copy")
	s.refuses("takes no credentials", "repo", "copy", "--to", t.TempDir(), "--to-credentials-file", tempFile(t, "[default]"))
	s.refuses("--new-password-file", "repo", "change-password")
	s.refuses("empty", "repo", "change-password", "--new-password-file", tempFile(t, " \n"))
	s.refuses("needs an S3 bucket", "repo", "init", "--lock-mode", "Compliance", "--lock-period", "30d")
	s.refuses("both a mode", "repo", "init", "--lock-period", "30d")
	s.refuses("repo init", "repo", "prune")
}
