package configuration

import (
	"cmp"
	"context"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/controller/shared"
	"cofferdam.dev/cofferdam/internal/engine/catalog"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/setup/install"
	"cofferdam.dev/cofferdam/internal/setup/recovery"
)

// capture returns nil while there is nothing to store: the operator is not installed, or it was recovered and has not been
// let go. Until then the stored configuration is still the right one, and its cluster may even be alive.
func (k *Keeper) capture(ctx context.Context, locations []v1alpha1.BackupStorageLocation) (*recovery.Configuration, error) {
	ctx, cancel := context.WithTimeout(ctx, shared.RequestTimeout)
	defer cancel()
	var schedules v1alpha1.ScheduleList
	if err := k.Cached(ctx, &schedules); err != nil {
		return nil, err
	}
	mayBeRecovering := len(schedules.Items) > 0 || slices.ContainsFunc(locations, func(l v1alpha1.BackupStorageLocation) bool { return catalog.IsRecovering(&l) })
	if mayBeRecovering && !slices.ContainsFunc(schedules.Items, func(s v1alpha1.Schedule) bool { return !catalog.IsRecovering(&s) }) {
		return nil, nil
	}
	c, err := k.captureInstallation(ctx)
	if c == nil {
		return nil, err
	}
	for _, l := range locations {
		item := recovery.ItemOf(&l, l.Spec)
		item.Spec.MoveTo = nil        // A new cluster must not start a move by itself.
		if catalog.IsRecovering(&l) { // The adoption is only put off.
			item.Annotations[catalog.AdoptAnnotation] = catalog.JoinWords(l.Annotations[catalog.AdoptAnnotation], l.Annotations[catalog.RecoveringAnnotation])
		}
		c.Locations = append(c.Locations, item)
	}
	var configMaps []string
	for _, s := range schedules.Items {
		if catalog.IsRecovering(&s) {
			s.Spec.Paused = s.Annotations[catalog.RecoveringAnnotation] == catalog.WasPaused
		}
		c.Schedules, configMaps = append(c.Schedules, recovery.ItemOf(&s, s.Spec)), append(configMaps, recovery.ConfigMapOf(s.Spec))
	}
	var tenants v1alpha1.TenantList
	if k.SelfService {
		if err := k.Cached(ctx, &tenants); err != nil {
			return nil, err
		}
	}
	for _, t := range tenants.Items {
		c.Tenants = append(c.Tenants, recovery.ItemOf(&t, t.Spec))
	}
	sortByName(c.Tenants)
	sortByName(c.Locations)
	sortByName(c.Schedules)
	c.ConfigMaps, err = k.captureConfigMaps(ctx, configMaps)
	return c, err
}

func sortByName[S any](items []recovery.Item[S]) {
	slices.SortFunc(items, func(a, b recovery.Item[S]) int { return cmp.Compare(a.Name, b.Name) })
}

func (k *Keeper) captureInstallation(ctx context.Context) (*recovery.Configuration, error) {
	installed, err := install.FindSettings(ctx, k.Env.Cluster.Typed, k.Env.Namespace)
	if installed == nil || installed.Deployment.DeletionTimestamp != nil {
		return nil, err
	}
	c := &recovery.Configuration{
		Installation: string(installed.Deployment.UID), ClusterUID: k.ClusterUID, Namespace: k.Env.Namespace, Version: k.Version, Settings: installed.Settings,
	}
	c.Settings.ClusterName = k.Env.ClusterName // It is the name that the backups get.
	for _, container := range installed.Deployment.Spec.Template.Spec.Containers {
		for _, variable := range container.Env {
			if variable.ValueFrom != nil && variable.ValueFrom.SecretKeyRef != nil {
				c.SecretVariables = append(c.SecretVariables, variable.Name)
			}
		}
	}
	drivers, err := install.FindDrivers(ctx, k.Env.Cluster.Typed)
	if err != nil {
		return nil, err
	}
	c.LocalStorage = slices.DeleteFunc(drivers, func(d install.Driver) bool { return d.Namespace != k.Env.Namespace })
	return c, nil
}

// captureConfigMaps passes over those that are missing, which the Schedules' backups report.
func (k *Keeper) captureConfigMaps(ctx context.Context, names []string) (items []recovery.Item[recovery.ConfigMapData], err error) {
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		if len(validation.IsDNS1123Subdomain(name)) > 0 {
			continue
		}
		switch m, err := k.Env.Cluster.Typed.CoreV1().ConfigMaps(k.Env.Namespace).Get(ctx, name, metav1.GetOptions{}); {
		case err == nil:
			items = append(items, recovery.ItemOf(m, recovery.ConfigMapData{Data: m.Data, BinaryData: m.BinaryData}))
		case !apierrors.IsNotFound(err):
			return nil, err
		}
	}
	return items, nil
}

// isEnding reports whether the namespace or a CRD is being deleted, which takes the objects one by one while the operator still runs.
func (k *Keeper) isEnding(ctx context.Context) (bool, error) {
	for name, resource := range map[string]schema.GroupVersionResource{
		k.Env.Namespace:                            kube.Namespaces.WithVersion("v1"),
		"schedules." + v1alpha1.Group:              kube.CRDs.WithVersion("v1"),
		"backupstoragelocations." + v1alpha1.Group: kube.CRDs.WithVersion("v1"),
	} {
		if object, err := k.Metadata.Resource(resource).Get(ctx, name, metav1.GetOptions{}); err != nil || object.DeletionTimestamp != nil {
			return true, kube.IgnoreNotFound(err)
		}
	}
	return false, nil
}
