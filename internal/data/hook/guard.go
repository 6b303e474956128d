package hook

import (
	"cmp"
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
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"

	"cofferdam.dev/cofferdam/internal/data/lease"
	"cofferdam.dev/cofferdam/internal/data/mover"
	"cofferdam.dev/cofferdam/internal/data/podlabel"
	"cofferdam.dev/cofferdam/internal/kube"
)

const (
	removalTimeout = time.Minute
	// obstacleGrace outlasts one scan of an autoscaler, and the kubelet's second try at an image.
	obstacleGrace = 20 * time.Second
)

// guard is a run's handle on the Job that enforces its deadlines. The store, the Job and the Job's
// account and rights all have its name.
type guard struct {
	config    Config
	client    kubernetes.Interface
	name      string
	hookStore hookStore
	// run is the Lease of this process.
	run lease.Ref
	// pods has, by namespace, the names of the pods that it may exec into.
	pods          map[string][]string
	namespaces    []string
	stopListening context.CancelFunc

	mu sync.Mutex
	// beat is the guard's last heartbeat, and heard when that was first seen.
	beat  string
	heard time.Time
}

func (r *Runner) newGuard(name string, pods []Pod) *guard {
	client := r.exec.cluster.Typed
	g := &guard{
		config: r.config, client: client, name: name, pods: map[string][]string{}, stopListening: func() {},
		hookStore: hookStore{client.CoreV1().ConfigMaps(r.config.Namespace), name},
	}
	for _, pod := range pods {
		g.pods[pod.Namespace] = append(g.pods[pod.Namespace], pod.Name)
	}
	g.namespaces = slices.Sorted(maps.Keys(g.pods))
	return g
}

// listen follows the guard's heartbeat, until the guard is closed.
func (g *guard) listen(ctx context.Context) {
	ctx, g.stopListening = context.WithCancel(context.WithoutCancel(ctx))
	go wait.UntilWithContext(ctx, func(ctx context.Context) {
		if object, err := g.hookStore.read(ctx); err == nil {
			g.hear(object)
		}
	}, beatInterval)
}

func (g *guard) hear(object *corev1.ConfigMap) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if beat := object.Data[guardBeatKey]; beat != g.beat {
		g.beat, g.heard = beat, time.Now()
	}
}

// doubt makes awaitReady ask for a new sign of life.
func (g *guard) doubt() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.heard = time.Time{}
}

func (g *guard) alive() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return time.Since(g.heard) < heartbeatTimeout
}

// awaitReady returns once the guard has shown lately that it runs and has its rights.
func (g *guard) awaitReady(ctx context.Context) error {
	timeout := cmp.Or(g.config.Mover.StartTimeout.Duration, mover.DefaultStartTimeout)
	var blocked changeTimer
	for began, inquired := time.Now(), time.Now(); !g.alive(); {
		if err := kube.Sleep(ctx, pollInterval); err != nil {
			return err
		}
		object, err := g.hookStore.read(ctx)
		switch {
		case errors.Is(err, errNoStore), err == nil && object.Data[stateKey] != storeOpen:
			return errNoStore
		case err == nil:
			g.hear(object)
		}
		if time.Since(inquired) < time.Second || g.alive() {
			continue
		}
		inquired = time.Now()
		kind, detail := g.obstacle(ctx)
		if blocked.see(kind) > obstacleGrace && kind != "" {
			return fmt.Errorf("%s: %s", kind, printable(detail))
		}
		if time.Since(began) > timeout {
			return fmt.Errorf("job %s/%s was not ready within %s", g.config.Namespace, g.name, timeout)
		}
	}
	return nil
}

