package backup

import (
	"context"
	"errors"
	"path"
	"slices"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/hook"
	"cofferdam.dev/cofferdam/internal/data/mover"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/objects/selection"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// captureGroup runs a group's pre hooks, cuts its snapshots and makes its live copies, runs its post
// hooks and calls thawed, and only then copies the snapshots.
// The error is for a fault that ends the whole run.
func (c *volumeCapture) captureGroup(ctx context.Context, g *group, thawed func()) error {
	if len(g.hooks) == 0 {
		thawed()
	}
	var snapshots []*takenSnapshot
	if plannedSnapshots := g.plannedSnapshots(); len(plannedSnapshots) > 0 {
		if err := c.snapshotted.Acquire(ctx, 1); err != nil {
			return err
		}
		defer c.snapshotted.Release(1)
		for _, s := range plannedSnapshots {
			t, together := &takenSnapshot{plannedSnapshot: s, Snapshot: c.taker.New(s.request)}, s.volumes[0].consistencyGroup
			snapshots, together.snapshots = append(snapshots, t), append(together.snapshots, t)
			defer c.announce(t)()
		}
	}
	var hooks []v1alpha1.HookResult
	var err error
	if len(g.hooks) > 0 {
		hooks, err = c.betweenHooks(ctx, g, snapshots)
	} else {
		err = c.atOnce(ctx, g, snapshots)
	}
	thawed()
	if err == nil {
		err = tryEach(g.consistencyGroups, func(s *consistencyGroup) error { return c.complete(ctx, g, s) })
	}
	if err == nil && len(g.hooks) > 0 {
		c.progressLog.add(g.volumes, hooks)
	}
	forEach(snapshots, func(t *takenSnapshot) {
		if c.discardAll(ctx, t, t.superseded...); !t.detached {
			c.discard(ctx, t)
		}
		t.removals.Wait()
	})
	return err
}

// complete stores the snapshots of a consistency group, and judges its volumes.
func (c *volumeCapture) complete(ctx context.Context, g *group, s *consistencyGroup) error {
	if len(g.hooks) == 0 {
		if err := c.reachInstant(ctx, g, s); err != nil {
			return err
		}
	}
	if err := tryEach(s.snapshots, func(t *takenSnapshot) error { return c.store(ctx, t) }); err != nil {
		return err
	}
	if s.judge(); len(g.hooks) == 0 {
		c.progressLog.add(s.volumes, nil)
	}
	return nil
}

func (c *volumeCapture) betweenHooks(ctx context.Context, g *group, snapshots []*takenSnapshot) ([]v1alpha1.HookResult, error) {
	runner, err := c.hookRunner()
	if err != nil {
		return nil, err
	}
	release, err := c.awaitTurn(ctx, g)
	if err != nil {
		return nil, err
	}
	tried := false
	outcome := runner.Around(ctx, g.hooks, func(ctx context.Context) error {
		tried = true
		if err := c.atOnce(ctx, g, snapshots); err != nil {
			return err
		}
		// A post hook may remove what a pre hook has written for the backup.
		return tryEach(g.consistencyGroups, func(s *consistencyGroup) error { return c.reachInstant(ctx, g, s) })
	})
	release()
	// A restore stops the pods, which fails their hooks.
	hookFailed := slices.ContainsFunc(outcome.Results, func(r v1alpha1.HookResult) bool { return r.Outcome != v1alpha1.OutcomeRan })
	if c.mayStartAgain && (hookFailed || outcome.Err != nil) {
		if err := c.checkNotOverwritten(ctx, c.claimsOfGroup(g)); err != nil {
			return nil, err
		}
	}
	switch err := outcome.Err; {
	case err == nil:
		c.markQuiesced(g, outcome)
	case tried || kube.Fatal(ctx, err):
		return nil, err
	default:
		if !errors.Is(err, hook.ErrPreHook) {
			pod := g.hooks[0].Pod
			outcome.Results = append(outcome.Results, v1alpha1.HookResult{
				Namespace: pod.Namespace, Pod: pod.Name, Stage: v1alpha1.HookStagePre, Outcome: v1alpha1.OutcomeFailed, Message: err.Error(),
			})
		}
		g.failByHook(err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.report.Hooks = append(c.report.Hooks, outcome.Results...)
	return outcome.Results, nil
}

// awaitTurn returns once a group can be captured without waiting for others.
func (c *volumeCapture) awaitTurn(ctx context.Context, g *group) (release func(), err error) {
	var orders []mover.Volume
	for _, v := range g.live() {
		orders = append(orders, c.liveOrder(g, v))
	}
	if len(orders) == 0 {
		return func() { c.frozen.Release(1) }, c.frozen.Acquire(ctx, 1)
	}
	g.turn, release, err = c.movers.AwaitTurn(ctx, orders, c.pods)
	return release, err
}

// markQuiesced passes over a volume that is in the group only because its pods share another.
func (c *volumeCapture) markQuiesced(g *group, outcome hook.Outcome) {
	prepared := map[selection.Key]bool{}
	for _, result := range outcome.Results {
		if result.Stage == v1alpha1.HookStagePre && result.Outcome == v1alpha1.OutcomeRan {
			prepared[selection.Key{Namespace: result.Namespace, Name: result.Pod}] = true
		}
	}
	for _, v := range g.volumes {
		v.result.Quiesced = outcome.Quiesced && v.hasData() &&
			slices.ContainsFunc(v.users(c.pods), func(pod *corev1.Pod) bool { return prepared[selection.Key{Namespace: pod.Namespace, Name: pod.Name}] })
	}
}

// atOnce does what must lie between a group's hooks.
func (c *volumeCapture) atOnce(ctx context.Context, g *group, snapshots []*takenSnapshot) error {
	all, ctx := errgroup.WithContext(ctx)
	// A last round cuts its own.
	snapshots = slices.DeleteFunc(slices.Clone(snapshots), func(t *takenSnapshot) bool { return t.volumes[0].consistencyGroup.needsLastRound() })
	all.Go(func() error { return tryEach(snapshots, func(t *takenSnapshot) error { return c.cut(ctx, t) }) })
	for _, v := range g.live() {
		if v.rank == unranked {
			all.Go(func() error { return c.copyLive(ctx, g, v) })
		} else if err := c.copyLive(ctx, g, v); err != nil {
			all.Go(func() error { return err })
			break
		}
	}
	return all.Wait()
}

func (c *volumeCapture) liveOrder(g *group, v *volume) mover.Volume {
	// A copy that an earlier attempt began was not made between this attempt's hooks, or dates from before a restore.
	return c.orderFor(v, mover.Volume{Claim: v.claim, Pod: v.pod, PodVolume: v.result.Volume, Fresh: len(g.hooks) > 0 || c.progressDiscarded, Turn: g.turn})
}

func (c *volumeCapture) copyLive(ctx context.Context, g *group, v *volume) error {
	if v.result.Snapshot != "" {
		return nil // an earlier attempt has copied it
	}
	order := c.liveOrder(g, v)
	if len(g.hooks) > 0 {
		return c.moveLive(ctx, v, order) // the group has its turn
	}
	turn, release, err := c.movers.AwaitSlot(ctx, c.movers.NodeOf(order, c.pods))
	if err != nil {
		return err
	}
	defer release()
	order.Turn = turn
	err = c.moveLive(ctx, v, order)
	if err == nil && len(v.consistencyGroup.volumes) > 1 && v.found.Consistency == v1alpha1.ConsistencyStill {
		c.progressLog.add([]*volume{v}, nil) // the rest of its group may take long
	}
	return err
}

func (c *volumeCapture) moveLive(ctx context.Context, v *volume, order mover.Volume) error {
	err := c.unlessOverwritten(ctx, []*volume{v}, func(ctx context.Context) error { return c.move(ctx, v, order) })
	if errors.Is(err, errOverwritten) {
		return c.failOrStartAgain(ctx, err, v)
	}
	return err
}

// orderFor completes an order whose data is to be v's.
func (c *volumeCapture) orderFor(v *volume, order mover.Volume) mover.Volume {
	order.Label, order.Exclude, order.Earlier = v.result.String(), v.exclude, c.series.earlier(v.result)
	order.Source = repository.Source{
		Kind: repository.SourceVolume, Cluster: c.env.ClusterName, Namespace: v.result.Namespace,
		Name: path.Join(v.result.Claim, v.result.Pod, v.result.Volume),
	}
	return order
}

// move has a mover copy what order names, and makes that v's data.
func (c *volumeCapture) move(ctx context.Context, v *volume, order mover.Volume) error {
	outcomes, err := c.movers.Backup(ctx, []mover.Volume{order}, c.pods)
	if err != nil {
		return err
	}
	if err := outcomes[0].Err; err != nil {
		v.fail(v1alpha1.ReasonVolumeFailed, err.Error())
	} else {
		v.noteCopy(outcomes[0].Result)
	}
	return nil
}
