//go:build linux

package freezer

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/util/rand"

	"cofferdam.dev/cofferdam/test/testenv"
)

// TestMain lets the test's binary play a Guard, or a Freezer whose work never ends.
func TestMain(m *testing.M) {
	var err error
	switch role, dir := os.Getenv("FREEZER_ROLE"), os.Getenv("FREEZER_DIR"); role {
	case "":
		os.Exit(m.Run())
	case "guard":
		err = Guard(context.Background(), dir)
	case "freezer":
		f, _ := Start(dir)
		cgroups, _ := Find(os.Args[1], os.Args[2:3])
		bound, _ := time.ParseDuration(os.Args[3])
		_, err = f.Pause(context.Background(), cgroups, bound, func(context.Context) error {
			time.Sleep(time.Hour)
			return nil
		})
	}
	if err != nil {
		panic(err)
	}
}

// container is a process in a cgroup of the test's own.
type container struct {
	*testing.T
	Cgroup
	root, id, dir string
}

func onBothVersions(t *testing.T, test func(*testing.T, container)) {
	for _, version := range []struct{ kind, options, at string }{{"cgroup", "freezer", "freezer"}, {"cgroup2", "", ""}} {
		t.Run(version.kind, func(t *testing.T) {
			c := container{T: t, root: t.TempDir(), id: rand.String(64), dir: t.TempDir()}
			mount := filepath.Join(c.root, version.at)
			require.NoError(t, os.MkdirAll(mount, 0o700))
			if err := unix.Mount("none", mount, version.kind, 0, version.options); err != nil {
				testenv.Unavailable(t, "cannot mount: "+err.Error())
			}
			t.Cleanup(func() { require.NoError(t, unix.Unmount(mount, unix.MNT_DETACH)) })
			own := filepath.Join(mount, "cri-containerd-"+c.id+".scope")
			require.NoError(t, os.Mkdir(own, 0o755))
			t.Cleanup(func() { require.NoError(t, os.Remove(own)) })
			if version.kind == "cgroup2" {
				_, err := Find(c.root, []string{c.id})
				require.ErrorContains(t, err, "no cgroup with the processes", "freezing an empty cgroup would pause nothing")
			}

			writer := c.start(exec.Command("sleep", "3600"))
			require.NoError(t, os.WriteFile(filepath.Join(own, "cgroup.procs"), []byte(strconv.Itoa(writer.Process.Pid)), 0))
			found, err := Find(c.root, []string{c.id})
			require.NoError(t, err)
			c.Cgroup = found[0]
			t.Cleanup(func() { require.NoError(t, c.thaw()) })
			require.Equal(t, Cgroup{own, version.at == ""}, c.Cgroup)
			test(t, c)
		})
	}
}

func (c container) start(cmd *exec.Cmd) *exec.Cmd {
	require.NoError(c, cmd.Start())
	c.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	return cmd
}

func (c container) play(role string, bound time.Duration) *exec.Cmd {
	cmd := exec.Command(os.Args[0], c.root, c.id, bound.String())
	cmd.Env, cmd.Stderr = append(os.Environ(), "FREEZER_ROLE="+role, "FREEZER_DIR="+c.dir), os.Stderr
	return c.start(cmd)
}

func (c container) await(frozen bool) {
	require.Eventually(c, func() bool { return c.frozen() == frozen }, time.Minute, time.Millisecond, "frozen should be %t", frozen)
}

func (c container) freezer() *Freezer {
	f, err := Start(c.dir)
	require.NoError(c, err)
	c.Cleanup(func() { _ = f.Close() })
	return f
}

func TestWorkRunsWhileTheContainerIsFrozen(t *testing.T) {
	onBothVersions(t, func(t *testing.T, c container) {
		guard, f := c.play("guard", 0), c.freezer()
		pause := func(bound time.Duration, work func(context.Context) error) error {
			_, err := f.Pause(t.Context(), []Cgroup{c.Cgroup}, bound, work)
			require.False(t, c.frozen())
			return err
		}
		failure := errors.New("the work failed")
		require.ErrorIs(t, pause(time.Hour, func(context.Context) error { return failure }), failure)
		require.NoError(t, pause(time.Hour, func(context.Context) error {
			require.True(t, c.frozen())
			return nil
		}))
		require.ErrorIs(t, pause(time.Second, func(context.Context) error {
			c.await(false)
			return nil
		}), ErrOverran)
		require.ErrorContains(t, pause(time.Hour, func(context.Context) error { return c.thaw() }), "ended the pause early")

		require.NoError(t, c.freeze())
		c.await(true)
		_, err := f.Pause(t.Context(), []Cgroup{c.Cgroup}, time.Hour, nil)
		require.ErrorContains(t, err, "something else has paused it")
		require.NoError(t, f.Close())
		require.NoError(t, guard.Wait())
		require.True(t, c.frozen(), "another's pause is not ours to end")
	})
}

func TestNothingIsFrozenWithoutAGuard(t *testing.T) {
	onBothVersions(t, func(t *testing.T, c container) {
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		defer cancel()
		_, err := c.freezer().Pause(ctx, []Cgroup{c.Cgroup}, time.Hour, nil)
		require.ErrorContains(t, err, "guard")
	})
}

func TestAPauseEndsWhateverHappens(t *testing.T) {
	const none, kill, hang = syscall.Signal(0), syscall.SIGKILL, syscall.SIGSTOP
	for _, toFreezer := range []syscall.Signal{none, kill, hang} {
		for _, toGuard := range []syscall.Signal{none, kill, hang} {
			t.Run(fmt.Sprintf("freezer %v, guard %v", toFreezer, toGuard), func(t *testing.T) {
				t.Parallel()
				onBothVersions(t, func(t *testing.T, c container) {
					bound := 2 * time.Second
					if toFreezer == kill {
						bound = time.Hour // its death alone must end the pause
					}
					guard, freezer := c.play("guard", 0), c.play("freezer", bound)
					c.await(true)
					require.NoError(t, guard.Process.Signal(toGuard))
					time.Sleep(5 * guardInterval) // a signal takes a moment
					require.NoError(t, freezer.Process.Signal(toFreezer))
					if toFreezer != none && toGuard != none {
						require.True(t, c.frozen(), "both faults must have struck in the pause")
						// This is the kubelet's probe.
						require.Eventually(t, func() bool { return Check(c.dir) == nil && !c.frozen() }, time.Minute, guardInterval)
					}
					c.await(false)
				})
			})
		}
	}
}

func TestARestartedFreezerOnlyThaws(t *testing.T) {
	onBothVersions(t, func(t *testing.T, c container) {
		processes := []*exec.Cmd{c.play("guard", 0), c.play("freezer", time.Hour)}
		c.await(true)
		for _, process := range processes {
			require.NoError(t, process.Process.Kill())
			require.Error(t, process.Wait())
		}
		require.True(t, c.frozen())
		_, err := Start(c.dir)
		require.ErrorIs(t, err, ErrRestarted)
		require.False(t, c.frozen())
	})
}

func TestCgroupsAreFoundByEachRuntimesName(t *testing.T) {
	for name, want := range map[string]bool{
		"abc": true, "crio-abc": true, "crio-abc.scope": true, "docker-abc.scope": true, "pod.slice:cri-containerd:abc": true,
		"crio-conmon-abc.scope": false, "abcd": false,
	} {
		require.Equal(t, want, isCgroupOf(name, "abc"), name)
	}
}
