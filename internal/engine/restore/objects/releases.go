package objects

import (
	"context"
	"fmt"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/engine/restore/attempt"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/objects/helm"
)

// releases makes Helm's records describe what was restored, so that Helm acts on that and on nothing else.
type releases struct {
	*attempt.Attempt
	resources []kube.Resource
	editor    manifestEditor
	// each reads saved records, as Restorer.Each does.
	each func(context.Context, []*Item, func(context.Context, *Item, kube.Object) error) error

	byRecord map[*Item]*release
	// owners caches, by path, the release that each object outside the mapped namespaces belongs to.
	owners sync.Map
}

// edit changes an item that is a Helm record, and leaves any other alone.
func (rs *releases) edit(ctx context.Context, it *Item, d *Desired) error {
	rel := rs.byRecord[it]
	if rel == nil {
		return nil
	}
	revision, appended := rel.saved[it], rel.appendAs > 0
	if rs.editor.changesNothing() && !appended && !revision.Status.InProgress() {
		return nil
	}
	record, err := helm.Open(it.Kind.Name, d.Obj)
	if err != nil {
		return err
	}
	if revision.Status.InProgress() {
		record.SetStatus(helm.Failed)
		record.Describe(fmt.Sprintf("It was %s when backup %s was taken", revision.Status, rs.BackupName()))
		it.Warn("the backup caught Helm at work (%s), so this revision is marked as failed: upgrade or roll back the release", revision.Status)
	}
	if appended {
		record.Renumber(rel.appendAs)
		record.Describe(fmt.Sprintf("Restored revision %d from backup %s", revision.Number, rs.BackupName()))
		it.Result.Name = d.Obj.GetName()
	}
	d.original = nil
	if !rs.editor.changesNothing() {
		if err := rs.follow(ctx, it, rel, record); err != nil {
			return err
		}
	}
	return record.Save()
}

// follow gives a record the edits that its objects get. A release that moves gives up the objects
// that stay with the original, or its uninstallation would delete them.
func (rs *releases) follow(ctx context.Context, it *Item, rel *release, record *helm.Record) error {
	editor, from, to := rs.editor, it.Key.Namespace, it.Result.Namespace
	if rel.isOriginal {
		editor.Namespaces = nil
	}
	record.SetNamespace(to)
	record.EditValues(editor.MapValue)
	var shared []string
	err := record.EditObjects(func(manifest *unstructured.Unstructured) bool {
		resource := rs.resourceOf(manifest)
		implied := resource.Namespaced && manifest.GetNamespace() == ""
		if implied {
			manifest.SetNamespace(from)
		}
		before := pathOf(resource, manifest)
		editor.edit(resource.GroupResource(), manifest)
		keep := from == to || pathOf(resource, manifest) != before || rs.mayOwn(ctx, before, to+"/"+rel.name)
		if !keep {
			shared = append(shared, manifest.GetKind()+" "+manifest.GetName())
		}
		if implied && manifest.GetNamespace() == to {
			manifest.SetNamespace("")
		}
		return keep
	})
	if len(shared) > 0 && it == rel.current {
		it.Warn("release %s no longer includes %s, which it shares with the original; to upgrade it, turn those off or rename them in its values",
			rel.name, badinput.Enumerate(shared))
	}
	return err
}

// resourceOf takes an unknown kind for a namespaced one, as most are.
func (rs *releases) resourceOf(manifest *unstructured.Unstructured) kube.Resource {
	kind := manifest.GroupVersionKind()
	if i := slices.IndexFunc(rs.resources, func(r kube.Resource) bool { return r.Group == kind.Group && r.Kind == kind.Kind }); i >= 0 {
		return rs.resources[i]
	}
	return kube.Resource{Group: kind.Group, Namespaced: true}
}

// pathOf returns "" for an object that cannot exist in the target.
func pathOf(resource kube.Resource, manifest *unstructured.Unstructured) string {
	namespace := manifest.GetNamespace()
	if !resource.Namespaced {
		namespace = "" // charts often give one all the same
	}
	if resource.Plural == "" || !kube.ValidName(manifest.GetName()) || resource.Namespaced && !kube.ValidName(namespace) {
		return ""
	}
	return resource.Path(resource.Versions[0], namespace, manifest.GetName())
}

// mayOwn reports whether an object is absent from the target, or is marked there as the release's.
func (rs *releases) mayOwn(ctx context.Context, path, release string) bool {
	const nobody = ""
	owner, known := rs.owners.Load(path)
	if path == "" {
		return true
	}
	if !known {
		live, err := rs.Cluster.Get(ctx, path)
		if owner = live.Annotation(helm.NamespaceAnnotation) + "/" + live.Annotation(helm.NameAnnotation); apierrors.IsNotFound(err) {
			owner = nobody
		}
		rs.owners.Store(path, owner)
	}
	return owner == nobody || owner == release
}
