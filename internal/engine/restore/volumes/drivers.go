package volumes

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/objects/selection"
	"cofferdam.dev/cofferdam/internal/option"
)

// lacksDriver reports whether a CSI driver is sure not to run in the target, and not to come with the backup.
// Its CSIDriver object proves nothing, since that outlives the driver and comes back with a backup.
func (s *storage) lacksDriver(ctx context.Context, driver string) bool {
	lacks, known := s.lackedDrivers[driver]
	if !known {
		lacks = !s.bringsDriver(driver) && !s.anyMayName(ctx, "/apis/storage.k8s.io/v1/csinodes", "spec.drivers.#.name", `"`+driver+`"`) &&
			!s.anyMayName(ctx, "/apis/apps/v1/daemonsets", "spec.template.spec", driver) // its nodes may be scaled to zero
		s.lackedDrivers[driver] = lacks
	}
	return lacks
}

func (s *storage) bringsDriver(driver string) bool {
	for _, provider := range s.objects.Contents.Providers {
		if !s.Drill && provider.MayRegister(driver) {
			return true
		}
	}
	return false
}

// anyMayName reports whether a field of some object of a collection holds a text, or this user cannot tell.
func (s *storage) anyMayName(ctx context.Context, collection, field, text string) bool {
	objects, err := s.Cluster.ListAll(ctx, collection)
	return err != nil || slices.ContainsFunc(objects, func(obj kube.Object) bool { return strings.Contains(obj.Get(field).Raw, text) })
}

// isCSI tells a CSI driver from other provisioners, which register nowhere.
func (s *storage) isCSI(ctx context.Context, v *Volume, provisioner string) bool {
	if v.Old != nil && v.Old.Spec.CSI != nil && v.Old.Spec.CSI.Driver == provisioner || v.IsKept() && v.Saved.Kept.Driver == provisioner ||
		s.objects.Contents.Find(kube.CSIDrivers, selection.Key{Name: provisioner}) != nil || slices.Contains(strings.Split(provisioner, "."), "csi") {
		return true
	}
	if _, known := s.csiDrivers[provisioner]; !known && kube.ValidName(provisioner) {
		_, err := s.Cluster.Get(ctx, "/apis/storage.k8s.io/v1/csidrivers/"+provisioner)
		s.csiDrivers[provisioner] = err == nil
	}
	return s.csiDrivers[provisioner]
}

// checkDriver fails a volume that no running driver would provision, if it has data. One that has none just waits.
func (s *storage) checkDriver(ctx context.Context, v *Volume) {
	class := s.classOf(v.wanted)
	driver := s.provisioners[class]
	if !v.Provisioned || driver == "" || !s.lacksDriver(ctx, driver) {
		return
	}
	if !s.isCSI(ctx, v, driver) {
		// Such a provisioner registers nowhere, so it may be running all the same.
		if v.Fill && !s.installed[driver] && len(s.objects.Contents.Providers) == 0 {
			v.Result.Warnings = append(v.Result.Warnings, fmt.Sprintf(
				"StorageClass %s comes from the backup, and nothing shows that its provisioner %s runs here: %s", class, driver, driverWayOut()))
		}
		return
	}
	cause := fmt.Sprintf("StorageClass %s needs CSI driver %s, which runs on no node", class, driver)
	if !v.Fill && !v.Clone {
		v.driverless, v.Result.Warnings = true, append(v.Result.Warnings, "the claim waits for a volume, since "+cause)
		return
	}
	v.Fail("%s: %s", cause, driverWayOut())
	s.missingDrivers = append(s.missingDrivers, cause)
}

func driverWayOut() string {
	return fmt.Sprintf("install it, or choose another class with %s", option.StorageClassMappings)
}

// requireSomeDriver stops a restore in which no volume's data could come back for want of drivers.
// If some can, only the others fail.
func (s *storage) requireSomeDriver() error {
	if len(s.missingDrivers) == 0 || s.Drill || slices.ContainsFunc(s.All, func(v *Volume) bool {
		return v.Fill || v.Clone || v.reattach || v.Live != nil && v.Result.Outcome != v1alpha1.OutcomeFailed
	}) {
		return nil
	}
	return fmt.Errorf("%s: %s; %s restores the rest", badinput.Enumerate(s.missingDrivers), driverWayOut(), option.SkipVolumeData)
}
