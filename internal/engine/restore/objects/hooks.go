package objects

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/hook"
	"cofferdam.dev/cofferdam/internal/engine/restore/attempt"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/objects/policy"
)

// restoreHooks notes the hooks of each workload as it is restored, and runs them at the end.
type restoreHooks struct {
	*attempt.Attempt
	contents *contents
	results  []v1alpha1.HookResult
}

// formerPod is what a saved pod, which its controller will make again, hands down to its replacement.
type formerPod struct {
	pod                 *Item
	labels, annotations map[string]string
}

// hookedWorkload is a pod or workload whose pods have restore hooks.
type hookedWorkload struct {
	// template has only metadata and the names of containers.
	template *corev1.Pod
	// hooks are those that every pod has.
	hooks []hook.Hook
	// formers are the saved pods that had other hooks.
	formers []formerPod
}

func restoreAnnotations(obj kube.Object, path string) map[string]string {
	annotations := map[string]string{}
	if strings.Contains(obj.JSON, "hook.restore.velero.io/") {
		for key, value := range obj.Get(path).ForEach {
			annotations[strings.Clone(key.Str)] = strings.Clone(value.Str)
		}
	}
	return hook.RestoreAnnotations(annotations)
}

func (s *scanner) notePod(it *Item, obj kube.Object) {
	former := formerPod{pod: it, annotations: restoreAnnotations(obj, "metadata.annotations")}
	it.asksForInit = hook.HasInit(former.annotations)
	if s.specHasHooks {
		former.labels = map[string]string{}
		for key, value := range obj.Labels() {
			former.labels[strings.Clone(key)] = strings.Clone(value)
		}
	}
	if len(former.annotations)+len(former.labels) > 0 {
		s.pods = append(s.pods, former)
	}
}

func (s *scanner) linkFormerPods() {
	s.formerPods = map[*Item][]formerPod{}
	for _, former := range s.pods {
		if former.pod.Pending() {
			continue // it is restored itself
		}
		workload := former.pod.controller
		if isRevision(workload) {
			workload = workload.controller
		}
		s.formerPods[workload] = append(s.formerPods[workload], former)
	}
}

// isRevision reports whether an item is a ReplicaSet whose pods are a restored Deployment's.
func isRevision(it *Item) bool {
	return it.Is(kube.ReplicaSets) && ControllerKind(it) == kube.Deployments
}

// note works out the hooks of a pod or workload that is about to be restored.
func (rh *restoreHooks) note(it *Item, d *Desired, saved kube.Object) {
	fields, makesPods := kube.PodTemplatePath(it.Kind.Name)
	if !makesPods || it.Is(kube.CronJobs) || isRevision(it) || it.plan != nil && it.plan.Workload != it {
		return
	}
	path := slices.Concat(fields, []string{"metadata", "annotations"})
	annotations, _, _ := unstructured.NestedStringMap(d.Obj.Object, path...)
	if len(rh.Restore.Spec.Hooks.Resources)+len(hook.RestoreAnnotations(annotations))+len(rh.contents.formerPods[it]) == 0 {
		return
	}
	template := templateOf(it, d)
	if template == nil {
		return
	}
	w := &hookedWorkload{template: outline(template), hooks: rh.hooksOf(it, template, nil)}
	// What a pod had from its template is the template's to give, as the user's edits left it.
	inherited := restoreAnnotations(saved, strings.Join(path, "."))
	for _, former := range rh.contents.formerPods[it] {
		if maps.Equal(former.annotations, inherited) {
			former.annotations = nil
		}
		if len(former.annotations) > 0 || len(rh.hooksOf(it, template, &former)) > len(w.hooks) {
			w.formers = append(w.formers, former)
		}
	}
	if len(w.hooks)+len(w.formers) > 0 {
		it.hooked = w
	}
}

func outline(pod *corev1.Pod) *corev1.Pod {
	slim := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{
		Namespace: pod.Namespace, Name: pod.Name, Labels: pod.Labels, Annotations: hook.RestoreAnnotations(pod.Annotations),
	}}
	for _, container := range pod.Spec.Containers {
		slim.Spec.Containers = append(slim.Spec.Containers, corev1.Container{Name: container.Name})
	}
	return slim
}

// hooksOf returns the hooks of one of a workload's pods, which may be the replacement of a former one.
func (rh *restoreHooks) hooksOf(workload *Item, pod *corev1.Pod, former *formerPod) []hook.Hook {
	if former != nil {
		labels := map[string]string{}
		maps.Copy(labels, former.labels)
		maps.Copy(labels, pod.Labels)
		pod = outline(pod)
		pod.Labels = labels
		if len(former.annotations) > 0 {
			pod.Annotations = former.annotations
		}
	}
	hooks := hook.ForRestore(policy.NewHookScope, rh.Restore.Spec.Hooks, pod, workload.Key.Namespace)
	// The init hooks of planned pods are reported with those.
	return slices.DeleteFunc(hooks, func(h hook.Hook) bool { return workload.hasPlannedPods && !isExec(h) })
}

// predictedPod is a pod that does not exist yet.
type predictedPod struct {
	name  hook.Pod
	hooks []hook.Hook
}

