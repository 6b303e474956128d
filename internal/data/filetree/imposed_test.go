//go:build linux

package filetree

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"cofferdam.dev/cofferdam/test/testenv"
)

// Options that make bindfs behave like other people's volumes.
const (
	likeEFS        = "--force-user=999 --force-group=999 --chown-deny --chgrp-deny --xattr-none"
	likeAnotherEFS = "--force-user=1000 --force-group=1000 --chown-deny --chgrp-deny --xattr-none"
	likeAzureFiles = "--force-user=0 --force-group=0 --perms=a+rwx --chown-ignore --chgrp-ignore --chmod-ignore --xattr-none"
)

var postgres = &Tolerance{Users: []User{{UID: 999, GID: 999}}}

func newBindfs(t *testing.T, options string) tree {
	t.Helper()
	behind, root := newQuickTree(t), t.TempDir()
	needRoot(t)
	behind.must(os.Chmod(behind.root, 0o777))
	if out, err := exec.CommandContext(t.Context(), "bindfs", append(strings.Fields(options), behind.root, root)...).CombinedOutput(); err != nil {
		testenv.Unavailable(t, fmt.Sprintf("cannot mount bindfs: %v %s", err, out))
	}
	t.Cleanup(func() {
		require.NoError(t, unix.Unmount(root, 0), "a descriptor was left open")
		testenv.Eventually(t, func() error { return testenv.Matches("^$", bindfsOf(behind.root)) })
	})
	return tree{t, root}
}

// bindfsOf returns the process that still serves a directory, and so keeps it busy.
func bindfsOf(dir string) string {
	pids, _ := exec.Command("pgrep", "-f", "^bindfs .* "+dir+" ").Output() //nolint:noctx // The test's has ended.
	return string(pids)
}

func (t tree) own(path string, uid, gid int, mode uint32) {
	t.Helper()
	t.must(os.Lchown(t.at(path), uid, gid))
	t.must(unix.Chmod(t.at(path), mode))
}

func newDatabaseFixture(t *testing.T) (*fixture, Result) {
	t.Helper()
	needRoot(t)
	f := newFixture(t)
	s := f.source
	s.text("db/table", "rows")
	s.text("db/other", "more rows")
	s.text("readme", "for all")
	s.text("run", "#!/bin/sh")
	s.must(os.Symlink("table", s.at("db/link")))
	s.own("db/table", 999, 999, 0o600)
	s.own("db/other", 999, 2000, 0o640)
	s.own("db", 999, 999, 0o700)
	s.own("run", 0, 0, 0o755)
	s.own("", 0, 0, 0o755)
	s.setXattr("readme", "user.note", []byte("x"))
	return f, f.backup()
}

func TestAVolumeThatImposesMetadata(t *testing.T) {
	f, saved := newDatabaseFixture(t)
	for title, c := range map[string]struct {
		options string
		want    []string
	}{
		"EFS":            {likeEFS, []string{"imposes owners", "ACLs were not kept"}},
		"Azure Files":    {likeAzureFiles, []string{"imposes owners", "imposes modes", "ACLs were not kept"}},
		"chown denied":   {"--chown-deny --chgrp-deny", nil},
		"chown ignored":  {"--chown-ignore --chgrp-ignore", nil},
		"chmod denied":   {"--chmod-deny", []string{"imposes modes"}},
		"chmod ignored":  {"--chmod-ignore", []string{"imposes modes"}},
		"xattrs refused": {"--xattr-ro", []string{"ACLs were not kept"}},
	} {
		t.Run(title, func(t *testing.T) {
			target := newBindfs(t, c.options)
			for _, overwrite := range []bool{false, false, true} { // the second finds the files of the first
				result, err := Restore(t.Context(), f.repo, saved.Snapshot, target.root, RestoreOptions{Tolerance: postgres, Overwrite: overwrite})
				require.NoError(t, err)
				require.Zero(t, result.Lost, "%v", result.Problems)
				require.LessOrEqual(t, result.Warnings, 3, "one warning stands for all files")
				for _, want := range c.want {
					require.Regexp(t, want+"|imposes metadata", fmt.Sprint(result.Problems))
				}
				if c.want == nil {
					require.Empty(t, result.Problems, "files were made as their owners")
				}
			}
			require.Equal(t, "rows", target.read("db/table"))
			require.NotZero(t, target.stat("run").Mode&0o001)
			names, err := os.ReadDir(target.root)
			require.NoError(t, err)
			require.Len(t, names, 3, "no probe is left")

			_, err = Compare(t.Context(), f.repo, saved.Snapshot, target.root, nil, postgres)
			require.NoError(t, err)
			target.writeAt("db/table", 0, []byte("R"))
			_, err = Compare(t.Context(), f.repo, saved.Snapshot, target.root, nil, postgres)
			require.ErrorIs(t, err, ErrDiffers)
		})
	}
}

