package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/csisnapshot"
	"cofferdam.dev/cofferdam/internal/data/mover"
	"cofferdam.dev/cofferdam/internal/data/mover/agent"
	"cofferdam.dev/cofferdam/internal/data/nodelocal"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/progress"
)

// takenSnapshot is a planned snapshot that is being cut, copied or kept.
type takenSnapshot struct {
	*plannedSnapshot
	*csisnapshot.Snapshot
	cut, detached bool
	cutAt         time.Time
	// shares has those of the volumes that may share a mover.
	shares map[*volume]*mover.Share
	// removals are those of its copies that are still under way.
	removals sync.WaitGroup
	// superseded have failed, or were not cut at the instant of the pod's other volumes.
	superseded []*csisnapshot.Snapshot
}

func (s *plannedSnapshot) name() string {
	first := s.volumes[0].result
	if first.SnapshotGroup != "" {
		return "group " + first.Namespace + "/" + first.SnapshotGroup
	}
	return first.String()
}

// failAll puts an error on the volumes that it concerns, unless it ends the whole run.
func failAll(ctx context.Context, err error, volumes ...*volume) error {
	if err == nil || kube.Fatal(ctx, err) {
		return err
	}
	for _, v := range volumes {
		v.fail(v1alpha1.ReasonVolumeFailed, err.Error())
		v.result.Snapshot, v.result.Files, v.result.Bytes, v.result.Blocks = "", 0, 0, nil
	}
	return nil
}

// announce tells the movers of the copies that will follow a snapshot.
func (c *volumeCapture) announce(t *takenSnapshot) (withdraw func()) {
	t.shares = map[*volume]*mover.Share{}
	for _, v := range t.volumes {
		if v.result.Method == v1alpha1.VolumeMethodSnapshotCopy {
			t.shares[v] = c.movers.Share(c.homes.Of(v.pv), v.pv)
		}
	}
	return func() {
		for _, share := range t.shares {
			share.Leave()
		}
	}
}

// take cuts the snapshot, anew if need be. An earlier one is discarded later, since the writers may be paused now.
func (c *volumeCapture) take(ctx context.Context, t *takenSnapshot) error {
	began, next := time.Now(), c.taker.New(t.request)
	if err := next.Cut(ctx); err != nil {
		t.superseded = append(t.superseded, next)
		return err
	}
	t.superseded, t.Snapshot, t.cut, t.cutAt = append(t.superseded, t.Snapshot), next, true, began
	return nil
}

func (c *volumeCapture) cut(ctx context.Context, t *takenSnapshot) error {
	if err := c.unlessOverwritten(ctx, t.volumes, func(ctx context.Context) error { return c.take(ctx, t) }); err != nil {
		t.cut = false
		return c.failOrStartAgain(ctx, err, t.volumes...)
	}
	c.journal.Info("cut a snapshot", "of", t.name(), "class", t.request.Class, "took", time.Since(t.cutAt).Round(time.Millisecond))
	return nil
}

// store copies a snapshot that was cut to the repository, or prepares to keep it.
func (c *volumeCapture) store(ctx context.Context, t *takenSnapshot) error {
	if !t.cut {
		return nil
	}
	task := c.env.Reporter().Start("snapshot of "+t.name(), progress.Bytes)
	kept, err := t.Ready(ctx)
	task.Finish(err)
	if err != nil {
		return failAll(ctx, err, t.volumes...)
	}
	if t.volumes[0].result.Method == v1alpha1.VolumeMethodKeptSnapshot {
		return c.detach(ctx, t, kept)
	}
	if err := tryEach(t.volumes, func(v *volume) error { return c.copySnapshot(ctx, v, t) }); err != nil {
		return err
	}
	c.detachBase(ctx, t)
	return nil
}

// errNoSharedClaim may only mean that there is no room, or no quota, for so many claims at once.
var errNoSharedClaim = errors.New("its claim could not be made beside the others that share a mover")

func (c *volumeCapture) copySnapshot(ctx context.Context, v *volume, t *takenSnapshot) error {
	err := c.copyThroughClaim(ctx, v, t, t.shares[v])
	if !errors.Is(err, errNoSharedClaim) {
		return err
	}
	c.journal.Info("giving a volume a mover of its own", "volume", v.result.String(), "cause", err.Error())
	if err := t.shares[v].StepAside(ctx); err != nil {
		return err
	}
	return c.copyThroughClaim(ctx, v, t, nil)
}

// copyThroughClaim takes a share that may be nil.
func (c *volumeCapture) copyThroughClaim(ctx context.Context, v *volume, t *takenSnapshot, share *mover.Share) error {
	exposure := t.Expose(slices.Index(t.volumes, v))
	remove := func() {
		if err := exposure.Remove(ctx); err != nil {
			c.warnf("the copy of the snapshot of %s is left for the next backup to remove: %v", v.result, err)
		}
	}
	// The claim goes only after the mover's pod. Other drivers may need the snapshot until then, and ours does not.
	if _, ours := nodelocal.HomeOf(v.pv); ours {
		defer t.removals.Go(remove)
	} else {
		defer remove()
	}
	c.journal.Info("copying a snapshot", "of", v.result.String())
	if err := exposure.Open(ctx); err != nil {
		return failAll(ctx, err, v)
	}
	// The claim may take as much space as the volume, so it is made only when a mover can read it.
	order := mover.Volume{Node: c.homes.Of(v.pv), Near: v.pv, CutAt: t.cutAt, Fresh: true, Share: share}
	release, err := c.awaitMover(ctx, &order)
	if err != nil {
		return err
	}
	defer release()
	wait := csisnapshot.Wait{
		Timeout: cmp.Or(c.backup.Spec.Mover.StartTimeout.Duration, mover.DefaultStartTimeout), CopyTimeout: mover.CopyTimeout(c.backup.Spec.DataPath),
	}
	if share != nil {
		wait.UntilBound, wait.Timeout = true, min(wait.Timeout, time.Minute)
	}
	switch order.Claim, err = exposure.Claim(ctx, c.homes, wait); {
	case err != nil && share != nil && !kube.Fatal(ctx, err):
		return fmt.Errorf("%w: %w", errNoSharedClaim, err)
	case err != nil:
		return failAll(ctx, err, v)
	}
	if v.block() {
		order.Tracking = agent.Tracking(c.tracker.Ask(ctx, exposure))
	}
	for _, user := range v.users(c.pods) {
		order.Tolerations = user.Spec.Tolerations
	}
	if err := c.move(ctx, v, c.orderFor(v, order)); err != nil || v.result.Snapshot == "" {
		return err
	}
	return failAll(ctx, exposure.Verify(ctx), v)
}

func (c *volumeCapture) awaitMover(ctx context.Context, order *mover.Volume) (release func(), err error) {
	if order.Share != nil {
		return order.Share.Leave, order.Share.Await(ctx)
	}
	order.Turn, release, err = c.movers.AwaitSlot(ctx, order.Node)
	return release, err
}

func (c *volumeCapture) discard(ctx context.Context, t *takenSnapshot) {
	c.discardAll(ctx, t, t.Snapshot)
}

func (c *volumeCapture) discardAll(ctx context.Context, of *takenSnapshot, snapshots ...*csisnapshot.Snapshot) {
	for _, snapshot := range snapshots {
		if err := snapshot.Discard(ctx); err != nil {
			c.warnf("the snapshot of %s is left for the next backup to remove: %v", of.name(), err)
		}
	}
}
