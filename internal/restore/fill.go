package restore

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/filetree"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/mover"
	"cofferdam.dev/cofferdam/internal/pick"
	"cofferdam.dev/cofferdam/internal/progress"
	"cofferdam.dev/cofferdam/internal/transform"
)

func (r *run) toFill() []*volume {
	return slices.DeleteFunc(slices.Clone(r.volumes), func(v *volume) bool { return !v.fill })
}

// startMovers proves that a mover can start and reach the repository, if any will be needed.
func (r *run) startMovers(ctx context.Context) (err error) {
	if r.dryRun || len(r.toFill()) == 0 {
		return nil
	}
	if r.movers, err = r.env.StartMovers(ctx, r.id(), r.restore.Spec.DataPath, r.journal.Logger); err != nil {
		return err
	}
	if err := r.waitFor(ctx, "trying a mover", r.movers.Probe); err != nil || r.restore.Spec.InPlace == nil {
		return err
	}
	var namespaces []string
	for _, v := range r.toFill() {
		namespaces = append(namespaces, v.result.Namespace)
	}
	return r.movers.Reserve(ctx, slices.Compact(slices.Sorted(slices.Values(namespaces))))
}

// waitFor shows a step that has nothing to count.
func (r *run) waitFor(ctx context.Context, name string, step func(context.Context) error) error {
	task := r.env.Reporter().Start(name, progress.Objects)
	err := step(ctx)
	task.Finish(err)
	return err
}

func (r *run) closeMovers() {
	if r.movers == nil {
		return
	}
	if err := r.movers.Close(); err != nil {
		r.warnings = append(r.warnings, "some movers or holders could not be removed: "+err.Error())
	}
	r.movers = nil
}

// fillVolumes puts the data into the claims, and holds back the workloads of those that lack it.
func (r *run) fillVolumes(ctx context.Context) error {
	for _, v := range r.toFill() {
		if err := r.checkClaim(ctx, v); err != nil {
			return err
		}
	}
	groups, err := r.holderGroups(ctx)
	if err != nil {
		return err
	}
	if err := r.move(ctx, groups); err != nil {
		return err
	}
	r.closeMovers()
	for _, v := range r.volumes {
		if v.result.Outcome == v1alpha1.OutcomeFailed {
			r.holdBack(v)
		} else if v.live != nil && v.result.Reason == v1alpha1.ReasonNotRequested {
			r.markFilled(ctx, v) // the user has accepted it as it is
		}
	}
	return nil
}

// checkClaim fails a volume whose claim is not there to be filled.
func (r *run) checkClaim(ctx context.Context, v *volume) error {
	switch claim := v.claim; {
	case claim.refusal != nil && claim.live.Load() == nil:
		v.fail("its claim was refused: %v", claim.refusal)
		claim.giveUp() // created later, it would be empty
		return nil
	case claim.result.Outcome == v1alpha1.OutcomeFailed:
		v.fail("its claim failed: %s", claim.result.Message)
		return nil
	case r.dryRun:
		return nil
	}
	live, err := r.cluster.Get(ctx, v.claim.path())
	if err == nil {
		v.live, err = kube.Decode[corev1.PersistentVolumeClaim](live)
	}
	switch {
	case kube.Fatal(ctx, err):
		return err
	case err != nil:
		v.fail("its claim cannot be read: %v", err)
	case v.live.Annotations[transform.UnfilledAnnotation] == "":
		r.chooseData(v) // somebody else created it in the meantime
	}
	return nil
}

// move runs the movers, and gives each volume its outcome.
func (r *run) move(ctx context.Context, groups []mover.Group) error {
	byName := map[pick.Key]*volume{}
	for _, v := range r.toFill() {
		byName[pick.Key{Namespace: v.result.Namespace, Name: v.result.Claim}] = v
		if r.dryRun {
			v.set(v1alpha1.OutcomeFilled, "", "")
			v.result.Files, v.result.Bytes = v.saved.Files, v.saved.Bytes
			v.noteGaps()
		}
	}
	if r.dryRun || len(groups) == 0 {
		return nil
	}
	err := r.movers.Restore(ctx, groups, func(outcome mover.Outcome) {
		r.moverAtLarge = r.moverAtLarge || errors.Is(outcome.Err, mover.ErrNotEnded)
		v := byName[pick.Key{Namespace: outcome.Namespace, Name: outcome.Claim}]
		switch {
		case errors.Is(outcome.Err, filetree.ErrNotEmpty):
			v.fail("%v. Nothing was overwritten: --in-place replaces the data, and --restore-volumes=false keeps it", outcome.Err)
		case outcome.Err != nil:
			v.fail("%v", outcome.Err)
		default:
			v.set(v1alpha1.OutcomeFilled, "", "")
			outcome.Result.Fill(&v.result)
			v.result.Snapshot = v.saved.Snapshot
			if v.result.Outcome == v1alpha1.OutcomeFilled {
				r.keepVolumeSettings(ctx, v)
				if inPlace := r.restore.Spec.InPlace; inPlace == nil || len(inPlace.Paths) == 0 {
					r.markFilled(ctx, v)
				}
				v.noteGaps()
			}
		}
	})
	r.moverAtLarge = r.moverAtLarge || errors.Is(err, mover.ErrNotEnded)
	return err
}

// noteGaps fails a volume that holds all that the backup has, if that was not everything.
func (v *volume) noteGaps() {
	if v.saved.Outcome == v1alpha1.OutcomeFailed {
		v.set(v1alpha1.OutcomeFailed, v1alpha1.ReasonIncomplete,
			fmt.Sprintf("it was filled, but the backup lacks some of its files (%s); restoring again starts its workloads on it", v.saved.Message))
	}
}

func (r *run) markFilled(ctx context.Context, v *volume) {
	if r.dryRun || v.live.Annotations[transform.UnfilledAnnotation] == "" {
		return
	}
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:null}}}`, transform.UnfilledAnnotation)
	if _, err := r.cluster.Patch(ctx, v.claim.path(), types.MergePatchType, patch, kube.WriteOptions{Manager: plainManager}); err != nil {
		v.fail("its claim could not be marked as filled: %v", err)
	}
}

// holdBack keeps whatever would start a pod on a failed volume out of the cluster.
func (r *run) holdBack(v *volume) {
	seen := map[*item]bool{}
	var hold func(items []*item)
	hold = func(items []*item) {
		for _, it := range items {
			if seen[it] {
				continue
			}
			seen[it] = true
			if it.pending() && it.stage > stageClaims {
				it.fail(v1alpha1.ReasonVolumeFailed, "it was not created, since volume %s failed", v.result)
			}
			hold(it.owners)
		}
	}
	hold(r.contents.users[v.claim])
	hold(v.claim.owners)
}
