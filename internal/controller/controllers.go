package controller

import (
	"context"
	"errors"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	corev1 "k8s.io/api/core/v1"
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

func controllerNamed(m manager.Manager, name string) *builder.Builder {
	return builder.ControllerManagedBy(m).Named(name).WithOptions(controller.Options{
		MaxConcurrentReconciles: workers,
		RateLimiter:             workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](100*time.Millisecond, 30*time.Second),
	})
}

func (o *reconcilers) addControllers(ctx context.Context, m manager.Manager) error {
	var (
		backups, restores         = &v1alpha1.Backup{}, &v1alpha1.Restore{}
		schedule, storageLocation = &v1alpha1.Schedule{}, &v1alpha1.BackupStorageLocation{}

		all = handler.EnqueueRequestsFromMapFunc(func(context.Context, client.Object) []reconcile.Request {
			return []reconcile.Request{shared.Everything}
		})
		atStart = source.Func(func(_ context.Context, q shared.Queue) error { q.Add(shared.Everything); return nil })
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
	// The cache has these three kinds of every namespace.
	servedOnly := predicate.NewPredicateFuncs(func(object client.Object) bool { return o.SelfService || o.AtHome(object) })
	served := func(name string) *builder.Builder { return controllerNamed(m, name).WithEventFilter(servedOnly) }
	locationsController := served("locations").For(storageLocation, edited).
		Watches(storageLocation, handler.EnqueueRequestsFromMapFunc(o.everyLocation), edited).
		Watches(schedule, handler.EnqueueRequestsFromMapFunc(o.everyLocation), edited).
		WatchesMetadata(&corev1.Secret{}, handler.EnqueueRequestsFromMapFunc(o.locationsOfSecret)).
		WatchesRawSource(source.Func(o.locations.Listen))
	schedulesController := served("schedules").For(schedule, edited).
		Watches(backups, handler.EnqueueRequestsFromMapFunc(o.scheduleOfBackup)).
		Watches(storageLocation, handler.EnqueueRequestsFromMapFunc(o.everySchedule), edited)
	runsController := served("runs").Watches(backups, all, unfinished).Watches(restores, all, unfinished).WatchesRawSource(source.Func(o.runs.Listen))
	keeper := controllerNamed(m, "configuration").WithEventFilter(predicate.NewPredicateFuncs(func(object client.Object) bool { return o.AtHome(object) })).
		Watches(schedule, all, edited).Watches(storageLocation, all, builder.WithPredicates(configuration.LocationChanged)).
		WatchesMetadata(&corev1.ConfigMap{}, handler.EnqueueRequestsFromMapFunc(o.ifSchedulesUse))
	if limits := (&v1alpha1.Tenant{}); o.SelfService {
		locationsController.Watches(limits, handler.EnqueueRequestsFromMapFunc(o.everyLocation))
		schedulesController.Watches(limits, handler.EnqueueRequestsFromMapFunc(o.schedulesOfTenant))
		runsController.Watches(limits, all)
		keeper.Watches(limits, all)
	}
	return errors.Join(
		m.GetFieldIndexer().IndexField(ctx, backups, runs.ToRunIndex, runs.IndexToRun),
		m.GetFieldIndexer().IndexField(ctx, restores, runs.ToRunIndex, runs.IndexToRun),
		runsController.Complete(o.runs),
		served("backup-requests").For(backups).Complete(reconcile.AsReconciler(o.Client, locations.BackupRequests{Operator: o.Operator})),
		served("restore-requests").For(restores).Complete(reconcile.AsReconciler(o.Client, locations.RestoreRequests{Operator: o.Operator})),
		schedulesController.Complete(schedules.Scheduler{Operator: o.Operator}),
		locationsController.Complete(o.locations),
		served("janitor").WatchesRawSource(atStart).
			Watches(backups, all, deletion).Watches(restores, all, deletion).Watches(storageLocation, all, deletion).
			Complete(runs.NewJanitor(o.runs)),
		keeper.Complete(configuration.New(o.Operator)),
		served("coverage").WatchesRawSource(atStart).Watches(schedule, all, edited).Complete(o.coverage),
		o.refuseTenants(m),
	)
}

func (o *reconcilers) refuseTenants(m manager.Manager) error {
	if o.SelfService {
		return nil
	}
	elsewhere := builder.WithPredicates(predicate.NewPredicateFuncs(func(object client.Object) bool { return !o.AtHome(object) && awaitsAnswer(object) }))
	return errors.Join(
		controllerNamed(m, "unserved-backups").For(&v1alpha1.Backup{}, elsewhere).Complete(refuseUnserved[*v1alpha1.Backup](o.Operator)),
		controllerNamed(m, "unserved-restores").For(&v1alpha1.Restore{}, elsewhere).Complete(refuseUnserved[*v1alpha1.Restore](o.Operator)),
		controllerNamed(m, "unserved-schedules").For(&v1alpha1.Schedule{}, elsewhere).Complete(refuseUnserved[*v1alpha1.Schedule](o.Operator)),
	)
}

func (o *reconcilers) schedulesWhere(ctx context.Context, namespace string, wanted func(*v1alpha1.Schedule) bool) (requests []reconcile.Request) {
	var list v1alpha1.ScheduleList
	_ = o.CachedIn(ctx, namespace, &list) // The cache fails only when the operator is stopping.
	for i := range list.Items {
		if wanted(&list.Items[i]) {
			requests = append(requests, reconcile.Request{NamespacedName: client.ObjectKeyFromObject(&list.Items[i])})
		}
	}
	return requests
}

func (o *reconcilers) locationsWhere(ctx context.Context, wanted func(*v1alpha1.BackupStorageLocation) bool) (requests []reconcile.Request) {
	var list v1alpha1.BackupStorageLocationList
	_ = o.Cached(ctx, &list) // As above.
	for i := range list.Items {
		if wanted(&list.Items[i]) {
			requests = append(requests, reconcile.Request{NamespacedName: client.ObjectKeyFromObject(&list.Items[i])})
		}
	}
	return requests
}

func (o *reconcilers) scheduleOfBackup(ctx context.Context, object client.Object) []reconcile.Request {
	label := catalog.ScheduleOf(object.(*v1alpha1.Backup))
	return o.schedulesWhere(ctx, object.GetNamespace(), func(s *v1alpha1.Schedule) bool { return catalog.Label(s.Name) == label })
}

func (o *reconcilers) everySchedule(ctx context.Context, _ client.Object) []reconcile.Request {
	return o.schedulesWhere(ctx, o.Env.Namespace, func(*v1alpha1.Schedule) bool { return true })
}

// schedulesOfTenant are those that new limits may let run.
func (o *reconcilers) schedulesOfTenant(ctx context.Context, limits client.Object) []reconcile.Request {
	namespace := limits.GetName()
	if namespace == v1alpha1.DefaultTenant {
		namespace = metav1.NamespaceAll
	}
	return o.schedulesWhere(ctx, namespace, func(s *v1alpha1.Schedule) bool { return s.Status.Phase == v1alpha1.SchedulePhaseFailedValidation })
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
	if len(o.schedulesWhere(ctx, o.Env.Namespace, func(s *v1alpha1.Schedule) bool { return recovery.ConfigMapOf(s.Spec) == configMap.GetName() })) == 0 {
		return nil
	}
	return []reconcile.Request{shared.Everything}
}
