// Package lost replaces node-local claims whose node or disk is gone, and refills them.
package lost

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/quiesce"
	"cofferdam.dev/cofferdam/internal/engine/restore/attempt"
	"cofferdam.dev/cofferdam/internal/engine/restore/inplace"
	"cofferdam.dev/cofferdam/internal/engine/restore/volumes"
	"cofferdam.dev/cofferdam/internal/engine/run"
)

// Restorer replaces the claims whose node is gone.
type Restorer struct {
	*attempt.Attempt
	volumes *volumes.Restorer
	inPlace *inplace.Restorer
}

// New takes volumes whose claims have been read.
func New(v *volumes.Restorer) *Restorer {
	return &Restorer{v.Attempt, v, inplace.New(v)}
}

// Apply gives claims whose node is gone new volumes, filled from the backup. From the
// moment that a claim is deleted, its workloads stay stopped until it is full again.
func (r *Restorer) Apply(ctx context.Context) error {
	lost, err := r.findLost(ctx)
	if err != nil {
		return err
	}
	var claims []string
	for _, l := range lost {
		claims = append(claims, l.Result.Claim)
	}
	workloads, err := r.inPlace.PlanWorkloads(ctx, lost[0].Result.Namespace, claims)
	if err != nil {
		return err
	}
	for _, l := range lost {
		workloads.Abandon(l.Node)
		if err := r.planReplacement(ctx, l, workloads.Pod(l.Result.Claim)); err != nil {
			return err
		}
	}
	if err := r.volumes.StartMovers(ctx); err != nil {
		return err
	}
	r.Begin(ctx)
	if r.DryRun {
		var grouped volumes.PodGroups
		for _, l := range lost {
			grouped.Add(l.Pod, l.ForMover())
		}
		err = r.volumes.Move(ctx, r.volumes.All, grouped.Groups)
	} else {
		err = r.replaceAll(ctx, lost, workloads)
	}
	r.describeReplacements(lost, workloads.Names())
	return err
}

func (r *Restorer) replaceAll(ctx context.Context, lost []*volume, workloads *quiesce.Workloads) error {
	err := r.stopAndRefill(ctx, lost, workloads)
	if err == nil {
		err = r.volumes.RebindClaims(ctx, r.volumes.All)
	}
	unsafe := slices.ContainsFunc(lost, func(l *volume) bool { return l.begun && l.Result.Outcome != v1alpha1.OutcomeFilled })
	if unsafe {
		if names := workloads.Names(); len(names) > 0 {
			r.Warnings = append(r.Warnings, "left stopped until the same command has filled every claim: "+strings.Join(names, ", "))
		}
		return err
	}
	if startErr := r.inPlace.StartWorkloads(ctx, workloads, r.volumes.All, true); startErr != nil {
		return errors.Join(err, startErr)
	}
	ctx, cancel := run.CleanupContext(ctx)
	defer cancel()
	for _, l := range lost {
		err = errors.Join(err, r.dropOldVolume(ctx, l), l.forget(ctx, r.Cluster.Typed))
	}
	return err
}

func (r *Restorer) stopAndRefill(ctx context.Context, lost []*volume, workloads *quiesce.Workloads) error {
	if len(r.volumes.All.ToFill()) == 0 {
		return nil // an earlier run was killed with only the workloads left to start
	}
	for _, l := range lost {
		if err := l.remember(ctx, r.Cluster.Typed); err != nil {
			return fmt.Errorf("record the replacement of %s: %w", l.Result, err)
		}
	}
	stopSweeping := r.sweepStrandedPods(ctx, lost)
	defer stopSweeping()
	if err := r.inPlace.StopWorkloads(ctx, workloads); err != nil {
		return err
	}
	var grouped volumes.PodGroups
	for _, l := range lost {
		if !l.Fill {
			continue
		}
		if err := r.replaceClaim(ctx, l); err != nil {
			return fmt.Errorf("replace claim %s: %w", l.Result, err)
		}
		volume := l.ForMover()
		volume.Overwrite = l.refilling
		grouped.Add(l.Pod, volume)
	}
	return r.volumes.Move(ctx, r.volumes.All, grouped.Groups)
}

func (r *Restorer) describeReplacements(lost []*volume, stopped []string) {
	backup := r.Backup.Record.Backup
	for _, l := range lost {
		if l.Result.Outcome != v1alpha1.OutcomeFilled {
			continue
		}
		l.Result.Message = fmt.Sprintf("replaces the volume lost with node %s, from backup %s of %s",
			l.Node, backup.Name, backup.CreationTimestamp.UTC().Format(time.RFC3339))
		if len(stopped) > 0 {
			l.Result.Message += "; stopped meanwhile: " + strings.Join(stopped, ", ")
		}
	}
}
