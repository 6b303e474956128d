package install

import (
	"context"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"sigs.k8s.io/yaml"
)

// Objects are what an installation sends, in order. As JSON they are a List that kubectl takes.
type Objects struct {
	metav1.TypeMeta `json:",inline"`

	Items []*unstructured.Unstructured `json:"items"`
}

func objectsOf(groups ...[]manifest) Objects {
	objects := Objects{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "List"}}
	for _, m := range slices.Concat(groups...) {
		objects.Items = append(objects.Items, m.Unstructured)
	}
	return objects
}

// WriteYAML writes a document for each object.
func (o Objects) WriteYAML(w io.Writer) error {
	for _, item := range o.Items {
		text, err := yaml.Marshal(item.Object)
		if err != nil {
			return err
		}
		if _, err := fmt.Fprintf(w, "---\n%s", text); err != nil {
			return err
		}
	}
	return nil
}

// manifest is one object of an installation.
type manifest struct{ *unstructured.Unstructured }

func namespaceManifest(namespace *corev1.Namespace) []manifest {
	m := manifest{&unstructured.Unstructured{}}
	m.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("Namespace"))
	m.SetName(namespace.Name)
	m.SetLabels(namespace.Labels)
	return []manifest{m}
}

func ofKind(kind string) func(manifest) bool {
	return func(m manifest) bool { return m.GetKind() == kind }
}

var isCRD = ofKind("CustomResourceDefinition")

func (m manifest) String() string { return path.Join(strings.ToLower(m.GetKind()), m.GetName()) }

func (m manifest) resource() schema.GroupVersionResource {
	plural, _ := meta.UnsafeGuessKindToResource(m.GroupVersionKind()) // right for every kind that is installed
	return plural
}

func (m manifest) in(cluster dynamic.Interface) dynamic.ResourceInterface {
	return cluster.Resource(m.resource()).Namespace(m.GetNamespace())
}

// live returns the cluster's object of this name, or nil.
func (m manifest) live(ctx context.Context, cluster dynamic.Interface) (*unstructured.Unstructured, error) {
	live, err := m.in(cluster).Get(ctx, m.GetName(), metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", m, err)
	}
	return live, nil
}

func applyAll(ctx context.Context, cluster dynamic.Interface, manifests []manifest, applied func(object string)) error {
	for _, m := range manifests {
		if _, err := m.in(cluster).Apply(ctx, m.GetName(), m.Unstructured, metav1.ApplyOptions{FieldManager: fieldManager, Force: true}); err != nil {
			return fmt.Errorf("apply %s: %w", m, err)
		}
		applied(m.String())
	}
	return nil
}

// removeAll goes backwards, and passes over what is not ours.
func removeAll(ctx context.Context, cluster dynamic.Interface, manifests []manifest, ours func(metav1.Object) bool, removed func(object string)) error {
	for _, m := range slices.Backward(manifests) {
		live, err := m.live(ctx, cluster)
		if err != nil {
			return err
		}
		if live == nil || !ours(live) {
			continue
		}
		err = m.in(cluster).Delete(ctx, m.GetName(), metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(live.GetUID()))})
		if err != nil && !apierrors.IsNotFound(err) {
			return fmt.Errorf("remove %s: %w", m, err)
		}
		removed(m.String())
	}
	return nil
}
