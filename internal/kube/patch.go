package kube

import (
	"encoding/json"
	"fmt"
	"slices"
)

// MergePatch returns the JSON merge patch that sets one field. A nil value removes it.
func MergePatch(value any, path ...string) []byte {
	for _, key := range slices.Backward(path) {
		value = map[string]any{key: value}
	}
	patch, err := json.Marshal(value)
	if err != nil {
		panic(fmt.Sprintf("a patch of %v is not JSON: %v", path, err))
	}
	return patch
}

// AnnotationPatch is MergePatch for one annotation.
func AnnotationPatch(key string, value any) []byte {
	return MergePatch(value, "metadata", "annotations", key)
}
