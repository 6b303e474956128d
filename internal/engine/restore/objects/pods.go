package objects

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/hook"
	"cofferdam.dev/cofferdam/internal/data/mover/mark"
	"cofferdam.dev/cofferdam/internal/engine/restore/attempt"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/objects/policy"
	"cofferdam.dev/cofferdam/internal/objects/selection"
	"cofferdam.dev/cofferdam/internal/objects/transform"
)

// PodPlan is for a saved pod that needs something before it starts: init hooks, or the data of its own volumes.
// A pod that its controller made would lack those, so the saved one is restored, for the controller to adopt.
type PodPlan struct {
	Item *Item
	// Workload is the outermost of Kubernetes' own controllers, or else Item.
	Workload *Item
	// EmptyDirs are filled while the pod waits at its gate.
	EmptyDirs []v1alpha1.VolumeResult

	// Claims are its generic ephemeral volumes that have data.
	Claims []*Item

	inits []hook.Hook
}

// Pods returns the plans, in the backup's order.
func (r *Restorer) Pods() (plans []*PodPlan) {
	for _, it := range r.Contents.Where(func(it *Item) bool { return it.plan != nil }) {
		plans = append(plans, it.plan)
	}
	return plans
}

// workloadOf climbs from a pod to the outermost controller that has a pod template.
func workloadOf(it *Item) *Item {
	for range 2 { // a ReplicaSet, and its Deployment
		if _, isWorkload := kube.PodTemplatePath(ControllerKind(it)); isWorkload && !it.controller.Is(kube.Pods) {
			it = it.controller
		}
	}
	return it
}

// PlanPods finds the pods that need a PodPlan, and takes them back from their controllers. It only reads.
func (r *Restorer) PlanPods(ctx context.Context) error {
	if r.Drill {
		return nil
	}
	plans := r.candidatePods()
	var mu sync.Mutex
	var chosen []*PodPlan
	err := r.Each(ctx, slices.Collect(maps.Keys(plans)), func(ctx context.Context, it *Item, saved kube.Object) error {
		p := plans[it]
		if !r.completePlan(ctx, p, saved) {
			return nil
		}
		ours, err := r.mayRestorePod(ctx, p)
		if ours {
			mu.Lock()
			defer mu.Unlock()
			chosen = append(chosen, p)
		}
		return err
	})
	for _, p := range chosen {
		p.adopt()
	}
	return err
}

func (r *Restorer) candidatePods() map[*Item]*PodPlan {
	plans := map[*Item]*PodPlan{}
	planOf := func(pod *Item) *PodPlan {
		if pod == nil || !pod.Pending() && pod.Result.Reason != v1alpha1.ReasonRebuiltByController {
			return &PodPlan{}
		}
		if plans[pod] == nil {
			plans[pod] = &PodPlan{Item: pod, Workload: workloadOf(pod)}
		}
		return plans[pod]
	}
	specHasInit := slices.ContainsFunc(r.Restore.Spec.Hooks.Resources, func(rule v1alpha1.RestoreResourceHooks) bool {
		return slices.ContainsFunc(rule.PostHooks, func(step v1alpha1.RestoreHook) bool { return step.Init != nil })
	})
	for _, it := range r.Contents.items {
		if it.Is(kube.Pods) && (specHasInit || it.asksForInit) {
			planOf(it)
		}
		if !it.Is(kube.Claims) || it.Result.Reason != v1alpha1.ReasonTransient || ControllerKind(it) != kube.Pods {
			continue
		}
		if saved := r.Saved[it.Key.Namespace+"/"+it.Key.Name]; (saved.Snapshot != "" || saved.Kept != nil) && !r.Restore.Spec.SkipVolumeData {
			p := planOf(it.controller)
			p.Claims = append(p.Claims, it)
		}
	}
	for _, saved := range r.Contents.PodVolumes {
		if saved.Snapshot != "" && !r.Restore.Spec.SkipVolumeData {
			p := planOf(r.Contents.Find(kube.Pods, selection.Key{Namespace: saved.Namespace, Name: saved.Pod}))
			p.EmptyDirs = append(p.EmptyDirs, saved)
		}
	}
	return plans
}

// completePlan reports whether the pod, as the user's edits leave it, needs anything.
func (r *Restorer) completePlan(ctx context.Context, p *PodPlan, saved kube.Object) bool {
	d, err := r.Prepare(p.Item, saved)
	if err != nil {
		return false
	}
	pod := templateOf(p.Item, d)
	if pod == nil || p.Workload.Is(kube.DaemonSets) && r.lacksNode(ctx, saved.Get("spec.nodeName").Str) {
		return false
	}
	// Inline NFS and the like outlive the pod, and still hold their data.
	p.EmptyDirs = slices.DeleteFunc(p.EmptyDirs, func(volume v1alpha1.VolumeResult) bool {
		return !slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == volume.Volume && v.EmptyDir != nil })
	})
	p.inits = slices.DeleteFunc(hook.ForRestore(policy.NewHookScope, r.Restore.Spec.Hooks, pod, p.Item.Key.Namespace), isExec)
	taken := slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers)
	for i, h := range p.inits {
		if h.Fault != nil {
			continue
		}
		if slices.ContainsFunc(taken, func(c corev1.Container) bool { return c.Name == h.Container }) {
			p.inits[i].Fault = fmt.Errorf("the pod has a container named %s already", h.Container)
		}
		taken = append(taken, *h.Init)
	}
	return len(p.inits)+len(p.EmptyDirs)+len(p.Claims) > 0
}

