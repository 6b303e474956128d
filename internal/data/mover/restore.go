package mover

import (
	"context"
	"errors"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/internal/data/filetree"
)

// Restore fills claims, each group through one holder, and calls done once for each volume,
// one call at a time. The holders are gone when it returns. The error is for a fault that fails
// every volume; one volume's trouble is in its Outcome.
func (r *Runner) Restore(ctx context.Context, groups []Group, done func(Outcome)) error {
	ctx, abort := r.whileHeld(ctx)
	defer abort(nil)
	// Their holders might be in the way, and are removed below.
	notEnded := r.stopUnwantedInherited(subjectsOf(groups))
	var mu sync.Mutex
	report := func(outcome Outcome) {
		if r.failsEveryVolume(ctx, outcome.Err) {
			abort(outcome.Err)
		}
		mu.Lock()
		defer mu.Unlock()
		done(outcome)
	}
	var running sync.WaitGroup
	for _, family := range r.families(groups, report) {
		// After cancellation the family still runs, to report its volumes as failed.
		weight := min(int64(len(family)), MaxHolders)
		admitted := r.holders.Acquire(ctx, weight) == nil
		running.Go(func() {
			var members sync.WaitGroup
			for _, member := range family {
				members.Go(func() { member.run(ctx) })
			}
			members.Wait()
			if admitted {
				r.holders.Release(weight)
			}
		})
	}
	running.Wait()
	if r.lease.Held().Err() != nil {
		return errTakenOver
	}
	errs := []error{context.Cause(ctx), notEnded}
	removing, cancel := detached(ctx, requestTimeout)
	defer cancel()
	for _, namespace := range r.lease.HolderNamespaces() {
		errs = append(errs, r.removePods(removing, namespace, holdersOf(r.id)))
	}
	return errors.Join(errs...)
}

func subjectsOf(groups []Group) map[string]bool {
	subjects := map[string]bool{}
	for _, group := range groups {
		for _, volume := range group.Volumes {
			subjects[volume.workFor(volume.operation()).Subject] = volume.Snapshot != ""
		}
	}
	return subjects
}

// families sorts groups into those whose holders must exist together, because the scheduler
// can only keep apart the pods that it sees.
func (r *Runner) families(groups []Group, report func(Outcome)) [][]*filling {
	var families [][]*filling
	byKey := map[string]int{}
	for _, group := range groups {
		pending := slices.DeleteFunc(slices.Clone(group.Volumes), func(v Volume) bool { return v.Snapshot == "" && !v.Bind })
		if len(pending) == 0 {
			continue
		}
		namespace := pending[0].Claim.Namespace
		f := &filling{Runner: r, group: group, pending: pending, report: report, release: r.views.reserve(namespace), unplaced: &sync.WaitGroup{}}
		key := spreadKey(group.Pod)
		if i, ok := byKey[namespace+"/"+key]; ok && key != "" && !pending[0].Overwrite {
			f.unplaced = families[i][0].unplaced
			families[i] = append(families[i], f)
		} else {
			byKey[namespace+"/"+key] = len(families)
			families = append(families, []*filling{f})
		}
		f.unplaced.Add(1)
		f.placed = sync.OnceFunc(f.unplaced.Done)
	}
	return families
}

// filling is the restore of one Group.
type filling struct {
	*Runner
	group   Group
	pending []Volume // those without an outcome
	report  func(Outcome)
	release func()
	begun   sync.Map // the names of the claims that a mover has written to

	// unplaced counts the family's holders that have yet to find a node, and placed takes
	// this one off.
	unplaced *sync.WaitGroup
	placed   func()
}

func (f *filling) run(ctx context.Context) {
	defer f.release()
	defer f.placed()
	if f.reportInherited(ctx); len(f.pending) == 0 {
		return
	}
	_, err := retry(ctx, f.log().With("volume", f.pending[0].label()), func() (struct{}, error) { return struct{}{}, f.attempt(ctx) })
	for _, volume := range f.pending {
		f.settle(volume, filetree.Result{}, err)
	}
}

func (f *filling) settle(volume Volume, result filetree.Result, err error) {
	outcome := volume.outcome(result, err)
	_, outcome.Begun = f.begun.Load(volume.Claim.Name)
	f.report(outcome)
}

