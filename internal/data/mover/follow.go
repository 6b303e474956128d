package mover

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"cofferdam.dev/cofferdam/internal/data/freezer"
	"cofferdam.dev/cofferdam/internal/data/mover/agent"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/kube/podindex"
	"cofferdam.dev/cofferdam/internal/option"
	"cofferdam.dev/cofferdam/internal/progress"
)

const (
	maxLogLine = 16 << 20
	// A log that never could be read will stay so. One that broke may come back, and the
	// mover works on meanwhile.
	firstLogTimeout = 15 * time.Second
	laterLogTimeout = 5 * time.Minute
	// statusLag is how long a pod's status may take to tell of its death.
	statusLag = 5 * time.Second
)

// follower reads one mover's log, and serves its relay.
type follower struct {
	*Runner
	pod   *corev1.Pod
	order order
	task  progress.Task

	startStream  func(asked agent.Event)
	lastLine     time.Time // zero until the first
	finished     *agent.Event
	progressMark progressMark
}

// follow returns the last event of a mover whose container has started.
func (c *control) follow(ctx context.Context, o order, task progress.Task) (agent.Event, error) {
	r, pod := c.Runner, c.pod
	following, cancel := context.WithCancelCause(ctx)
	var helpers sync.WaitGroup
	defer helpers.Wait()
	defer cancel(nil)

	// Neither a broken relay nor a dead node is sure to end the log's stream.
	served := map[string]bool{}
	f := &follower{Runner: r, pod: pod, order: o, task: task, startStream: func(asked agent.Event) {
		if served[asked.Command] {
			return
		}
		served[asked.Command] = true
		helpers.Go(func() {
			err := r.serve(following, o, pod, asked)
			_ = kube.Sleep(following, statusLag)
			cancel(err)
		})
	}}
	helpers.Go(func() {
		err := r.movers.until(following, func() (bool, error) { return false, c.sync(following) })
		if errors.Is(err, errPodDeleted) {
			_ = kube.Sleep(following, moverGrace)
		}
		cancel(err)
	})
	helpers.Go(func() {
		if f.progressMark.stalls(following, stallTimeout) {
			cancel(fmt.Errorf("%w on node %s; does the volume's storage still answer?", errStalled, pod.Spec.NodeName))
		}
	})

	err := f.readToEnd(following)
	switch {
	case f.finished != nil && f.finished.Failure != nil && ctx.Err() != nil:
		// The end of ctx closes the relay, which the mover may report before its log is closed too.
		return *f.finished, context.Cause(ctx)
	case f.finished != nil:
		return *f.finished, f.failure()
	case ctx.Err() != nil:
		return agent.Event{}, context.Cause(ctx)
	case err == nil || hasEnded(r.movers.current(pod)) && !errors.Is(err, bufio.ErrTooLong):
		return agent.Event{}, r.explainDeath(f.pod)
	default:
		return agent.Event{}, err
	}
}

// readToEnd returns nil once there is a result, or the whole log of an ended pod is read.
func (f *follower) readToEnd(ctx context.Context) error {
	for start := time.Now(); ; {
		now := f.movers.current(f.pod)
		if now != nil {
			f.pod = now
		}
		err := f.read(ctx)
		switch {
		case f.finished != nil, hasEnded(now) && (err == nil || !succeeded(now)):
			return nil
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case errors.Is(err, bufio.ErrTooLong): // Reading again would meet the same line.
			return fmt.Errorf("a line of the mover's log passes the limit of %d MiB: %w", maxLogLine>>20, err)
		case err != nil && f.lastLine.IsZero() && time.Since(start) > firstLogTimeout:
			return setupf("cannot read the mover's log, which carries its result: %w", err)
		case err != nil && !f.lastLine.IsZero() && time.Since(f.lastLine) > laterLogTimeout:
			return transientf("lost the mover's log: %w", err)
		}
		// The next version of the pod may be the last that says why it ended.
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-f.movers.next():
		case <-time.After(pollInterval):
		}
	}
}

