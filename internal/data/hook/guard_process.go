package hook

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/lease"
	"cofferdam.dev/cofferdam/internal/data/mover/mark"
	"cofferdam.dev/cofferdam/internal/kube"
)

const guardInterval = 500 * time.Millisecond

// Main is `cofferdam hook-deadline NAMESPACE NAME`, the program inside a guard's pod. It takes
// the arguments after Command and returns the exit status.
func Main(ctx context.Context, args []string) int {
	log := slog.New(slog.NewTextHandler(os.Stderr, nil))
	if len(args) != 2 {
		log.Error("only a backup starts this command, with a namespace and the name of its record of owed hooks")
		return 2
	}
	if err := keepInCluster(ctx, args[0], args[1], log); err != nil {
		log.Error(err.Error())
		return 1
	}
	return 0
}

func keepInCluster(ctx context.Context, namespace, name string, log *slog.Logger) error {
	config, err := rest.InClusterConfig()
	if err != nil {
		return err
	}
	cluster, err := kube.New(config)
	if err != nil {
		return err
	}
	k := &guardProcess{
		Executor: NewExecutor(ctx, cluster, log), hookStore: hookStore{cluster.Typed.CoreV1().ConfigMaps(namespace), name},
		run: lease.Observer{Client: cluster.Typed},
	}
	defer k.Close()
	return k.keep(ctx)
}

// guardProcess is the program in the guard's pod.
type guardProcess struct {
	*Executor
	hookStore hookStore

	// authorized counts the namespaces in which its rights have been seen to work.
	authorized int
	lastBeat   time.Time
	run        lease.Observer
	pending    map[string]*changeTimer
	// running has the keys of the entries that this process has taken.
	running sync.Map
}

// keep returns once the run is dead, no hook is pending, and the guard's objects are on their way out.
func (k *guardProcess) keep(ctx context.Context) error {
	for heard, began := false, time.Now(); ; {
		object, err := k.hookStore.read(ctx)
		switch {
		case errors.Is(err, errNoStore):
			return nil
		case err != nil && !heard && time.Since(began) > heartbeatTimeout:
			return fmt.Errorf("read the record of owed hooks from the API server: %w", err)
		case err == nil:
			heard = true
			if done, err := k.review(ctx, object); done {
				return nil
			} else if err != nil {
				k.log.Warn("trying again", "cause", err.Error())
			}
		}
		if err := kube.Sleep(ctx, guardInterval); err != nil {
			return fmt.Errorf("stopped: %w", err)
		}
	}
}

func (k *guardProcess) review(ctx context.Context, object *corev1.ConfigMap) (done bool, err error) {
	// Deadlines are enforced even if the Lease cannot be read.
	looking, cancel := context.WithTimeout(ctx, 2*beatInterval)
	state, leaseErr := k.run.Look(looking, lease.ParseRef(object.Data[leaseKey]))
	cancel()
	dead := state.Dead()
	pending := pendingIn(object)
	if len(pending) == 0 && (dead || object.Data[stateKey] != storeOpen) {
		err := k.leave(ctx, object)
		return err == nil, err
	}
	ages := map[string]*changeTimer{}
	for key, d := range pending {
		if ages[key] = k.pending[key]; ages[key] == nil {
			ages[key] = &changeTimer{}
		}
		if overdue := ages[key].see(object.Data[key]) >= d.Within; overdue || dead && d.State != stateLate {
			k.take(ctx, entry{k.hookStore, key, object.Data[key]}, d, object.Annotations[mark.Run])
		}
	}
	k.pending = ages
	if leaseErr != nil {
		return false, fmt.Errorf("read the run's Lease: %w", leaseErr) // a guard that cannot see the run die is not ready
	}
	return false, k.showReady(ctx, namespacesOf(object))
}

