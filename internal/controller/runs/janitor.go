package runs

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/controller/shared"
	"cofferdam.dev/cofferdam/internal/data/mover/mark"
	"cofferdam.dev/cofferdam/internal/engine/backup"
	"cofferdam.dev/cofferdam/internal/engine/catalog"
	"cofferdam.dev/cofferdam/internal/engine/restore"
	"cofferdam.dev/cofferdam/internal/engine/run"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

const (
	janitorInterval = 5 * time.Minute
	abandonTimeout  = 2 * time.Minute

	// Objects that stand for no data are kept for so long, and so many of each kind and schedule.
	historyAge    = 30 * 24 * time.Hour
	historyLength = 50
)

// janitor removes what would otherwise pile up. It deletes no backup.
type janitor struct{ *Reconciler }

// NewJanitor needs the runs, to know which are at work.
func NewJanitor(rs *Reconciler) reconcile.Reconciler { return janitor{rs} }

func (j janitor) Reconcile(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
	// Logs are listed first, so that the object of each is known.
	logs := metav1.PartialObjectMetadataList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMapList"}}
	if err := j.ListLive(ctx, &logs, client.MatchingLabels{mark.Component: logComponent, mark.ManagedBy: mark.Product}); err != nil {
		return reconcile.Result{}, err
	}
	var locations v1alpha1.BackupStorageLocationList
	objects, err := runObjects(ctx, j.Operator)
	if err := errors.Join(err, j.ListLive(ctx, &locations)); err != nil {
		return reconcile.Result{}, err
	}
	var errs []error
	for _, object := range append(outdated(objects, time.Now()), orphanedBackups(objects, locations.Items)...) {
		if r, isRestore := object.(*v1alpha1.Restore); isRestore {
			if refused, err := j.wouldRefuse(ctx, r, locations.Items); !refused {
				errs = append(errs, err)
				continue
			}
		}
		errs = append(errs, j.Remove(ctx, object.DeepCopyObject().(client.Object)))
	}
	for i := range logs.Items {
		errs = append(errs, j.cleanUpAfter(ctx, &logs.Items[i], objects))
	}
	if err := errors.Join(errs...); err != nil {
		j.Log.Warn("tidying up is put off", "error", err)
	}
	return reconcile.Result{RequeueAfter: janitorInterval}, nil
}

// outdated returns the old Restores, and the old Backups that came to nothing.
func outdated(objects []client.Object, now time.Time) (old []client.Object) {
	type series struct{ namespace, kind, schedule string }
	history := map[series][]client.Object{}
	for _, object := range objects {
		b, isBackup := object.(*v1alpha1.Backup)
		if shared.RunStatus(object).Phase.Final() && catalog.Hold(object) == "" && (!isBackup || catalog.RecordOf(b) == "") {
			key := series{object.GetNamespace(), shared.KindOf(object), shared.ScheduleOf(object)}
			history[key] = append(history[key], object)
		}
	}
	ended := func(object client.Object) time.Time {
		return cmp.Or(shared.RunStatus(object).CompletionTimestamp, new(object.GetCreationTimestamp())).Time
	}
	for _, runs := range history {
		slices.SortFunc(runs, func(a, b client.Object) int { return ended(b).Compare(ended(a)) })
		for i, object := range runs {
			// However many there are, whoever waits for a run has an hour to see how it ended.
			if age := now.Sub(ended(object)); age > historyAge || i >= historyLength && age > time.Hour {
				old = append(old, object)
			}
		}
	}
	return old
}

// wouldRefuse reports whether the repository would refuse to repeat a Restore. Any other has to stay,
// or a tool that applies it from Git would have it run again, unasked and long after.
func (j janitor) wouldRefuse(ctx context.Context, r *v1alpha1.Restore, locations []v1alpha1.BackupStorageLocation) (refused bool, err error) {
	l := shared.LocationOf(r, locations)
	if !hasFinished(r) || r.Status.RecordUID == "" || l == nil || l.Status.Phase == v1alpha1.LocationUnavailable || j.CheckWritable(ctx, l) != nil {
		return false, nil
	}
	ctx, cancel := context.WithTimeout(ctx, surveyTimeout)
	defer cancel()
	err = j.Repos.Use(ctx, l, func(repo *repository.Repository) error {
		recorded, err := newRestoreWork(j.Operator, r, nil).recorded(ctx, repo)
		refused = recorded != nil
		return err
	})
	return refused, err
}

