package localvolume

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/klog/v2"

	"cofferdam.dev/cofferdam/internal/data/nodelocal"
	"cofferdam.dev/cofferdam/internal/kube"
)

const (
	// capacityPeriod catches what no claim announces: snapshots, and other users of the disk.
	capacityPeriod = time.Minute
	// capacityDelay lets a burst of volumes share one update.
	capacityDelay = 500 * time.Millisecond
)

// room returns the size of the largest volume that the node can still make.
func (n *node) room(ctx context.Context) (int64, error) {
	if err := n.checkDisk(ctx); err != nil {
		klog.FromContext(ctx).Error(err, "Offering no room")
		return 0, nil
	}
	answer, err := n.Storage.GetCapacity(ctx, &csi.GetCapacityRequest{})
	if err != nil {
		return 0, fmt.Errorf("measure the free space: %w", err)
	}
	return answer.GetAvailableCapacity(), nil
}

func (n *node) capacityChanged() { n.capacity.AddAfter(n.Node, capacityDelay) }

// publishCapacity keeps one CSIStorageCapacity for each class whose claims the scheduler places.
func (n *node) publishCapacity(ctx context.Context, key string) error {
	n.capacity.AddAfter(key, capacityPeriod)
	left, err := n.room(ctx)
	if err != nil {
		return err
	}
	capacities := n.client.StorageV1().CSIStorageCapacities(n.Namespace)
	published, err := capacities.List(ctx, metav1.ListOptions{LabelSelector: n.capacityLabels().String()})
	if err != nil {
		return err
	}
	wanted := map[string]*storagev1.CSIStorageCapacity{}
	for _, class := range n.classes.all() {
		if waitsForPod(class) {
			capacity := n.newCapacity(class.Name, left)
			wanted[capacity.Name] = capacity
		}
	}
	var errs []error
	for _, old := range published.Items {
		now := wanted[old.Name]
		delete(wanted, old.Name)
		switch {
		case now == nil:
			errs = append(errs, kube.IgnoreNotFound(capacities.Delete(ctx, old.Name, metav1.DeleteOptions{})))
		case !equality.Semantic.DeepEqual(old.Capacity, now.Capacity), old.Annotations[endpointAnnotation] != now.Annotations[endpointAnnotation]:
			errs = append(errs, amend(ctx, capacities.Patch, &old, kube.Fields{"capacity": now.Capacity, "metadata": kube.Fields{"annotations": now.Annotations}}))
		}
	}
	for _, capacity := range wanted {
		errs = append(errs, n.createCapacity(ctx, capacity))
	}
	return errors.Join(errs...)
}

func (n *node) capacityLabels() labels.Set {
	return labels.Set{nodelocal.DriverLabel: n.DriverName, nodelocal.NodeLabel: n.home.Label}
}

func (n *node) newCapacity(class string, left int64) *storagev1.CSIStorageCapacity {
	sum := sha256.Sum256([]byte(n.DriverName + "/" + n.Node + "/" + class))
	var annotations map[string]string
	if n.endpoint != nil {
		text, _ := json.Marshal(n.endpoint.Service) // Strings and bytes always can be.
		annotations = map[string]string{endpointAnnotation: string(text)}
	}
	return &storagev1.CSIStorageCapacity{
		ObjectMeta:       metav1.ObjectMeta{Name: fmt.Sprintf("cofferdam-local-%x", sum[:10]), Labels: n.capacityLabels(), Annotations: annotations},
		StorageClassName: class,
		NodeTopology:     &metav1.LabelSelector{MatchLabels: map[string]string{nodelocal.NodeLabel: n.home.Label}},
		Capacity:         resource.NewQuantity(left, resource.BinarySI),
	}
}

// createCapacity makes the Node its owner, so that it outlives a restart of the driver but not the node.
func (n *node) createCapacity(ctx context.Context, capacity *storagev1.CSIStorageCapacity) error {
	self, err := n.client.CoreV1().Nodes().Get(ctx, n.Node, metav1.GetOptions{})
	if err != nil {
		return err
	}
	capacity.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: self.Name, UID: self.UID}}
	_, err = n.client.StorageV1().CSIStorageCapacities(n.Namespace).Create(ctx, capacity, metav1.CreateOptions{FieldManager: fieldManager})
	return err
}
