package runs

import (
	"cmp"
	"context"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/controller/shared"
	"cofferdam.dev/cofferdam/internal/engine/backup"
	"cofferdam.dev/cofferdam/internal/engine/catalog"
	"cofferdam.dev/cofferdam/internal/engine/restore"
	"cofferdam.dev/cofferdam/internal/engine/run"
	"cofferdam.dev/cofferdam/internal/engine/tenant"
	"cofferdam.dev/cofferdam/internal/progress"
)

// tenantRun is what a tenant's run does besides an administrator's. The work itself has
// the object as the repository is to know it: with a qualified name, and a confined spec.
type tenantRun struct {
	*Reconciler
	*tenant.Tenancy

	object client.Object
	// refusal is for what the spec may not ask.
	refusal error
}

// asRecorded returns a copy of a tenant's object under the name, labels and spec with which it runs.
func asRecorded(rs *Reconciler, t *tenant.Tenancy, object client.Object) (client.Object, *tenantRun) {
	own, recorded := &tenantRun{Reconciler: rs, Tenancy: t, object: object}, object.DeepCopyObject().(client.Object)
	recorded.SetName(tenant.Qualify(t.Owner(), object.GetName()))
	switch recorded := recorded.(type) {
	case *v1alpha1.Backup:
		recorded.Spec, own.refusal = tenant.ConfineBackup(t.Namespace, recorded.Spec)
		tenant.SetSeries(recorded, t.Series(catalog.ScheduleOf(recorded)))
	case *v1alpha1.Restore:
		recorded.Spec, own.refusal = tenant.ConfineRestore(t.Namespace, recorded.Spec)
	}
	own.refusal = cmp.Or(own.refusal, tenant.CheckName(t.Namespace, object.GetName(), 0))
	return recorded, own
}

// author checks the rights anew for each try.
func (r *tenantRun) author(ctx context.Context, recorded client.Object) (*shared.Guest, error) {
	if r.refusal != nil {
		return nil, r.refusal
	}
	g, err := r.AuthorOf(ctx, r.Tenancy, r.object)
	if err != nil {
		return nil, err
	}
	if b, isBackup := recorded.(*v1alpha1.Backup); isBackup {
		return g, g.CheckBackup(ctx, b.Spec)
	}
	return g, g.CheckRestore(ctx, recorded.(*v1alpha1.Restore).Spec)
}

// locateBackup also applies the limits that can be applied beforehand.
func (r *tenantRun) locateBackup(ctx context.Context, b *v1alpha1.Backup) (*v1alpha1.BackupStorageLocation, error) {
	if _, err := r.author(ctx, b); err != nil {
		return nil, err
	}
	l, err := r.WritableLocation(ctx, r.Tenancy)
	if err := cmp.Or(backup.Validate(b), err); err != nil {
		return nil, err
	}
	if r.MinInterval() > 0 && b.Status.StartTimestamp == nil {
		shelf, err := r.ShelfOf(ctx, r.Tenancy)
		if err != nil {
			return nil, err
		}
		if next := r.NextStart(b, r.lastStart(r.Tenancy, shelf)); time.Until(next) > 0 {
			return nil, badinput.Errorf("namespace %s may back up every %s: the next may start at %s", r.Namespace, r.MinInterval(), next.Add(time.Second).UTC().Format(time.RFC3339))
		}
	}
	return l, nil
}

// backUp runs a backup with its author's rights, and stops it as soon as it is too large.
func (r *tenantRun) backUp(ctx context.Context, env run.Env, l *v1alpha1.BackupStorageLocation, confined, b *v1alpha1.Backup) (*v1alpha1.Report, error) {
	g, err := r.author(ctx, confined)
	if err != nil {
		return nil, err
	}
	if env, err = g.Env(env, r.Namespace); err != nil {
		return nil, err
	}
	env.Tenant.Run.Schedule = shared.ScheduleOf(r.object)
	if r.Limits.MaxBackups != nil || r.Limits.MaxBytes != nil {
		used, err := r.UsageAfter(ctx, r.Tenancy, l, b)
		if err := cmp.Or(err, r.CheckRoom(used, 0)); err != nil {
			return nil, err
		}
		env.Tenant.Admit = func(bytes int64) error { return r.CheckRoom(used, bytes) }
		var stop context.CancelCauseFunc
		ctx, stop = context.WithCancelCause(ctx)
		defer stop(nil)
		go watchSize(ctx, env.Progress, env.Tenant.Admit, stop)
	}
	r.tenants.began.Store(r.UID, b.Status.StartTimestamp.Time)
	report, err := backup.Run(ctx, env, b)
	if cause := context.Cause(ctx); err != nil && badinput.Is(cause) {
		return nil, cause
	}
	return report, err
}

func watchSize(ctx context.Context, reporter progress.Reporter, admit func(bytes int64) error, stop context.CancelCauseFunc) {
	shared.Every(ctx, logInterval, func() {
		if err := admit(reporter.(*tracker).progress().BytesDone); err != nil {
			stop(err)
		}
	})
}

// source returns the backup that a restore means. One that has begun keeps to the backup that it began with.
func (r *tenantRun) source(ctx context.Context, recorded *v1alpha1.Restore, begun string) (g *shared.Guest, b *v1alpha1.Backup, location string, err error) {
	if g, err = r.author(ctx, recorded); err != nil {
		return nil, nil, "", err
	}
	if begun != "" && recorded.Spec.ScheduleName != "" {
		b, location, err = g.Find(ctx, begun)
	} else {
		b, location, err = g.FindSource(ctx, recorded.Spec)
	}
	return g, b, location, err
}

func (r *tenantRun) locateRestore(ctx context.Context, recorded *v1alpha1.Restore) (*v1alpha1.BackupStorageLocation, error) {
	if err := restore.Validate(recorded); err != nil {
		return nil, err
	}
	_, _, location, err := r.source(ctx, recorded, recorded.Status.BackupName)
	if err != nil {
		return nil, err
	}
	l, err := r.LocationNamed(ctx, location)
	return l, r.HideLocation(r.Namespace, err)
}

// restoreEnv has the author's rights, and the part of the backup that the author may read.
func (r *tenantRun) restoreEnv(ctx context.Context, env run.Env, recorded *v1alpha1.Restore, begun string) (run.Env, error) {
	g, b, _, err := r.source(ctx, recorded, begun)
	if err != nil {
		return env, err
	}
	if env, err = g.Env(env, tenant.Target(r.Namespace, recorded.Spec)); err != nil {
		return env, err
	}
	env.Tenant.Source, err = g.Open(ctx, env.Repo, b.UID)
	return env, err
}

// markOwner tells from the start whose a run is, so that whoever cleans up after it can find its name.
func (r *execution) markOwner(object client.Object) {
	if r.tenancy == nil {
		return
	}
	switch object := object.(type) {
	case *v1alpha1.Backup:
		object.Status.Tenant = cmp.Or(object.Status.Tenant, r.tenancy.Owner())
	case *v1alpha1.Restore:
		object.Status.Tenant = cmp.Or(object.Status.Tenant, r.tenancy.Owner())
	}
}
