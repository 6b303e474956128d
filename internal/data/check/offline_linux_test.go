package check

import (
	"net"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// The test runs itself under the filter, and looks at the sockets that it gets there.
func TestACommandGetsOnlyLoopback(t *testing.T) {
	if os.Getenv("OFFLINE") == "" {
		cmd := exec.Command(os.Args[0], "-test.run="+t.Name())
		cmd.Env, cmd.Stdout = append(os.Environ(), "OFFLINE=1"), os.Stderr
		require.NoError(t, runOffline(cmd))
		return
	}
	server, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	client, err := net.DialTimeout("tcp", server.Addr().String(), time.Minute)
	require.NoError(t, err)
	require.NoError(t, client.Close())
	for _, kind := range []int{unix.SOCK_STREAM, unix.SOCK_DGRAM} {
		socket, err := unix.Socket(unix.AF_INET, kind, 0)
		require.NoError(t, err)
		device, err := unix.GetsockoptString(socket, unix.SOL_SOCKET, unix.SO_BINDTODEVICE)
		require.NoError(t, err)
		require.Equal(t, "lo", device)
	}
	_, err = unix.Socket(unix.AF_PACKET, unix.SOCK_RAW, 0)
	require.ErrorIs(t, err, unix.EAFNOSUPPORT)
}
