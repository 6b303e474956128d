package objects

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	coreinformers "k8s.io/client-go/informers/core/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/hook"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/kube/podindex"
	"cofferdam.dev/cofferdam/internal/objects/transform"
)

const (
	podPollInterval = 100 * time.Millisecond
	surveyInterval  = time.Second
)

var errPodGone = errors.New("the pod failed or went away before the hook could run")

// hookRun is what the hooks of all workloads share.
type hookRun struct {
	*restoreHooks
	executor   *hook.Executor
	ranEarlier map[string][]v1alpha1.HookResult
	// slots bounds the commands that run at once.
	slots chan struct{}
}

// watch indexes the pods of the workloads' namespaces, until ctx ends. blind has those where this user may not.
func (h *hookRun) watch(ctx context.Context, workloads []*Item) (pods map[string]podindex.Live, blind map[string]error) {
	pods, blind = map[string]podindex.Live{}, map[string]error{}
	for _, it := range workloads {
		namespace := it.Result.Namespace
		if pods[namespace].Store != nil || blind[namespace] != nil {
			continue
		}
		if _, err := h.Cluster.Typed.CoreV1().Pods(namespace).List(ctx, metav1.ListOptions{Limit: 1}); apierrors.IsForbidden(err) {
			blind[namespace] = err
			continue
		}
		informer := coreinformers.NewPodInformer(h.Cluster.Typed, namespace, 0, podindex.Indexers())
		pods[namespace] = podindex.Live{Store: informer.GetIndexer()}
		go informer.RunWithContext(ctx)
	}
	return pods, blind
}

// workloadHooks follows one restored pod or workload until each of its pods has had its hooks.
type workloadHooks struct {
	*hookRun
	item *Item
	pods podindex.Live

	// unclaimed are the former pods that have no replacement yet.
	unclaimed []formerPod
	seen      map[types.UID]bool
	// replicas and controllers are as of the last survey.
	replicas    int
	controllers []types.UID
	surveyed    time.Time
	trouble     error
}

// podResults is what came of one pod's hooks. A pod that vanished before any ran counts for nothing.
type podResults struct {
	results  []v1alpha1.HookResult
	vanished bool
	former   *formerPod
}

func (w *workloadHooks) perform(ctx context.Context) (results []v1alpha1.HookResult) {
	w.unclaimed, w.seen, w.replicas = slices.Clone(w.item.hooked.formers), map[types.UID]bool{}, 1
	ended := make(chan podResults)
	running, served, progressed := 0, 0, time.Now()
	for timeout := w.timeout(); ; {
		w.survey(ctx)
		for _, pod := range w.newPods() {
			if running+served < w.wanted() && w.serve(ctx, pod, ended) {
				running++
			}
		}
		if running == 0 && (served >= w.wanted() || ctx.Err() != nil || time.Since(progressed) > timeout) {
			return append(results, w.unserved(ctx, served, timeout)...)
		}
		select {
		case pod := <-ended:
			running--
			if !pod.vanished || w.item.Is(kube.Pods) {
				served, progressed, results = served+1, time.Now(), append(results, pod.results...)
			} else if pod.former != nil {
				w.unclaimed = append(w.unclaimed, *pod.former)
			}
		case <-time.After(podPollInterval):
		}
	}
}

// wanted counts the pods that should get hooks.
func (w *workloadHooks) wanted() int {
	if len(w.item.hooked.hooks) == 0 {
		return min(w.replicas, len(w.item.hooked.formers))
	}
	return w.replicas
}

// timeout is how long the next pod may take to appear.
func (w *workloadHooks) timeout() (longest time.Duration) {
	for _, pod := range w.predictPods(w.item, w.unclaimed, true) {
		for _, h := range pod.hooks {
			longest = max(longest, h.WaitTimeout)
		}
	}
	return longest
}

// unserved reports the hooks of pods that never came.
func (w *workloadHooks) unserved(ctx context.Context, served int, timeout time.Duration) []v1alpha1.HookResult {
	name := w.item.Result.ObjectRef
	missing := w.predictPods(w.item, w.unclaimed, served == 0 || w.wanted()-served > len(w.unclaimed))
	switch {
	case served >= w.wanted():
		return notRun(missing, v1alpha1.OutcomeSkipped, fmt.Sprintf("it was not run, since %s wants no such pod now", name))
	case ctx.Err() != nil:
		return notRun(missing, v1alpha1.OutcomeFailed, "the restore ended before it was run")
	case w.trouble != nil:
		return notRun(missing, v1alpha1.OutcomeFailed, fmt.Sprintf("the pods of %s cannot be found: %v", name, w.trouble))
	}
	return notRun(missing, v1alpha1.OutcomeFailed, fmt.Sprintf("%d of the %d pods of %s did not appear within the wait timeout of %s", w.wanted()-served, w.wanted(), name, timeout))
}

// survey asks, now and then, how many pods the workload wants, and who controls them.
func (w *workloadHooks) survey(ctx context.Context) {
	if w.item.Is(kube.Pods) || time.Since(w.surveyed) < surveyInterval {
		return
	}
	w.surveyed = time.Now()
	var live kube.Object
	if live, w.trouble = w.Cluster.Get(ctx, w.item.Path()); w.trouble != nil {
		return
	}
	w.replicas = replicasOf(w.item, live)
	if !w.item.Is(kube.Deployments) {
		w.controllers = []types.UID{live.UID()}
		return
	}
	if revisions, err := w.revisionsOf(ctx, live); err != nil {
		w.trouble = err
	} else {
		w.controllers = revisions
	}
}

