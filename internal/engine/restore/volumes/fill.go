package volumes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/filetree"
	"cofferdam.dev/cofferdam/internal/data/mover"
	"cofferdam.dev/cofferdam/internal/data/mover/agent"
	"cofferdam.dev/cofferdam/internal/engine/restore/attempt"
	"cofferdam.dev/cofferdam/internal/engine/restore/objects"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/objects/selection"
	"cofferdam.dev/cofferdam/internal/objects/transform"
	"cofferdam.dev/cofferdam/internal/option"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// List is some of a restore's volumes.
type List []*Volume

// Where returns the volumes that match.
func (l List) Where(match func(*Volume) bool) List {
	return slices.DeleteFunc(slices.Clone(l), func(v *Volume) bool { return !match(v) })
}

// ToFill returns the volumes that still need a mover.
func (l List) ToFill() List {
	return l.Where(func(v *Volume) bool { return v.Fill })
}

// toHold returns the volumes that a holder must mount.
func (l List) toHold() List {
	return l.Where(func(v *Volume) bool { return v.Fill || v.Clone && v.awaitsPod })
}

// ForMover describes how a volume gets its data.
func (v *Volume) ForMover() mover.Volume {
	return mover.Volume{
		Claim: cmp.Or(v.Live, v.wanted), Snapshot: repository.SnapshotID(v.Saved.Snapshot), Repo: v.Repo, Bind: v.Clone,
		Paths: v.paths, Omitted: v.omitted(),
	}
}

// OpenRepos finds the repository of each volume's data.
func (r *Restorer) OpenRepos(ctx context.Context) (err error) {
	for _, v := range slices.Concat(r.All, r.EmptyDirs).ToFill() {
		if v.Repo, err = r.Env.RepoOfVolumes(ctx, v.Saved.Namespace); err == nil {
			err = v.findPaths(ctx)
		}
		if err != nil {
			return fmt.Errorf("open the data of volume %s: %w", v.Saved, err)
		}
	}
	return nil
}

// StartMovers proves that a mover can start and reach the repository, if any will be needed.
func (r *Restorer) StartMovers(ctx context.Context) (err error) {
	if err := r.OpenRepos(ctx); err != nil {
		return err
	}
	if len(r.All.toHold())+len(r.EmptyDirs) == 0 {
		r.removeEarlierMovers(ctx)
		return nil
	}
	if r.DryRun {
		_, err := r.MoverEnv(ctx).Rehearse(r.ID(), r.Restore.Spec.DataPath).Mover(ctx, mover.Trial{Operation: agent.Restore})
		return err
	}
	if err := r.ensureMovers(ctx); err != nil {
		return err
	}
	if err := r.WaitFor(ctx, "trying a mover", r.Movers.ProbeAny); err != nil || r.Restore.Spec.InPlace == nil {
		return err
	}
	var namespaces []string
	for _, v := range r.All.ToFill() {
		namespaces = append(namespaces, v.Result.Namespace)
	}
	return r.Movers.Reserve(ctx, slices.Compact(slices.Sorted(slices.Values(namespaces))))
}

func (r *Restorer) ensureMovers(ctx context.Context) (err error) {
	if r.Movers == nil {
		r.Movers, err = r.MoverEnv(ctx).StartMovers(ctx, r.Lease, r.Restore.Spec.DataPath, r.Journal.Logger)
	}
	return err
}

// removeEarlierMovers tidies up after an attempt that was killed when it had filled every claim.
func (r *Restorer) removeEarlierMovers(ctx context.Context) {
	if r.DryRun || !r.Resumed || len(r.All) == 0 {
		return
	}
	if err := mover.Abandon(ctx, r.Env.Platform().Typed, r.Env.Namespace, r.ID()); err != nil {
		r.Journal.Warn("the pods of the interrupted attempt were left to expire", "error", err)
	}
}

// CloseMovers removes the movers and holders. Later work starts new ones.
func (r *Restorer) CloseMovers() {
	if r.Movers == nil {
		return
	}
	if err := r.Movers.Close(); err != nil {
		r.MoverMayBeWriting = true
		r.Warnings = append(r.Warnings, "some movers or holders could not be removed: "+err.Error())
	}
	r.Movers = nil
}

