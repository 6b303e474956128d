package agent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"
)

const (
	// socketPrefix is abstract, so the sockets exist only in the pod's own network namespace.
	socketPrefix = "@cofferdam-"
	// relayTimeout ends a mover whose maker died before it connected.
	relayTimeout = time.Minute
	relayBuffer  = 256 << 10
)

// awaitStream waits for CommandRelay or CommandControl to connect. It calls ended as soon as the stream does.
func awaitStream(ctx context.Context, command string, out *reporter, ended context.CancelCauseFunc) (io.ReadWriteCloser, error) {
	executable, err := os.Executable()
	if err != nil {
		return nil, fmt.Errorf("find the mover's program: %w", err)
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "unix", socketPrefix+command)
	if err != nil {
		return nil, fmt.Errorf("listen for the relay: %w", err)
	}
	waiting, stop := context.WithTimeout(ctx, relayTimeout)
	defer stop()
	context.AfterFunc(waiting, func() { _ = listener.Close() })

	out.send(Event{Type: Listening, Executable: executable, Command: command})
	conn, err := listener.Accept()
	if err != nil {
		return nil, fmt.Errorf("the command line did not connect within %s: %w", relayTimeout, err)
	}
	return &relayConn{Conn: conn, ended: ended}, nil
}

// relayConn stops the mover when its only way to the repository is gone.
type relayConn struct {
	net.Conn
	ended context.CancelCauseFunc
}

func (c *relayConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	return n, c.note(err)
}

func (c *relayConn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	return n, c.note(err)
}

func (c *relayConn) note(err error) error {
	if err != nil && !errors.Is(err, net.ErrClosed) {
		c.ended(ErrRelayEnded)
	}
	return err
}

// bridge joins an exec stream to the mover beside it, until either side ends.
func bridge(ctx context.Context, command string, in io.Reader, out io.Writer) error {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", socketPrefix+command)
	if err != nil {
		return fmt.Errorf("reach the mover: %w", err)
	}
	defer func() { _ = conn.Close() }()
	ended := make(chan error, 2)
	pump := func(to io.Writer, from io.Reader) {
		// The wrappers hide WriteTo and ReadFrom, which would ignore the buffer.
		_, err := io.CopyBuffer(struct{ io.Writer }{to}, struct{ io.Reader }{from}, make([]byte, relayBuffer))
		ended <- err
	}
	go pump(conn, in)
	go pump(out, conn)
	select {
	case err := <-ended:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}