// reportInherited reports the volumes that the movers of an earlier process have settled.
func (f *filling) reportInherited(ctx context.Context) {
	f.pending = slices.DeleteFunc(f.pending, func(volume Volume) bool {
		w := volume.workFor(volume.operation())
		if !slices.ContainsFunc(f.inherited, func(l *inheritedMover) bool { return l.work.Subject == w.Subject }) {
			return false
		}
		f.placed() // its volumes have a node already
		left := f.awaitInherited(ctx, w, false)
		if left.begun {
			f.begun.Store(volume.Claim.Name, true)
		}
		if !left.settled {
			return false
		}
		if left.err == nil && !volume.Compare {
			var view *podView
			if view, left.err = f.views.get(ctx, f.client, volume.Claim.Namespace); left.err == nil {
				(&claimUserWatch{view: view, claim: volume.Claim}).report(&left.result, volume.Overwrite || left.result.Block)
			}
		}
		f.settle(volume, left.result, left.err)
		return true
	})
}

// attempt returns an error if any volume is still pending.
func (f *filling) attempt(ctx context.Context) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	view, err := f.views.get(ctx, f.client, f.pending[0].Claim.Namespace)
	if err != nil {
		return err
	}
	h, err := f.holding(ctx, view)
	if err != nil {
		return err
	}
	var held route
	err = f.hold(ctx, h, view, func(via route) error {
		held = via
		f.placed()
		defer f.unplaced.Wait()
		return f.fillPending(ctx, via)
	})
	if held.vacated = true; errors.Is(err, errDeviceInUse) {
		return f.fillPending(ctx, held)
	}
	return err
}

// fillPending leaves pending the volumes that are worth another try. If that is only for the holder in their way, it returns errDeviceInUse.
func (f *filling) fillPending(ctx context.Context, via route) (err error) {
	errs := make([]error, len(f.pending))
	var movers sync.WaitGroup
	for i, volume := range f.pending {
		movers.Go(func() {
			result, err := f.fill(ctx, via, volume)
			if isTransient(err) || errors.Is(err, errDeviceInUse) && !via.vacated {
				errs[i] = err
				return
			}
			f.settle(volume, result, err)
		})
	}
	movers.Wait()
	var again []Volume
	for i, volume := range f.pending {
		if errs[i] != nil {
			again = append(again, volume)
		}
		if errs[i] != nil && !isTransient(err) {
			err = errs[i]
		}
	}
	f.pending = again
	return err
}

// holding decides where the group's holder may run.
func (f *filling) holding(ctx context.Context, view *podView) (holding, error) {
	h := holding{workload: f.group.Pod, settled: f.placed, readOnly: !slices.ContainsFunc(f.pending, func(v Volume) bool { return !v.Compare })}
	var node string
	var unbound bool
	for _, volume := range f.group.Volumes {
		claim := volume.Claim
		h.claims = append(h.claims, claim)
		bound, err := f.boundVolume(ctx, claim)
		if err != nil {
			return h, err
		}
		unbound = unbound || bound == nil
		if node == "" {
			if node, err = f.requiredNode(ctx, view, volume, bound); err != nil {
				return h, err
			}
		}
	}
	workload := f.group.Pod
	former := f.formerNode(ctx)
	if node == "" && former != "" && workload.UID == "" {
		node = former
	}
	if h.node = node; workload == nil {
		return h, nil
	}
	h.place = func(holder *corev1.Pod) {
		takeNodeConstraints(&holder.Spec, workload)
		if former != "" {
			preferNode(&holder.Spec, former)
		}
		if unbound {
			takePodConstraints(holder, workload)
		}
	}
	return h, nil
}

// requiredNode returns the only node on which a volume can be filled, if there is one that
// the scheduler would not know of.
func (f *filling) requiredNode(ctx context.Context, view *podView, volume Volume, bound *corev1.PersistentVolume) (string, error) {
	claim := volume.Claim
	user := first(applications(view.ByClaim(claim.Namespace, claim.Name), claim.Name), isScheduled)
	switch {
	case user != nil && (namesNoNode(bound) || !isShared(claim)):
		return user.Spec.NodeName, nil
	case !namesNoNode(bound) || (!volume.Overwrite && !volume.Compare):
		return "", nil
	case f.group.Pod != nil && f.group.Pod.Spec.NodeName != "":
		return f.group.Pod.Spec.NodeName, nil
	default:
		return f.findHostPath(ctx, volume, bound)
	}
}

// formerNode returns the workload pod's node, if this cluster has one of that name.
func (f *filling) formerNode(ctx context.Context) string {
	if f.group.Pod == nil || f.group.Pod.Spec.NodeName == "" {
		return ""
	}
	if _, err := f.client.CoreV1().Nodes().Get(ctx, f.group.Pod.Spec.NodeName, metav1.GetOptions{}); err != nil {
		return ""
	}
	return f.group.Pod.Spec.NodeName
}

func isScheduled(pod *corev1.Pod) bool { return pod.Spec.NodeName != "" }
