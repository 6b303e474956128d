//go:build linux

package main

import (
	"context"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"path/filepath"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
)

const (
	pvcpodsName = "pvcpods"
	// skipAll is a volume policy that both contenders read.
	skipAll     = "{version: v1, volumePolicies: [{conditions: {storageClass: [bench]}, action: {type: skip}}]}\n"
	skipAllName = "skip-all"
)

func pvcpods(claims, pods int) workload {
	return workload{name: pvcpodsName, size: claims, pods: pods, objects: claims + pods, include: pvcpodsName}
}

// pvcpodsSizes are 100 1000, 1000 5000 and 10000 50000 by default.
func (o options) pvcpodsSizes() (small, base, large workload) {
	return pvcpods(o.claims/scaleFactor, o.claims), pvcpods(o.claims, 5*o.claims), pvcpods(scaleFactor*o.claims, 5*scaleFactor*o.claims)
}

func (c *cluster) policyFile() string { return filepath.Join(c.dir, skipAllName+".yaml") }

// measurePVCPods runs without controllers, which have nothing to do for these objects but would
// go over every claim and volume four times a minute.
func (b *bench) measurePVCPods(ctx context.Context, p plan) error {
	return b.withControlPlane(false, func(source *cluster) error {
		log.Printf("creating %s", p.workload)
		if err := os.WriteFile(source.policyFile(), []byte(skipAll), 0o600); err != nil {
			return err
		}
		originals := pvcpods(1, 1)
		if _, err := b.generate(ctx, source, originals); err != nil {
			return err
		}
		if err := source.multiply(ctx, p.workload); err != nil {
			return err
		}
		// To list, genobjects needs to know only the types.
		listed, err := b.median(func() (measurement, error) { return b.generate(ctx, source, originals, "--list") })
		if err := b.record(job{backup, p.workload}, floor, listed, err); err != nil {
			return err
		}
		if _, err = b.backUpWithCofferdam(ctx, source, p); err == nil && p.veleroBackup {
			_, err = b.backUpWithVelero(ctx, source, p)
		}
		return err
	})
}

// multiply makes a pvcpods workload from the first volume, claim and pod, as the API server
// stored them. The copies go straight into etcd, which takes a fraction of the time.
func (c *cluster) multiply(ctx context.Context, w workload) error {
	core, get := c.Client.CoreV1(), metav1.GetOptions{}
	volume, err := core.PersistentVolumes().Get(ctx, "bench-pv-000000", get)
	if err != nil {
		return err
	}
	claim, err := core.PersistentVolumeClaims(pvcpodsName).Get(ctx, claimName(0), get)
	if err != nil {
		return err
	}
	pod, err := core.Pods(pvcpodsName).Get(ctx, "pod-000000", get)
	if err != nil {
		return err
	}
	etcd := etcdWriter{address: c.Etcd}
	for i := range w.size {
		bind(volume, claim, i)
		etcd.put(ctx, "persistentvolumes", "PersistentVolume", volume)
		etcd.put(ctx, "persistentvolumeclaims", "PersistentVolumeClaim", claim)
	}
	random := rand.New(rand.NewPCG(1, 2))
	for i := range w.pods {
		pod.Name, pod.UID = fmt.Sprintf("pod-%06d", i), uuid.NewUUID()
		pod.Spec.Volumes[0].PersistentVolumeClaim.ClaimName = claimName(i % w.size)
		for j := range pod.Spec.Containers[0].Env {
			pod.Spec.Containers[0].Env[j].Value = fmt.Sprintf("%06x", random.IntN(400)*40503)
		}
		etcd.put(ctx, "pods", "Pod", pod)
	}
	if err := etcd.flush(ctx); err != nil {
		return err
	}
	return c.awaitCached(ctx, w)
}

func claimName(i int) string { return fmt.Sprintf("data-%06d", i) }

// bind renames a volume and a claim, and leaves them as the volume controller would.
func bind(volume *corev1.PersistentVolume, claim *corev1.PersistentVolumeClaim, i int) {
	volume.Name, volume.UID = fmt.Sprintf("bench-pv-%06d", i), uuid.NewUUID()
	claim.Name, claim.UID, claim.Spec.VolumeName = claimName(i), uuid.NewUUID(), volume.Name
	claim.Annotations = map[string]string{"pv.kubernetes.io/bind-completed": "yes"}
	claim.Status = corev1.PersistentVolumeClaimStatus{Phase: corev1.ClaimBound, AccessModes: volume.Spec.AccessModes, Capacity: volume.Spec.Capacity}
	volume.Spec.CSI.VolumeHandle, volume.Status.Phase = volume.Name, corev1.VolumeBound
	volume.Spec.ClaimRef = &corev1.ObjectReference{APIVersion: "v1", Kind: "PersistentVolumeClaim", Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID}
}

// awaitCached waits until the API server's cache has the last pod, and so has caught up.
func (c *cluster) awaitCached(ctx context.Context, w workload) error {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	last := metav1.ListOptions{ResourceVersion: "0", FieldSelector: fmt.Sprintf("metadata.name=pod-%06d", w.pods-1)}
	return poll(ctx, 200*time.Millisecond, func() (bool, error) {
		pods, err := c.Client.CoreV1().Pods(pvcpodsName).List(ctx, last)
		return err == nil && len(pods.Items) == 1, err
	})
}
