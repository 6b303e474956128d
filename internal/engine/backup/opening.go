package backup

import (
	"context"
	"sync"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/engine/run"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// opener returns the same repository, or the same error, each time.
type opener func() (*repository.Repository, error)

// RunWhileOpening is Run for an env that lacks its repository. Deriving the key takes as long as listing thousands
// of objects, so the two overlap. If open fails, its error is returned as it is.
func RunWhileOpening(ctx context.Context, env run.Env, backup *v1alpha1.Backup, open func() (*repository.Repository, error)) (*v1alpha1.Report, error) {
	return runWith(ctx, env, backup, sync.OnceValues(open))
}

// attach opens the repository in the background, checks that the name is free, and gives the archive its
// repository. It tells fail of an error at once. The function that it returns waits for it all, and then sets r.env.Repo.
func (r *execution) attach(ctx context.Context, open opener, fail func(error)) (await func() error) {
	repo, name, done := r.env.Repo, r.backup.Name, make(chan error, 1)
	go func() {
		var err error
		if repo == nil {
			repo, err = open()
		}
		if err == nil {
			err = checkCanRecord(ctx, repo, name)
		}
		if err == nil {
			err = r.archive.Attach(ctx, repo)
		}
		if done <- err; err != nil {
			fail(err)
		}
	}()
	return sync.OnceValue(func() error {
		err := <-done
		r.env.Repo = repo
		return err
	})
}
