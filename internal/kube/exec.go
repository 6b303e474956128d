package kube

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	corev1 "k8s.io/api/core/v1"
	oldstream "k8s.io/apimachinery/pkg/util/httpstream" //nolint:staticcheck // spdy.Upgrader is declared with it
	protocol "k8s.io/apimachinery/pkg/util/remotecommand"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/client-go/transport/spdy"
	"k8s.io/streaming/pkg/httpstream"
)

// ErrExecDisconnected means that the connection broke before the command's exit status arrived. It may still be running.
var ErrExecDisconnected = errors.New("the connection to the command broke")

func (c *Cluster) execTarget(namespace, pod string, options corev1.PodExecOptions) (*rest.Config, *url.URL) {
	config := rest.CopyConfig(c.REST)
	config.Timeout = 0
	return config, c.raw.Post().Namespace(namespace).Resource("pods").Name(pod).SubResource("exec").VersionedParams(&options, scheme.ParameterCodec).URL()
}

// Executor prepares a command in a pod. It prefers WebSockets and falls back to SPDY, as kubectl does. A broken
// connection can look like success, so use it only for commands whose output shows that they finished.
func (c *Cluster) Executor(namespace, pod string, options corev1.PodExecOptions) (remotecommand.Executor, error) {
	config, target := c.execTarget(namespace, pod, options)
	primary, err := remotecommand.NewWebSocketExecutor(config, http.MethodGet, target.String())
	if err != nil {
		return nil, err
	}
	secondary, _, err := spdyExecutor(config, target)
	if err != nil {
		return nil, err
	}
	return remotecommand.NewFallbackExecutor(primary, secondary, func(err error) bool {
		return httpstream.IsUpgradeFailure(err) || httpstream.IsHTTPSProxyError(err)
	})
}

// Exec is ExecStreams for a command that has no input, and whose two outputs go to one writer.
func (c *Cluster) Exec(ctx context.Context, namespace, pod, container string, command []string, output io.Writer) error {
	return c.ExecStreams(ctx, namespace, pod, container, command, Streams{Out: output, Err: output})
}

// ExecStreams runs a command in a pod. It returns nil only if the container runtime reported its success,
// all of its input was sent, and all of its output was written.
func (c *Cluster) ExecStreams(ctx context.Context, namespace, pod, container string, command []string, streams Streams) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	in, out, errOut := &checkedReader{from: streams.In, fail: fail}, &checkedWriter{to: streams.Out, fail: fail}, &checkedWriter{to: streams.Err, fail: fail}
	defer out.detach()
	defer errOut.detach()
	options := remotecommand.StreamOptions{Stdout: out, Stderr: errOut}
	if streams.In != nil {
		options.Stdin = in
	}
	switch err := c.exec(ctx, namespace, pod, container, command, options); {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case err == nil && streams.In != nil && !in.ended.Load():
		return ErrInputUnread
	default:
		return err
	}
}

// exec avoids version 5 of the WebSocket protocol, which the API server translates: that reports
// success when its own connection to the node breaks. Version 4 reaches the runtime as it is,
// but cannot close standard input, so a command with input needs SPDY.
func (c *Cluster) exec(ctx context.Context, namespace, pod, container string, command []string, options remotecommand.StreamOptions) error {
	config, target := c.execTarget(namespace, pod, corev1.PodExecOptions{Container: container, Command: command, Stdin: options.Stdin != nil, Stdout: true, Stderr: true})
	primary, strict, err := spdyExecutor(config, target)
	if err != nil {
		return err
	}
	secondary, err := remotecommand.NewWebSocketExecutorForProtocols(config, http.MethodGet, target.String(), protocol.StreamProtocolV4Name)
	if err != nil {
		return err
	}
	either, err := remotecommand.NewFallbackExecutor(primary, secondary, func(error) bool { return !strict.connected && options.Stdin == nil })
	if err != nil {
		return err
	}
	err = either.StreamWithContext(ctx, options)
	if err != nil && (strings.HasPrefix(err.Error(), "error reading from error stream") || strings.HasPrefix(err.Error(), "error stream protocol error")) {
		return fmt.Errorf("%w (%w)", ErrExecDisconnected, err)
	}
	return err
}

func spdyExecutor(config *rest.Config, target *url.URL) (remotecommand.Executor, *strictUpgrader, error) {
	transport, upgrader, err := spdy.RoundTripperFor(config)
	if err != nil {
		return nil, nil, err
	}
	strict := &strictUpgrader{Upgrader: upgrader}
	executor, err := remotecommand.NewSPDYExecutorForProtocols(transport, strict, http.MethodPost, target, protocol.StreamProtocolV4Name)
	return executor, strict, err
}

// strictUpgrader makes connections that fail if they end without an exit status, which client-go takes for success.
type strictUpgrader struct {
	spdy.Upgrader

	connected bool
}

func (u *strictUpgrader) NewConnection(response *http.Response) (oldstream.Connection, error) {
	connection, err := u.Upgrader.NewConnection(response)
	if err != nil {
		return nil, err
	}
	u.connected = true
	return strictConnection{connection}, nil
}

type strictConnection struct{ oldstream.Connection }

func (c strictConnection) CreateStream(headers http.Header) (oldstream.Stream, error) {
	stream, err := c.Connection.CreateStream(headers)
	if err != nil || headers.Get(corev1.StreamType) != corev1.StreamTypeError {
		return stream, err
	}
	return &statusStream{Stream: stream}, nil
}

// Close does not wait. Closing first writes to the connection, which blocks for as long as the command's
// input is full, and client-go would then not return even when its context ends.
func (c strictConnection) Close() error {
	go c.Connection.Close() //nolint:errcheck // client-go ignores it too.
	return nil
}

type statusStream struct {
	oldstream.Stream

	begun bool
}

func (s *statusStream) Read(p []byte) (int, error) {
	n, err := s.Stream.Read(p)
	if s.begun = s.begun || n > 0; !s.begun && errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return n, err
}
