package volumes

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/mover"
	"cofferdam.dev/cofferdam/internal/data/mover/agent"
	"cofferdam.dev/cofferdam/internal/data/mover/mark"
	"cofferdam.dev/cofferdam/internal/engine/restore/attempt"
	"cofferdam.dev/cofferdam/internal/engine/restore/objects"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/objects/policy"
	"cofferdam.dev/cofferdam/internal/objects/transform"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// planEmptyDirs starts a volume for each emptyDir whose pod is restored. Its Item is the pod.
func (r *Restorer) planEmptyDirs() {
	for _, p := range r.objects.Pods() {
		for _, saved := range p.EmptyDirs {
			r.EmptyDirs = append(r.EmptyDirs, &Volume{
				Item: p.Item, Saved: saved, Fill: true, FromDump: r.isFromDump(saved),
				Result: v1alpha1.VolumeResult{Namespace: p.Item.Result.Namespace, Pod: p.Item.Result.Name, Volume: saved.Volume},
			})
		}
	}
}

// podVolumeResults lists the data that has no claim to go back into.
func (r *Restorer) podVolumeResults() (results []v1alpha1.VolumeResult) {
	planned := map[string]bool{}
	for _, v := range r.EmptyDirs {
		if planned[v.Saved.String()] = true; v.Result.Outcome == "" {
			v.Set(v1alpha1.OutcomeFailed, v1alpha1.ReasonIncomplete, "the restore ended before it was filled")
		}
		results = append(results, v.Result)
	}
	for _, saved := range r.objects.Contents.PodVolumes {
		if planned[saved.String()] {
			continue
		}
		result := v1alpha1.VolumeResult{
			Namespace: r.objects.Edits.Namespace(saved.Namespace), Pod: saved.Pod, Volume: saved.Volume,
			Outcome: v1alpha1.OutcomeSkipped, Reason: v1alpha1.ReasonEphemeral,
			Message: "only an emptyDir is filled, and only in a pod that the restore itself creates" + r.ExtractHint(saved),
		}
		if declined := r.whyDeclined(saved); declined != "" {
			result.Reason, result.Message = v1alpha1.ReasonNotRequested, declined
		} else if saved.Snapshot == "" {
			result.Reason, result.Message = v1alpha1.ReasonNoData, fmt.Sprintf("the backup has no data for it (%s)", saved.Message)
		}
		results = append(results, result)
	}
	return results
}

// fillPods fills the emptyDirs of pods that wait at their gates, and lets those start that have got their data.
func (r *Restorer) fillPods(ctx context.Context, plans []*objects.PodPlan) error {
	for _, p := range plans {
		r.checkEphemeralClaims(ctx, p)
	}
	due := map[*objects.Item]List{}
	for _, v := range r.EmptyDirs.ToFill() {
		due[v.Item] = append(due[v.Item], v)
	}
	plans = slices.DeleteFunc(slices.Clone(plans), func(p *objects.PodPlan) bool { return due[p.Item] == nil || p.Item.Pending() })
	if len(plans) > 0 && !r.DryRun {
		if err := r.ensureMovers(ctx); err != nil {
			return err
		}
		defer r.CloseMovers()
	}
	var filling errgroup.Group
	filling.SetLimit(r.Workers)
	for _, p := range plans {
		filling.Go(func() error {
			err := r.fillPod(ctx, p, due[p.Item])
			if err == nil || ctx.Err() != nil {
				return context.Cause(ctx)
			}
			for _, v := range due[p.Item].Where(func(v *Volume) bool { return v.Result.Outcome != v1alpha1.OutcomeFailed }) {
				v.Fail("%v%s", err, r.ExtractHint(v.Saved))
			}
			return nil
		})
	}
	return filling.Wait()
}

// checkEphemeralClaims fails the generic ephemeral volumes that will go with their pod.
func (r *Restorer) checkEphemeralClaims(ctx context.Context, p *objects.PodPlan) {
	if len(p.Claims) == 0 || r.DryRun || !p.Item.Created() {
		return
	}
	pod, err := r.Cluster.Typed.CoreV1().Pods(p.Item.Result.Namespace).Get(ctx, p.Item.Result.Name, metav1.GetOptions{})
	if !apierrors.IsNotFound(err) && (err != nil || pod.UID == p.Item.Live.Load().UID && !r.objects.WillBeReplaced(ctx, p, pod)) {
		return
	}
	for _, claim := range p.Claims {
		if v := r.ByClaim[claim]; v.Result.Outcome == v1alpha1.OutcomeFilled {
			v.Fail("%v%s", errPodReplaced, r.ExtractHint(v.Saved))
		}
	}
}

var errPodReplaced = errors.New("its workload's template differs from the saved pod's, so the pod is replaced, and the volume with it")

