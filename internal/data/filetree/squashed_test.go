//go:build linux

package filetree

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/storage/repository"
	"cofferdam.dev/cofferdam/internal/storage/repository/repositorytest"
)

var (
	// A squashed root has no power over files, and can still name other IDs. So has one with only these capabilities.
	squashed = []int{unix.CAP_SETUID, unix.CAP_SETGID}
	baseline = append([]int{unix.CAP_DAC_OVERRIDE, unix.CAP_FOWNER, unix.CAP_CHOWN, unix.CAP_FSETID, unix.CAP_SETFCAP, unix.CAP_MKNOD}, squashed...)
)

const confinedVariable = "FILETREE_CONFINED_TASK"

// confinedTask is a restore if it names a snapshot, and otherwise a backup.
type confinedTask struct {
	Config     repository.Config
	Path, Into string
	Snapshot   repository.SnapshotID
	Overwrite  bool
}

// confined runs a task in a process that has only some capabilities.
func (f *fixture) confined(capabilities []int, task confinedTask) (result Result) {
	f.Helper()
	task.Config, task.Into = f.config, f.TempDir()+"/result"
	order, err := json.Marshal(task)
	require.NoError(f, err)
	child := exec.CommandContext(f.Context(), os.Args[0], "-test.run=^TestConfinedProcess$")
	child.Env = append(os.Environ(), confinedVariable+"="+string(order))
	var out []byte
	done := make(chan error)
	go func() {
		runtime.LockOSThread() // The thread ends with the goroutine, and its bounding set with it.
		for capability := range unix.CAP_LAST_CAP + 1 {
			if !slices.Contains(capabilities, capability) {
				_ = unix.Prctl(unix.PR_CAPBSET_DROP, uintptr(capability), 0, 0, 0) // An older kernel lacks some.
			}
		}
		var err error
		out, err = child.CombinedOutput()
		done <- err
	}()
	err = <-done
	require.NoError(f, err, "%s", out)
	text, err := os.ReadFile(task.Into)
	require.NoError(f, err)
	require.NoError(f, json.Unmarshal(text, &result))
	return result
}

// TestConfinedProcess is the other end of confined.
func TestConfinedProcess(t *testing.T) {
	var task confinedTask
	if json.Unmarshal([]byte(os.Getenv(confinedVariable)), &task) != nil {
		return
	}
	repo := repositorytest.Open(t, task.Config)
	var result Result
	var err error
	if task.Snapshot == "" {
		result, err = Backup(t.Context(), repo, task.Path, BackupOptions{Source: testSource, Run: testRun})
	} else if result, err = Restore(t.Context(), repo, task.Snapshot, task.Path, RestoreOptions{Overwrite: task.Overwrite, Tolerance: postgres}); err == nil {
		// This disk imposes nothing, so a comparison lets no owner pass that the restore could not keep.
		_, compared := Compare(t.Context(), repo, task.Snapshot, task.Path, nil, postgres)
		require.Equal(t, strings.Contains(fmt.Sprint(result.Problems), "imposes owners"), compared != nil, "%v", compared)
	}
	require.NoError(t, err)
	text, err := json.Marshal(result)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(task.Into, text, 0o600))
}

