package csisnapshot

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	quantity "k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/nodelocal"
	"cofferdam.dev/cofferdam/internal/data/provision"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/option"
)

// Exposure brings one volume's snapshot into Cofferdam's namespace. Call Open and Claim, and Remove in any case.
type Exposure struct {
	origin *Origin
	// base is set if the base had to be brought there too.
	base   *Origin
	owner  Owner
	volume Volume
	kept   v1alpha1.KeptSnapshot
	class  string
	disks  *provision.Volumes
	// bound says that the claim was seen to have its volume.
	bound bool
}

// Expose prepares to read the snapshot, which must be Ready, of the request's i-th volume. It makes no request.
func (s *Snapshot) Expose(i int) *Exposure {
	owner := s.taker.config.Owner
	e := &Exposure{origin: newOrigin(s.taker.client, owner.Namespace, newName(), s.kept[i]), owner: owner, volume: s.request.Volumes[i], kept: s.kept[i], disks: s.taker.disks}
	e.origin.metadataClass = e.volume.MetadataClass
	if !s.family.isGroup() {
		e.class = s.request.Class
	}
	return e
}

// Open makes the VolumeSnapshot, which takes no space.
func (e *Exposure) Open(ctx context.Context) error {
	return e.origin.open(ctx, e.kept, e.class, e.owner)
}

func (e *Exposure) claim() ref { return claims.named(e.owner.Namespace, e.origin.snapshot.name) }

// Wait is how Claim waits for its claim to be bound.
type Wait struct {
	// UntilBound asks for that even if nothing else does.
	UntilBound bool
	// CopyTimeout takes the place of Timeout while the driver says that it is copying.
	Timeout, CopyTimeout time.Duration
}

// Claim makes a claim like the original from the snapshot, where the original can be reached. The claim may not be bound yet.
func (e *Exposure) Claim(ctx context.Context, homes Homes, wait Wait) (*corev1.PersistentVolumeClaim, error) {
	claim, err := e.describeClaim()
	if err != nil {
		return nil, err
	}
	pv, class, spare := e.volume.PV, e.volume.Class, ""
	ownClass := class != nil && HasSecretTemplates(class)
	if ownClass {
		// Whoever names it could provision with the tenant's credentials, so it lasts only until the claim is bound.
		defer func() { _ = e.origin.delete(ctx, e.ownClass()) }()
		claim.Spec.StorageClassName, err = new(e.ownClass().name), e.createOwnClass(ctx)
	} else if spare, err = e.disks.Spare(ctx, pv.Spec.StorageClassName); apierrors.IsForbidden(err) {
		err = nil
	}
	if err != nil {
		return nil, err
	}
	if spare != "" {
		maps.Copy(claim.Annotations, provision.Demand(e.kept.Driver))
	}
	// A provisioner takes the zone from the selected node, or else at random. The scheduler selects one for a class that waits.
	node, mustBind := homes.Of(pv), wait.UntilBound || ownClass || spare != ""
	immediate := class != nil && ptr.Deref(class.VolumeBindingMode, storagev1.VolumeBindingImmediate) == storagev1.VolumeBindingImmediate
	if mustBind || immediate && pv.Spec.NodeAffinity != nil {
		node = cmp.Or(node, homes.anyFor(pv))
	}
	if node != "" {
		claim.Annotations[kube.SelectedNodeAnnotation] = node
	}
	if home, local := nodelocal.HomeOf(pv); local { // Its node then need not wait for the driver's controller.
		claim.Labels[nodelocal.ClaimLabel] = home.Label
	}
	created, err := e.origin.create(ctx, e.claim(), claim)
	for began := time.Now(); err == nil; {
		if claim, err = kube.Decode[corev1.PersistentVolumeClaim](created); err != nil || !mustBind || claim.Status.Phase == corev1.ClaimBound {
			break
		}
		if waited := time.Since(began); waited > wait.Timeout {
			if complaint := provision.LastComplaint(ctx, e.origin.Typed, claim); !complaint.Copying() || waited > wait.CopyTimeout {
				return nil, fmt.Errorf("driver %s made no volume for %s in %s (%s): %s", e.kept.Driver, e.claim(), waited.Round(time.Second), option.MoverStartTimeout, complaint)
			}
		}
		if err = cmp.Or(e.disks.Bind(ctx, created), kube.Sleep(ctx, min(time.Second/16+time.Since(began)/10, 5*time.Second))); err == nil {
			created, err = e.origin.Get(ctx, e.claim().path())
		}
	}
	return claim, err
}

func (e *Exposure) describeClaim() (*corev1.PersistentVolumeClaim, error) {
	pv := e.volume.PV
	size := max(e.origin.Size, pv.Spec.Capacity.Storage().Value())
	claim := &corev1.PersistentVolumeClaim{ObjectMeta: e.owner.meta(e.claim(), componentAlias), Spec: corev1.PersistentVolumeClaimSpec{
		StorageClassName: &pv.Spec.StorageClassName, AccessModes: e.volume.Claim.Spec.AccessModes, VolumeMode: pv.Spec.VolumeMode,
		DataSource: e.origin.DataSource,
		Resources:  corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: *quantity.NewQuantity(size, quantity.BinarySI)}},
	}}
	// CephFS shows the snapshot itself to a claim that only reads, and copies all of it for any other. Installers prefix its name.
	if strings.HasSuffix(e.kept.Driver, "cephfs.csi.ceph.com") {
		claim.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadOnlyMany}
	}
	original, err := json.Marshal(pv)
	metav1.SetMetaDataAnnotation(&claim.ObjectMeta, originalAnnotation, provision.Location(kube.ParseObject(string(original))))
	return claim, err
}

// Verify makes sure that what was read is the snapshot, and neither the original's own storage nor a
// spare volume that appeared after Claim had looked.
func (e *Exposure) Verify(ctx context.Context) error {
	claim, err := e.origin.find(ctx, e.claim())
	if err != nil {
		return err
	}
	name := claim.Get("spec.volumeName").Str
	if name == "" {
		return fmt.Errorf("%s has no volume", e.claim())
	}
	e.bound = true
	volume, err := e.origin.find(ctx, volumes.named("", name))
	if err == nil && isOriginal(volume, claim) {
		return fmt.Errorf("its StorageClass gave %s the storage of the original: copy this claim live", e.claim())
	}
	if err == nil && !provision.MadeFor(volume, claim) {
		err = fmt.Errorf("%s was bound to PersistentVolume %s, which was waiting, and not to a copy of the snapshot; "+
			"give such volumes a claimRef or a StorageClass of their own", e.claim(), name)
	}
	return err
}

func isOriginal(volume, claim kube.Object) bool {
	return volume.Exists() && provision.Location(volume) == claim.Annotation(originalAnnotation)
}

// Remove deletes the claim, its volume and the VolumeSnapshot. It works after ctx was cancelled.
func (e *Exposure) Remove(ctx context.Context) error {
	ctx, cancel := outliving(ctx)
	defer cancel()
	claimErr := make(chan error, 1)
	removeClaim := func() { claimErr <- e.origin.removeClaim(ctx, e.claim()) }
	if e.bound { // It needs the VolumeSnapshot no more, and has to wait for the mover's pod.
		go removeClaim()
	} else {
		removeClaim()
	}
	err := e.origin.Remove(ctx)
	if e.base != nil {
		err = errors.Join(err, e.base.Remove(ctx))
	}
	return errors.Join(err, <-claimErr)
}
