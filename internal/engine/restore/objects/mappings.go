package objects

import (
	"context"
	"fmt"
	"maps"
	"path"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/objects/transform"
	"cofferdam.dev/cofferdam/internal/userfile"
)

// addStandingMappings takes from the cluster's own ConfigMap the mappings that the spec does not overrule.
func (r *Restorer) addStandingMappings(ctx context.Context) error {
	if r.Restore.Spec.InPlace != nil {
		return nil
	}
	text, err := r.standingDocument(ctx, transform.MappingsConfigMap)
	if err != nil || text == "" {
		return err
	}
	standing, err := transform.ParseMappings(text)
	if err != nil {
		return fmt.Errorf("ConfigMap %s/%s: %w", r.Env.Namespace, transform.MappingsConfigMap, err)
	}
	r.Edits.StorageClasses, r.Edits.Images = overlay(standing.StorageClasses, r.Edits.StorageClasses), overlay(standing.Images, r.Edits.Images)
	return nil
}

// standingDocument returns the text of a ConfigMap in Cofferdam's namespace, or "" if there is none.
func (r *Restorer) standingDocument(ctx context.Context, name string) (string, error) {
	_, err := r.Env.Platform().Get(ctx, path.Join(kube.NamespacesPath, r.Env.Namespace, "configmaps", name))
	if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) { // A namespace's administrator needs no rights in ours.
		return "", nil
	}
	if err != nil {
		return "", err
	}
	return userfile.Load(ctx, r.Env.Platform().Typed, r.Env.Namespace, &v1alpha1.Document{Name: name})
}

func overlay(below, above map[string]string) map[string]string {
	both := map[string]string{}
	maps.Copy(both, below)
	maps.Copy(both, above)
	return both
}
