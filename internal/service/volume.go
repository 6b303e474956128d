package service

import (
	"context"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/filetree"
	"cofferdam.dev/cofferdam/internal/progress"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// ListFiles visits the files of a volume at or below paths, or all of them.
func ListFiles(ctx context.Context, b Contents, v v1alpha1.VolumeResult, paths []string, observer Observer, visit func(filetree.File) error) error {
	return b.ReadVolume(ctx, v, nil, observer, func(source filetree.Source) error {
		return filetree.List(ctx, source, repository.SnapshotID(v.Snapshot), paths, visit)
	})
}

// Extraction is a copy of a volume's files to a directory of this machine.
type Extraction struct {
	filetree.RestoreOptions

	Target string
	// CheckTarget may refuse the target, given the repository that is to be read.
	CheckTarget func(repository.Location) error
}

// Run does it.
func (e Extraction) Run(ctx context.Context, b Contents, v v1alpha1.VolumeResult, observer Observer) (v1alpha1.VolumeResult, error) {
	result := v1alpha1.VolumeResult{Namespace: v.Namespace, Claim: v.Claim, Outcome: v1alpha1.OutcomeFilled}
	err := b.ReadVolume(ctx, v, new(Paths(e.Paths)), observer, func(source filetree.Source) error {
		if err := e.CheckTarget(source.Config().Location); err != nil {
			return err
		}
		task := observer.Start("files", progress.Bytes)
		e.Progress = task.Update
		restored, err := filetree.Restore(ctx, source, repository.SnapshotID(v.Snapshot), e.Target, e.RestoreOptions)
		if task.Finish(err); err != nil {
			return ResumableError{err}
		}
		restored.Fill(&result)
		return nil
	})
	return result, err
}
