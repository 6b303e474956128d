package csisnapshot

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"

	groupv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumegroupsnapshot/v1"
	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/mover/mark"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// Origin is a VolumeSnapshot that stands for a snapshot without owning it. Claims of its namespace can be made from it.
type Origin struct {
	DataSource *corev1.TypedLocalObjectReference
	// Node, if set, is the one whose sidecar serves the snapshot.
	Node string
	// Size is the least that a claim must ask for. It is zero if the driver does not say.
	Size int64

	client
	snapshot, content ref
	// metadataClass is for the VolumeSnapshot. A SnapshotMetadata service takes its Secret from that, and fails without a class.
	metadataClass string
	// groups is set if a content was made to stand in for that of the snapshot's group.
	groups family
}

// Source makes an Origin for a kept snapshot, and returns once it is ready. class is the one that took
// it, and need not exist any more. A run of the same name gets the same Origin again.
func Source(ctx context.Context, cluster *kube.Cluster, kept v1alpha1.KeptSnapshot, class, namespace string, run repository.Run) (*Origin, error) {
	catalog, err := cluster.Discover(ctx)
	if err != nil {
		return nil, err
	}
	if len(familiesIn(catalog)) == 0 {
		return nil, fmt.Errorf("the data is in a snapshot of driver %s, and this cluster has no VolumeSnapshot CRDs", kept.Driver)
	}
	name := fmt.Sprintf("%s%.8x", namePrefix, sha256.Sum256(fmt.Appendf(nil, "%q", []string{run.Kind, run.Name, namespace, kept.Driver, kept.Handle})))
	owner := Owner{
		Labels:      map[string]string{mark.Temporary: "true", mark.ManagedBy: mark.Product},
		Annotations: map[string]string{mark.Run: run.Kind + "/" + run.Name, mark.RunUID: run.UID},
	}
	o := newOrigin(client{cluster}, namespace, name, kept)
	if err = o.standInForGroup(ctx, catalog, kept, owner); err == nil {
		class, err = o.usableClass(ctx, class, kept)
	}
	if err == nil {
		err = o.open(ctx, kept, class, owner)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("find snapshot %s of driver %s: %w", kept.Handle, kept.Driver, err), o.Remove(ctx))
	}
	return o, nil
}

// RemoveSources removes every Origin that Source made for runs of this name.
func RemoveSources(ctx context.Context, cluster *kube.Cluster, run repository.Run) error {
	catalog, err := cluster.Discover(ctx)
	if err != nil {
		return err
	}
	c := client{cluster}
	all, err := c.leftovers(ctx, catalog, "", fmt.Sprintf("%s=%s,!%s", mark.Component, componentAlias, homeLabel))
	others := func(l leftover) bool { return l.object.Annotation(mark.Run) != run.Kind+"/"+run.Name }
	return errors.Join(err, c.removeAll(ctx, slices.DeleteFunc(all, others)))
}

// NodeOf returns the node whose sidecar serves a kept snapshot, or "".
func NodeOf(kept v1alpha1.KeptSnapshot) string { return kept.Labels[nodeLabel] }

func newOrigin(c client, namespace, name string, kept v1alpha1.KeptSnapshot) *Origin {
	return &Origin{
		DataSource: &corev1.TypedLocalObjectReference{APIGroup: new(singleGroup), Kind: singles.snapshots.Kind, Name: name},
		Node:       NodeOf(kept), Size: kept.RestoreSize,
		client: c, snapshot: singles.snapshots.named(namespace, name), content: singles.contents.named("", name),
	}
}

// usableClass returns "" in place of a class that the sidecar would stumble over.
func (o *Origin) usableClass(ctx context.Context, name string, kept v1alpha1.KeptSnapshot) (string, error) {
	if !kube.ValidName(name) || kept.GroupHandle != "" {
		return "", nil
	}
	class, err := o.find(ctx, singles.classes.named("", name))
	if class.Get("driver").Str != kept.Driver {
		return "", err
	}
	return name, nil
}

// standInForGroup makes a content for a member's group. Without one the snapshot controller never marks the member ready.
func (o *Origin) standInForGroup(ctx context.Context, catalog *kube.Catalog, kept v1alpha1.KeptSnapshot, owner Owner) error {
	groups, served := groupsIn(catalog)
	if !served || kept.GroupHandle == "" {
		return nil
	}
	if kube.ValidName(kept.GroupContent) {
		if original, err := o.find(ctx, groups.contents.named("", kept.GroupContent)); err != nil || original.Get(groups.handle).Exists() {
			return err
		}
	}
	o.groups = groups
	standIn := groups.contents.named("", o.content.name)
	kept.Labels = nil // no sidecar need serve it
	if _, err := o.create(ctx, standIn, staticContent(groups, owner.meta(standIn, componentAlias), kept, []string{kept.Handle}, o.snapshot)); err != nil {
		return err
	}
	status := groupv1.VolumeGroupSnapshotContentStatus{VolumeGroupSnapshotHandle: &kept.GroupHandle, ReadyToUse: new(true)}
	_, err := o.merge(ctx, standIn, "/status", kube.MergePatch(status, "status"))
	return err
}

