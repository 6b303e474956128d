package backup

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/csisnapshot"
	"cofferdam.dev/cofferdam/internal/data/hook"
	"cofferdam.dev/cofferdam/internal/data/lease"
	"cofferdam.dev/cofferdam/internal/data/mover"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/objects/selection"
)

const (
	// maxSnapshotted bounds the groups whose snapshots take up storage while they wait to be copied.
	maxSnapshotted = 32
	// maxFrozen bounds the groups that are between their hooks without a mover to wait for. The
	// snapshot controller serves one request after another, so more would each be frozen longer.
	maxFrozen = 8
	// maxParallel bounds one group's snapshots in each step.
	maxParallel = 32
	// checkpointDelay is well inside the time for which pruning spares data that no snapshot refers to.
	checkpointDelay = 30 * time.Minute
)

// volumeCapture applies a plan.
type volumeCapture struct {
	*execution
	*plan
	catalog *kube.Catalog
	lease   *lease.Lease

	// movers and taker are nil if no volume is to be captured.
	movers *mover.Runner
	taker  *csisnapshot.Taker
	// homes and tracker are set if snapshots are to be copied.
	homes   csisnapshot.Homes
	tracker *csisnapshot.Tracker
	// cannotPause is why a run that only keeps snapshots has no movers for its last rounds.
	cannotPause error
	// hookRunner waits until hooks can be run.
	hookRunner  func() (*hook.Runner, error)
	progressLog *progressLog

	snapshotted, frozen *semaphore.Weighted

	mu sync.Mutex // guards detached, bases, and run's report
	// detached are the snapshots to keep once all groups are done, and bases those to keep as bases.
	detached, bases []*takenSnapshot
}

// removeEarlierMovers is for an earlier attempt that had volumes to capture. Other runs remove what stays in
// the end, so a backup that needs nothing more of the API server does not wait out its outage for this.
func (r *execution) removeEarlierMovers(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	if err := mover.Abandon(ctx, r.env.Platform().Typed, r.env.Home(), r.id()); err != nil {
		r.journal.Warn("cannot remove the movers of an earlier attempt", "cause", err.Error())
	}
}

// captureVolumes runs the hooks and captures the volumes of a plan.
func (r *execution) captureVolumes(ctx context.Context, p *plan, catalog *kube.Catalog) (err error) {
	movers := slices.ContainsFunc(p.volumes, (*volume).captured)
	if !movers && r.resumable {
		r.removeEarlierMovers(ctx)
	}
	if len(p.groups) == 0 {
		return nil
	}
	c := &volumeCapture{
		execution: r, plan: p, catalog: catalog, lease: r.env.NewLease(r.id()),
		snapshotted: semaphore.NewWeighted(maxSnapshotted), frozen: semaphore.NewWeighted(maxFrozen),
	}
	if c.progressLog, err = r.openProgressLog(ctx, p); err != nil {
		return err
	}
	// Only the hooks' context ends early, so that finish starts no guard. It waits for the removal of litter.
	hooking, cancel := context.WithCancel(ctx)
	defer func() {
		cancel()
		err = c.finish(ctx, err)
	}()
	c.hookRunner = sync.OnceValues(func() (*hook.Runner, error) {
		return hook.Start(hooking, r.guardConfig(p), c.lease, p.hooks())
	})
	if movers {
		if err := c.startMovers(ctx); err != nil {
			return err
		}
	}
	defer r.checkpointLater(ctx)()
	if err := c.captureGroups(ctx); err != nil {
		return err
	}
	c.keepBases(ctx)
	return c.keepSnapshots(ctx)
}

func (c *volumeCapture) startMovers(ctx context.Context) (err error) {
	copies := c.uses(v1alpha1.VolumeMethodSnapshotCopy)
	needed := copies || c.uses(v1alpha1.VolumeMethodLiveCopy)
	useful := slices.ContainsFunc(c.groups, func(g *group) bool {
		return slices.ContainsFunc(g.consistencyGroups, (*consistencyGroup).needsLastRound)
	})
	if needed || useful {
		env := c.env
		env.Workloads = c.workloads
		c.movers, err = env.StartMovers(ctx, c.lease, c.backup.Spec.DataPath, c.journal.Logger)
	}
	if !needed && (!useful || err != nil) {
		c.cannotPause = err
		c.movers, err = c.env.HoldLease(ctx, c.lease, c.journal.Logger)
	}
	if err != nil {
		return err
	}
	c.taker = csisnapshot.Start(ctx, csisnapshot.Config{
		Cluster: c.env.Platform(), Catalog: c.catalog, Owner: ownerOf(c.env, c.backup), Repository: placeOf(c.env.Repo), Log: c.housekeepingLog(),
		CutTimeout: duration(c.backup.Spec.CSISnapshotTimeout), ReadyTimeout: duration(c.backup.Spec.ItemOperationTimeout),
	})
	if copies {
		c.tracker = c.taker.Track(ctx, slices.Collect(maps.Values(c.copiedBlockVolumes())), recordedIn(c.env.Repo))
		c.homes, err = csisnapshot.FindHomes(ctx, c.env.Platform())
	}
	return err
}

