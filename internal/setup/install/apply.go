package install

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/data/mover"
)

// Apply installs or upgrades, and reports each object. It is safe to run again.
func (p *OperatorPlan) Apply(ctx context.Context, applied, removed func(object string)) error {
	if p.isHelms() {
		return p.applyBesideHelm(ctx, applied)
	}
	if err := ApplyCRDs(ctx, p.cluster, applied); err != nil {
		return err
	}
	// A usage error is for a namespace that the plan has found fit to adopt.
	if err := mover.EnsureNamespace(ctx, p.cluster.Typed, p.options.Namespace); err != nil && !badinput.Is(err) {
		return err
	}
	if err := AdoptNamespace(ctx, p.cluster.Typed, p.options.Namespace); err != nil {
		return err
	}
	if err := p.keepDisplacedKey(ctx, applied); err != nil {
		return err
	}
	if err := p.createRecovered(ctx, applied); err != nil {
		return err
	}
	for _, m := range p.manifests {
		if err := p.applyOne(ctx, m, applied); err != nil {
			return err
		}
	}
	if err := p.removeUnused(ctx, removed); err != nil {
		return err
	}
	for _, driver := range p.Storage {
		if err := driver.Apply(ctx, applied); err != nil {
			return err
		}
	}
	return nil
}

// applyOne replaces the spec of a location that exists. Users edit it too, and applying would leave their fields.
func (p *OperatorPlan) applyOne(ctx context.Context, m manifest, applied func(object string)) error {
	if m.GetKind() != v1alpha1.BackupStorageLocationKind {
		return applyAll(ctx, p.dynamic, []manifest{m}, applied)
	}
	if err := unstructured.SetNestedField(m.Object, p.values.Location.Default, "spec", "default"); err != nil {
		return err
	}
	if p.installedLocation == nil {
		return applyAll(ctx, p.dynamic, []manifest{m}, applied)
	}
	if err := p.repointSharers(ctx, m, applied); err != nil {
		return err
	}
	if err := p.annotateRecovered(ctx, m); err != nil {
		return err
	}
	return p.replace(ctx, m, "/spec", m.Object["spec"], applied)
}

// repointSharers has the locations that share the installed credentials follow them to another entry of their Secret.
func (p *OperatorPlan) repointSharers(ctx context.Context, own manifest, applied func(object string)) error {
	if p.values.Credentials == "" {
		return nil
	}
	now := *p.values.Location.Credential
	for _, l := range p.otherLocations {
		if ref := l.Spec.Credential; ref == nil || *ref == now || *ref != fileCredentials && *ref != environmentCredentials {
			continue
		}
		sharer := manifest{own.DeepCopy()}
		sharer.SetName(l.Name)
		if err := p.replace(ctx, sharer, "/spec/credential", now, applied); err != nil {
			return err
		}
	}
	return nil
}

func (p *OperatorPlan) replace(ctx context.Context, m manifest, field string, value any, applied func(object string)) error {
	patch, err := json.Marshal([]dict{{"op": "replace", "path": field, "value": value}})
	if err != nil {
		return err
	}
	if _, err := m.in(p.dynamic).Patch(ctx, m.GetName(), types.JSONPatchType, patch, metav1.PatchOptions{FieldManager: fieldManager}); err != nil {
		return fmt.Errorf("apply %s: %w", m, err)
	}
	applied(m.String())
	return nil
}

// removeUnused takes away what the settings no longer call for: the movers' identity, a proxy's old password, and self-service.
func (p *OperatorPlan) removeUnused(ctx context.Context, removed func(object string)) error {
	every, err := everyOperatorManifest(p.options.Namespace)
	if err != nil {
		return err
	}
	unused := slices.DeleteFunc(every, func(m manifest) bool {
		return m.GetKind() == "Secret" && !m.isProxySecret() || slices.ContainsFunc(p.manifests, func(used manifest) bool { return used.String() == m.String() })
	})
	return removeAll(ctx, p.dynamic, unused, belongsTo(p.options.Namespace), removed)
}
