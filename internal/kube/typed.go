package kube

import (
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// SelectedNodeAnnotation tells a claim's provisioner on which node the volume is wanted.
const SelectedNodeAnnotation = "volume.kubernetes.io/selected-node"

// ProvisionedByAnnotation is on a PersistentVolume that a provisioner made.
const ProvisionedByAnnotation = "pv.kubernetes.io/provisioned-by"

// IsBlock reports whether the mode of a claim or a volume is that of a raw device.
func IsBlock(mode *corev1.PersistentVolumeMode) bool {
	return mode != nil && *mode == corev1.PersistentVolumeBlock
}

// IgnoreNotFound returns err, unless it says that the object does not exist.
func IgnoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
