package install

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/storage/location"
)

// ownLocationAnnotation marks the location that install looks after, where that is not called "default".
const ownLocationAnnotation = v1alpha1.Group + "/installed-with-operator"

// Recovered is an installation that a repository remembers. What the other options give wins over it.
type Recovered struct {
	Settings Settings
	Drivers  []Driver
	// Location has the name, labels and annotations for the location of the repository that was given.
	Location metav1.ObjectMeta
	// Objects returns the further objects to make, given the spec that this location has come to have.
	Objects func(own v1alpha1.BackupStorageLocationSpec) []runtime.Object
}

// Settings are those that the operator will have.
func (p *OperatorPlan) Settings() Settings { return p.values.Settings }

// resolveRecovered also gives the chart's location its name.
func (p *OperatorPlan) resolveRecovered() error {
	at := slices.IndexFunc(p.manifests, ofKind(v1alpha1.BackupStorageLocationKind))
	if at < 0 {
		return nil
	}
	own, recovered := p.manifests[at], p.options.Recovered
	if own.SetName(p.locationName); recovered == nil {
		return nil
	}
	own.SetLabels(labels.Merge(recovered.Location.Labels, own.GetLabels()))
	own.SetAnnotations(recovered.Location.Annotations)
	if p.locationName != location.DefaultName {
		own.SetAnnotations(labels.Merge(own.GetAnnotations(), labels.Set{ownLocationAnnotation: "true"}))
	}
	for _, object := range recovered.Objects(*p.values.Location) {
		fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
		if err != nil {
			return err
		}
		m := manifest{&unstructured.Unstructured{Object: fields}}
		m.SetNamespace(p.options.Namespace)
		unstructured.RemoveNestedField(m.Object, "metadata", "annotations", ownLocationAnnotation)
		p.recovered = append(p.recovered, m)
	}
	return nil
}

// createRecovered leaves alone what exists, which may be newer or in use.
func (p *OperatorPlan) createRecovered(ctx context.Context, applied func(object string)) error {
	for _, m := range p.recovered {
		switch _, err := m.in(p.dynamic).Create(ctx, m.Unstructured, metav1.CreateOptions{FieldManager: fieldManager}); {
		case err == nil:
			applied(m.String())
		case !apierrors.IsAlreadyExists(err):
			return fmt.Errorf("create %s: %w", m, err)
		}
	}
	return nil
}

// annotateRecovered is for a location that was installed before the recovery.
func (p *OperatorPlan) annotateRecovered(ctx context.Context, m manifest) error {
	if p.options.Recovered == nil {
		return nil
	}
	patch, err := json.Marshal(dict{"metadata": dict{"annotations": labels.Merge(nil, m.GetAnnotations())}})
	if err == nil {
		_, err = m.in(p.dynamic).Patch(ctx, m.GetName(), types.MergePatchType, patch, metav1.PatchOptions{FieldManager: fieldManager})
	}
	if err != nil {
		return fmt.Errorf("annotate %s: %w", m, err)
	}
	return nil
}
