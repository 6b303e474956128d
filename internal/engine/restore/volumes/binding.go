package volumes

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/provision"
	"cofferdam.dev/cofferdam/internal/engine/restore/attempt"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/objects/selection"
	"cofferdam.dev/cofferdam/internal/objects/transform"
	"cofferdam.dev/cofferdam/internal/option"
)

const noProvisioner = "kubernetes.io/no-provisioner"

// binding says which disk a new claim gets. The zero value leaves it to the cluster.
type binding struct {
	Provisioned bool
	volumeName  string
	// reattach says that the claim gets the disk that it had, at the user's wish. whyNotOld says why it does not.
	reattach  bool
	whyNotOld string
	// untouched says that no earlier restore can have begun to fill the reattached disk.
	untouched bool
	// driverless says that nothing in the cluster can make or mount its disk yet.
	driverless bool
	// mountFailure is what a holder said that could not start.
	mountFailure string
	// size is set if the claim must ask for more than it did.
	size *resource.Quantity
	// interim says that the claim was created without its data source or selector.
	interim bool
	// recreate restores the old PersistentVolume from the backup.
	recreate bool
	// release is a live PersistentVolume that still names the deleted claim's UID.
	release *corev1.PersistentVolume
	// immediate says that the claim is provisioned without waiting for a pod.
	immediate bool
	// awaitsPod says that the claim gets no disk until a pod uses it.
	awaitsPod bool
	// demandOf, if set, is the provisioner that must make the disk, although a spare one would fit.
	demandOf string
}

// storage is what the target offers, read when first needed.
type storage struct {
	*Restorer
	// provisioners maps each StorageClass that exists, or will, to its provisioner.
	provisioners map[string]string
	// installed has the provisioners of the classes that exist already.
	installed map[string]bool
	// sharesPath has, for a class that is known to give several claims one directory, the parameter that does so.
	sharesPath map[string]string
	// immediate has the classes that provision without waiting for a pod.
	immediate    map[string]bool
	defaultClass string
	// disks are the live PersistentVolumes by name, and free those that no claim has been promised.
	disks map[string]*corev1.PersistentVolume
	free  []*corev1.PersistentVolume
	// lackedDrivers caches lacksDriver. missingDrivers describes those for which a volume has failed.
	lackedDrivers  map[string]bool
	missingDrivers []string
	// csiDrivers caches whether the target has a CSIDriver of some name.
	csiDrivers map[string]bool
	// blind is set if this user may not look, and so the cluster must choose.
	blind bool
	// mayDispose is set in a drill whose user can clean up its disks.
	mayDispose bool
}

// plan gives a claim that will be created a disk, or fails its volume.
func (s *storage) plan(ctx context.Context, v *Volume) error {
	v.explainNewDisk()
	err := s.planDisk(ctx, v)
	if v.Live == nil && v.Item.Pending() && v.Result.Outcome == v1alpha1.OutcomeFailed {
		v.Item.Fail(v1alpha1.ReasonVolumeFailed, "it was not created, since its volume cannot be restored")
	}
	return err
}

func (s *storage) planDisk(ctx context.Context, v *Volume) error {
	// A claim that was waiting for a volume goes on waiting.
	needsDisk := v.Live == nil && v.Item.Pending() && v.Result.Outcome != v1alpha1.OutcomeFailed && (v.oldName != "" || s.Drill)
	if !v.Clone && (!needsDisk || v.reattach || s.Drill && !v.Fill) {
		return nil
	}
	if err := s.load(ctx); err != nil {
		return err
	}
	s.enlarge(ctx, v)
	switch {
	case v.Clone:
		s.planClone(v)
	case !s.Drill:
		s.choose(v)
	}
	if s.Drill && (v.Fill || v.Clone) {
		s.chooseScratch(v)
	}
	v.immediate = v.Provisioned && s.immediate[s.classOf(v.wanted)]
	s.checkDriver(ctx, v)
	return nil
}

