package shared

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/engine/catalog"
	"cofferdam.dev/cofferdam/internal/engine/tenant"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// index is what the repositories last said of the backups that tenants can see. Their limits go by it, since
// they can delete their Backup objects, and so do their lists, which would otherwise read every record.
type index struct {
	mu         sync.RWMutex
	byLocation map[string]map[types.UID]*entry
}

// entry never changes.
type entry struct {
	backup *v1alpha1.Backup
	shares json.RawMessage
	copied bool
	noted  time.Time
}

func entryOf(record *repository.BackupRecord) *entry {
	b := &record.Backup
	if record.Err != nil || b.Status.Tenant == nil && len(record.Shares) == 0 {
		return nil
	}
	slim := &v1alpha1.Backup{TypeMeta: b.TypeMeta, ObjectMeta: *b.ObjectMeta.DeepCopy(), Status: b.Status}
	return &entry{slim, record.Shares, record.Copied, time.Now()}
}

// Replace takes a location's records as a reading found them that began at a time.
func (x *index) Replace(location string, records []repository.BackupRecord, began time.Time) {
	entries := map[types.UID]*entry{}
	for i := range records {
		if e := entryOf(&records[i]); e != nil {
			entries[e.backup.UID] = e
		}
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	for uid, e := range x.byLocation[location] {
		if e.noted.After(began) {
			entries[uid] = e
		}
	}
	if x.byLocation == nil {
		x.byLocation = map[string]map[types.UID]*entry{}
	}
	x.byLocation[location] = entries
}

// Reindex looks up a record that has just been written, changed or deleted. The next listing makes up for a failure.
func (o *Operator) Reindex(ctx context.Context, l *v1alpha1.BackupStorageLocation, repo *repository.Repository, uid types.UID) {
	record, err := repo.Backup(ctx, string(uid))
	if errors.Is(err, repository.ErrNotFound) {
		o.Index.Forget(l.Name, uid)
	}
	o.Index.mu.Lock()
	defer o.Index.mu.Unlock()
	if e := entryOf(&record); err == nil && e != nil && o.Index.byLocation[l.Name] != nil {
		o.Index.byLocation[l.Name][uid] = e
	}
}

// Forget takes out a record that has just been deleted.
func (x *index) Forget(location string, uid types.UID) {
	x.mu.Lock()
	defer x.mu.Unlock()
	delete(x.byLocation[location], uid)
}

// Drop takes out a location that is gone.
func (x *index) Drop(location string) {
	x.mu.Lock()
	defer x.mu.Unlock()
	delete(x.byLocation, location)
}

func (x *index) has(location string) bool {
	x.mu.RLock()
	defer x.mu.RUnlock()
	return x.byLocation[location] != nil
}

// Shelf is the backups that one tenant sees.
type Shelf struct {
	// Backups are as Tenancy.View has them, with no spec, and oldest first.
	Backups []*v1alpha1.Backup
	// Locations are by UID. One that has an original comes before one that has a copy.
	Locations map[types.UID]string
}

// ShelfOf answers at once, from the locations that have been read.
func (x *index) ShelfOf(t *tenant.Tenancy) Shelf {
	x.mu.RLock()
	defer x.mu.RUnlock()
	shelf := Shelf{Locations: map[types.UID]string{}}
	for _, location := range slices.Sorted(maps.Keys(x.byLocation)) {
		for uid, e := range x.byLocation[location] {
			if _, seen := shelf.Locations[uid]; seen {
				if !e.copied {
					shelf.Locations[uid] = location
				}
			} else if view := t.View(e.backup, e.shares); view != nil {
				shelf.Backups, shelf.Locations[uid] = append(shelf.Backups, view), location
			}
		}
	}
	slices.SortFunc(shelf.Backups, func(a, b *v1alpha1.Backup) int {
		ended := func(b *v1alpha1.Backup) time.Time { return cmp.Or(b.Status.CompletionTimestamp, &metav1.Time{}).Time }
		return cmp.Or(catalog.Started(a).Compare(catalog.Started(b)), ended(a).Compare(ended(b)), cmp.Compare(a.Name, b.Name))
	})
	return shelf
}

var errNotRead = unreachableError{errors.New("the operator has not yet read which backups there are")}

// ShelfOf waits a while for the locations that have not been read since the operator started, but for those that cannot be.
func (o *Operator) ShelfOf(ctx context.Context, t *tenant.Tenancy) (Shelf, error) {
	for deadline := time.Now().Add(RequestTimeout); ; {
		var locations v1alpha1.BackupStorageLocationList
		if err := o.Cached(ctx, &locations); err != nil {
			return Shelf{}, err
		}
		if !slices.ContainsFunc(locations.Items, func(l v1alpha1.BackupStorageLocation) bool {
			return l.Status.Phase == v1alpha1.LocationAvailable && l.Status.RepositoryID != "" && !o.Index.has(l.Name)
		}) {
			return o.Index.ShelfOf(t), nil
		}
		if time.Now().After(deadline) {
			return Shelf{}, errNotRead
		}
		if err := kube.Sleep(ctx, 50*time.Millisecond); err != nil {
			return Shelf{}, err
		}
	}
}

// UsageAfter returns what a tenant's backups will take, besides a new one in location l, once retention has seen that.
func (o *Operator) UsageAfter(ctx context.Context, t *tenant.Tenancy, l *v1alpha1.BackupStorageLocation, planned *v1alpha1.Backup) (used tenant.Usage, err error) {
	shelf, err := o.ShelfOf(ctx, t)
	if err != nil {
		return used, err
	}
	policies, err := o.Policies(ctx, o.Tenancies(), client.InNamespace(t.Namespace))
	if err != nil {
		return used, err
	}
	var here []*v1alpha1.Backup
	spared := map[types.UID]bool{}
	for _, b := range slices.DeleteFunc(shelf.Backups, tenant.IsPart) {
		if shelf.Locations[b.UID] != l.Name {
			used.Add(b)
			continue
		}
		user, err := o.UserOf(ctx, t.Namespace, b)
		if err != nil {
			return used, err
		}
		spared[b.UID] = user != "" // Retention leaves it for as long as a restore may need it.
		t.JoinSeries(b)
		here = append(here, b)
	}
	now := metav1.Now()
	next := &v1alpha1.Backup{ObjectMeta: planned.ObjectMeta}
	next.Status.Phase, next.Status.StartTimestamp, next.Status.ClusterUID, next.Status.ClusterName = v1alpha1.PhaseCompleted, &now, o.ClusterUID, o.Env.ClusterName
	for _, verdict := range catalog.OwnerAt(l, o.Identity()).Judge(append(here, next), policies, now.Time) {
		if (verdict.Keep || spared[verdict.Backup.UID]) && verdict.Backup != next && verdict.Backup.UID != planned.UID {
			used.Add(verdict.Backup)
		}
	}
	return used, nil
}
