package controller

import (
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/controller/configuration"
	"cofferdam.dev/cofferdam/internal/controller/locations"
	"cofferdam.dev/cofferdam/internal/controller/runs"
	"cofferdam.dev/cofferdam/internal/controller/schedules"
	"cofferdam.dev/cofferdam/internal/controller/shared"
	"cofferdam.dev/cofferdam/internal/engine/catalog"
	"cofferdam.dev/cofferdam/internal/setup/recovery"
	"cofferdam.dev/cofferdam/internal/storage/location"
)

// workers is how many objects of a kind are reconciled at once, so that one slow store does not hold up the rest.
const workers = 4

// everything is the only request of a reconciler that looks at all objects together.
var everything = reconcile.Request{NamespacedName: types.NamespacedName{Name: "all"}}

func (o *reconcilers) addControllers(m manager.Manager) error {
	named := func(name string) *builder.Builder {
		return builder.ControllerManagedBy(m).Named(name).WithOptions(controller.Options{
			MaxConcurrentReconciles: workers,
			RateLimiter:             workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](100*time.Millisecond, 30*time.Second),
		})
	}
	var (
		backups, restores         = &v1alpha1.Backup{}, &v1alpha1.Restore{}
		schedule, storageLocation = &v1alpha1.Schedule{}, &v1alpha1.BackupStorageLocation{}

		all     = handler.EnqueueRequestsFromMapFunc(func(context.Context, client.Object) []reconcile.Request { return []reconcile.Request{everything} })
		atStart = source.Func(func(_ context.Context, q shared.Queue) error { q.Add(everything); return nil })
		edited  = builder.WithPredicates(predicate.Or(predicate.GenerationChangedPredicate{}, predicate.AnnotationChangedPredicate{}))
		// Each look goes through all runs, which a thousand mirrored backups must not cause a thousand times.
		unfinished = builder.WithPredicates(predicate.Funcs{
			CreateFunc: func(e event.CreateEvent) bool { return shared.IsToRun(e.Object) },
			UpdateFunc: func(e event.UpdateEvent) bool { return shared.IsToRun(e.ObjectOld) || shared.IsToRun(e.ObjectNew) },
		})
		deletion = builder.WithPredicates(predicate.Funcs{
			CreateFunc: func(event.CreateEvent) bool { return false }, UpdateFunc: func(event.UpdateEvent) bool { return false },
		})
	)
	return errors.Join(
		named("runs").Watches(backups, all, unfinished).Watches(restores, all, unfinished).Complete(o.runs),
		named("backup-requests").For(backups).Complete(reconcile.AsReconciler(o.Client, locations.BackupRequests{Operator: o.Operator})),
		named("restore-requests").For(restores).Complete(reconcile.AsReconciler(o.Client, locations.RestoreRequests{Operator: o.Operator})),
		named("schedules").For(schedule, edited).
			Watches(backups, handler.EnqueueRequestsFromMapFunc(o.scheduleOfBackup)).
			Watches(storageLocation, handler.EnqueueRequestsFromMapFunc(o.everySchedule), edited).
			Complete(schedules.Scheduler{Operator: o.Operator}),
		named("locations").For(storageLocation, edited).
			Watches(storageLocation, handler.EnqueueRequestsFromMapFunc(o.everyLocation), edited).
			Watches(schedule, handler.EnqueueRequestsFromMapFunc(o.everyLocation), edited).
			WatchesMetadata(&corev1.Secret{}, handler.EnqueueRequestsFromMapFunc(o.locationsOfSecret)).
			WatchesRawSource(source.Func(o.locations.Listen)).
			Complete(o.locations),
		named("janitor").WatchesRawSource(atStart).
			Watches(backups, all, deletion).Watches(restores, all, deletion).Watches(storageLocation, all, deletion).
			Complete(runs.NewJanitor(o.runs)),
		named("configuration").Watches(schedule, all, edited).Watches(storageLocation, all, builder.WithPredicates(configuration.LocationChanged)).
			WatchesMetadata(&corev1.ConfigMap{}, handler.EnqueueRequestsFromMapFunc(o.ifSchedulesUse)).
			Complete(configuration.New(o.Operator)),
		named("coverage").WatchesRawSource(atStart).Watches(schedule, all, edited).Complete(o.coverage),
	)
}

func (o *reconcilers) schedulesWhere(ctx context.Context, wanted func(*v1alpha1.Schedule) bool) (requests []reconcile.Request) {
	var list v1alpha1.ScheduleList
	_ = o.Cached(ctx, &list) // The cache fails only when the operator is stopping.
	for i := range list.Items {
		if wanted(&list.Items[i]) {
			requests = append(requests, o.Request(list.Items[i].Name))
		}
	}
	return requests
}

func (o *reconcilers) locationsWhere(ctx context.Context, wanted func(*v1alpha1.BackupStorageLocation) bool) (requests []reconcile.Request) {
	var list v1alpha1.BackupStorageLocationList
	_ = o.Cached(ctx, &list) // As above.
	for i := range list.Items {
		if wanted(&list.Items[i]) {
			requests = append(requests, o.Request(list.Items[i].Name))
		}
	}
	return requests
}

func (o *reconcilers) scheduleOfBackup(ctx context.Context, object client.Object) []reconcile.Request {
	label := catalog.ScheduleOf(object.(*v1alpha1.Backup))
	return o.schedulesWhere(ctx, func(s *v1alpha1.Schedule) bool { return catalog.Label(s.Name) == label })
}

func (o *reconcilers) everySchedule(ctx context.Context, _ client.Object) []reconcile.Request {
	return o.schedulesWhere(ctx, func(*v1alpha1.Schedule) bool { return true })
}

func (o *reconcilers) everyLocation(ctx context.Context, _ client.Object) []reconcile.Request {
	return o.locationsWhere(ctx, func(*v1alpha1.BackupStorageLocation) bool { return true })
}

func (o *reconcilers) locationsOfSecret(ctx context.Context, secret client.Object) []reconcile.Request {
	return o.locationsWhere(ctx, func(l *v1alpha1.BackupStorageLocation) bool {
		return slices.Contains(location.SecretNames(l.Spec), secret.GetName())
	})
}

func (o *reconcilers) ifSchedulesUse(ctx context.Context, configMap client.Object) []reconcile.Request {
	if len(o.schedulesWhere(ctx, func(s *v1alpha1.Schedule) bool { return recovery.ConfigMapOf(s.Spec) == configMap.GetName() })) == 0 {
		return nil
	}
	return []reconcile.Request{everything}
}
