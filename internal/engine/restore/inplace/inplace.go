// Package inplace overwrites the data of existing claims, with their workloads stopped meanwhile.
package inplace

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/data/filetree"
	"cofferdam.dev/cofferdam/internal/data/mover"
	"cofferdam.dev/cofferdam/internal/data/mover/mark"
	"cofferdam.dev/cofferdam/internal/data/quiesce"
	"cofferdam.dev/cofferdam/internal/engine/restore/attempt"
	"cofferdam.dev/cofferdam/internal/engine/restore/volumes"
	"cofferdam.dev/cofferdam/internal/engine/run"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/option"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// Restorer overwrites the data of existing claims.
type Restorer struct {
	*attempt.Attempt
	volumes *volumes.Restorer
}

// New takes volumes whose claims have been read.
func New(v *volumes.Restorer) *Restorer {
	return &Restorer{v.Attempt, v}
}

// Apply overwrites the data of existing claims, one namespace at a time, with their workloads stopped.
func (r *Restorer) Apply(ctx context.Context) error {
	if err := r.chooseInPlace(ctx); err != nil {
		return err
	}
	if len(r.Restore.Spec.InPlace.Volumes) == 0 {
		if err := r.volumes.SettleClaimlessVolumes(ctx); err != nil {
			return err
		}
	}
	chosen := map[string][]*volumes.Volume{}
	for _, v := range r.volumes.All.ToFill() {
		chosen[v.Result.Namespace] = append(chosen[v.Result.Namespace], v)
	}
	workloads := map[string]*quiesce.Workloads{}
	for namespace := range chosen {
		var claims []string
		for _, v := range chosen[namespace] {
			claims = append(claims, v.Result.Claim)
		}
		var err error
		if workloads[namespace], err = r.PlanWorkloads(ctx, namespace, claims); err != nil {
			return err
		}
	}
	if err := r.volumes.StartMovers(ctx); err != nil {
		return err
	}
	// No workload is stopped for a holder that would be refused.
	r.volumes.RehearseHolders(ctx, r.overwriteGroups(r.volumes.All.ToFill(), workloads))
	r.Begin(ctx)
	for _, namespace := range slices.Sorted(maps.Keys(chosen)) {
		if err := r.overwrite(ctx, chosen[namespace], workloads); err != nil {
			return err
		}
	}
	return nil
}

// NarrowVolumes keeps the volumes that were asked for.
func (r *Restorer) NarrowVolumes(ctx context.Context) error {
	spec := r.Restore.Spec.InPlace
	for _, name := range spec.Volumes {
		if saved := r.Saved[name]; saved.Kept != nil || saved.Pod != "" {
			return r.needsCopy(saved)
		}
		if _, err := r.Backup.Volume(ctx, name); err != nil {
			return err
		}
		if !slices.ContainsFunc(r.volumes.All, func(v *volumes.Volume) bool { return v.Saved.String() == name }) {
			return badinput.Errorf("%s %s is left out by the filters", option.Volume, name)
		}
	}
	if len(spec.Volumes) > 0 {
		r.volumes.All = slices.DeleteFunc(r.volumes.All, func(v *volumes.Volume) bool { return !slices.Contains(spec.Volumes, v.Saved.String()) })
	}
	return nil
}

// needsCopy refuses to overwrite a claim with what only a new one, or none, can be given.
func (r *Restorer) needsCopy(saved v1alpha1.VolumeResult) error {
	if saved.Pod != "" {
		return badinput.Errorf("volume %s has no claim to restore into%s", saved, r.ExtractHint(saved))
	}
	return badinput.Errorf("%s and %s need a copy in the repository, and backup %q has only a kept snapshot of %s: "+
		"restore it as a new claim, or use a backup that was made without %s=false", option.InPlace, option.ReplaceLost, r.BackupName(), saved, option.SnapshotMoveData)
}

