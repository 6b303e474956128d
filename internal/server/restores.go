package server

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"strings"

	"github.com/google/uuid"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/controller/shared"
	"cofferdam.dev/cofferdam/internal/engine/livelog"
	"cofferdam.dev/cofferdam/internal/engine/tenant"
	"cofferdam.dev/cofferdam/internal/objects/archive"
	"cofferdam.dev/cofferdam/internal/service/wire"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// withRestore lends out a restore's record. A tenant's is where one of its backups is.
func (c *call) withRestore(ctx context.Context, ref wire.Ref, use func(*archive.Restore) error) error {
	if c.guest == nil {
		return c.UseFor(ctx, c.namespace, ref.Location, func(_ *v1alpha1.BackupStorageLocation, repo *repository.Repository) error {
			stored, err := archive.OpenRestore(ctx, repo, ref.Key)
			if err != nil {
				return err
			}
			return use(stored)
		})
	}
	shelf, err := c.ShelfOf(ctx, c.guest.Tenancy)
	if err != nil {
		return err
	}
	for _, location := range append(slices.Compact(slices.Sorted(maps.Values(shelf.Locations))), c.guest.Limits.StorageLocation) {
		found := false
		failure := c.UseFor(ctx, c.namespace, location, func(_ *v1alpha1.BackupStorageLocation, repo *repository.Repository) error {
			stored, err := c.tenantsRestore(ctx, repo, ref.Key)
			if found = stored != nil; !found {
				return err
			}
			return use(stored)
		})
		if err = cmp.Or(err, failure); found {
			return failure
		}
	}
	return cmp.Or(err, badinput.Errorf("restore %q: %w", ref.Key, repository.ErrNotFound))
}

// tenantsRestore returns nil for another's too.
func (c *call) tenantsRestore(ctx context.Context, repo *repository.Repository, key string) (*archive.Restore, error) {
	if uuid.Validate(key) != nil {
		key = tenant.Qualify(c.guest.Owner(), key)
	}
	record, err := repo.Restore(ctx, key)
	if err != nil && !errors.Is(err, repository.ErrNotFound) {
		return nil, err
	}
	r := &record.Restore
	if !c.guest.Owns(r.Status.Tenant) {
		return nil, nil
	}
	r.Namespace, r.Name = c.namespace, tenant.Unqualify(r.Status.Tenant, r.Name)
	r.Spec.DataPath, r.Spec.StorageLocation = v1alpha1.DataPath{}, ""
	return archive.RestoreOf(repo, record), nil
}

// readRestore also gives the namespace that a tenant's restore wrote to, of which its report and log speak.
func (c *call) readRestore(ctx context.Context, ref wire.Ref, use func(r *archive.Restore, target string) error) error {
	return c.withRestore(ctx, ref, func(r *archive.Restore) error {
		target, err := c.targetOf(ctx, r.Record.Restore.Spec)
		if err != nil {
			return err
		}
		c.audit(ctx, true, slog.String("restore", r.Record.Restore.Name), slog.String("uid", string(r.Record.Restore.UID)))
		return use(r, target)
	})
}

func (c *call) targetOf(ctx context.Context, spec v1alpha1.RestoreSpec) (string, error) {
	target := tenant.Target(c.namespace, spec)
	if c.guest == nil || target == c.namespace {
		return target, nil
	}
	return target, c.Require(ctx, target, shared.ReadContents)
}

func getRestore(ctx context.Context, c *call, ref wire.Ref, _ func(wire.None) error) (found v1alpha1.Restore, err error) {
	err = c.withRestore(ctx, ref, func(r *archive.Restore) error {
		found = r.Record.Restore
		return nil
	})
	return found, err
}

// reportOf leaves out what a tenant may not list, as the restore's author may have had more rights.
func (c *call) reportOf(ctx context.Context, r *archive.Restore, target string) (*v1alpha1.Report, error) {
	report, err := r.Report(ctx)
	if err != nil || c.guest == nil {
		return report, err
	}
	mayList := c.guest.Lister(target)
	report.Objects = slices.DeleteFunc(report.Objects, func(object v1alpha1.ObjectResult) bool {
		if object.Namespace == "" || err != nil {
			return false
		}
		var shown bool
		shown, err = mayList(ctx, object.Resource)
		return !shown
	})
	return report, err
}

func restoreReport(ctx context.Context, c *call, ref wire.Ref, _ func(wire.None) error) (found v1alpha1.Report, err error) {
	err = c.readRestore(ctx, ref, func(r *archive.Restore, target string) error {
		report, err := c.reportOf(ctx, r, target)
		if err == nil {
			found = *report
		}
		return err
	})
	return found, err
}

func restoreLog(ctx context.Context, c *call, ref wire.Ref, _ func(wire.None) error) (wire.None, error) {
	return wire.None{}, c.readRestore(ctx, ref, func(r *archive.Restore, target string) error {
		if whole, err := c.maySeeLogs(ctx, target); err != nil {
			return err
		} else if whole {
			return r.Log(ctx, c.answer)
		}
		report, err := c.reportOf(ctx, r, target)
		if err != nil {
			return err
		}
		return writeOutcomes(c.answer, report)
	})
}

func liveLog(ctx context.Context, c *call, name wire.RunName, _ func(wire.None) error) (none wire.None, err error) {
	target := c.namespace
	switch name.Kind {
	case v1alpha1.BackupKind:
	case v1alpha1.RestoreKind:
		var r v1alpha1.Restore
		if err := c.Client.Get(ctx, client.ObjectKey{Namespace: c.namespace, Name: name.Name}, &r); err != nil {
			return none, client.IgnoreNotFound(err)
		}
		target, err = c.targetOf(ctx, r.Spec)
	default:
		return none, badinput.Errorf("kind %q: give %s or %s", name.Kind, v1alpha1.BackupKind, v1alpha1.RestoreKind)
	}
	if err == nil {
		err = c.Require(ctx, target, shared.ReachData)
	}
	if err != nil {
		return none, err
	}
	c.audit(ctx, true, slog.String(strings.ToLower(name.Kind), name.Name))
	text, err := livelog.Read(ctx, c.Env.Cluster.Typed, c.Env.Namespace, name.Kind, tenant.Qualify(c.guest.Owner(), name.Name))
	if err == nil {
		_, err = c.Write(text)
	}
	return none, err
}
