package locations

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/controller/shared"
	"cofferdam.dev/cofferdam/internal/engine/backup"
	"cofferdam.dev/cofferdam/internal/engine/catalog"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

const (
	mirrorWorkers = 8
	// expiriesPerVisit lets a location's status and settings be seen to during a large clear-out.
	expiriesPerVisit = 25
)

// listing is one reading of a repository's backups, beside the Backup objects.
type listing struct {
	*shared.Operator

	location *v1alpha1.BackupStorageLocation
	repo     *repository.Repository
	owner    catalog.Owner
	writable bool

	backups    []*v1alpha1.Backup
	unreadable []repository.BackupRecord
	// hadOwn says that one of the backups was this cluster's, even if it has expired since.
	hadOwn bool
	// objects are the cache's own.
	objects   map[place]*v1alpha1.Backup
	tenancies *shared.Tenancies
}

// place is a namespace, and the UID of the record that an object in it has or may get. A tenant can
// make an object that claims any record, and it stands for that only if the record belongs there.
type place struct{ namespace, uid string }

// placeOf returns where a record's object belongs. That of a tenant who is gone is shown to administrators.
func (c *listing) placeOf(ctx context.Context, b *v1alpha1.Backup) place {
	if heir := c.tenancies.Heir(ctx, b); heir != nil {
		return place{heir.Namespace, string(b.UID)}
	}
	return place{c.Env.Namespace, string(b.UID)}
}

// shown returns a record as its object is to show it.
func (c *listing) shown(ctx context.Context, b *v1alpha1.Backup) *v1alpha1.Backup {
	if heir := c.tenancies.Heir(ctx, b); heir != nil {
		return heir.View(b, nil)
	}
	return b
}

// readListing takes the objects first: one whose record is then missing has lost it, and has not just been written.
func readListing(ctx context.Context, o *shared.Operator, l *v1alpha1.BackupStorageLocation, repo *repository.Repository) (*listing, error) {
	objects, err := o.Backups(ctx)
	if err != nil {
		return nil, err
	}
	began := time.Now()
	records, err := repo.Backups(ctx)
	if err != nil {
		return nil, err
	}
	if o.SelfService {
		o.Index.Replace(l.Name, records, began)
	}
	c := &listing{
		Operator: o, location: l, repo: repo, owner: catalog.OwnerAt(l, o.Identity()), writable: o.CheckWritable(ctx, l) == nil,
		objects: map[place]*v1alpha1.Backup{}, tenancies: o.Tenancies(),
	}
	for i := range objects {
		b := &objects[i]
		c.objects[place{b.Namespace, cmp.Or(catalog.RecordOf(b), string(b.UID))}] = b
	}
	for i := range records {
		if records[i].Err != nil {
			c.unreadable = append(c.unreadable, records[i])
		} else {
			c.backups = append(c.backups, shared.AsRecorded(&records[i].Backup))
		}
	}
	for _, b := range c.backups {
		if heir := c.tenancies.Heir(ctx, b); heir != nil {
			heir.JoinSeries(b)
		}
	}
	c.hadOwn = slices.ContainsFunc(c.backups, c.owner.Owns)
	return c, c.tenancies.Err
}

func (c *listing) size() int { return len(c.backups) + len(c.unreadable) }

func (c *listing) describeUnreadable() error {
	if len(c.unreadable) == 0 {
		return nil
	}
	return fmt.Errorf("%d of its backups cannot be read, the first because %w", len(c.unreadable), c.unreadable[0].Err)
}

// holds reports whether an object is labelled with this location.
func (c *listing) holds(object *v1alpha1.Backup) bool {
	return object.Labels[v1alpha1.LocationLabel] == catalog.Label(c.location.Name)
}

