// Package tenant has the rules for a namespace that backs itself up: what it may ask for, what its records
// are called, and which of a repository's backups it sees. It does no I/O.
package tenant

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/mover/mark"
	"cofferdam.dev/cofferdam/internal/engine/catalog"
)

// Tenancy is one namespace, with what an administrator has set for it.
type Tenancy struct {
	Namespace string
	UID       types.UID
	Limits    v1alpha1.TenantLimits

	// inherited are the hand-overs to this very namespace.
	inherited []v1alpha1.HandOver
}

// CanBe is false of Cofferdam's own namespaces, whichever installation or drill they serve.
func CanBe(namespace metav1.Object) bool { return namespace.GetLabels()[mark.Temporary] != "true" }

// New lays a namespace's own settings over the defaults.
func New(namespace metav1.Object, own, defaults v1alpha1.TenantSpec) *Tenancy {
	return &Tenancy{
		Namespace: namespace.GetName(), UID: namespace.GetUID(), Limits: Limits(own, defaults),
		inherited: slices.DeleteFunc(slices.Clone(own.HandOvers), func(h v1alpha1.HandOver) bool { return h.To != namespace.GetUID() }),
	}
}

// Limits returns those that apply.
func Limits(own, defaults v1alpha1.TenantSpec) v1alpha1.TenantLimits {
	return v1alpha1.TenantLimits{
		StorageLocation: cmp.Or(own.StorageLocation, defaults.StorageLocation), MinInterval: cmp.Or(own.MinInterval, defaults.MinInterval),
		MaxBackups: cmp.Or(own.MaxBackups, defaults.MaxBackups), MaxBytes: cmp.Or(own.MaxBytes, defaults.MaxBytes),
	}
}

// Owner is what the status of the tenant's runs says of it.
func (t *Tenancy) Owner() *v1alpha1.TenantRun {
	return &v1alpha1.TenantRun{Namespace: t.Namespace, NamespaceUID: t.UID}
}

// uids are the namespace's own, and those whose backups it was handed.
func (t *Tenancy) uids() []types.UID {
	uids := []types.UID{t.UID}
	for _, h := range t.inherited {
		uids = append(uids, h.From)
	}
	return uids
}

// Owns reports whether a run is this tenant's. owner is nil for an administrator's.
func (t *Tenancy) Owns(owner *v1alpha1.TenantRun) bool {
	return owner != nil && owner.Namespace == t.Namespace && slices.Contains(t.uids(), owner.NamespaceUID)
}

// LastHandOver is zero if there was none.
func (t *Tenancy) LastHandOver() (last time.Time) {
	for _, h := range t.inherited {
		if h.Time.After(last) {
			last = h.Time.Time
		}
	}
	return last
}

// Qualify turns a name that a tenant chose into one that no other can choose. It leaves an administrator's as it is.
func Qualify(owner *v1alpha1.TenantRun, name string) string {
	if owner == nil {
		return name
	}
	return fmt.Sprintf("%s.%.8s.%s", owner.Namespace, owner.NamespaceUID, name)
}

// Unqualify undoes Qualify.
func Unqualify(owner *v1alpha1.TenantRun, name string) string {
	return strings.TrimPrefix(name, Qualify(owner, ""))
}

// Series is the label by which a repository knows the backups of one of the tenant's Schedules. schedule is a label too.
func (t *Tenancy) Series(schedule string) string {
	if schedule == "" {
		return ""
	}
	return catalog.Label(Qualify(t.Owner(), schedule))
}

// JoinSeries puts one of the tenant's records, which it may have inherited, in the series of its present Schedule.
func (t *Tenancy) JoinSeries(b *v1alpha1.Backup) { SetSeries(b, t.Series(b.Status.Tenant.Schedule)) }

// SetSeries gives a backup new labels, in which its Schedule is another.
func SetSeries(b *v1alpha1.Backup, series string) {
	if series != "" {
		b.Labels = labels.Merge(b.Labels, labels.Set{v1alpha1.ScheduleLabel: series, catalog.VeleroScheduleLabel: series})
	}
}
