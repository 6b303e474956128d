package objects

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/operators"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/objects/selection"
	"cofferdam.dev/cofferdam/internal/objects/transform"
)

var errUnfinished = errors.New("it was created")

// restoreObject gives an item its outcome, or returns the refusal for which to try it again.
func (r *Restorer) restoreObject(ctx context.Context, it *Item, saved kube.Object) error {
	d, err := r.Prepare(it, saved)
	if err != nil {
		it.Fail(v1alpha1.ReasonModifierFailed, "it was not created: %v", err)
		return nil
	}
	it.Result.Warnings, it.startPatch = d.warnings, d.startPatch
	if r.TryOut != nil {
		return r.TryOut(ctx, it, d)
	}
	if err := r.releases.edit(ctx, it, d); err != nil {
		it.Fail(v1alpha1.ReasonRefused, "it was not created, since Helm would act on the wrong objects: %v", err)
		return ctx.Err()
	}
	if it.interim {
		return r.finishInterim(ctx, it, d)
	}
	r.hooks.note(it, d, saved)
	if r.DryRun && (r.AbsentNamespaces[it.Result.Namespace] || (it.Is(kube.Namespaces) && r.AbsentNamespaces[it.Result.Name] && it.existsIn(ctx, r.Cluster))) {
		it.Set(v1alpha1.OutcomeCreated, "", "admission was not asked, since its namespace would be restored first")
		return nil
	}
	if r.controllerIsRunning(ctx, it) && !it.existsIn(ctx, r.Cluster) {
		it.Skip(transform.Skip{Reason: v1alpha1.ReasonRebuiltByController, Message: "its controller exists, and keeps its own history"})
		return nil
	}
	if live, found := r.lookFirst(ctx, it); found {
		return r.meetExisting(ctx, it, d, live)
	}
	obj, warnings, err := r.ForCreation(ctx, it, d)
	if err != nil {
		return err
	}
	for first := true; ; first = false {
		refusal := r.create(ctx, it, d, obj)
		if refusal == nil || errors.Is(refusal, errUnfinished) || kube.Fatal(ctx, refusal) {
			it.Kind.existingInARow.Store(0)
			it.Result.Warnings = append(it.Result.Warnings, warnings...)
			return refusal
		}
		// Admission and allocation come before the check for a duplicate, and can hide one.
		if first || apierrors.IsAlreadyExists(refusal) {
			if live, err := r.Cluster.Get(ctx, it.Path()); err == nil {
				it.Kind.existingInARow.Add(1)
				return r.meetExisting(ctx, it, d, live)
			}
		}
		if r.DryRun && r.AwaitsRestoredObject(it, obj) {
			it.Set(v1alpha1.OutcomeCreated, "", "admission could not judge it, since it needs objects that would be restored first")
			return nil
		}
		obj = obj.DeepCopy()
		concession := r.Edits.Relax(it.Kind.Name, obj, refusal.Error())
		if concession == "" {
			return refusal
		}
		warnings = append(warnings, concession)
	}
}

// lookFirst spares a create that would be refused, where the target seems to have most of a kind, as when a restore is run again.
func (r *Restorer) lookFirst(ctx context.Context, it *Item) (live kube.Object, found bool) {
	const enough = 32
	if it.Kind.existingInARow.Load() < enough {
		return kube.Object{}, false
	}
	live, err := r.Cluster.Get(ctx, it.Path())
	return live, err == nil
}

func (r *Restorer) create(ctx context.Context, it *Item, d *Desired, obj *unstructured.Unstructured) error {
	owners, linked := r.restoredOwners(d.owners)
	if len(owners) > 0 && linked {
		obj = obj.DeepCopy()
		obj.SetOwnerReferences(references(owners))
	}
	manager := UnfinishedManager
	var live kube.Object
	var err error
	if r.hold != nil && isCustom(it) && (d.status != nil || d.treatment.Pause != nil) {
		obj, live, err = r.createHeld(ctx, it, d, obj)
		// A request that was cut short may yet have been carried out.
		if obj.GetAnnotations()[operators.HeldAnnotation] != "" && (err == nil || kube.Fatal(ctx, err)) {
			it.markedHeld = true
		}
	} else {
		if len(d.owners) == 0 && d.status == nil {
			manager = soleManager(d.fields, obj.GetAPIVersion())
		}
		live, err = r.send(ctx, it, obj, manager)
	}
	if err != nil {
		return err
	}
	it.Set(v1alpha1.OutcomeCreated, "", "")
	if err := it.compare(obj, live); err != nil || r.DryRun {
		return err
	}
	it.Exists(live)
	if manager != UnfinishedManager && ownsNoMore(live, d.fields) {
		return nil
	}
	return r.finish(ctx, it, d, live, manager)
}

