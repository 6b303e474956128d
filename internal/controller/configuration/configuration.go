// Package configuration keeps the installation's Schedules, locations and settings in its repositories, for `install --recover`.
package configuration

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/controller/shared"
	"cofferdam.dev/cofferdam/internal/setup/recovery"
	"cofferdam.dev/cofferdam/internal/storage/location"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

const (
	// settleTime lets a burst of changes end, so that no version shows half of a deletion.
	settleTime = time.Second
	// lookPeriod finds the changes that are not watched: those of the Deployment and of local storage.
	lookPeriod = time.Minute
	// recheckPeriod is how long a repository is trusted to still have what was stored in it.
	recheckPeriod = time.Hour
	storeTimeout  = 2 * time.Minute
)

// LocationChanged passes over the status that each visit to a location writes.
var LocationChanged = predicate.Or(predicate.GenerationChangedPredicate{}, predicate.AnnotationChangedPredicate{}, predicate.Funcs{
	UpdateFunc: func(e event.UpdateEvent) bool {
		was, is := e.ObjectOld.(*v1alpha1.BackupStorageLocation).Status, e.ObjectNew.(*v1alpha1.BackupStorageLocation).Status
		return was.Phase != is.Phase || was.RepositoryID != is.RepositoryID || was.ObservedGeneration != is.ObservedGeneration || (was.Backups == 0) != (is.Backups == 0)
	},
})

// Keeper stores the configuration when it changes. It takes one request, and so never runs twice at once.
type Keeper struct {
	*shared.Operator

	// seen has been the configuration since seenAt.
	seen   *recovery.Configuration
	seenAt time.Time
	// stored says when each repository, by its location's place and its ID, was last known to have seen.
	stored map[string]time.Time
}

// New returns the reconciler of the stored configuration.
func New(o *shared.Operator) *Keeper { return &Keeper{Operator: o} }

// Reconcile gives the present configuration to each repository that lacks it.
func (k *Keeper) Reconcile(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
	var locations v1alpha1.BackupStorageLocationList
	if err := k.Cached(ctx, &locations); err != nil {
		return reconcile.Result{}, err
	}
	present, err := k.capture(ctx, locations.Items)
	if err != nil || present == nil {
		return reconcile.Result{RequeueAfter: lookPeriod}, err
	}
	if !reflect.DeepEqual(present, k.seen) {
		k.seen, k.seenAt, k.stored = present, time.Now(), map[string]time.Time{}
	}
	if wait := time.Until(k.seenAt.Add(settleTime)); wait > 0 {
		return reconcile.Result{RequeueAfter: wait}, nil
	}
	var errs []error
	for i := range locations.Items {
		if err := k.keepIn(ctx, &locations.Items[i], locations.Items); err != nil {
			errs = append(errs, fmt.Errorf("store the configuration in location %s: %w", locations.Items[i].Name, err))
		}
	}
	if len(errs) > 0 {
		return reconcile.Result{}, errors.Join(errs...)
	}
	return reconcile.Result{RequeueAfter: lookPeriod}, nil
}

// takes reports whether a location is to have the configuration. A copy gets it by copying. One that nothing uses
// stays empty, since only then can it still be made a copy.
func (k *Keeper) takes(ctx context.Context, l *v1alpha1.BackupStorageLocation, all []v1alpha1.BackupStorageLocation) bool {
	usual, err := location.Choose(all, "")
	used := l.Status.Backups > 0 || err == nil && usual.Name == l.Name ||
		slices.ContainsFunc(k.seen.Schedules, func(s recovery.Item[v1alpha1.ScheduleSpec]) bool { return s.Spec.Template.StorageLocation == l.Name })
	return used && k.CheckWritable(ctx, l) == nil
}

func (k *Keeper) keepIn(ctx context.Context, l *v1alpha1.BackupStorageLocation, all []v1alpha1.BackupStorageLocation) error {
	const kind = v1alpha1.ConditionConfigurationStored
	key := l.Name + " " + location.Place(l.Spec) + " " + l.Status.RepositoryID
	takes, shown := k.takes(ctx, l, all), meta.FindStatusCondition(l.Status.Conditions, kind) != nil
	var failure error
	switch {
	case !takes && !shown:
		return nil
	case !takes:
	case l.Status.Phase != v1alpha1.LocationAvailable || l.Status.ObservedGeneration != l.Generation:
		return nil // Its next status brings another try.
	case shown && time.Since(k.stored[key]) < recheckPeriod:
		return nil
	default:
		if failure = k.store(ctx, l); failure == nil {
			k.stored[key] = time.Now()
		}
	}
	_, err := shared.EditStatus(ctx, k.Operator, l, func(live *v1alpha1.BackupStorageLocation) {
		switch conditions := shared.ConditionsAt(l.Generation, &live.Status.Observed); {
		case !takes:
			conditions.Remove(kind)
		case failure != nil:
			conditions.Set(kind, false, "Failed", failure.Error())
		default:
			conditions.Set(kind, true, "Stored", fmt.Sprintf("Schedules: %d, locations: %d", len(k.seen.Schedules), len(k.seen.Locations)))
		}
	})
	return errors.Join(failure, client.IgnoreNotFound(err))
}

func (k *Keeper) store(ctx context.Context, l *v1alpha1.BackupStorageLocation) error {
	defer k.Garbage.Notify()
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	if ending, err := k.isEnding(ctx); ending || err != nil {
		return cmp.Or(err, errors.New("the installation is being deleted"))
	}
	c := *k.seen
	c.StoredIn = l.Name
	return k.Repos.Use(ctx, l, func(repo *repository.Repository) error {
		written, err := recovery.Store(ctx, repo, c)
		if written {
			k.Log.Info("configuration stored", "location", l.Name, "schedules", len(c.Schedules))
		}
		return err
	})
}
