package operator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/engine/livelog"
	"cofferdam.dev/cofferdam/internal/service"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// This file has what a Service does alike for backups and restores.

// chooseRuns returns the chosen objects, newest first.
func chooseRuns[T client.Object](ctx context.Context, s *Service, runs Runs[T], c service.Choice) ([]T, error) {
	all, err := runs.List(ctx)
	if err != nil {
		return nil, err
	}
	if name := s.options.Location; name != "" {
		if _, err := s.client.Location(ctx, name); err != nil {
			return nil, err
		}
		all = slices.DeleteFunc(all, func(run T) bool { return !In(run, name) })
	}
	service.SortNewestFirst(all, func(run T) *metav1.Time { return runs.Status(run).StartTimestamp })
	return service.Choose(c, runs.Noun, all)
}

// recordOpener reads a run's record by name or UID.
type recordOpener[T, S any] func(records service.Archive, ctx context.Context, key string) service.Run[T, S]

// lookUp finds a run's object, and then its record.
func lookUp[T client.Object, S any](ctx context.Context, s *Service, runs Runs[T], name string, open recordOpener[T, S]) service.Run[T, S] {
	object, err := runs.Get(ctx, name)
	if wanted := s.options.Location; err == nil && wanted != "" && runs.RecordUID(object) != "" && !In(object, wanted) {
		err = badinput.Errorf("%s %q: %w in location %s", runs.Noun, name, ErrNotFound, wanted)
	}
	switch {
	case errors.Is(err, ErrNotFound):
		return lookUpRecord(ctx, s, name, open, err)
	case err != nil:
		return service.Run[T, S]{NotFound: err}
	}
	found := recordOf(ctx, s, runs, object, open)
	if found.NotFound != nil {
		found.NotFound, found.Unreadable = nil, found.NotFound
		found.Log = func(ctx context.Context, w io.Writer) error {
			return s.writeLiveLog(ctx, w, runs.Kind, name, found.Unreadable)
		}
	}
	found.Object = object
	return found
}

func recordOf[T client.Object, S any](ctx context.Context, s *Service, runs Runs[T], object T, open recordOpener[T, S]) service.Run[T, S] {
	if status := runs.Status(object); !status.Phase.Final() || runs.RecordUID(object) == "" {
		return service.Run[T, S]{NotFound: badinput.Errorf("%s %s is %s, and %w", runs.Noun, object.GetName(), service.PhaseOf(status), service.ErrNoRecord)}
	}
	var l *v1alpha1.BackupStorageLocation
	var err error
	if !s.client.IsTenant {
		if l, err = s.client.LocationOf(ctx, object); err != nil {
			return service.Run[T, S]{NotFound: err}
		}
	}
	repo, err := s.archiveOf(ctx, l, service.ReadOnly)
	if err != nil {
		return service.Run[T, S]{NotFound: err}
	}
	found := open(repo, ctx, runs.RecordUID(object))
	found.Location = l
	return found
}

// lookUpRecord asks the repositories, which are the authority, for a run that has no object.
func lookUpRecord[T, S any](ctx context.Context, s *Service, name string, open recordOpener[T, S], notFound error) service.Run[T, S] {
	locations, unasked := s.searchedLocations(ctx)
	for _, l := range locations {
		repo, err := s.archiveOf(ctx, l, service.ReadOnly)
		if err != nil {
			unasked = cmp.Or(unasked, err)
			continue
		}
		if found := open(repo, ctx, name); !errors.Is(found.NotFound, repository.ErrNotFound) {
			found.Location = l
			return found
		}
	}
	if unasked != nil {
		notFound = fmt.Errorf("%w among the operator's objects, and the repository cannot be asked: %w", notFound, unasked)
	}
	return service.Run[T, S]{NotFound: notFound}
}

// writeLiveLog writes the log that the operator keeps in the cluster, for a run whose record is unreadable.
func (s *Service) writeLiveLog(ctx context.Context, w io.Writer, kind, name string, unreadable error) error {
	text, err := s.liveLog(ctx, kind, name)
	switch {
	case err != nil:
		return err
	case len(text) > 0:
		_, err = w.Write(text)
		return err
	case errors.Is(unreadable, service.ErrNoRecord):
		s.noticef("Nothing has been logged: %v.", unreadable)
		return nil
	default:
		return unreadable
	}
}

