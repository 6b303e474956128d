package hook

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"cofferdam.dev/cofferdam/internal/data/lease"
	"cofferdam.dev/cofferdam/internal/data/mover/mark"
	"cofferdam.dev/cofferdam/internal/kube"
)

// staleAfter is the age from which another run's store is checked for a run and a guard that have both died.
const staleAfter = 2 * guardRetryPeriod

// Settle runs the post hooks that a dead attempt of the run left pending, and removes its guard.
// It acquires the Lease only if there are any.
func Settle(ctx context.Context, config Config, held *lease.Lease) error {
	r, err := newRunner(ctx, config, held)
	if err != nil {
		return err
	}
	if err = r.settleEarlier(ctx); apierrors.IsForbidden(err) {
		err = nil // such a user cannot have started a guard
	}
	return errors.Join(err, r.Close())
}

func (r *Runner) listStores(ctx context.Context) ([]corev1.ConfigMap, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	list, err := r.exec.cluster.Typed.CoreV1().ConfigMaps(r.config.Namespace).List(ctx, metav1.ListOptions{LabelSelector: mark.Component + "=" + component})
	if err != nil {
		return nil, fmt.Errorf("look for hooks that other runs owe: %w", err)
	}
	return list.Items, nil
}

// settleEarlier takes over from the dead attempts of this run, and from any run whose guard died with it.
func (r *Runner) settleEarlier(ctx context.Context) error {
	stores, err := r.listStores(ctx)
	if err != nil {
		return err
	}
	for i := range stores {
		seen := &stores[i]
		if seen.Annotations[mark.Run] != r.config.runName() && (r.config.Author != nil || r.lease.Now().Sub(seen.CreationTimestamp.Time) < staleAfter) {
			continue
		}
		alive := func(_ *corev1.ConfigMap, run lease.State) bool { return run == lease.Alive }
		if err := r.settleIfDead(ctx, seen.Name, alive); err != nil {
			return err
		}
	}
	return nil
}

// findRival names another run's store that has post hooks pending in any of the same pods.
func (r *Runner) findRival(ctx context.Context, ours string, d pendingHooks) (string, error) {
	stores, err := r.listStores(ctx)
	for i := range stores {
		if stores[i].Name != ours && isPendingIn(&stores[i], d) {
			return stores[i].Name, nil
		}
	}
	return "", err
}

func isPendingIn(object *corev1.ConfigMap, d pendingHooks) bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(pendingIn(object))), d.overlaps)
}

// awaitRival returns once that store has no post hooks pending in d's pods.
func (r *Runner) awaitRival(ctx context.Context, rival string, d pendingHooks) error {
	r.config.Log.Info("waiting for the post hooks of another run", "pod", d.Pods[0].Pod.String(), "job", rival)
	return r.settleIfDead(ctx, rival, func(now *corev1.ConfigMap, _ lease.State) bool { return !isPendingIn(now, d) })
}

// settleIfDead watches another process's store until it is gone or enough returns true. If its run
// dies first, this one runs its pending hooks and removes its guard.
func (r *Runner) settleIfDead(ctx context.Context, name string, enough func(*corev1.ConfigMap, lease.State) bool) error {
	g := r.newGuard(name, nil)
	for run := (lease.Observer{Client: g.client}); ; {
		state := lease.Unknown
		object, err := g.hookStore.read(ctx)
		if err == nil {
			state, err = run.Look(ctx, lease.ParseRef(object.Data[leaseKey]))
		}
		switch {
		case errors.Is(err, errNoStore), err == nil && enough(object, state):
			return nil
		case err != nil:
			return fmt.Errorf("read the hooks that another run owes: %w", err)
		case state.Dead() && (r.config.Author == nil || object.Annotations[mark.Run] == r.config.runName()):
			if err := r.takeOver(ctx, g, object); !errors.Is(err, errChanged) {
				return err
			}
		}
		if err := kube.Sleep(ctx, 2*pollInterval); err != nil {
			return err
		}
	}
}

// takeOver runs the pending hooks of a dead run. It returns errChanged if another process was quicker.
func (r *Runner) takeOver(ctx context.Context, g *guard, object *corev1.ConfigMap) error {
	r.config.Log.Info("settling the hooks of an interrupted run", "run", object.Annotations[mark.Run])
	if err := r.lease.Acquire(ctx); err != nil {
		return err
	}
	// While the store names a live Lease, the guard and other runs leave its hooks to this process.
	steady := context.WithoutCancel(ctx)
	owner, dead, ours := entry{hookStore: g.hookStore, key: leaseKey}, object.Data[leaseKey], r.lease.Ref().String()
	if err := owner.swapBriefly(steady, dead, ours); err != nil && !errors.Is(err, errNoStore) {
		return err
	}
	defer func() { _ = owner.swapBriefly(steady, ours, dead) }() // failing that, the guard waits for this run's end
	g.namespaces = namespacesOf(object)
	eachPending(g.hookStore, object, func(at entry, d pendingHooks) {
		if d.State != stateLate && (d.State != stateTaken || !at.awaitGuardsRun(steady, d)) {
			r.runForDeadRun(steady, at, d)
		}
	})
	now, err := g.hookStore.read(steady)
	switch {
	case errors.Is(err, errNoStore):
		return g.remove(steady)
	case err != nil:
		return fmt.Errorf("read the hooks that another run owes: %w", err)
	case len(pendingIn(now)) > 0 && g.beatsAfter(ctx, object.Data[guardBeatKey]):
		return nil // a guard that lives sees to the rest, and then removes itself
	}
	eachPending(g.hookStore, now, func(at entry, d pendingHooks) {
		delay := d.Late
		if d.State == stateLate {
			delay = d.Within
		}
		if delay == 0 {
			return
		}
		r.config.Log.Info("waiting for a pre hook of an interrupted run", "pod", d.Pods[0].Pod.String(), "timeout", delay)
		if kube.Sleep(ctx, delay) == nil {
			r.runForDeadRun(steady, at, pendingHooks{Pods: d.Pods})
		}
	})
	if ctx.Err() != nil {
		return ctx.Err() // the store stays for the next run
	}
	return g.remove(steady)
}

// beatsAfter reports whether the guard's heartbeat changes from last within heartbeatTimeout.
func (g *guard) beatsAfter(ctx context.Context, last string) bool {
	return wait.PollUntilContextTimeout(ctx, 2*pollInterval, heartbeatTimeout, true, func(ctx context.Context) (bool, error) {
		object, err := g.hookStore.read(ctx)
		return err == nil && object.Data[guardBeatKey] != last, nil
	}) == nil
}

// eachPending visits a store's entries concurrently.
func eachPending(l hookStore, object *corev1.ConfigMap, visit func(entry, pendingHooks)) {
	var pending sync.WaitGroup
	for key, d := range pendingIn(object) {
		pending.Go(func() { visit(entry{hookStore: l, key: key, text: object.Data[key]}, d) })
	}
	pending.Wait()
}

func (r *Runner) runForDeadRun(ctx context.Context, at entry, d pendingHooks) {
	ran, _ := r.exec.complete(ctx, at, d)
	for _, result := range ran.results {
		if result.Message != "" {
			r.config.Log.Warn("a post hook of an interrupted run failed", "subject", result.String(), "cause", result.Message)
		}
	}
}
