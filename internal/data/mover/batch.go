package mover

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"cofferdam.dev/cofferdam/internal/data/filetree"
	"cofferdam.dev/cofferdam/internal/data/mover/agent"
	"cofferdam.dev/cofferdam/internal/kube"
)

// Starting and removing a pod takes longer than reading a small volume. So the small temporary claims of a node share
// a mover, which reads them one after another. What that mover fails to copy gets a mover of its own.
const (
	// maxSharedVolume is the largest volume that shares a mover. maxBatchBytes and maxBatchSize bound those of one.
	maxSharedVolume = 4 << 30
	maxBatchBytes   = 16 << 30
	maxBatchSize    = 16
)

// batchDelay is how long a claim that could be read waits for others that are on their way. Tests lengthen it.
var batchDelay = 2 * time.Second

// batcher forms the batches of one run. The zero value is ready to use.
type batcher struct {
	mu sync.Mutex
	// expected counts, by node, the Shares that have yet to join a batch. open has the batch that they would join.
	expected map[string]int
	open     map[string]*batch
	// joined counts the members of all batches.
	joined  int
	changed signal
}

// batch is some Shares, and the one slot that they have among them. The batcher's lock guards its counts and its next load.
type batch struct {
	ticket *ticket
	turn   Turn
	// size and bytes count all that have joined. members have not left, and coming have not brought their claims.
	size, members, coming int
	bytes                 int64
	next                  *load
}

// load is the claims that one mover reads.
type load struct {
	volumes []Volume
	// done is closed once results is set. A result has no snapshot if its volume was not copied.
	done    chan struct{}
	results []filetree.Result
}

// Share is a small volume's part in a mover. Call Await, then Runner.Backup with that volume alone, and Leave in any case.
type Share struct {
	runner *Runner
	node   string
	bytes  int64
	// batch is set by Await.
	batch         *batch
	brought, left bool
}

// Share announces a snapshot whose temporary claim will be read on a node, so that others there may wait for it.
// It returns nil if the node is not known, or the volume is too large to share a mover.
func (r *Runner) Share(node string, volume *corev1.PersistentVolume) *Share {
	bytes := volume.Spec.Capacity.Storage().Value()
	if node == "" || bytes > maxSharedVolume {
		return nil
	}
	r.batcher.change(func(b *batcher) { b.expected[node]++ })
	return &Share{runner: r, node: node, bytes: bytes}
}

func (b *batcher) change(edit func(*batcher)) {
	b.mu.Lock()
	defer b.changed.fire()
	defer b.mu.Unlock()
	if b.expected == nil {
		b.expected, b.open = map[string]int{}, map[string]*batch{}
	}
	edit(b)
}

// Await returns once the volume's mover has a slot, and so its claim may take up room.
func (s *Share) Await(ctx context.Context) error {
	s.runner.batcher.change(func(b *batcher) {
		b.expected[s.node]--
		if s.batch = b.open[s.node]; s.batch == nil || s.batch.bytes+s.bytes > maxBatchBytes {
			ticket := s.runner.scheduler.slots.request(s.node)
			s.batch = &batch{ticket: ticket, turn: Turn{slots: ticket.share()}}
			b.open[s.node] = s.batch
		}
		b.joined++
		s.batch.members++
		s.batch.coming++
		s.batch.bytes += s.bytes
		if s.batch.size++; s.batch.size == maxBatchSize {
			delete(b.open, s.node)
		}
	})
	return s.batch.ticket.wait(ctx)
}

// Leave ends a Share, which may be nil or have ended.
func (s *Share) Leave() {
	if s == nil {
		return
	}
	s.runner.batcher.change(func(b *batcher) {
		switch {
		case s.left:
		case s.batch == nil:
			b.expected[s.node]--
		default:
			if !s.brought {
				s.batch.coming--
			}
			b.joined--
			if s.batch.members--; s.batch.members == 0 {
				s.closeBatch(b)
				s.batch.ticket.release()
			}
		}
		s.left = true
	})
}

