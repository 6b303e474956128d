package operator

import (
	"context"
	"maps"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/metadata"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/kube"
)

// applicationResources are those by which a namespace counts as not empty. All are at version v1.
var applicationResources = []schema.GroupResource{
	kube.Deployments, kube.StatefulSets, kube.Claims, kube.ConfigMaps, kube.Secrets, kube.Services, kube.DaemonSets, kube.CronJobs, kube.Pods,
}

// isApplications is false for what Kubernetes puts in a namespace by itself.
func isApplications(resource schema.GroupResource, name string) bool {
	return slices.Contains(applicationResources, resource) && (resource != kube.ConfigMaps || !strings.HasSuffix(name, "-ca.crt"))
}

// whatIsMissing names the namespaces of a backup that the cluster lacks or has empty, or returns "".
func (r readiness) whatIsMissing(ctx context.Context, from *shelf, b *v1alpha1.Backup) (string, error) {
	namespaces, err := namespacesOf(ctx, from, b)
	if err != nil {
		return "", err
	}
	var lacking []string
	for _, namespace := range slices.Sorted(maps.Keys(namespaces)) {
		_, err := r.client.Cluster.Typed.CoreV1().Namespaces().Get(ctx, namespace, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			lacking = append(lacking, "namespace "+namespace+" is missing")
			continue
		}
		if _, known := r.contents[namespace]; err == nil && !known && namespaces[namespace] {
			r.contents[namespace], err = r.holdsApplication(ctx, namespace)
		}
		if err != nil {
			return "", err
		}
		if namespaces[namespace] && !r.contents[namespace] {
			lacking = append(lacking, "namespace "+namespace+" is empty")
		}
	}
	return badinput.Enumerate(lacking), nil
}

// namespacesOf says of each namespace of a backup whether it held an application. It leaves out Kubernetes' own.
// Without the repository it knows only those that the backup asked for by name.
func namespacesOf(ctx context.Context, from *shelf, b *v1alpha1.Backup) (map[string]bool, error) {
	namespaces := map[string]bool{}
	if from.repo == nil {
		for _, name := range b.Spec.IncludedNamespaces {
			if !strings.ContainsAny(name, "*?[{") {
				namespaces[name] = true
			}
		}
		return namespaces, nil
	}
	found := from.repo.OpenBackup(ctx, string(b.UID))
	if found.NotFound != nil {
		return nil, found.NotFound
	}
	return namespaces, found.Stored.List(ctx, func(object v1alpha1.ObjectRef) error {
		if object.Namespace != "" && !strings.HasPrefix(object.Namespace, "kube-") {
			namespaces[object.Namespace] = namespaces[object.Namespace] || isApplications(schema.ParseGroupResource(object.Resource), object.Name)
		}
		return nil
	})
}

func (r readiness) holdsApplication(ctx context.Context, namespace string) (bool, error) {
	const enough = 5 // to see past the certificates that every namespace has
	client, err := metadata.NewForConfig(r.client.Cluster.REST)
	if err != nil {
		return false, err
	}
	for _, resource := range applicationResources {
		list, err := client.Resource(resource.WithVersion("v1")).Namespace(namespace).List(ctx, metav1.ListOptions{Limit: enough})
		if err != nil {
			return false, err
		}
		if slices.ContainsFunc(list.Items, func(object metav1.PartialObjectMetadata) bool { return isApplications(resource, object.Name) }) {
			return true, nil
		}
	}
	return false, nil
}