// chooseInPlace narrows the volumes to those asked for, and checks that each can be restored.
func (r *Restorer) chooseInPlace(ctx context.Context) error {
	spec := r.Restore.Spec.InPlace
	if err := r.NarrowVolumes(ctx); err != nil {
		return err
	}
	for _, v := range r.volumes.All {
		switch {
		case v.IsKept():
			return r.needsCopy(v.Saved)
		case v.Saved.Snapshot == "" && v.Saved.Outcome == v1alpha1.OutcomeFailed:
			v.FailUncaptured("")
		case v.Saved.Snapshot == "":
			v.SkipUncaptured()
		case v.Live == nil:
			return badinput.Errorf("%s needs claim %s, which the cluster lacks: restore it without %s, or choose others with %s", option.InPlace, v.Result, option.InPlace, option.Volume)
		case v.Saved.Reason == v1alpha1.ReasonTorn && len(spec.Paths) == 0:
			return badinput.Errorf("the backup's copy of %s is Torn, and must not replace the claim's data unchecked: restore it as a new claim, or choose files with %s", v.Saved, option.Path)
		case v.Saved.Outcome == v1alpha1.OutcomeFailed && len(spec.Paths) == 0:
			return badinput.Errorf("the backup lacks some files of %s (%s), and restoring all of it in place would delete them: choose files with %s", v.Saved, v.Saved.Message, option.Path)
		default:
			v.Fill, v.Saved.Outcome = true, v1alpha1.OutcomeCaptured
		}
	}
	if len(r.volumes.All.ToFill()) == 0 {
		return badinput.Errorf("backup %q has no volume data that the filters select", r.BackupName())
	}
	return r.checkPaths(ctx, spec.Paths)
}

