package hook

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/option"
)

const (
	// preConcurrency bounds the pods of one group that run pre hooks at once.
	preConcurrency = 32
	// guardGrace lets a living run meet its deadline before the guard does.
	guardGrace = 2 * time.Second
)

// ErrPreHook means that a group's hooks failed before its capture, which was not tried.
var ErrPreHook = errors.New("a pre hook failed")

// Outcome is how a group fared.
type Outcome struct {
	Results []v1alpha1.HookResult
	// Quiesced says that there were pre hooks, that all succeeded, and that nothing undid them
	// before the capture had ended.
	Quiesced bool
	// Err is the capture's error, or says why there was no capture.
	Err error
}

// group is one pass over pods that share claims.
type group struct {
	*Runner
	members []*member
	// unprepared are the pods whose pre hooks were passed over.
	unprepared []Set
	deadline   time.Duration
	// recorded is nil if nothing can be left frozen.
	recorded *entry
	// postHooks is what was recorded in the store, and due is when the guard takes it.
	postHooks pendingHooks
	due       time.Time
	results   []v1alpha1.HookResult
	// disturbed says that the capture cannot count on the pre hooks.
	disturbed bool
}

type member struct {
	Set

	tries []attempt
}

// Around runs the pods' pre hooks, then capture, then their post hooks. The post hooks of what
// did run are run whatever happens: after a failed pre hook, on cancellation, and at the
// deadline, past which the capture goes on but is not Quiesced. The pods were given to Start.
func (r *Runner) Around(ctx context.Context, pods []Set, capture func(context.Context) error) Outcome {
	g := r.newGroup(pods)
	if err := g.prepare(ctx); err != nil {
		return Outcome{Results: g.results, Err: err}
	}
	window, shut := g.window(ctx)
	defer shut()
	if err := g.runPre(window); err != nil {
		g.runPost(ctx)
		return Outcome{Results: g.results, Err: firstOf(ctx, err)}
	}
	g.recordPreEnded(ctx)
	captured := make(chan error, 1)
	go func() { captured <- capture(ctx) }()
	var err error
	select {
	case err = <-captured:
		g.runPost(ctx)
		g.checkContainers(ctx)
		g.checkUnprepared(ctx)
	case <-window.Done():
		g.disturbed = true
		g.runPost(ctx)
		if ctx.Err() == nil {
			g.failDeadline(fmt.Sprintf("the deadline of %s passed, so the post hooks were run before the capture had ended; %s allows more", g.deadline, option.HookDeadline))
		}
		err = <-captured
	}
	hasPre := slices.ContainsFunc(g.members, func(m *member) bool { return len(m.Pre) > 0 })
	return Outcome{Results: g.results, Quiesced: hasPre && !g.disturbed && err == nil, Err: err}
}

// window ends when the post hooks can wait no longer.
func (g *group) window(ctx context.Context) (context.Context, context.CancelFunc) {
	if g.recorded == nil {
		return context.WithCancel(ctx)
	}
	return context.WithTimeoutCause(ctx, g.deadline, fmt.Errorf("the deadline of %s passed", g.deadline))
}

