package server

import (
	"cmp"
	"context"
	"encoding/json"
	"log/slog"
	"time"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/engine/backup"
	"cofferdam.dev/cofferdam/internal/engine/restore"
	"cofferdam.dev/cofferdam/internal/engine/tenant"
	"cofferdam.dev/cofferdam/internal/service"
	"cofferdam.dev/cofferdam/internal/service/direct"
	"cofferdam.dev/cofferdam/internal/service/wire"
	"cofferdam.dev/cofferdam/internal/storage/location"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

func previewBackup(ctx context.Context, c *call, request wire.Preview, _ func(wire.None) error) (none wire.Previewed[v1alpha1.BackupStatus], _ error) {
	b, err := tenant.Decode[v1alpha1.Backup](request.Object)
	if err == nil {
		b.Spec, err = tenant.ConfineBackup(c.namespace, b.Spec)
	}
	if err == nil {
		err = c.guest.CheckBackup(ctx, b.Spec)
	}
	if err != nil {
		return none, err
	}
	l, err := c.WritableLocation(ctx, c.guest.Tenancy)
	if err != nil {
		return none, err
	}
	env, err := c.guest.Env(c.envAt(l), c.namespace)
	if err != nil {
		return none, err
	}
	name := b.Name
	b.Namespace, b.Name, b.Status = c.namespace, tenant.Qualify(c.guest.Owner(), name), v1alpha1.BackupStatus{}
	location.FillBackup(b, l.Spec)
	report, err := backup.Preview(ctx, env, b)
	if err != nil {
		return none, err
	}
	return wire.Previewed[v1alpha1.BackupStatus]{Name: name, Status: b.Status, Report: report}, nil
}

func previewRestore(ctx context.Context, c *call, request wire.Preview, _ func(wire.None) error) (none wire.Previewed[v1alpha1.RestoreStatus], err error) {
	r := new(v1alpha1.Restore)
	var report *v1alpha1.Report
	if c.guest != nil {
		if r, err = tenant.Decode[v1alpha1.Restore](request.Object); err == nil {
			report, err = c.previewAsTenant(ctx, r)
		}
	} else if err = badinput.Mark(json.Unmarshal(request.Object, r)); err == nil {
		c.audit(ctx, true, slog.String("backup", r.Spec.BackupName), slog.String("schedule", r.Spec.ScheduleName))
		report, err = inArchive(ctx, c, request.Place, func(a service.Archive, ctx context.Context) (*v1alpha1.Report, error) {
			return a.PreviewRestore(ctx, r)
		})
	}
	if err != nil {
		return none, err
	}
	return wire.Previewed[v1alpha1.RestoreStatus]{Name: r.Name, Status: r.Status, Report: report}, nil
}

func (c *call) previewAsTenant(ctx context.Context, r *v1alpha1.Restore) (report *v1alpha1.Report, err error) {
	if r.Spec, err = tenant.ConfineRestore(c.namespace, r.Spec); err == nil {
		err = c.guest.CheckRestore(ctx, r.Spec)
	}
	if err != nil {
		return nil, err
	}
	name := cmp.Or(r.Name, service.RestoreName(r.Spec, time.Now()))
	defer func() { r.Name = name }()
	r.Namespace, r.Name, r.UID, r.Status = c.namespace, tenant.Qualify(c.guest.Owner(), name), "", v1alpha1.RestoreStatus{}
	if err := restore.Validate(r); err != nil {
		return nil, err
	}
	b, at, err := c.guest.FindSource(ctx, r.Spec)
	if err != nil {
		return nil, err
	}
	c.audit(ctx, true, slog.String("backup", b.Name), slog.String("uid", string(b.UID)))
	err = c.UseFor(ctx, c.namespace, at, func(l *v1alpha1.BackupStorageLocation, repo *repository.Repository) error {
		env, err := c.guest.Env(c.envAt(l), tenant.Target(c.namespace, r.Spec))
		if env.Repo = repo; err == nil {
			env.Tenant.Source, err = c.guest.Open(ctx, repo, b.UID)
		}
		if err == nil {
			report, err = direct.PreviewRestore(ctx, env, r)
		}
		return err
	})
	return report, err
}
