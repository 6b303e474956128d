package dump

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/kube"
)

// ErrReplica means that the database takes its data from another, and cannot be loaded.
var ErrReplica = errors.New("the database is a replica")

// For returns the recipe as the annotations of the pod that is to load the dump amend it.
func (r Recipe) For(pod *corev1.Pod) Recipe {
	r.LoadCommand = cmp.Or(strings.TrimSpace(pod.Annotations[v1alpha1.LoadCommandAnnotation]), r.LoadCommand)
	r.Container = cmp.Or(strings.TrimSpace(pod.Annotations[v1alpha1.DumpContainerAnnotation]), r.Container)
	return r
}

// CheckReady returns why a pod cannot load the dump yet. A known database is asked itself, since its pod may not be ready without its data.
func (s *Stored) CheckReady(ctx context.Context, cluster *kube.Cluster, pod *corev1.Pod) error {
	r := s.For(pod)
	b, isBuiltIn := builtIns[r.Database]
	switch status := statusOf(pod, r.Container); {
	case status.State.Waiting != nil:
		return fmt.Errorf("container %s is not running (%s)", r.Container, status.State.Waiting.Reason)
	case status.State.Running == nil:
		return fmt.Errorf("container %s is not running", r.Container)
	case isBuiltIn:
		_, err := b.run("ready").run(ctx, cluster, pod, r.Container, nil, io.Discard)
		if errors.Is(err, exitError(replicaStatus)) {
			return ErrReplica
		}
		return err
	case !status.Ready:
		return fmt.Errorf("container %s is not ready", r.Container)
	}
	return nil
}

// Load returns nil only if the pod's command has been given all of the dump, and has succeeded.
// It gives up on a command that takes no input, and does not end, for as long as patience.
func (s *Stored) Load(ctx context.Context, cluster *kube.Cluster, pod *corev1.Pod, patience time.Duration) error {
	r := s.For(pod)
	loaders, adapt, err := r.loaders()
	for _, loader := range loaders {
		if err == nil {
			loader = loader.markedIn(ctx, cluster, pod, r.Container)
			err = s.feed(ctx, adapt, loader.marked, patience, func(ctx context.Context, in io.Reader, out io.Writer) error {
				_, err := loader.draining().run(ctx, cluster, pod, r.Container, in, out)
				return err
			})
		}
	}
	return err
}

// feed gives one command the dump.
func (s *Stored) feed(ctx context.Context, adapt func(io.Writer, io.Reader) error, marked bool, patience time.Duration, run func(context.Context, io.Reader, io.Writer) error) error {
	ctx, cancel := context.WithCancel(ctx)
	var feeding sync.WaitGroup
	defer feeding.Wait()
	defer cancel()
	pipe := func(fill func(io.Writer) error) io.Reader {
		from, to := io.Pipe()
		context.AfterFunc(ctx, func() { from.CloseWithError(ctx.Err()) })
		feeding.Go(func() { to.CloseWithError(fill(to)) })
		return from
	}
	in := pipe(func(to io.Writer) error { return s.Copy(ctx, to) })
	if stored := in; adapt != nil {
		in = pipe(func(to io.Writer) error { return adapt(to, stored) })
	}
	input, out := &stoppable{from: in}, &holdBack{to: io.Discard}
	out.wrote = func(int) {
		if bytes.HasSuffix(out.held, []byte(exitMark)) {
			input.stop.Store(true)
		}
	}
	running, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	watchdog := time.AfterFunc(patience, func() { giveUp(fmt.Errorf("the command took no input for %s, and may still be running", patience)) })
	defer watchdog.Stop()
	in = io.TeeReader(input, &holdBack{to: io.Discard, wrote: func(int) { watchdog.Reset(patience) }})
	if err := run(running, in, out); err != nil {
		return err
	}
	switch {
	case input.unread.Load():
		return kube.ErrInputUnread
	case marked && !bytes.HasSuffix(out.held, []byte(endMark+exitMark)):
		return errors.New("the end of the command's output did not arrive")
	}
	return nil
}

// stoppable is input that can be ended early.
type stoppable struct {
	from io.Reader
	// unread says that there was more when it was stopped.
	stop, unread atomic.Bool
}

func (s *stoppable) Read(p []byte) (int, error) {
	n, err := s.from.Read(p)
	if n > 0 && s.stop.Load() {
		s.unread.Store(true)
		return 0, io.EOF
	}
	return n, err
}

// loaders returns the commands that are each given the whole dump, in turn.
func (r Recipe) loaders() (_ []command, adapt func(io.Writer, io.Reader) error, err error) {
	b, isBuiltIn := builtIns[r.Database]
	switch {
	case r.LoadCommand != "":
		own, err := parseCommand(v1alpha1.LoadCommandAnnotation, r.LoadCommand)
		return []command{own}, nil, err
	case !isBuiltIn:
		return nil, nil, fmt.Errorf("the pod has no annotation %s", v1alpha1.LoadCommandAnnotation)
	case r.Database == v1alpha1.DatabaseMongoDB:
		// Replacing the user that loads ends its session, so the users come first and alone.
		users := b.run("connect; load '--nsInclude=admin.system.*'")
		if r.Oplog {
			return []command{users, b.run("connect; load --oplogReplay")}, nil, nil
		}
		return []command{users, b.run("connect; load")}, nil, nil
	}
	return []command{b.run("connect; load")}, b.adapt, nil
}
