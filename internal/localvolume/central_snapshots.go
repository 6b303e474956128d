package localvolume

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
)

const (
	handleIndex           = "handle"
	contentFinalizer      = "snapshot.storage.kubernetes.io/volumesnapshotcontent-bound-protection"
	groupContentFinalizer = "groupsnapshot.storage.kubernetes.io/volumegroupsnapshotcontent-bound-protection"
)

func volumeHandle(item any) ([]string, error) {
	if pv, ok := item.(*corev1.PersistentVolume); ok && pv.Spec.CSI != nil {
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
	err = c.tendContents(SnapshotContents)
	if !api.Groups.Empty() {
		c.groupClasses = c.dynamic.Resource(api.Groups.WithResource("volumegroupsnapshotclasses"))
		err = errors.Join(err, c.tendContents(api.Groups.WithResource("volumegroupsnapshotcontents")))
	}
	return err
}

func (c *central) tendContents(resource schema.GroupVersionResource) error {
	client := c.dynamic.Resource(resource)
	contents := newView(client, &unstructured.Unstructured{}, "", func(obj *unstructured.Unstructured) bool {
		name, _, _ := unstructured.NestedString(obj.Object, "spec", "driver")
		return name == c.DriverName
	})
	return tend(c, resource.Resource, contents, func(ctx context.Context, obj *unstructured.Unstructured) error {
		content, err := decode[snapshotContent](obj, nil)
		if err != nil {
			return err
		}
		return c.tendContent(ctx, client, content)
	})
}

// tendContent sees to it that a node's csi-snapshotter serves a snapshot, and lets go of one whose node is gone.
func (c *central) tendContent(ctx context.Context, client dynamic.ResourceInterface, content *snapshotContent) error {
	node := content.Labels[snapshotNodeLabel]
	if node == "" {
		return c.labelContent(ctx, client, content)
	}
	if content.DeletionTimestamp == nil {
		if content.Spec.GroupClass == "" || content.Status.ReadyToUse {
			return nil
		}
		return cmp.Or(c.lendGroupClass(ctx, content, node), errNotYet)
	}
	if gone, err := c.gone(ctx, HomeOn(node)); !gone {
		return err
	}
	return dropFinalizers(ctx, client.Patch, content, contentFinalizer, groupContentFinalizer)
}

// labelContent names a snapshot's node. The snapshot controller does not for a group or its
// members, nor at all without --enable-distributed-snapshotting.
func (c *central) labelContent(ctx context.Context, client dynamic.ResourceInterface, content *snapshotContent) error {
	handles := content.Spec.Source.VolumeHandles
	if handle := content.Spec.Source.VolumeHandle; handle != "" {
		handles = []string{handle}
	}
	if len(handles) == 0 {
		return nil
	}
	// If a group spans nodes, the first volume's node refuses it, and that error reaches the user.
	volumes, err := c.volumes.GetIndexer().ByIndex(handleIndex, handles[0])
	if err != nil {
		return err
	}
	for _, item := range volumes {
		if pv, ok := item.(*corev1.PersistentVolume); ok {
			if home, ok := HomeOf(pv); ok {
				if err := c.lendGroupClass(ctx, content, home.Node); err != nil {
					return err
				}
				return amend(ctx, client.Patch, content, servedBy(home.Node))
			}
		}
	}
	return fmt.Errorf("no PersistentVolume has the handle %s", handles[0])
}

// lendGroupClass shows a group's class to its node, whose csi-snapshotter sees only the group
// classes that have its label. Groups on different nodes take the label in turns until they are ready.
func (c *central) lendGroupClass(ctx context.Context, content *snapshotContent, node string) error {
	if content.Spec.GroupClass == "" {
		return nil
	}
	class, err := c.groupClasses.Get(ctx, content.Spec.GroupClass, metav1.GetOptions{})
	if err != nil || class.GetLabels()[snapshotNodeLabel] == node {
		return err
	}
	return amend(ctx, c.groupClasses.Patch, class, servedBy(node))
}

func servedBy(node string) fields {
	return fields{"metadata": fields{"labels": fields{snapshotNodeLabel: node}}}
}