// open waits for each object before it makes the next, since controllers are slow to try again.
func (o *Origin) open(ctx context.Context, kept v1alpha1.KeptSnapshot, class string, owner Owner) error {
	content := staticSingle(owner.meta(o.content, componentAlias), kept, o.snapshot)
	snapshot := &snapshotv1.VolumeSnapshot{ObjectMeta: owner.meta(o.snapshot, componentAlias), Spec: snapshotv1.VolumeSnapshotSpec{
		Source: snapshotv1.VolumeSnapshotSource{VolumeSnapshotContentName: &o.content.name},
	}}
	if class != "" {
		content.Spec.VolumeSnapshotClassName = &class // it may name the Secret for listing snapshots
	}
	if o.metadataClass != "" {
		snapshot.Spec.VolumeSnapshotClassName = &o.metadataClass
	}
	ready, err := o.createReady(ctx, o.content, content)
	if err != nil {
		return err
	}
	o.Size = max(o.Size, ready.Get("status.restoreSize").Int())
	_, err = o.createReady(ctx, o.snapshot, snapshot)
	return err
}

func (c client) createReady(ctx context.Context, r ref, object runtime.Object) (kube.Object, error) {
	if _, err := c.create(ctx, r, object); err != nil {
		return kube.Object{}, err
	}
	return c.await(ctx, r, goal{state: "ready", reached: isReady, timeout: DefaultCutTimeout})
}

// Remove deletes the Origin and leaves the snapshot. The claims that are made from it must be bound or
// gone. It works after ctx was cancelled.
func (o *Origin) Remove(ctx context.Context) error {
	ctx, cancel := outliving(ctx)
	defer cancel()
	if err := errors.Join(o.delete(ctx, o.snapshot), o.forget(ctx, singles, o.content)); err != nil {
		return err
	}
	if o.groups.isGroup() {
		if err := o.delete(ctx, o.groups.contents.named("", o.content.name)); err != nil {
			return err
		}
	}
	return o.awaitGone(ctx, o.snapshot, o.content)
}

// staticContent describes a Retain content for a snapshot that exists. members is for a group.
func staticContent(f family, meta metav1.ObjectMeta, kept v1alpha1.KeptSnapshot, members []string, snapshot ref) runtime.Object {
	if !f.isGroup() {
		return staticSingle(meta, kept, snapshot)
	}
	return &groupv1.VolumeGroupSnapshotContent{ObjectMeta: forSidecar(meta, f, kept), Spec: groupv1.VolumeGroupSnapshotContentSpec{
		Driver: kept.Driver, DeletionPolicy: snapshotv1.VolumeSnapshotContentRetain,
		VolumeGroupSnapshotRef: corev1.ObjectReference{Namespace: snapshot.namespace, Name: snapshot.name},
		Source: groupv1.VolumeGroupSnapshotContentSource{GroupSnapshotHandles: &groupv1.GroupSnapshotHandles{
			VolumeGroupSnapshotHandle: kept.GroupHandle, VolumeSnapshotHandles: members,
		}},
	}}
}

func staticSingle(meta metav1.ObjectMeta, kept v1alpha1.KeptSnapshot, snapshot ref) *snapshotv1.VolumeSnapshotContent {
	return &snapshotv1.VolumeSnapshotContent{ObjectMeta: forSidecar(meta, singles, kept), Spec: snapshotv1.VolumeSnapshotContentSpec{
		Driver: kept.Driver, DeletionPolicy: snapshotv1.VolumeSnapshotContentRetain,
		VolumeSnapshotRef: corev1.ObjectReference{Namespace: snapshot.namespace, Name: snapshot.name},
		Source:            snapshotv1.VolumeSnapshotContentSource{SnapshotHandle: &kept.Handle},
	}}
}

// forSidecar adds to meta what a sidecar needs in order to serve a content.
func forSidecar(meta metav1.ObjectMeta, f family, kept v1alpha1.KeptSnapshot) metav1.ObjectMeta {
	maps.Copy(meta.Labels, kept.Labels)
	for key, value := range secretAnnotations(kept.Annotations, singles, f) {
		metav1.SetMetaDataAnnotation(&meta, key, value)
	}
	return meta
}
