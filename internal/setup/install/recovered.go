package install

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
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

func (p *OperatorPlan) isHelms() bool { return p.installed != nil && p.installed.Release() != "" }

// resolveBesideHelm plans all that may be done to Helm's operator: a recovery of what is not part of the release.
func (p *OperatorPlan) resolveBesideHelm(ctx context.Context) error {
	p.values.Settings = p.installed.Settings
	p.options.ChangeSettings(&p.values.Settings)
	if p.options.Recovered == nil || p.options.LocalStorage != nil || !equality.Semantic.DeepEqual(p.values.Settings, p.installed.Settings) {
		return p.installed.CheckNotHelms()
	}
	if err := p.findLocations(ctx); err != nil {
		return err
	}
	given, err := location.FromURL(p.options.Store.Repo)
	if err != nil {
		return err
	}
	if p.installedLocation == nil || !location.SameBucket(p.installedLocation.Spec, given) {
		return badinput.Errorf("the operator belongs to the Helm release %s, and has no location %s at that repository: "+
			"give it one, by helm upgrade or cofferdam backup-location create", p.installed.Release(), p.locationName)
	}
	own := v1alpha1.BackupStorageLocation{Spec: *p.installedLocation.Spec.DeepCopy()}
	own.APIVersion, own.Kind, own.Namespace = v1alpha1.APIVersion, v1alpha1.BackupStorageLocationKind, p.options.Namespace
	p.values.Location = &own.Spec
	if err := p.changeLocation(&own.Spec); err != nil {
		return err
	}
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&own)
	if err != nil {
		return err
	}
	p.manifests = []manifest{{&unstructured.Unstructured{Object: fields}}}
	return p.resolveRecovered()
}

func (p *OperatorPlan) applyBesideHelm(ctx context.Context, applied func(object string)) error {
	if err := p.createRecovered(ctx, applied); err != nil {
		return err
	}
	return p.applyOne(ctx, p.manifests[0], applied)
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
