// Package locations mirrors each repository into objects, expires backups, answers requests to hold or
// delete them, and runs maintenance.
package locations

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/controller/shared"
	"cofferdam.dev/cofferdam/internal/engine/catalog"
	"cofferdam.dev/cofferdam/internal/storage/location"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

const (
	defaultPeriod = time.Minute
	// sweepPeriod is the longest between two applications of retention.
	sweepPeriod = time.Hour
	// outagePeriod is how soon a store that is away is tried again.
	outagePeriod = 10 * time.Second
	visitTimeout = 15 * time.Minute
)

// Reconciler looks after repositories: it tries them, mirrors and expires their backups, and starts their maintenance.
type Reconciler struct {
	*shared.Operator

	queue atomic.Pointer[shared.Queue]

	mu     sync.Mutex
	states map[string]*locationState
}

// locationState is what is remembered between visits to a location.
type locationState struct {
	// nextVisit tells a visit that the clock brings from one that news brings.
	nextVisit time.Time
	lastRead  time.Time
	moveTried time.Time
	// chore is the maintenance that is going on, if any.
	chore      atomic.Pointer[runningTask]
	unreadable atomic.Int64
}

// findings are the result of a visit.
type findings struct {
	err          error
	repositoryID string
	// listing is nil if the records were not read.
	listing *listing
	// trouble leaves the location usable.
	trouble error
}

// New returns the reconciler of BackupStorageLocations.
func New(o *shared.Operator) *Reconciler {
	return &Reconciler{Operator: o, states: map[string]*locationState{}}
}

// Listen is a source for the controller, through which Wake reaches its queue.
func (c *Reconciler) Listen(_ context.Context, q shared.Queue) error {
	c.queue.Store(&q)
	return nil
}

// Wake has a location visited soon.
func (c *Reconciler) Wake(name string) {
	if q := c.queue.Load(); q != nil {
		(*q).Add(c.Request(name))
	}
}

func (c *Reconciler) stateOf(name string) *locationState {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.states[name] == nil {
		c.states[name] = &locationState{}
	}
	return c.states[name]
}

func (c *Reconciler) forget(name string) {
	c.Metrics.ForgetLocation(name)
	c.Index.Drop(name)
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.states, name)
}

// UnreadableRecords counts the damaged records of each location.
func (c *Reconciler) UnreadableRecords() map[string]int {
	c.mu.Lock()
	defer c.mu.Unlock()
	counts := map[string]int{}
	for name, state := range c.states {
		counts[name] = int(state.unreadable.Load())
	}
	return counts
}

