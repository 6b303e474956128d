package shared

import (
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/engine/catalog"
	"cofferdam.dev/cofferdam/internal/engine/schedule"
	"cofferdam.dev/cofferdam/internal/engine/tenant"
	"cofferdam.dev/cofferdam/internal/storage/location"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// AtHome reports whether an object is in the operator's namespace, and so an administrator's.
func (o *Operator) AtHome(object metav1.Object) bool { return object.GetNamespace() == o.Env.Namespace }

// NamespaceMeta is the form in which the cache has namespaces.
func NamespaceMeta() *metav1.PartialObjectMetadata {
	namespace := &metav1.PartialObjectMetadata{}
	namespace.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("Namespace"))
	return namespace
}

// Tenancy asks the API server which namespace has a name now. It is nil for one that is no tenant of this operator's.
func (o *Operator) Tenancy(ctx context.Context, namespace string) (*tenant.Tenancy, error) {
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	return o.tenancyFrom(ctx, o.Live, namespace)
}

func (o *Operator) tenancyFrom(ctx context.Context, reader client.Reader, name string) (*tenant.Tenancy, error) {
	if !o.SelfService || name == o.Env.Namespace || name == "" {
		return nil, nil
	}
	namespace := NamespaceMeta()
	if err := reader.Get(ctx, client.ObjectKey{Name: name}, namespace); err != nil || !tenant.CanBe(namespace) || namespace.DeletionTimestamp != nil {
		return nil, client.IgnoreNotFound(err)
	}
	var own, defaults v1alpha1.Tenant
	for name, settings := range map[string]*v1alpha1.Tenant{name: &own, v1alpha1.DefaultTenant: &defaults} {
		if err := o.Client.Get(ctx, o.Request(name).NamespacedName, settings); err != nil && !apierrors.IsNotFound(err) {
			return nil, err
		}
	}
	return tenant.New(namespace, own.Spec, defaults.Spec), nil
}

// Tenancies is Tenancy from the cache, for one pass over many objects. What grants access must not use it.
type Tenancies struct {
	operator *Operator
	known    map[string]*tenant.Tenancy
	// Err is the first failure, after which answers may be wrong.
	Err error
}

// Tenancies starts a pass.
func (o *Operator) Tenancies() *Tenancies {
	return &Tenancies{operator: o, known: map[string]*tenant.Tenancy{}}
}

// Of may return nil.
func (ts *Tenancies) Of(ctx context.Context, namespace string) *tenant.Tenancy {
	t, known := ts.known[namespace]
	if !known && ts.Err == nil {
		t, ts.Err = ts.operator.tenancyFrom(ctx, ts.operator.Client, namespace)
		ts.known[namespace] = t
	}
	return t
}

// Heir returns the tenant whose own a recorded backup is, or nil.
func (ts *Tenancies) Heir(ctx context.Context, b *v1alpha1.Backup) *tenant.Tenancy {
	if owner := b.Status.Tenant; owner != nil {
		if t := ts.Of(ctx, owner.Namespace); t != nil && t.Owns(owner) {
			return t
		}
	}
	return nil
}

// Serves reports whether an object is this operator's to look after. It is not in a namespace that another
// installation or a drill has. One that the cache has yet to see passes for a tenant's.
func (o *Operator) Serves(ctx context.Context, object metav1.Object) bool {
	namespace := NamespaceMeta()
	return o.AtHome(object) || o.SelfService && (o.Client.Get(ctx, client.ObjectKey{Name: object.GetNamespace()}, namespace) != nil || tenant.CanBe(namespace))
}

// served lists the cache's own objects that this operator serves.
func served[T any, P interface {
	*T
	client.Object
}](ctx context.Context, o *Operator, list client.ObjectList, items *[]T, options ...client.ListOption) ([]T, error) {
	if options = append(options, client.UnsafeDisableDeepCopy); !o.SelfService {
		options = append(options, client.InNamespace(o.Env.Namespace))
	}
	err := o.Client.List(ctx, list, options...)
	serves, kept := map[string]bool{}, (*items)[:0]
	for i := range *items {
		object := P(&(*items)[i])
		if _, known := serves[object.GetNamespace()]; !known {
			serves[object.GetNamespace()] = o.Serves(ctx, object)
		}
		if serves[object.GetNamespace()] {
			kept = append(kept, *object)
		}
	}
	return kept, err
}

