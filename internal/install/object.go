package install

import (
	"context"
	"fmt"
	"path"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes/scheme"
)

// manifest is one object of an installation.
type manifest struct{ *unstructured.Unstructured }

func toManifests(objects ...runtime.Object) ([]manifest, error) {
	var manifests []manifest
	for _, obj := range objects {
		kinds, _, err := scheme.Scheme.ObjectKinds(obj)
		if err != nil {
			return nil, err
		}
		fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(obj)
		if err != nil {
			return nil, err
		}
		delete(fields, "status")
		m := manifest{&unstructured.Unstructured{Object: fields}}
		m.SetGroupVersionKind(kinds[0])
		manifests = append(manifests, m)
	}
	return manifests, nil
}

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
