package mover

import (
	"context"
	"fmt"
	"net"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/klog/v2"
	"k8s.io/streaming/pkg/httpstream"

	"cofferdam.dev/cofferdam/internal/data/mover/agent"
	"cofferdam.dev/cofferdam/internal/kube"
)

// serve gives a mover a directory repository, or the snapshots that it asks for, over an exec stream. It returns when the
// stream ends, with the error to report should the mover not report a result.
func (r *Runner) serve(ctx context.Context, o order, pod *corev1.Pod, asked agent.Event) error {
	cluster, err := kube.New(r.config.REST)
	if err != nil {
		return err
	}
	executor, err := cluster.Executor(pod.Namespace, pod.Name, corev1.PodExecOptions{
		Container: moverContainer, Command: []string{asked.Executable, "mover", asked.Command}, Stdin: true, Stdout: true,
	})
	if err != nil {
		return fmt.Errorf("relay the repository to the mover: %w", err)
	}
	ours, theirs := net.Pipe()
	served := make(chan error, 1)
	go func() {
		if asked.Command == agent.CommandControl {
			served <- serveCuts(ctx, ours, o.cut)
		} else {
			served <- o.store.repo.ServeRelay(ctx, ours)
		}
		_ = ours.Close()
	}()
	// client-go would log the end of every stream as an error.
	err = executor.StreamWithContext(klog.NewContext(ctx, klog.Logger{}), remotecommand.StreamOptions{Stdin: theirs, Stdout: theirs})
	_ = theirs.Close()
	serveErr := <-served
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case (apierrors.IsForbidden(err) || httpstream.IsUpgradeFailure(err)) && asked.Command == agent.CommandControl:
		return fmt.Errorf("cannot exec into the mover: %w", err)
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
