package objects

import (
	"context"
	"encoding/json"
	"fmt"
	"reflect"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/engine/restore/attempt"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/objects/objdiff"
	"cofferdam.dev/cofferdam/internal/objects/transform"
	"cofferdam.dev/cofferdam/internal/option"
)

func updatePolicy() string { return fmt.Sprintf("%s update", option.ExistingResourcePolicy) }

// meetExisting decides about an object that the target already has.
func (r *Restorer) meetExisting(ctx context.Context, it *Item, d *Desired, live kube.Object) error {
	if live.Deleting() {
		return errBeingDeleted
	}
	it.Exists(live)
	current, err := transform.Final(it.Kind.Name, live).Unstructured()
	if err != nil {
		return err
	}
	if d.original != nil && r.managedAsOriginal(it, current) {
		d.Obj, d.original, it.Result.Warnings = d.original, nil, nil
	}
	r.neutralize(it, d, current)
	wanted := forComparison(it, d.Obj, current)
	// An interrupted restore, or an earlier try of this one, left it half done.
	unfinished := isUnfinished(live)
	update := r.Restore.Spec.ExistingResourcePolicy == v1alpha1.ExistingResourceUpdate
	followsMapping := r.followsMapping(it, current)

	switch {
	case reflect.DeepEqual(wanted.Object, current.Object):
		it.Set(v1alpha1.OutcomeUnchanged, "", "")
		if unfinished {
			it.Set(v1alpha1.OutcomeCreated, "", "")
		}
	case !unfinished && transform.IsDefaultRBAC(live):
		it.Skip(transform.ClusterManaged)
	case update && followsMapping && it.Is(kube.ClusterRoleBindings):
		// Replacing the subjects would take the role away from the original namespace.
		return r.amend(ctx, it, live, current, transform.MergeSubjects(current, wanted), "the mapped subjects were added")
	case update:
		if live, err = r.update(ctx, it, live, current, wanted, UnfinishedManager); err != nil {
			concession := r.Edits.Relax(it.Kind.Name, d.Obj, err.Error())
			if concession == "" {
				return err
			}
			it.Warn("%s", concession)
			it.Result.Diff = ""
			return r.meetExisting(ctx, it, d, live)
		}
		it.Set(v1alpha1.OutcomeUpdated, "", "")
		if !unfinished && !d.statusModified {
			d.status = nil // its controller knows better than the backup
		}
		unfinished = true
	case it.Is(kube.ServiceAccounts) && !reflect.DeepEqual(transform.MergeServiceAccount(current, wanted).Object, current.Object):
		return r.mergeAccount(ctx, it, d, live, current, wanted)
	default:
		if err := r.leave(it, current, wanted, followsMapping); err != nil {
			return err
		}
	}
	if !unfinished || r.DryRun {
		return nil
	}
	return r.finish(ctx, it, d, live, UnfinishedManager)
}

// forComparison returns the saved object with the live one's values in the fields that belong
// to running controllers, and so neither count as a difference nor get overwritten.
func forComparison(it *Item, saved, live *unstructured.Unstructured) *unstructured.Unstructured {
	wanted := saved.DeepCopy()
	wanted.SetFinalizers(live.GetFinalizers())
	if it.Is(kube.Claims) {
		transform.KeepImmutable(wanted, live)
	}
	if isRevision(it) {
		replicas, _, _ := unstructured.NestedInt64(live.Object, "spec", "replicas")
		_ = unstructured.SetNestedField(wanted.Object, replicas, "spec", "replicas") // a ReplicaSet always has a spec
	}
	return wanted
}

// managedAsOriginal reports whether a live object belongs to the deployment tools of a namespace
// that the restore maps elsewhere. A clone must not take it from them.
func (r *Restorer) managedAsOriginal(it *Item, live *unstructured.Unstructured) bool {
	mapped := live.DeepCopy()
	r.Edits.MapManagers(it.Kind.Name, mapped)
	return !reflect.DeepEqual(mapped.Object, live.Object)
}

// followsMapping reports whether a live cluster-scoped object refers to a namespace that the restore maps elsewhere.
func (r *Restorer) followsMapping(it *Item, current *unstructured.Unstructured) bool {
	if it.Kind.Captured.Namespaced || it.Is(kube.Namespaces) {
		return false
	}
	mapped := current.DeepCopy()
	r.Edits.MapNamespaces(it.Kind.Name, mapped)
	return !reflect.DeepEqual(mapped.Object, current.Object)
}

