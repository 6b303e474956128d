package localvolume

import (
	"context"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"

	"cofferdam.dev/cofferdam/internal/data/nodelocal"
	"cofferdam.dev/cofferdam/internal/kube"
)

const (
	// leasePeriod is how often the central controller renews its Lease, and nodes look at it.
	leasePeriod = 8 * time.Second
	leaseLife   = 3 * leasePeriod
)

// claimWatch gives a node the claims that are labelled for it, or all of them while no controller is there to label them.
type claimWatch struct {
	*node

	mu sync.Mutex
	// selector is the one to use, and listed the one that the informer's contents come from.
	selector, listed string
	current          watch.Interface
}

func (w *claimWatch) informer() cache.SharedIndexInformer {
	source := &cache.ListWatch{ListWithContextFunc: w.list, WatchFuncWithContext: w.watch}
	return cache.NewSharedIndexInformer(source, &corev1.PersistentVolumeClaim{}, resyncPeriod, cache.Indexers{})
}

// begin returns the selector for a list.
func (w *claimWatch) begin(ctx context.Context) string {
	w.checkLease(ctx)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.listed = w.selector
	return w.listed
}

func (w *claimWatch) list(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
	// Only the informer's goroutines write listed, one after another.
	if options.LabelSelector = w.listed; options.Continue == "" {
		options.LabelSelector = w.begin(ctx)
	}
	return w.client.CoreV1().PersistentVolumeClaims("").List(ctx, options)
}

func (w *claimWatch) watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	if options.LabelSelector = w.listed; ptr.Deref(options.SendInitialEvents, false) {
		options.LabelSelector = w.begin(ctx)
	}
	changes, err := w.client.CoreV1().PersistentVolumeClaims("").Watch(ctx, options)
	if err != nil {
		return nil, err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.selector != w.listed {
		changes.Stop()
		return nil, apierrors.NewResourceExpired("the selector has changed") // The informer then lists again.
	}
	w.current = changes
	return changes, nil
}

func (w *claimWatch) followLease(ctx context.Context) {
	for kube.Sleep(ctx, leasePeriod) == nil {
		w.checkLease(ctx)
	}
}

// checkLease goes by the node's clock. One that is wrong only makes the node watch more.
func (w *claimWatch) checkLease(ctx context.Context) {
	var selector string
	lease, err := w.client.CoordinationV1().Leases(w.Namespace).Get(ctx, w.DriverName, metav1.GetOptions{ResourceVersion: "0"})
	switch {
	case err != nil && !apierrors.IsNotFound(err) && !apierrors.IsForbidden(err):
		return // An API server in trouble is not helped by a list from every node.
	case err == nil && lease.Spec.RenewTime != nil && time.Since(lease.Spec.RenewTime.Time).Abs() < leaseLife:
		selector = fmt.Sprintf("%s in (%s,%s)", nodelocal.ClaimLabel, w.home.Label, anyNode)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if selector == w.selector {
		return
	}
	klog.FromContext(ctx).Info("Watching other claims, as the controller has come or gone", "selector", selector)
	if w.selector = selector; w.current != nil {
		w.current.Stop()
	}
}
