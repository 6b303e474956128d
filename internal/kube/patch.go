package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Fields is one level of a JSON merge patch. A nil value removes its key.
type Fields map[string]any

// JSON returns the patch.
func (f Fields) JSON() []byte { return marshalPatch(f) }

// MergePatch returns the JSON merge patch that sets one field. A nil value removes it.
func MergePatch(value any, path ...string) []byte {
	for _, key := range slices.Backward(path) {
		value = Fields{key: value}
	}
	return marshalPatch(value)
}

// AnnotationPatch is MergePatch for one annotation.
func AnnotationPatch(key string, value any) []byte {
	return MergePatch(value, "metadata", "annotations", key)
}

// Operation is one step of a JSON patch.
type Operation struct {
	Op    string `json:"op"`
	Path  string `json:"path"`
	Value any    `json:"value,omitempty"`
}

// Op returns an Operation. path is a JSON pointer.
func Op(op, path string, value any) Operation { return Operation{op, path, value} }

// JSONPatch returns the JSON patch of some operations.
func JSONPatch(operations ...Operation) []byte { return marshalPatch(operations) }

// marshalPatch fails only for a value that no API object could hold, which is a bug in the caller.
func marshalPatch(patch any) []byte {
	text, err := json.Marshal(patch)
	if err != nil {
		panic(fmt.Sprintf("a patch is not JSON: %v", err))
	}
	return text
}

// SetReclaimPolicy changes the policy of a PersistentVolume, and never that of a later one of the same name.
func (c *Cluster) SetReclaimPolicy(ctx context.Context, name string, uid types.UID, policy corev1.PersistentVolumeReclaimPolicy, opts WriteOptions) error {
	patch := Fields{"metadata": Fields{"uid": uid}, "spec": Fields{"persistentVolumeReclaimPolicy": policy}}
	_, err := c.Patch(ctx, PersistentVolumesPath+"/"+name, types.MergePatchType, patch.JSON(), opts)
	return err
}
