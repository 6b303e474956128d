package backup

import (
	"context"
	"fmt"
	"path/filepath"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/data/filetree"
	"cofferdam.dev/cofferdam/internal/engine/run"
	"cofferdam.dev/cofferdam/internal/progress"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// Files backs up a local directory or block device, as a backup with one volume and no objects.
func Files(ctx context.Context, env run.Env, backup *v1alpha1.Backup, dir string) (*v1alpha1.Report, error) {
	dir, err := filepath.Abs(dir)
	if err == nil {
		dir, err = filepath.EvalSymlinks(dir)
	}
	if err != nil {
		return nil, badinput.Mark(err)
	}
	return perform(ctx, env, backup, nil, func(r *execution, ctx context.Context) error {
		backup.Status.Directory = dir
		if here, err := repository.ParseLocation(dir); err == nil && here.Holds(env.Repo.Config().Location) {
			r.report.Warnings = append(r.report.Warnings, "the repository lies in this directory, so each backup stores it again: move it elsewhere")
		}
		r.readSeries(ctx)
		task := env.Reporter().Start("files", progress.Bytes)
		result, err := filetree.Backup(ctx, env.Repo, dir, filetree.BackupOptions{
			Source:   repository.Source{Kind: repository.SourceFiles, Cluster: env.ClusterName, Name: dir},
			Run:      r.id(),
			Exclude:  backup.Spec.ExcludedPaths,
			Earlier:  r.series.earlier(v1alpha1.VolumeResult{}),
			Progress: task.Update,
		})
		task.Finish(err)
		if err != nil {
			return fmt.Errorf("back up %s: %w", dir, err)
		}
		volume := v1alpha1.VolumeResult{Outcome: v1alpha1.OutcomeCaptured, Method: v1alpha1.VolumeMethodLiveCopy, Rule: "files backup"}
		result.Fill(&volume)
		volume.Consistency, volume.Database = result.Stability.Consistency, result.Stability.Database
		if volume.Message == "" && result.Stability.Cause != "" {
			volume.Message = result.Stability.Cause + "; stop what writes there, or back up a snapshot or a dump"
		}
		failIfTorn(&volume)
		r.report.Volumes = append(r.report.Volumes, volume)
		return nil
	})
}
