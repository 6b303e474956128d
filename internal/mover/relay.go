package mover

import (
	"context"
	"fmt"
	"net"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/klog/v2"
	"k8s.io/streaming/pkg/httpstream"

	"cofferdam.dev/cofferdam/internal/mover/agent"
	"cofferdam.dev/cofferdam/internal/repository"
)

// relay serves a directory repository to one mover over an exec stream. It returns when the
// stream ends, with the error to report should the mover not report a result.
func (r *Runner) relay(ctx context.Context, repo *repository.Repository, pod *corev1.Pod, executable string) error {
	executor, err := r.executor(pod, []string{executable, "mover", agent.CommandRelay})
	if err != nil {
		return fmt.Errorf("relay the repository to the mover: %w", err)
	}
	ours, theirs := net.Pipe()
	served := make(chan error, 1)
	go func() {
		served <- repo.ServeRelay(ctx, ours)
		_ = ours.Close()
	}()
	// client-go would log the end of every stream as an error.
	err = executor.StreamWithContext(klog.NewContext(ctx, klog.Logger{}), remotecommand.StreamOptions{Stdin: theirs, Stdout: theirs})
	_ = theirs.Close()
	serveErr := <-served
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case apierrors.IsForbidden(err) || httpstream.IsUpgradeFailure(err):
		return setupf("cannot exec into the mover, which a directory repository needs; use a bucket instead: %w", err)
	case err != nil:
		return transientf("%w: %w", agent.ErrRelayEnded, err)
	case serveErr != nil:
		return transientf("%w: %w", agent.ErrRelayEnded, serveErr)
	default:
		return transientError{agent.ErrRelayEnded}
	}
}

// executor prefers WebSockets and falls back to SPDY, as kubectl does.
func (r *Runner) executor(pod *corev1.Pod, command []string) (remotecommand.Executor, error) {
	config := forStreams(r.config.REST)
	url := r.client.CoreV1().RESTClient().Post().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("exec").
		VersionedParams(&corev1.PodExecOptions{Container: moverContainer, Command: command, Stdin: true, Stdout: true}, scheme.ParameterCodec).URL()
	websocket, err := remotecommand.NewWebSocketExecutor(config, http.MethodGet, url.String())
	if err != nil {
		return nil, err
	}
	spdy, err := remotecommand.NewSPDYExecutor(config, http.MethodPost, url)
	if err != nil {
		return nil, err
	}
	return remotecommand.NewFallbackExecutor(websocket, spdy, func(err error) bool {
		return httpstream.IsUpgradeFailure(err) || httpstream.IsHTTPSProxyError(err)
	})
}