// mirror gives each backup one object, and removes the objects whose backup is gone.
func (c *listing) mirror(ctx context.Context) error {
	recorded, damaged := map[place]bool{}, map[string]bool{}
	for _, b := range c.backups {
		recorded[c.placeOf(ctx, b)] = true
	}
	for _, record := range c.unreadable {
		damaged[string(record.Backup.UID)] = true
	}
	var removals, updates []func() error
	taken := map[types.NamespacedName]bool{}
	for at, object := range c.objects {
		if catalog.RecordOf(object) != "" && c.holds(object) && !recorded[at] && !damaged[at.uid] {
			removals = append(removals, func() error { return c.Remove(ctx, object.DeepCopy()) })
		} else {
			taken[client.ObjectKeyFromObject(object)] = true
		}
	}
	for _, record := range c.backups {
		at, b := c.placeOf(ctx, record), c.shown(ctx, record)
		if object := c.objects[at]; object != nil {
			updates = append(updates, func() error { return c.refresh(ctx, object, b) })
		} else if syncs(c.location) {
			name := freeName(at.namespace, b, taken)
			taken[name] = true
			updates = append(updates, func() error { return c.create(ctx, name, b) })
		}
	}
	if err := cmp.Or(doAll(removals), doAll(updates)); err != nil {
		return fmt.Errorf("not every backup is mirrored: %w", err)
	}
	return nil
}

// doAll carries on past failures, and returns one of them. What lost a race is left to the next visit.
func doAll(steps []func() error) error {
	var (
		group errgroup.Group
		once  sync.Once
		first error
	)
	group.SetLimit(mirrorWorkers)
	for _, step := range steps {
		group.Go(func() error {
			if err := step(); err != nil && !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) && !apierrors.IsAlreadyExists(err) {
				once.Do(func() { first = err })
			}
			return nil
		})
	}
	return cmp.Or(group.Wait(), first)
}

func freeName(namespace string, b *v1alpha1.Backup, taken map[types.NamespacedName]bool) types.NamespacedName {
	name := types.NamespacedName{Namespace: namespace, Name: b.Name}
	if taken[name] {
		suffix := fmt.Sprintf("-%.8s", b.UID)
		name.Name = strings.TrimRight(b.Name[:min(len(b.Name), validation.DNS1123SubdomainMaxLength-len(suffix))], ".-") + suffix
	}
	return name
}

func (c *listing) create(ctx context.Context, name types.NamespacedName, b *v1alpha1.Backup) error {
	defer c.Activity.Begin()()
	portable := shared.PortableMeta(b)
	object := &v1alpha1.Backup{Spec: *b.Spec.DeepCopy()}
	object.Namespace, object.Name, object.Labels, object.Annotations = name.Namespace, name.Name, portable.Labels, portable.Annotations
	if c.AtHome(object) {
		object.Spec.StorageLocation = c.location.Name
	}
	c.link(object, b)
	err := c.Client.Create(ctx, object)
	if apierrors.IsAlreadyExists(err) && c.AtHome(object) {
		c.WakeLocation(c.location.Name) // Another location has just taken the name.
	}
	if err != nil {
		return fmt.Errorf("%s: %w", strings.TrimPrefix(name.String(), c.Env.Namespace+"/"), err)
	}
	return c.showStatus(ctx, object, b)
}

func (c *listing) link(object, b *v1alpha1.Backup) {
	shared.LabelLocation(object, c.location)
	shared.Annotate(object, catalog.RecordAnnotation, object.Name+"/"+string(b.UID))
	shared.Annotate(object, catalog.RecordedHoldAnnotation, catalog.Hold(b))
	shared.Annotate(object, catalog.AutoHeldAnnotation, b.Annotations[catalog.AutoHeldAnnotation])
	shared.Annotate(object, catalog.AnsweredAnnotation, b.Annotations[catalog.AnsweredAnnotation])
	if shared.Annotate(object, shared.RecordNameAnnotation, ""); object.Name != b.Name {
		shared.Annotate(object, shared.RecordNameAnnotation, b.Name)
	}
}