// orphanedBackups returns the Backups whose location is gone.
func orphanedBackups(objects []client.Object, locations []v1alpha1.BackupStorageLocation) []client.Object {
	return slices.DeleteFunc(slices.Clone(objects), func(object client.Object) bool {
		b, isBackup := object.(*v1alpha1.Backup)
		return !isBackup || catalog.RecordOf(b) == "" || shared.LocationOf(b, locations) != nil
	})
}

// cleanUpAfter finishes what a run's own tidying left undone, and removes a log that is no longer needed.
func (j janitor) cleanUpAfter(ctx context.Context, log *metav1.PartialObjectMetadata, objects []client.Object) error {
	run := runOfLog(log)
	i := slices.IndexFunc(objects, func(object client.Object) bool { return string(object.GetUID()) == run.UID })
	if j.isActive(types.UID(run.UID)) || i >= 0 && !shared.RunStatus(objects[i]).Phase.Final() {
		return nil
	}
	object := standIn(run)
	if i >= 0 {
		object = objects[i].DeepCopyObject().(client.Object)
		object.SetName(run.Name) // A tenant's is qualified.
	}
	tidy := shared.IsAnnotatedTrue(log, logTidyAnnotation)
	if !tidy {
		if err := abandon(ctx, j.Operator, object, log.Annotations[logLocationAnnotation], nil); err != nil {
			return err
		}
	}
	stored := &corev1.ConfigMap{ObjectMeta: log.ObjectMeta}
	var err error
	switch {
	case i < 0 || hasLogInRepository(object):
		err = j.Client.Delete(ctx, stored, client.Preconditions{ResourceVersion: &log.ResourceVersion})
	case !tidy:
		marked := stored.DeepCopy()
		shared.Annotate(marked, logTidyAnnotation, "true")
		err = j.Client.Patch(ctx, marked, shared.UnlessChanged(stored))
	}
	if apierrors.IsConflict(err) { // A new run has taken the name.
		return nil
	}
	return client.IgnoreNotFound(err)
}

// standIn takes the place of a run's object that has been deleted.
func standIn(run repository.Run) client.Object {
	meta := metav1.ObjectMeta{Name: run.Name, UID: types.UID(run.UID)}
	if run.Kind == v1alpha1.BackupKind {
		return &v1alpha1.Backup{ObjectMeta: meta}
	}
	return &v1alpha1.Restore{ObjectMeta: meta}
}

// abandon removes what a run has left that will not be resumed. journal may be nil.
func abandon(ctx context.Context, o *shared.Operator, object client.Object, locationName string, journal *run.Journal) error {
	ctx, cancel := context.WithTimeout(ctx, abandonTimeout)
	defer cancel()
	env := o.Env
	env.Journal = journal
	b, isBackup := object.(*v1alpha1.Backup)
	if !isBackup {
		return restore.Abandon(ctx, env, object.(*v1alpha1.Restore))
	}
	repo, unreachable := repositoryForCleanup(ctx, o, locationName)
	if repo != nil {
		defer repo.Release()
		env.Repo = repo.Repository
	}
	// Hooks and movers do not wait for the store.
	return errors.Join(backup.Abandon(ctx, env, b), unreachable)
}

// repositoryForCleanup returns nil for a location that is gone.
func repositoryForCleanup(ctx context.Context, o *shared.Operator, locationName string) (*shared.OpenRepository, error) {
	ctx, cancel := context.WithTimeout(ctx, shared.FinalCheckTimeout)
	defer cancel()
	l, err := o.LocationNamed(ctx, locationName)
	if locationName == "" || badinput.Is(err) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return o.Repos.Acquire(ctx, l)
}
