package mover

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/internal/data/mover/mark"
	"cofferdam.dev/cofferdam/internal/kube"
)

// A pod can mount only the claims of its own namespace, and the key must stay in Cofferdam's. So a mover that may have no
// host path mounts an alias: a second PersistentVolume for the same storage, bound to a claim in Cofferdam's namespace.
// The kubelet takes the two for one volume, which it attaches and stages once. An alias is retained and names no provisioner,
// so its removal never reaches the storage.

// errDeviceInUse is for a CSI raw block volume. The kubelet keeps its state for those by the PersistentVolume's name,
// and would leave a device mapped if two were in use at once.
var errDeviceInUse = errors.New("the cluster allows movers no host path, so a raw block volume can be read only from a snapshot, or while no pod uses it")

func aliasName(job string, i int) string { return job + "-" + strconv.Itoa(i) }

// checkReach returns why a mover that has no host path cannot reach the place.
func (p place) checkReach() error {
	if p.path == "" || p.share != nil {
		return nil
	}
	if p.volume == nil || p.volume.Spec.FlexVolume != nil {
		return ErrNeedsHostPath
	}
	switch served := pluginOf(&p.volume.Spec.PersistentVolumeSource) == csiPlugin; {
	case !p.block || !served:
		return nil
	case p.volume.Spec.CSI == nil: // an old cloud type, whose name on the node cannot be told
		return ErrNeedsHostPath
	case !p.vacated:
		return errDeviceInUse
	}
	return nil
}

// newAlias describes the alias of a volume for a Job's place of that index.
func (r *Runner) newAlias(job string, i int, at place) (*corev1.PersistentVolumeClaim, *corev1.PersistentVolume) {
	name := aliasName(job, i)
	volume := &corev1.PersistentVolume{ObjectMeta: r.meta("", name, mark.Alias), Spec: *at.volume.Spec.DeepCopy()}
	volume.Labels[mark.Job] = job
	spec := &volume.Spec
	// No class has this name, so the two can be bound only to each other.
	spec.StorageClassName, spec.VolumeAttributesClassName = name, nil
	spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
	spec.ClaimRef = &corev1.ObjectReference{Namespace: r.config.Namespace, Name: name}
	if slices.Contains(spec.AccessModes, corev1.ReadWriteOncePod) {
		spec.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}
	}
	// The kubelet tells local volumes apart by name. It would mount this one again, and could then unmount neither.
	if spec.Local != nil && !at.block {
		spec.PersistentVolumeSource, spec.MountOptions = corev1.PersistentVolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: at.path}}, nil
	}
	if spec.HostPath != nil && !at.block {
		spec.HostPath.Type = new(corev1.HostPathDirectory) // an empty directory must not be made, and pass for the volume
	}
	claim := &corev1.PersistentVolumeClaim{ObjectMeta: *volume.ObjectMeta.DeepCopy(), Spec: corev1.PersistentVolumeClaimSpec{
		AccessModes: spec.AccessModes, VolumeMode: spec.VolumeMode, StorageClassName: &name,
		Resources: corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: spec.Capacity[corev1.ResourceStorage]}},
	}}
	claim.Namespace = r.config.Namespace
	return claim, volume
}

// createAliases makes those that a Job's pod names.
func (r *Runner) createAliases(ctx context.Context, job *batchv1.Job, o order, options metav1.CreateOptions) error {
	for i, at := range o.places() {
		if !o.confinement.NoHostPaths || at.volume == nil {
			continue
		}
		r.aliased.Store(true)
		claim, volume := r.newAlias(job.Name, i, at)
		// In a provisioner's order, since Kubernetes then binds them at once.
		claim, err := r.client.CoreV1().PersistentVolumeClaims(job.Namespace).Create(ctx, claim, options)
		if err == nil {
			volume.Spec.ClaimRef.UID = claim.UID
			_, err = r.client.CoreV1().PersistentVolumes().Create(ctx, volume, options)
		}
		if err != nil {
			return unlessRefused(fmt.Errorf("the cluster allows movers no host path, and refuses an alias of volume %s in its place: %w", at.volume.Name, err))
		}
	}
	return nil
}

// removeAliases removes those with a label, whose movers must have ended.
func (r *Runner) removeAliases(ctx context.Context, label, value string) error {
	which := metav1.ListOptions{LabelSelector: mark.Component + "=" + mark.Alias + "," + label + "=" + value}
	claims, volumes := r.client.CoreV1().PersistentVolumeClaims(r.config.Namespace), r.client.CoreV1().PersistentVolumes()
	err := poll(ctx, func() (bool, error) {
		leftClaims, err := claims.List(ctx, which)
		if err != nil {
			return false, err
		}
		leftVolumes, err := volumes.List(ctx, which)
		if err != nil {
			return false, err
		}
		errs, gone := []error{}, len(leftClaims.Items) == 0
		for i := range leftClaims.Items {
			errs = append(errs, kube.IgnoreNotFound(claims.Delete(ctx, leftClaims.Items[i].Name, metav1.DeleteOptions{})))
		}
		for i := range leftVolumes.Items {
			volume := &leftVolumes.Items[i]
			errs = append(errs, kube.IgnoreNotFound(volumes.Delete(ctx, volume.Name, metav1.DeleteOptions{})))
			// An attacher's finalizer may stay for as long as the application uses the storage.
			gone = gone && volume.DeletionTimestamp != nil && !slices.Contains(volume.Finalizers, "kubernetes.io/pv-protection")
		}
		return gone, errors.Join(errs...)
	})
	if err != nil && !apierrors.IsForbidden(err) { // who may not list them has made none
		return fmt.Errorf("remove the aliases of volumes (`kubectl get pv,pvc -A -l %s` shows them): %w", which.LabelSelector, err)
	}
	return nil
}

// awaitDetached waits until the alias of a device is gone. Its attachment names it, and the application's pod would inherit that.
func (r *Runner) awaitDetached(ctx context.Context, job string) {
	ctx, cancel := detached(ctx, removalTimeout)
	defer cancel()
	err := poll(ctx, func() (bool, error) {
		_, err := r.client.CoreV1().PersistentVolumes().Get(ctx, aliasName(job, 0), metav1.GetOptions{})
		return apierrors.IsNotFound(err), kube.IgnoreNotFound(err)
	})
	if err != nil {
		r.log().Warn("the alias of a volume stays until the volume is next detached", "alias", aliasName(job, 0))
	}
}

// awaitVacated waits until a pod that was deleted has gone, and its node has let go of the device.
func (r *Runner) awaitVacated(ctx context.Context, pod *corev1.Pod, volume *corev1.PersistentVolume) error {
	ctx, cancel := context.WithTimeout(ctx, removalTimeout)
	defer cancel()
	unique := corev1.UniqueVolumeName("kubernetes.io/csi/" + volume.Spec.CSI.Driver + "^" + volume.Spec.CSI.VolumeHandle)
	err := poll(ctx, func() (bool, error) {
		if _, err := r.client.CoreV1().Pods(pod.Namespace).Get(ctx, pod.Name, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
			return false, err
		}
		node, err := r.client.CoreV1().Nodes().Get(ctx, pod.Spec.NodeName, metav1.GetOptions{})
		return err == nil && !slices.Contains(node.Status.VolumesInUse, unique), err
	})
	if err != nil {
		return fmt.Errorf("%w: wait for node %s to let go of it: %w", errDeviceInUse, pod.Spec.NodeName, err)
	}
	return nil
}
