package mover

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"cofferdam.dev/cofferdam/internal/data/mover/agent"
	"cofferdam.dev/cofferdam/internal/data/mover/mark"
	"cofferdam.dev/cofferdam/internal/kube"
)

// booking is what one mover takes of its node, and the limits that its run asked for.
//
// The Jobs themselves hold the bookings. A Job is made suspended, and started only if a list
// taken afterwards shows room for it; of two runs that race, the later one sees both.
type booking struct {
	Node           string `json:"node"`
	Cache          int64  `json:"cache,omitempty"`
	PerNode        int    `json:"perNode"`
	NodeCacheLimit int64  `json:"nodeCacheLimit,omitempty"`
	// Choices, for a mover whose node the scheduler has yet to choose, counts the nodes.
	Choices int `json:"choices,omitempty"`
	// Reads or Writes is the UID of the mover's claim. A writer shares it with no other mover.
	Reads  types.UID `json:"reads,omitempty"`
	Writes types.UID `json:"writes,omitempty"`
	// Turn names the Turn that a mover has. Seats is set on an advance booking, a Job that never starts: for how many of
	// that Turn's movers it keeps room.
	Turn  string `json:"turn,omitempty"`
	Seats int    `json:"seats,omitempty"`
}

// fits reports whether every mover on the node, this one included, keeps within its limits.
func (b booking) fits(others []booking) bool {
	all := []booking{b}
	for _, other := range others {
		if b.excludes(other) || other.excludes(b) {
			return false
		}
		if other.Node == b.Node {
			all = append(all, other)
		}
	}
	if b.Node == "" {
		if b.Turn != "" {
			others = withoutSeats(others)
		}
		return b.Choices == 0 || len(seated(others)) < b.Choices*b.PerNode
	}
	if b.Turn != "" && b.Seats == 0 {
		switch own := slices.IndexFunc(all, func(other booking) bool { return other.Turn == b.Turn && other.Seats > 0 }); {
		case own < 0:
			all = withoutSeats(all)
		case all[own].emptySeats(all) >= 0:
			return true
		}
	}
	all = seated(all)
	var cache int64
	for _, each := range all {
		cache += each.Cache
	}
	return !slices.ContainsFunc(all, func(each booking) bool {
		return len(all) > each.PerNode || (each.NodeCacheLimit > 0 && cache > each.NodeCacheLimit)
	})
}

// withoutSeats leaves out advance bookings. A Turn's mover that has none must ignore them, since their Turn may be waiting for it.
func withoutSeats(all []booking) []booking {
	return slices.DeleteFunc(slices.Clone(all), func(b booking) bool { return b.Seats > 0 })
}

// emptySeats is negative if the Turn has more movers on the node than it booked.
func (b booking) emptySeats(all []booking) int {
	empty := b.Seats
	for _, other := range all {
		if other.Turn == b.Turn && other.Node == b.Node && other.Seats == 0 {
			empty--
		}
	}
	return empty
}

// seated returns one booking for each mover, and one for each empty seat.
func seated(all []booking) (each []booking) {
	for _, b := range all {
		count := 1
		if b.Seats > 0 {
			count = max(0, b.emptySeats(all))
		}
		each = append(each, slices.Repeat([]booking{b}, count)...)
	}
	return each
}

func (b booking) excludes(other booking) bool {
	return b.Writes != "" && (other.Writes == b.Writes || other.Reads == b.Writes)
}

// queueKey keeps the movers of a Turn, and probes, out of the queue of those that wait for its room.
type queueKey struct {
	node, turn string
	unplaced   bool
}