func TestARestoreStopsBeforeItLocksTheWorkloadOut(t *testing.T) {
	f, saved := newDatabaseFixture(t)
	target := newBindfs(t, likeAnotherEFS)
	target.text("db/table", "the workload's own")
	restore := func(tolerance *Tolerance) (Result, error) {
		return Restore(t.Context(), f.repo, saved.Snapshot, target.root, RestoreOptions{Tolerance: tolerance, Overwrite: true})
	}
	for want, tolerance := range map[string]*Tolerance{
		"the workload's user 999 loses its access rwx: here it is 1000:1000 0700, and was 999:999 0700": postgres,
		"the pod sets no runAsUser, and its owner 999 loses":                                            {Users: []User{{UID: UnknownUser}}},
		`"db/other": the workload's user 7 loses its access r--`:                                        {Users: []User{{UID: 0}, {UID: 7, Groups: []uint32{2000}}}},
	} {
		_, err := restore(tolerance)
		require.ErrorIs(t, err, ErrImposed)
		require.ErrorContains(t, err, want)
		require.ErrorContains(t, err, "fileOwners target")
		require.Equal(t, "the workload's own", target.read("db/table"))
	}

	result, err := restore(&Tolerance{Users: postgres.Users, AcceptAll: true})
	require.NoError(t, err)
	require.Zero(t, result.Lost)
	require.Contains(t, fmt.Sprint(result.Problems), "the workload has less access")
	require.Equal(t, "rows", target.read("db/table"))

	result, err = restore(nil)
	require.NoError(t, err)
	require.NotZero(t, result.Lost, "without a tolerance every difference is a loss")
}

func TestARootWhoseOwnerIsImposedStaysOpenToTheWorkload(t *testing.T) {
	needRoot(t)
	f := newFixture(t)
	f.source.own("", 999, 999, 0o700)
	target := newBindfs(t, "--chown-deny")
	result, err := Restore(t.Context(), f.repo, f.backup().Snapshot, target.root, RestoreOptions{Tolerance: postgres})
	require.NoError(t, err)
	require.Zero(t, result.Lost, "%v", result.Problems)
	require.Contains(t, fmt.Sprint(result.Problems), "keeps the mode 0777")
	require.EqualValues(t, 0o777, target.stat("").Mode&0o777)
}

func TestAnACLThatTheWorkloadNeedsCannotBeDropped(t *testing.T) {
	needRoot(t)
	f := newFixture(t)
	f.source.text("shared", "content")
	f.source.setXattr("shared", accessACL, acl(999))
	saved := f.backup()
	for uid, lost := range map[uint32]int{999: 1, 1000: 0} {
		result, err := Restore(t.Context(), f.repo, saved.Snapshot, newMount(t, "ramfs", "").root, RestoreOptions{Tolerance: &Tolerance{Users: []User{{UID: uid, GID: uid}}}})
		require.NoError(t, err)
		require.Equal(t, lost, result.Lost, "%v", result.Problems)
		require.Contains(t, fmt.Sprint(result.Problems), "ACLs were not kept")
	}
}

func TestADifferenceThatTheVolumeDidNotImposeIsContent(t *testing.T) {
	f, saved := newDatabaseFixture(t)
	target := newBindfs(t, "")
	f.restore(saved, target, RestoreOptions{Tolerance: postgres})
	target.must(os.Chmod(target.at("readme"), 0o666))
	_, err := Restore(t.Context(), f.repo, saved.Snapshot, target.root, RestoreOptions{Tolerance: postgres})
	require.ErrorIs(t, err, ErrNotEmpty)
}

func TestSecurityLabelsAreLeftToTheTarget(t *testing.T) {
	const label = "security.selinux"
	f := newFixture(t)
	f.source = newMount(t, "tmpfs", "")
	f.source.text("file", "content")
	if err := unix.Setxattr(f.source.at("file"), label, []byte("system_u:object_r:container_file_t:s0:c1,c2"), 0); err != nil {
		testenv.Unavailable(t, "cannot set a label: "+err.Error())
	}
	target := newMount(t, "tmpfs", "")
	f.restore(f.backup(), target, RestoreOptions{})
	require.False(t, slices.ContainsFunc(target.xattrs(target.at("file")), func(x string) bool { return strings.Contains(x, "c1,c2") }))
}

func TestADroppedACLLeavesNoAccessToTheWholeGroup(t *testing.T) {
	f := newFixture(t)
	f.source.text("private", "for one more user")
	f.source.own("private", 999, 999, 0o600)
	f.source.setXattr("private", accessACL, acl(5))
	require.NotZero(t, f.source.stat("private").Mode&0o070, "these bits are now the ACL's mask")
	target := newBindfs(t, "--xattr-none")
	_, err := Restore(t.Context(), f.repo, f.backup().Snapshot, target.root, RestoreOptions{Tolerance: postgres})
	require.NoError(t, err)
	require.Zero(t, target.stat("private").Mode&0o070)
}

func TestWhatAPodDoesNotSayOfItsUserIsNotTakenForRoot(t *testing.T) {
	for name, c := range map[string]struct {
		user     User
		uid, gid int
	}{
		"no runAsGroup": {User{UID: 999, GID: UnknownUser}, 999, 999},
		"only fsGroup":  {User{UID: UnknownUser, GID: UnknownUser, Groups: []uint32{2000}}, 0, 2000},
	} {
		f := newFixture(t)
		f.source.text("table", "rows")
		f.source.own("table", c.uid, c.gid, 0o660)
		target := newBindfs(t, "--force-user=0 --force-group=0 --chown-ignore --chgrp-ignore")
		_, err := Restore(t.Context(), f.repo, f.backup().Snapshot, target.root, RestoreOptions{Tolerance: &Tolerance{Users: []User{c.user}}})
		require.ErrorIs(t, err, ErrImposed, name)
	}
}
