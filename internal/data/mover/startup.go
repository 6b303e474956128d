package mover

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/internal/data/mover/mark"
)

const (
	// inquiryInterval is how often events are read for a pod that is slow to start.
	inquiryInterval = 1500 * time.Millisecond
	// schedulingGrace outlasts a few tries of the scheduler.
	schedulingGrace = 12 * time.Second
	// An autoscaler may take a minute to announce a node, and gives that a quarter of an hour to join.
	autoscalerGrace = 2 * time.Minute
	newNodeTimeout  = 16 * time.Minute
	// bindingGrace outlasts one pass of the controller that binds claims to volumes.
	bindingGrace = 20 * time.Second
	// admissionGrace covers a quota's usage, or a new namespace's ServiceAccount, catching up.
	admissionGrace = 10 * time.Second
)

// obstacle is why a pod has not started.
type obstacle struct {
	err error
	// grace is how long it may last before it is the run's error.
	grace time.Duration
	// crowded is set if the pod lacks room that this run's other pods may give back.
	crowded bool
	// timeout is how long it may last before the start timeout begins to run.
	timeout time.Duration
}

// untilTimeout is the grace for an obstacle that is expected to pass.
const untilTimeout = time.Duration(1<<63 - 1)

// startWatch decides when to stop waiting for a pod.
type startWatch struct {
	*Runner
	what string
	// others reports whether pods are running that will give back room.
	others func() bool

	began, inquired time.Time
	// since is when the present obstacle, last, appeared.
	since time.Time
	last  obstacle
	told  bool
}

func (r *Runner) newStartWatch(what string, others func() bool) *startWatch {
	return &startWatch{Runner: r, what: what, others: others, began: time.Now(), inquired: time.Now()}
}

// check returns an error once waiting is futile. It calls inquire only now and then.
func (v *startWatch) check(inquire func() obstacle) error {
	if time.Since(v.inquired) < inquiryInterval {
		return nil
	}
	v.inquired = time.Now()
	return v.judge(inquire())
}

func (v *startWatch) judge(found obstacle) error {
	if v.last.err == nil || found.grace != v.last.grace || found.timeout != v.last.timeout {
		v.since = time.Now()
	}
	v.last = found
	if found.crowded && v.others() {
		v.began, v.since = time.Now(), time.Now()
		return nil
	}
	if found.err != nil && time.Since(v.since) >= found.grace {
		return found.err
	}
	if found.timeout > 0 && time.Since(v.since) < found.timeout {
		v.began = time.Now() // what follows it has the whole start timeout
	}
	if timeout := v.config.DataPath.Mover.StartTimeout.Duration; time.Since(v.began) > timeout {
		if found.err == nil {
			return fmt.Errorf("%s did not start within %s", v.what, timeout)
		}
		return fmt.Errorf("gave up after %s: %w", timeout, found.err)
	}
	if found.err != nil && found.grace == untilTimeout && !v.told && time.Since(v.since) > schedulingGrace {
		v.told = true
		v.log().Warn("still waiting", "cause", found.err.Error())
	}
	return nil
}

// awaitStart returns once the container of the Job's pod has started.
func (c *control) awaitStart(ctx context.Context, o order) error {
	startWatch := c.newStartWatch("the mover", func() bool { return c.otherMoversRun(ctx) })
	return c.movers.until(ctx, func() (bool, error) {
		err := c.sync(ctx)
		switch {
		case c.pod != nil && hasStarted(c.pod):
			return true, nil
		case errors.Is(err, errPodDeleted), c.pod != nil && hasEnded(c.pod):
			return false, c.explainDeath(c.pod)
		case err != nil:
			return false, err
		case c.pod == nil:
			return false, startWatch.check(func() obstacle { return c.jobObstacle(ctx, c.job) })
		}
		return false, startWatch.check(func() obstacle { return c.moverObstacle(ctx, c.pod, o) })
	})
}

func hasStarted(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.ContainerStatuses, func(status corev1.ContainerStatus) bool {
		return status.Name == moverContainer && (status.State.Running != nil || status.ContainerID != "")
	})
}

// otherMoversRun reports whether any run has a mover at work.
func (r *Runner) otherMoversRun(ctx context.Context) bool {
	pods, err := r.moverPods().List(ctx, metav1.ListOptions{
		LabelSelector: mark.Component + "=" + mark.Mover, FieldSelector: "status.phase=Running", Limit: 1,
	})
	return err == nil && len(pods.Items) > 0
}
