package agent

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"cofferdam.dev/cofferdam/internal/data/filetree"
)

func TestOnlyARealMountPassesForTheVolume(t *testing.T) {
	const uid = "0b9c6f0e-1111-2222-3333-444455556666"
	for root, mounted := range map[string]bool{
		"/":                  true,
		"/mnt/disks/data":    true,
		"/mnt/data//deleted": false,
		"/var/lib/kubelet/pods/" + uid + "/volumes/kubernetes.io~csi/pv/mount": false,
		"/pods/" + uid + "/volumes/kubernetes.io~local-volume/pv":              false,
	} {
		table := "1 0 0:5 / / ro - overlay overlay ro\n2 1 8:1 " + root + " /volume ro - ext4 /dev/sda1 rw\n3 2 8:2 / /volume/below rw - xfs /dev/sda2 rw\n"
		found, err := findVolume(table, VolumePath, uid)
		if mounted {
			require.NoError(t, err, root)
			require.Equal(t, mount{device: "8:1", source: "/dev/sda1", root: root}, found)
		} else {
			require.ErrorIs(t, err, ErrNotMounted, root)
		}
	}
	_, err := findVolume("1 0 0:5 / / ro - overlay overlay ro\n", VolumePath, uid)
	require.ErrorIs(t, err, ErrNotMounted)
}

func TestKnownErrorsSurviveTheLog(t *testing.T) {
	line, err := json.Marshal(Event{Type: Finished, Failure: newFailure(fmt.Errorf("restore: %w", filetree.ErrNotEmpty))})
	require.NoError(t, err)
	var event Event
	require.NoError(t, json.Unmarshal(line, &event))
	require.EqualError(t, event.Failure, "restore: "+filetree.ErrNotEmpty.Error())
	require.ErrorIs(t, event.Failure, filetree.ErrNotEmpty)
	require.NotErrorIs(t, event.Failure, ErrNotMounted)
}

func TestTaskOfAnotherVersionIsRefused(t *testing.T) {
	path := filepath.Join(t.TempDir(), TaskFile)
	require.NoError(t, os.WriteFile(path, []byte(`{"operation":"restore","keepNewer":true}`), 0o600))
	_, err := readTask(path)
	require.ErrorContains(t, err, "this version of cofferdam")
}

func TestHolderEndsOnlyOnceItsHeartbeatStops(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		heartbeat := filepath.Join(t.TempDir(), HeartbeatFile)
		ended := make(chan time.Time, 1)
		go func() {
			hold(t.Context(), heartbeat, HolderExpiry)
			ended <- time.Now()
		}()
		var last time.Time
		for range 5 {
			time.Sleep(HolderExpiry / 2)
			last = time.Now()
			require.NoError(t, os.WriteFile(heartbeat, []byte(last.String()), 0o600))
		}
		require.WithinRange(t, <-ended, last.Add(HolderExpiry), last.Add(HolderExpiry+time.Minute))
	})
}

func TestOnlyASystemCallThatDoesNotReturnStopsThePulse(t *testing.T) {
	_, stop := signal.NotifyContext(t.Context(), os.Interrupt)
	defer stop()
	// The runtime counts in minutes, so real stacks are aged.
	after := func(minutes string, dump []byte) []byte {
		return regexp.MustCompile(`(?m)^(goroutine \d+ \[[^],]+)`).ReplaceAll(dump, []byte("$1, "+minutes+" minutes"))
	}
	require.False(t, isBlocked(after("9999", goroutines())), "waiting for anything but the kernel")

	var pipe [2]int
	require.NoError(t, unix.Pipe(pipe[:]))
	defer func() { require.NoError(t, errors.Join(unix.Close(pipe[1]), unix.Close(pipe[0]))) }()
	go func() { _, _ = unix.Read(pipe[0], make([]byte, 1)) }()
	var dump []byte
	require.Eventually(t, func() bool {
		dump = goroutines()
		return isBlocked(after("30", dump))
	}, time.Minute, 10*time.Millisecond)
	require.False(t, isBlocked(after("29", dump)))
	dump = bytes.ReplaceAll(dump, []byte("unix.Read("), []byte("unix.Syncfs("))
	require.False(t, isBlocked(after("359", dump)))
	require.True(t, isBlocked(after("360", dump)))
}
