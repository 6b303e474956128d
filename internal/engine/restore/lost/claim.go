package lost

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/data/mover/mark"
	"cofferdam.dev/cofferdam/internal/data/nodelocal"
	"cofferdam.dev/cofferdam/internal/engine/restore/attempt"
	"cofferdam.dev/cofferdam/internal/engine/restore/volumes"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/objects/transform"
	"cofferdam.dev/cofferdam/internal/option"
)

const (
	lostPollInterval = 250 * time.Millisecond
)

// replacement is all that it takes to carry on once the old claim is deleted. It waits in a
// Secret beside the claim from before the workloads are stopped until the workloads are started again.
type replacement struct {
	Backup string    `json:"backup"`
	Node   string    `json:"node"`
	OldUID types.UID `json:"oldUID"`
	// OldVolume lends the new one its labels and reclaim policy.
	OldVolume *corev1.PersistentVolume      `json:"oldVolume"`
	Claim     *corev1.PersistentVolumeClaim `json:"claim"`
	// Placement is worked out while the workloads still run.
	Placement *placement `json:"placement,omitempty"`
}

// volume is a volume whose node is gone.
type volume struct {
	*volumes.Volume
	replacement

	// begun is set once the old claim may have been deleted.
	begun bool
	// refilling is set if the claim is ours and may hold part of another backup.
	refilling bool
}

func replacementName(claim string) string {
	sum := sha256.Sum256([]byte(claim))
	return fmt.Sprintf("cofferdam-lost-%x", sum[:8])
}

// readReplacement returns nil if none has begun.
func readReplacement(ctx context.Context, client kubernetes.Interface, namespace, claim string) (*replacement, error) {
	secret, err := client.CoreV1().Secrets(namespace).Get(ctx, replacementName(claim), metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("look for an unfinished replacement of %s/%s: %w", namespace, claim, err)
	}
	begun, err := kube.DecodeUntrusted[replacement](secret.Data[mark.LostClaimKey])
	if err != nil || begun.Claim == nil || begun.Backup == "" {
		return nil, fmt.Errorf("the record of replacing %s/%s is damaged: delete Secret %s there", namespace, claim, secret.Name)
	}
	// Whoever wrote the Secret has no say over other claims, or over volumes.
	begun.Claim.Namespace, begun.Claim.Name, begun.Claim.Spec.VolumeName = namespace, claim, ""
	return begun, nil
}

func (l *volume) remember(ctx context.Context, client kubernetes.Interface) error {
	data, err := json.Marshal(l.replacement)
	if err != nil {
		return err
	}
	secret := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: replacementName(l.Result.Claim), Labels: map[string]string{mark.Temporary: "true", mark.ManagedBy: mark.Product}},
		Type:       mark.LostClaimType, Data: map[string][]byte{mark.LostClaimKey: data},
	}
	secrets := client.CoreV1().Secrets(l.Result.Namespace)
	if _, err = secrets.Create(ctx, secret, metav1.CreateOptions{}); apierrors.IsAlreadyExists(err) {
		_, err = secrets.Update(ctx, secret, metav1.UpdateOptions{})
	}
	return err
}

func (l *volume) forget(ctx context.Context, client kubernetes.Interface) error {
	err := client.CoreV1().Secrets(l.Result.Namespace).Delete(ctx, replacementName(l.Result.Claim), metav1.DeleteOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("remove the record of replacing %s: %w", l.Result, err)
	}
	return nil
}

// findLost narrows the volumes to those asked for, and checks that each is lost and can be refilled.
func (r *Restorer) findLost(ctx context.Context) (lost []*volume, err error) {
	if err := r.inPlace.NarrowVolumes(ctx); err != nil {
		return nil, err
	}
	for _, v := range r.volumes.All {
		l := &volume{Volume: v}
		if err := r.examine(ctx, l); err != nil {
			return nil, err
		}
		if v.Saved.Block != kube.IsBlock(l.Claim.Spec.VolumeMode) {
			return nil, badinput.Errorf("claim %s had another volumeMode in backup %q", v.Result, r.BackupName())
		}
		if v.Saved.Outcome == v1alpha1.OutcomeFailed { // chosen by name, and better than nothing
			v.Saved.Outcome = v1alpha1.OutcomeCaptured
			r.Warnings = append(r.Warnings, fmt.Sprintf("the backup lacks some files of %s (%s)", v.Saved, v.Saved.Message))
		}
		v.Old, v.Provisioned, l.Backup = l.OldVolume, true, r.BackupName()
		lost = append(lost, l)
	}
	return lost, nil
}

// examine works out from the cluster how far the replacement of one claim has come.
func (r *Restorer) examine(ctx context.Context, l *volume) error {
	begun, err := readReplacement(ctx, r.Cluster.Typed, l.Result.Namespace, l.Result.Claim)
	if err != nil {
		return err
	}
	l.Fill = true
	if begun != nil {
		l.replacement = *begun
	}
	if begun == nil || l.Live != nil && l.Live.UID == begun.OldUID {
		return r.examineOld(ctx, l)
	}
	l.begun = true
	if l.Live == nil {
		return r.finishDeleting(ctx, l)
	}
	_, _, lostAgain, err := lostDisk(ctx, r.Cluster.Typed, l.Live)
	if err != nil {
		return err
	}
	if lostAgain {
		l.Placement = nil
		return r.examineOld(ctx, l)
	}
	if l.Live.Annotations[mark.Replaces] != string(l.OldUID) {
		return checkForeign(l.Live)
	}
	if !volumes.Unfilled(l.Live) {
		l.Set(v1alpha1.OutcomeFilled, "", "")
		return nil
	}
	l.refilling = l.Live.Annotations[transform.UnfilledAnnotation] != r.BackupName()
	return nil
}

