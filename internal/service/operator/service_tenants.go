package operator

import (
	"cmp"
	"context"
	"errors"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/engine/tenant"
	"cofferdam.dev/cofferdam/internal/option"
	"cofferdam.dev/cofferdam/internal/service"
	"cofferdam.dev/cofferdam/internal/setup/install"
)

// This file has what an administrator does about tenants.

// ListTenants returns the limits that are set, by name.
func (s *Service) ListTenants(ctx context.Context, c service.Choice) ([]*v1alpha1.Tenant, error) {
	return chooseObjects(ctx, s.client.Tenants, c)
}

// PlanTenantDeletion takes back limits and hand-overs, and deletes no backup.
func (s *Service) PlanTenantDeletion(ctx context.Context, c service.Choice) (service.Deletion, error) {
	return planRemoval(ctx, s.client.Tenants, c)
}

// SetLimits changes those that are given, for a namespace or for v1alpha1.DefaultTenant.
func (s *Service) SetLimits(ctx context.Context, name string, given v1alpha1.TenantLimits) error {
	if given.StorageLocation != "" {
		l, err := s.client.Location(ctx, given.StorageLocation)
		if err == nil {
			err = s.client.CheckWritable(ctx, l)
		}
		if err != nil {
			return err
		}
	}
	return s.changeTenant(ctx, name, func(spec *v1alpha1.TenantSpec) {
		spec.TenantLimits = tenant.Limits(v1alpha1.TenantSpec{TenantLimits: given}, *spec)
	})
}

func (s *Service) changeTenant(ctx context.Context, name string, change func(*v1alpha1.TenantSpec)) error {
	if name != v1alpha1.DefaultTenant && len(validation.IsDNS1123Label(name)) > 0 {
		return badinput.Errorf("%q cannot name a namespace", name)
	}
	if installed, _ := install.FindSettings(ctx, s.client.Cluster.Typed, s.client.Namespace); installed != nil && !installed.HasSelfService() {
		s.noticef("Warning: this takes effect only once the operator is installed with %s.", option.SelfService)
	}
	t, err := s.client.Tenants.Get(ctx, name)
	if errors.Is(err, ErrNotFound) {
		t = &v1alpha1.Tenant{ObjectMeta: metav1.ObjectMeta{Name: name}}
		change(&t.Spec)
		return s.client.Tenants.Create(ctx, t)
	}
	if err != nil {
		return err
	}
	return s.client.Tenants.Patch(ctx, t, func() { change(&t.Spec) })
}

// Predecessor is an earlier namespace of some name that backups have.
type Predecessor struct {
	service.Holding

	// HandedOver says that the present one has its backups.
	HandedOver bool `json:"handedOver"`
}

// HandOver gives a namespace the backups of earlier ones of its name: of those with the given UIDs, or of the only one there is.
// It returns all that there are, also along with an error.
func (s *Service) HandOver(ctx context.Context, name string, from []string, dryRun bool) ([]Predecessor, error) {
	namespace, err := s.client.Cluster.Typed.CoreV1().Namespaces().Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, badinput.Errorf("there is no namespace %s to hand backups to: make it first", name)
	}
	if err != nil {
		return nil, err
	}
	all, err := s.predecessorsOf(ctx, namespace)
	if err != nil {
		return nil, err
	}
	if len(all) == 0 {
		return nil, badinput.Errorf("no backup is of an earlier namespace %s", name)
	}
	var open []string
	for _, p := range all {
		if !p.HandedOver {
			open = append(open, string(p.UID))
		}
	}
	// Another cluster that shares the repository may have a namespace of this name, and another team in it.
	if len(from) == 0 && len(open) > 1 && !dryRun {
		return all, badinput.Errorf("several earlier namespaces had this name: choose by UID, with %s", option.From)
	}
	if len(from) == 0 {
		from = open
	}
	var added []v1alpha1.HandOver
	for _, uid := range from {
		at := slices.IndexFunc(all, func(p Predecessor) bool { return string(p.UID) == uid })
		if at < 0 {
			return all, badinput.Errorf("%s: no backup is of an earlier namespace %s with the UID %q", option.From, name, uid)
		}
		if !all[at].HandedOver && !dryRun {
			all[at].HandedOver, added = true, append(added, v1alpha1.HandOver{From: all[at].UID, To: namespace.UID, Time: metav1.Now()})
		}
	}
	if len(added) == 0 {
		return all, nil
	}
	return all, s.changeTenant(ctx, name, func(spec *v1alpha1.TenantSpec) {
		spec.HandOvers = append(slices.DeleteFunc(spec.HandOvers, func(h v1alpha1.HandOver) bool { return h.To != namespace.UID }), added...)
	})
}

func (s *Service) predecessorsOf(ctx context.Context, namespace metav1.Object) (all []Predecessor, _ error) {
	locations, err := s.searchedLocations(ctx)
	if err != nil {
		return nil, err
	}
	settings, err := s.client.Tenants.Get(ctx, namespace.GetName())
	if err != nil && !errors.Is(err, ErrNotFound) {
		return nil, err
	}
	present := tenant.New(namespace, settings.Spec, v1alpha1.TenantSpec{})
	for _, l := range locations {
		records := s.openIfAble(ctx, l) // After a disaster, one location may be gone for good.
		if records == nil {
			continue
		}
		holdings, err := records.Holdings(ctx, namespace.GetName())
		if err != nil {
			s.noticef("Warning: location %s is left out: %v", l.Name, cmp.Or(context.Cause(ctx), err))
		}
		for _, h := range holdings {
			switch at := slices.IndexFunc(all, func(p Predecessor) bool { return p.UID == h.UID }); {
			case h.UID == namespace.GetUID():
			case at < 0:
				all = append(all, Predecessor{h, present.Owns(&v1alpha1.TenantRun{Namespace: present.Namespace, NamespaceUID: h.UID})})
			default: // A copy has the same backups again.
				all[at].Own, all[at].Parts = max(all[at].Own, h.Own), max(all[at].Parts, h.Parts)
			}
		}
	}
	return all, nil
}