func replicasOf(it *Item, live kube.Object) int {
	switch {
	case it.Is(kube.DaemonSets) && live.Get("status.observedGeneration").Int() == 0:
		return 1 // not known yet
	case it.Is(kube.DaemonSets):
		return int(live.Get("status.desiredNumberScheduled").Int())
	case !it.Is(kube.Jobs):
		return int(live.Get("spec.replicas").Int())
	case live.Get("spec.suspend").Bool() || transform.SkipRule(kube.Jobs, live).Reason == v1alpha1.ReasonFinished:
		return 0
	case live.Get("spec.completions").Exists():
		return int(min(live.Get("spec.parallelism").Int(), live.Get("spec.completions").Int()))
	}
	return int(live.Get("spec.parallelism").Int())
}

func (w *workloadHooks) revisionsOf(ctx context.Context, deployment kube.Object) (uids []types.UID, err error) {
	selector, err := kube.Decode[metav1.LabelSelector](kube.Object{JSON: deployment.Get("spec.selector").Raw})
	if err != nil {
		return nil, err
	}
	sets, err := w.Cluster.Typed.AppsV1().ReplicaSets(deployment.Namespace).List(ctx, metav1.ListOptions{LabelSelector: metav1.FormatLabelSelector(selector)})
	if err != nil {
		return nil, err
	}
	for i := range sets.Items {
		if owner := metav1.GetControllerOfNoCopy(&sets.Items[i]); owner != nil && owner.UID == deployment.UID() {
			uids = append(uids, sets.Items[i].UID)
		}
	}
	return uids, nil
}

func (w *workloadHooks) newPods() (pods []*corev1.Pod) {
	namespace := w.item.Result.Namespace
	if pod := w.pods.Get(namespace, w.item.Result.Name); pod != nil && pod.UID == w.item.Live.Load().UID {
		pods = append(pods, pod)
	}
	for _, uid := range w.controllers {
		pods = append(pods, w.pods.ByController(namespace, uid)...)
	}
	pods = slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { return w.seen[pod.UID] || pod.DeletionTimestamp != nil })
	slices.SortFunc(pods, func(a, b *corev1.Pod) int { return strings.Compare(a.Name, b.Name) })
	return pods
}

// serve starts on a pod's hooks, if it has any. It takes the place of a former pod: in a
// StatefulSet the one with its ordinal, and elsewhere any.
func (w *workloadHooks) serve(ctx context.Context, pod *corev1.Pod, ended chan<- podResults) bool {
	w.seen[pod.UID] = true
	var former *formerPod
	if i := slices.IndexFunc(w.unclaimed, func(former formerPod) bool {
		return !w.item.Is(kube.StatefulSets) || successorName(w.item, former) == pod.Name
	}); i >= 0 {
		former = new(w.unclaimed[i])
		w.unclaimed = slices.Delete(w.unclaimed, i, i+1)
	} else if len(w.item.hooked.hooks) == 0 {
		return false
	}
	hooks := w.hooksOf(w.item, pod, former)
	go func() {
		results, vanished := w.runIn(ctx, hook.PodOf(pod), hooks)
		ended <- podResults{results, vanished, former}
	}()
	return true
}

// runIn runs one pod's hooks in order, until one fails whose onError is Fail.
func (w *workloadHooks) runIn(ctx context.Context, pod hook.Pod, hooks []hook.Hook) (results []v1alpha1.HookResult, vanished bool) {
	earlier, touched := w.ranEarlier[pod.String()], false
	for i, h := range hooks {
		var result v1alpha1.HookResult
		switch {
		case !isRunnable(h):
			result = h.Preview(pod)
		case i < len(earlier) && earlier[i].Outcome == v1alpha1.OutcomeRan:
			result, touched = earlier[i], true
		case slices.ContainsFunc(results, hook.Stops):
			result = h.Result(pod, v1alpha1.OutcomeSkipped, "it was not run, since an earlier hook failed")
		default:
			if err := w.awaitContainer(ctx, pod, h); err != nil {
				result = h.Result(pod, v1alpha1.OutcomeFailed, err.Error())
				vanished = !touched && errors.Is(err, errPodGone)
				break
			}
			w.slots <- struct{}{}
			result, touched = w.executor.Run(ctx, pod, h), true
			<-w.slots
		}
		results = append(results, result)
	}
	return results, vanished
}

func (w *workloadHooks) awaitContainer(ctx context.Context, name hook.Pod, h hook.Hook) error {
	for began := time.Now(); ctx.Err() == nil; _ = kube.Sleep(ctx, podPollInterval) {
		pod := w.pods.Get(name.Namespace, name.Name)
		switch {
		case pod == nil || pod.UID != name.UID || pod.DeletionTimestamp != nil || pod.Status.Phase == corev1.PodFailed:
			return errPodGone // and its controller, if it has one, makes another
		case podindex.Finished(pod):
			return errors.New("the pod ended before the hook could run")
		}
		if err := h.CheckContainer(pod); err != nil {
			return err
		}
		status := h.Status(pod)
		if status.State.Running != nil && (status.Ready || !h.WaitForReady) {
			return nil
		}
		if time.Since(began) > h.WaitTimeout {
			return fmt.Errorf("container %s %s after the wait timeout of %s", h.Container, describeContainer(status), h.WaitTimeout)
		}
	}
	return errors.New("the restore ended before it was run")
}

func describeContainer(status corev1.ContainerStatus) string {
	switch {
	case status.State.Running != nil:
		return "was not ready"
	case status.State.Waiting != nil:
		return "was not running (" + status.State.Waiting.Reason + ")"
	}
	return "was not running"
}
