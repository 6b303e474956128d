package mover

import (
	"context"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"cofferdam.dev/cofferdam/internal/data/filetree"
	"cofferdam.dev/cofferdam/internal/data/mover/agent"
	"cofferdam.dev/cofferdam/internal/kube/podindex"
)

// startingPodWait is how long a backup waits for a pod that is about to mount the claim.
const startingPodWait = 20 * time.Second

// Backup copies volumes to the repository: a workload's claim through a running pod in the index,
// or else through a holder. Those of one node start in the order given, and outcomes are in that
// order too. The error is for a fault that fails every volume; one volume's trouble is in its Outcome.
// Calls may be concurrent, and share the run's limits.
func (r *Runner) Backup(ctx context.Context, volumes []Volume, pods *podindex.Index) ([]Outcome, error) {
	if len(volumes) == 1 && volumes[0].Share != nil {
		return volumes[0].Share.backUp(ctx, volumes[0])
	}
	return r.read(ctx, agent.Backup, volumes, pods)
}

// Preview reaches claims as Backup does. Each Result has the changes that overwriting the claim with its Snapshot would make.
func (r *Runner) Preview(ctx context.Context, volumes []Volume) ([]Outcome, error) {
	return r.read(ctx, agent.Preview, volumes, podindex.New())
}

func (r *Runner) read(ctx context.Context, operation agent.Operation, volumes []Volume, pods *podindex.Index) ([]Outcome, error) {
	ctx, abort := r.whileHeld(ctx)
	defer abort(nil)
	outcomes := make([]Outcome, len(volumes))
	var workers sync.WaitGroup
	for i, volume := range volumes {
		c := &capture{
			Runner: r, operation: operation, volume: volume, release: r.views.reserve(volume.namespace()),
			stuck: map[types.UID]string{}, unmounted: map[types.UID]bool{},
		}
		var node string
		node, c.listed = r.locate(volume, pods)
		slot := r.scheduler.request(volume.Turn, node)
		workers.Go(func() {
			defer slot.release()
			if outcomes[i] = volume.outcome(c.run(ctx, slot)); r.failsEveryVolume(ctx, outcomes[i].Err) {
				abort(outcomes[i].Err)
			}
		})
	}
	workers.Wait()
	return outcomes, context.Cause(ctx)
}

// capture is the backup of one volume.
type capture struct {
	*Runner
	operation agent.Operation
	volume    Volume
	release   func()

	// listed is the pod that had the claim mounted when the index was built, until it is tried.
	listed *corev1.Pod
	// stuck holds the pods that did not mount the claim in time, and the node that each was on.
	stuck map[types.UID]string
	// unmounted holds the pods whose kubelet directory had nothing mounted on it.
	unmounted map[types.UID]bool
	// losses counts the pods that went away in mid-copy.
	losses int
}

// NodeOf returns the node on which a volume will probably be backed up, or "".
func (r *Runner) NodeOf(v Volume, pods *podindex.Index) string {
	node, _ := r.locate(v, pods)
	return node
}

// IsMounted reports whether a backup could reach a claim through one of its pods, and so would need no holder.
func IsMounted(claim *corev1.PersistentVolumeClaim, users []*corev1.Pod) bool {
	return first(applications(slices.Clone(users), claim.Name), hasMounted) != nil
}

// locate also returns the pod, if there is one, that has a workload's claim mounted.
func (r *Runner) locate(v Volume, pods *podindex.Index) (node string, user *corev1.Pod) {
	switch claim := v.Claim; {
	case claim == nil:
		return v.Pod.Spec.NodeName, nil
	case claim.Namespace == r.config.Namespace:
		return v.Node, nil
	default:
		if user = first(applications(pods.ByClaim(claim.Namespace, claim.Name), claim.Name), hasMounted); user != nil {
			node = user.Spec.NodeName
		}
		return node, user
	}
}

func (c *capture) run(ctx context.Context, slot *ticket) (filetree.Result, error) {
	defer c.release()
	if left := c.awaitInherited(ctx, c.volume.workFor(c.operation), c.volume.Fresh); left.settled {
		return left.result, left.err
	}
	if err := slot.wait(ctx); err != nil {
		return filetree.Result{}, err
	}
	return retry(ctx, c.log().With("volume", c.volume.label()), func() (filetree.Result, error) { return c.attempt(ctx) })
}

func (c *capture) attempt(ctx context.Context) (filetree.Result, error) {
	o, err := c.orderFor(ctx, c.volume, agent.Task{
		Operation: c.operation, Source: c.volume.Source, Run: c.config.Run, Exclude: c.volume.Exclude, Earlier: c.volume.Earlier, Snapshot: c.volume.Snapshot,
		CutAt: c.volume.CutAt, Tracking: c.volume.Tracking,
	})
	switch {
	case err != nil:
		return filetree.Result{}, err
	case o.claim == nil:
		return c.copyPodVolume(ctx, o)
	case o.claim.Namespace == c.config.Namespace:
		return c.copyTemporary(ctx, o)
	default:
		return c.copyClaim(ctx, o)
	}
}
