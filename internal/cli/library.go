package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/archive"
	"cofferdam.dev/cofferdam/internal/remote"
	"cofferdam.dev/cofferdam/internal/repository"
	"cofferdam.dev/cofferdam/internal/usage"
)

// errNoRecord is why a run of the operator's has nothing to read: it has not ended, or left nothing.
var errNoRecord = errors.New("no repository has it")

// library finds runs by name, for reading: in the one repository of direct mode, or in the operator's locations.
type library struct {
	app *app
	// Either repo or operator is set.
	repo     *repository.Repository
	operator *remote.Operator
	// opened is keyed by location.
	opened map[string]*repository.Repository
}

// entry is a run, and what a repository has of it.
type entry[T client.Object, S any] struct {
	run    T
	repo   *repository.Repository
	stored S
	// absent says why only run is set, which happens only in operator mode.
	absent error
}

// withLibrary takes the names of the backups that will be read, since Velero's have to be fetched first.
func (a *app) withLibrary(ctx context.Context, names []string, use func(*library) error) error {
	op, err := a.chooseOperator(ctx, readOnly)
	direct := func(repo *repository.Repository) error { return use(&library{app: a, repo: repo}) }
	switch {
	case err != nil:
		return err
	case a.settings.veleroRepo != "":
		return a.withVelero(ctx, names, direct)
	case op == nil:
		return a.withRepository(ctx, readOnly, direct)
	}
	l := &library{app: a, operator: op, opened: map[string]*repository.Repository{}}
	defer func() {
		for _, repo := range l.opened {
			a.closeRepository(ctx, repo)
		}
	}()
	return use(l)
}

// withBackup opens one backup for reading.
func (a *app) withBackup(ctx context.Context, name string, use func(*repository.Repository, *archive.Backup) error) error {
	return a.withLibrary(ctx, []string{name}, func(l *library) error {
		repo, b, err := l.contents(ctx, name)
		if err != nil {
			return err
		}
		return use(repo, b)
	})
}

// readsBackup completes a command whose arguments are backups, ours or Velero's.
func (a *app) readsBackup(cmd *cobra.Command) *cobra.Command {
	cmd.ValidArgsFunction = completeNames(a, a.listBackups)
	return allowVeleroRepo(cmd)
}

// contents returns a backup that can be read.
func (l *library) contents(ctx context.Context, name string) (*repository.Repository, *archive.Backup, error) {
	found, err := l.backup(ctx, name)
	if err != nil {
		return nil, nil, err
	}
	return found.repo, found.stored, found.absent
}

func (l *library) backup(ctx context.Context, name string) (entry[*v1alpha1.Backup, *archive.Backup], error) {
	return lookUp(ctx, l, backupsOf, name, func(repo *repository.Repository, key string) (*v1alpha1.Backup, *archive.Backup, error) {
		stored, err := archive.OpenBackup(ctx, repo, key)
		if err != nil {
			return nil, nil, err
		}
		stored.VolumeRepo = l.app.volumeRepo
		return &stored.Record.Backup, stored, nil
	})
}

func (l *library) restore(ctx context.Context, name string) (entry[*v1alpha1.Restore, *archive.Restore], error) {
	return lookUp(ctx, l, restoresOf, name, func(repo *repository.Repository, key string) (*v1alpha1.Restore, *archive.Restore, error) {
		stored, err := archive.OpenRestore(ctx, repo, key)
		if err != nil {
			return nil, nil, err
		}
		return &stored.Record.Restore, stored, nil
	})
}

// opener reads a run's record by name or UID.
type opener[T, S any] func(repo *repository.Repository, key string) (T, S, error)

func lookUp[T client.Object, S any](ctx context.Context, l *library, runsOf func(*remote.Operator) remote.Runs[T], name string, open opener[T, S]) (e entry[T, S], err error) {
	if l.operator == nil {
		e.repo = l.repo
		e.run, e.stored, err = open(l.repo, name)
		return e, err
	}
	runs := runsOf(l.operator)
	e.run, err = runs.Get(ctx, name)
	wanted := l.app.settings.location
	if err == nil && wanted != "" && runs.RecordUID(e.run) != "" && !remote.In(e.run, wanted) {
		err = usage.Errorf("%s %q: %w in location %s", runs.Noun, name, remote.ErrNotFound, wanted)
	}
	if errors.Is(err, remote.ErrNotFound) {
		return lookUpRecord(ctx, l, name, open, err)
	}
	if err != nil {
		return e, err
	}
	if status := runs.Status(e.run); !status.Phase.Final() || runs.RecordUID(e.run) == "" {
		e.absent = usage.Errorf("%s %s is %s, and %w", runs.Noun, name, phaseOf(status), errNoRecord)
		return e, nil
	}
	location, err := l.operator.LocationOf(ctx, e.run)
	if err == nil {
		e.repo, err = l.open(ctx, location)
	}
	if err == nil {
		_, e.stored, err = open(e.repo, runs.RecordUID(e.run))
	}
	e.absent = err
	return e, nil
}

// lookUpRecord asks the repository, which is the authority, for a run that the operator has not mirrored.
func lookUpRecord[T client.Object, S any](ctx context.Context, l *library, name string, open opener[T, S], notFound error) (e entry[T, S], err error) {
	location, err := l.operator.Location(ctx, l.app.settings.location)
	if err == nil {
		e.repo, err = l.open(ctx, location)
	}
	if err != nil {
		return e, fmt.Errorf("%w among the operator's objects, and the repository cannot be asked: %w", notFound, err)
	}
	if e.run, e.stored, err = open(e.repo, name); errors.Is(err, repository.ErrNotFound) {
		return e, notFound
	}
	return e, err
}

func (l *library) open(ctx context.Context, location *v1alpha1.BackupStorageLocation) (*repository.Repository, error) {
	if repo := l.opened[location.Name]; repo != nil {
		return repo, nil
	}
	repo, err := l.app.openLocation(ctx, l.operator, location, readOnly)
	if err == nil {
		l.opened[location.Name] = repo
	}
	return repo, err
}
