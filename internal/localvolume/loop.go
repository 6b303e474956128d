package localvolume

import (
	"context"
	"encoding/json"
	"errors"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"cofferdam.dev/cofferdam/internal/kube"
)

// errNotYet asks for a key to be looked at again, when nothing is wrong.
var errNotYet = errors.New("not yet")

func newBackoff() workqueue.TypedRateLimiter[string] {
	return workqueue.NewTypedItemExponentialFailureRateLimiter[string](200*time.Millisecond, time.Minute)
}

// loop reconciles keys one at a time, and tries again after an error.
type loop struct {
	workqueue.TypedRateLimitingInterface[string]

	name      string
	reconcile func(ctx context.Context, key string) error
}

func newLoop(name string, reconcile func(context.Context, string) error) *loop {
	return &loop{workqueue.NewTypedRateLimitingQueue(newBackoff()), name, reconcile}
}

func (l *loop) run(ctx context.Context) {
	context.AfterFunc(ctx, l.ShutDown)
	for {
		key, stopped := l.Get()
		if stopped {
			return
		}
		if err := l.reconcile(ctx, key); err == nil {
			l.Forget(key)
		} else if ctx.Err() == nil {
			if !apierrors.IsConflict(err) && !errors.Is(err, errNotYet) {
				klog.FromContext(ctx).Error(err, "Will try again", "task", l.name, "key", key)
			}
			l.AddRateLimited(key)
		}
		l.Done(key)
	}
}

// runAll runs the informers, and once they have filled the tasks, until ctx ends.
func runAll(ctx context.Context, informers []cache.SharedIndexInformer, tasks ...func(context.Context)) {
	var running sync.WaitGroup
	var filled []cache.InformerSynced
	for _, informer := range informers {
		running.Go(func() { informer.RunWithContext(ctx) })
		filled = append(filled, informer.HasSynced)
	}
	cache.WaitForCacheSync(ctx.Done(), filled...) // fails only when ctx ends, and then so do the tasks
	for _, task := range tasks {
		running.Go(func() { task(ctx) })
	}
	running.Wait()
}

func newRecorder(ctx context.Context, client kubernetes.Interface, source corev1.EventSource) record.EventRecorder {
	broadcaster := record.NewBroadcaster(record.WithContext(ctx))
	broadcaster.StartRecordingToSink(&typedcorev1.EventSinkImpl{Interface: client.CoreV1().Events("")})
	return broadcaster.NewRecorder(scheme.Scheme, source)
}

// patcher is the Patch method of any client.
type patcher[T any] func(context.Context, string, types.PatchType, []byte, metav1.PatchOptions, ...string) (T, error)

// amend patches obj only if it is still the version that was looked at. One that has gone needs no change.
func amend[T any](ctx context.Context, send patcher[T], obj metav1.Object, change kube.Fields, subresources ...string) error {
	metadata, ok := change["metadata"].(kube.Fields)
	if !ok {
		metadata = kube.Fields{}
		change["metadata"] = metadata
	}
	metadata["resourceVersion"] = obj.GetResourceVersion()
	body, err := json.Marshal(change)
	if err != nil {
		return err
	}
	_, err = send(ctx, obj.GetName(), types.MergePatchType, body, metav1.PatchOptions{FieldManager: fieldManager}, subresources...)
	return kube.IgnoreNotFound(err)
}

// selectNode gives an unbound claim to a node or, with nil, back to the scheduler.
func selectNode(ctx context.Context, client kubernetes.Interface, claim *corev1.PersistentVolumeClaim, node *string) error {
	return amend(ctx, client.CoreV1().PersistentVolumeClaims(claim.Namespace).Patch, claim,
		kube.Fields{"metadata": kube.Fields{"annotations": kube.Fields{kube.SelectedNodeAnnotation: node}}})
}

// awaits reports whether a claim is waiting for this driver to give it a volume.
func awaits(claim *corev1.PersistentVolumeClaim, driverName string) bool {
	return claim.Spec.VolumeName == "" && claim.DeletionTimestamp == nil && claim.Annotations[provisionerAnnotation] == driverName
}