// StepAside is Leave for a volume whose claim could not be made. It returns once no batch's claims take up room.
func (s *Share) StepAside(ctx context.Context) error {
	s.Leave()
	b := &s.runner.batcher
	return b.changed.until(ctx, func() (bool, error) {
		b.mu.Lock()
		defer b.mu.Unlock()
		return b.joined == 0, nil
	})
}

func (s *Share) closeBatch(b *batcher) {
	if b.open[s.node] == s.batch {
		delete(b.open, s.node)
	}
}

func (s *Share) backUp(ctx context.Context, v Volume) ([]Outcome, error) {
	r := s.runner
	v.Turn = s.batch.turn
	var l *load
	var i int
	r.batcher.change(func(*batcher) {
		if s.batch.next == nil {
			s.batch.next = &load{done: make(chan struct{})}
		}
		l, s.brought = s.batch.next, true
		s.batch.coming--
		i, l.volumes = len(l.volumes), append(l.volumes, v)
	})
	if i == 0 {
		s.awaitOthers(ctx)
		l.results = r.readTogether(ctx, l.volumes)
		close(l.done)
	}
	select {
	case <-l.done:
	case <-ctx.Done():
		return []Outcome{v.outcome(filetree.Result{}, ctx.Err())}, context.Cause(ctx)
	}
	if i < len(l.results) && l.results[i].Snapshot != "" {
		return []Outcome{v.outcome(l.results[i], nil)}, nil
	}
	if len(l.volumes) > 1 { // They would otherwise take turns in one slot, behind any that hangs.
		s.Leave()
		v.Turn = Turn{}
	}
	return r.read(ctx, agent.Backup, []Volume{v}, nil)
}

// awaitOthers completes the batch's next load.
func (s *Share) awaitOthers(ctx context.Context) {
	b := &s.runner.batcher
	ctx, cancel := context.WithTimeout(ctx, batchDelay)
	defer cancel()
	_ = b.changed.until(ctx, func() (bool, error) {
		b.mu.Lock()
		defer b.mu.Unlock()
		return s.batch.coming == 0 && (b.open[s.node] != s.batch || b.expected[s.node] == 0), nil
	})
	b.change(func(b *batcher) {
		s.batch.next = nil
		s.closeBatch(b)
	})
}

// readTogether returns nothing for a single volume, or if the mover fails. Trouble is left for each volume's own mover to report.
func (r *Runner) readTogether(ctx context.Context, volumes []Volume) []filetree.Result {
	if len(volumes) == 1 {
		return nil
	}
	ctx, cancel := r.whileHeld(ctx)
	defer cancel(nil)
	first := volumes[0]
	o := order{
		task:  agent.Task{Operation: agent.Backup, Run: r.config.Run},
		work:  work{Operation: agent.Backup, Label: fmt.Sprintf("%s and %d more", first.label(), len(volumes)-1)},
		place: place{node: first.Node},
	}
	for _, v := range volumes {
		if r.awaitInherited(ctx, v.workFor(agent.Backup), true).settled { // An earlier mover of it does not end.
			return nil
		}
		at := place{claim: v.Claim, block: kube.IsBlock(v.Claim.Spec.VolumeMode)}
		o.batchPlaces = append(o.batchPlaces, at)
		o.task.Batch = append(o.task.Batch, agent.BatchVolume{Block: at.block, Source: v.Source, Exclude: v.Exclude, Earlier: v.Earlier, CutAt: v.CutAt, Tracking: v.Tracking})
		for _, toleration := range v.Tolerations {
			if !slices.ContainsFunc(o.place.tolerations, func(have corev1.Toleration) bool { return have.MatchToleration(&toleration) }) {
				o.place.tolerations = append(o.place.tolerations, toleration)
			}
		}
	}
	slot := r.scheduler.request(first.Turn, first.Node)
	defer slot.release()
	var finished agent.Event
	err := slot.wait(ctx)
	if err == nil {
		err = r.checkNode(ctx, first.Node)
	}
	if err == nil {
		o.store, err = r.storeOf(ctx, nil)
	}
	if err == nil {
		finished, err = r.move(ctx, o)
	}
	if err != nil {
		r.log().Info("giving each volume a mover of its own", "volumes", o.work.Label, "cause", err.Error())
		return nil
	}
	return finished.Batch
}
