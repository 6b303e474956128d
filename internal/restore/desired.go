package restore

import (
	"context"
	"encoding/json"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/transform"
)

// desired is a saved object, ready for the target.
type desired struct {
	obj *unstructured.Unstructured
	// status is set if it must be restored by a request of its own.
	status json.RawMessage
	// inlineStatus says that status is an ordinary field of obj.
	inlineStatus bool
	owners       []metav1.OwnerReference
	fields       []metav1.ManagedFieldsEntry
	warnings     []string
}

// prepare applies, in order, the built-in edits, the class and image mappings, the user's
// modifiers and the namespace mappings.
func (r *run) prepare(it *item, saved kube.Object) (*desired, error) {
	obj, err := saved.Unstructured()
	if err != nil {
		return nil, fmt.Errorf("decode it: %w", err)
	}
	k := it.kind
	d := &desired{obj: obj, owners: obj.GetOwnerReferences()}
	if status := saved.Get("status"); status.Exists() && r.status.restores(k.captured, saved) {
		if !k.served.StatusSubresource {
			d.inlineStatus = true
		} else if status.Raw != "{}" {
			d.status = json.RawMessage(status.Raw)
		}
	}
	if d.fields, err = savedFields(saved, d.status != nil); err != nil {
		return nil, err
	}
	d.warnings = r.neutralize(it, d, obj)
	r.edits.MapContent(k.name, obj)
	if err := r.modifiers.Apply(k.name, obj); err != nil {
		return nil, err
	}
	r.edits.MapNamespaces(k.name, obj)
	if !kube.ValidName(obj.GetName()) || (k.captured.Namespaced != kube.ValidName(obj.GetNamespace())) {
		return nil, fmt.Errorf("%q in namespace %q cannot be its name", obj.GetName(), obj.GetNamespace())
	}
	it.result.Namespace, it.result.Name = obj.GetNamespace(), obj.GetName()
	return d, nil
}

// neutralize strips the saved object or its live twin, so that the two can be compared.
func (r *run) neutralize(it *item, d *desired, obj *unstructured.Unstructured) []string {
	if !d.inlineStatus {
		delete(obj.Object, "status")
	}
	return r.edits.Neutralize(it.kind.name, obj)
}

// forCreation returns the object with the edits that depend on the target, which apply only to a new one.
func (r *run) forCreation(ctx context.Context, it *item, d *desired) (obj *unstructured.Unstructured, warnings []string, err error) {
	obj = d.obj
	edit := func() map[string]any {
		obj = d.obj.DeepCopy()
		return obj.Object
	}
	switch {
	case it.is(kube.Claims):
		err = r.byClaim[it].bind(&unstructured.Unstructured{Object: edit()}, r.backupName())
	case isRevision(it):
		// Its Deployment scales it, by the count and the template that the user's edits gave that.
		err = unstructured.SetNestedField(edit(), int64(0), "spec", "replicas")
	case it.is(kube.Pods):
		if node, _, _ := unstructured.NestedString(obj.Object, "spec", "nodeName"); r.lacksNode(ctx, node) {
			unstructured.RemoveNestedField(edit(), "spec", "nodeName")
			warnings = []string{fmt.Sprintf("it was pinned to node %s, which this cluster lacks, so the scheduler places it", node)}
		}
	default:
		annotation := transform.DefaultClassAnnotation(it.kind.name)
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

func (r *run) lacksNode(ctx context.Context, name string) bool {
	if !kube.ValidName(name) {
		return false
	}
	_, err := r.cluster.Get(ctx, "/api/v1/nodes/"+name)
	return apierrors.IsNotFound(err)
}

// otherDefault finds the target's own default class. The newest default wins, so a restored
// one would change what everybody else gets.
func (r *run) otherDefault(ctx context.Context, it *item, annotation string) (string, error) {
	classes, err := r.cluster.ListAll(ctx, it.collection())
	for _, class := range classes {
		if class.Name != it.result.Name && class.Annotation(annotation) == "true" {
			return class.Name, nil
		}
	}
	return "", err
}