func (s *storage) choose(v *Volume) {
	class := s.classOf(v.wanted)
	provisioner := s.provisioners[class]
	sameName := s.disks[v.oldName]
	switch {
	case sameName != nil && sameName.Annotations[kube.ProvisionedByAnnotation] == "" && s.take(v, class, sameName):
		v.volumeName = sameName.Name
	case s.blind || (provisioner != "" && provisioner != noProvisioner):
		v.Provisioned = true
	case slices.ContainsFunc(s.free, func(disk *corev1.PersistentVolume) bool { return s.take(v, class, disk) }):
	case v.Fill && !v.Saved.Block && heldFor(sameName, v.wanted) && sameName.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimRetain:
		// There is no other disk, and filling refuses one whose data differs from the backup's.
		v.volumeName, v.release = sameName.Name, sameName
		v.Result.Warnings = append(v.Result.Warnings, "no other volume fits, so the claim has its old one, "+sameName.Name+", again")
	case v.Fill:
		v.Fail("no PersistentVolume fits the claim, and %s. Create a volume, map the class with %s, "+
			"or use the old volume %s with %s", describeClass(class, provisioner), option.StorageClassMappings, v.oldName, option.ReattachVolumes)
	default:
		v.Result.Warnings = append(v.Result.Warnings, fmt.Sprintf("the claim waits for a volume, since %s; %s gives it its old one, %s",
			describeClass(class, provisioner), option.ReattachVolumes, v.oldName))
	}
	if v.Result.Outcome == v1alpha1.OutcomeSkipped {
		v.Result.Message += ", so the claim gets an empty volume"
	}
}

func describeClass(class, provisioner string) string {
	switch {
	case class == "":
		return "it has no StorageClass"
	case provisioner == "":
		return fmt.Sprintf("its StorageClass %s does not exist", class)
	}
	return fmt.Sprintf("its StorageClass %s has no provisioner", class)
}

// take promises a disk to a claim if the cluster would bind the two.
func (s *storage) take(v *Volume, class string, disk *corev1.PersistentVolume) bool {
	if s.disks[disk.Name] == nil || !fits(disk, v.wanted, class) {
		return false
	}
	delete(s.disks, disk.Name)
	return true
}

func fits(disk *corev1.PersistentVolume, claim *corev1.PersistentVolumeClaim, class string) bool {
	if !available(disk, claim) || disk.Spec.StorageClassName != class ||
		disk.Spec.Capacity.Storage().Cmp(*claim.Spec.Resources.Requests.Storage()) < 0 ||
		kube.IsBlock(disk.Spec.VolumeMode) != kube.IsBlock(claim.Spec.VolumeMode) {
		return false
	}
	for _, mode := range claim.Spec.AccessModes {
		if !slices.Contains(disk.Spec.AccessModes, mode) {
			return false
		}
	}
	if claim.Spec.Selector != nil {
		if selector, err := metav1.LabelSelectorAsSelector(claim.Spec.Selector); err != nil || !selector.Matches(labels.Set(disk.Labels)) {
			return false
		}
	}
	return true
}

// NamesClaim reports whether a disk is bound to, or reserved for, a claim of this name.
func NamesClaim(disk *corev1.PersistentVolume, claim *corev1.PersistentVolumeClaim) bool {
	return disk.Spec.ClaimRef != nil && disk.Spec.ClaimRef.Namespace == claim.Namespace && disk.Spec.ClaimRef.Name == claim.Name
}

// available reports whether a disk is unclaimed, or reserved for this claim.
func available(disk *corev1.PersistentVolume, claim *corev1.PersistentVolumeClaim) bool {
	return disk.Spec.ClaimRef == nil || (NamesClaim(disk, claim) && disk.Spec.ClaimRef.UID == "")
}

// heldFor reports whether a disk was bound to a claim of this name, which is gone.
func heldFor(disk *corev1.PersistentVolume, claim *corev1.PersistentVolumeClaim) bool {
	return disk != nil && NamesClaim(disk, claim) && disk.Spec.ClaimRef.UID != ""
}

func (s *storage) classOf(claim *corev1.PersistentVolumeClaim) string {
	if class, set := claim.Annotations[corev1.BetaStorageClassAnnotation]; set {
		return class
	}
	if claim.Spec.StorageClassName != nil {
		return *claim.Spec.StorageClassName
	}
	return s.defaultClass
}