func duration(d *metav1.Duration) time.Duration {
	if d == nil {
		return 0
	}
	return d.Duration
}

// captureGroups takes the groups that the ordered resources name one after another, and then all the others at once.
func (c *volumeCapture) captureGroups(ctx context.Context) error {
	all, ctx := errgroup.WithContext(ctx)
	var claims []selection.Key
	for _, g := range c.groups {
		claims = append(claims, c.claimsOfGroup(g)...)
	}
	watching, stopWatching := context.WithCancel(ctx)
	defer stopWatching()
	go c.watchRestores(watching, claims)

	var hooked sync.WaitGroup
	for _, g := range c.groups {
		if g.rank != unranked {
			if err := c.captureGroup(ctx, g, func() {}); err != nil {
				return err
			}
			continue
		}
		hooked.Add(1)
		thawed := sync.OnceFunc(hooked.Done)
		all.Go(func() error {
			defer thawed()
			return c.captureGroup(ctx, g, thawed)
		})
	}
	// The hooks' guard takes a while to go, which it can do during the uploads.
	hooked.Wait()
	if hooks, err := c.hookRunner(); err == nil {
		_ = hooks.Close() // finish calls it again, for the error
	}
	return all.Wait()
}

// finish removes all that served the capture, which ended with err.
func (c *volumeCapture) finish(ctx context.Context, err error) error {
	var left error
	if hooks, startErr := c.hookRunner(); startErr == nil {
		left = hooks.Close()
	}
	c.progressLog.close(ctx)
	if err != nil {
		forEach(slices.Concat(c.detached, c.bases), func(t *takenSnapshot) { c.discard(ctx, t) })
	}
	if c.movers != nil {
		if closeErr := c.movers.Close(); closeErr != nil {
			left = errors.Join(left, fmt.Errorf("some movers or holders could not be removed: %w", closeErr))
		}
		c.taker.Close(ctx)
		c.kept.unrecorded = c.taker.Unrecorded()
	} else if c.lease.Acquired() && err == nil && c.env.Tenant == nil {
		// Killed backups that had only hooks leave Leases too.
		if err := mover.Sweep(ctx, c.env.Cluster.Typed, c.lease, c.journal.Logger); err != nil {
			c.journal.Warn("cannot remove what dead runs left behind", "cause", err.Error())
		}
	}
	if left = errors.Join(left, c.lease.Release()); left == nil {
		return err
	}
	c.warnf("%v", left)
	if err != nil {
		err = errors.Join(err, left) // no report will be shown
	}
	return err
}

func (c *volumeCapture) warnf(format string, args ...any) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.report.Warnings = append(c.report.Warnings, fmt.Sprintf(format, args...))
}

// checkpointLater keeps the objects that were stored from being pruned while the volumes take long.
func (r *execution) checkpointLater(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var saving sync.WaitGroup
	saving.Go(func() {
		for kube.Sleep(ctx, checkpointDelay) == nil {
			// Cutting a save short would spoil the writer.
			err := r.archive.Checkpoint(context.WithoutCancel(ctx), r.source(), r.id())
			if err == nil {
				return
			}
			r.journal.Warn("cannot save a checkpoint of the objects", "cause", err.Error())
		}
	})
	return func() {
		cancel()
		saving.Wait()
	}
}

// forEach calls do for each item, several at a time.
func forEach[T any](items []T, do func(T)) {
	_ = tryEach(items, func(item T) error {
		do(item)
		return nil
	})
}

// tryEach is forEach for work that can fail. It tries every item, and returns the first error.
func tryEach[T any](items []T, do func(T) error) error {
	var all errgroup.Group
	all.SetLimit(maxParallel)
	for _, item := range items {
		all.Go(func() error { return do(item) })
	}
	return all.Wait()
}
