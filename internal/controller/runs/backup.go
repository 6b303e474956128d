package runs

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/controller/shared"
	"cofferdam.dev/cofferdam/internal/data/hook"
	"cofferdam.dev/cofferdam/internal/engine/backup"
	"cofferdam.dev/cofferdam/internal/engine/catalog"
	"cofferdam.dev/cofferdam/internal/engine/run"
	"cofferdam.dev/cofferdam/internal/objects/policy"
	"cofferdam.dev/cofferdam/internal/storage/location"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

type backupWork struct {
	*shared.Operator

	backup *v1alpha1.Backup
	// tenant is nil for an administrator's.
	tenant *tenantRun
}

func (w backupWork) locate(ctx context.Context) (*v1alpha1.BackupStorageLocation, error) {
	if w.tenant != nil {
		return w.tenant.locateBackup(ctx, w.backup)
	}
	if err := errors.Join(backup.Validate(w.backup), repository.ValidateDataPath(w.backup.Spec.Cache, w.backup.Spec.Transfer)); err != nil {
		return nil, err
	}
	l, err := w.LocationNamed(ctx, w.backup.Spec.StorageLocation)
	if err != nil {
		return nil, err
	}
	return l, w.CheckWritable(ctx, l)
}

// conflicts returns the backups of its Schedule; those that run hooks in the same pods, as one would thaw what the other
// has frozen; and the restores into its namespaces, as half a restore is not worth keeping.
func (w backupWork) conflicts(ctx context.Context, earlier []*execution) ([]*execution, error) {
	selects := policy.SelectsNamespace(w.backup.Spec.Selection)
	var blockers []*execution
	rivals := map[*execution]func(string) bool{}
	for _, other := range earlier {
		switch work := other.work.(type) {
		case backupWork:
			if name := catalog.ScheduleOf(w.backup); name != "" && name == catalog.ScheduleOf(work.backup) {
				blockers = append(blockers, other)
			} else if w.tenant == nil || work.tenant == nil { // Two tenants have no pod in common.
				rivals[other] = policy.SelectsNamespace(work.backup.Spec.Selection)
			}
		case *restoreWork:
			if targets, err := work.targets(ctx); err != nil || slices.ContainsFunc(targets, selects) {
				blockers = append(blockers, other)
			}
		}
	}
	if len(rivals) == 0 {
		return blockers, nil
	}
	var shared []string
	err := w.EachMeta(ctx, "namespaces", func(namespace *metav1.PartialObjectMetadata) {
		for _, rivalSelects := range rivals {
			if selects(namespace.Name) && rivalSelects(namespace.Name) {
				shared = append(shared, namespace.Name)
				return
			}
		}
	})
	if err != nil {
		return nil, err
	}
	err = w.EachPod(ctx, shared, func(pod *corev1.Pod) {
		if !w.hasHooksIn(pod) {
			return
		}
		for rival, rivalSelects := range rivals {
			if rivalSelects(pod.Namespace) && rival.work.(backupWork).hasHooksIn(pod) {
				blockers = append(blockers, rival)
				delete(rivals, rival)
			}
		}
	})
	return blockers, err
}

func (w backupWork) hasHooksIn(pod *corev1.Pod) bool {
	return !hook.ForBackup(policy.NewHookScope, w.backup.Spec.Hooks, pod).Empty()
}

func (w backupWork) recorded(ctx context.Context, repo *repository.Repository) (client.Object, error) {
	record, err := repo.Backup(ctx, string(w.backup.UID))
	if errors.Is(err, repository.ErrNotFound) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	_ = repo.Maintenance().CompleteBackup(ctx, record.Backup.Name) // It restores all the same, and a verification tries again.
	return shared.AsRecorded(&record.Backup), nil
}

func (w backupWork) perform(ctx context.Context, env run.Env, l *v1alpha1.BackupStorageLocation, started metav1.Time) (client.Object, *v1alpha1.Report, error) {
	if err := w.CheckWritable(ctx, l); err != nil {
		return nil, nil, w.HideLocation(w.backup.Namespace, err)
	}
	b := &v1alpha1.Backup{ObjectMeta: shared.PortableMeta(w.backup), Spec: *w.backup.Spec.DeepCopy()}
	b.Status.StartTimestamp = &started
	location.FillBackup(b, l.Spec)
	var report *v1alpha1.Report
	var err error
	if w.tenant == nil {
		report, err = backup.Run(ctx, env, b)
	} else {
		report, err = w.tenant.backUp(ctx, env, l, w.backup, b)
	}
	if err != nil {
		return nil, nil, err
	}
	if w.SelfService {
		w.Reindex(ctx, l, env.Repo, b.UID)
	}
	return shared.AsRecorded(b), report, nil
}
