package transform

import (
	"encoding/json"
	"slices"
	"strings"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/crdversion"
	"cofferdam.dev/cofferdam/internal/data/operators"
	"cofferdam.dev/cofferdam/internal/kube"
)

// InterimAnnotation marks an object that a restore has changed temporarily: its interim form. The value is the
// JSON patch that undoes the change, so that a backup or a later restore can work out the final form.
const InterimAnnotation = v1alpha1.Group + "/interim"

// interimResources are the only resources on which InterimAnnotation is honoured.
var interimResources = []schema.GroupResource{
	kube.Jobs, kube.ResourceQuotas, kube.Claims, kube.PersistentVolumes,
	kube.MutatingWebhooks, kube.ValidatingWebhooks, validatingBindings, mutatingBindings,
}

// interim collects temporary changes to one object.
type interim struct{ undo []kube.Operation }

// set changes a key of parent, which is at a JSON pointer. A nil value removes the key.
func (i *interim) set(parent node, pointer, key string, value any) {
	old, had := parent[key]
	switch {
	case parent == nil || !had && value == nil:
		return
	case had:
		i.undo = append(i.undo, kube.Op("add", pointerTo(pointer, key), old))
	default:
		i.undo = append(i.undo, kube.Operation{Op: "remove", Path: pointerTo(pointer, key)})
	}
	if parent[key] = value; value == nil {
		parent.remove(key)
	}
}

func pointerTo(parent, key string) string { return parent + "/" + strings.ReplaceAll(key, "/", "~1") }

// mark stores the undo patch in the object's InterimAnnotation, if anything was changed.
func (i *interim) mark(obj *unstructured.Unstructured) {
	if len(i.undo) == 0 {
		return
	}
	patch, _ := json.Marshal(append(i.undo, kube.Operation{Op: "remove", Path: pointerTo("/metadata/annotations", InterimAnnotation)})) // it came from JSON
	_ = unstructured.SetNestedField(obj.Object, string(patch), "metadata", "annotations", InterimAnnotation)
}

// FinalPatch returns the JSON patch that ends an object's interim form, or nil.
func FinalPatch(resource schema.GroupResource, obj kube.Object) []byte {
	if !slices.Contains(interimResources, resource) {
		return nil
	}
	if patch := obj.Annotation(InterimAnnotation); patch != "" {
		return []byte(patch)
	}
	return nil
}

// Final returns an object as it will be once its interim form has ended.
func Final(resource schema.GroupResource, obj kube.Object) kube.Object {
	text := FinalPatch(resource, obj)
	if text == nil {
		return finalCustom(resource, obj)
	}
	patch, err := jsonpatch.DecodePatch(text)
	var final []byte
	if err == nil {
		final, err = patch.Apply([]byte(obj.JSON))
	}
	if err != nil {
		return obj // somebody has since changed what the patch names
	}
	return kube.ParseObject(string(final))
}

// finalCustom is Final for custom resources and their definitions.
func finalCustom(resource schema.GroupResource, obj kube.Object) kube.Object {
	if resource == kube.CRDs {
		return crdversion.Final(obj)
	}
	if (kube.Resource{Group: resource.Group}).Custom() {
		return operators.Unpaused(obj)
	}
	return obj
}
