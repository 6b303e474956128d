// Package shared holds what the reconcilers share: the clients, the open repositories, and the writing of status.
package shared

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/tools/events"
	"k8s.io/client-go/tools/pager"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/controller/metrics"
	"cofferdam.dev/cofferdam/internal/engine/catalog"
	"cofferdam.dev/cofferdam/internal/engine/run"
)

const (
	// RequestTimeout catches a dead connection to the API server.
	RequestTimeout = 30 * time.Second
)

// Queue is a controller's work queue.
type Queue = workqueue.TypedRateLimitingInterface[reconcile.Request]

// Options say where and how the operator works.
type Options struct {
	// Env needs Cluster and Namespace. Each run gets its own repository, progress and journal.
	Env run.Env
	Log *slog.Logger
	// Version is the program's.
	Version string
	// Metrics, unless nil, is served until Run returns.
	Metrics net.Listener
	// HealthAddress, unless empty, serves /healthz and /readyz.
	HealthAddress string
	LeaderElect   bool
	VeleroMetrics bool
	// Resting, unless nil, is told when there is nothing left to do but to sync, and when there is again.
	Resting func(resting bool)

	ConcurrentBackups, ConcurrentRestores int

	// SelfService serves the objects in tenants' namespaces too. It needs Server.
	SelfService bool
	// Server, unless nil, serves admission and API over TLS until Run returns.
	Server net.Listener
	// ServerURL, unless empty, is where clients reach Server directly.
	ServerURL string
	// API returns the handler of what clients ask of the leader.
	API func(*Operator) http.Handler
}

// Operator is what the reconcilers share.
type Operator struct {
	Options

	ClusterUID string
	// Client reads from the cache, and live from the API server.
	Client   client.Client
	Live     client.Reader
	Metadata metadata.Interface
	Events   events.EventRecorder
	Metrics  *metrics.Metrics

	Repos *repositories
	// WakeLocation has a location reconciled now, as after a run has changed its repository.
	WakeLocation func(name string)
	Drills       drills
	// Index is empty without SelfService.
	Index index
	// Garbage is notified after work that leaves much garbage.
	Garbage  notifier
	Activity activity

	// Life ends when the operator stops or no longer leads. Work that outlasts a reconciliation belongs to it.
	Life    context.Context
	Working sync.WaitGroup
}

// New leaves the clients and the metrics to its caller.
func New(options Options) *Operator {
	o := &Operator{Options: options, Garbage: newNotifier(), Activity: activity{tell: options.Resting}}
	o.Repos = newRepositories(o)
	return o
}

// Background starts work that outlasts a reconciliation, unless the operator is stopping.
func (o *Operator) Background(work func()) {
	if o.Life.Err() == nil {
		o.Working.Go(func() {
			defer o.Activity.Begin()()
			work()
		})
	}
}

// Cached fills a list from the cache, with what is in the operator's namespace. Its items are the cache's own, and must not be changed.
func (o *Operator) Cached(ctx context.Context, lists ...client.ObjectList) error {
	return o.CachedIn(ctx, o.Env.Namespace, lists...)
}

// CachedIn is Cached for any namespace.
func (o *Operator) CachedIn(ctx context.Context, namespace string, lists ...client.ObjectList) error {
	for _, list := range lists {
		if err := o.Client.List(ctx, list, client.UnsafeDisableDeepCopy, client.InNamespace(namespace)); err != nil {
			return err
		}
	}
	return nil
}

// ListLive fills a list from the API server.
func (o *Operator) ListLive(ctx context.Context, list client.ObjectList, options ...client.ListOption) error {
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	return o.Live.List(ctx, list, append(options, client.InNamespace(o.Env.Namespace))...)
}

// Request names an object in the operator's namespace.
func (o *Operator) Request(name string) reconcile.Request {
	return reconcile.Request{NamespacedName: types.NamespacedName{Namespace: o.Env.Namespace, Name: name}}
}

// eachItem goes through a list page by page.
func eachItem[T, L runtime.Object](ctx context.Context, list func(context.Context, metav1.ListOptions) (L, error), visit func(T)) error {
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
		defer cancel()
		return list(ctx, options)
	})
	pages.PageSize, pages.PageBufferSize = pageSize, 0
	return pages.EachListItem(ctx, metav1.ListOptions{}, func(item runtime.Object) error {
		visit(item.(T))
		return nil
	})
}

// EachMeta goes through the metadata of every object of a core resource.
func (o *Operator) EachMeta(ctx context.Context, resource string, visit func(*metav1.PartialObjectMetadata)) error {
	if err := eachItem(ctx, o.Metadata.Resource(corev1.SchemeGroupVersion.WithResource(resource)).List, visit); err != nil {
		return fmt.Errorf("list %s: %w", resource, err)
	}
	return nil
}

// EachPod goes through the pods of some namespaces, with one list for all if they are many.
func (o *Operator) EachPod(ctx context.Context, namespaces []string, visit func(*corev1.Pod)) error {
	const few = 20
	namespaces = slices.Sorted(slices.Values(namespaces))
	lists := namespaces
	if len(namespaces) > few {
		lists = []string{metav1.NamespaceAll}
	}
	for _, namespace := range lists {
		err := eachItem(ctx, o.Env.Cluster.Typed.CoreV1().Pods(namespace).List, func(pod *corev1.Pod) {
			if _, wanted := slices.BinarySearch(namespaces, pod.Namespace); wanted {
				visit(pod)
			}
		})
		if err != nil {
			return fmt.Errorf("list pods: %w", err)
		}
	}
	return nil
}

// Every calls do at intervals until ctx ends.
func Every(ctx context.Context, interval time.Duration, do func()) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			do()
		case <-ctx.Done():
			return
		}
	}
}

// ScheduleOf returns the label of the Schedule that a Backup or Restore names, or "".
func ScheduleOf(object client.Object) string {
	if b, isBackup := object.(*v1alpha1.Backup); isBackup {
		return catalog.ScheduleOf(b)
	}
	return catalog.Label(object.(*v1alpha1.Restore).Spec.ScheduleName)
}

// pageSize keeps a list of every pod in the cluster from being held at once.
const pageSize = 250

// ConditionFound has as its message the place at which the repository was last opened.
const ConditionFound = "RepositoryFound"

// AsRecorded returns a record's Backup as its object shows it.
func AsRecorded(b *v1alpha1.Backup) *v1alpha1.Backup {
	b.Status.RecordUID = string(b.UID)
	return b
}

// WithGrace returns a context that ends a while after its parent.
func WithGrace(parent context.Context, grace time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(parent))
	stop := context.AfterFunc(parent, func() { time.AfterFunc(grace, cancel) })
	return ctx, func() { stop(); cancel() }
}

// FinalCheckTimeout bounds the search for the record of a run that has failed or was cancelled.
const FinalCheckTimeout = 5 * time.Second

// Everything is the only request of a reconciler that looks at all objects together.
var Everything = reconcile.Request{NamespacedName: types.NamespacedName{Name: "all"}}
