package localvolume

import (
	"context"
	"errors"

	"github.com/container-storage-interface/spec/lib/go/csi"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	coreinformers "k8s.io/client-go/informers/core/v1"
	storageinformers "k8s.io/client-go/informers/storage/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"
	"sigs.k8s.io/sig-storage-lib-external-provisioner/v13/controller"

	"cofferdam.dev/cofferdam/internal/data/nodelocal"
	"cofferdam.dev/cofferdam/internal/kube"
)

// NodeConfig describes one node's provisioner.
type NodeConfig struct {
	REST *rest.Config
	// Storage is the node's driver.
	Storage    csi.ControllerServer
	DriverName string
	Node       string
	// Namespace holds the CSIStorageCapacity objects, and the central controller's Lease.
	Namespace string
	// Directory is recorded on each volume.
	Directory string
	// MetadataAddress, if set, is the IP address and port at which Metadata is served to the central controller.
	MetadataAddress string
	Metadata        csi.SnapshotMetadataServer
	// Register, if set, has the kubelet register the driver anew.
	Register func()
}

// node provisions, grows and deletes the volumes of one node.
type node struct {
	NodeConfig

	home    nodelocal.Home
	client  kubernetes.Interface
	dynamic dynamic.Interface
	events  record.EventRecorder
	// endpoint is nil without a MetadataAddress.
	endpoint *endpoint

	volumes view[*corev1.PersistentVolume]
	claims  view[*corev1.PersistentVolumeClaim]
	classes view[*storagev1.StorageClass]
	self    view[*corev1.Node]

	bids, expansions, capacity, presence, registration *loop
}

// RunNode serves one node's claims until ctx ends. It starts by writing to client-go's scheme,
// so no other Kubernetes client of the process may be at work yet.
func RunNode(ctx context.Context, config NodeConfig) (err error) {
	n := &node{NodeConfig: config, home: nodelocal.HomeOn(config.Node)}
	if n.client, n.dynamic, err = connect(config.REST); err != nil {
		return err
	}
	if n.MetadataAddress != "" {
		if n.endpoint, err = listen(ctx, n.MetadataAddress); err != nil {
			return err
		}
	}
	n.events = newRecorder(ctx, n.client, corev1.EventSource{Component: n.DriverName, Host: n.Node})
	labelled := func(options *metav1.ListOptions) { options.LabelSelector = nodelocal.NodeLabel + "=" + n.home.Label }
	named := func(options *metav1.ListOptions) { options.FieldSelector = metav1.ObjectNameField + "=" + n.Node }
	n.volumes = newView(coreinformers.NewFilteredPersistentVolumeInformer(n.client, resyncPeriod, cache.Indexers{}, labelled), n.holds)
	claims := &claimWatch{node: n}
	n.claims = newView(claims.informer(), func(claim *corev1.PersistentVolumeClaim) bool {
		return n.chosenFor(claim) || n.mayBidFor(claim) || outgrown(claim) || claim.Spec.DataSourceRef != nil
	})
	n.classes = classesOf(n.client, n.DriverName)
	n.bids, n.expansions, n.capacity = newLoop("bid", n.bid), newLoop("expand", n.expand), newLoop("publish capacity", n.publishCapacity)
	n.self = newView(coreinformers.NewFilteredNodeInformer(n.client, resyncPeriod, cache.Indexers{}, named), everything[*corev1.Node])
	n.presence, n.registration = newLoop("find volume", n.checkPresence), newLoop("register", n.checkRegistration)
	n.capacityChanged()
	classChanged := func(*storagev1.StorageClass) { n.capacityChanged() }
	err = errors.Join(n.claims.onChange(n.claimChanged), n.volumes.onChange(n.volumeChanged),
		n.classes.onChange(classChanged), n.classes.onDelete(n.capacityChanged), n.followNode())
	if err != nil {
		return err
	}
	provisioner := controller.NewProvisionController(ctx, n.client, n.DriverName, n,
		controller.LeaderElection(false), controller.AddFinalizer(true),
		controller.ClaimsInformer(n.claims),
		controller.VolumesInformer(n.volumes), controller.ClassesInformer(n.classes), controller.ResyncPeriod(resyncPeriod),
		// Nothing is ever given up on, and a volume is not deleted because its object could not be saved.
		controller.FailedProvisionThreshold(0), controller.FailedDeleteThreshold(0),
		controller.RateLimiter(newBackoff()), controller.CreateProvisionedPVLimiter(newBackoff()))
	runAll(ctx, []cache.SharedIndexInformer{n.volumes, n.claims, n.classes, n.self},
		provisioner.Run, n.bids.run, n.expansions.run, n.capacity.run, n.presence.run, n.registration.run, n.serveMetadata, claims.followLease)
	return nil
}

func classesOf(client kubernetes.Interface, driver string) view[*storagev1.StorageClass] {
	return newView(storageinformers.NewStorageClassInformer(client, resyncPeriod, cache.Indexers{}), func(class *storagev1.StorageClass) bool {
		return class.Provisioner == driver
	})
}

func connect(config *rest.Config) (kubernetes.Interface, dynamic.Interface, error) {
	config = rest.CopyConfig(config)
	config.UserAgent, config.QPS, config.Burst = fieldManager, 100, 200
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, nil, err
	}
	untyped, err := dynamic.NewForConfig(config)
	return client, untyped, err
}

// holds does not trust the label: a wrong one must not let this node report another's volume as deleted.
func (n *node) holds(pv *corev1.PersistentVolume) bool {
	home, ok := nodelocal.HomeOf(pv)
	return ok && home.Label == n.home.Label && pv.Spec.CSI.Driver == n.DriverName
}

func (n *node) chosenFor(claim *corev1.PersistentVolumeClaim) bool {
	return awaits(claim, n.DriverName) && claim.Annotations[kube.SelectedNodeAnnotation] == n.Node
}

func (n *node) mayBidFor(claim *corev1.PersistentVolumeClaim) bool {
	return awaits(claim, n.DriverName) && claim.Annotations[kube.SelectedNodeAnnotation] == ""
}

func (n *node) claimChanged(claim *corev1.PersistentVolumeClaim) {
	if n.mayBidFor(claim) {
		n.bids.AddAfter(keyOf(claim), bidDelay())
	} else if _, here := n.volumes.get(claim.Spec.VolumeName); here {
		n.expansions.Add(keyOf(claim))
	}
}

func (n *node) volumeChanged(pv *corev1.PersistentVolume) {
	n.presence.Add(pv.Name)
	if ref := pv.Spec.ClaimRef; ref != nil {
		n.expansions.Add(cache.NewObjectName(ref.Namespace, ref.Name).String())
	}
}
