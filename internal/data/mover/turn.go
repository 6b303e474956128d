package mover

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"

	batchv1 "k8s.io/api/batch/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/rand"

	"cofferdam.dev/cofferdam/internal/data/mover/agent"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/kube/podindex"
)

// Turn is the right to start some movers. The zero value is none, and its mover waits for its own.
type Turn struct {
	slots *slots
	// id and end are set if the Turn has booked its nodes in advance.
	id  string
	end context.CancelCauseFunc
}

// giveUp ends the advance bookings early, for a volume that must wait for holders: their movers may be waiting for that room.
func (t Turn) giveUp() {
	if t.end != nil {
		t.end(nil)
	}
}

// AwaitSlot waits until this run's limits allow one more mover on a node, or on any if that is "".
func (r *Runner) AwaitSlot(ctx context.Context, node string) (turn Turn, release func(), err error) {
	return r.scheduler.awaitSlots(ctx, node)
}

func (s *scheduler) awaitSlots(ctx context.Context, nodes ...string) (turn Turn, release func(), err error) {
	ticket := s.slots.request(nodes...)
	if err := ticket.wait(ctx); err != nil {
		ticket.release()
		return Turn{}, nil, err
	}
	return Turn{slots: ticket.share()}, ticket.release, nil
}

// request queues for a mover's slot: one of its Turn's, if it has a Turn.
func (s *scheduler) request(turn Turn, node string) *ticket {
	return cmp.Or(turn.slots, s.slots).request(node)
}

// AwaitTurn waits until the movers of some volumes could all start, or as many as the limits allow, and keeps
// that room from every run until release. It cannot book for the volumes whose node is not known yet.
func (r *Runner) AwaitTurn(ctx context.Context, volumes []Volume, pods *podindex.Index) (turn Turn, release func(), err error) {
	var nodes []string
	byNode := map[string][]Volume{}
	for _, v := range volumes {
		if v.Fresh {
			r.awaitInherited(ctx, v.workFor(agent.Backup), true) // ends them, since they take room
		}
		node := r.NodeOf(v, pods)
		if nodes = append(nodes, node); node != "" {
			byNode[node] = append(byNode[node], v)
		}
	}
	ctx, cancel := r.whileHeld(ctx)
	turn, releaseSlots, err := r.scheduler.awaitSlots(ctx, nodes...)
	if err != nil {
		cancel(nil)
		return Turn{}, nil, err
	}
	turn.id, turn.end = rand.String(10), cancel
	var keepers sync.WaitGroup
	release = func() {
		cancel(nil)
		keepers.Wait()
		releaseSlots()
	}
	// Every run books nodes in one order, so no two wait for each other.
	for _, node := range slices.Sorted(maps.Keys(byNode)) {
		job, err := retry(ctx, r.log(), func() (*batchv1.Job, error) { return r.bookSeats(ctx, turn, node, byNode[node]) })
		if err == nil {
			keepers.Go(func() { r.keepSeats(ctx, job) })
		} else if ctx.Err() == nil { // the movers will meet the same fault, and report it
			r.log().Warn("cannot keep room for movers", "node", node, "cause", err.Error())
		}
	}
	if err := context.Cause(ctx); err != nil {
		release()
		return Turn{}, nil, err
	}
	return turn, release, nil
}

func (r *Runner) bookSeats(ctx context.Context, turn Turn, node string, volumes []Volume) (*batchv1.Job, error) {
	o := order{task: agent.Task{Operation: agent.Backup}, work: work{Label: volumes[0].label()}, place: place{node: node}, turn: turn.id}
	want := r.bookingFor(o)
	want.Seats = len(volumes)
	for want.Seats > 1 && !want.fits(nil) {
		want.Seats--
	}
	return r.book(ctx, o, want)
}

// keepSeats renews a booking until ctx ends. One that cannot be deleted then lapses by itself.
func (r *Runner) keepSeats(ctx context.Context, job *batchv1.Job) {
	for kube.Sleep(ctx, requestTimeout/3) == nil {
		_, _ = r.jobs().Patch(ctx, job.Name, types.MergePatchType, r.heartbeat(), metav1.PatchOptions{})
	}
	ctx, cancel := detached(ctx, requestTimeout)
	defer cancel()
	_ = r.jobs().Delete(ctx, job.Name, metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)})
	r.scheduler.freed.fire()
}