// Backups returns the cache's own, the tenants' too.
func (o *Operator) Backups(ctx context.Context, options ...client.ListOption) ([]v1alpha1.Backup, error) {
	var list v1alpha1.BackupList
	return served(ctx, o, &list, &list.Items, options...)
}

// Restores is as Backups.
func (o *Operator) Restores(ctx context.Context, options ...client.ListOption) ([]v1alpha1.Restore, error) {
	var list v1alpha1.RestoreList
	return served(ctx, o, &list, &list.Items, options...)
}

// Schedules is as Backups.
func (o *Operator) Schedules(ctx context.Context, options ...client.ListOption) ([]v1alpha1.Schedule, error) {
	var list v1alpha1.ScheduleList
	return served(ctx, o, &list, &list.Items, options...)
}

// Policies returns the Schedules' retention rules, by the labels that their records have.
func (o *Operator) Policies(ctx context.Context, tenancies *Tenancies, options ...client.ListOption) (catalog.Policies, error) {
	schedules, err := o.Schedules(ctx, options...)
	var named []v1alpha1.Schedule
	for _, s := range schedules {
		if t := tenancies.Of(ctx, s.Namespace); t != nil {
			s.Name = t.Series(catalog.Label(s.Name))
			// A Schedule spares for a day the backups that are older than itself.
			s.CreationTimestamp.Time = slices.MaxFunc([]time.Time{s.CreationTimestamp.Time, t.LastHandOver()}, time.Time.Compare)
		} else if !o.AtHome(&s) {
			continue
		}
		named = append(named, s)
	}
	return schedule.Policies(named), errors.Join(err, tenancies.Err)
}

// hiddenError keeps from a tenant where the backups are, and what other locations there are.
type hiddenError struct {
	message string
	cause   error
}

func (e hiddenError) Error() string { return e.message }

func (e hiddenError) Unwrap() error { return e.cause }

// HideLocation logs a failure to use a location, and returns it as a tenant may see it.
func (o *Operator) HideLocation(namespace string, err error) error {
	if err == nil || namespace == o.Env.Namespace || errors.Is(err, context.Canceled) {
		return err
	}
	o.Log.Warn("a tenant cannot use its location", "namespace", namespace, "error", err)
	return hiddenError{"the location of the backups cannot be used; an administrator can see why", err}
}

// UseFor is Repos.Use for a namespace that may be a tenant's. An empty name is the default location's.
func (o *Operator) UseFor(ctx context.Context, namespace, name string, use func(*v1alpha1.BackupStorageLocation, *repository.Repository) error) error {
	opened := false
	l, err := o.LocationNamed(ctx, name)
	if err == nil {
		err = o.Repos.Use(ctx, l, func(repo *repository.Repository) error {
			opened = true
			return use(l, repo)
		})
	}
	if !opened {
		return o.HideLocation(namespace, err)
	}
	if err == nil || namespace == o.Env.Namespace {
		return err
	}
	if message := location.Concealer(l.Spec)(err.Error()); message != err.Error() {
		o.Log.Warn("a tenant's work has failed", "namespace", namespace, "error", err)
		return hiddenError{message, err}
	}
	return err
}

// WritableLocation returns the one that takes a tenant's backups.
func (o *Operator) WritableLocation(ctx context.Context, t *tenant.Tenancy) (*v1alpha1.BackupStorageLocation, error) {
	l, err := o.LocationNamed(ctx, t.Limits.StorageLocation)
	if err == nil {
		err = o.CheckWritable(ctx, l)
	}
	return l, o.HideLocation(t.Namespace, err)
}
