package mover

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"cofferdam.dev/cofferdam/internal/data/mover/agent"
	"cofferdam.dev/cofferdam/internal/data/mover/mark"
)

// order is everything that shapes one mover.
type order struct {
	task  agent.Task
	work  work
	claim *corev1.PersistentVolumeClaim // nil for a probe and for a pod's own volume
	place place
	// confinement is chosen for each mover.
	confinement Confinement
	// store is nil for a mover that gets no key, and for an inherited one.
	store *store
	// account, if set, signs the mover in to the store.
	account *corev1.ServiceAccount
	// turn is the ID of the volume's Turn, if it has one.
	turn string
	// batchPlaces are for a backup of several temporary claims, whose place has only the node.
	batchPlaces []place
	// roundPlaces and cut are for a last round, whose place has only the node.
	roundPlaces []place
	cut         func(context.Context) error
	// progressed, if set, is called each time that the mover reports progress.
	progressed func()
}

// work is written on a mover's Job and pod, for a later process of the same run.
type work struct {
	Operation agent.Operation `json:"operation"`
	Label     string          `json:"label,omitempty"`
	// Subject is a digest of which volume of the run this is, and Terms of what is asked for it.
	Subject string `json:"subject,omitempty"`
	Terms   string `json:"terms,omitempty"`
	// Via is the pod through which the volume is reached.
	Via *corev1.ObjectReference `json:"via,omitempty"`
	// HeldClaim is set if that pod is a holder.
	HeldClaim string `json:"heldClaim,omitempty"`
	Relayed   bool   `json:"relayed,omitempty"`
	// Vacated is that of the place.
	Vacated bool `json:"vacated,omitempty"`
}

// workFor describes a backup, restore or comparison of the volume.
func (v Volume) workFor(operation agent.Operation) work {
	w := work{Operation: operation, Label: v.label()}
	switch {
	case operation != agent.Backup && v.Claim == nil:
		w.Subject = mark.Digest(v.Pod.Namespace, v.Pod.Name, v.PodVolume)
	case operation != agent.Backup:
		w.Subject = mark.Digest(v.Claim.Namespace, v.Claim.Name)
	default:
		// Each process may make temporary claims of its own, for the same source.
		w.Subject = mark.Digest(string(v.Source.Kind), v.Source.Cluster, v.Source.Namespace, v.Source.Name)
	}
	terms := []string{string(operation), string(v.Snapshot), fmt.Sprint(v.Overwrite), v.PodVolume}
	if v.Claim != nil {
		terms = append(terms, v.Claim.Namespace, v.Claim.Name, string(v.Claim.UID))
	} else {
		terms = append(terms, string(v.Pod.UID))
	}
	w.Terms = mark.Digest(slices.Concat(terms, v.Paths, v.Exclude, v.Omitted)...)
	return w
}

// orderFor returns all of an order but its place.
func (r *Runner) orderFor(ctx context.Context, v Volume, task agent.Task) (order, error) {
	for _, path := range v.Paths {
		task.Paths = append(task.Paths, []byte(path))
	}
	task.Omitted, task.Tolerance, task.Renumber = v.Omitted, v.Tolerance, v.Renumber
	store, err := r.storeOf(ctx, v.Repo)
	return order{task: task, work: v.workFor(task.Operation), claim: v.Claim, store: store, turn: v.Turn.id}, err
}

func (o order) writes() bool { return o.task.Operation == agent.Restore }

func (o order) movesData() bool {
	return !slices.Contains([]agent.Operation{agent.Probe, agent.Look, agent.LastRound}, o.task.Operation)
}

func (o order) relayed() bool { return o.store != nil && o.store.relayed() }

// places returns where the mover's volumes are.
func (o order) places() []place {
	if o.task.Operation == agent.LastRound {
		return o.roundPlaces
	}
	return []place{o.place}
}

// refusal classifies an admission error. One that lasts costs only this volume: it is quickly found, and other movers may pass.
func refusal(err error) error {
	if admissionObstacle(err).grace == 0 {
		return refusedError{err}
	}
	return setupError{err}
}
