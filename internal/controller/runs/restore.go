package runs

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/controller/shared"
	"cofferdam.dev/cofferdam/internal/engine/catalog"
	"cofferdam.dev/cofferdam/internal/engine/restore"
	"cofferdam.dev/cofferdam/internal/engine/run"
	"cofferdam.dev/cofferdam/internal/engine/tenant"
	"cofferdam.dev/cofferdam/internal/objects/archive"
	"cofferdam.dev/cofferdam/internal/objects/policy"
	"cofferdam.dev/cofferdam/internal/storage/location"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// surveyTimeout bounds finding out which namespaces a restore writes to.
const surveyTimeout = time.Minute

type restoreWork struct {
	*shared.Operator

	restore *v1alpha1.Restore
	// tenant is nil for an administrator's.
	tenant *tenantRun
	// surveying is a lock on namespaces, which other runs ask for.
	surveying  chan struct{}
	namespaces []string
}

func newRestoreWork(o *shared.Operator, r *v1alpha1.Restore, t *tenantRun) *restoreWork {
	return &restoreWork{Operator: o, restore: r, tenant: t, surveying: make(chan struct{}, 1)}
}

// meant returns the backup that the restore asks for, if it is among these, or else nil.
func (w *restoreWork) meant(backups []*v1alpha1.Backup) *v1alpha1.Backup {
	spec := w.restore.Spec
	if spec.ScheduleName != "" {
		newest, _ := restore.NewestOfSchedule(backups, spec, w.Env.ClusterName) // The engine gives the reason.
		return newest
	}
	if i := slices.IndexFunc(backups, func(b *v1alpha1.Backup) bool { return b.Name == spec.BackupName }); i >= 0 {
		return backups[i]
	}
	return nil
}

func (w *restoreWork) amongObjects(objects []v1alpha1.Backup) *v1alpha1.Backup {
	return w.meant(slices.DeleteFunc(catalog.Of(objects), func(b *v1alpha1.Backup) bool { return catalog.RecordOf(b) == "" }))
}

func (w *restoreWork) inRepository(ctx context.Context, repo *repository.Repository) (*v1alpha1.Backup, error) {
	records, err := repo.Backups(ctx)
	return w.meant(repository.BackupsOf(records)), err
}

func (w *restoreWork) locate(ctx context.Context) (*v1alpha1.BackupStorageLocation, error) {
	if w.tenant != nil {
		return w.tenant.locateRestore(ctx, w.restore)
	}
	spec := w.restore.Spec
	if err := errors.Join(restore.Validate(w.restore), repository.ValidateDataPath(spec.Cache, spec.Transfer)); err != nil {
		return nil, err
	}
	var (
		backups   v1alpha1.BackupList
		locations v1alpha1.BackupStorageLocationList
	)
	if err := w.Cached(ctx, &backups, &locations); err != nil {
		return nil, err
	}
	if spec.StorageLocation != "" || len(locations.Items) < 2 {
		return w.LocationNamed(ctx, spec.StorageLocation)
	}
	if b := w.amongObjects(backups.Items); b != nil {
		if l := shared.LocationOf(b, locations.Items); l != nil {
			return l, nil
		}
	}
	// The backup may not have been mirrored yet.
	var away error
	for i := range locations.Items {
		var found *v1alpha1.Backup
		err := w.Repos.Use(ctx, &locations.Items[i], func(repo *repository.Repository) (err error) {
			found, err = w.inRepository(ctx, repo)
			return err
		})
		if found != nil {
			return &locations.Items[i], nil
		}
		if err != nil && !shared.IsLasting(err) && locations.Items[i].Status.Phase != v1alpha1.LocationUnavailable {
			away = err
		}
	}
	if away != nil {
		return nil, away
	}
	return w.LocationNamed(ctx, "") // The engine says there what is missing.
}

// backupInRepository returns the repository's name for the backup in the spec, whose object may have had to take another.
func (w *restoreWork) backupInRepository(ctx context.Context, l *v1alpha1.BackupStorageLocation) string {
	name := w.restore.Spec.BackupName
	var b v1alpha1.Backup
	if name == "" || w.Client.Get(ctx, w.Request(name).NamespacedName, &b) != nil || b.Labels[v1alpha1.LocationLabel] != catalog.Label(l.Name) {
		return name
	}
	return cmp.Or(b.Annotations[shared.RecordNameAnnotation], name)
}