func (r *Restorer) fillPod(ctx context.Context, p *objects.PodPlan, volumes List) error {
	settle := func(outcome v1alpha1.Outcome, reason v1alpha1.Reason, message string) error {
		for _, v := range volumes {
			v.Set(outcome, reason, message)
		}
		return nil
	}
	switch {
	case p.Item.Result.Outcome == v1alpha1.OutcomeFailed:
		return errors.New("its pod was not restored")
	case r.DryRun && p.Item.Created():
		confinement, err := r.MoverEnv(ctx).Rehearse(r.ID(), r.Restore.Spec.DataPath).Mover(ctx, mover.Trial{Operation: agent.Restore})
		if err != nil || confinement.NoHostPaths {
			return cmp.Or(err, mover.ErrNeedsHostPath)
		}
		for _, v := range volumes {
			v.Result.Files, v.Result.Bytes = v.Saved.Files, v.Saved.Bytes
		}
		return settle(v1alpha1.OutcomeFilled, "", "")
	}
	pod, err := r.Cluster.Typed.CoreV1().Pods(p.Item.Result.Namespace).Get(ctx, p.Item.Result.Name, metav1.GetOptions{})
	if err != nil {
		return fmt.Errorf("its pod went away: %w", err)
	}
	gate, ours := transform.GateOf(pod), p.Item.IsOurs(r.Attempt)
	if gate == "" && ours {
		return errors.New("its pod was replaced before the volume was filled")
	}
	if gate != "" {
		_, err = r.Cluster.Get(ctx, configMaps(pod)+"/"+gate)
	}
	switch {
	case err == nil && ours:
		for _, v := range volumes {
			v.AwaitsDump = v.FromDump // the pod tells whether it was loaded
		}
		return settle(v1alpha1.OutcomeUnchanged, "", "an earlier attempt has filled it")
	case err == nil:
		return settle(v1alpha1.OutcomeLeft, v1alpha1.ReasonEphemeral, "its pod exists, so its data was left as it is")
	case !apierrors.IsNotFound(err):
		return err
	case r.DryRun:
		return settle(v1alpha1.OutcomeFilled, "", "")
	case r.objects.WillBeReplaced(ctx, p, pod):
		return errors.Join(errPodReplaced, r.openGate(ctx, pod, gate)) // a rollout may wait for the pod
	}
	for _, v := range volumes {
		if err := r.fillEmptyDir(ctx, pod, v); err != nil {
			return fmt.Errorf("%w. The pod waits for its data: restore again, or start it without by creating an empty ConfigMap %s", err, gate)
		}
	}
	return r.openGate(ctx, pod, gate)
}

func (r *Restorer) fillEmptyDir(ctx context.Context, pod *corev1.Pod, v *Volume) error {
	result, err := r.Movers.FillPodVolume(ctx, mover.Volume{
		Pod: pod, PodVolume: v.Saved.Volume, Snapshot: repository.SnapshotID(v.Saved.Snapshot), Repo: v.Repo, Paths: v.paths, Omitted: v.omitted(),
		Renumber: r.renumbering(v), Tolerance: r.tolerance(runsAs(pod, func(name string) bool { return name == v.Saved.Volume })),
	})
	if err != nil {
		return err
	}
	v.Set(v1alpha1.OutcomeFilled, "", "")
	result.Fill(&v.Result)
	v.Result.Snapshot, v.Result.Consistency, v.AwaitsDump = v.Saved.Snapshot, v.Saved.Consistency, v.FromDump
	if v.Saved.Outcome == v1alpha1.OutcomeFailed {
		v.Set(v1alpha1.OutcomeFailed, v.Saved.Reason, "it was filled, but the backup's copy is not whole: "+v.Saved.Message)
	}
	return nil
}

func configMaps(pod *corev1.Pod) string {
	return kube.NamespacesPath + "/" + pod.Namespace + "/configmaps"
}

// openGate makes the ConfigMap that a pod waits for. It goes when the pod does.
func (r *Restorer) openGate(ctx context.Context, pod *corev1.Pod, gate string) error {
	body, err := json.Marshal(corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{
		Name: gate, Labels: map[string]string{policy.ExcludeLabel: "true", mark.ManagedBy: mark.Product},
		OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID}},
	}})
	if err != nil {
		return err
	}
	write := kube.WriteOptions{Manager: attempt.PlainManager}
	if _, err := r.Cluster.Create(ctx, configMaps(pod), body, write); err != nil && !apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("create the ConfigMap %s, which its pod waits for: %w", gate, err)
	}
	// A change makes the kubelet try again now, and not in some seconds.
	_, _ = r.Cluster.Patch(ctx, kube.NamespacesPath+"/"+pod.Namespace+"/pods/"+pod.Name, types.MergePatchType, kube.AnnotationPatch(transform.FilledAnnotation, r.BackupName()), write)
	return nil
}