func (s *Service) liveLog(ctx context.Context, kind, name string) ([]byte, error) {
	if !s.client.IsTenant {
		return livelog.Read(ctx, s.client.Cluster.Typed, s.client.Namespace, kind, name)
	}
	records, err := s.tenantsArchive(ctx)
	if err != nil {
		return nil, err
	}
	return records.LiveLog(ctx, kind, name)
}

// submitted is a run that was handed to the operator.
type submitted[T client.Object] struct {
	runs   Runs[T]
	object T
	joined bool
	// location is where its report will be.
	location *v1alpha1.BackupStorageLocation
	report   func() (*v1alpha1.Report, error)
}

// conclude follows the run to its end if wait is set. Its result stands whatever becomes of reading its report.
func (r submitted[T]) conclude(ctx context.Context, s *Service, wait bool) (service.Result, error) {
	result := service.Result{Name: r.object.GetName(), Pending: !wait, Joined: r.joined}
	if wait {
		s.noticef("%s %s %s. Waiting; Ctrl-C leaves it running.", r.runs.Kind, result.Name, result.Submission())
	}
	if s.warnIfDown(ctx); !wait {
		return result, nil
	}
	settle := s.openMeanwhile(ctx, r.location)
	ended, err := r.runs.Follow(ctx, r.object, s.options.Observer)
	settle(err == nil && r.runs.RecordUID(ended) != "")
	if err != nil {
		return result, service.DetachedError{Err: err, Hint: fmt.Sprintf("The %s goes on; cofferdam %[1]s cancel %s stops it.", r.runs.Noun, result.Name)}
	}
	if result.Status = r.runs.Status(ended); len(result.Status.ValidationErrors) > 0 {
		return result, nil
	}
	if result.Report, err = r.report(); err != nil && !errors.Is(err, service.ErrNoRecord) && !errors.Is(err, context.Canceled) {
		s.noticef("Warning: only counts are shown, as the report cannot be read: %v", err)
	}
	return result, nil
}

// openMeanwhile opens a location's repository while a run goes on, since deriving the key takes longer than a small run.
// Until settle has returned, nothing else may open one. After a long run it is closed again, as its connections may have died.
func (s *Service) openMeanwhile(ctx context.Context, l *v1alpha1.BackupStorageLocation) (settle func(needed bool)) {
	const shortRun = time.Minute
	if s.client.IsTenant || s.behindServer(ctx, l) != nil {
		return func(bool) {}
	}
	opening, cancel := context.WithCancel(ctx)
	began, opened := time.Now(), make(chan *repository.Repository, 1)
	go func() {
		repo, _ := s.open(opening, l, service.ReadOnly) // Reading the report tries again, and says why it cannot.
		opened <- repo
	}()
	return func(needed bool) {
		if needed = needed && time.Since(began) < shortRun; !needed {
			cancel()
		}
		if repo := <-opened; !needed || repo == nil || repo.Refresh(ctx) != nil {
			s.repos.Close(ctx)
			cancel()
		}
	}
}

// cancelRuns asks for all before it waits for any, so that none starts in the place of another.
func cancelRuns[T client.Object](ctx context.Context, s *Service, runs Runs[T], names []string) (results []service.Result, err error) {
	chosen, err := chooseRuns(ctx, s, runs, service.Choice{Names: names})
	if err != nil {
		return nil, err
	}
	s.warnIfDown(ctx)
	for _, run := range chosen {
		if err := runs.AskToCancel(ctx, run); err != nil {
			return nil, err
		}
	}
	for _, run := range chosen {
		ended, err := runs.AwaitEnd(ctx, run)
		if err != nil {
			return results, service.DetachedError{Err: err, Hint: "The request to cancel stands."}
		}
		results = append(results, service.Result{Name: run.GetName(), Status: runs.Status(ended)})
	}
	return results, nil
}

func (s *Service) newDeletion(ctx context.Context) service.Deletion {
	s.warnIfDown(ctx)
	return service.Deletion{From: "the operator's locations"}
}

// addRequest adds a run that the operator will be asked to delete.
func addRequest[T client.Object](d *service.Deletion, c service.Choice, runs Runs[T], run T) {
	d.AddRun(c, runs.Status(run), service.Target{
		Object: run, Location: cmp.Or(run.GetLabels()[v1alpha1.LocationLabel], "no location"),
		Request: func(ctx context.Context) error { return runs.AskToDelete(ctx, run) },
		Delete:  func(ctx context.Context) error { return runs.AwaitDeletion(ctx, run) },
	})
}
