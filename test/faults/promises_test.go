package faults

import (
	"context"
	"errors"
	"slices"

	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/engine/run"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// requirePromisesKept looks at the repository and at its copy as a new client on a good day.
func (w *world) requirePromisesKept() {
	w.t.Helper()
	require.NoError(w.t, w.newClient(conditions{}).run(w.prefix(), func(ctx context.Context, env run.Env) error {
		listed := w.requireListedRestore(ctx, env)
		for _, a := range w.attempts {
			if a.promise != open {
				require.Equal(w.t, a.promise == completed, slices.Contains(listed, a), "whether %s is listed", a.name)
			}
		}
		w.requireRecordsKept(ctx, env)
		return nil
	}))
	err := w.newClient(conditions{}).run(w.copyPrefix(), func(ctx context.Context, env run.Env) error {
		listed := w.requireListedRestore(ctx, env)
		for _, a := range w.attempts {
			require.True(w.t, !a.copied || slices.Contains(listed, a), "the copy lacks %s", a.name)
		}
		return nil
	})
	if w.hasCopy || !errors.Is(err, repository.ErrNotInitialized) {
		require.NoError(w.t, err, "open the copy")
	}
}

// requireListedRestore checks every backup that is listed, whether or not its client lived to report it.
func (w *world) requireListedRestore(ctx context.Context, env run.Env) (listed []*attempt) {
	w.t.Helper()
	records, err := env.Repo.Backups(ctx)
	require.NoError(w.t, err)
	for _, record := range records {
		require.NoError(w.t, record.Err)
		i := slices.IndexFunc(w.attempts, func(a *attempt) bool { return a.uid == string(record.Backup.UID) })
		require.GreaterOrEqual(w.t, i, 0, "nobody made %s", record.Backup.Name)
		listed = append(listed, w.attempts[i])
		if record.Backup.Status.Phase == v1alpha1.PhaseCompleted {
			require.NoError(w.t, w.restore(ctx, env, w.attempts[i]), "restore %s from %s", record.Backup.Name, env.Repo.Config().Location)
		} else {
			require.NotEqual(w.t, completed, w.attempts[i].promise)
		}
	}
	result, err := env.Repo.Maintenance().Verify(ctx, repository.VerifyOptions{ReadDataPercent: 100})
	require.NoError(w.t, err)
	require.NoError(w.t, result.Err(), "%+v", result)
	return listed
}

// pruneToTheEnd lets every margin pass, so that all that can go is gone.
func (w *world) pruneToTheEnd() {
	w.t.Helper()
	for range 3 {
		w.clock.advance(day + day/24)
		require.NoError(w.t, w.newClient(conditions{}).prune())
	}
}

func (w *world) lists(nameOrUID string) bool {
	err := w.newClient(conditions{}).run(w.prefix(), func(ctx context.Context, env run.Env) error {
		_, err := env.Repo.Backup(ctx, nameOrUID)
		return err
	})
	if !errors.Is(err, repository.ErrNotFound) {
		require.NoError(w.t, err)
	}
	return err == nil
}

func affectedBackups(result repository.VerifyResult) (names []string) {
	for _, damaged := range result.Damaged {
		names = append(names, damaged.Name)
	}
	return names
}