// fillVolumes puts the data into the claims.
func (r *Restorer) fillVolumes(ctx context.Context, volumes List) error {
	for _, v := range volumes.Where(func(v *Volume) bool { return v.Fill || v.Clone }) {
		if err := r.checkClaim(ctx, v); err != nil {
			return err
		}
	}
	// The clones that need no pod go first, since they decide where their pod's other claims go.
	if err := r.awaitClones(ctx, volumes.Where(func(v *Volume) bool { return !v.awaitsPod })); err != nil {
		return err
	}
	if err := r.awaitDemanded(ctx, volumes); err != nil {
		return err
	}
	groups, err := r.holderGroups(ctx, volumes)
	if err != nil {
		return err
	}
	if r.Checks != nil {
		r.Checks.BeforeFilling(ctx, groups)
	}
	if err := r.Move(ctx, volumes, groups); err != nil {
		return err
	}
	if err := r.awaitClones(ctx, volumes.Where(func(v *Volume) bool { return v.awaitsPod })); err != nil {
		return err
	}
	if r.Checks != nil {
		if err := r.Checks.AfterFilling(ctx, volumes); err != nil {
			return err
		}
	}
	r.CleanUp(ctx)
	return nil
}

// checkClaim fails a volume whose claim is not there to be filled.
func (r *Restorer) checkClaim(ctx context.Context, v *Volume) error {
	switch claim := v.Item; {
	case claim.Refusal != nil && claim.Live.Load() == nil:
		v.Fail("its claim was refused: %v", claim.Refusal)
		claim.GiveUp() // created later, it would be empty
		return nil
	case claim.Result.Outcome == v1alpha1.OutcomeFailed:
		v.Fail("its claim failed: %s", claim.Result.Message)
		return nil
	case r.DryRun:
		return nil
	}
	live, err := r.Cluster.Get(ctx, v.Item.Path())
	if err == nil {
		v.Live, err = kube.Decode[corev1.PersistentVolumeClaim](live)
	}
	switch {
	case kube.Fatal(ctx, err):
		return err
	case err != nil:
		v.Fail("its claim cannot be read: %v", err)
	case !Unfilled(v.Live):
		r.chooseData(v) // somebody else created it in the meantime
	}
	return nil
}

// Move runs the movers, and gives each volume that they fill its outcome.
func (r *Restorer) Move(ctx context.Context, volumes List, groups []mover.Group) error {
	if r.DryRun {
		for _, v := range r.RehearseHolders(ctx, groups) {
			if v.Fill {
				v.Set(v1alpha1.OutcomeFilled, "", "")
				v.Result.Files, v.Result.Bytes = v.Saved.Files, v.Saved.Bytes
				v.noteGaps()
			}
		}
		return nil
	}
	return r.RunMovers(ctx, volumes.toHold(), groups, func(v *Volume, outcome mover.Outcome) {
		v.Result.Changes = outcome.Result.Changes // also of a restore that failed on the way
		switch {
		case errors.Is(outcome.Err, filetree.ErrNotEmpty) && r.Drill:
			v.Fail("%v. Its class may have given it the storage of another claim, which was left alone: choose another with %s", outcome.Err, option.StorageClassMappings)
		case errors.Is(outcome.Err, filetree.ErrNotEmpty) && v.untouched:
			v.keepOldData()
		case errors.Is(outcome.Err, filetree.ErrNotEmpty):
			v.Fail("%v. Nothing was overwritten: %s replaces the data, and %s keeps it", outcome.Err, option.InPlace, option.SkipVolumeData)
		case errors.Is(outcome.Err, filetree.ErrImposed):
			v.Fail("%v", outcome.Err)
		case outcome.Err != nil:
			v.Fail("%s", r.explainFailure(outcome))
			v.noteMountFailure(outcome)
			v.BrokenOff = outcome.Begun
		case v.Fill:
			v.Set(v1alpha1.OutcomeFilled, "", "")
			outcome.Result.Fill(&v.Result)
			v.Result.Snapshot = v.Saved.Snapshot
			if v.Result.Outcome == v1alpha1.OutcomeFilled {
				r.finishVolume(ctx, v)
			}
		}
	})
}

func (r *Restorer) explainFailure(outcome mover.Outcome) string {
	cause := outcome.Err.Error()
	if errors.Is(outcome.Err, context.Canceled) {
		cause = "it was interrupted"
	}
	if outcome.Begun && r.Restore.Spec.InPlace != nil && !r.Restore.Spec.InPlace.ReplaceLost {
		cause += "; the claim may hold a mix of its own data and the backup's until a restore completes"
	}
	return cause
}

