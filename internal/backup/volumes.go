package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/mover"
	"cofferdam.dev/cofferdam/internal/pick"
	"cofferdam.dev/cofferdam/internal/podindex"
	"cofferdam.dev/cofferdam/internal/repository"
	"cofferdam.dev/cofferdam/internal/transform"
)

// captureVolumes copies the data of every captured claim.
func (r *run) captureVolumes(ctx context.Context, objects *objectCapture) (err error) {
	var volumes []mover.Volume
	for _, claim := range objects.claims {
		if result, settled := r.withoutData(claim); settled {
			r.report.Volumes = append(r.report.Volumes, result)
			continue
		}
		volumes = append(volumes, mover.Volume{Claim: claim, Source: repository.Source{
			Kind: repository.SourceVolume, Cluster: r.env.ClusterName, Namespace: claim.Namespace, Name: claim.Name,
		}})
	}
	if len(volumes) == 0 {
		return nil
	}
	pods, err := objects.podIndex(ctx)
	if err != nil {
		return err
	}
	runner, err := r.env.StartMovers(ctx, r.id(), r.backup.Spec.DataPath, r.journal.Logger)
	if err != nil {
		return err
	}
	defer func() {
		closeErr := runner.Close()
		if closeErr == nil {
			return
		}
		closeErr = fmt.Errorf("some movers or holders could not be removed: %w", closeErr)
		r.report.Warnings = append(r.report.Warnings, closeErr.Error())
		if err != nil {
			err = errors.Join(err, closeErr) // no report will be shown
		}
	}()
	for _, batch := range objects.inOrder(volumes, pods) {
		outcomes, err := runner.Backup(ctx, batch, pods)
		if err != nil {
			return err
		}
		for _, outcome := range outcomes {
			r.report.Volumes = append(r.report.Volumes, volumeResult(outcome))
		}
	}
	return nil
}

// withoutData gives the result for a claim that no mover will visit.
func (r *run) withoutData(claim *corev1.PersistentVolumeClaim) (v1alpha1.VolumeResult, bool) {
	result := v1alpha1.VolumeResult{Namespace: claim.Namespace, Claim: claim.Name, Outcome: v1alpha1.OutcomeSkipped}
	switch {
	case r.backup.Spec.SkipVolumeData:
		result.Reason, result.Message = v1alpha1.ReasonNotRequested, "--skip-volume-data was given"
	case claim.Annotations[transform.UnfilledAnnotation] != "":
		result.Outcome, result.Reason = v1alpha1.OutcomeFailed, v1alpha1.ReasonIncomplete
		result.Message = "a restore has not finished filling the claim: resume it, or remove the annotation " + transform.UnfilledAnnotation
	case claim.Status.Phase == corev1.ClaimLost:
		result.Outcome, result.Reason = v1alpha1.OutcomeFailed, v1alpha1.ReasonUnavailable
		result.Message = "the claim has lost its volume " + claim.Spec.VolumeName
	case claim.Spec.VolumeName == "":
		result.Reason, result.Message = v1alpha1.ReasonNotBound, "the claim has no volume yet, and so no data"
	}
	return result, result.Reason != ""
}

func volumeResult(outcome mover.Outcome) v1alpha1.VolumeResult {
	result := v1alpha1.VolumeResult{
		Namespace: outcome.Namespace, Claim: outcome.Claim,
		Outcome: v1alpha1.OutcomeCaptured, Method: v1alpha1.VolumeMethodLiveCopy,
	}
	if outcome.Err != nil {
		result.Outcome, result.Reason, result.Message = v1alpha1.OutcomeFailed, v1alpha1.ReasonVolumeFailed, outcome.Err.Error()
		return result
	}
	outcome.Result.Fill(&result)
	return result
}

// inOrder returns batches to copy one after another: first each volume that the ordered
// resources name, by its claim, its PersistentVolume or a pod, and then all the others.
func (s *scope) inOrder(volumes []mover.Volume, pods *podindex.Index) [][]mover.Volume {
	type ranked struct {
		rank   int
		volume mover.Volume
	}
	var first []ranked
	var rest []mover.Volume
	for _, volume := range volumes {
		if rank, ok := s.rank(volume.Claim, pods); ok {
			first = append(first, ranked{rank, volume})
		} else {
			rest = append(rest, volume)
		}
	}
	slices.SortStableFunc(first, func(a, b ranked) int { return cmp.Compare(a.rank, b.rank) })
	var batches [][]mover.Volume
	for _, one := range first {
		batches = append(batches, []mover.Volume{one.volume})
	}
	if len(rest) > 0 {
		batches = append(batches, rest)
	}
	return batches
}

func (s *scope) rank(claim *corev1.PersistentVolumeClaim, pods *podindex.Index) (int, bool) {
	claims, _ := s.catalog.Find(kube.Claims)
	if rank, ok := s.order.Rank(claims, claim.Namespace, claim.Name); ok {
		return rank, true
	}
	volumes, _ := s.catalog.Find(kube.PersistentVolumes)
	if rank, ok := s.order.Rank(volumes, "", claim.Spec.VolumeName); ok {
		return rank, true
	}
	resource, _ := s.catalog.Find(kube.Pods)
	for _, pod := range pods.ByClaim(claim.Namespace, claim.Name) {
		if rank, ok := s.order.Rank(resource, pod.Namespace, pod.Name); ok {
			return rank, true
		}
	}
	return 0, false
}

// podIndex returns the pods that use claims, listing them now if the filters left them out.
func (c *objectCapture) podIndex(ctx context.Context) (*podindex.Index, error) {
	if c.pods != nil {
		return c.pods, nil
	}
	resource, _ := c.catalog.Find(kube.Pods)
	sink := newPodSink(c.scope)
	err := c.list(ctx, resource, corev1.SchemeGroupVersion.Version, sink)
	if apierrors.IsForbidden(err) {
		return nil, fmt.Errorf("missing RBAC: volumes are reached through their pods, but %w", err)
	}
	if err != nil {
		return nil, fmt.Errorf("list the pods that use the volumes: %w", err)
	}
	return sink.index, nil
}

// podSink indexes the pods that use claims, whether or not they are selected.
type podSink struct {
	scope *scope
	index *podindex.Index
}

func newPodSink(s *scope) *podSink { return &podSink{scope: s, index: podindex.New()} }

// Restart implements kube.PageSink.
func (s *podSink) Restart() { s.index = podindex.New() }

// Page implements kube.PageSink.
func (s *podSink) Page(objects []kube.Object) error {
	for _, obj := range objects {
		if !s.scope.inScope[obj.Namespace] || len(pick.ClaimsUsed(kube.Pods, obj).Names) == 0 || obj.Label(mover.TemporaryLabel) == "true" {
			continue
		}
		pod, err := kube.Decode[corev1.Pod](obj)
		if err != nil {
			return fmt.Errorf("read pod %s/%s: %w", obj.Namespace, obj.Name, err)
		}
		pod.ManagedFields = nil
		s.index.Add(pod)
	}
	return nil
}
