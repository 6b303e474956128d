// Package uninstall takes the operator out of a cluster, and leaves every backup in its bucket.
package uninstall

import (
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/data/csisnapshot"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/option"
	"cofferdam.dev/cofferdam/internal/setup/install"
	"cofferdam.dev/cofferdam/internal/storage/location"
)

// The custom resources.
const (
	backups   = "backups"
	restores  = "restores"
	schedules = "schedules"
	locations = "backupstoragelocations"
)

// Options say what to remove.
type Options struct {
	Namespace string
	// LocalStorage removes the local storage driver as well as the operator. LocalStorageOnly removes only the driver.
	LocalStorage, LocalStorageOnly bool
	// DriverName names the driver. Without LocalStorage, it implies LocalStorageOnly.
	DriverName string
	DeleteKey  bool
	DeleteCRDs bool
	// Noticef is told what is being done.
	Noticef func(format string, args ...any)
}

// Plan is a removal, resolved against a cluster.
type Plan struct {
	// Operator and LocalStorage say which of the two are to go.
	Operator, LocalStorage bool
	// Direct says that the cluster has only ever had backups without the operator. RemoveTracking removes what those keep.
	Direct bool

	options   Options
	cluster   *kube.Cluster
	dynamic   dynamic.Interface
	installed *install.Installation
	removed   int
}

// Result says what the removal of the operator did, and what it left.
type Result struct {
	// Removed counts objects.
	Removed   int
	Schedules int
	KeyKept   bool
	PodsLeft  bool
}

// NewPlan works out what to remove, and changes nothing. By default that is the operator. Local storage is the default
// only in a cluster that never had the operator, so that running the command twice cannot take volumes out of service.
func NewPlan(ctx context.Context, cluster *kube.Cluster, options Options) (p *Plan, err error) {
	p = &Plan{options: options, cluster: cluster, LocalStorage: options.LocalStorage}
	extras := options.DeleteKey || options.DeleteCRDs
	if options.LocalStorageOnly || options.DriverName != "" && !options.LocalStorage {
		if extras || options.LocalStorage {
			return nil, badinput.Errorf("%s, %s and %s remove the operator, and so do not go with removing only local storage", option.LocalStorage, option.DeleteKey, option.DeleteCRDs)
		}
		p.LocalStorage = true
		return p, nil
	}
	if p.dynamic, err = dynamic.NewForConfig(cluster.REST); err != nil {
		return nil, err
	}
	if p.installed, err = install.Find(ctx, cluster, options.Namespace); err != nil {
		return nil, err
	}
	homes, err := operatorNamespaces(ctx, cluster)
	switch {
	case err != nil:
		return nil, err
	case p.installed != nil:
		if err := p.installed.CheckNotHelms(); err != nil {
			return nil, err
		}
	case slices.Contains(homes, options.Namespace):
	case len(homes) > 0:
		return nil, badinput.Errorf("the operator is not in namespace %s, but is or was in %s: give that with -n, or remove local storage with %s",
			options.Namespace, badinput.Enumerate(homes), option.LocalStorageOnly)
	case !extras:
		p.LocalStorage, p.Direct = true, true
		return p, nil
	}
	p.Operator = true
	return p, p.checkCRDsUnused(ctx)
}

func operatorNamespaces(ctx context.Context, cluster *kube.Cluster) (names []string, err error) {
	namespaces, err := cluster.Typed.CoreV1().Namespaces().List(ctx, metav1.ListOptions{LabelSelector: install.OperatorLabel})
	if err != nil {
		return nil, fmt.Errorf("look for the operator's namespace: %w", err)
	}
	for _, namespace := range namespaces.Items {
		names = append(names, namespace.Name)
	}
	return names, nil
}

func (p *Plan) checkCRDsUnused(ctx context.Context) error {
	if !p.options.DeleteCRDs {
		return nil
	}
	elsewhere := "metadata.namespace!=" + p.options.Namespace
	operators, err := p.cluster.Typed.AppsV1().Deployments("").List(ctx, metav1.ListOptions{FieldSelector: elsewhere + ",metadata.name=" + install.OperatorName})
	if err != nil {
		return fmt.Errorf("look for other operators: %w", err)
	}
	if len(operators.Items) > 0 {
		return badinput.Errorf("%s: the operator in namespace %s needs them", option.DeleteCRDs, operators.Items[0].Namespace)
	}
	for _, resource := range []string{schedules, locations, backups, restores} {
		objects, err := p.list(ctx, resource, "", metav1.ListOptions{FieldSelector: elsewhere, Limit: 1})
		if err != nil {
			return err
		}
		if len(objects) > 0 {
			return badinput.Errorf("%s would delete the %s of namespace %s: remove those first", option.DeleteCRDs, resource, objects[0].GetNamespace())
		}
	}
	return nil
}

