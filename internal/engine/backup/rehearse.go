package backup

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/hook"
	"cofferdam.dev/cofferdam/internal/data/mover"
	"cofferdam.dev/cofferdam/internal/data/mover/agent"
	"cofferdam.dev/cofferdam/internal/data/podlabel"
)

// workloads gathers the labels that the backup's own pods may borrow.
func (p *plan) workloads() (all podlabel.Workloads) {
	for _, pod := range p.known {
		all.Offer(pod.Labels)
	}
	for _, v := range p.volumes {
		if v.claim != nil {
			all.Offer(v.claim.Labels)
		}
	}
	return all
}

// rehearse fails the volumes that need a pod which admission would refuse.
func (r *execution) rehearse(ctx context.Context, p *plan) {
	env := r.env
	env.Workloads = p.workloads
	pods := env.Rehearse(r.id(), r.backup.Spec.DataPath)
	forEach(p.volumes, func(v *volume) {
		if !v.captured() || v.result.Method == v1alpha1.VolumeMethodKeptSnapshot {
			return
		}
		users := v.users(p.pods)
		trial := mover.Trial{
			Operation: agent.Backup, Snapshot: v.plannedSnapshot != nil, Block: v.block(), Volume: v.pv,
			InUse: v.claim != nil && mover.IsMounted(v.claim, users),
		}
		if v.claim == nil {
			trial.Pod, trial.PodVolume = v.pod, v.result.Volume
		}
		confinement, err := pods.Mover(ctx, trial)
		if err == nil && confinement.NoSysAdmin && !trial.Block {
			v.result.Warnings = append(v.result.Warnings, "the cluster allows movers no SYS_ADMIN, so trusted.* extended attributes, if there are any, would not be backed up")
		}
		if err == nil && confinement.NoHostPaths && trial.InUse {
			v.result.Warnings = append(v.result.Warnings, mover.NoPause+", so a database that is being written to needs snapshots, hooks or a dump")
		}
		if err == nil && !trial.Snapshot && v.claim != nil && !trial.InUse {
			var workload *corev1.Pod
			if len(users) > 0 {
				workload = users[0]
			}
			err = pods.Holder(ctx, v.claim, workload)
		}
		if err != nil {
			v.fail(v1alpha1.ReasonRefused, err.Error())
		}
	})
	if err := hook.Rehearse(ctx, r.guardConfig(p), p.hooks()); err != nil {
		for _, g := range slices.DeleteFunc(slices.Clone(p.groups), func(g *group) bool { return len(g.hooks) == 0 }) {
			g.failByHook(err)
		}
		r.report.Warnings = append(r.report.Warnings, err.Error())
	}
}

func (r *execution) guardConfig(p *plan) hook.Config {
	config := hookConfig(r.env, r.backup, r.journal.Logger)
	config.Workloads = p.workloads
	return config
}