func TestASquashedRootActsAsEachFilesOwner(t *testing.T) {
	needRoot(t)
	f := newFixture(t)
	s := f.source
	for _, path := range []string{"db/table", "db/theirs/file", "db/sealed/file", "group/file", "db/roots"} {
		s.text(path, path)
	}
	s.must(os.Symlink("table", s.at("db/link")))
	s.must(os.Lchown(s.at("db/link"), 999, 999))
	s.must(os.Link(s.at("db/table"), s.at("db/theirs/same")))
	s.must(unix.Mkfifo(s.at("db/pipe"), 0o600))
	s.setXattr("db/table", "user.note", []byte("x"))
	for path, o := range map[string][3]int{
		"": {999, 999, 0o700}, "db": {999, 999, 0o700}, "db/table": {999, 999, 0o600}, "db/pipe": {999, 2000, 0o640},
		"db/theirs": {1000, 1000, 0o700}, "db/theirs/file": {1001, 5, 0o400},
		"db/sealed": {999, 999, 0o500}, "db/sealed/file": {999, 999, 0o400},
		"group": {999, 2000, 0o2770}, "group/file": {1000, 1000, 0o600},
	} {
		s.own(path, o[0], o[1], uint32(o[2]))
	}
	want := s.state()
	settle()

	saved := f.confined(squashed, confinedTask{Path: s.root})
	require.Zero(t, saved.Lost, "%v", saved.Problems)
	require.Equal(t, v1alpha1.ConsistencyStill, saved.Stability.Consistency)

	target := newTree(t)
	target.own("", 999, 999, 0o700)
	require.Empty(t, f.confined(squashed, confinedTask{Path: target.root, Snapshot: saved.Snapshot}).Problems)
	require.Equal(t, want, target.state())

	target.writeAt("db/theirs/file", 0, []byte("scribbled"))
	target.must(os.Remove(target.at("db/link")))
	target.text("db/sealed/stray/file", "")
	target.own("db/sealed/stray", 1000, 1000, 0o700)
	target.own("db/pipe", 999, 999, 0o666)
	require.Empty(t, f.confined(squashed, confinedTask{Path: target.root, Snapshot: saved.Snapshot, Overwrite: true}).Problems)
	require.Equal(t, want, target.state())
}

func TestBaselineCapabilitiesSayWhatTheyCannotKeep(t *testing.T) {
	f, _ := newDatabaseFixture(t)
	f.source.setXattr("db/table", "trusted.note", []byte("x"))
	f.source.must(unix.Mknod(f.source.at("device"), unix.S_IFCHR|0o600, int(unix.Mkdev(240, 0))))
	whole := f.backup()

	saved := f.confined(baseline, confinedTask{Path: f.source.root})
	require.Equal(t, []Problem{{Path: ".", Message: errTrustedHidden.Error()}}, saved.Problems)

	target := newTree(t)
	restored := f.confined(baseline, confinedTask{Path: target.root, Snapshot: whole.Snapshot})
	require.Zero(t, restored.Lost)
	require.Regexp(t, `^\["db/table": extended attributes or ACLs were not kept: .*trusted.note.* not permitted\]$`, fmt.Sprint(restored.Problems))
	f.source.must(unix.Removexattr(f.source.at("db/table"), "trusted.note"))
	require.Equal(t, f.source.state(), target.state())
}

func TestWithNoPowersOwnersAndTimesAreReported(t *testing.T) {
	needRoot(t)
	f := newFixture(t)
	f.source.text("file", "content")
	f.source.own("file", 1000, 1000, 0o644)
	f.source.touch("", 1e9, 0)
	target := newTree(t)
	target.own("", 999, 999, 0o777)
	restored := f.confined(nil, confinedTask{Path: target.root, Snapshot: f.backup().Snapshot})
	require.Zero(t, restored.Lost, "%v", restored.Problems)
	require.Regexp(t, `imposes owners.*likewise 1 more.*imposes times.*imposes modes`, fmt.Sprint(restored.Problems))
	require.Equal(t, "content", target.read("file"))
}

func TestAttributesThatABackupCouldNotSeeAreNotLostLater(t *testing.T) {
	needRoot(t)
	f := newFixture(t)
	f.source.text("file", "content")
	f.source.setXattr("file", "trusted.note", []byte("x"))
	settle()
	blind := f.confined(baseline, confinedTask{Path: f.source.root})
	f.repo = repositorytest.Open(t, f.config)
	f.roundTrip()

	before := f.source.state()
	f.restore(blind, f.source, RestoreOptions{Overwrite: true})
	require.Equal(t, before, f.source.state())
}
