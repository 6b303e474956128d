package mover

import (
	"context"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/kube/podindex"
)

const pollInterval = 500 * time.Millisecond

// signal wakes everyone who waits for a change. The zero value is ready to use.
type signal struct {
	mu      sync.Mutex
	changed chan struct{}
}

func (s *signal) next() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.changed == nil {
		s.changed = make(chan struct{})
	}
	return s.changed
}

func (s *signal) fire() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.changed != nil {
		close(s.changed)
		s.changed = nil
	}
}

// until calls check after each change, and every second, until it is done or fails.
func (s *signal) until(ctx context.Context, check func() (bool, error)) error {
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for ctx.Err() == nil {
		changed := s.next()
		if done, err := check(); done || err != nil {
			return err
		}
		select {
		case <-ctx.Done():
		case <-changed:
		case <-ticker.C:
		}
	}
	return context.Cause(ctx)
}

// podView is a watched, indexed set of pods in one namespace.
type podView struct {
	podindex.Live
	signal
	stop context.CancelFunc
}

// watchPods returns a view that is up to date. It lasts until it is stopped, whatever
// becomes of ctx.
func watchPods(ctx context.Context, client kubernetes.Interface, namespace string, only metav1.ListOptions) (*podView, error) {
	informer := coreinformers.NewFilteredPodInformer(client, namespace, 0, podindex.Indexers(), func(options *metav1.ListOptions) {
		options.LabelSelector, options.FieldSelector = only.LabelSelector, only.FieldSelector
	})
	running, stop := context.WithCancel(context.WithoutCancel(ctx))
	view := &podView{Live: podindex.Live{Store: informer.GetIndexer()}, stop: stop}
	if err := view.start(ctx, running, informer); err != nil {
		stop()
		return nil, fmt.Errorf("watch pods in %s: %w", namespace, err)
	}
	return view, nil
}

func watchPod(ctx context.Context, client kubernetes.Interface, pod *corev1.Pod) (*podView, error) {
	return watchPods(ctx, client, pod.Namespace, metav1.ListOptions{FieldSelector: metav1.ObjectNameField + "=" + pod.Name})
}

func (v *podView) start(ctx, running context.Context, informer cache.SharedIndexInformer) error {
	ctx, refuse := context.WithCancelCause(ctx)
	defer refuse(nil)
	err := informer.SetWatchErrorHandlerWithContext(func(_ context.Context, _ *cache.Reflector, err error) {
		if apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err) {
			refuse(err)
		}
	})
	if err != nil {
		return err
	}
	_, err = informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(any) { v.fire() },
		UpdateFunc: func(any, any) { v.fire() },
		DeleteFunc: func(any) { v.fire() },
	})
	if err != nil {
		return err
	}
	go informer.RunWithContext(running)
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	for !informer.HasSynced() {
		if err := kube.Sleep(ctx, 10*time.Millisecond); err != nil {
			return err
		}
	}
	return nil
}

func (v *podView) all() (pods []*corev1.Pod) {
	for _, object := range v.Store.List() {
		if pod, ok := object.(*corev1.Pod); ok {
			pods = append(pods, pod)
		}
	}
	return pods
}

// current returns the view's copy of a pod, or nil if it is gone or was replaced.
func (v *podView) current(pod *corev1.Pod) *corev1.Pod {
	if now := v.Get(pod.Namespace, pod.Name); now != nil && now.UID == pod.UID {
		return now
	}
	return nil
}

// namespaceViews shares one view of each workload namespace among those who need it.
type namespaceViews struct {
	mu    sync.Mutex
	views map[string]*sharedView
}

type sharedView struct {
	users int

	mu   sync.Mutex
	view *podView
}

// reserve counts a user of the namespace's view, which starts when it is first asked for and
// stops when its last user is done. Reserving ahead keeps the pods from being listed twice.
func (n *namespaceViews) reserve(namespace string) (release func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.views == nil {
		n.views = map[string]*sharedView{}
	}
	if n.views[namespace] == nil {
		n.views[namespace] = &sharedView{}
	}
	shared := n.views[namespace]
	shared.users++
	return func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		if shared.users--; shared.users > 0 {
			return
		}
		delete(n.views, namespace)
		if shared.view != nil {
			shared.view.stop()
		}
	}
}

// get returns the view of a namespace that the caller has reserved.
func (n *namespaceViews) get(ctx context.Context, client kubernetes.Interface, namespace string) (view *podView, err error) {
	n.mu.Lock()
	shared := n.views[namespace]
	n.mu.Unlock()
	shared.mu.Lock()
	defer shared.mu.Unlock()
	if shared.view == nil {
		shared.view, err = watchPods(ctx, client, namespace, metav1.ListOptions{})
	}
	return shared.view, err
}
