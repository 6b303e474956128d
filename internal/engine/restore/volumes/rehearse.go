package volumes

import (
	"context"
	"sync"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"cofferdam.dev/cofferdam/internal/data/mover"
	"cofferdam.dev/cofferdam/internal/data/mover/agent"
	"cofferdam.dev/cofferdam/internal/data/podlabel"
	"cofferdam.dev/cofferdam/internal/engine/run"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/objects/selection"
)

// MoverEnv is the run's surroundings, with the labels that its own pods may borrow.
func (r *Restorer) MoverEnv(ctx context.Context) run.Env {
	env := r.Env
	env.Workloads = sync.OnceValue(func() podlabel.Workloads {
		workloads, err := r.objects.SavedWorkloads(ctx)
		if err != nil {
			r.Journal.Warn("the labels of the backup's workloads could not be read", "error", err)
		}
		return workloads
	})
	return env
}

// RehearseHolders fails the volumes whose holders or movers admission would refuse. It returns all those of the groups that need a holder.
func (r *Restorer) RehearseHolders(ctx context.Context, groups []mover.Group) (volumes []*Volume) {
	pods, byName := r.MoverEnv(ctx).Rehearse(r.ID(), r.Restore.Spec.DataPath), volumesByName(r.All.toHold())
	var asking errgroup.Group
	asking.SetLimit(r.Workers)
	for _, group := range groups {
		for _, held := range group.Volumes {
			v := byName[selection.Key{Namespace: held.Claim.Namespace, Name: held.Claim.Name}]
			if v == nil {
				continue
			}
			volumes = append(volumes, v)
			asking.Go(func() error {
				claim, absent := *held.Claim, r.objects.AbsentNamespaces[held.Claim.Namespace]
				if absent { // admission judges nothing there yet, but most policies cover every namespace
					claim.Namespace = metav1.NamespaceDefault
				}
				_, err := pods.Mover(ctx, mover.Trial{Operation: agent.Restore, Block: kube.IsBlock(claim.Spec.VolumeMode), Volume: r.likelyDisk(ctx, v)})
				if err != nil && held.Snapshot != "" {
					v.Fail("%v", err)
					return nil
				}
				switch err := pods.Holder(ctx, &claim, group.Pod); {
				case err != nil && absent:
					v.Result.Warnings = append(v.Result.Warnings, "its namespace does not exist yet, so its holder was tried in another: "+err.Error())
				case err != nil:
					v.Fail("%v", err)
				}
				return nil
			})
		}
	}
	_ = asking.Wait() // each refusal is on its volume
	return volumes
}

// likelyDisk returns the volume that a claim has, or else one like that which it will get, or nil.
func (r *Restorer) likelyDisk(ctx context.Context, v *Volume) *corev1.PersistentVolume {
	if v.Live != nil && v.Live.Spec.VolumeName != "" {
		if disk, err := r.Cluster.Typed.CoreV1().PersistentVolumes().Get(ctx, v.Live.Spec.VolumeName, metav1.GetOptions{}); err == nil {
			return disk
		}
	}
	if v.Old != nil && v.wanted != nil && ptr.Deref(v.wanted.Spec.StorageClassName, "") == v.Old.Spec.StorageClassName {
		return v.Old
	}
	return nil
}
