package inplace

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/util/uuid"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/filetree"
	"cofferdam.dev/cofferdam/internal/data/mover"
	"cofferdam.dev/cofferdam/internal/engine/restore/volumes"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// previewChanges has movers compare the claims with the backup, while their workloads keep running.
func (r *Restorer) previewChanges(ctx context.Context, chosen []*volumes.Volume) error {
	var orders []mover.Volume
	chosen = slices.DeleteFunc(slices.Clone(chosen), func(v *volumes.Volume) bool { return v.Result.Outcome != v1alpha1.OutcomeFilled || v.Saved.Block })
	for _, v := range chosen {
		order := v.ForMover()
		order.Paths = r.Restore.Spec.InPlace.Paths
		size, err := filetree.Measure(ctx, v.Repo, order.Snapshot, order.Paths...)
		if err != nil {
			return err
		}
		v.Result.Files, v.Result.Bytes, orders = size.Files, size.Bytes, append(orders, order)
	}
	if len(orders) == 0 {
		return nil
	}
	outcomes, err := r.runPreview(ctx, orders)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	for i, v := range chosen {
		failure := err
		if failure == nil {
			failure = outcomes[i].Err
		}
		if failure != nil {
			v.Result.Warnings = append(v.Result.Warnings, "files may be replaced and DELETED, and could not be listed: "+failure.Error())
		} else {
			outcomes[i].Result.Fill(&v.Result)
		}
	}
	return nil
}

func (r *Restorer) runPreview(ctx context.Context, orders []mover.Volume) ([]mover.Outcome, error) {
	// Under the restore's own name, this would take over the movers of the real one.
	held := r.Env.NewLease(repository.Run{Kind: "Preview", Name: r.Restore.Name, UID: string(uuid.NewUUID())})
	defer func() { _ = held.Release() }() // failing that, a later run removes it
	var err error
	if r.volumes.Movers, err = r.volumes.MoverEnv(ctx).StartMovers(ctx, held, r.Restore.Spec.DataPath, r.Journal.Logger); err != nil {
		return nil, err
	}
	defer r.volumes.CloseMovers()
	return r.volumes.Movers.Preview(ctx, orders)
}
