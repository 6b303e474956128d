package shared

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/engine/catalog"
	"cofferdam.dev/cofferdam/internal/engine/restore"
	"cofferdam.dev/cofferdam/internal/engine/run"
	"cofferdam.dev/cofferdam/internal/engine/tenant"
	"cofferdam.dev/cofferdam/internal/objects/archive"
	"cofferdam.dev/cofferdam/internal/option"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// Guest is a user at work for a tenant: the author of a run, or a client of the server.
type Guest struct {
	*tenant.Tenancy
	User

	operator *Operator
}

// Guest checks no right.
func (o *Operator) Guest(t *tenant.Tenancy, user authenticationv1.UserInfo) *Guest {
	return &Guest{t, o.User(user), o}
}

// AuthorOf returns the user for whom admission vouches as the author of a tenant's object.
func (o *Operator) AuthorOf(ctx context.Context, t *tenant.Tenancy, object client.Object) (*Guest, error) {
	voucher, err := o.Voucher(ctx, t.Namespace)
	if err != nil {
		return nil, err
	}
	stamp := tenant.StampOf(object)
	if !stamp.IsVouchedBy(voucher) {
		advice := "make it again"
		if _, isSchedule := object.(*v1alpha1.Schedule); isSchedule {
			advice = "to become its author, run `cofferdam schedule unpause`, or set its annotation " + v1alpha1.AuthorAnnotation + " to anything"
		}
		return nil, badinput.Errorf("its author is not known, as it was made before this installation had self-service, or restored by an administrator: %s", advice)
	}
	g := o.Guest(t, stamp.UserInfo)
	return g, g.CheckAccount(ctx)
}

// CheckBackup refuses a spec whose author lacks the rights for it. spec has been confined.
func (g *Guest) CheckBackup(ctx context.Context, spec v1alpha1.BackupSpec) error {
	if err := g.Require(ctx, g.Namespace, CreateBackups); err != nil || spec.SkipVolumeData {
		return err
	}
	return g.requireData(ctx, g.Namespace)
}

func (g *Guest) requireData(ctx context.Context, namespace string) error {
	if err := g.Require(ctx, namespace, ReachData); err != nil {
		return fmt.Errorf("%w, and so may not reach volume data; %s does without", err, option.SkipVolumeData)
	}
	return nil
}

// CheckRestore is CheckBackup for a restore.
func (g *Guest) CheckRestore(ctx context.Context, spec v1alpha1.RestoreSpec) error {
	target := tenant.Target(g.Namespace, spec)
	if err := cmp.Or(g.Require(ctx, g.Namespace, CreateRestores), g.Require(ctx, g.Namespace, ReadContents)); err != nil {
		return err
	}
	if target != g.Namespace {
		if err := g.checkClone(ctx, target); err != nil {
			return err
		}
	}
	if spec.SkipVolumeData {
		return nil
	}
	return cmp.Or(g.requireData(ctx, g.Namespace), g.requireData(ctx, target))
}

func (g *Guest) checkClone(ctx context.Context, target string) error {
	if err := g.Require(ctx, target, CreateRestores); err != nil {
		return err
	}
	// Whoever can write to this namespace's Git repository would otherwise act in every other.
	switch everywhere, err := g.May(ctx, metav1.NamespaceAll, CreateRestores); {
	case err != nil:
		return err
	case everywhere:
		return badinput.Errorf("%s has rights in every namespace, and may be applying this for someone who has not: such a user clones from Cofferdam's own namespace", g.Username)
	}
	other, err := g.operator.Tenancy(ctx, target)
	if other == nil && err == nil {
		return badinput.Errorf("a tenant cannot restore into namespace %s", target)
	}
	return err
}

// Env returns the surroundings of a run that has the user's rights, and those only here and in target.
func (g *Guest) Env(base run.Env, target string) (env run.Env, err error) {
	env = base
	env.Tenant = &run.Tenant{Run: *g.Owner(), Platform: base.Cluster}
	env.Tenant.Run.Author = g.Username
	env.Cluster, err = base.Cluster.As(g.UserInfo, g.Namespace, target)
	return env, err
}

// Find returns one of the backups that the tenant sees, by name or UID, and the name of its location.
func (g *Guest) Find(ctx context.Context, key string) (_ *v1alpha1.Backup, location string, err error) {
	shelf, err := g.operator.ShelfOf(ctx, g.Tenancy)
	if err != nil {
		return nil, "", err
	}
	// An object may have had to take another name than its record's.
	var object v1alpha1.Backup
	wanted, hasObject := key, g.operator.Client.Get(ctx, client.ObjectKey{Namespace: g.Namespace, Name: key}, &object) == nil
	if hasObject {
		wanted = cmp.Or(catalog.RecordOf(&object), string(object.UID))
	}
	switch b := tenant.Named(shelf.Backups, wanted); {
	case b != nil:
		return b, shelf.Locations[b.UID], nil
	case hasObject && !catalog.IsUsable(&object):
		return nil, "", badinput.Errorf("backup %s is %s, so there is nothing to read or restore", key, cmp.Or(object.Status.Phase, v1alpha1.PhaseNew))
	}
	return nil, "", badinput.Errorf("backup %q: %w%s", key, repository.ErrNotFound, catalog.Suggest(key, shelf.Backups, time.Now()))
}

// FindSource is Find for the backup that a restore means.
func (g *Guest) FindSource(ctx context.Context, spec v1alpha1.RestoreSpec) (_ *v1alpha1.Backup, location string, err error) {
	if spec.ScheduleName == "" {
		return g.Find(ctx, spec.BackupName)
	}
	shelf, err := g.operator.ShelfOf(ctx, g.Tenancy)
	if err != nil {
		return nil, "", err
	}
	b, err := restore.NewestOfSchedule(tenant.OfSchedule(shelf.Backups, spec.ScheduleName), spec, g.operator.Env.ClusterName)
	if err != nil {
		return nil, "", err
	}
	return b, shelf.Locations[b.UID], nil
}

// Open returns a backup of which only as much can be read as is the tenant's, and as the user could read live.
func (g *Guest) Open(ctx context.Context, repo *repository.Repository, uid types.UID) (*archive.Backup, error) {
	var shown *v1alpha1.Backup
	record, err := repo.Backup(ctx, string(uid)) // Unlike OpenBackup, this hints at no other names.
	if err == nil {
		shown = g.View(&record.Backup, record.Shares)
	}
	if shown == nil {
		return nil, cmp.Or(err, badinput.Errorf("backup %s: %w", uid, repository.ErrNotFound))
	}
	data, err := g.May(ctx, g.Namespace, ReachData)
	stored := archive.BackupOf(repo, record)
	stored.Confine(archive.Scope{Namespace: g.Namespace, Shown: *shown, MayList: g.Lister(g.Namespace), Data: data})
	return stored, err
}

// Lister returns a test for the resources that the user may list in a namespace. It asks once for each.
func (g *Guest) Lister(namespace string) func(ctx context.Context, resource string) (bool, error) {
	var answers sync.Map
	return func(ctx context.Context, resource string) (bool, error) {
		if may, known := answers.Load(resource); known {
			return may.(bool), nil
		}
		name := schema.ParseGroupResource(resource)
		may, err := g.May(ctx, namespace, Right{Verb: "list", Group: name.Group, Resource: name.Resource})
		if err == nil {
			answers.Store(resource, may)
		}
		return may, err
	}
}
