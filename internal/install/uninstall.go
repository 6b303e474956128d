package install

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/localvolume"
)

// podPatience is a pod's grace period, and a little more.
const podPatience = 45 * time.Second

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

// Uninstall removes one driver. It leaves every volume, snapshot and claim, the data on the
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
	csiDriver, rest := manifests[:1], manifests[1:]
	if err := p.remove(ctx, rest, &removal); err != nil {
		return removal, err
	}
	if removal.PodsLeft, err = p.awaitPods(ctx); err != nil {
		return removal, err
	}
	if err := p.client.StorageV1().CSIStorageCapacities(p.Namespace).DeleteCollection(ctx, metav1.DeleteOptions{}, p.selector()); err != nil {
		return removal, fmt.Errorf("remove the published capacities: %w", err)
	}
	err = p.remove(ctx, csiDriver, &removal)
	return removal, err
}

func (p *Plan) remove(ctx context.Context, manifests []manifest, removal *Removal) error {
	for _, m := range slices.Backward(manifests) {
		live, err := m.live(ctx, p.dynamic)
		if err != nil {
			return err
		}
		if live == nil || !p.owns(live) {
			continue
		}
		err = m.in(p.dynamic).Delete(ctx, m.GetName(), metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(live.GetUID()))})
		if err != nil && !apierrors.IsNotFound(err) {
			return fmt.Errorf("remove %s: %w", m, err)
		}
		removal.Removed = append(removal.Removed, m.String())
	}
	return nil
}

// awaitPods keeps a following install from starting a second driver beside one that is still stopping.
func (p *Plan) awaitPods(ctx context.Context) (left bool, err error) {
	err = wait.PollUntilContextTimeout(ctx, pollInterval, podPatience, true, func(context.Context) (bool, error) {
		pods, err := p.client.CoreV1().Pods(p.Namespace).List(ctx, p.selector())
		return err == nil && len(pods.Items) == 0, err
	})
	if wait.Interrupted(err) {
		return true, ctx.Err()
	}
	return false, err
}
