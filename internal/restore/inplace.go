package restore

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/engine"
	"cofferdam.dev/cofferdam/internal/filetree"
	"cofferdam.dev/cofferdam/internal/mover"
	"cofferdam.dev/cofferdam/internal/quiesce"
	"cofferdam.dev/cofferdam/internal/repository"
	"cofferdam.dev/cofferdam/internal/usage"
)

// restoreInPlace overwrites the data of existing claims, one namespace at a time, with their workloads stopped.
func (r *run) restoreInPlace(ctx context.Context) error {
	if err := r.readClaims(ctx); err != nil {
		return err
	}
	if replacesLost(r.restore.Spec) {
		return r.replaceLost(ctx)
	}
	if err := r.chooseInPlace(ctx); err != nil {
		return err
	}
	volumes := map[string][]*volume{}
	for _, v := range r.toFill() {
		volumes[v.result.Namespace] = append(volumes[v.result.Namespace], v)
	}
	workloads := map[string]*quiesce.Workloads{}
	for namespace := range volumes {
		var claims []string
		for _, v := range volumes[namespace] {
			claims = append(claims, v.result.Claim)
		}
		var err error
		if workloads[namespace], err = quiesce.Plan(ctx, r.cluster.Typed, namespace, claims); err != nil {
			return err
		}
	}
	if err := r.startMovers(ctx); err != nil {
		return err
	}
	r.begin(ctx)
	for _, namespace := range slices.Sorted(maps.Keys(volumes)) {
		if err := r.overwrite(ctx, volumes[namespace], workloads[namespace]); err != nil {
			return err
		}
	}
	return nil
}

// narrowVolumes keeps the volumes that were asked for.
func (r *run) narrowVolumes(ctx context.Context) error {
	spec := r.restore.Spec.InPlace
	for _, name := range spec.Volumes {
		if _, err := r.backup.Volume(ctx, name); err != nil {
			return err
		}
		if !slices.ContainsFunc(r.volumes, func(v *volume) bool { return v.saved.String() == name }) {
			return usage.Errorf("--volume %s is left out by the filters", name)
		}
	}
	if len(spec.Volumes) > 0 {
		r.volumes = slices.DeleteFunc(r.volumes, func(v *volume) bool { return !slices.Contains(spec.Volumes, v.saved.String()) })
	}
	return nil
}

// chooseInPlace narrows the volumes to those asked for, and checks that each can be restored.
func (r *run) chooseInPlace(ctx context.Context) error {
	spec := r.restore.Spec.InPlace
	if err := r.narrowVolumes(ctx); err != nil {
		return err
	}
	for _, v := range r.volumes {
		switch {
		case v.saved.Snapshot == "" && v.saved.Outcome == v1alpha1.OutcomeFailed:
			v.fail("the backup failed to capture its data (%s)", v.saved.Message)
		case v.saved.Snapshot == "":
			v.set(v1alpha1.OutcomeSkipped, v1alpha1.ReasonNoData, fmt.Sprintf("the backup has no data for it (%s)", v.saved.Message))
		case v.live == nil:
			return usage.Errorf("--in-place needs claim %s, which the cluster lacks: restore it without --in-place, or choose others with --volume", v.result)
		case v.saved.Outcome == v1alpha1.OutcomeFailed && len(spec.Paths) == 0:
			return usage.Errorf("the backup lacks some files of %s (%s), and restoring all of it in place would delete them: choose files with --path", v.saved, v.saved.Message)
		default:
			v.fill, v.saved.Outcome = true, v1alpha1.OutcomeCaptured
		}
	}
	if len(r.toFill()) == 0 {
		return usage.Errorf("backup %q has no volume data that the filters select", r.restore.Spec.BackupName)
	}
	return r.checkPaths(ctx, spec.Paths)
}

// checkPaths finds a mistyped path before any workload is stopped for it.
func (r *run) checkPaths(ctx context.Context, paths []string) error {
	volumes := r.toFill()
	if len(paths) > 0 && len(volumes) > 1 {
		return usage.Errorf("--path needs one volume, and %d are selected: choose one with --volume", len(volumes))
	}
	found := errors.New("found")
	for _, path := range paths {
		v := volumes[0]
		if v.saved.Block {
			return usage.Errorf("--path does not apply to the block volume %s", v.saved)
		}
		err := filetree.List(ctx, r.env.Repo, repository.SnapshotID(v.saved.Snapshot), []string{path}, func(filetree.File) error { return found })
		if errors.Is(err, filetree.ErrNoSuchPath) {
			return usage.Errorf("volume %s: %w", v.saved, err)
		}
		if err != nil && !errors.Is(err, found) {
			return err
		}
	}
	return nil
}

func (r *run) overwrite(ctx context.Context, volumes []*volume, workloads *quiesce.Workloads) (err error) {
	var groups []mover.Group
	for _, v := range volumes {
		groups = append(groups, mover.Group{Pod: workloads.Pod(v.result.Claim), Volumes: []mover.Volume{{
			Claim: v.live, Snapshot: repository.SnapshotID(v.saved.Snapshot), Paths: r.restore.Spec.InPlace.Paths, Overwrite: true,
		}}})
	}
	stopped := strings.Join(workloads.Names(), ", ")
	defer func() {
		for _, v := range volumes {
			if v.result.Outcome == v1alpha1.OutcomeFilled && stopped != "" {
				v.result.Message = "stopped meanwhile: " + stopped
			}
		}
	}()
	if r.dryRun {
		return r.move(ctx, groups)
	}
	defer func() {
		if r.moverAtLarge {
			err = errors.Join(err, fmt.Errorf("a mover may still be writing, so %s stay stopped: run this restore again", stopped))
			return
		}
		ctx, cancel := engine.CleanupContext(ctx)
		defer cancel()
		switch startErr := r.waitFor(ctx, "starting workloads", workloads.Start); {
		case errors.Is(startErr, quiesce.ErrRestarted):
			for _, v := range volumes {
				v.fail("it may have been written to while it was restored: %v", startErr)
			}
		case startErr != nil:
			err = errors.Join(err, fmt.Errorf("start %s again (running this restore again retries it): %w", stopped, startErr))
		}
	}()
	r.journal.Info("stopping workloads", "workloads", stopped)
	if err := r.waitFor(ctx, "stopping workloads", workloads.Stop); err != nil {
		return fmt.Errorf("stop %s: %w", stopped, err)
	}
	return r.move(ctx, groups)
}
