package objects

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/objects/transform"
)

// startWebhookBackends restores the workloads behind the webhooks that see new pods, and waits for them.
// That includes a mutating webhook that the target already has, as when only its namespace was lost.
func (r *Restorer) startWebhookBackends(ctx context.Context, guards []*Item) (started, ready bool, err error) {
	services, err := r.webhookServices(ctx, guards)
	if err != nil {
		return false, false, err
	}
	backends, err := r.workloadsBehind(ctx, services)
	if err != nil || len(backends) == 0 {
		return false, true, err
	}
	r.Journal.Info("starting the backends of admission webhooks first", "workloads", len(backends))
	if err := r.RestoreStage(ctx, StageWorkloads, WithRevisions(backends)); err != nil {
		return false, false, err
	}
	late, err := r.AwaitReady(ctx, "waiting for admission webhooks", backends)
	for _, it := range late {
		it.Warn("it serves an admission webhook, and was not ready within %s: other pods wait for it, or, if the webhook's failurePolicy is Ignore, start without it", BackendTimeout)
	}
	return slices.ContainsFunc(backends, (*Item).Created), len(late) == 0, err
}

// webhookServices returns the restored Services that webhooks call for new pods.
func (r *Restorer) webhookServices(ctx context.Context, guards []*Item) ([]*Item, error) {
	if r.Contents.ByName[kube.Services] == nil {
		return nil, nil
	}
	configurations, err := r.PrepareAll(ctx, guards)
	if err != nil {
		return nil, err
	}
	var called []types.NamespacedName
	for _, d := range configurations {
		called = append(called, transform.PodWebhookServices(d.Obj)...)
	}
	if resource, served := r.catalog.Find(kube.MutatingWebhooks); served {
		live, _ := r.Cluster.ListAll(ctx, resource.Path(resource.Versions[0], "", "")) // a namespace's administrator may not look
		for _, obj := range live {
			if configuration, err := obj.Unstructured(); err == nil {
				called = append(called, transform.PodWebhookServices(configuration)...)
			}
		}
	}
	return r.Contents.Where(func(it *Item) bool {
		return it.Is(kube.Services) && slices.Contains(called, types.NamespacedName{Namespace: it.Result.Namespace, Name: it.Result.Name})
	}), nil
}

// workloadsBehind returns the pods and workloads that some Services select.
func (r *Restorer) workloadsBehind(ctx context.Context, services []*Item) (backends []*Item, err error) {
	prepared, err := r.PrepareAll(ctx, services)
	if err != nil {
		return nil, err
	}
	selectors := map[string][]labels.Selector{}
	for service, d := range prepared {
		if set, _, _ := unstructured.NestedStringMap(d.Obj.Object, "spec", "selector"); len(set) > 0 {
			selectors[service.Result.Namespace] = append(selectors[service.Result.Namespace], labels.SelectorFromSet(set))
		}
	}
	prepared, err = r.PrepareAll(ctx, r.Contents.Where(func(it *Item) bool {
		return it.RunsPods() && selectors[it.Result.Namespace] != nil && (it.Pending() || it.Created())
	}))
	for it, d := range prepared {
		if pod := templateOf(it, d); pod != nil && slices.ContainsFunc(selectors[it.Result.Namespace], func(s labels.Selector) bool { return s.Matches(labels.Set(pod.Labels)) }) {
			backends = append(backends, it)
		}
	}
	return backends, err
}

// PrepareAll leaves out an item that cannot be prepared, which is reported when its turn comes.
func (r *Restorer) PrepareAll(ctx context.Context, items []*Item) (map[*Item]*Desired, error) {
	var mu sync.Mutex
	prepared := map[*Item]*Desired{}
	return prepared, r.Each(ctx, items, func(_ context.Context, it *Item, saved kube.Object) error {
		if d, err := r.Prepare(it, saved); err == nil {
			mu.Lock()
			defer mu.Unlock()
			prepared[it] = d
		}
		return nil
	})
}

// WithRevisions chooses some workloads and their histories, which must be in place before them.
func WithRevisions(workloads []*Item) func(*Item) bool {
	return func(it *Item) bool {
		return slices.Contains(workloads, it) || slices.Contains(workloads, it.controller) || it.plan != nil && slices.Contains(workloads, it.plan.Workload)
	}
}

// AwaitReady waits for the workloads that this run has created, and returns those that stay without a ready pod.
func (r *Restorer) AwaitReady(ctx context.Context, step string, workloads []*Item) (late []*Item, err error) {
	if err := r.startPods(ctx, WithRevisions(workloads)); err != nil {
		return nil, err
	}
	workloads = slices.DeleteFunc(slices.Clone(workloads), func(it *Item) bool { return !it.Created() || !it.RunsPods() })
	err = r.WaitFor(ctx, step, func(ctx context.Context) error {
		late, err = r.awaitAll(ctx, workloads, BackendTimeout, isReady)
		return err
	})
	return late, err
}

func isReady(it *Item, workload kube.Object) bool {
	switch it.Kind.Name {
	case kube.Pods:
		_, ready := workload.Condition(string(corev1.PodReady), "True")
		return ready
	case kube.DaemonSets:
		return workload.Get("status.observedGeneration").Int() > 0 && workload.Get("status.numberReady").Int() >= workload.Get("status.desiredNumberScheduled").Int()
	}
	return workload.Get("spec.replicas").Int() == 0 || workload.Get("status.readyReplicas").Int() > 0
}

// awaitAll watches the items that are in the target until each is as wanted, and returns those that were not in time.
func (r *Restorer) awaitAll(ctx context.Context, items []*Item, timeout time.Duration, wanted func(*Item, kube.Object) bool) (late []*Item, err error) {
	limited, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var mu sync.Mutex
	var group errgroup.Group
	group.SetLimit(r.Workers)
	for _, it := range items {
		if it.Live.Load() == nil {
			continue
		}
		group.Go(func() error {
			err := r.Cluster.Await(limited, it.Collection(), it.Result.Name, func(obj kube.Object) (bool, error) { return !obj.Exists() || wanted(it, obj), nil })
			if errors.Is(limited.Err(), context.DeadlineExceeded) && err != nil {
				mu.Lock()
				defer mu.Unlock()
				late = append(late, it)
			}
			return ctx.Err()
		})
	}
	err = group.Wait()
	return late, err
}