func (r *Restorer) send(ctx context.Context, it *Item, obj *unstructured.Unstructured, manager string) (kube.Object, error) {
	body, err := json.Marshal(obj.Object)
	if err != nil {
		return kube.Object{}, err
	}
	return r.Cluster.Create(ctx, it.Collection(), body, kube.WriteOptions{Manager: manager, DryRun: r.DryRun})
}

// finish restores the status, final form, owners and field managers of an object that we wrote as
// manager. If its owners are not there yet, it is left for linkOwners.
func (r *Restorer) finish(ctx context.Context, it *Item, d *Desired, live kube.Object, manager string) (err error) {
	final := transform.FinalPatch(it.Kind.Name, live)
	// A Job that is no longer suspended has had its status, and has gone on from there.
	if d.status != nil && (final != nil || !it.Is(kube.Jobs)) {
		if live, err = r.putStatus(ctx, it, d.status); err != nil && it.Is(kube.Jobs) {
			return fmt.Errorf("%w, and stays suspended so that finished work does not run again, since its status was refused: %w", errUnfinished, err)
		} else if err != nil {
			return fmt.Errorf("%w, but its status was refused: %w", errUnfinished, err)
		}
	}
	if final != nil && !it.Is(kube.Claims) { // a claim gets its final form by being rebound
		if live, err = r.Cluster.Patch(ctx, it.Path(), types.JSONPatchType, final, kube.WriteOptions{Manager: UnfinishedManager}); err != nil {
			return fmt.Errorf("%w in an interim form, but its final form was refused: %w", errUnfinished, err)
		}
	}
	it.held = isCustom(it) && live.Annotation(operators.HeldAnnotation) != ""
	if it.markedHeld = it.held; it.held {
		return nil // release does the rest
	}
	owners, linked := r.restoredOwners(d.owners)
	if it.Unlinked = !linked; it.Unlinked {
		return nil
	}
	if err := r.HandOver(ctx, it, d, live, owners, manager); err != nil {
		return fmt.Errorf("%w, but its owners and field managers were refused: %w", errUnfinished, err)
	}
	return nil
}

// controllerIsRunning reports whether an item is a revision of a workload that the target already has.
func (r *Restorer) controllerIsRunning(ctx context.Context, it *Item) bool {
	isHistory := it.Is(kube.ReplicaSets) || it.Is(kube.ControllerRevisions)
	if !isHistory || ControllerKind(it).Group != kube.Deployments.Group || it.controller.Kind.version == "" {
		return false
	}
	owner := it.controller
	live, err := r.Cluster.Get(ctx, owner.Kind.Captured.Path(owner.Kind.version, it.Result.Namespace, owner.Key.Name))
	return err == nil && !live.Deleting()
}

// AwaitsRestoredObject reports whether admission may have refused a pod for want of
// something that this dry run only pretended to create.
func (r *Restorer) AwaitsRestoredObject(it *Item, obj *unstructured.Unstructured) bool {
	if !it.Is(kube.Pods) {
		return false
	}
	for field, resource := range map[string]schema.GroupResource{
		"serviceAccountName": kube.ServiceAccounts, "priorityClassName": kube.PriorityClasses, "runtimeClassName": kube.RuntimeClasses,
	} {
		key := selection.Key{}
		key.Name, _, _ = unstructured.NestedString(obj.Object, "spec", field)
		if resource == kube.ServiceAccounts {
			key.Namespace = it.Key.Namespace
		}
		if needed := r.Contents.Find(resource, key); needed != nil && needed.Result.Outcome == v1alpha1.OutcomeCreated {
			return true
		}
	}
	return false
}
