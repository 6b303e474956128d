// Package csisnapshot chooses classes for CSI snapshots, takes them, makes claims from them and
// removes them again.
package csisnapshot

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"strings"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"cofferdam.dev/cofferdam/internal/kube"
)

const (
	singleGroup = snapshotv1.GroupName
	groupGroup  = "groupsnapshot.storage.k8s.io"
	// nodeLabel names the node whose sidecar serves a content.
	nodeLabel = "snapshot.storage.kubernetes.io/managed-by"
)

// VolumeSnapshots is the resource of that name.
var VolumeSnapshots = schema.GroupResource{Group: singleGroup, Resource: "volumesnapshots"}

var (
	claims  = resourceOf("", "v1", "PersistentVolumeClaim", "persistentvolumeclaims")
	volumes = resourceOf("", "v1", "PersistentVolume", "persistentvolumes")
	leases  = resourceOf("coordination.k8s.io", "v1", "Lease", "leases")
	nodes   = resourceOf("", "v1", "Node", "nodes")

	storageClasses = resourceOf(kube.StorageClasses.Group, "v1", "StorageClass", kube.StorageClasses.Resource)
)

// resource is a kube.Resource at one version.
type resource struct{ kube.Resource }

func resourceOf(group, version, kind, plural string) resource {
	return resource{kube.Resource{Group: group, Kind: kind, Plural: plural, Versions: []string{version}}}
}

func (r resource) collection(namespace string) string { return r.Path(r.Versions[0], namespace, "") }

func (r resource) named(namespace, name string) ref { return ref{r, namespace, name} }

// ref names an object.
type ref struct {
	resource
	namespace, name string
}

func (r ref) path() string { return r.Path(r.Versions[0], r.namespace, r.name) }

func (r ref) String() string { return r.Kind + " " + strings.TrimPrefix(r.namespace+"/"+r.name, "/") }

// family is the API of single snapshots or that of group snapshots, which mirror each other.
type family struct {
	snapshots, contents, classes resource
	// domain starts the family's annotations and finalizers.
	domain        string
	contentPrefix string
	// handle is the path, in a content, of the storage system's ID.
	handle string
}

func newFamily(group, version, kind string) family {
	noun := strings.ToLower(kind)
	return family{
		snapshots: resourceOf(group, version, kind, noun+"s"),
		contents:  resourceOf(group, version, kind+"Content", noun+"contents"),
		classes:   resourceOf(group, version, kind+"Class", noun+"classes"),
		domain:    strings.Replace(group, "k8s.io", "kubernetes.io/", 1),
	}
}

var singles = func() family {
	f := newFamily(singleGroup, "v1", "VolumeSnapshot")
	f.contentPrefix, f.handle = "snapcontent-", "status.snapshotHandle"
	return f
}()

// groupsIn returns the group API at the version that a cluster prefers.
func groupsIn(catalog *kube.Catalog) (f family, served bool) {
	found, served := catalog.Find(schema.GroupResource{Group: groupGroup, Resource: "volumegroupsnapshots"})
	// The alpha version does not say which snapshot is of which volume.
	if !served || strings.Contains(found.Versions[0], "alpha") {
		return family{}, false
	}
	f = newFamily(groupGroup, found.Versions[0], "VolumeGroupSnapshot")
	f.contentPrefix, f.handle = "groupsnapcontent-", "status.volumeGroupSnapshotHandle"
	return f, true
}

// familiesIn returns those that a cluster serves.
func familiesIn(catalog *kube.Catalog) []family {
	if _, served := catalog.Find(VolumeSnapshots); !served {
		return nil
	}
	if groups, served := groupsIn(catalog); served {
		return []family{singles, groups}
	}
	return []family{singles}
}

func (f family) isGroup() bool { return f.snapshots.Group == groupGroup }

// contentOf names a dynamic snapshot's content, which need not exist yet.
func (f family) contentOf(snapshot kube.Object) ref {
	if bound := snapshot.Get("status.bound" + f.contents.Kind + "Name").Str; bound != "" {
		return f.contents.named("", bound)
	}
	return f.contents.named("", f.contentPrefix+string(snapshot.UID()))
}

