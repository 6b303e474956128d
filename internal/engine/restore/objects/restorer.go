// Package objects restores Kubernetes objects: it selects, edits and creates them, in stages.
package objects

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/engine/restore/attempt"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/objects/modifier"
	"cofferdam.dev/cofferdam/internal/objects/selection"
	"cofferdam.dev/cofferdam/internal/objects/transform"
	"cofferdam.dev/cofferdam/internal/progress"
)

// Restorer restores the objects of a backup, stage by stage.
type Restorer struct {
	*attempt.Attempt

	// BindClaim edits a claim that is about to be created, so that it gets the right disk.
	BindClaim func(*Item, *unstructured.Unstructured) error
	// FillPods fills the volumes that some restored pods wait for.
	FillPods func(context.Context, []*PodPlan) error
	// LoadDumps has its turn before the workloads.
	LoadDumps func(context.Context) error
	// TryOut, if set, takes the place of creating each object. A drill sets it.
	TryOut func(context.Context, *Item, *Desired) error

	Contents *contents
	Edits    transform.Options
	// AbsentNamespaces were not there when the restore began.
	AbsentNamespaces map[string]bool

	catalog *kube.Catalog
	// resources are those that the target serves or the backup has.
	resources []kube.Resource
	modifiers *modifier.Rules
	status    statusChoice
	releases  *releases
	hooks     *restoreHooks
	// keptIDs has, by their names in the target, the new namespaces that get the IDs which OpenShift had given them.
	keptIDs map[string]transform.IDs
	// refused are tried again while others make progress.
	refused []*Item
	// hold is set while custom resources are being restored.
	hold       *hold
	warningsMu sync.Mutex

	task        progress.Task
	done, total atomic.Int64
}

// Check finds what would doom the restore of the objects, before anything is changed.
func (r *Restorer) Check(ctx context.Context) error {
	r.releases = &releases{Attempt: r.Attempt, resources: r.resources, editor: r.manifestEditor(), each: r.Each, byRecord: map[*Item]*release{}}
	if err := r.releases.plan(ctx, r.Contents.helmRecords, r.AbsentNamespaces); err != nil {
		return err
	}
	return accessCheck{r.Attempt, r.Contents.kinds}.run(ctx)
}

// Apply restores every stage. restoreStorage has its turn after the PersistentVolumes, and creates the claims.
func (r *Restorer) Apply(ctx context.Context, restoreStorage func(context.Context) error) error {
	r.total.Store(int64(len(r.Contents.Where((*Item).Pending))))
	r.task = r.Env.Reporter().Start("objects", progress.Objects)
	err := r.restoreStages(ctx, restoreStorage)
	r.warnStillHeld()
	if err == nil {
		r.task.Update(r.total.Load(), r.total.Load())
	}
	r.task.Finish(err)
	return err
}

// AddResults gives a report the outcome of each object and hook.
func (r *Restorer) AddResults(report *v1alpha1.Report) {
	report.Hooks, report.Objects = r.hooks.results, slices.Grow(report.Objects, len(r.Contents.items))
	for _, it := range r.Contents.items {
		if it.Pending() || it.Unlinked || it.held {
			it.Fail(v1alpha1.ReasonIncomplete, "the restore ended before it was done")
		}
		report.Objects = append(report.Objects, it.Result)
	}
}