func (f *follower) read(ctx context.Context) error {
	options := &corev1.PodLogOptions{Container: moverContainer, Follow: true}
	if !f.lastLine.IsZero() {
		options.TailLines = new(int64(1000))
	}
	stream, err := f.client.CoreV1().Pods(f.pod.Namespace).GetLogs(f.pod.Name, options).Stream(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = stream.Close() }()
	lines := bufio.NewScanner(stream)
	lines.Buffer(nil, maxLogLine)
	for f.finished == nil && lines.Scan() {
		f.lastLine = time.Now()
		var event agent.Event
		if json.Unmarshal(lines.Bytes(), &event) == nil {
			f.handle(event)
		}
	}
	return lines.Err()
}

func (f *follower) handle(event agent.Event) {
	f.progressMark.note(event)
	switch event.Type {
	case agent.Listening:
		if event.Command == agent.CommandRelay && f.order.relayed() || event.Command == agent.CommandControl && f.order.cut != nil {
			f.startStream(event)
		}
	case agent.Opened:
		f.proven.Store(true)
		if f.order.store != nil {
			f.order.store.opened.Store(true)
		}
	case agent.Progress:
		f.task.Update(event.Done, event.Total)
		progress.ReportCache(f.task, event.Cache)
		if f.order.progressed != nil {
			f.order.progressed()
		}
	case agent.Finished:
		progress.ReportCache(f.task, event.Cache)
		f.finished = &event
	}
}

func (f *follower) failure() error {
	failure := f.finished.Failure
	switch {
	case failure == nil:
		return nil
	case errors.Is(failure, agent.ErrRelayEnded), errors.Is(failure, agent.ErrNotMounted), errors.Is(failure, freezer.ErrRestarted):
		return transientError{failure}
	case errors.Is(failure, agent.ErrCannotOpen):
		return fmt.Errorf("on node %s: %w", f.pod.Spec.NodeName, failure)
	default:
		return failure
	}
}

func hasEnded(pod *corev1.Pod) bool { return pod == nil || podindex.Finished(pod) }

func succeeded(pod *corev1.Pod) bool { return pod != nil && pod.Status.Phase == corev1.PodSucceeded }

// explainDeath says why a mover ended without a result, given the last that was seen of it.
func (r *Runner) explainDeath(pod *corev1.Pod) error {
	if now := r.movers.current(pod); now != nil {
		pod = now
	}
	node := pod.Spec.NodeName
	var end corev1.ContainerStateTerminated
	for _, status := range pod.Status.ContainerStatuses {
		if status.Name == moverContainer && status.State.Terminated != nil {
			end = *status.State.Terminated
		}
	}
	disruption := condition(pod, corev1.DisruptionTarget)
	switch {
	case end.Reason == "OOMKilled":
		return fmt.Errorf("the mover ran out of memory on node %s: raise the movers' memory limit, or lower %s", node, option.MemoryBudget)
	case pod.Status.Reason == "Evicted":
		return transientf("the mover was evicted from node %s: %s", node, oneLine(pod.Status.Message))
	case disruption.Status == corev1.ConditionTrue:
		return transientf("the mover was evicted from node %s: %s", node, oneLine(disruption.Message))
	case pod.Status.Reason != "":
		return transientf("node %s stopped the mover: %s: %s", node, pod.Status.Reason, oneLine(pod.Status.Message))
	case pod.DeletionTimestamp != nil || r.movers.current(pod) == nil:
		return errPodDeleted
	case end.ExitCode > 128:
		return transientf("the mover was killed on node %s by signal %d, perhaps for want of memory", node, end.ExitCode-128)
	case end.ExitCode == agent.StoppedStatus:
		return transientf("the mover was stopped on node %s", node)
	default:
		return imagef("the mover ended with status %d and no result; is the entry point of image %s this version of cofferdam? %s",
			end.ExitCode, r.config.Image, oneLine(end.Message))
	}
}
