package objects

import (
	"context"
	"encoding/json"
	"fmt"
	"reflect"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"cofferdam.dev/cofferdam/internal/data/operators"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/objects/transform"
)

// Desired is a saved object, ready for the target.
type Desired struct {
	Obj *unstructured.Unstructured
	// original is set for an object that a namespace mapping does not move. It is obj with the
	// tools that manage it left as they were, and stands in for obj if the target has the original.
	original *unstructured.Unstructured
	// status is set if it must be restored by a request of its own.
	status json.RawMessage
	// inlineStatus says that status is an ordinary field of obj.
	inlineStatus bool
	// statusModified says that a modifier has changed the status.
	statusModified bool
	treatment      operators.Treatment
	owners         []metav1.OwnerReference
	fields         []metav1.ManagedFieldsEntry
	warnings       []string
	// startPatch is set if a clone patch has stopped the application.
	startPatch operators.Patch
}

// Prepare applies, in order, the built-in edits, the operator rules, the class and image mappings, the user's
// modifiers and the namespace mappings. Status and owners go through the last three.
func (r *Restorer) Prepare(it *Item, saved kube.Object) (*Desired, error) {
	k := it.Kind
	final := transform.Final(k.Name, saved)
	obj, err := final.Unstructured()
	if err != nil {
		return nil, fmt.Errorf("decode it: %w", err)
	}
	d := &Desired{Obj: obj, owners: obj.GetOwnerReferences(), treatment: r.Operators.For(k.Name, final)}
	d.warnings = r.Edits.Neutralize(k.Name, obj)
	r.treat(it, d)
	r.Edits.MapContent(k.Name, obj)
	if err := r.modify(k.Name, d); err != nil {
		return nil, err
	}
	if r.Edits.Moves(k.Name, obj) {
		d.treatClone(it)
	} else if len(r.Edits.Namespaces) > 0 {
		d.original = obj.DeepCopy()
		r.Edits.MapNamespaces(k.Name, d.original)
	}
	d.warnings = append(d.warnings, r.Edits.MapManagers(k.Name, obj)...)
	r.Edits.MapNamespaces(k.Name, obj)
	if !kube.ValidName(obj.GetName()) || (k.Captured.Namespaced != kube.ValidName(obj.GetNamespace())) {
		return nil, fmt.Errorf("%q in namespace %q cannot be its name", obj.GetName(), obj.GetNamespace())
	}
	it.Result.Namespace, it.Result.Name = obj.GetNamespace(), obj.GetName()
	r.manifestEditor().editLastApplied(k.Name, obj)

	withManagers, err := d.takeStatus(k, r.status.choose(it, d, saved))
	if err == nil {
		d.fields, err = savedFields(saved, withManagers)
	}
	return d, err
}

func (r *Restorer) modify(resource schema.GroupResource, d *Desired) error {
	if r.modifiers == nil {
		return nil
	}
	if len(d.owners) > 0 {
		d.Obj.SetOwnerReferences(d.owners)
	}
	status := d.Obj.Object["status"]
	if err := r.modifiers.Apply(resource, d.Obj); err != nil {
		return err
	}
	d.owners, d.statusModified = d.Obj.GetOwnerReferences(), !reflect.DeepEqual(status, d.Obj.Object["status"])
	d.Obj.SetOwnerReferences(nil)
	return nil
}

// neutralize strips a live object as prepare did the saved one, so that the two can be compared.
func (r *Restorer) neutralize(it *Item, d *Desired, obj *unstructured.Unstructured) {
	for _, patch := range d.treatment.Patches {
		patch.Apply(obj.Object)
	}
	if !d.inlineStatus {
		delete(obj.Object, "status")
	}
	r.Edits.Neutralize(it.Kind.Name, obj)
}

// ForCreation returns the object with the edits that depend on the target, which apply only to a new one.
func (r *Restorer) ForCreation(ctx context.Context, it *Item, d *Desired) (obj *unstructured.Unstructured, warnings []string, err error) {
	obj = d.Obj
	edit := func() map[string]any {
		obj = d.Obj.DeepCopy()
		return obj.Object
	}
	switch {
	case it.Is(kube.Namespaces) && r.keptIDs[obj.GetName()] != transform.IDs{}:
		edit()
		obj.SetAnnotations(labels.Merge(obj.GetAnnotations(), r.keptIDs[obj.GetName()].Annotations()))
	case it.Is(kube.Claims):
		err = r.BindClaim(it, &unstructured.Unstructured{Object: edit()})
	case it.Is(kube.Jobs) && d.status != nil:
		transform.SuspendJob(&unstructured.Unstructured{Object: edit()})
	case isRevision(it):
		// Its Deployment scales it, by the count and the template that the user's edits gave that. Until then it keeps only the pods restored for it.
		err = unstructured.SetNestedField(edit(), int64(it.plannedPods), "spec", "replicas")
	case it.Is(kube.Pods):
		if node, _, _ := unstructured.NestedString(obj.Object, "spec", "nodeName"); r.lacksNode(ctx, node) {
			unstructured.RemoveNestedField(edit(), "spec", "nodeName")
			warnings = []string{fmt.Sprintf("it was pinned to node %s, which this cluster lacks, so the scheduler places it", node)}
		}
		if it.plan != nil {
			obj = obj.DeepCopy()
			err = r.addToPod(it.plan, obj)
		}
	default:
		annotation := transform.DefaultClassAnnotation(it.Kind.Name)
		if annotation == "" || obj.GetAnnotations()[annotation] != "true" {
			break
		}
		var other string
		if other, err = r.otherDefault(ctx, it, annotation); other != "" {
			unstructured.RemoveNestedField(edit(), "metadata", "annotations", annotation)
			warnings = []string{fmt.Sprintf("the cluster's default is %s, so this one is no longer marked as the default", other)}
		}
	}
	return obj, warnings, err
}

func (r *Restorer) lacksNode(ctx context.Context, name string) bool {
	if !kube.ValidName(name) {
		return false
	}
	_, err := r.Cluster.Get(ctx, "/api/v1/nodes/"+name)
	return apierrors.IsNotFound(err)
}

// otherDefault finds the target's own default class. The newest default wins, so a restored
// one would change what everybody else gets.
func (r *Restorer) otherDefault(ctx context.Context, it *Item, annotation string) (string, error) {
	classes, err := r.Cluster.ListAll(ctx, it.Collection())
	for _, class := range classes {
		if class.Name != it.Result.Name && class.Annotation(annotation) == "true" {
			return class.Name, nil
		}
	}
	return "", err
}
