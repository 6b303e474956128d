package operators

import (
	"reflect"

	"k8s.io/apimachinery/pkg/runtime"
)

// Patch is a JSON merge patch.
type Patch map[string]any

// Apply edits an object, and returns the patch that undoes the edit: nil if nothing changed.
// Unlike the API server, it adds no empty map on the way to a key that is to be removed.
func (p Patch) Apply(obj map[string]any) (undo Patch) {
	note := func(key string, old any) {
		if undo == nil {
			undo = Patch{}
		}
		undo[key] = old
	}
	for key, value := range p {
		old := obj[key]
		if inner, isMap := value.(map[string]any); isMap {
			child, _ := old.(map[string]any)
			if child == nil {
				child = map[string]any{}
			}
			if back := Patch(inner).Apply(child); back != nil {
				obj[key] = child
				note(key, map[string]any(back))
			}
		} else if !reflect.DeepEqual(old, value) {
			note(key, old)
			if obj[key] = runtime.DeepCopyJSONValue(value); value == nil {
				delete(obj, key)
			}
		}
	}
	return undo
}
