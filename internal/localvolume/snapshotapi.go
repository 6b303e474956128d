package localvolume

import (
	"fmt"
	"slices"

	groupsnapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumegroupsnapshot/v1"
	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"

	"cofferdam.dev/cofferdam/internal/data/snapshotmetadata"
)

const (
	snapshotGroup             = snapshotv1.GroupName
	groupSnapshotGroup        = groupsnapshotv1.GroupName
	allowModeChangeAnnotation = "snapshot.storage.kubernetes.io/allow-volume-mode-change"
)

// The resources of volume snapshots.
var (
	Snapshots        = schema.GroupVersionResource{Group: snapshotGroup, Version: "v1", Resource: "volumesnapshots"}
	SnapshotContents = Snapshots.GroupVersion().WithResource("volumesnapshotcontents")
)

// SnapshotAPI says which of the snapshot CRDs a cluster has.
type SnapshotAPI struct {
	Snapshots bool
	// Groups is empty unless group snapshots are served at v1.
	Groups schema.GroupVersion
	// Metadata is empty unless SnapshotMetadataServices are served.
	Metadata schema.GroupVersion
}

// FindSnapshotAPI asks the cluster.
func FindSnapshotAPI(client discovery.DiscoveryInterface) (SnapshotAPI, error) {
	groups, err := client.ServerGroups()
	if err != nil {
		return SnapshotAPI{}, fmt.Errorf("look for the snapshot CRDs: %w", err)
	}
	var api SnapshotAPI
	for _, group := range groups.Groups {
		if group.Name == snapshotmetadata.Services.Group {
			api.Metadata = schema.GroupVersion{Group: group.Name, Version: group.PreferredVersion.Version}
		}
		// csi-snapshotter would wait for ever for a version that it knows, and serve nothing.
		if !slices.ContainsFunc(group.Versions, func(v metav1.GroupVersionForDiscovery) bool { return v.Version == Snapshots.Version }) {
			continue
		}
		switch group.Name {
		case snapshotGroup:
			api.Snapshots = true
		case groupSnapshotGroup:
			api.Groups = schema.GroupVersion{Group: group.Name, Version: Snapshots.Version}
		}
	}
	if !api.Snapshots {
		return SnapshotAPI{}, nil
	}
	return api, nil
}

func decode[T any](obj *unstructured.Unstructured, err error) (*T, error) {
	if err != nil {
		return nil, err
	}
	typed := new(T)
	return typed, runtime.DefaultUnstructuredConverter.FromUnstructured(obj.Object, typed)
}
