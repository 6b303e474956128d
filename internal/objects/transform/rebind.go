package transform

import (
	"encoding/json"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/kube"
)

const (
	// RebindingLabel is on a PersistentVolume while its claim is deleted and re-created in its final form.
	RebindingLabel = v1alpha1.Group + "/rebinding"
	// RebindingAnnotation is on the same volume, and holds the JSON of the claim to create.
	RebindingAnnotation = v1alpha1.Group + "/claim"
)

// HoldForRebinding prepares a volume for its claim to be re-created. As an interim form, it sets
// the reclaim policy to Retain, and stores the final claim in RebindingAnnotation.
func HoldForRebinding(volume *unstructured.Unstructured, claim kube.Object) error {
	final, err := Final(kube.Claims, claim).Unstructured()
	if err != nil {
		return err
	}
	owners := final.GetOwnerReferences()
	Options{}.Neutralize(kube.Claims, final)
	final.SetOwnerReferences(owners)
	root := node(final.Object)
	root.remove("status")
	root.at("spec")["volumeName"] = volume.GetName()
	for _, key := range []string{UnfilledAnnotation, AwaitsDumpAnnotation} {
		if value := claim.Annotation(key); value != "" {
			_ = unstructured.SetNestedField(root, value, "metadata", "annotations", key)
		}
	}
	text, err := json.Marshal(root)
	if err != nil {
		return err
	}
	metadata := node(volume.Object).at("metadata")
	for _, key := range []string{"labels", "annotations"} {
		if metadata[key] == nil {
			metadata[key] = map[string]any{}
		}
	}
	var changes interim
	changes.set(node(volume.Object).at("spec"), "/spec", "persistentVolumeReclaimPolicy", string(corev1.PersistentVolumeReclaimRetain))
	changes.set(metadata.at("labels"), "/metadata/labels", RebindingLabel, "true")
	changes.set(metadata.at("annotations"), "/metadata/annotations", RebindingAnnotation, string(text))
	changes.mark(volume)
	return nil
}