// checkForeign judges a claim that somebody else has made again. A file system is filled only
// if it is empty, which cannot be known of a raw volume.
func checkForeign(claim *corev1.PersistentVolumeClaim) error {
	if kube.IsBlock(claim.Spec.VolumeMode) {
		return fmt.Errorf("something else has made the block claim %s/%s again, and it may hold new data: %s overwrites it", claim.Namespace, claim.Name, option.InPlace)
	}
	return nil
}

func (r *Restorer) examineOld(ctx context.Context, l *volume) error {
	if l.Live == nil {
		return badinput.Errorf("the cluster has no claim %s to replace: restore it without %s", l.Result, option.ReplaceLost)
	}
	disk, home, gone, err := lostDisk(ctx, r.Cluster.Typed, l.Live)
	switch {
	case err != nil:
		return err
	case disk == nil:
		return badinput.Errorf("claim %s has no volume of Cofferdam's node-local storage, so it cannot be shown to be lost; %s overwrites its data", l.Result, option.InPlace)
	case !gone:
		return badinput.Errorf("claim %s is not lost: node %s exists. If that node will never come back, run kubectl delete node %[2]s first", l.Result, home.Node)
	}
	disk.ManagedFields = nil
	if l.OldVolume == nil || l.OldVolume.UID != disk.UID { // the record has the policy from before replaceClaim
		l.OldVolume = disk
	}
	l.Node, l.OldUID, l.Claim = home.Node, l.Live.UID, successorOf(l.Live)
	return nil
}

// lostDisk returns a claim's volume if that is node-local, and whether its node is gone or no longer has it.
func lostDisk(ctx context.Context, client kubernetes.Interface, claim *corev1.PersistentVolumeClaim) (disk *corev1.PersistentVolume, home nodelocal.Home, gone bool, err error) {
	if claim.Spec.VolumeName == "" {
		return nil, home, false, nil
	}
	disk, err = client.CoreV1().PersistentVolumes().Get(ctx, claim.Spec.VolumeName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, home, false, nil
	}
	if err != nil {
		return nil, home, false, fmt.Errorf("read the volume of claim %s: %w", claim.Name, err)
	}
	home, local := nodelocal.HomeOf(disk)
	if !local {
		return nil, home, false, nil
	}
	if disk.Annotations[nodelocal.MissingAnnotation] != "" {
		return disk, home, true, nil
	}
	gone, err = home.Gone(ctx, client)
	return disk, home, gone, err
}

// successorOf copies the claim as it is now, which may have grown or been labelled since the backup.
func successorOf(old *corev1.PersistentVolumeClaim) *corev1.PersistentVolumeClaim {
	old = old.DeepCopy()
	claim := &corev1.PersistentVolumeClaim{Spec: old.Spec, ObjectMeta: metav1.ObjectMeta{
		Namespace: old.Namespace, Name: old.Name, Labels: old.Labels, Annotations: old.Annotations, OwnerReferences: old.OwnerReferences,
	}}
	claim.Spec.VolumeName = ""
	delete(claim.Labels, mark.Overwriting)
	maps.DeleteFunc(claim.Annotations, func(key, _ string) bool {
		return strings.HasPrefix(key, "pv.kubernetes.io/") || strings.HasPrefix(key, "volume.kubernetes.io/") || strings.HasSuffix(key, "kubernetes.io/storage-provisioner")
	})
	metav1.SetMetaDataAnnotation(&claim.ObjectMeta, mark.Replaces, string(old.UID))
	return claim
}

func withoutSource(claim *corev1.PersistentVolumeClaim) (*corev1.PersistentVolumeClaim, error) {
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(claim)
	if err != nil {
		return nil, err
	}
	transform.WithoutSource(&unstructured.Unstructured{Object: fields}, false)
	interim := &corev1.PersistentVolumeClaim{}
	return interim, runtime.DefaultUnstructuredConverter.FromUnstructured(fields, interim)
}

// replaceClaim leaves a new claim in l.live.
func (r *Restorer) replaceClaim(ctx context.Context, l *volume) (err error) {
	claims := r.Cluster.Typed.CoreV1().PersistentVolumeClaims(l.Result.Namespace)
	if l.Live != nil && l.Live.UID == l.OldUID {
		disk, _, gone, err := lostDisk(ctx, r.Cluster.Typed, l.Live)
		if !gone {
			return cmp.Or(err, fmt.Errorf("node %s has come back", l.Node))
		}
		// A node that comes back must not erase data that is newer than the backup.
		if err := r.Cluster.SetReclaimPolicy(ctx, disk.Name, disk.UID, corev1.PersistentVolumeReclaimRetain, kube.WriteOptions{Manager: attempt.PlainManager}); err != nil {
			return err
		}
		l.begun = true
		if err := r.deleteOldClaim(ctx, l); err != nil {
			return err
		}
	} else if l.Live != nil {
		return nil
	}
	claim, err := withoutSource(l.Claim)
	if err != nil {
		return err
	}
	metav1.SetMetaDataAnnotation(&claim.ObjectMeta, transform.UnfilledAnnotation, l.Backup)
	if l.Live, err = claims.Create(ctx, claim, metav1.CreateOptions{FieldManager: attempt.PlainManager}); apierrors.IsAlreadyExists(err) {
		if l.Live, err = claims.Get(ctx, claim.Name, metav1.GetOptions{}); err == nil {
			return checkForeign(l.Live)
		}
	}
	return err
}
