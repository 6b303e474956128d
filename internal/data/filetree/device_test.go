//go:build linux

package filetree

import (
	"bytes"
	"crypto/sha256"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/test/testenv"
)

// newDevice returns a tree in which "device" is a symbolic link to a loop device, as a kubelet makes it.
func newDevice(t *testing.T, content []byte) tree {
	t.Helper()
	needRoot(t)
	dir := newTree(t)
	dir.write("backing", content)
	out, err := exec.Command("losetup", "--find", "--show", dir.at("backing")).CombinedOutput()
	if err != nil {
		testenv.Unavailable(t, "no loop device: "+string(out))
	}
	device := strings.TrimSpace(string(out))
	t.Cleanup(func() { require.NoError(t, exec.Command("losetup", "--detach", device).Run()) })
	dir.must(os.Symlink(device, dir.at("device")))
	return dir
}

func TestBlockDevices(t *testing.T) {
	const size = 40<<20 + 512
	image := make([]byte, size)
	copy(image[4096:], noise(1, 1<<20))
	copy(image[20<<20:], noise(2, 8<<20))
	f, source := newFixture(t), newDevice(t, image)

	result, err := Backup(t.Context(), f.repo, source.at("device"), BackupOptions{Source: testSource, Run: testRun})
	require.NoError(t, err)
	require.True(t, result.Block)
	require.EqualValues(t, size, result.Bytes)
	require.Less(t, result.MovedBytes, int64(10<<20))
	restore := func(to string, overwrite bool) (Result, error) {
		return Restore(t.Context(), f.repo, result.Snapshot, to, RestoreOptions{Overwrite: overwrite})
	}

	dirty := bytes.Repeat([]byte{0xAA}, size+4096)
	target := newDevice(t, dirty)
	want := sha256.Sum256(append(bytes.Clone(image), dirty[size:]...))
	restored, err := restore(target.at("device"), false)
	require.NoError(t, err)
	require.Less(t, restored.MovedBytes, int64(11<<20), "zeros are not written")
	require.Equal(t, want, sha256.Sum256([]byte(target.read("backing"))))

	target.writeAt("device", 24<<20, []byte("in data"))
	target.writeAt("device", 10<<20, []byte("in zeros"))
	restored, err = restore(target.at("device"), true)
	require.NoError(t, err)
	require.LessOrEqual(t, restored.MovedBytes, int64(4<<20))
	require.Equal(t, want, sha256.Sum256([]byte(target.read("backing"))))

	dir := newTree(t)
	_, err = restore(dir.root, false)
	require.NoError(t, err)
	require.Equal(t, sha256.Sum256(image), sha256.Sum256([]byte(dir.read(deviceName))))

	small := newDevice(t, dirty[:1<<20])
	_, err = restore(small.at("device"), false)
	require.ErrorContains(t, err, "the device has 1048576 bytes and the backup needs 41943552")
	_, err = Restore(t.Context(), f.repo, f.backup().Snapshot, small.at("device"), RestoreOptions{})
	require.True(t, badinput.Is(err), "a directory cannot go to a device: %v", err)
	require.True(t, bytes.Equal(dirty[:1<<20], []byte(small.read("device"))))
}