func (s *storage) load(ctx context.Context) error {
	if s.provisioners != nil {
		return nil
	}
	s.provisioners, s.immediate, s.disks = map[string]string{}, map[string]bool{}, map[string]*corev1.PersistentVolume{}
	s.sharesPath = map[string]string{}
	addClass := func(obj kube.Object) error {
		class, err := kube.Decode[storagev1.StorageClass](obj)
		s.provisioners[class.Name], s.sharesPath[class.Name] = class.Provisioner, provision.SharedPathParameter(class, false)
		s.immediate[class.Name] = class.VolumeBindingMode == nil || *class.VolumeBindingMode == storagev1.VolumeBindingImmediate
		if class.Annotations[transform.DefaultClassAnnotation(kube.StorageClasses)] == "true" {
			s.defaultClass = class.Name
		}
		return err
	}
	if saved := s.objects.Contents.ByName[kube.StorageClasses]; saved != nil && !s.Drill {
		err := s.Backup.Read(ctx, saved.Captured, saved.Captured.Versions[0], nil, func(obj kube.Object) error {
			if saved.Items[selection.KeyOf(obj)] == nil {
				return nil
			}
			return addClass(obj)
		})
		if err != nil {
			return err
		}
	}
	if s.Drill {
		var err error
		if s.mayDispose, err = s.May(ctx, kube.PersistentVolumes, "", "patch", "delete"); err != nil {
			return err
		}
	}
	s.installed = map[string]bool{}
	if err := s.listEach(ctx, kube.StorageClassesPath, func(obj kube.Object) error {
		s.installed[obj.Get("provisioner").Str] = true
		return addClass(obj)
	}); err != nil {
		return err
	}
	return s.listEach(ctx, kube.PersistentVolumesPath, func(obj kube.Object) error {
		disk, err := kube.Decode[corev1.PersistentVolume](obj)
		if err != nil || obj.Deleting() {
			return err
		}
		disk.ManagedFields, s.disks[disk.Name] = nil, disk
		if disk.Spec.ClaimRef == nil || disk.Spec.ClaimRef.UID == "" {
			s.free = append(s.free, disk)
		}
		return nil
	})
}

func (s *storage) listEach(ctx context.Context, collection string, visit func(kube.Object) error) error {
	objects, err := s.Cluster.ListAll(ctx, collection)
	if apierrors.IsForbidden(err) {
		s.blind = true
		return nil
	}
	for _, obj := range objects {
		if err == nil {
			err = visit(obj)
		}
	}
	if err != nil {
		return fmt.Errorf("read the cluster's storage: %w", err)
	}
	return nil
}

// releaseVolumes points the old disks that are used again at the claims about to be created.
func (r *Restorer) releaseVolumes(ctx context.Context, volumes List) error {
	for _, v := range volumes {
		if v.release == nil || r.DryRun {
			continue
		}
		claim := corev1.ObjectReference{APIVersion: "v1", Kind: "PersistentVolumeClaim", Namespace: v.wanted.Namespace, Name: v.wanted.Name}
		patch := kube.JSONPatch(kube.Op("test", "/spec/claimRef/uid", v.release.Spec.ClaimRef.UID), kube.Op("replace", "/spec/claimRef", claim))
		_, err := r.Cluster.Patch(ctx, kube.PersistentVolumesPath+"/"+v.release.Name, types.JSONPatchType, patch, kube.WriteOptions{Manager: attempt.PlainManager})
		if kube.Fatal(ctx, err) {
			return err
		}
		if err != nil {
			v.Fail("its old volume %s could not be reserved for it: %v", v.release.Name, err)
			v.Item.Fail(v1alpha1.ReasonVolumeFailed, "it was not created, since its volume cannot be restored")
		}
	}
	return nil
}

// chooseScratch allows a drill's claim only a disk that is made for it, and can be thrown away.
func (s *storage) chooseScratch(v *Volume) {
	class := s.classOf(v.wanted)
	v.wanted.Spec.Selector = nil
	spare := s.avoidSpares(v, cmp.Or(v.demandOf, s.provisioners[class]))
	switch provisioner := s.provisioners[class]; {
	case s.blind:
		v.Fail("a drill must list StorageClasses and PersistentVolumes, to be sure that it takes no existing volume")
	case !s.mayDispose:
		v.Fail("a drill must patch and delete PersistentVolumes, to clean up after itself")
	case provisioner == "" || provisioner == noProvisioner:
		v.Fail("a drill needs a new volume for it, and %s: choose a class with %s", describeClass(class, provisioner), option.StorageClassMappings)
	case s.sharesPath[class] != "":
		v.Fail("the %s of StorageClass %s may give a drill the directory of the original: choose another class with %s", s.sharesPath[class], class, option.StorageClassMappings)
	case spare != "":
		v.Fail("its claim would take the spare volume %s, which a drill must leave alone: choose another class with %s", spare, option.StorageClassMappings)
	default:
		v.Provisioned = true
	}
}
