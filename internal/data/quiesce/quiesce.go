// Package quiesce stops whatever uses some claims, and starts it again. Meanwhile it holds back the
// operators, autoscalers and GitOps tools that would start it too soon.
//
// What it takes to undo a stop is stored in the cluster with the stop itself, so a later
// Plan and Start for the same claims mend a run that was killed.
package quiesce

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/retry"

	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/data/fence"
	"cofferdam.dev/cofferdam/internal/data/operators"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/option"
)

// ErrRestarted means that something started a workload that had been stopped.
var ErrRestarted = errors.New("something else started it again")

const (
	pollInterval = 500 * time.Millisecond
	// stopTimeout is how long, beyond its grace period, a pod may take to go.
	stopTimeout  = 2 * time.Minute
	startTimeout = 3 * time.Minute
)

// backoff paces the tries at one change: quickly at first, for a conflict, and about 15 s in all, for a webhook that is restarting.
var backoff = wait.Backoff{Duration: 20 * time.Millisecond, Factor: 1.5, Jitter: 0.5, Steps: 15}

// Workloads is what uses some claims of one namespace. It is not safe for concurrent use.
type Workloads struct {
	cluster   *kube.Cluster
	client    kubernetes.Interface
	namespace string
	claims    []string

	planned *survey
	// fence is nil if this user or this cluster cannot have one.
	fence    *fence.Fence
	managers []*manager
	// operators has the owners of the pods and workloads, by UID.
	operators map[types.UID]operatorState
	warnings  []string
	// unstoppable has a refusal for each manager that a rule says would not start again.
	unstoppable []string
	// stopped holds what Stop has stopped, by name.
	stopped map[string]workload
	// quiet is set while the claims should be unused.
	quiet     bool
	abandoned map[string]bool
}

// Plan finds what uses the claims, and changes nothing. It returns a usage error if any of
// that cannot be stopped and started again safely.
func Plan(ctx context.Context, cluster *kube.Cluster, rules *operators.Rules, namespace string, claims []string) (*Workloads, error) {
	w := &Workloads{
		cluster: cluster, client: cluster.Typed, namespace: namespace, claims: claims,
		stopped: map[string]workload{}, abandoned: map[string]bool{}, operators: map[types.UID]operatorState{},
	}
	first, err := w.survey(ctx)
	if err != nil {
		return nil, err
	}
	if w.fence, err = w.planFence(ctx, first); err != nil {
		w.fence = nil // pauses may do, and a workload that is started again is noticed
	}
	if err := w.findManagers(ctx, rules, first); err != nil {
		return nil, fmt.Errorf("find what manages the workloads in %s: %w", namespace, err)
	}
	// What can be done about an operator's pods is known only now.
	if w.planned, err = w.survey(ctx); err != nil {
		return nil, err
	}
	refusals := slices.Concat(w.unstoppable, w.planned.refusals)
	for _, each := range w.planned.workloads {
		if err := each.rehearse(ctx); err != nil {
			refusals = append(refusals, fmt.Sprintf("%s could not be stopped and started again: %v", each.name(), err))
		}
	}
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	if len(refusals) > 0 {
		return nil, badinput.Errorf("cannot restore in place in %s: %s", namespace, strings.Join(refusals, "; "))
	}
	return w, nil
}

// Names returns each workload as kind/name, in the order in which they are stopped.
func (w *Workloads) Names() []string {
	names := make([]string, len(w.planned.workloads))
	for i, each := range w.planned.workloads {
		names[i] = each.name()
	}
	return names
}

// Paused returns each manager that is paused as kind/name, the outermost first.
func (w *Workloads) Paused() (names []string) {
	for _, m := range w.managers {
		names = append(names, m.name())
	}
	return names
}

// Warnings names the managers that cannot be paused.
func (w *Workloads) Warnings() []string { return w.warnings }

// StillPaused has a warning for each manager that Start left paused for other claims.
func (w *Workloads) StillPaused() (warnings []string) {
	for _, m := range w.managers {
		if len(m.remaining) > 0 {
			warnings = append(warnings, fmt.Sprintf("%s stays paused for %s: unless a restore of that is running, restore it with %s too",
				m.name(), strings.Join(m.remaining, ", "), option.InPlace))
		}
	}
	return warnings
}

// Pod returns a pod that uses the claim, or else one as its workload would make it, or nil.
func (w *Workloads) Pod(claim string) *corev1.Pod { return w.planned.examples[claim] }

// Abandon unbinds the bare pods of a node from it, since their claims are moving and the scheduler must place them again.
func (w *Workloads) Abandon(node string) { w.abandoned[node] = true }

