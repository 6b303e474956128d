package csisnapshot

import (
	"context"
	"maps"
	"os"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// A StorageClass may name its Secrets after the claim, as in ${pvc.namespace}. The temporary claim has another name and
// namespace, so it gets a class of its own that names the original's Secrets outright. No Secret is read or moved.

func isSecretTemplate(key, value string) bool {
	return strings.Contains(strings.ToLower(key), "secret") && strings.Contains(value, "${")
}

// HasSecretTemplates reports whether a copy of a snapshot needs a StorageClass of its own.
func HasSecretTemplates(class *storagev1.StorageClass) bool {
	for key, value := range class.Parameters {
		if isSecretTemplate(key, value) {
			return true
		}
	}
	return false
}

// resolveSecrets returns a class's parameters as its provisioner read them for a volume.
func resolveSecrets(parameters map[string]string, v Volume) map[string]string {
	resolved := maps.Clone(parameters)
	for key, value := range parameters {
		if isSecretTemplate(key, value) {
			resolved[key] = os.Expand(value, func(token string) string { return tokenOf(token, v.Claim, v.PV) })
		}
	}
	return resolved
}

// SecretsOf returns the Secrets that a class names in a claim's own namespace, and the claim's annotations by which it names any.
// A Secret that is named after the volume cannot be told beforehand.
func SecretsOf(class *storagev1.StorageClass, claim *corev1.PersistentVolumeClaim) (secrets, annotations []string) {
	for key, value := range class.Parameters {
		name := os.Expand(value, func(token string) string {
			if annotation, found := annotationOf(token); found && isSecretTemplate(key, value) {
				annotations = append(annotations, annotation)
			}
			return tokenOf(token, claim, &corev1.PersistentVolume{})
		})
		// The key of a Secret's namespace is that of its name, and "space".
		if namespace := class.Parameters[key+"space"]; isSecretTemplate(key, namespace) && namespace == "${pvc.namespace}" {
			secrets = append(secrets, name)
		}
	}
	return secrets, annotations
}

func annotationOf(token string) (key string, found bool) {
	key, found = strings.CutPrefix(token, "pvc.annotations['")
	return strings.TrimSuffix(key, "']"), found
}

func tokenOf(token string, claim *corev1.PersistentVolumeClaim, volume *corev1.PersistentVolume) string {
	switch token {
	case "pv.name":
		return volume.Name
	case "pvc.name":
		return claim.Name
	case "pvc.namespace":
		return claim.Namespace
	}
	key, _ := annotationOf(token)
	return claim.Annotations[key]
}

func (e *Exposure) ownClass() ref { return storageClasses.named("", e.origin.content.name) }

// createOwnClass makes the class, which goes with the snapshot's temporary content if nothing deletes it before.
func (e *Exposure) createOwnClass(ctx context.Context) error {
	content, err := e.origin.Get(ctx, e.origin.content.path())
	if err != nil {
		return err
	}
	class := e.volume.Class.DeepCopy()
	class.ObjectMeta, class.Parameters = e.owner.meta(e.ownClass(), componentAlias), resolveSecrets(class.Parameters, e.volume)
	class.OwnerReferences = []metav1.OwnerReference{{
		APIVersion: content.Get("apiVersion").Str, Kind: content.Get("kind").Str, Name: content.Name, UID: content.UID(),
	}}
	_, err = e.origin.create(ctx, e.ownClass(), class)
	return err
}
