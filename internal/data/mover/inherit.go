package mover

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/internal/data/filetree"
	"cofferdam.dev/cofferdam/internal/data/mover/agent"
	"cofferdam.dev/cofferdam/internal/data/mover/mark"
)

// errNotWanted ends an inherited mover whose result is of no use.
var errNotWanted = errors.New("the run no longer needs what an earlier process began")

// inheritedMover is a mover that an earlier process of this run left. It is followed or removed from
// the start, whether or not its volume is ever asked for.
type inheritedMover struct {
	work work
	stop context.CancelCauseFunc
	// progressed is set if the mover is known to have touched its volume.
	progressed atomic.Bool
	// taken keeps a result from being used twice.
	taken atomic.Bool

	// done is closed once result and err are set.
	done   chan struct{}
	result filetree.Result
	err    error
}

// inherit takes over the movers and holders of an earlier process. They are followed for as
// long as following lasts.
func (r *Runner) inherit(ctx, following context.Context) error {
	jobs, err := r.inheritedJobs(ctx)
	if err != nil {
		return err
	}
	strays := r.movers.all()
	for _, job := range jobs {
		c := &control{Runner: r, job: job}
		owner := c.owner()
		matching := slices.Concat(r.movers.ByController(job.Namespace, job.UID), r.movers.Orphans(job.Namespace, owner.Selector))
		c.pod = first(matching, func(pod *corev1.Pod) bool { return !isGated(pod) && pod.Labels[mark.Job] == job.Name })
		strays = slices.DeleteFunc(strays, func(pod *corev1.Pod) bool { return pod.Labels[mark.Job] == job.Name })
		r.addInherited(following, job, c.resume)
	}
	for _, pod := range strays {
		r.addInherited(following, pod, func(ctx context.Context, _ *inheritedMover) (filetree.Result, error) {
			return filetree.Result{}, notEnded(errNotWanted, r.removePod(ctx, pod))
		})
	}
	for _, namespace := range r.lease.HolderNamespaces() {
		holders, err := r.client.CoreV1().Pods(namespace).List(ctx, holdersOf(r.id))
		if err != nil {
			return fmt.Errorf("look for the holders of an interrupted run: %w", err)
		}
		for i := range holders.Items {
			if err := r.lease.AddHolderPod(ctx, namespace); err != nil {
				return err
			}
			r.removals.Go(func() { r.retireHolder(following, &holders.Items[i]) })
		}
		r.lease.DropHolderPod(namespace)
	}
	return nil
}

// inheritedJobs lists the run's Jobs, after making those that orphans have lost.
func (r *Runner) inheritedJobs(ctx context.Context) ([]*batchv1.Job, error) {
	list, err := r.jobs().List(ctx, moversOf(r.id))
	if err != nil {
		return nil, fmt.Errorf("look for the movers of an interrupted run: %w", err)
	}
	var jobs []*batchv1.Job
	for i := range list.Items {
		jobs = append(jobs, &list.Items[i])
	}
	for _, orphan := range r.movers.ByController(r.config.Namespace, "") {
		name := orphan.Labels[mark.Job]
		intact := name != "" && name == orphan.Annotations[mark.Job] && orphan.DeletionTimestamp == nil && !isGated(orphan)
		if !intact || slices.ContainsFunc(jobs, func(job *batchv1.Job) bool { return job.Name == name }) {
			continue
		}
		job, err := r.makeJobFor(ctx, orphan)
		if err != nil {
			return nil, fmt.Errorf("adopt mover pod %s: %w", orphan.Name, err)
		}
		jobs = append(jobs, job)
	}
	return jobs, nil
}

func (r *Runner) addInherited(ctx context.Context, object metav1.Object, settle func(context.Context, *inheritedMover) (filetree.Result, error)) {
	l := &inheritedMover{done: make(chan struct{})}
	_ = json.Unmarshal([]byte(object.GetAnnotations()[mark.Work]), &l.work) // work that is unknown is not wanted
	ctx, l.stop = context.WithCancelCause(ctx)
	r.inherited = append(r.inherited, l)
	r.removals.Go(func() {
		defer close(l.done)
		defer l.stop(nil)
		l.result, l.err = settle(ctx, l)
	})
}