// firstOf prefers the run's cancellation to what came of it.
func firstOf(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

func (r *Runner) newGroup(pods []Set) *group {
	g := &group{Runner: r, deadline: r.config.Deadline}
	for _, set := range pods {
		g.members = append(g.members, &member{Set: set})
		if r.config.Deadline == 0 {
			g.deadline = max(g.deadline, DefaultDeadline+totalTimeout(set.Pre))
		}
	}
	return g
}

// prepare refuses a group with a malformed hook, and records its post hooks as pending.
func (g *group) prepare(ctx context.Context) error {
	g.passOverUnstarted(ctx)
	var sets []Set
	for _, m := range g.members {
		sets = append(sets, m.Set)
	}
	if malformed, err := Refusal(sets); err != nil {
		g.results = append(g.results, malformed...)
		return err
	}
	if len(podsWithPostHooks(sets)) == 0 {
		return nil
	}
	g.postHooks = g.podHooks(true)
	for _, m := range g.members {
		for _, h := range m.Pre {
			g.postHooks.Late = max(g.postHooks.Late, h.Timeout)
		}
	}
	at, err := g.record(ctx, g.postHooks, g.deadline+guardGrace)
	if err != nil {
		return firstOf(ctx, fmt.Errorf("%w: none was run, since the post hooks could not be recorded first: %w", ErrPreHook, err))
	}
	g.recorded, g.due = &at, time.Now().Add(g.deadline+guardGrace)
	return nil
}

// podHooks returns the post hooks that are due: all, or those of the pods that were not passed over.
func (g *group) podHooks(all bool) (d pendingHooks) {
	for _, m := range g.members {
		touched := slices.ContainsFunc(m.tries, func(a attempt) bool { return a.sent })
		if len(m.Post) > 0 && (all || touched || len(m.Pre) == 0) {
			d.Pods = append(d.Pods, podHooks{m.Pod, m.Post})
		}
	}
	return d
}

// runPre runs each pod's pre hooks in order, and the pods side by side, until one fails.
func (g *group) runPre(ctx context.Context) (err error) {
	var stopped atomic.Bool
	var pods errgroup.Group
	pods.SetLimit(preConcurrency)
	for _, m := range g.members {
		ended := make(chan struct{})
		pods.Go(func() error {
			defer close(ended)
			return g.runPreIn(ctx, m, &stopped)
		})
		if m.Ordered {
			<-ended
		}
	}
	if err = pods.Wait(); err == nil && ctx.Err() != nil {
		err = fmt.Errorf("%w: %w while they ran", ErrPreHook, context.Cause(ctx))
	}
	for _, m := range g.members {
		for _, a := range m.tries {
			g.results = append(g.results, a.HookResult)
			g.disturbed = g.disturbed || a.Outcome != v1alpha1.OutcomeRan
		}
		for _, h := range m.Pre[len(m.tries):] {
			g.results = append(g.results, h.Result(m.Pod, v1alpha1.OutcomeSkipped, "it was not run, since the pre hooks had already failed"))
		}
	}
	return err
}

func (g *group) runPreIn(ctx context.Context, m *member, stopped *atomic.Bool) error {
	for _, h := range m.Pre {
		if stopped.Load() || ctx.Err() != nil {
			return nil
		}
		a := g.exec.try(ctx, m.Pod, h)
		if m.tries = append(m.tries, a); Stops(a.HookResult) {
			stopped.Store(true)
			return fmt.Errorf("%w in %s: %s", ErrPreHook, m.Pod, a.Message)
		}
	}
	return nil
}

// runPost runs the post hooks, also after cancellation.
func (g *group) runPost(ctx context.Context) {
	ctx = context.WithoutCancel(ctx)
	due := g.podHooks(false)
	if g.recorded == nil {
		g.results = append(g.results, g.exec.runPostHooks(ctx, due, runRetryPeriod).results...)
		return
	}
	g.watchStragglers(ctx)
	ran, ours := g.exec.complete(ctx, *g.recorded, due)
	if len(ran.results) == 0 && !ours && g.postHooks.Late > 0 {
		// The guard ran them, but perhaps before the last pre hook had ended.
		ran = g.exec.runPostHooks(ctx, due, runRetryPeriod)
		g.exec.recordResult(ctx, entry{g.recorded.hookStore, g.recorded.key, g.postHooks.afterRun()}, due, ran)
	}
	g.results = append(g.results, ran.results...)
	if !ours && !g.disturbed {
		g.disturbed = true
		g.failDeadline("this run lost touch with the cluster, where the post hooks may have been run before the capture had ended")
	}
}

// checkContainers finds the containers that restarted, and so let go of what their pre hooks held.
func (g *group) checkContainers(ctx context.Context) {
	for _, m := range g.members {
		if len(m.Pre) == 0 || g.disturbed {
			continue
		}
		live, err := g.exec.lookUp(ctx, m.Pod)
		for i, h := range m.Pre {
			if errors.Is(err, errGone) || err == nil && h.Status(live).ContainerID != m.tries[i].containerID {
				g.disturbed = true
				g.results = append(g.results, h.Result(m.Pod, v1alpha1.OutcomeFailed, "its container ended before the post hooks had run, and may have let go of what it held"))
				break
			}
		}
	}
}

// failDeadline reports that the group was thawed early, whatever its hooks' onError.
func (g *group) failDeadline(message string) {
	first := g.postHooks.Pods[0]
	result := first.Hooks[0].Result(first.Pod, v1alpha1.OutcomeFailed, message)
	result.OnError = v1alpha1.HookErrorFail
	g.results = append(g.results, result)
}