func isExec(h hook.Hook) bool { return h.Stage != v1alpha1.HookStageInit }

// mayRestorePod is false if the pod's controller would not adopt it: a Job never does, and one that exists has pods of its own.
func (r *Restorer) mayRestorePod(ctx context.Context, p *PodPlan) (bool, error) {
	w := p.Workload
	switch {
	case w == p.Item:
		return true, nil
	case !w.Pending() || !w.RunsPods() || w.Kind.version == "":
		return false, nil
	case r.AbsentNamespaces[w.Result.Namespace]:
		return true, nil
	}
	if _, err := r.Cluster.Get(ctx, w.Path()); apierrors.IsNotFound(err) {
		return true, nil
	} else if kube.Fatal(ctx, err) {
		return false, err
	}
	// An earlier attempt may have left it half done.
	live, err := r.Cluster.Get(ctx, p.Item.Path())
	if err != nil {
		return false, ctx.Err()
	}
	if isUnfinished(live) || r.Resumed && !live.Meta("creationTimestamp").Time().Before(r.Restore.CreationTimestamp.Time) {
		return true, nil
	}
	pod, err := kube.Decode[corev1.Pod](live)
	return err == nil && transform.GateOf(pod) != "" && pod.Status.Phase == corev1.PodPending, err
}

// adopt has the pod restored just before its controller.
func (p *PodPlan) adopt() {
	p.Item.plan, p.Workload.hasPlannedPods = p, true
	for _, claim := range p.Claims {
		claim.Reset()
	}
	if p.Workload == p.Item {
		return
	}
	p.Item.Reset()
	p.Item.Stage = StageWorkloads
	if revision := p.Item.controller; isRevision(revision) {
		revision.Reset()
		revision.plannedPods++
	}
}

// addToPod edits a pod that is about to be created.
func (r *Restorer) addToPod(p *PodPlan, pod *unstructured.Unstructured) error {
	var containers []corev1.Container
	for _, h := range p.inits {
		if h.Fault == nil {
			containers = append(containers, *h.Init)
		}
	}
	err := r.Edits.AddInitContainers(pod, containers)
	if len(p.EmptyDirs) > 0 {
		transform.AddGate(pod, transform.GatePrefix+mark.Digest(r.ID().UID, pod.GetName()))
	}
	return err
}

// startPods does what some restored pods are waiting for.
func (r *Restorer) startPods(ctx context.Context, chosen func(*Item) bool) error {
	plans := slices.DeleteFunc(r.Pods(), func(p *PodPlan) bool { return !chosen(p.Item) })
	if len(plans) == 0 {
		return nil
	}
	// The kubelet mounts a generic ephemeral claim only for the pod that owns it.
	if err := r.linkOwners(ctx); err != nil {
		return err
	}
	return r.FillPods(ctx, plans)
}

// StartWorkloads restores some workloads ahead of the rest.
func (r *Restorer) StartWorkloads(ctx context.Context, workloads []*Item) error {
	if err := r.RestoreStage(ctx, StageWorkloads, WithRevisions(workloads)); err != nil {
		return err
	}
	return r.startPods(ctx, WithRevisions(workloads))
}

// WillBeReplaced reports whether the pod's controller wants a pod of another template, as when a mapping or modifier has changed only the controller's.
func (r *Restorer) WillBeReplaced(ctx context.Context, p *PodPlan, pod *corev1.Pod) bool {
	w := p.Workload
	if w == p.Item || w.Live.Load() == nil {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, 3*attempt.LagTimeout)
	defer cancel()
	var live kube.Object
	if r.Cluster.Await(ctx, w.Collection(), w.Result.Name, func(obj kube.Object) (bool, error) {
		live = obj
		return !obj.Exists() || obj.Get("status.observedGeneration").Int() > 0, nil
	}) != nil || !live.Exists() {
		return false
	}
	switch {
	case w.Is(kube.StatefulSets):
		return live.Get("spec.updateStrategy.type").Str != "OnDelete" && live.Get("spec.updateStrategy.rollingUpdate.partition").Int() == 0 &&
			live.Get("status.updateRevision").Str != pod.Labels[appsv1.ControllerRevisionHashLabelKey]
	case w.Is(kube.DaemonSets):
		return live.Get("spec.updateStrategy.type").Str != "OnDelete" && live.Get("status.updatedNumberScheduled").Int() < live.Get("status.currentNumberScheduled").Int()
	case w.Is(kube.Deployments):
		revision, err := r.Cluster.Typed.AppsV1().ReplicaSets(pod.Namespace).Get(ctx, p.Item.controller.Result.Name, metav1.GetOptions{})
		deployment, decodeErr := kube.Decode[appsv1.Deployment](live)
		if err != nil || decodeErr != nil {
			return false
		}
		delete(revision.Spec.Template.Labels, appsv1.DefaultDeploymentUniqueLabelKey)
		return !deployment.Spec.Paused && !equality.Semantic.DeepEqual(revision.Spec.Template, deployment.Spec.Template)
	}
	return false
}
