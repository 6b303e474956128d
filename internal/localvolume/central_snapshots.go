package localvolume

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	groupsnapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumegroupsnapshot/v1"
	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"

	"cofferdam.dev/cofferdam/internal/data/nodelocal"
	"cofferdam.dev/cofferdam/internal/kube"
)

const (
	handleIndex           = "handle"
	contentFinalizer      = "snapshot.storage.kubernetes.io/volumesnapshotcontent-bound-protection"
	groupContentFinalizer = "groupsnapshot.storage.kubernetes.io/volumegroupsnapshotcontent-bound-protection"
)

// anyContent is what the central controller needs of a VolumeSnapshotContent or a VolumeGroupSnapshotContent.
type anyContent struct {
	*metav1.ObjectMeta
	volumeHandles []string
	// groupClass and groupReady are set only for a group.
	groupClass string
	groupReady bool
}

func singleContent(obj *unstructured.Unstructured) (anyContent, error) {
	typed, err := decode[snapshotv1.VolumeSnapshotContent](obj, nil)
	content := anyContent{ObjectMeta: &typed.ObjectMeta}
	if handle := typed.Spec.Source.VolumeHandle; handle != nil {
		content.volumeHandles = []string{*handle}
	}
	return content, err
}

func groupContent(obj *unstructured.Unstructured) (anyContent, error) {
	typed, err := decode[groupsnapshotv1.VolumeGroupSnapshotContent](obj, nil)
	return anyContent{
		ObjectMeta: &typed.ObjectMeta, volumeHandles: typed.Spec.Source.VolumeHandles,
		groupClass: ptr.Deref(typed.Spec.VolumeGroupSnapshotClassName, ""), groupReady: typed.Status != nil && ptr.Deref(typed.Status.ReadyToUse, false),
	}, err
}

func volumeHandle(pv *corev1.PersistentVolume) ([]string, error) {
	if pv.Spec.CSI != nil {
		return []string{pv.Spec.CSI.VolumeHandle}, nil
	}
	return nil, nil
}

func (c *central) tendSnapshots() error {
	if !c.Snapshots {
		return nil
	}
	api, err := FindSnapshotAPI(c.client.Discovery())
	if err != nil || !api.Snapshots {
		return err
	}
	err = c.tendContents(SnapshotContents, singleContent)
	if !api.Groups.Empty() {
		c.groupClasses = c.dynamic.Resource(api.Groups.WithResource("volumegroupsnapshotclasses"))
		err = errors.Join(err, c.tendContents(api.Groups.WithResource("volumegroupsnapshotcontents"), groupContent))
	}
	return err
}

func (c *central) tendContents(resource schema.GroupVersionResource, read func(*unstructured.Unstructured) (anyContent, error)) error {
	client := c.dynamic.Resource(resource)
	informer := dynamicinformer.NewFilteredDynamicInformer(c.dynamic, resource, "", resyncPeriod, cache.Indexers{}, nil).Informer()
	contents := newView(informer, func(obj *unstructured.Unstructured) bool {
		name, _, _ := unstructured.NestedString(obj.Object, "spec", "driver")
		return name == c.DriverName
	})
	return tend(c, resource.Resource, contents, func(ctx context.Context, obj *unstructured.Unstructured) error {
		content, err := read(obj)
		if err != nil {
			return err
		}
		return c.tendContent(ctx, client, content)
	})
}

// tendContent sees to it that a node's csi-snapshotter serves a snapshot, and lets go of one whose node is gone.
func (c *central) tendContent(ctx context.Context, client dynamic.ResourceInterface, content anyContent) error {
	node := content.Labels[snapshotNodeLabel]
	if node == "" {
		return c.labelContent(ctx, client, content)
	}
	if content.DeletionTimestamp == nil {
		if content.groupClass == "" || content.groupReady {
			return nil
		}
		return cmp.Or(c.lendGroupClass(ctx, content, node), errNotYet)
	}
	if gone, err := c.gone(ctx, nodelocal.HomeOn(node)); !gone {
		return err
	}
	return dropFinalizers(ctx, client.Patch, content, contentFinalizer, groupContentFinalizer)
}

// labelContent names a snapshot's node. The snapshot controller does not for a group or its
// members, nor at all without --enable-distributed-snapshotting.
func (c *central) labelContent(ctx context.Context, client dynamic.ResourceInterface, content anyContent) error {
	handles := content.volumeHandles
	if len(handles) == 0 {
		return nil
	}
	// If a group spans nodes, the first volume's node refuses it, and that error reaches the user.
	volumes, err := c.volumes.GetTypedIndexer().ByTypedIndex(handleIndex, handles[0])
	if err != nil {
		return err
	}
	for _, pv := range volumes {
		if home, ok := nodelocal.HomeOf(pv); ok {
			if err := c.lendGroupClass(ctx, content, home.Node); err != nil {
				return err
			}
			return amend(ctx, client.Patch, content, servedBy(home.Node))
		}
	}
	return fmt.Errorf("no PersistentVolume has the handle %s", handles[0])
}

// lendGroupClass shows a group's class to its node, whose csi-snapshotter sees only the group
// classes that have its label. Groups on different nodes take the label in turns until they are ready.
func (c *central) lendGroupClass(ctx context.Context, content anyContent, node string) error {
	if content.groupClass == "" {
		return nil
	}
	class, err := c.groupClasses.Get(ctx, content.groupClass, metav1.GetOptions{})
	if err != nil || class.GetLabels()[snapshotNodeLabel] == node {
		return err
	}
	return amend(ctx, c.groupClasses.Patch, class, servedBy(node))
}

func servedBy(node string) kube.Fields {
	return kube.Fields{"metadata": kube.Fields{"labels": kube.Fields{snapshotNodeLabel: node}}}
}