// resume follows an inherited mover as closely as the process that made it did.
func (c *control) resume(ctx context.Context, l *inheritedMover) (filetree.Result, error) {
	w := l.work
	// A relayed mover lost its repository with the process that served it, and a last round its snapshots.
	if c.pod == nil || w.Subject == "" || w.Operation == agent.LastRound || (w.Relayed && !succeeded(c.pod)) {
		return filetree.Result{}, c.abort(ctx, errNotWanted)
	}
	c.log().Info("adopting the mover of an interrupted run", "job", c.job.Name, "volume", w.Label)
	o := order{task: agent.Task{Operation: w.Operation}, work: w, progressed: func() { l.progressed.Store(true) }}
	if w.Via == nil {
		finished, err := c.finish(ctx, o)
		return finished.Result, err
	}
	via, release, err := c.routeOf(ctx, w)
	if err != nil {
		return filetree.Result{}, c.abort(ctx, err)
	}
	defer release()
	return c.guard(ctx, via, func(ctx context.Context) (agent.Event, error) { return c.finish(ctx, o) })
}

// routeOf finds again the pod through which an inherited mover reaches its volume.
func (r *Runner) routeOf(ctx context.Context, w work) (via route, release func(), err error) {
	via.pod = &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: w.Via.Namespace, Name: w.Via.Name, UID: w.Via.UID}}
	if w.HeldClaim == "" || w.Operation != agent.Backup {
		if via.view, err = watchPod(ctx, r.client, via.pod); err != nil {
			return via, nil, err
		}
		return via, via.view.stop, nil
	}
	claim, err := r.client.CoreV1().PersistentVolumeClaims(w.Via.Namespace).Get(ctx, w.HeldClaim, metav1.GetOptions{})
	if err != nil {
		return via, nil, err
	}
	release = r.views.reserve(claim.Namespace)
	view, err := r.views.get(ctx, r.client, claim.Namespace)
	if err != nil {
		release()
		return via, nil, err
	}
	if holder := view.current(via.pod); holder != nil {
		c := &capture{Runner: r, volume: Volume{Claim: claim}}
		via.yield = func() error { return c.yield(view, holder) }
	}
	via.view = view
	return via, release, nil
}

// retireHolder removes an inherited holder once the movers above it have ended.
func (r *Runner) retireHolder(ctx context.Context, holder *corev1.Pod) {
	for _, l := range r.inherited {
		if l.work.Via == nil || l.work.Via.UID != holder.UID {
			continue
		}
		if <-l.done; errors.Is(l.err, ErrNotEnded) {
			return
		}
	}
	if r.removePod(ctx, holder) == nil { // or else Close tries again, and reports
		r.lease.DropHolderPod(holder.Namespace)
	}
}

// inheritedResult is what earlier processes did for one volume.
type inheritedResult struct {
	// settled says that result and err are the volume's outcome. Otherwise it must be moved anew.
	settled bool
	result  filetree.Result
	err     error
	// begun says that a mover has done some of the very same work.
	begun bool
}

// awaitInherited waits for the inherited mover that does the given work, unless fresh is set,
// and ends any other on the same volume.
func (r *Runner) awaitInherited(ctx context.Context, w work, fresh bool) (found inheritedResult) {
	for _, l := range r.inherited {
		if l.work.Subject != w.Subject {
			continue
		}
		wanted := l.work.Terms == w.Terms && !fresh && !l.taken.Swap(true)
		if !wanted {
			l.stop(errNotWanted)
		}
		unlink := context.AfterFunc(ctx, func() { l.stop(context.Cause(ctx)) })
		<-l.done
		unlink()
		switch {
		case errors.Is(l.err, ErrNotEnded):
			return inheritedResult{settled: true, err: l.err}
		case wanted && (l.err == nil || errors.Is(l.err, errTooSlow) || errors.Is(l.err, errStalled)):
			found = inheritedResult{settled: true, result: l.result, err: l.err}
		case wanted:
			found.begun = found.begun || l.progressed.Load()
			r.log().Info("cannot use the mover of an interrupted run", "volume", w.Label, "cause", l.err.Error())
		}
	}
	return found
}

// stopUnwantedInherited ends the inherited movers of all volumes but these.
func (r *Runner) stopUnwantedInherited(subjects map[string]bool) error {
	others := slices.DeleteFunc(slices.Clone(r.inherited), func(l *inheritedMover) bool { return subjects[l.work.Subject] })
	for _, l := range others {
		l.stop(errNotWanted)
	}
	var errs []error
	for _, l := range others {
		if <-l.done; errors.Is(l.err, ErrNotEnded) {
			errs = append(errs, l.err)
		}
	}
	return errors.Join(errs...)
}