// Stop stops the workloads and waits until no pod uses the claims. Whatever it returns, the
// caller must call Start.
func (w *Workloads) Stop(ctx context.Context) error {
	if err := w.holdBack(ctx); err != nil {
		return err
	}
	fewest, deadline := -1, time.Time{}
	for {
		// Each pass looks afresh: a CronJob may have made a Job since the last.
		now, err := w.survey(ctx)
		if err != nil {
			return err
		}
		changed, err := w.stopAll(ctx, now)
		if err != nil {
			return err
		}
		if len(now.pods) == 0 && !changed && now.settled() {
			w.quiet = true
			return nil
		}
		if fewest < 0 || len(now.pods) < fewest {
			fewest, deadline = len(now.pods), time.Now().Add(longestGrace(now.pods)+stopTimeout)
		}
		if time.Now().After(deadline) {
			return now.stuck(w.namespace)
		}
		if err := w.unblock(ctx, now); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pollInterval):
		}
	}
}

func (w *Workloads) stopAll(ctx context.Context, now *survey) (changed bool, err error) {
	if len(now.refusals) > 0 {
		return false, fmt.Errorf("cannot stop what uses the claims in %s: %s", w.namespace, strings.Join(now.refusals, "; "))
	}
	for _, each := range now.workloads {
		_, known := w.stopped[each.name()]
		if known && !each.isStopped() {
			return changed, w.restarted(each.name())
		}
		if known {
			continue
		}
		// Noted first: a request that fails may yet have been carried out.
		w.stopped[each.name()], changed = each, true
		if err := each.stop(ctx); err != nil {
			return changed, fmt.Errorf("stop %s in %s: %w", each.name(), w.namespace, err)
		}
	}
	return changed, nil
}

func (w *Workloads) restarted(name string) error {
	return fmt.Errorf("%s in %s was stopped, but %w: restore again as a user who may create ValidatingAdmissionPolicies, "+
		"or with an operator rule that pauses what manages it",
		name, w.namespace, ErrRestarted)
}

// unblock deletes the unready pods of stopped StatefulSets, which scale down only while all
// their other pods are healthy: not the usual state of an application that needs a restore.
func (w *Workloads) unblock(ctx context.Context, now *survey) error {
	for _, pod := range now.blocking {
		err := w.client.CoreV1().Pods(w.namespace).Delete(ctx, pod.Name, onlyUID(pod.UID))
		if err != nil && !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) {
			return fmt.Errorf("stop pod/%s in %s: %w", pod.Name, w.namespace, err)
		}
	}
	return nil
}

// Start puts back everything that Stop, or a killed run, has stopped. It works after ctx was
// cancelled, and does not wait for pods. If a workload turns out to have been started by
// something else since Stop, the error wraps ErrRestarted.
func (w *Workloads) Start(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), startTimeout)
	defer cancel()
	var errs []error
	if w.quiet {
		errs = append(errs, w.checkStillStopped(ctx))
	}
	// The fence would refuse the workloads' new pods.
	errs = append(errs, persist(ctx, func() error { return fence.Lower(ctx, w.cluster, w.claimIDs()...) }))
	for _, each := range w.planned.workloads {
		if _, known := w.stopped[each.name()]; !known {
			w.stopped[each.name()] = each
		}
	}
	// Together, so that one that is refused or slow does not use up the others' time.
	names := slices.Sorted(maps.Keys(w.stopped))
	failures := make([]error, len(names))
	var starting sync.WaitGroup
	for i, name := range names {
		starting.Go(func() { failures[i] = w.start(ctx, w.stopped[name]) })
	}
	starting.Wait()
	errs = append(errs, w.resumeManagers(ctx))
	w.quiet = false
	clear(w.stopped)
	return errors.Join(append(errs, failures...)...)
}

// persist takes any failure to be worth another try, since giving up leaves the application down.
func persist(ctx context.Context, try func() error) error {
	return retry.OnError(backoff, func(error) bool { return ctx.Err() == nil }, try)
}

func (w *Workloads) start(ctx context.Context, each workload) error {
	if err := persist(ctx, func() error { return each.start(ctx) }); err != nil {
		return fmt.Errorf("%s in %s is still stopped; run the restore again to start it: %w", each.name(), w.namespace, err)
	}
	return nil
}

func (w *Workloads) checkStillStopped(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout/6)
	defer cancel()
	now, err := w.survey(ctx)
	if err != nil {
		return err
	}
	for _, each := range now.workloads {
		if _, known := w.stopped[each.name()]; known && !each.isStopped() {
			return w.restarted(each.name())
		}
	}
	// An operator's replacement for a pod may have a new name.
	if len(now.pods) > 0 {
		return w.restarted("the workload of pod/" + now.pods[0].Name)
	}
	return nil
}

func longestGrace(pods []*corev1.Pod) time.Duration {
	var longest int64
	for _, pod := range pods {
		if grace := pod.Spec.TerminationGracePeriodSeconds; grace != nil {
			longest = max(longest, *grace)
		}
	}
	return time.Duration(longest) * time.Second
}

func onlyUID(uid types.UID) metav1.DeleteOptions {
	return metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &uid}}
}