// predictPods returns what is known of the hooks of a workload's future pods: that of each former
// pod, and then, if there are any, those of the rest.
func (rh *restoreHooks) predictPods(it *Item, formers []formerPod, rest bool) (pods []predictedPod) {
	anyPod := hook.Pod{Namespace: it.Result.Namespace, Name: it.Result.Name}
	if !it.Is(kube.Pods) {
		anyPod.Name += "-*"
	}
	for _, former := range formers {
		pod := predictedPod{anyPod, rh.hooksOf(it, it.hooked.template, &former)}
		if it.Is(kube.StatefulSets) {
			pod.name.Name = successorName(it, former)
		}
		pods = append(pods, pod)
	}
	if rest {
		pods = append(pods, predictedPod{anyPod, it.hooked.hooks})
	}
	return pods
}

// successorName is the name of the StatefulSet's pod that has a former one's ordinal.
func successorName(set *Item, former formerPod) string {
	return set.Result.Name + strings.TrimPrefix(former.pod.Key.Name, set.Key.Name)
}

// notRun gives each hook an outcome. Those that could never run keep their own explanation.
func notRun(pods []predictedPod, outcome v1alpha1.Outcome, message string) (results []v1alpha1.HookResult) {
	for _, pod := range pods {
		for _, h := range pod.hooks {
			result := h.Preview(pod.name)
			if result.Outcome == v1alpha1.OutcomeRan || outcome == v1alpha1.OutcomeSkipped {
				result.Outcome, result.Message = outcome, cmp.Or(message, result.Message)
			}
			results = append(results, result)
		}
	}
	return results
}

// run runs the restore hooks in the pods of what this restore has created.
func (rh *restoreHooks) run(ctx context.Context) error {
	var due []*Item
	given := rh.awaitInits(ctx)
	for _, it := range rh.contents.Where(func(it *Item) bool { return it.hooked != nil }) {
		all := rh.predictPods(it, it.hooked.formers, true)
		for _, pod := range all {
			given = append(given, pod.hooks...)
		}
		switch {
		case !it.IsOurs(rh.Attempt):
			message := fmt.Sprintf("it was not run, since this restore did not create %s", it.Result.ObjectRef)
			rh.results = append(rh.results, notRun(all, v1alpha1.OutcomeSkipped, message)...)
		case rh.DryRun || !slices.ContainsFunc(all, func(pod predictedPod) bool { return slices.ContainsFunc(pod.hooks, isRunnable) }):
			rh.results = append(rh.results, notRun(all, v1alpha1.OutcomeRan, "")...)
		default:
			due = append(due, it)
		}
	}
	rh.Warnings = append(rh.Warnings, rh.idleHooks(given)...)
	if len(due) == 0 {
		return nil
	}
	return rh.WaitFor(ctx, "running restore hooks", func(ctx context.Context) error { return rh.runAll(ctx, due) })
}

func (rh *restoreHooks) idleHooks(given []hook.Hook) []string {
	var names []string
	for _, rule := range rh.Restore.Spec.Hooks.Resources {
		names = append(names, rule.Name)
	}
	return hook.IdleRules(names, given)
}

func isRunnable(h hook.Hook) bool { return h.Stage == v1alpha1.HookStageRestore && h.Fault == nil }

// IsOurs reports whether a restore, in any of its attempts, created the object.
func (it *Item) IsOurs(a *attempt.Attempt) bool {
	live := it.Live.Load()
	return it.Result.Outcome == v1alpha1.OutcomeCreated || a.Resumed && live != nil && !live.created.Before(a.Restore.CreationTimestamp.Time)
}

func (rh *restoreHooks) runAll(ctx context.Context, workloads []*Item) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	shared := &hookRun{restoreHooks: rh, executor: hook.NewExecutor(ctx, rh.Cluster, rh.Journal.Logger), ranEarlier: rh.hooksRunEarlier(ctx), slots: make(chan struct{}, rh.Workers)}
	defer shared.executor.Close()
	pods, blind := shared.watch(ctx, workloads)
	results := make([][]v1alpha1.HookResult, len(workloads))
	var running sync.WaitGroup
	for i, it := range workloads {
		if err := blind[it.Result.Namespace]; err != nil {
			results[i] = notRun(rh.predictPods(it, it.hooked.formers, true), v1alpha1.OutcomeFailed, "its pod cannot be looked for: "+err.Error())
			continue
		}
		running.Go(func() {
			w := &workloadHooks{hookRun: shared, item: it, pods: pods[it.Result.Namespace]}
			results[i] = w.perform(ctx)
		})
	}
	running.Wait()
	rh.results = append(rh.results, slices.Concat(results...)...)
	return ctx.Err()
}

// hooksRunEarlier returns, by pod, the hooks that an interrupted attempt lived to report.
func (rh *restoreHooks) hooksRunEarlier(ctx context.Context) map[string][]v1alpha1.HookResult {
	if rh.Earlier == nil {
		return nil
	}
	report, err := rh.EarlierReport(ctx)
	if err != nil {
		rh.Journal.Warn("hooks that the interrupted attempt ran will run again", "error", err)
		return nil
	}
	ran := map[string][]v1alpha1.HookResult{}
	for _, result := range report.Hooks {
		pod := hook.Pod{Namespace: result.Namespace, Name: result.Pod}.String()
		ran[pod] = append(ran[pod], result)
	}
	return ran
}
