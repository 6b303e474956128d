package objects

import (
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/internal/data/operators"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/userfile"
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
	if text, err = userfile.Load(ctx, r.Cluster.Typed, r.Env.Namespace, r.Restore.Spec.OperatorRules); err != nil {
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

// treatClone applies the patches that keep a clone away from what the original uses.
func (d *Desired) treatClone() {
	for _, patch := range d.treatment.ClonePatches {
		if patch.Apply(d.Obj.Object) != nil {
			d.warnings = append(d.warnings, fmt.Sprintf("it was patched with %s, so that it cannot reach what the original uses: adapt it, and then undo that", kube.Fields(patch).JSON()))
		}
	}
}

// findOriginals notes the custom resources that are cloned beside their originals. In doubt the original is there.
func (r *Restorer) findOriginals(ctx context.Context) error {
	clones := r.Contents.Where(func(it *Item) bool {
		return !r.Drill && it.Pending() && it.Kind.Captured.Custom() && it.Kind.version != "" && it.Key.Namespace != it.Result.Namespace
	})
	return r.inParallel(ctx, clones, func(ctx context.Context, it *Item) error {
		_, err := r.Cluster.Get(ctx, it.Kind.Captured.Path(it.Kind.version, it.Key.Namespace, it.Key.Name))
		if it.besideOriginal = !apierrors.IsNotFound(err); kube.Fatal(ctx, err) {
			return err
		}
		return nil
	})
}
