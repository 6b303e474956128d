package operator

import (
	"context"
	"fmt"
	"slices"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/engine/catalog"
	"cofferdam.dev/cofferdam/internal/option"
	"cofferdam.dev/cofferdam/internal/service"
	"cofferdam.dev/cofferdam/internal/storage/location"
)

// Location returns the location of that name, or with no name the default one.
func (o *Client) Location(ctx context.Context, name string) (*v1alpha1.BackupStorageLocation, error) {
	all, err := o.Locations.List(ctx)
	if err != nil {
		return nil, err
	}
	return location.Choose(values(all), name)
}

// LocationOf returns the location that holds a run.
func (o *Client) LocationOf(ctx context.Context, run client.Object) (*v1alpha1.BackupStorageLocation, error) {
	all, err := o.Locations.List(ctx)
	if err != nil {
		return nil, err
	}
	at := slices.IndexFunc(all, func(l *v1alpha1.BackupStorageLocation) bool { return In(run, l.Name) })
	if at < 0 {
		return nil, badinput.Errorf("the location %q of %s is gone: see cofferdam backup-location get", run.GetLabels()[v1alpha1.LocationLabel], run.GetName())
	}
	return all[at], nil
}

// In reports whether the named location holds a run.
func In(run client.Object, locationName string) bool {
	return run.GetLabels()[v1alpha1.LocationLabel] == catalog.Label(locationName)
}

// CheckWritable refuses a location whose backups may not be changed: one that is read-only, or kept as a copy.
func (o *Client) CheckWritable(ctx context.Context, l *v1alpha1.BackupStorageLocation) error {
	if err := checkAccess(l); err != nil {
		return err
	}
	all, err := o.Locations.List(ctx)
	if err != nil {
		return err
	}
	return location.RefuseCopy(values(all), l)
}

// CheckCopyTo refuses a copyTo that cannot work or would stop backups, as one in the wrong direction does.
func (o *Client) CheckCopyTo(ctx context.Context, l *v1alpha1.BackupStorageLocation) error {
	const direction = "set it on the location that has the backups, and name an empty one"
	name := l.Spec.Maintenance.CopyTo
	if name == "" {
		return nil
	}
	all, err := o.Locations.List(ctx)
	if err != nil {
		return err
	}
	list := values(all)
	at := slices.Index(service.Names(all), name)
	if at < 0 {
		return nil // The copy's location is best made afterwards.
	}
	if err := location.CheckCopy(l, &list[at]); err != nil {
		return fmt.Errorf("%s: %w: %s", option.CopyTo, err, direction)
	}
	if usual, err := location.Choose(list, ""); err == nil && usual.Name == name && !l.Spec.Default {
		return badinput.Errorf("%s: location %s is the default, and a copy takes no backups: %s", option.CopyTo, name, direction)
	}
	return nil
}

func checkAccess(l *v1alpha1.BackupStorageLocation) error {
	if l.Spec.AccessMode == v1alpha1.AccessReadOnly {
		return badinput.Errorf("location %s is read-only: choose another with %s, or change it with cofferdam backup-location set", l.Name, option.StorageLocation)
	}
	return nil
}

// ClearOtherDefaults leaves the named location as the only default one.
func (o *Client) ClearOtherDefaults(ctx context.Context, name string) error {
	all, err := o.Locations.List(ctx)
	if err != nil {
		return err
	}
	for _, l := range all {
		if l.Name == name || !l.Spec.Default {
			continue
		}
		if err := o.Locations.Patch(ctx, l, func() { l.Spec.Default = false }); err != nil {
			return err
		}
	}
	return nil
}

// AwaitAvailable waits for the operator's verdict on a location that has just been made or changed.
func (o *Client) AwaitAvailable(ctx context.Context, l *v1alpha1.BackupStorageLocation) error {
	const timeout = 2 * time.Minute
	ctx, cancel := context.WithTimeoutCause(ctx, timeout,
		fmt.Errorf("the operator has not tried location %s within %s; see cofferdam doctor", l.Name, timeout))
	defer cancel()
	l, err := o.Locations.Await(ctx, l, func(l *v1alpha1.BackupStorageLocation) bool {
		return l.Status.Phase != "" && l.Status.ObservedGeneration >= l.Generation
	})
	if err == nil && l.Status.Phase != v1alpha1.LocationAvailable {
		return fmt.Errorf("location %s is saved, but %s: %s", l.Name, l.Status.Phase, l.Status.Message)
	}
	return err
}

func values[T any](pointers []*T) []T {
	list := make([]T, len(pointers))
	for i, p := range pointers {
		list[i] = *p
	}
	return list
}