func (s *scheduler) queue(ctx context.Context, want booking) (leave func(), err error) {
	key := queueKey{node: want.Node, unplaced: want.Choices > 0}
	if want.Seats == 0 {
		key.turn = want.Turn
	}
	value, _ := s.queues.LoadOrStore(key, make(chan struct{}, 1))
	queue := value.(chan struct{})
	select {
	case queue <- struct{}{}:
		return func() { <-queue }, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// book waits for room on the mover's node, and returns its Job, still suspended.
func (r *Runner) book(ctx context.Context, o order, want booking) (job *batchv1.Job, err error) {
	leave, err := r.scheduler.queue(ctx, want)
	if err != nil {
		return nil, err
	}
	defer leave()
	tell := sync.OnceFunc(func() { r.log().Info("waiting for another mover to finish", "node", want.Node, "volume", o.work.Label) })
	err = r.scheduler.freed.until(ctx, func() (bool, error) {
		if job, err = r.tryBooking(ctx, o, want); job == nil && err == nil {
			tell()
		}
		return job != nil, err
	})
	return job, err
}

// tryBooking returns nil if there is no room.
func (r *Runner) tryBooking(ctx context.Context, o order, want booking) (*batchv1.Job, error) {
	if room, err := r.hasRoom(ctx, want, ""); !room {
		return nil, err
	}
	job, err := r.newJob(o, want)
	if err != nil {
		return nil, err
	}
	r.labels.FitJob(ctx, job)
	creating, cancel := detached(ctx, requestTimeout)
	defer cancel()
	if job, err = r.jobs().Create(creating, job, metav1.CreateOptions{}); err != nil {
		return nil, unlessRefused(refusal(fmt.Errorf("the cluster refused the mover's Job: %w", err)))
	}
	room, err := r.hasRoom(ctx, want, job.UID)
	if room {
		return job, nil
	}
	if removeErr := r.removeJob(ctx, job.Name, nil); err == nil {
		err = removeErr
	}
	if err != nil {
		return nil, err
	}
	// Both racers may have stepped back; they must not return together.
	return nil, kube.Sleep(ctx, rand.N(time.Second))
}

// bookNode shows other movers which node the scheduler chose for this one.
func (c *control) bookNode(ctx context.Context) {
	var b booking
	if json.Unmarshal([]byte(c.job.Annotations[mark.Booking]), &b) != nil || b.Node != "" {
		return
	}
	b.Node = c.pod.Spec.NodeName
	text, err := json.Marshal(b)
	if err == nil {
		patch := kube.AnnotationPatch(mark.Booking, string(text))
		_, err = c.jobs().Patch(ctx, c.job.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	}
	if err != nil {
		c.log().Debug("cannot book the mover's node", "job", c.job.Name, "cause", err.Error())
	}
}

func (r *Runner) hasRoom(ctx context.Context, want booking, self types.UID) (bool, error) {
	jobs, err := r.jobs().List(ctx, metav1.ListOptions{LabelSelector: mark.Component + "=" + mark.Mover})
	if err != nil {
		return false, transientf("list movers: %w", err)
	}
	var others []booking
	for i := range jobs.Items {
		job := &jobs.Items[i]
		var other booking
		if job.UID == self || !r.holdsBooking(job) || json.Unmarshal([]byte(job.Annotations[mark.Booking]), &other) != nil {
			continue
		}
		rival := job.Labels[mark.Runner] != r.id && job.DeletionTimestamp == nil && !isSuspended(job)
		if want.Writes != "" && other.Writes == want.Writes && rival {
			return false, fmt.Errorf("another run, %s, is writing to this claim with Job %s/%s: let it finish, or delete that Job",
				job.Annotations[mark.Run], job.Namespace, job.Name)
		}
		if want.Writes != "" && other.Writes == want.Writes && r.isStuck(job) {
			return false, fmt.Errorf("mover %s/%s may still be writing to this claim; is node %s down?", job.Namespace, job.Name, other.Node)
		}
		if !r.isStuck(job) {
			others = append(others, other)
		}
	}
	return want.fits(others), nil
}

// holdsBooking is false for a Job that has ended, or whose maker died while it was suspended.
func (r *Runner) holdsBooking(job *batchv1.Job) bool {
	seen, err := time.Parse(time.RFC3339, job.Annotations[mark.Heartbeat])
	if err != nil {
		seen = job.CreationTimestamp.Time
	}
	if isSuspended(job) && r.lease.Now().Sub(seen) > 2*requestTimeout {
		return false
	}
	return jobEnd(job) == nil
}

func (r *Runner) isStuck(job *batchv1.Job) bool {
	return job.DeletionTimestamp != nil && r.lease.Now().Sub(job.DeletionTimestamp.Time) > removalTimeout
}

func isSuspended(job *batchv1.Job) bool { return job.Spec.Suspend != nil && *job.Spec.Suspend }

// jobEnd returns the condition that says that a Job's pods have all ended, or nil.
func jobEnd(job *batchv1.Job) *batchv1.JobCondition {
	for i, condition := range job.Status.Conditions {
		if (condition.Type == batchv1.JobComplete || condition.Type == batchv1.JobFailed) && condition.Status == corev1.ConditionTrue {
			return &job.Status.Conditions[i]
		}
	}
	return nil
}

func (r *Runner) bookingFor(o order) booking {
	if o.task.Operation == agent.Probe {
		return booking{PerNode: r.config.DataPath.Mover.PerNode} // it takes no room, and a Turn may be waiting for it
	}
	b := booking{
		Turn:           o.turn,
		Node:           o.place.node,
		Choices:        o.place.choices,
		Cache:          r.cacheFor(o).Value(),
		PerNode:        r.config.DataPath.Mover.PerNode,
		NodeCacheLimit: r.config.DataPath.Cache.NodeLimit.Value(),
	}
	switch {
	case o.writes() && o.claim == nil:
		b.Writes = types.UID(o.work.Subject)
	case o.writes():
		b.Writes = o.claim.UID
	case o.claim != nil:
		b.Reads = o.claim.UID
	}
	return b
}
