package restore

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/utils/ptr"

	"cofferdam.dev/cofferdam/internal/localvolume"
	"cofferdam.dev/cofferdam/internal/podindex"
	"cofferdam.dev/cofferdam/internal/usage"
)

// planReplacement checks that the new claim can be made, and decides where its volume may go.
func (r *run) planReplacement(ctx context.Context, l *lostVolume, pod *corev1.Pod) error {
	if !l.fill {
		return nil
	}
	claims := r.cluster.Typed.CoreV1().PersistentVolumeClaims(l.result.Namespace)
	// Admission comes before the clash of names, and the old claim's quota will be free again.
	_, err := claims.Create(ctx, l.Claim, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	if err != nil && !apierrors.IsAlreadyExists(err) && !strings.Contains(err.Error(), "exceeded quota") {
		return fmt.Errorf("claim %s could not be made again: %w", l.result, err)
	}
	class := ptr.Deref(l.Claim.Spec.StorageClassName, "")
	if _, err := r.cluster.Get(ctx, storageClassesPath+"/"+class); class == "" || apierrors.IsNotFound(err) {
		return usage.Errorf("claim %s could get no new volume, for its StorageClass %q does not exist: run cofferdam install", l.result, class)
	}
	if l.Pod != nil || pod == nil {
		return nil
	}
	l.Pod = &corev1.Pod{Spec: *pod.Spec.DeepCopy(), ObjectMeta: metav1.ObjectMeta{
		Namespace: l.result.Namespace, Name: pod.Name, Labels: pod.Labels, OwnerReferences: pod.OwnerReferences,
	}}
	l.Pod.Spec.NodeName = ""
	if err := r.stayWithOtherClaims(ctx, l); err != nil {
		return err
	}
	return r.avoidRivals(ctx, l.Pod)
}

// stayWithOtherClaims ties the new volume to the node of the pod's other node-local volumes.
func (r *run) stayWithOtherClaims(ctx context.Context, l *lostVolume) error {
	for _, name := range podindex.Claims(l.Pod) {
		if slices.Contains(r.restore.Spec.InPlace.Volumes, l.result.Namespace+"/"+name) {
			continue
		}
		claim, err := r.cluster.Typed.CoreV1().PersistentVolumeClaims(l.result.Namespace).Get(ctx, name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			continue
		}
		if err != nil {
			return err
		}
		switch disk, home, gone, err := r.lostDisk(ctx, claim); {
		case err != nil:
			return err
		case gone:
			r.warnings = append(r.warnings, "its pod also needs a claim that is lost: "+localvolume.RestoreCommand(claim.Namespace, name))
		case disk != nil:
			requireOfNode(l.Pod, corev1.NodeSelectorRequirement{Key: localvolume.NodeLabel, Operator: corev1.NodeSelectorOpIn, Values: []string{home.Label}})
		}
	}
	return nil
}

// avoidRivals turns the pod's anti-affinity into node affinity while the other replicas still
// run. Once they are stopped, nothing else would keep the new volume off their nodes.
func (r *run) avoidRivals(ctx context.Context, pod *corev1.Pod) error {
	if pod.Spec.Affinity == nil || pod.Spec.Affinity.PodAntiAffinity == nil {
		return nil
	}
	apart := pod.Spec.Affinity.PodAntiAffinity
	for _, term := range apart.RequiredDuringSchedulingIgnoredDuringExecution {
		away, err := r.awayFrom(ctx, pod, term)
		if err != nil {
			return err
		}
		if len(away.Values) > 0 {
			requireOfNode(pod, away)
		}
	}
	for _, term := range apart.PreferredDuringSchedulingIgnoredDuringExecution {
		away, err := r.awayFrom(ctx, pod, term.PodAffinityTerm)
		if err != nil {
			return err
		}
		if affinity := nodeAffinityOf(pod); len(away.Values) > 0 {
			affinity.PreferredDuringSchedulingIgnoredDuringExecution = append(affinity.PreferredDuringSchedulingIgnoredDuringExecution,
				corev1.PreferredSchedulingTerm{Weight: term.Weight, Preference: corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{away}}})
		}
	}
	return nil
}

