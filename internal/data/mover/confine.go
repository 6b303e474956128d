package mover

import (
	"context"
	"errors"
	"slices"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/internal/data/mover/agent"
	"cofferdam.dev/cofferdam/internal/data/podlabel"
)

// Confinement is what a mover does without, because admission forbids it. The zero value lacks nothing.
type Confinement struct {
	// NoHostPaths movers reach a claim through an alias, and cannot pause its writers.
	NoHostPaths bool
	// NoSysAdmin movers cannot see or set trusted.* extended attributes.
	NoSysAdmin bool
}

// confinements are tried in turn. The last passes Pod Security's baseline level.
var confinements = []Confinement{{}, {NoHostPaths: true}, {NoSysAdmin: true}, {NoHostPaths: true, NoSysAdmin: true}}

func (c Confinement) baseline() bool { return c.NoHostPaths && c.NoSysAdmin }

// NoPause is why a mover with NoHostPaths holds no writers still.
const NoPause = "the cluster allows movers no host path, which a pause needs"

// ErrNeedsHostPath is for a volume that can have no alias.
var ErrNeedsHostPath = errors.New("the cluster allows movers no host path, and a volume of this type cannot be reached without one")

// refusedError is admission's lasting refusal of a mover's Job or pod.
type refusedError struct{ error }

func (e refusedError) Unwrap() error { return e.error }

// moverKind groups the movers whose pods ask the same of admission.
type moverKind struct {
	operation              agent.Operation
	hostPath, block, batch bool
}

func (o order) kind() moverKind {
	return moverKind{o.task.Operation, o.place.path != "" || o.task.Operation == agent.LastRound, o.place.block, len(o.task.Batch) > 0}
}

// admission is what a run has learnt about one kind of mover.
type admission struct {
	mu    sync.Mutex
	asked bool
	// least is the index of the first confinement that has not been refused.
	least int
}

func (r *Runner) admissionOf(o order) *admission {
	found, _ := r.admissions.LoadOrStore(o.kind(), new(admission))
	return found.(*admission)
}

// confine returns the least confinement that admission allows such a mover. If it allows none, the Job's refusal will say why.
func (r *Runner) confine(ctx context.Context, o order) Confinement {
	a := r.admissionOf(o)
	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.asked {
		confinement, _ := r.askAdmission(ctx, o)
		a.asked, a.least = true, slices.Index(confinements, confinement)
	}
	return confinements[a.least]
}

// confineFurther follows a refusal that no dry run foretold: admission may judge the Job controller's pod otherwise than
// the caller's, or the caller may not ask. It reports whether there is anything left to give up.
func (r *Runner) confineFurther(refused order) bool {
	a, next := r.admissionOf(refused), slices.Index(confinements, refused.confinement)+1
	a.mu.Lock()
	defer a.mu.Unlock()
	if next < len(confinements) {
		a.least = max(a.least, next)
	}
	return next < len(confinements)
}

// askAdmission sends a mover's pod and Job as dry runs, under each confinement until one passes. The error is for the last.
func (r *Runner) askAdmission(ctx context.Context, o order) (_ Confinement, refusal error) {
	for _, o.confinement = range confinements {
		job, err := r.newJob(o, booking{})
		if err != nil {
			return o.confinement, err
		}
		if refusal = r.labels.TryJob(ctx, job); refusal != nil {
			continue
		}
		if _, refusal = r.jobs().Create(ctx, job, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}); !podlabel.IsRefusal(refusal) {
			return o.confinement, nil
		}
	}
	return o.confinement, refusal
}
