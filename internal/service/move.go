package service

import (
	"context"
	"fmt"

	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// Move asks for a repository's backups in another place, under a new master key.
type Move struct {
	// Target takes the key and the certificates that it lacks from the source.
	Target repository.Config
	// RotateKey and NoLock are as in repository.MoveOptions.
	RotateKey, NoLock bool
	// PodEndpoint is the new store's address as pods reach it, where that differs. Only a location keeps it.
	PodEndpoint string
}

// WarnOfSameKey is for a rotation. The same key is no mistake after it was changed, when only the master key is at risk.
func (m Move) WarnOfSameKey(observer Observer, current string) {
	if m.RotateKey && m.Target.Password == current {
		Warn(observer, "the new key is the one that the repository has now, so whoever knows that can open the new repository too")
	}
}

// Run does the move in this process.
func (m Move) Run(ctx context.Context, repo *repository.Repository, observer Observer) (repository.MoveResult, error) {
	m.WarnOfSameKey(observer, repo.Config().Password)
	target := completeTarget(m.Target, repo.Config())
	if m.PodEndpoint != "" {
		target.OtherEndpoints = []string{m.PodEndpoint}
	}
	task := &lazyTask{reporter: observer, name: "Moving"}
	result, err := repo.Maintenance().MoveTo(ctx, target, repository.MoveOptions{
		RotateKey: m.RotateKey, NoLock: m.NoLock, Patience: repository.MovePatience, Progress: task.update,
		Waiting: func() {
			observer.Noticef("The backups are copied. Waiting up to an hour for runs that are under way; one that was killed counts for 5 minutes.")
		},
	})
	if task.finish(err); err == nil || badinput.Is(err) {
		return result, err
	}
	return result, ResumableError{Err: MarkOpenError(fmt.Errorf("move to %s: %w", target.Location, err))}
}
