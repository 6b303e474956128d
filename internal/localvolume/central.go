package localvolume

import (
	"context"
	"errors"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"
	"k8s.io/klog/v2"

	"cofferdam.dev/cofferdam/internal/data/nodelocal"
	"cofferdam.dev/cofferdam/internal/kube"
)

// CentralConfig describes the central controller.
type CentralConfig struct {
	REST       *rest.Config
	DriverName string
	// Snapshots says that csi-snapshotter runs on the nodes.
	Snapshots bool
	// Namespace is that of the nodes' NodeConfig.
	Namespace string
	// MetadataAddress, if set, is the IP address and port of the driver's SnapshotMetadata service.
	MetadataAddress string
	// Version is the program's, and is shown on the driver's Lease.
	Version string
}

// central does what no node can. Each of its writes is conditional, so two at once do no harm.
type central struct {
	CentralConfig

	client  kubernetes.Interface
	dynamic dynamic.Interface
	events  record.EventRecorder

	nodes   view[*corev1.Node]
	volumes view[*corev1.PersistentVolume]
	claims  view[*corev1.PersistentVolumeClaim]

	// refused has the keys of the claims whose label the API server did not take.
	refused sync.Map

	classes view[*storagev1.StorageClass]
	// groupClasses is nil where there are no group snapshots.
	groupClasses dynamic.ResourceInterface

	informers []cache.SharedIndexInformer
	tasks     []func(context.Context)
}

// RunCentral labels claims and volumes, and releases the volumes of deleted nodes, until ctx ends.
func RunCentral(ctx context.Context, config CentralConfig) (err error) {
	c := &central{CentralConfig: config}
	if c.client, c.dynamic, err = connect(config.REST); err != nil {
		return err
	}
	c.events = newRecorder(ctx, c.client, corev1.EventSource{Component: c.DriverName})
	c.nodes = newView(coreinformers.NewNodeInformer(c.client, resyncPeriod, cache.Indexers{}), everything[*corev1.Node])
	c.informers = append(c.informers, c.nodes)
	c.volumes = newView(coreinformers.NewPersistentVolumeInformer(c.client, resyncPeriod, cache.Indexers{}), func(pv *corev1.PersistentVolume) bool {
		return pv.Spec.CSI != nil && pv.Spec.CSI.Driver == c.DriverName
	})
	c.claims = newView(coreinformers.NewPersistentVolumeClaimInformer(c.client, "", resyncPeriod, cache.Indexers{}), c.mayNeedNode)
	c.classes = classesOf(c.client, c.DriverName)
	c.informers, c.tasks = append(c.informers, c.classes), append(c.tasks, c.keepLease)
	err = errors.Join(c.nodes.SetTransform(nodeNameOnly), c.volumes.AddTypedIndexers(cache.TypedIndexers[*corev1.PersistentVolume]{handleIndex: volumeHandle}),
		tend(c, "volume", c.volumes, c.tendVolume), tend(c, "claim", c.claims, c.tendClaim), c.tendSnapshots(), c.offerMetadata(ctx))
	if err != nil {
		return err
	}
	runAll(ctx, c.informers, c.tasks...)
	return nil
}

func nodeNameOnly(item any) (any, error) {
	if node, ok := item.(*corev1.Node); ok {
		return nameOnly(node), nil
	}
	return item, nil
}

// tend reconciles each object of a view when it changes, and when a node is deleted.
func tend[T object](c *central, name string, objects view[T], reconcile func(context.Context, T) error) error {
	work := newLoop(name, func(ctx context.Context, key string) error {
		if obj, ok := objects.get(key); ok {
			return reconcile(ctx, obj)
		}
		return nil
	})
	c.informers, c.tasks = append(c.informers, objects), append(c.tasks, work.run)
	return errors.Join(objects.onChange(func(obj T) { work.Add(keyOf(obj)) }), c.nodes.onDelete(func() {
		for _, obj := range objects.all() {
			work.Add(keyOf(obj))
		}
	}))
}

// gone believes the cache that a node exists, but only the API server that it does not.
func (c *central) gone(ctx context.Context, home nodelocal.Home) (bool, error) {
	if _, exists := c.nodes.get(home.Node); exists {
		return false, nil
	}
	return home.Gone(ctx, c.client)
}

func (c *central) tendVolume(ctx context.Context, pv *corev1.PersistentVolume) error {
	home, ok := nodelocal.HomeOf(pv)
	if !ok {
		c.events.Eventf(pv, corev1.EventTypeWarning, "NoNode", "no node serves this volume: its node affinity must name one value of %s", nodelocal.NodeLabel)
		return nil
	}
	if pv.Labels[nodelocal.NodeLabel] != home.Label {
		klog.FromContext(ctx).Info("Putting the node's label back", "volume", pv.Name, "node", home.Node)
		return amend(ctx, c.client.CoreV1().PersistentVolumes().Patch, pv, kube.Fields{"metadata": kube.Fields{"labels": kube.Fields{nodelocal.NodeLabel: home.Label}}})
	}
	if gone, err := c.gone(ctx, home); !gone {
		return err
	}
	if pv.Status.Phase == corev1.VolumeBound && pv.Spec.ClaimRef != nil {
		claim := pv.Spec.ClaimRef
		c.events.Eventf(claim, corev1.EventTypeWarning, ReasonNodeGone,
			"node %s, which holds this volume, is gone. Unless it is coming back, refill the claim on another node from its last backup: %s",
			home.Node, nodelocal.RestoreCommand(claim.Namespace, claim.Name))
		return nil
	}
	return c.release(ctx, pv, home)
}

// release does for a volume on a deleted node what that node would have done, but for erasing the data.
func (c *central) release(ctx context.Context, pv *corev1.PersistentVolume, home nodelocal.Home) error {
	volumes := c.client.CoreV1().PersistentVolumes()
	switch {
	case pv.DeletionTimestamp != nil:
		return dropFinalizers(ctx, volumes.Patch, pv, provisionerFinalizer)
	case reclaimable(pv):
		klog.FromContext(ctx).Info("Releasing the volume of a deleted node", "volume", pv.Name, "node", home.Node)
		unchanged := &metav1.Preconditions{UID: &pv.UID, ResourceVersion: &pv.ResourceVersion}
		return kube.IgnoreNotFound(volumes.Delete(ctx, pv.Name, metav1.DeleteOptions{Preconditions: unchanged}))
	default:
		return nil
	}
}

func dropFinalizers[T any](ctx context.Context, send patcher[T], obj metav1.Object, unwanted ...string) error {
	kept := slices.DeleteFunc(slices.Clone(obj.GetFinalizers()), func(name string) bool { return slices.Contains(unwanted, name) })
	if len(kept) == len(obj.GetFinalizers()) {
		return nil
	}
	return amend(ctx, send, obj, kube.Fields{"metadata": kube.Fields{"finalizers": kept}})
}