// Reconcile opens a location's repository, mirrors it and starts the maintenance that is due.
func (c *Reconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	defer c.Garbage.Notify()
	ctx, cancel := context.WithTimeout(ctx, visitTimeout)
	defer cancel()
	l, state := &v1alpha1.BackupStorageLocation{}, c.stateOf(request.Name)
	// This comes before the status is read, which then has the result of a chore that has ended.
	chore := state.chore.Load()
	err := c.Live.Get(ctx, request.NamespacedName, l)
	if apierrors.IsNotFound(err) {
		chore.stop()
		c.Repos.Forget(request.Name)
		if chore == nil { // Otherwise its end brings another visit.
			c.forget(request.Name)
		}
		return reconcile.Result{}, nil
	}
	if err != nil {
		return reconcile.Result{}, err
	}
	chore.stopUnlessFor(l)

	found := c.visit(ctx, l, state)
	if c.Life.Err() != nil || errors.Is(found.err, repository.ErrMoved) { // The end of the move brings another visit.
		return reconcile.Result{}, nil
	}
	if l, err = c.report(ctx, l, found); err != nil {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	pause := periodOf(l.Spec.ValidationFrequency)
	if found.err == nil {
		pause = min(pause, time.Until(state.lastRead.Add(periodOf(l.Spec.BackupSyncPeriod))))
	} else if !shared.IsLasting(found.err) {
		pause = min(pause, outagePeriod)
	}
	if found.err == nil && chore == nil && !c.startMove(ctx, l, state) {
		pause = min(pause, c.maintain(ctx, l, state))
	}
	pause = max(pause, time.Second/2)
	state.nextVisit = time.Now().Add(pause)
	return reconcile.Result{RequeueAfter: pause}, nil
}

// periodOf reads a period for which zero means never. Retention is still applied then.
func periodOf(period *metav1.Duration) time.Duration {
	if period == nil {
		return defaultPeriod
	}
	return min(cmp.Or(period.Duration, sweepPeriod), sweepPeriod)
}

func syncs(l *v1alpha1.BackupStorageLocation) bool {
	return l.Spec.BackupSyncPeriod == nil || l.Spec.BackupSyncPeriod.Duration > 0
}

func (c *Reconciler) visit(ctx context.Context, l *v1alpha1.BackupStorageLocation, state *locationState) (found findings) {
	now := time.Now()
	hasNews := now.Before(state.nextVisit) || l.Status.ObservedGeneration != l.Generation || l.Status.Phase != v1alpha1.LocationAvailable
	found.err = c.Repos.Use(ctx, l, func(repo *repository.Repository) (err error) {
		found.repositoryID = repo.ID()
		if !hasNews && now.Add(time.Second).Before(state.lastRead.Add(periodOf(l.Spec.BackupSyncPeriod))) {
			return nil
		}
		if found.listing, err = readListing(ctx, c.Operator, l, repo); err != nil {
			return err
		}
		state.lastRead = now
		state.unreadable.Store(int64(len(found.listing.unreadable)))
		found.trouble = errors.Join(found.listing.describeUnreadable(), found.listing.autoHold(ctx), found.listing.mirror(ctx))
		// Nothing expires in a closed repository, as the kept snapshots are its successor's to delete.
		if closed := repo.CheckOpen(ctx); closed == nil {
			found.trouble = errors.Join(found.trouble, found.listing.expire(ctx))
		} else if l.Spec.MoveTo == nil {
			found.trouble = errors.Join(closed, found.trouble)
		}
		return nil
	})
	if errors.Is(found.err, repository.ErrNotInitialized) && l.Spec.AccessMode != v1alpha1.AccessReadOnly {
		if original, _ := c.OriginalOf(ctx, l); original != "" {
			state.lastRead = now
			return findings{trouble: fmt.Errorf("it is empty until location %s is first copied to it", original)}
		}
	}
	return found
}

func (c *Reconciler) report(ctx context.Context, visited *v1alpha1.BackupStorageLocation, found findings) (*v1alpha1.BackupStorageLocation, error) {
	now := metav1.Now()
	l, err := shared.EditStatus(ctx, c.Operator, visited, func(l *v1alpha1.BackupStorageLocation) {
		status := &l.Status
		isNew := !repository.Related(found.repositoryID, status.RepositoryID) && (found.repositoryID != "" || !shared.IsAbout(status, visited))
		if isNew {
			// What was known was of another repository.
			*status = v1alpha1.BackupStorageLocationStatus{}
		}
		status.RepositoryID = cmp.Or(found.repositoryID, status.RepositoryID)
		conditions := shared.Observe(visited, &status.Observed)
		status.Phase, status.Message, status.LastValidationTime = v1alpha1.LocationAvailable, "", &now
		status.ClusterUID, status.ClusterName = c.ClusterUID, c.Env.ClusterName
		status.Adopted = catalog.Adoptions(l, now.Time)
		if found.err != nil {
			status.Phase = v1alpha1.LocationUnavailable
		}
		if news := cmp.Or(found.err, found.trouble); news != nil {
			status.Message = shared.Bounded(news.Error())
		} else if found.listing == nil {
			status.Message = visited.Status.Message
		}
		conditions.Set(v1alpha1.ConditionReady, found.err == nil, string(status.Phase), status.Message)
		conditions.SetOnlyIf(v1alpha1.ConditionStalled, shared.IsLasting(found.err), string(status.Phase), status.Message)
		if found.repositoryID != "" {
			conditions.Set(shared.ConditionFound, true, "Opened", location.Place(visited.Spec))
		}
		if found.listing == nil {
			return
		}
		if status.Backups = found.listing.size(); syncs(visited) {
			status.LastSyncedTime = &now
		}
		alarm := found.listing.alarm()
		conditions.SetOnlyIf(v1alpha1.ConditionSharpChange, alarm != "", "Found", alarm)
		if found.listing.hadOwn {
			conditions.Set(v1alpha1.ConditionUsed, true, "BackedUp", "")
		}
	})
	if err == nil && (l.Status.Phase != visited.Status.Phase || l.Status.Message != visited.Status.Message) {
		c.Announce(l, l.Status.Message == "", string(l.Status.Phase), cmp.Or(l.Status.Message, "the repository can be used"))
		c.Log.Info("location changed", "location", l.Name, "phase", l.Status.Phase, "message", l.Status.Message)
	}
	return l, err
}
