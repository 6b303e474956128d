package operators

import (
	"encoding/json"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/kube"
)

// These mark the interim forms of a custom resource. The value is the merge patch that undoes the
// change, which unlike a JSON patch still applies after an operator has edited the object.
const (
	// HeldAnnotation is on one that a restore has created, until it has its status and its dependents.
	HeldAnnotation = v1alpha1.Group + "/held"
	// PausedAnnotation is on one whose claims are being restored in place.
	PausedAnnotation = v1alpha1.Group + "/paused"
	// PausedForAnnotation lists those claims, as namespace/claim. PausedLabel is for finding it.
	PausedForAnnotation = v1alpha1.Group + "/paused-for"
	PausedLabel         = v1alpha1.Group + "/paused"
)

// Pause applies a patch, and records the way back in an annotation.
func Pause(obj *unstructured.Unstructured, annotation string, patch Patch) {
	record, _ := json.Marshal(patch.Apply(obj.Object)) // it came from JSON
	if string(record) == "null" {
		record = []byte("{}")
	}
	_ = unstructured.SetNestedField(obj.Object, string(record), "metadata", "annotations", annotation) // annotations are a map
}

// Resume undoes Pause.
func Resume(obj *unstructured.Unstructured, annotation string) {
	var undo map[string]any
	_ = utiljson.Unmarshal([]byte(obj.GetAnnotations()[annotation]), &undo) // a damaged record says nothing
	// Whoever may write an annotation has no say over which object this is, or over its status.
	for _, key := range []string{"apiVersion", "kind", "status"} {
		delete(undo, key)
	}
	metadata, _ := undo["metadata"].(map[string]any)
	for key := range metadata {
		if !slices.Contains([]string{"annotations", "labels", "finalizers"}, key) {
			delete(metadata, key)
		}
	}
	if metadata == nil {
		delete(undo, "metadata")
	}
	Patch(undo).Apply(obj.Object)
	unstructured.RemoveNestedField(obj.Object, "metadata", "annotations", annotation)
}

// Unpaused returns a custom resource as it will be once every restore has let it go.
func Unpaused(obj kube.Object) kube.Object {
	for _, annotation := range []string{PausedAnnotation, HeldAnnotation} {
		if obj.Annotation(annotation) == "" {
			continue
		}
		edited, err := obj.Unstructured()
		if err != nil {
			return obj
		}
		Resume(edited, annotation)
		text, _ := json.Marshal(edited.Object) // it came from JSON
		obj = kube.ParseObject(string(text))
	}
	return obj.WithoutLabel(PausedLabel).WithoutAnnotation(PausedForAnnotation)
}
