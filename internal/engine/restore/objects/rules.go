package objects

import (
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/operators"
	"cofferdam.dev/cofferdam/internal/kube"
)

// loadOperatorRules adds to the built-in rules those of the cluster, and then those of this restore.
func (r *Restorer) loadOperatorRules(ctx context.Context) error {
	text, err := r.standingDocument(ctx, operators.ConfigMap)
	if err != nil {
		return err
	}
	if r.Operators, err = operators.Builtin().With(text); err != nil {
		return fmt.Errorf("ConfigMap %s/%s: %w", r.Env.Namespace, operators.ConfigMap, err)
	}
	if text, err = r.Env.Document(ctx, r.Restore.Spec.OperatorRules); err != nil {
		return err
	}
	r.Operators, err = r.Operators.With(text)
	r.Edits.Operators = r.Operators
	return err
}

// treat applies the rules' patches to an object that is being prepared, and leaves out the owners that are to adopt it.
func (r *Restorer) treat(it *Item, d *Desired) {
	for _, patch := range d.treatment.Patches {
		patch.Apply(d.Obj.Object)
	}
	d.owners = slices.DeleteFunc(d.owners, func(ref metav1.OwnerReference) bool {
		owner := r.Contents.owners[ref.UID]
		return owner != nil && slices.Contains(owner.adopts, it.Kind.Name)
	})
}

// treatClone applies the patches that keep a clone away from what the original uses. Without an original, it takes that one's place.
func (d *Desired) treatClone(it *Item) {
	if it.hasClonePatches && it.originalAbsent && !slices.ContainsFunc(it.Owners, func(owner *Item) bool { return owner.besideOriginal }) {
		d.warnings = append(d.warnings, "its original is not in this cluster, so it uses what that one used, such as a bucket for backups: see that the original runs nowhere else")
		return
	}
	before := d.Obj.DeepCopy()
	for _, patch := range d.treatment.ClonePatches {
		if patch.Apply(d.Obj.Object) != nil {
			d.warnings = append(d.warnings, fmt.Sprintf("it was patched with %s, so that it cannot reach what the original uses: adapt it, and then undo that", kube.Fields(patch).JSON()))
		}
	}
	if stop := d.treatment.CloneStop; stop != nil {
		d.startPatch = stop.Apply(before.Object)
	}
}

// reportStoppedClones fails the clones that a rule has stopped. Like reportLosses it comes late, so that they get their data and dependents.
func (r *Restorer) reportStoppedClones(context.Context) error {
	asWanted := []v1alpha1.Outcome{v1alpha1.OutcomeCreated, v1alpha1.OutcomeUpdated, v1alpha1.OutcomeUnchanged}
	for _, it := range r.Contents.Where(func(it *Item) bool {
		return it.startPatch != nil && !r.Drill && slices.Contains(asWanted, it.Result.Outcome)
	}) {
		it.Fail(v1alpha1.ReasonIncomplete, "it was restored stopped, since it would write to what the original uses: adapt it, and then start it with "+
			"kubectl patch %s %s -n %s --type merge -p '%s'", it.Kind.Name, it.Result.Name, it.Result.Namespace, kube.Fields(it.startPatch).JSON())
	}
	return nil
}

// findOriginals notes which custom resources, and objects with clone patches, are cloned beside their originals. In doubt the original is there.
func (r *Restorer) findOriginals(ctx context.Context) error {
	clones := r.Contents.Where(func(it *Item) bool {
		return !r.Drill && it.Pending() && (it.Kind.Captured.Custom() || it.hasClonePatches) && it.Kind.version != "" && it.Key.Namespace != it.Result.Namespace
	})
	return r.inParallel(ctx, clones, func(ctx context.Context, it *Item) error {
		_, err := r.Cluster.Get(ctx, it.Kind.Captured.Path(it.Kind.version, it.Key.Namespace, it.Key.Name))
		if kube.Fatal(ctx, err) {
			return err
		}
		it.originalAbsent = apierrors.IsNotFound(err)
		it.besideOriginal = it.Kind.Captured.Custom() && !it.originalAbsent
		return nil
	})
}