func (r *run) awayFrom(ctx context.Context, pod *corev1.Pod, term corev1.PodAffinityTerm) (corev1.NodeSelectorRequirement, error) {
	away := corev1.NodeSelectorRequirement{Key: term.TopologyKey, Operator: corev1.NodeSelectorOpNotIn}
	selector, err := metav1.LabelSelectorAsSelector(term.LabelSelector)
	if err != nil {
		return away, err
	}
	core := r.cluster.Typed.CoreV1()
	pods, err := core.Pods(pod.Namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return away, err
	}
	for _, rival := range pods.Items {
		if rival.Spec.NodeName == "" || podindex.Finished(&rival) || !selector.Matches(labels.Set(rival.Labels)) {
			continue
		}
		node, err := core.Nodes().Get(ctx, rival.Spec.NodeName, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			continue
		}
		if err != nil {
			return away, err
		}
		if value, ok := node.Labels[term.TopologyKey]; ok {
			away.Values = append(away.Values, value)
		}
	}
	return away, nil
}

func nodeAffinityOf(pod *corev1.Pod) *corev1.NodeAffinity {
	if pod.Spec.Affinity == nil {
		pod.Spec.Affinity = &corev1.Affinity{}
	}
	if pod.Spec.Affinity.NodeAffinity == nil {
		pod.Spec.Affinity.NodeAffinity = &corev1.NodeAffinity{}
	}
	return pod.Spec.Affinity.NodeAffinity
}

func requireOfNode(pod *corev1.Pod, need corev1.NodeSelectorRequirement) {
	affinity := nodeAffinityOf(pod)
	if affinity.RequiredDuringSchedulingIgnoredDuringExecution == nil {
		affinity.RequiredDuringSchedulingIgnoredDuringExecution = &corev1.NodeSelector{NodeSelectorTerms: make([]corev1.NodeSelectorTerm, 1)}
	}
	terms := affinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms
	for i := range terms {
		terms[i].MatchExpressions = append(terms[i].MatchExpressions, need)
	}
}

// sweepStrandedPods finishes, until it is stopped, the deletion of pods on the lost nodes, which
// no kubelet will confirm. It only saves time: Kubernetes does the same after a minute or so.
func (r *run) sweepStrandedPods(ctx context.Context, lost []*lostVolume) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var sweeping sync.WaitGroup
	sweeping.Go(func() {
		wait.UntilWithContext(ctx, func(ctx context.Context) {
			for _, l := range lost {
				if err := r.sweep(ctx, l); err != nil && ctx.Err() == nil {
					r.journal.Info("pods of the lost node were left to Kubernetes", "node", l.Node, "error", err)
				}
			}
		}, lostPollInterval)
	})
	return func() {
		cancel()
		sweeping.Wait()
	}
}

func (r *run) sweep(ctx context.Context, l *lostVolume) error {
	pods := r.cluster.Typed.CoreV1().Pods(l.claim.result.Namespace)
	stranded, err := pods.List(ctx, metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("spec.nodeName", l.Node).String()})
	if err != nil {
		return err
	}
	for _, pod := range stranded.Items {
		holdsClaim := podindex.Finished(&pod) && slices.Contains(podindex.Claims(&pod), l.claim.result.Name)
		if pod.DeletionTimestamp == nil && !holdsClaim {
			continue
		}
		if gone, err := localvolume.HomeOn(l.Node).Gone(ctx, r.cluster.Typed); !gone {
			return err
		}
		now := metav1.DeleteOptions{GracePeriodSeconds: new(int64(0)), Preconditions: metav1.NewUIDPreconditions(string(pod.UID))}
		if err := pods.Delete(ctx, pod.Name, now); err != nil && !apierrors.IsNotFound(err) {
			return err
		}
	}
	return nil
}
