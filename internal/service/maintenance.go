package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/engine/backup"
	"cofferdam.dev/cofferdam/internal/engine/run"
	"cofferdam.dev/cofferdam/internal/progress"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// Maintenance is the part of Repositories that every Service does alike, in this process.
type Maintenance struct {
	// Open is the Service's OpenRepository.
	Open func(context.Context, Access) (run.Env, error)
}

// DescribeRepository implements Repositories.
func (m Maintenance) DescribeRepository(ctx context.Context) (repository.Info, error) {
	env, err := m.Open(ctx, ReadOnly)
	if err != nil {
		return repository.Info{}, err
	}
	return env.Repo.Maintenance().Info(ctx)
}

// Verification says how to verify a repository.
type Verification struct {
	ReadDataPercent int
	// OnlyRead mends and notes nothing.
	OnlyRead bool
	// MendFrom, if set, is a copy or the original. It gets the key and the certificates that it lacks from the repository.
	MendFrom *repository.Config
}

// VerifyRepository implements Repositories.
func (m Maintenance) VerifyRepository(ctx context.Context, request Verification) (*repository.VerifyResult, error) {
	env, err := m.Open(ctx, writeUnless(request.OnlyRead))
	if err != nil {
		return nil, err
	}
	options := repository.VerifyOptions{ReadDataPercent: request.ReadDataPercent}
	if request.MendFrom != nil {
		// A mistake in it should not wait for hours of reading, or for the day that there is damage.
		other, err := env.Repo.Maintenance().OpenRelative(ctx, completeTarget(*request.MendFrom, env.Repo.Config()))
		if err != nil {
			return nil, MarkOpenError(fmt.Errorf("the copy to mend from: %w", err))
		}
		defer func() { _ = other.Close(ctx) }() // Nothing was written to it.
		options.MendFrom = func(context.Context) (*repository.Repository, error) { return other, nil }
	}
	return verify(ctx, env.Repo, options, env.Progress)
}

func verify(ctx context.Context, repo *repository.Repository, options repository.VerifyOptions, reporter progress.Reporter) (*repository.VerifyResult, error) {
	task := &lazyTask{reporter: reporter, name: "Reading data"}
	options.Progress = task.update
	result, err := repo.Maintenance().Verify(ctx, options)
	if task.finish(err); err != nil && len(result.Problems) == 0 {
		return nil, err
	}
	return &result, errors.Join(result.Err(), err)
}

// PruneRepository implements Repositories.
func (m Maintenance) PruneRepository(ctx context.Context, options repository.PruneOptions) (repository.PruneResult, error) {
	env, err := m.Open(ctx, writeUnless(options.DryRun))
	if err != nil {
		return repository.PruneResult{}, err
	}
	for _, name := range options.Drop {
		if record, err := env.Repo.Backup(ctx, name); err == nil && backup.KeepsSnapshots(&record.Backup) {
			return repository.PruneResult{}, badinput.Errorf("backup %q keeps CSI snapshots, which dropping it would leave: drop another, and then delete this one", name)
		}
	}
	task := &lazyTask{reporter: env.Progress, name: "Rewriting packs"}
	options.Progress = task.update
	result, err := env.Repo.Maintenance().Prune(ctx, options)
	task.finish(err)
	return result, err
}

// SalvageRepository implements Repositories.
func (m Maintenance) SalvageRepository(ctx context.Context) (repository.SalvageResult, error) {
	env, err := m.Open(ctx, ReadWrite)
	if err != nil {
		return repository.SalvageResult{}, err
	}
	return env.Repo.Maintenance().Salvage(ctx)
}

// CopyRepository implements Repositories.
func (m Maintenance) CopyRepository(ctx context.Context, target repository.Config, options repository.CopyOptions) (*repository.CopyResult, error) {
	env, err := m.Open(ctx, ReadOnly)
	if err != nil {
		return nil, err
	}
	target = completeTarget(target, env.Repo.Config())
	task := &lazyTask{reporter: env.Progress, name: "Copying"}
	options.Progress = task.update
	result, err := env.Repo.Maintenance().CopyTo(ctx, target, options)
	switch task.finish(err); {
	case err == nil, len(result.Skipped) > 0:
		return &result, err
	case badinput.Is(err):
		return nil, err
	}
	return nil, ResumableError{Err: MarkOpenError(fmt.Errorf("copy to %s: %w", target.Location, err))}
}

func completeTarget(target, source repository.Config) repository.Config {
	target.Password, target.Transfer = cmp.Or(target.Password, source.Password), source.Transfer
	if target.CABundle == nil {
		target.CABundle = source.CABundle
	}
	return target
}

func writeUnless(onlyRead bool) Access {
	if onlyRead {
		return ReadOnly
	}
	return WriteIfAble
}

// lazyTask shows a bar only once there are bytes to move. The repository makes one call at a time.
type lazyTask struct {
	reporter progress.Reporter
	name     string
	task     progress.Task
}

func (t *lazyTask) update(done, total int64) {
	if t.task == nil && total > 0 {
		t.task = t.reporter.Start(t.name, progress.Bytes)
	}
	if t.task != nil {
		t.task.Update(done, total)
	}
}

func (t *lazyTask) finish(err error) {
	if t.task != nil {
		t.task.Finish(err)
	}
}