// obstacle says what keeps the guard from starting, if that is not just time.
func (g *guard) obstacle(ctx context.Context) (kind, detail string) {
	core := g.client.CoreV1()
	pods, err := core.Pods(g.config.Namespace).List(ctx, metav1.ListOptions{LabelSelector: jobLabel + "=" + g.name})
	if err != nil {
		return "", ""
	}
	if len(pods.Items) == 0 {
		events, err := core.Events(g.config.Namespace).List(ctx, metav1.ListOptions{FieldSelector: "reason=FailedCreate,involvedObject.name=" + g.name})
		if err != nil || len(events.Items) == 0 {
			return "", ""
		}
		refusal := events.Items[len(events.Items)-1].Message
		return "its pod was refused", refusal + podlabel.Hint(refusal)
	}
	newest := slices.MaxFunc(pods.Items, func(a, b corev1.Pod) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	for _, condition := range newest.Status.Conditions {
		if condition.Reason == corev1.PodReasonUnschedulable {
			return "its pod cannot be scheduled", condition.Message
		}
	}
	for _, status := range newest.Status.ContainerStatuses {
		if ended := cmp.Or(status.State.Terminated, status.LastTerminationState.Terminated); ended != nil {
			return "its pod fails", ended.Reason + ": " + ended.Message
		}
		if waiting := status.State.Waiting; waiting != nil && (strings.Contains(waiting.Reason, "Image") || strings.HasSuffix(waiting.Reason, "Error")) {
			return "its pod cannot start from image " + g.config.Image, waiting.Message
		}
	}
	return "", ""
}

// close removes the guard, unless it still has post hooks to run.
func (g *guard) close(ctx context.Context) error {
	g.stopListening()
	ctx = context.WithoutCancel(ctx)
	object, err := g.hookStore.read(ctx)
	switch {
	case err != nil && !errors.Is(err, errNoStore):
		go g.handOver(ctx)
		return fmt.Errorf("job %s/%s was left to remove itself: %w", g.config.Namespace, g.name, err)
	case err != nil || len(pendingIn(object)) == 0:
		return g.remove(ctx)
	}
	go g.handOver(ctx)
	for _, d := range pendingIn(object) {
		if d.State != stateLate {
			return fmt.Errorf("post hooks are still owed: job %s/%s tries them for %s, and reports in the pods' events", g.config.Namespace, g.name, guardRetryPeriod)
		}
	}
	return nil
}

// handOver has the guard run what is pending now. Otherwise it would wait for the run's Lease to end, after all its uploads.
func (g *guard) handOver(ctx context.Context) {
	_ = wait.PollUntilContextTimeout(ctx, time.Second, DefaultDeadline, true, func(ctx context.Context) (bool, error) {
		object, err := g.hookStore.read(ctx)
		if ours := g.run.String(); err == nil && object.Data[leaseKey] == ours {
			_, err = g.hookStore.patch(ctx, kube.Op("test", "/data/"+leaseKey, ours), kube.Op("replace", "/data/"+leaseKey, ""))
		}
		return err == nil || errors.Is(err, errNoStore), nil
	})
}

// remove deletes the guard's objects, and last the store through which a later run would find them.
func (g *guard) remove(ctx context.Context) error {
	g.stopListening()
	ctx, cancel := context.WithTimeout(ctx, removalTimeout)
	defer cancel()
	ours, rbac, now := g.config.Namespace, g.client.RbacV1(), metav1.DeleteOptions{}
	jobs := g.client.BatchV1().Jobs(ours)
	errs := []error{jobs.Delete(ctx, g.name, metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationForeground)})}
	for _, namespace := range g.namespaces {
		errs = append(errs, rbac.RoleBindings(namespace).Delete(ctx, execRole(g.name), now), rbac.Roles(namespace).Delete(ctx, execRole(g.name), now))
	}
	errs = append(errs, wait.PollUntilContextCancel(ctx, pollInterval, true, func(ctx context.Context) (bool, error) {
		_, err := jobs.Get(ctx, g.name, metav1.GetOptions{})
		return false, err
	}))
	errs = append(errs, rbac.RoleBindings(ours).Delete(ctx, g.name, now), rbac.Roles(ours).Delete(ctx, g.name, now),
		g.client.CoreV1().ServiceAccounts(ours).Delete(ctx, g.name, now))
	// What this user may not delete, this user did not make.
	err := errors.Join(slices.DeleteFunc(errs, func(err error) bool { return apierrors.IsNotFound(err) || apierrors.IsForbidden(err) })...)
	if err == nil {
		err = g.hookStore.client.Delete(ctx, g.name, now)
	}
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("remove job %s/%s and its rights: %w", ours, g.name, err)
	}
	return nil
}