func (r *Restorer) leave(it *Item, current, wanted *unstructured.Unstructured, followsMapping bool) error {
	switch {
	case followsMapping && it.Is(kube.ClusterRoleBindings):
		if reflect.DeepEqual(transform.MergeSubjects(current, wanted).Object, current.Object) {
			it.Set(v1alpha1.OutcomeUnchanged, "", "it already covers the mapped namespace")
			return nil
		}
		it.Set(v1alpha1.OutcomeLeft, v1alpha1.ReasonNamespaceMapped,
			"the binding exists and does not cover the mapped namespace; "+updatePolicy()+" adds its subjects")
	case followsMapping:
		it.Set(v1alpha1.OutcomeLeft, v1alpha1.ReasonNamespaceMapped,
			"it exists and still refers to the original namespace; "+updatePolicy()+" points it at the mapped one")
	default:
		it.Set(v1alpha1.OutcomeLeft, v1alpha1.ReasonDiffers, "it differs from the backup and was left; "+updatePolicy()+" replaces it")
	}
	return r.noteDiff(it, current, wanted)
}

// mergeAccount adds what an existing ServiceAccount lacks. One that then equals the backup's
// was a blank made by the cluster, and gets its owners and field managers too.
func (r *Restorer) mergeAccount(ctx context.Context, it *Item, d *Desired, live kube.Object, current, wanted *unstructured.Unstructured) error {
	const message = "what it lacked of the backup's secrets, labels and annotations was added"
	merged := transform.MergeServiceAccount(current, wanted)
	if !reflect.DeepEqual(merged.Object, wanted.Object) {
		it.Warn("it also has values that the backup's lacks, which were left; %s replaces them", updatePolicy())
		return r.amend(ctx, it, live, current, merged, message)
	}
	live, err := r.update(ctx, it, live, current, merged, UnfinishedManager)
	if err != nil {
		return err
	}
	it.Set(v1alpha1.OutcomeUpdated, "", message)
	if r.DryRun {
		return nil
	}
	return r.finish(ctx, it, d, live, UnfinishedManager)
}

// amend adds to an object that remains somebody else's.
func (r *Restorer) amend(ctx context.Context, it *Item, live kube.Object, current, merged *unstructured.Unstructured, message string) error {
	if reflect.DeepEqual(merged.Object, current.Object) {
		it.Set(v1alpha1.OutcomeUnchanged, "", "")
		return nil
	}
	managers, err := fieldsOf(live)
	if err != nil {
		return err
	}
	if live, err = r.update(ctx, it, live, current, merged, attempt.PlainManager); err != nil {
		return err
	}
	it.Set(v1alpha1.OutcomeUpdated, "", message)
	if r.DryRun {
		return nil
	}
	// Its managers keep their fields, or their next server-side apply would conflict with us.
	return r.HandOver(ctx, it, &Desired{fields: managers}, live, nil, attempt.PlainManager)
}

// update sends only the difference, so that what the cluster assigned stays as it is.
func (r *Restorer) update(ctx context.Context, it *Item, live kube.Object, current, wanted *unstructured.Unstructured, manager string) (kube.Object, error) {
	if err := r.noteDiff(it, current, wanted); err != nil {
		return live, err
	}
	before, after := current.DeepCopy(), wanted.DeepCopy()
	// The patch must then name each key, rather than remove a map that holds keys we stripped.
	for _, obj := range []*unstructured.Unstructured{before, after} {
		metadata, _ := obj.Object["metadata"].(map[string]any)
		for _, key := range []string{"annotations", "labels"} {
			if metadata[key] == nil {
				metadata[key] = map[string]any{}
			}
		}
	}
	after.SetResourceVersion(live.Meta("resourceVersion").Str)
	patch, err := MergePatch(before, after)
	if err != nil {
		return live, err
	}
	updated, err := r.Cluster.Patch(ctx, it.Path(), types.MergePatchType, patch, kube.WriteOptions{Manager: manager, DryRun: r.DryRun})
	if err != nil {
		return live, fmt.Errorf("it exists, differs, and could not be updated: %w", err)
	}
	return updated, it.compare(wanted, updated)
}

// MergePatch returns the JSON merge patch that turns one object into another.
func MergePatch(before, after *unstructured.Unstructured) ([]byte, error) {
	from, err := json.Marshal(before.Object)
	if err != nil {
		return nil, err
	}
	to, err := json.Marshal(after.Object)
	if err != nil {
		return nil, err
	}
	return jsonpatch.CreateMergePatch(from, to)
}

func (r *Restorer) noteDiff(it *Item, current, wanted *unstructured.Unstructured) (err error) {
	if r.DryRun {
		it.Result.Diff, err = objdiff.Unified(objdiff.Side{Label: "cluster", Object: current}, objdiff.Side{Label: "backup", Object: wanted})
	}
	return err
}
