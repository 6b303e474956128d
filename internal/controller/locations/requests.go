package locations

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/controller/metrics"
	"cofferdam.dev/cofferdam/internal/controller/shared"
	"cofferdam.dev/cofferdam/internal/engine/backup"
	"cofferdam.dev/cofferdam/internal/engine/catalog"
	"cofferdam.dev/cofferdam/internal/engine/tenant"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

const deleteTimeout = 5 * time.Minute

// BackupRequests takes holds and deletions from the annotations of finished Backups to the repository.
type BackupRequests struct{ *shared.Operator }

// Reconcile records a hold, or deletes the backup.
func (q BackupRequests) Reconcile(ctx context.Context, b *v1alpha1.Backup) (reconcile.Result, error) {
	if !b.Status.Phase.Final() || !catalog.IsHoldPending(b) && !shared.IsAnnotatedTrue(b, v1alpha1.DeleteAnnotation) || !q.Serves(ctx, b) {
		return reconcile.Result{}, nil
	}
	b, err := shared.Reread(ctx, q.Operator, b)
	if err != nil {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	if catalog.IsHoldPending(b) {
		err = q.writeRecord(ctx, b, func(repo *repository.Repository) error { return recordHold(ctx, q.Operator, repo, b) })
		if shared.IsLasting(err) {
			q.Announce(b, false, "HoldNotRecorded", err.Error())
			err = nil
		}
	}
	if shared.IsAnnotatedTrue(b, v1alpha1.DeleteAnnotation) {
		err = answerDelete(ctx, q.Operator, b, q.delete(ctx, b))
	}
	return reconcile.Result{}, client.IgnoreNotFound(err)
}

func (q BackupRequests) delete(ctx context.Context, b *v1alpha1.Backup) error {
	if hold := catalog.Hold(b); hold != "" {
		return fmt.Errorf("it is held (%s): remove the annotation %s first", hold, v1alpha1.HoldAnnotation)
	}
	if catalog.RecordOf(b) == "" {
		return nil
	}
	switch user, err := q.UserOf(ctx, b.Namespace, b); {
	case err != nil:
		return err
	case user != "":
		return fmt.Errorf("%s is using it: try again when that has ended", user)
	}
	recorded := b.DeepCopy()
	recorded.UID = types.UID(catalog.RecordOf(b))
	if t := b.Status.Tenant; t != nil && !q.AtHome(b) {
		recorded.Name = tenant.Qualify(t, cmp.Or(b.Annotations[shared.RecordNameAnnotation], b.Name))
	}
	err := q.writeRecord(ctx, b, func(repo *repository.Repository) error { return deleteBackup(ctx, q.Operator, repo, b, recorded) })
	if errors.Is(err, errNotTheirs) {
		return nil
	}
	return err
}

var errNotTheirs = badinput.Errorf("the namespace has no such backup")

// writeRecord is writeTo for a Backup. A tenant's labels and annotations can name any record, so that has the last word on whose it is.
func (q BackupRequests) writeRecord(ctx context.Context, b *v1alpha1.Backup, write func(*repository.Repository) error) error {
	uid := catalog.RecordOf(b)
	return writeTo(ctx, q.Operator, b, func(l *v1alpha1.BackupStorageLocation, repo *repository.Repository) error {
		if !q.AtHome(b) {
			t, err := q.Tenancy(ctx, b.Namespace)
			if err != nil {
				return err
			}
			switch record, err := repo.Backup(ctx, uid); {
			case err != nil && !errors.Is(err, repository.ErrNotFound) && b.Status.RecordUID != "":
				return q.HideLocation(b.Namespace, err)
			case err != nil, t == nil, string(record.Backup.UID) != uid, !t.Owns(record.Backup.Status.Tenant):
				return errNotTheirs
			}
		}
		err := write(repo)
		if q.SelfService {
			q.Reindex(ctx, l, repo, types.UID(uid))
		}
		return err
	})
}

// deleteBackup deletes the record of b's UID, unless it is held. Warnings go to the Events of regarding.
func deleteBackup(ctx context.Context, o *shared.Operator, repo *repository.Repository, regarding client.Object, b *v1alpha1.Backup) error {
	defer o.Activity.Begin()()
	ctx, cancel := context.WithTimeout(ctx, deleteTimeout)
	defer cancel()
	env := o.Env
	env.Repo = repo
	warnings, err := backup.Delete(ctx, env, repository.BackupRecord{Backup: *b})
	if errors.Is(err, backup.ErrBeingRead) {
		return err
	}
	if err != nil {
		if _, lookErr := repo.Backup(ctx, string(b.UID)); errors.Is(lookErr, repository.ErrNotFound) {
			return nil // Another client was first.
		}
	}
	for _, warning := range warnings {
		o.Announce(regarding, false, "SnapshotLeft", warning)
		o.Log.Warn(warning, "backup", b.Name)
	}
	o.Metrics.Deleted(metrics.ScheduleLabel(b.Status.Tenant, catalog.ScheduleOf(b)), err)
	return err
}

func recordHold(ctx context.Context, o *shared.Operator, repo *repository.Repository, b *v1alpha1.Backup) error {
	hold := catalog.Hold(b)
	err := repo.AnnotateBackup(ctx, catalog.RecordOf(b), v1alpha1.HoldAnnotation, hold)
	if errors.Is(err, repository.ErrNotFound) {
		return badinput.Mark(err)
	}
	if err != nil {
		return err
	}
	_, err = shared.EditMeta(ctx, o, b, func(b *v1alpha1.Backup) { shared.Annotate(b, catalog.RecordedHoldAnnotation, hold) })
	return err
}

// RestoreRequests takes deletions from the annotations of finished Restores to the repository.
type RestoreRequests struct{ *shared.Operator }

// Reconcile deletes the restore's record, if that is asked for.
func (q RestoreRequests) Reconcile(ctx context.Context, r *v1alpha1.Restore) (reconcile.Result, error) {
	if !r.Status.Phase.Final() || !shared.IsAnnotatedTrue(r, v1alpha1.DeleteAnnotation) || !q.Serves(ctx, r) {
		return reconcile.Result{}, nil
	}
	var err error
	if uid := r.Status.RecordUID; uid != "" {
		err = writeTo(ctx, q.Operator, r, func(_ *v1alpha1.BackupStorageLocation, repo *repository.Repository) error {
			return repo.DeleteRestore(ctx, uid)
		})
	}
	if errors.Is(err, repository.ErrNotFound) {
		err = nil
	}
	return reconcile.Result{}, client.IgnoreNotFound(answerDelete(ctx, q.Operator, r, err))
}

// writeTo lends out the repository that has an object's record, if it may be written.
func writeTo(ctx context.Context, o *shared.Operator, object client.Object, write func(*v1alpha1.BackupStorageLocation, *repository.Repository) error) error {
	var all v1alpha1.BackupStorageLocationList
	if err := o.Cached(ctx, &all); err != nil {
		return err
	}
	l := shared.LocationOf(object, all.Items)
	if l == nil {
		return badinput.Errorf("its location, %s, is gone", object.GetLabels()[v1alpha1.LocationLabel])
	}
	if err := o.CheckWritable(ctx, l); err != nil {
		return o.HideLocation(object.GetNamespace(), err)
	}
	defer o.WakeLocation(l.Name)
	return o.UseFor(ctx, object.GetNamespace(), l.Name, write)
}

// answerDelete removes the object, or else says why not and drops the request, so that it cannot strike long after.
func answerDelete(ctx context.Context, o *shared.Operator, object client.Object, refusal error) error {
	if refusal == nil {
		o.Log.Info("deleted on request", "kind", shared.KindOf(object), "run", object.GetName())
		return o.Remove(ctx, object)
	}
	if ctx.Err() != nil {
		return refusal
	}
	const reason = "DeleteRefused"
	o.Announce(object, false, reason, refusal.Error())
	_, err := shared.EditStatus(ctx, o, object, func(object client.Object) {
		shared.Observe(object, &shared.RunStatus(object).Observed).Set(v1alpha1.ConditionStalled, true, reason, refusal.Error())
	})
	if err == nil {
		_, err = shared.EditMeta(ctx, o, object, func(object client.Object) { shared.Annotate(object, v1alpha1.DeleteAnnotation, "") })
	}
	return err
}