// checkPaths finds a mistyped path before any workload is stopped for it.
func (r *Restorer) checkPaths(ctx context.Context, paths []string) error {
	chosen := r.volumes.All.ToFill()
	if len(paths) > 0 && len(chosen) > 1 {
		return badinput.Errorf("%s needs one volume, and %d are selected: choose one with %s", option.Path, len(chosen), option.Volume)
	}
	if err := r.volumes.OpenRepos(ctx); err != nil {
		return err
	}
	for _, path := range paths {
		v := chosen[0]
		if v.Saved.Block {
			return badinput.Errorf("%s does not apply to the block volume %s", option.Path, v.Saved)
		}
		_, err := filetree.Measure(ctx, v.Repo, repository.SnapshotID(v.Saved.Snapshot), path)
		if errors.Is(err, filetree.ErrNoSuchPath) {
			return badinput.Errorf("volume %s: %w", v.Saved, err)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *Restorer) overwriteGroups(chosen []*volumes.Volume, workloads map[string]*quiesce.Workloads) (groups []mover.Group) {
	for _, v := range chosen {
		volume := v.ForMover()
		volume.Paths, volume.Overwrite = r.Restore.Spec.InPlace.Paths, true
		groups = append(groups, mover.Group{Pod: workloads[v.Result.Namespace].Pod(v.Result.Claim), Volumes: []mover.Volume{volume}})
	}
	return groups
}

// overwrite takes the volumes of one namespace.
func (r *Restorer) overwrite(ctx context.Context, chosen []*volumes.Volume, byNamespace map[string]*quiesce.Workloads) (err error) {
	if chosen = slices.DeleteFunc(chosen, func(v *volumes.Volume) bool { return !v.Fill }); len(chosen) == 0 {
		return nil
	}
	workloads := byNamespace[chosen[0].Result.Namespace]
	r.markOverwriting(ctx, chosen, new(r.Env.Home()))
	if err = r.StopWorkloads(ctx, workloads); err == nil {
		err = r.volumes.Move(ctx, r.volumes.All, r.overwriteGroups(chosen, byNamespace))
	}
	if err == nil && r.DryRun {
		err = r.previewChanges(ctx, chosen)
	}
	err = errors.Join(err, r.StartWorkloads(ctx, workloads, chosen, err != nil))
	if !r.volumes.MoverMayBeWriting {
		r.markOverwriting(ctx, slices.DeleteFunc(slices.Clone(chosen), r.staysHalfWritten), nil)
	}
	for _, v := range chosen {
		if what := describeStops(workloads); v.Result.Outcome == v1alpha1.OutcomeFilled && what != "" {
			v.Result.Message = what
		}
	}
	return err
}

func describeStops(workloads *quiesce.Workloads) string {
	var parts []string
	if stopped := workloads.Names(); len(stopped) > 0 {
		parts = append(parts, "stopped meanwhile: "+strings.Join(stopped, ", "))
	}
	if paused := workloads.Paused(); len(paused) > 0 {
		parts = append(parts, "paused meanwhile: "+strings.Join(paused, ", "))
	}
	return strings.Join(parts, "; ")
}

// staysHalfWritten reports whether this restore broke off in a claim, or did not mend what an earlier one left.
func (r *Restorer) staysHalfWritten(v *volumes.Volume) bool {
	mended := v.Result.Outcome == v1alpha1.OutcomeFilled && (len(r.Restore.Spec.InPlace.Paths) == 0 || r.Resumed)
	return v.BrokenOff || v.Live.Labels[mark.Overwriting] != "" && !mended
}

// markOverwriting sets the label by which backups know of half-written claims, or with nil removes it. Failing to is no reason not to restore.
func (r *Restorer) markOverwriting(ctx context.Context, chosen []*volumes.Volume, value *string) {
	if r.DryRun {
		return
	}
	ctx, cancel := run.CleanupContext(ctx)
	defer cancel()
	patch := kube.MergePatch(value, "metadata", "labels", mark.Overwriting)
	for _, v := range chosen {
		if _, err := r.Cluster.Patch(ctx, v.Item.Path(), types.MergePatchType, patch, kube.WriteOptions{Manager: attempt.PlainManager}); err != nil {
			v.Result.Warnings = append(v.Result.Warnings, fmt.Sprintf("its label %s, which backups go by, could not be changed: %v", mark.Overwriting, err))
		}
	}
}

// PlanWorkloads finds what uses some claims, and what manages that.
func (r *Restorer) PlanWorkloads(ctx context.Context, namespace string, claims []string) (*quiesce.Workloads, error) {
	workloads, err := quiesce.Plan(ctx, r.Cluster, r.Operators, namespace, claims)
	if err == nil {
		workloads.HeldBy(r.Lease.Ref())
		r.Warnings = append(r.Warnings, workloads.Warnings()...)
	}
	return workloads, err
}

// StopWorkloads stops the users of some claims, and waits until their pods are gone.
func (r *Restorer) StopWorkloads(ctx context.Context, workloads *quiesce.Workloads) error {
	if r.DryRun {
		return nil
	}
	names := strings.Join(workloads.Names(), ", ")
	r.Journal.Info("stopping workloads", "workloads", names, "paused", workloads.Paused())
	if err := r.WaitFor(ctx, "stopping workloads", workloads.Stop); err != nil {
		return fmt.Errorf("stop %s: %w", names, err)
	}
	return nil
}

// StartWorkloads starts what was stopped for some volumes, unless a mover may still be writing
// to them. last says that the run will need no more movers.
func (r *Restorer) StartWorkloads(ctx context.Context, workloads *quiesce.Workloads, chosen []*volumes.Volume, last bool) error {
	if r.DryRun {
		return nil
	}
	if last {
		r.volumes.CloseMovers() // those that an interrupted attempt left, too
	}
	names := strings.Join(workloads.Names(), ", ")
	if r.volumes.MoverMayBeWriting {
		return fmt.Errorf("a mover may still be writing, so %s stay stopped: run this restore again", names)
	}
	ctx, cancel := run.CleanupContext(ctx)
	defer cancel()
	err := r.WaitFor(ctx, "starting workloads", workloads.Start)
	r.Warnings = append(r.Warnings, workloads.StillPaused()...)
	switch {
	case errors.Is(err, quiesce.ErrRestarted):
		for _, v := range chosen {
			v.Fail("it may have been written to while it was restored, and %s fills it again: %v", option.InPlace, err)
		}
	case err != nil:
		return fmt.Errorf("start %s again (running this restore again retries it): %w", names, err)
	}
	return nil
}
