package install

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"

	"cofferdam.dev/cofferdam/internal/data/csisnapshot"
	"cofferdam.dev/cofferdam/internal/data/mover/mark"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/localvolume"
)

const (
	// podTimeout is a pod's grace period, and a little more.
	podTimeout = 75 * time.Second
	// anyImage does for objects of which only the names matter.
	anyImage = "any"
)

// Removal says what Uninstall did, and what it left.
type Removal struct {
	// Removed names each object as kind/name.
	Removed []string
	// Volumes counts the PersistentVolumes that are left, with their data in Directory on their nodes.
	Volumes   int
	Directory string
	// PodsLeft is set if some of the driver's pods have not stopped yet, as on a node that is down.
	PodsLeft bool
}

// Uninstall removes one driver. It leaves every volume and claim, all snapshots but bases, the data on the
// nodes, and the namespace. It is safe to run again.
func Uninstall(ctx context.Context, cluster *kube.Cluster, namespace, driverName string) (removal Removal, err error) {
	options := Options{LocalStorage: LocalStorage{DriverName: driverName}}
	if err := checkDriverName(options.LocalStorage.driver()); err != nil {
		return removal, err
	}
	p, installed, err := survey(ctx, cluster, options)
	if err != nil {
		return removal, err
	}
	p.Image = anyImage
	p.Namespace, p.LocalStorage = cmp.Or(installed.Namespace, namespace), p.LocalStorage.over(installed.LocalStorage)
	volumes, err := p.volumes(ctx)
	if err != nil {
		return removal, err
	}
	removal.Volumes = len(volumes)
	if len(volumes) > 0 {
		p.LocalStorage.Directory = cmp.Or(volumes[0].Annotations[localvolume.DirectoryAnnotation], p.LocalStorage.Directory)
	}
	removal.Directory = p.LocalStorage.DataDirectory()
	manifests, err := p.localStorageManifests()
	if err != nil {
		return removal, err
	}
	// Only a running driver can delete them.
	if err := RemoveBases(ctx, cluster, csisnapshot.BaseFilter{Driver: p.LocalStorage.driver()}, func(object string) { removal.Removed = append(removal.Removed, object) }); err != nil {
		return removal, err
	}
	csiDriver, rest := manifests[:1], manifests[1:]
	if err := p.remove(ctx, rest, &removal); err != nil {
		return removal, err
	}
	if removal.PodsLeft, err = awaitPodsGone(ctx, p.client.CoreV1().Pods(p.Namespace), p.selector()); err != nil {
		return removal, err
	}
	if err := p.client.StorageV1().CSIStorageCapacities(p.Namespace).DeleteCollection(ctx, metav1.DeleteOptions{}, p.selector()); err != nil {
		return removal, fmt.Errorf("remove the published capacities: %w", err)
	}
	err = p.remove(ctx, csiDriver, &removal)
	return removal, err
}

// RemoveBases removes the snapshots that backups kept only to find changed blocks. It does not wait long for a driver that is down.
func RemoveBases(ctx context.Context, cluster *kube.Cluster, which csisnapshot.BaseFilter, removed func(object string)) error {
	bases, err := csisnapshot.RemoveBases(ctx, cluster, which)
	if err != nil && !errors.Is(err, csisnapshot.ErrNotGone) {
		return fmt.Errorf("remove the base snapshots: %w", err)
	}
	for _, base := range bases {
		removed(base)
	}
	return nil
}

func (p *Plan) remove(ctx context.Context, manifests []manifest, removal *Removal) error {
	return removeAll(ctx, p.dynamic, manifests, p.owns, func(object string) { removal.Removed = append(removal.Removed, object) })
}

// awaitPodsGone keeps a following install from starting a pod beside one that is still stopping.
func awaitPodsGone(ctx context.Context, pods coreclient.PodInterface, which metav1.ListOptions) (left bool, err error) {
	err = wait.PollUntilContextTimeout(ctx, pollInterval, podTimeout, true, func(context.Context) (bool, error) {
		list, err := pods.List(ctx, which)
		return err == nil && len(list.Items) == 0, err
	})
	if wait.Interrupted(err) {
		return true, ctx.Err()
	}
	return false, err
}

// RemoveOperator stops the operator and removes its rights and credentials. It leaves the key, and the custom resources.
func RemoveOperator(ctx context.Context, cluster *kube.Cluster, namespace string, removed func(object string)) (podsLeft bool, err error) {
	client, err := dynamic.NewForConfig(cluster.REST)
	if err != nil {
		return false, err
	}
	manifests, err := everyOperatorManifest(namespace)
	if err != nil {
		return false, err
	}
	// A stopping operator needs its rights, to run the hooks that it owes.
	last := len(manifests) - 1
	if err := removeAll(ctx, client, manifests[last:], belongsTo(namespace), removed); err != nil {
		return false, err
	}
	if podsLeft, err = awaitPodsGone(ctx, cluster.Typed.CoreV1().Pods(namespace), metav1.ListOptions{LabelSelector: OperatorSelector}); err != nil {
		return false, err
	}
	certificate := manifest{&unstructured.Unstructured{Object: dict{"apiVersion": "v1", "kind": "Secret", "metadata": dict{"namespace": namespace, "name": ServerName}}}}
	return podsLeft, removeAll(ctx, client, append(manifests[:last], certificate), belongsTo(namespace), removed)
}

// everyOperatorManifest names all that an installation may have, but the key and the location. The Deployment is last.
func everyOperatorManifest(namespace string) ([]manifest, error) {
	values := chartValues{Settings: Settings{Image: anyImage, SelfService: new(true), PodLabels: map[string]string{"any": "label"}}, Credentials: "any"}
	values.Operator.Env = map[string]string{"HTTPS_PROXY": "any@any"}
	return render(operatorTemplates, namespace, values, localvolume.SnapshotAPI{})
}

func isOperators(obj metav1.Object) bool { return obj.GetLabels()[nameLabel] == mark.Product }

// belongsTo is isOperators, but for what another installation has under the same name.
func belongsTo(namespace string) func(metav1.Object) bool {
	return func(obj metav1.Object) bool {
		return isOperators(obj) && cmp.Or(obj.GetLabels()[HomeLabel], namespace) == namespace
	}
}