func (c *listing) showStatus(ctx context.Context, object, b *v1alpha1.Backup) error {
	shown := object.DeepCopy()
	shared.TakeStatus(shown, b)
	shared.MarkEnded(shown)
	return c.Client.Status().Patch(ctx, shown, shared.UnlessChanged(object))
}

// refresh brings an object up to date with its record. It writes only over the version that it has judged.
func (c *listing) refresh(ctx context.Context, object, b *v1alpha1.Backup) error {
	inCopy := object.Labels[v1alpha1.LocationLabel] == catalog.Label(c.location.Spec.Maintenance.CopyTo)
	if shared.IsToRun(object) || !c.holds(object) && !inCopy {
		return nil
	}
	linked := object.DeepCopy()
	switch {
	case catalog.LinkedRecord(object) == "":
	case !catalog.IsHoldPending(object):
		if catalog.Hold(object) != catalog.Hold(b) {
			shared.Annotate(linked, v1alpha1.HoldAnnotation, catalog.Hold(b))
		}
	case c.writable && object.Status.RecordUID != "":
		return recordHold(ctx, c.Operator, c.repo, object)
	}
	if c.link(linked, b); !equality.Semantic.DeepEqual(object.ObjectMeta, linked.ObjectMeta) {
		if err := c.Client.Patch(ctx, linked, shared.UnlessChanged(object)); err != nil {
			return err
		}
	}
	if linked.Status.RecordUID != "" {
		return nil
	}
	return c.showStatus(ctx, linked, b)
}

// expire deletes the backups of this cluster that retention does not keep, oldest first.
func (c *listing) expire(ctx context.Context) error {
	if !c.writable {
		return nil
	}
	policies, err := c.Policies(ctx, c.tenancies)
	if err != nil {
		return err
	}
	var errs []error
	expired := 0
	for _, verdict := range slices.Backward(c.owner.Judge(c.backups, policies, time.Now())) {
		if verdict.Keep {
			continue
		}
		if expired == expiriesPerVisit {
			c.WakeLocation(c.location.Name)
			break
		}
		if gone, err := c.deleteExpired(ctx, verdict); err != nil {
			errs = append(errs, fmt.Errorf("backup %s could not expire: %w", verdict.Backup.Name, err))
		} else if gone {
			expired++
			c.backups = slices.DeleteFunc(c.backups, func(b *v1alpha1.Backup) bool { return b == verdict.Backup })
		}
	}
	return errors.Join(errs...)
}

// deleteExpired spares a backup that is in use, or has been held since the listing was read.
func (c *listing) deleteExpired(ctx context.Context, verdict catalog.Verdict) (gone bool, err error) {
	b := verdict.Backup
	if user, err := c.UserOf(ctx, c.Env.Namespace, b); user != "" || err != nil {
		return false, err
	}
	object := c.objects[c.placeOf(ctx, b)]
	if object != nil {
		live, err := shared.Reread(ctx, c.Operator, object)
		if client.IgnoreNotFound(err) != nil || err == nil && (catalog.Hold(live) != "" || shared.IsToRun(live)) {
			return false, err
		}
		if user, err := c.UserOf(ctx, object.Namespace, object); user != "" || err != nil {
			return false, err
		}
	}
	switch err := deleteBackup(ctx, c.Operator, c.repo, c.location, b); {
	case errors.Is(err, backup.ErrBeingRead): // By a restore in direct mode or in another cluster, which has no object here.
		return false, nil
	case err != nil:
		return false, err
	}
	c.Index.Forget(c.location.Name, b.UID)
	c.Log.Info("backup expired", "backup", b.Name, "location", c.location.Name, "reason", verdict.Reason)
	c.Announce(c.location, true, "BackupExpired", "backup "+b.Name+" was deleted: "+verdict.Reason)
	if object == nil {
		c.WakeLocation(c.location.Name) // It may have been mirrored a moment ago.
		return true, nil
	}
	return true, c.Remove(ctx, object.DeepCopy())
}
