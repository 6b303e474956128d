// Package dumps loads a backup's dumps into their databases, before the restore starts any other workload.
package dumps

import (
	"context"
	"fmt"
	"io"
	"slices"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/data/dump"
	"cofferdam.dev/cofferdam/internal/engine/restore/attempt"
	"cofferdam.dev/cofferdam/internal/engine/restore/objects"
	"cofferdam.dev/cofferdam/internal/engine/restore/volumes"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/objects/selection"
	"cofferdam.dev/cofferdam/internal/option"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// maxLoads bounds the dumps that are read at once.
const maxLoads = 4

// Loader decides about each dump of a backup, and loads those that are wanted.
type Loader struct {
	*attempt.Attempt

	objects *objects.Restorer
	volumes *volumes.Restorer
	saved   []v1alpha1.DumpResult
	loads   []*load
	slots   chan struct{}
}

// load is the plan for one dump.
type load struct {
	saved, result v1alpha1.DumpResult
	stored        *dump.Stored
	// workload is nil if the filters leave it out.
	workload *objects.Item
	// volumes are the selected ones that it stands in for.
	volumes volumes.List
	// rank counts the dumps of the same workload before this one.
	rank int
	// replica says that its database takes its data from another.
	replica bool
}

// New takes charge of the dumps in a backup's report.
func New(among *objects.Restorer, v *volumes.Restorer, saved []v1alpha1.DumpResult) *Loader {
	l := &Loader{Attempt: among.Attempt, objects: among, volumes: v, saved: saved, slots: make(chan struct{}, maxLoads)}
	among.LoadDumps = l.apply
	return l
}

func (d *load) set(outcome v1alpha1.Outcome, reason v1alpha1.Reason, format string, args ...any) {
	d.result.Outcome, d.result.Reason, d.result.Message = outcome, reason, fmt.Sprintf(format, args...)
}

func (d *load) fail(format string, args ...any) {
	d.set(v1alpha1.OutcomeFailed, v1alpha1.ReasonDumpFailed, format, args...)
}

func (l *Loader) where(match func(*load) bool) []*load {
	return slices.DeleteFunc(slices.Clone(l.loads), func(d *load) bool { return !match(d) })
}

func (d *load) pending() bool { return d.result.Outcome == "" }

// asked reports whether the user wants every dump loaded, whatever it replaces.
func (l *Loader) asked() bool { return l.Restore.Spec.LoadDumps != nil && *l.Restore.Spec.LoadDumps }

// Plan follows that of the volumes. It only reads.
func (l *Loader) Plan(ctx context.Context) error {
	ranks := map[v1alpha1.ObjectRef]int{}
	for _, saved := range l.saved {
		key := selection.Key{Namespace: saved.Namespace, Name: saved.Workload.Name}
		d := &load{saved: saved, workload: l.objects.Contents.Find(schema.ParseGroupResource(saved.Workload.Resource), key), rank: ranks[saved.Workload]}
		d.volumes = slices.Concat(l.volumes.All, l.volumes.EmptyDirs).Where(func(v *volumes.Volume) bool { return slices.Contains(saved.Volumes, v.Saved.String()) })
		pod := l.objects.Contents.Find(kube.Pods, selection.Key{Namespace: saved.Namespace, Name: saved.Pod})
		if saved.Outcome == v1alpha1.OutcomeSkipped || d.workload == nil && pod == nil && len(d.volumes) == 0 {
			continue
		}
		d.result = v1alpha1.DumpResult{
			Namespace: l.objects.Edits.Namespace(saved.Namespace), Pod: saved.Pod, Container: saved.Container, Workload: saved.Workload,
			Database: saved.Database, Snapshot: saved.Snapshot, Bytes: saved.Bytes,
		}
		if d.result.Workload.Namespace = d.result.Namespace; d.workload != nil {
			d.result.Workload = d.workload.Result.ObjectRef
		}
		ranks[saved.Workload]++
		l.loads = append(l.loads, d)
		if err := l.choose(ctx, d); err != nil {
			return err
		}
	}
	if l.asked() && len(l.loads) == 0 {
		return badinput.Errorf("%s: backup %q has no dump of what the filters select", option.LoadDumps, l.BackupName())
	}
	l.holdClients()
	return nil
}

// choose leaves pending a dump that is to be loaded.
func (l *Loader) choose(ctx context.Context, d *load) (err error) {
	needed := slices.ContainsFunc(d.volumes, func(v *volumes.Volume) bool { return v.FromDump && v.Fill || v.AwaitsDump })
	switch {
	case l.Drill && d.saved.Snapshot != "":
	case d.saved.Snapshot == "" && l.asked():
		d.fail("the backup failed to take it (%s)", d.saved.Message)
		return nil
	case d.saved.Snapshot == "":
		d.set(v1alpha1.OutcomeSkipped, v1alpha1.ReasonNoData, "the backup failed to take it")
		return nil
	case !needed && !l.asked():
		d.set(v1alpha1.OutcomeSkipped, v1alpha1.ReasonNotRequested, "%s loads it", option.LoadDumps)
		return nil
	}
	if !l.asked() {
		if err := l.checkUnused(ctx, d); err != nil {
			d.fail("an earlier restore did not load it, and the database may have been written to since (%v). %s replaces its data, and %s keeps it",
				err, option.LoadDumps, option.SkipVolumeData)
			return context.Cause(ctx)
		}
	}
	if d.stored, err = dump.Open(ctx, l.Env.Repo, repository.SnapshotID(d.saved.Snapshot)); err != nil {
		d.fail("it cannot be read: %v", err)
		return context.Cause(ctx)
	}
	d.result.Database, d.result.Container, d.result.Bytes, d.result.Warnings = d.stored.Database, d.stored.Container, d.stored.Size, d.saved.Warnings
	return nil
}

// holdClients has the pods without a controller wait with the workloads.
func (l *Loader) holdClients() {
	due := l.where((*load).pending)
	lacking := l.where(func(d *load) bool { return slices.ContainsFunc(d.volumes, awaitedEarlier) })
	if len(due)+len(lacking) == 0 || l.Drill {
		return
	}
	for _, pod := range l.objects.Contents.PendingOf(kube.Pods) {
		if !slices.ContainsFunc(due, func(d *load) bool { return d.workload == pod }) {
			pod.Stage = objects.StageWorkloads
		}
	}
}

// apply starts the databases and loads them. It keeps out the workloads that would find theirs without its data.
func (l *Loader) apply(ctx context.Context) error {
	due := l.where((*load).pending)
	var databases []*objects.Item
	for _, d := range due {
		if d.workload != nil && !l.Drill {
			databases = append(databases, d.workload)
		}
	}
	if err := l.objects.StartWorkloads(ctx, databases); err != nil {
		return err
	}
	// Each waits for its own pod, which in a StatefulSet may wait for the one before.
	var loading errgroup.Group
	for _, d := range due {
		loading.Go(func() error { return l.perform(ctx, d) })
	}
	if err := loading.Wait(); err != nil {
		return err
	}
	for _, d := range l.loads {
		l.settle(ctx, d)
	}
	return nil
}

// check reads all of a dump. A load destroys what it replaces, so it must not begin with one that is damaged.
func (l *Loader) check(ctx context.Context, d *load) bool {
	l.slots <- struct{}{}
	defer func() { <-l.slots }()
	err := d.stored.Copy(ctx, io.Discard)
	if err != nil && ctx.Err() == nil {
		d.fail("it cannot be read: %v", err)
	}
	return err == nil
}

func (d *load) succeeded() bool {
	return d.result.Outcome == v1alpha1.OutcomeLoaded || d.result.Outcome == v1alpha1.OutcomeUnchanged
}

// settle gives a dump's volumes their outcome.
func (l *Loader) settle(ctx context.Context, d *load) {
	if d.replica && !slices.ContainsFunc(l.loads, func(other *load) bool {
		return other.result.Namespace == d.result.Namespace && other.result.Database == d.result.Database && other.succeeded()
	}) {
		d.fail("its database is a replica, and no dump was loaded into a primary; select the primary too, and give %s", option.LoadDumps)
	}
	awaiting := d.volumes.Where(func(v *volumes.Volume) bool { return v.AwaitsDump && v.Result.Outcome != v1alpha1.OutcomeFailed })
	for _, v := range awaiting {
		d.result.Volumes = append(d.result.Volumes, v.Result.String())
		switch {
		case d.result.Outcome == v1alpha1.OutcomeFailed:
			v.Set(v1alpha1.OutcomeFailed, v1alpha1.ReasonDumpFailed, "its database did not get its dump: "+d.result.Message)
		case !slices.ContainsFunc(l.loads, func(other *load) bool {
			return slices.Contains(other.volumes, v) && !other.succeeded() && !other.replica
		}):
			if v.Result.Message = "the dump was loaded over its files"; len(v.Saved.DumpedPaths) > 0 {
				v.Result.Message = fmt.Sprintf("the dump takes the place of %q", v.Saved.DumpedPaths)
			}
			l.volumes.MarkLoaded(ctx, v)
		}
	}
	incomplete := slices.ContainsFunc(d.volumes, func(v *volumes.Volume) bool { return v.AwaitsDump }) || d.workload != nil && d.workload.IsOurs(l.Attempt)
	if d.result.Outcome != v1alpha1.OutcomeFailed || !incomplete || l.Drill {
		return
	}
	for _, it := range l.objects.Contents.Where(func(it *objects.Item) bool {
		return it.Pending() && it.Stage == objects.StageWorkloads && it.Result.Namespace == d.result.Namespace
	}) {
		it.Fail(v1alpha1.ReasonDumpFailed, "it was not created, since the dump of %s was not loaded", d.result)
	}
}

// Results returns the outcome of each dump.
func (l *Loader) Results() (results []v1alpha1.DumpResult) {
	for _, d := range l.loads {
		if d.pending() {
			d.set(v1alpha1.OutcomeFailed, v1alpha1.ReasonIncomplete, "the restore ended before it was loaded")
		}
		results = append(results, d.result)
	}
	return results
}