func (r *Restorer) restoreStages(ctx context.Context, restoreStorage func(context.Context) error) error {
	stage := func(s stage) func(context.Context) error {
		return func(ctx context.Context) error { return r.RestoreStage(ctx, s, everything) }
	}
	for _, step := range []func(context.Context) error{
		r.createBareNamespaces, stage(stageDefinitions), r.awaitIDs, r.awaitDefinitions, r.avoidConversion,
		r.findOriginals, stage(stageFoundations), stage(stageContent), stage(stageAddresses), stage(stageConfiguration), r.releases.supersede,
		stage(stageVolumes), restoreStorage,
		func(ctx context.Context) error { return r.RestorePodsAndLimits(ctx, everything) },
		r.guardAdmission, r.LoadDumps, stage(StageWorkloads), r.retryWithWaits,
		r.linkOwners, func(ctx context.Context) error { return r.startPods(ctx, everything) },
		stage(stageQuotas), stage(stageAdmission),
		r.awaitAggregated, stage(stageAggregated), r.retryWithWaits,
		r.giveUpOnRefused, r.linkOwners,
		func(ctx context.Context) error { return r.startPods(ctx, everything) }, r.hooks.run, r.reportLosses, r.reportStoppedClones,
		r.removeLeftovers,
	} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

func everything(*Item) bool { return true }

// RestoreStage restores the chosen items of a stage that have not been tried yet.
func (r *Restorer) RestoreStage(ctx context.Context, s stage, chosen func(*Item) bool) error {
	items := r.Contents.Where(func(it *Item) bool { return it.Stage == s && it.Pending() && it.Refusal == nil && chosen(it) })
	if len(items) == 0 {
		return nil
	}
	return r.holding(ctx, slices.Concat(items, r.refused), func(ctx context.Context) error { return r.restoreWaves(ctx, s, items) })
}

func (r *Restorer) restoreWaves(ctx context.Context, s stage, items []*Item) error {
	for _, wave := range r.waves(items) {
		r.Journal.Info("restoring", "stage", s, "objects", len(wave))
		if err := r.tryEach(ctx, wave); err != nil {
			return err
		}
		if err := r.retry(ctx); err != nil {
			return err
		}
	}
	return nil
}

// tryEach tries each item once, and queues those that the server refuses.
func (r *Restorer) tryEach(ctx context.Context, items []*Item) error {
	items = slices.DeleteFunc(slices.Clone(items), func(it *Item) bool { return !it.Pending() || r.settleUnserved(it) })
	err := r.Each(ctx, items, func(ctx context.Context, it *Item, saved kube.Object) error {
		err := r.restoreObject(ctx, it, saved)
		if kube.Fatal(ctx, err) {
			return err
		}
		if err != nil {
			it.Result.Outcome, it.Refusal = "", err
		} else {
			r.task.Update(r.done.Add(1), r.total.Load())
		}
		return nil
	})
	r.refused = append(r.refused, slices.DeleteFunc(items, func(it *Item) bool { return it.Refusal == nil })...)
	return err
}

// Each calls visit, in parallel, with the body of each item. An item whose body is missing
// at the version to be restored fails.
func (r *Restorer) Each(ctx context.Context, items []*Item, visit func(context.Context, *Item, kube.Object) error) error {
	wanted := map[*kind]map[*Item]bool{}
	for _, it := range items {
		if wanted[it.Kind] == nil {
			wanted[it.Kind] = map[*Item]bool{}
		}
		wanted[it.Kind][it] = true
	}
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(r.Workers)
	// An object is copied several times on its way to the server.
	const maxBytesInFlight = 4 << 20
	inFlight := semaphore.NewWeighted(maxBytesInFlight)
	var readErr error
	for _, k := range r.Contents.kinds {
		if len(wanted[k]) == 0 {
			continue
		}
		readErr = r.read(groupCtx, k, wanted[k], func(it *Item, saved kube.Object) {
			weight := int64(min(len(saved.JSON), maxBytesInFlight))
			if inFlight.Acquire(groupCtx, weight) != nil {
				return // the reading ends too
			}
			group.Go(func() error {
				defer inFlight.Release(weight)
				return visit(groupCtx, it, saved)
			})
		})
		if readErr != nil {
			break
		}
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return readErr
}

// inParallel is Each for work that needs no bodies.
func (r *Restorer) inParallel(ctx context.Context, items []*Item, visit func(context.Context, *Item) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(r.Workers)
	for _, it := range items {
		group.Go(func() error { return visit(ctx, it) })
	}
	return group.Wait()
}

func (r *Restorer) read(ctx context.Context, k *kind, wanted map[*Item]bool, found func(*Item, kube.Object)) error {
	namespaces := map[string]bool{}
	for it := range wanted {
		namespaces[it.Key.Namespace] = true
	}
	version := k.version
	if version == "" {
		version = k.Captured.Versions[0]
	}
	err := r.Backup.Read(ctx, k.Captured, version, func(namespace string) bool { return namespaces[namespace] }, func(saved kube.Object) error {
		if it := k.Items[selection.KeyOf(saved)]; wanted[it] {
			delete(wanted, it)
			found(it, saved)
		}
		return ctx.Err()
	})
	if err != nil {
		return fmt.Errorf("read %s from the backup: %w", k.Name, err)
	}
	for it := range wanted {
		it.Fail(v1alpha1.ReasonNotServed, "the cluster needs it at version %s, at which it was not captured", version)
	}
	return nil
}