// finalizer keeps a content until the driver's sidecar has dealt with the storage.
func (f family) finalizer() string {
	return f.domain + strings.ToLower(f.contents.Kind) + "-bound-protection"
}

// beingDeleted is the annotation without which a sidecar ignores a content's deletion.
func (f family) beingDeleted() string {
	return f.domain + strings.ToLower(f.snapshots.Kind) + "-being-deleted"
}

// client makes the requests of this package.
type client struct{ *kube.Cluster }

var writeOptions = kube.WriteOptions{Manager: "cofferdam"}

// find returns the zero Object if there is none.
func (c client) find(ctx context.Context, r ref) (kube.Object, error) {
	obj, err := c.Get(ctx, r.path())
	if err != nil && !apierrors.IsNotFound(err) {
		return obj, fmt.Errorf("read %s: %w", r, err)
	}
	return obj, nil
}

// create makes an object, or returns the one that has its name. Our names are never another's.
func (c client) create(ctx context.Context, r ref, object runtime.Object) (kube.Object, error) {
	if ctx.Err() != nil {
		return kube.Object{}, ctx.Err()
	}
	// A creation that is cut short could land after the removal has looked.
	ctx, cancel := outliving(ctx)
	defer cancel()
	object.GetObjectKind().SetGroupVersionKind(schema.GroupVersionKind{Group: r.Group, Version: r.Versions[0], Kind: r.Kind})
	body, err := json.Marshal(object)
	if err != nil {
		return kube.Object{}, err
	}
	created, err := c.Create(ctx, r.collection(r.namespace), body, writeOptions)
	if apierrors.IsAlreadyExists(err) {
		created, err = c.Get(ctx, r.path())
	}
	if err != nil {
		return created, fmt.Errorf("make %s: %w", r, err)
	}
	return created, nil
}

// contentPatch is a change to a content of either family. A nil label is removed.
type contentPatch struct {
	Metadata struct {
		Labels          map[string]*string      `json:"labels,omitempty"`
		Annotations     map[string]string       `json:"annotations,omitempty"`
		Finalizers      []string                `json:"finalizers,omitempty"`
		OwnerReferences []metav1.OwnerReference `json:"ownerReferences,omitempty"`
	} `json:"metadata"`
	Spec struct {
		DeletionPolicy snapshotv1.DeletionPolicy `json:"deletionPolicy,omitempty"`
	} `json:"spec"`
}

// marking returns a patch that gives a content the labels and annotations of meta.
func marking(meta metav1.ObjectMeta, policy snapshotv1.DeletionPolicy) contentPatch {
	var p contentPatch
	p.Metadata.Labels, p.Metadata.Annotations, p.Spec.DeletionPolicy = map[string]*string{}, map[string]string{}, policy
	for key, value := range meta.Labels {
		p.Metadata.Labels[key] = &value
	}
	maps.Copy(p.Metadata.Annotations, meta.Annotations)
	return p
}

// amend returns the zero Object if there is no such content.
func (c client) amend(ctx context.Context, content ref, patch contentPatch) (kube.Object, error) {
	body, err := json.Marshal(patch)
	if err != nil {
		return kube.Object{}, err
	}
	return c.merge(ctx, content, "", body)
}

func (c client) merge(ctx context.Context, r ref, subresource string, patch []byte) (kube.Object, error) {
	obj, err := c.Patch(ctx, r.path()+subresource, types.MergePatchType, patch, writeOptions)
	if err != nil && !apierrors.IsNotFound(err) {
		return obj, fmt.Errorf("change %s: %w", r, err)
	}
	return obj, nil
}

func (c client) delete(ctx context.Context, refs ...ref) error {
	for _, r := range refs {
		if err := c.Delete(ctx, r.path()); err != nil {
			return fmt.Errorf("delete %s: %w", r, err)
		}
	}
	return nil
}