// RemoveOperator ends the runs, and removes the operator and the Backup, Restore and
// location objects. It keeps the Schedules. It is safe to run again.
func (p *Plan) RemoveOperator(ctx context.Context) (result Result, err error) {
	if err := p.cancelRuns(ctx); err != nil {
		return result, err
	}
	if result.PodsLeft, err = install.RemoveOperator(ctx, p.cluster, p.options.Namespace, p.report); err != nil {
		return result, err
	}
	// Clean up after the runs before deleting their objects: a second attempt needs those to find what is still frozen.
	for _, step := range []func(context.Context) error{p.abandonRuns, p.removeLeftovers, p.RemoveTracking, p.removeRecords, p.removeExtras} {
		if err := step(ctx); err != nil {
			return result, err
		}
	}
	kept, err := p.list(ctx, schedules, p.options.Namespace, metav1.ListOptions{})
	if err != nil {
		return result, err
	}
	_, err = p.cluster.Typed.CoreV1().Secrets(p.options.Namespace).Get(ctx, install.KeySecret, metav1.GetOptions{})
	result.Removed, result.Schedules, result.KeyKept = p.removed, len(kept), err == nil
	return result, kube.IgnoreNotFound(err)
}

// RemoveTracking removes the base snapshots, and the account that asks drivers what has changed since.
func (p *Plan) RemoveTracking(ctx context.Context) error {
	if err := install.RemoveBases(ctx, p.cluster, csisnapshot.BaseFilter{Home: p.options.Namespace}, p.report); err != nil {
		return err
	}
	removed, err := csisnapshot.RemoveReader(ctx, p.cluster, p.options.Namespace)
	for _, object := range removed {
		p.report(object)
	}
	return err
}

// removeRecords deletes the Backup, Restore and location objects and the operator's Lease.
// The operator must be gone by now, so that it cannot react to the deletions.
func (p *Plan) removeRecords(ctx context.Context) error {
	namespace := p.options.Namespace
	for _, resource := range []string{backups, restores} {
		if err := kube.IgnoreNotFound(p.resource(resource, namespace).DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{})); err != nil {
			return fmt.Errorf("remove the objects of %s: %w", resource, err)
		}
	}
	all, err := p.list(ctx, locations, namespace, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for _, l := range all {
		if err := kube.IgnoreNotFound(p.resource(locations, namespace).Delete(ctx, l.GetName(), metav1.DeleteOptions{})); err != nil {
			return fmt.Errorf("remove location %s: %w", l.GetName(), err)
		}
		p.report(describeLocation(l.GetName(), l.Object))
	}
	if err := kube.IgnoreNotFound(p.cluster.Typed.CoordinationV1().Leases(namespace).Delete(ctx, install.OperatorName, metav1.DeleteOptions{})); err != nil {
		return fmt.Errorf("remove the operator's Lease: %w", err)
	}
	return nil
}

// describeLocation says enough to create the location again.
func describeLocation(name string, object map[string]any) string {
	text := "backupstoragelocation/" + name
	var l v1alpha1.BackupStorageLocation
	if runtime.DefaultUnstructuredConverter.FromUnstructured(object, &l) != nil {
		return text
	}
	url, err := location.URL(l.Spec)
	if err != nil {
		return text
	}
	return fmt.Sprintf("%s (%s, %s %s=%s, %s=%t)", text, url, option.EncryptionKey, l.Spec.EncryptionKey.Name, l.Spec.EncryptionKey.Key, option.Default, l.Spec.Default)
}

func (p *Plan) removeExtras(ctx context.Context) error {
	if p.options.DeleteKey {
		err := p.cluster.Typed.CoreV1().Secrets(p.options.Namespace).Delete(ctx, install.KeySecret, metav1.DeleteOptions{})
		if err == nil {
			p.report("secret/" + install.KeySecret)
		} else if !apierrors.IsNotFound(err) {
			return fmt.Errorf("remove the key: %w", err)
		}
	}
	if p.options.DeleteCRDs {
		return install.RemoveCRDs(ctx, p.cluster, p.report)
	}
	return nil
}

func (p *Plan) report(object string) {
	p.removed++
	p.options.Noticef("%s removed", object)
}

func (p *Plan) resource(name, namespace string) dynamic.ResourceInterface {
	return p.dynamic.Resource(v1alpha1.GroupVersion.WithResource(name)).Namespace(namespace)
}

// list returns a custom resource's objects, or none if its CRD is gone.
func (p *Plan) list(ctx context.Context, resource, namespace string, options metav1.ListOptions) ([]unstructured.Unstructured, error) {
	objects, err := p.resource(resource, namespace).List(ctx, options)
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("list the %s: %w", resource, err)
	}
	return objects.Items, nil
}