// take runs an entry's hooks in the background. Marking it first tells the run that its capture was disturbed.
func (k *guardProcess) take(ctx context.Context, at entry, d pendingHooks, run string) {
	if _, busy := k.running.LoadOrStore(at.key, true); busy {
		return
	}
	go func() {
		defer k.running.Delete(at.key)
		taken := d.in(stateTaken, 0)
		// The store may have been read before an earlier run of these hooks ended.
		if err := at.swapBriefly(ctx, at.text, taken); err != nil {
			k.log.Info("left pending post hooks alone", "cause", err.Error())
			return
		}
		ran := k.runPostHooks(ctx, d, guardRetryPeriod)
		if ctx.Err() != nil {
			return // the Job's next pod starts over
		}
		k.announce(ctx, d, ran.results, run)
		if err := k.hookStore.swap(ctx, at.key, taken, d.afterRun()); err != nil {
			k.log.Warn("cannot record that post hooks have run", "cause", err.Error())
		}
	}()
}

// announce leaves an event on each pod, since the guard's log goes with the guard.
func (k *guardProcess) announce(ctx context.Context, d pendingHooks, results []v1alpha1.HookResult, run string) {
	for _, due := range d.Pods {
		reason, message := "PostHooksRun", "Cofferdam ran the post hooks that "+run+" did not run in time"
		for _, result := range results[:len(due.Hooks)] {
			if result.Outcome == v1alpha1.OutcomeFailed {
				reason, message = "PostHookFailed", fmt.Sprintf("a post hook that %s still owed failed: %.700s", run, result.Message)
			}
		}
		results = results[len(due.Hooks):]
		now := metav1.Now()
		_, err := k.cluster.Typed.CoreV1().Events(due.Pod.Namespace).Create(ctx, &corev1.Event{
			ObjectMeta:     metav1.ObjectMeta{GenerateName: k.hookStore.name + "."},
			InvolvedObject: corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: due.Pod.Namespace, Name: due.Pod.Name, UID: due.Pod.UID},
			Type:           corev1.EventTypeWarning, Reason: reason, Message: message,
			Source: corev1.EventSource{Component: mark.Product}, FirstTimestamp: now, LastTimestamp: now, Count: 1,
		}, metav1.CreateOptions{})
		if err != nil {
			k.log.Warn("cannot leave an event", "cause", err.Error())
		}
	}
}

// showReady writes the guard's heartbeat, once the API server has been seen to honour the guard's Role in every namespace.
func (k *guardProcess) showReady(ctx context.Context, namespaces []string) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	for ; k.authorized < len(namespaces); k.authorized++ {
		allowed, err := kube.May(ctx, k.cluster.Typed, &authorizationv1.ResourceAttributes{
			Namespace: namespaces[k.authorized], Verb: "delete", Group: rbacv1.GroupName, Resource: "roles", Name: execRole(k.hookStore.name),
		})
		if err != nil || !allowed {
			return err
		}
	}
	if time.Since(k.lastBeat) < beatInterval {
		return nil
	}
	k.lastBeat = time.Now()
	_, err := k.hookStore.patch(ctx, kube.Op("add", "/data/"+guardBeatKey, k.lastBeat.UTC().Format(time.RFC3339Nano)))
	return err
}

// leave closes the store to new entries, gives up the guard's rights, and deletes the store, which owns the rest.
func (k *guardProcess) leave(ctx context.Context, object *corev1.ConfigMap) error {
	_, err := k.hookStore.patch(ctx,
		kube.Op("test", "/metadata/resourceVersion", object.ResourceVersion), kube.Op("add", "/data/"+stateKey, storeClosed))
	if err != nil {
		return fmt.Errorf("close the record of owed hooks: %w", err)
	}
	for _, namespace := range namespacesOf(object) {
		err := k.cluster.Typed.RbacV1().Roles(namespace).Delete(ctx, execRole(k.hookStore.name), metav1.DeleteOptions{})
		if err != nil && !apierrors.IsNotFound(err) && !apierrors.IsForbidden(err) { // the right goes with the Role
			return fmt.Errorf("delete its Role in %s: %w", namespace, err)
		}
	}
	return k.hookStore.client.Delete(ctx, k.hookStore.name, metav1.DeleteOptions{})
}
