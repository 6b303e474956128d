// Package restore puts a backup's objects and volume data into a cluster. It identifies the
// restore and records it. The work is done by the programs in its subpackages.
package restore

import (
	"cmp"
	"context"
	"errors"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/data/mover"
	"cofferdam.dev/cofferdam/internal/engine/restore/attempt"
	"cofferdam.dev/cofferdam/internal/engine/restore/dumps"
	"cofferdam.dev/cofferdam/internal/engine/restore/inplace"
	"cofferdam.dev/cofferdam/internal/engine/restore/lost"
	"cofferdam.dev/cofferdam/internal/engine/restore/objects"
	"cofferdam.dev/cofferdam/internal/engine/restore/volumes"
	"cofferdam.dev/cofferdam/internal/engine/run"
	"cofferdam.dev/cofferdam/internal/kube"
)

// Plan is a restore resolved against a backup and a cluster. Use it once, for Preview or for Apply.
type Plan struct {
	*attempt.Attempt
	objects *objects.Restorer
	volumes *volumes.Restorer
	dumps   *dumps.Loader
}

// NewPlan checks a restore and works out what it takes. It only reads. A restore without a
// name is given one.
func NewPlan(ctx context.Context, env run.Env, restore *v1alpha1.Restore) (*Plan, error) {
	if err := Validate(restore); err != nil {
		return nil, err
	}
	if replacesLost(restore.Spec) {
		if err := lost.ChooseBackup(ctx, env, &restore.Spec); err != nil {
			return nil, err
		}
	}
	workers := cmp.Or(restore.Spec.MaxConcurrency, kube.DefaultConcurrency)
	p := &Plan{Attempt: &attempt.Attempt{Env: env, Restore: restore, Workers: workers, Cluster: env.Cluster.WithConcurrency(workers)}}
	err := p.identify(ctx)
	if err != nil {
		return nil, err
	}
	if p.hasFinished() {
		return p, nil
	}
	p.Lease = env.NewLease(p.ID())
	if err := mover.CheckNamespace(ctx, env.Cluster.Typed, env.Namespace); badinput.Is(err) {
		return nil, err // any other trouble with it matters only if movers are needed
	}
	savedDumps, err := p.readBackupReport(ctx)
	if err != nil {
		return nil, err
	}
	if p.objects, err = objects.Select(ctx, p.Attempt); err != nil {
		return nil, err
	}
	p.volumes = volumes.New(p.objects)
	p.dumps = dumps.New(p.objects, p.volumes, savedDumps)
	return p, nil
}

// Namespaces returns the backup's names of the namespaces that the restore writes to.
func (p *Plan) Namespaces() []string { return p.objects.Namespaces() }

// Preview reports what Apply would do, asking the server's admission where it can. It writes nothing.
func (p *Plan) Preview(ctx context.Context) (*v1alpha1.Report, error) {
	if p.hasFinished() {
		return p.EarlierReport(ctx)
	}
	p.DryRun = true
	if err := p.performAndRelease(ctx); err != nil {
		return nil, err
	}
	return p.conclude(nil), nil
}

// Apply restores, and fills in the Restore's status. If it fails after it has changed
// something, it returns the report too, and applying the same restore again carries on.
func (p *Plan) Apply(ctx context.Context) (*v1alpha1.Report, error) {
	if p.hasFinished() {
		return p.EarlierReport(ctx)
	}
	err := p.performAndRelease(ctx)
	if err != nil && !p.Begun {
		p.Restore.Status.Phase, p.Restore.Status.FailureReason = v1alpha1.PhaseFailed, err.Error()
		return nil, err
	}
	if ctx.Err() != nil && err != nil {
		err = errors.Join(err, ctx.Err())
	}
	report := p.conclude(err)
	p.storeReport(ctx, report)
	return report, err
}

// Try restores for a drill, into namespaces that the caller has made and will delete. join gives the drill its part in the work.
// The caller releases the Lease.
func (p *Plan) Try(ctx context.Context, join func(*objects.Restorer, *volumes.Restorer)) (*v1alpha1.Report, error) {
	p.Drill = true
	join(p.objects, p.volumes)
	if err := p.perform(ctx); err != nil {
		return nil, err
	}
	return p.conclude(nil), nil
}

func (p *Plan) performAndRelease(ctx context.Context) error {
	err := p.perform(ctx)
	if err := p.Lease.Release(); err != nil {
		p.Warnings = append(p.Warnings, err.Error())
	}
	return err
}

func (p *Plan) perform(ctx context.Context) error {
	p.Journal = p.Env.OpenJournal()
	if !p.DryRun {
		release, warning := p.Backup.Lease(ctx, p.Env.Repo, p.ID().UID)
		defer release()
		if warning != "" {
			p.Journal.Warn(warning)
		}
	}
	defer p.volumes.CleanUp(ctx)
	if err := p.volumes.FinishRebinding(ctx); err != nil {
		return err
	}
	if p.Restore.Spec.InPlace != nil {
		return p.restoreData(ctx)
	}
	// Whatever can doom the whole restore is found out before anything is changed.
	for _, step := range []func(context.Context) error{p.objects.AwaitNamespaces, p.objects.PlanPods, p.volumes.Plan, p.dumps.Plan, p.objects.Check, p.volumes.StartMovers, p.objects.PlanIDs} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	p.Begin(ctx)
	return p.objects.Apply(ctx, p.volumes.Apply)
}

// restoreData restores into claims that exist, and no objects.
func (p *Plan) restoreData(ctx context.Context) error {
	if err := p.volumes.ReadClaims(ctx); err != nil {
		return err
	}
	if err := p.volumes.RefuseDumped(); err != nil {
		return err
	}
	if err := p.objects.PlanIDs(ctx); err != nil {
		return err
	}
	if replacesLost(p.Restore.Spec) {
		return lost.New(p.volumes).Apply(ctx)
	}
	return inplace.New(p.volumes).Apply(ctx)
}