// targets returns the namespaces that the restore writes to.
func (w *restoreWork) targets(ctx context.Context) (_ []string, err error) {
	if w.tenant != nil {
		return []string{tenant.Target(w.tenant.Namespace, w.restore.Spec)}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, surveyTimeout)
	defer cancel()
	select {
	case w.surveying <- struct{}{}:
		defer func() { <-w.surveying }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if w.namespaces != nil {
		return w.namespaces, nil
	}
	sources, err := w.sources(ctx)
	if err != nil && !shared.IsLasting(err) { // A restore that is bound to fail writes nowhere.
		return nil, err
	}
	selects := policy.SelectsNamespace(w.restore.Spec.Selection)
	w.namespaces = []string{}
	for _, source := range sources {
		if selects(source) {
			w.namespaces = append(w.namespaces, cmp.Or(w.restore.Spec.NamespaceMapping[source], source))
		}
	}
	return w.namespaces, nil
}

func (w *restoreWork) sources(ctx context.Context) (namespaces []string, err error) {
	if inPlace := w.restore.Spec.InPlace; inPlace != nil && len(inPlace.Volumes) > 0 {
		for _, volume := range inPlace.Volumes {
			namespace, _, _ := strings.Cut(volume, "/")
			namespaces = append(namespaces, namespace)
		}
		return namespaces, nil
	}
	l, err := w.locate(ctx)
	if err != nil {
		return nil, err
	}
	err = w.Repos.Use(ctx, l, func(repo *repository.Repository) error {
		name := w.backupInRepository(ctx, l)
		if name == "" {
			b, err := w.inRepository(ctx, repo)
			if b == nil {
				return err
			}
			name = b.Name
		}
		stored, err := archive.OpenBackup(ctx, repo, name)
		if err == nil {
			_, namespaces, err = stored.Inventory(ctx)
		}
		return err
	})
	return namespaces, err
}

// conflicts returns the restores into the same namespaces. A restore is urgent, and waits for no backup.
func (w *restoreWork) conflicts(ctx context.Context, earlier []*execution) (blockers []*execution, err error) {
	for _, other := range earlier {
		rival, isRestore := other.work.(*restoreWork)
		if !isRestore {
			continue
		}
		own, err := w.targets(ctx)
		if err != nil {
			return nil, err
		}
		theirs, err := rival.targets(ctx)
		if err != nil || slices.ContainsFunc(own, func(namespace string) bool { return slices.Contains(theirs, namespace) }) {
			blockers = append(blockers, other)
		}
	}
	return blockers, nil
}

func (w *restoreWork) recorded(ctx context.Context, repo *repository.Repository) (client.Object, error) {
	record, err := repo.Restore(ctx, cmp.Or(w.restore.Status.RecordUID, string(w.restore.UID)))
	if errors.Is(err, repository.ErrNotFound) {
		return nil, nil
	}
	r := &record.Restore
	if err != nil || !hasFinished(r) {
		return nil, err
	}
	r.Status.RecordUID = string(r.UID)
	return r, nil
}

// hasFinished is false of a restore that ended early, and can be resumed.
func hasFinished(r *v1alpha1.Restore) bool {
	return r.Status.Phase == v1alpha1.PhaseCompleted || r.Status.Phase == v1alpha1.PhasePartiallyFailed
}

func (w *restoreWork) perform(ctx context.Context, env run.Env, l *v1alpha1.BackupStorageLocation, started metav1.Time) (client.Object, *v1alpha1.Report, error) {
	object := w.restore
	if w.tenant != nil {
		object = w.tenant.object.(*v1alpha1.Restore)
	}
	live, err := shared.Reread(ctx, w.Operator, object)
	if err != nil {
		return nil, nil, err
	}
	original, err := w.OriginalOf(ctx, l)
	if err != nil {
		return nil, nil, err
	}
	// A copy is to have only its original's records. The shared client stays writable, for pruning.
	if config := env.Repo.Config(); original != "" && !config.ReadOnly {
		config.ReadOnly, config.Leases = true, true
		if env.Repo, err = env.Repo.Reopen(ctx, config); err != nil {
			return nil, nil, err
		}
		defer shared.CloseRepository(env.Repo)
	}
	r := &v1alpha1.Restore{ObjectMeta: shared.PortableMeta(live), Spec: *w.restore.Spec.DeepCopy()}
	if r.Name = w.restore.Name; w.tenant == nil {
		r.Spec.BackupName = w.backupInRepository(ctx, l)
	} else if env, err = w.tenant.restoreEnv(ctx, env, w.restore, live.Status.BackupName); err != nil {
		return nil, nil, err
	}
	location.FillDataPath(&r.Spec.DataPath, l.Spec)
	r.Status.StartTimestamp, r.Status.BackupName, r.Status.RecordUID = &started, live.Status.BackupName, live.Status.RecordUID
	if live.Status.BackupName != "" {
		r.Status.Attempts = max(live.Status.Attempts, 2) // An earlier try got as far as its plan.
	}
	plan, err := restore.NewPlan(ctx, env, r)
	if err != nil {
		return nil, nil, w.explain(ctx, err)
	}
	// From here on the schedule's other backups may expire, and a resumed restore keeps to this one.
	_, err = shared.EditStatus(ctx, w.Operator, live, func(live *v1alpha1.Restore) {
		live.Status.BackupName, live.Status.RecordUID = r.Status.BackupName, r.Status.RecordUID
	})
	if err != nil {
		return nil, nil, err
	}
	report, err := plan.Apply(ctx)
	return r, report, err
}

// explain tells why the repository lacks a backup that the user can see as an object.
func (w *restoreWork) explain(ctx context.Context, err error) error {
	var b v1alpha1.Backup
	name := w.restore.Spec.BackupName
	if name == "" || w.tenant != nil || !errors.Is(err, repository.ErrNotFound) || w.Live.Get(ctx, w.Request(name).NamespacedName, &b) != nil || catalog.RecordOf(&b) != "" {
		return err
	}
	return badinput.Errorf("backup %s is %s, so there is nothing to restore: make a Restore once its backup is Completed", name, cmp.Or(b.Status.Phase, v1alpha1.PhaseNew))
}
