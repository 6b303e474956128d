package install

import (
	"context"
	"embed"
	"fmt"
	"io/fs"
	"reflect"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/kube"
)

//go:embed crds/*.yaml
var crdFiles embed.FS

func crdManifests() (manifests []manifest, err error) {
	names, err := fs.Glob(crdFiles, "crds/*")
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		text, err := crdFiles.ReadFile(name)
		if err != nil {
			return nil, err
		}
		decoded, err := decodeManifests(string(text))
		if err != nil {
			return nil, err
		}
		manifests = append(manifests, decoded...)
	}
	return manifests, nil
}

// CRDs returns the definitions of Cofferdam's custom resources.
func CRDs() (Objects, error) {
	manifests, err := crdManifests()
	return objectsOf(manifests), err
}

func crdsIn(cluster *kube.Cluster) ([]manifest, dynamic.Interface, error) {
	manifests, err := crdManifests()
	if err != nil {
		return nil, nil, err
	}
	client, err := dynamic.NewForConfig(cluster.REST)
	return manifests, client, err
}

// ApplyCRDs installs or upgrades the CRDs, and returns once they are served.
func ApplyCRDs(ctx context.Context, cluster *kube.Cluster, applied func(object string)) error {
	manifests, client, err := crdsIn(cluster)
	if err != nil {
		return err
	}
	if err := applyAll(ctx, client, manifests, applied); err != nil {
		return err
	}
	err = wait.PollUntilContextTimeout(ctx, pollInterval, 2*time.Minute, true, func(context.Context) (bool, error) {
		served, err := cluster.Typed.Discovery().ServerResourcesForGroupVersion(v1alpha1.APIVersion)
		return err == nil && !slices.ContainsFunc(manifests, func(crd manifest) bool {
			return !slices.ContainsFunc(served.APIResources, func(r metav1.APIResource) bool { return r.Name+"."+v1alpha1.Group == crd.GetName() })
		}), nil
	})
	if err != nil {
		return fmt.Errorf("wait for the CRDs to be served: %w", err)
	}
	return nil
}

// CompareCRDs names the CRDs that the cluster lacks, and those that differ from this binary's.
func CompareCRDs(ctx context.Context, cluster *kube.Cluster) (missing, different []string, err error) {
	manifests, client, err := crdsIn(cluster)
	if err != nil {
		return nil, nil, err
	}
	versions := func(crd *unstructured.Unstructured) any {
		field, _, _ := unstructured.NestedFieldNoCopy(crd.Object, "spec", "versions")
		return field
	}
	for _, m := range manifests {
		switch live, err := m.live(ctx, client); {
		case err != nil:
			return nil, nil, err
		case live == nil:
			missing = append(missing, m.GetName())
		case !reflect.DeepEqual(versions(live), versions(m.Unstructured)):
			different = append(different, m.GetName())
		}
	}
	return missing, different, nil
}

// RemoveCRDs deletes the CRDs, and with them their objects in every namespace.
func RemoveCRDs(ctx context.Context, cluster *kube.Cluster, removed func(object string)) error {
	manifests, client, err := crdsIn(cluster)
	if err != nil {
		return err
	}
	err = removeAll(ctx, client, manifests, func(metav1.Object) bool { return true }, removed)
	for i := 0; err == nil && i < len(manifests); i++ {
		err = awaitRemoval(ctx, client, manifests[i])
	}
	return err
}

// awaitRemoval keeps touching a CRD. After a conflict with its own write, the API server's finalizer looks again only at a change, or after five minutes.
func awaitRemoval(ctx context.Context, client dynamic.Interface, crd manifest) error {
	err := wait.PollUntilContextTimeout(ctx, time.Second, 2*time.Minute, true, func(ctx context.Context) (bool, error) {
		touch := fmt.Appendf(nil, `{"metadata": {"annotations": {"%s/removal": "%d"}}}`, v1alpha1.Group, time.Now().Unix()/5)
		_, err := crd.in(client).Patch(ctx, crd.GetName(), types.MergePatchType, touch, metav1.PatchOptions{})
		return apierrors.IsNotFound(err), kube.IgnoreNotFound(err)
	})
	if err != nil {
		return fmt.Errorf("wait for %s to go: %w", crd, err)
	}
	return nil
}