// RunMovers runs the movers of some groups, and calls done with the outcome of each volume.
func (r *Restorer) RunMovers(ctx context.Context, volumes []*Volume, groups []mover.Group, done func(*Volume, mover.Outcome)) error {
	if len(volumes) == 0 {
		return nil
	}
	if err := r.ensureMovers(ctx); err != nil {
		return err
	}
	byName := volumesByName(volumes)
	r.setTolerances(groups, byName)
	err := r.Movers.Restore(ctx, groups, func(outcome mover.Outcome) {
		r.MoverMayBeWriting = r.MoverMayBeWriting || errors.Is(outcome.Err, mover.ErrNotEnded)
		done(byName[selection.Key{Namespace: outcome.Namespace, Name: outcome.Claim}], outcome)
	})
	r.MoverMayBeWriting = r.MoverMayBeWriting || errors.Is(err, mover.ErrNotEnded)
	return err
}

func volumesByName(volumes []*Volume) map[selection.Key]*Volume {
	byName := map[selection.Key]*Volume{}
	for _, v := range volumes {
		byName[selection.Key{Namespace: v.Result.Namespace, Name: v.Result.Claim}] = v
	}
	return byName
}

// finishVolume hands over a claim that has got its data.
func (r *Restorer) finishVolume(ctx context.Context, v *Volume) {
	if !r.Drill { // a drill's disk must not be retained
		r.keepVolumeSettings(ctx, v)
	}
	if inPlace := r.Restore.Spec.InPlace; inPlace == nil || len(inPlace.Paths) == 0 {
		r.markFilled(ctx, v)
	}
	v.noteGaps()
}

// noteGaps fails a volume that holds all that the backup has, if that was not everything.
func (v *Volume) noteGaps() {
	const torn = "its files are Torn: they were changing, and are not from one instant"
	switch v.Result.Consistency = v.Saved.Consistency; {
	case v.Saved.Reason == v1alpha1.ReasonTorn && v.Saved.Outcome == v1alpha1.OutcomeFailed:
		v.Set(v1alpha1.OutcomeFailed, v1alpha1.ReasonTorn, "it was filled, but "+torn+". Check the data; restoring again starts its workloads on it")
	case v.Saved.Reason == v1alpha1.ReasonTorn: // the user has chosen some of them
		v.Result.Warnings = append(v.Result.Warnings, torn)
	case v.Saved.Outcome == v1alpha1.OutcomeFailed:
		v.Set(v1alpha1.OutcomeFailed, v1alpha1.ReasonIncomplete,
			fmt.Sprintf("it was filled, but the backup lacks some of its files (%s); restoring again starts its workloads on it", v.Saved.Message))
	}
}

func (r *Restorer) markFilled(ctx context.Context, v *Volume) {
	if r.DryRun || !Unfilled(v.Live) && v.Live.Annotations[transform.AwaitsDumpAnnotation] == "" {
		return
	}
	marks := kube.Fields{transform.UnfilledAnnotation: nil, transform.AwaitsDumpAnnotation: nil}
	if v.AwaitsDump = v.FromDump && v.Result.Outcome == v1alpha1.OutcomeFilled; v.AwaitsDump {
		marks[transform.AwaitsDumpAnnotation] = r.BackupName()
	}
	patch := kube.MergePatch(marks, "metadata", "annotations")
	if _, err := r.Cluster.Patch(ctx, v.Item.Path(), types.MergePatchType, patch, kube.WriteOptions{Manager: attempt.PlainManager}); err != nil {
		v.Fail("its claim could not be marked as filled: %v", err)
	}
}

// holdBack keeps whatever would start a pod on a failed volume out of the cluster.
func (r *Restorer) holdBack(v *Volume) {
	seen := map[*objects.Item]bool{}
	var hold func(items []*objects.Item)
	hold = func(items []*objects.Item) {
		for _, it := range items {
			if seen[it] {
				continue
			}
			seen[it] = true
			if it.Pending() && it.Stage > objects.StageClaims {
				it.Fail(v1alpha1.ReasonVolumeFailed, "it was not created, since volume %s failed", v.Result)
			}
			hold(it.Owners)
		}
	}
	hold(r.objects.Contents.Users[v.Item])
	hold(v.Item.Owners)
}
