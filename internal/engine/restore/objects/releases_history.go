package objects

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/engine/restore/attempt"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/objects/helm"
)

// release is the history of one Helm release, in the backup and in the target.
type release struct {
	name  string
	saved map[*Item]helm.Revision
	// current is the saved revision that the saved objects came from.
	current *Item

	// isOriginal says that the target has the release in a namespace that is not mapped, with objects in one that is.
	isOriginal bool
	// appendAs is the number that current gets at the end of the target's own history, or 0.
	appendAs int
	// outdated are the target's deployed records, which current then replaces.
	outdated []kube.Object
}

// plan decides how the saved history of each Helm release meets the one in the target.
func (rs *releases) plan(ctx context.Context, records map[*Item]helm.Revision, absentNamespaces map[string]bool) error {
	byName := map[string]*release{}
	for it, revision := range records {
		key := it.Collection() + "/" + revision.Release
		if byName[key] == nil {
			byName[key] = &release{name: revision.Release, saved: map[*Item]helm.Revision{}}
		}
		byName[key].saved[it], rs.byRecord[it] = revision, byName[key]
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(rs.Workers)
	for _, rel := range byName {
		rel.current = slices.MaxFunc(slices.Collect(maps.Keys(rel.saved)), func(a, b *Item) int { return compareRevisions(rel.saved[a], rel.saved[b]) })
		if !rs.Drill && !absentNamespaces[rel.current.Result.Namespace] {
			group.Go(func() error { return rs.meetHistory(ctx, rel) })
		}
	}
	return group.Wait()
}

// compareRevisions puts the newest deployed revision last, or else the newest.
func compareRevisions(a, b helm.Revision) int {
	switch {
	case a.Status == helm.Deployed && b.Status != helm.Deployed:
		return 1
	case b.Status == helm.Deployed && a.Status != helm.Deployed:
		return -1
	}
	return cmp.Compare(a.Number, b.Number)
}

// meetHistory lets the saved records be restored as they are if the target's history is the
// beginning of theirs. Any other mix of the two would have two deployed revisions, or hide the one restored.
func (rs *releases) meetHistory(ctx context.Context, rel *release) error {
	resource := rel.current.Kind.Name
	records, err := rs.Cluster.ListLabelled(ctx, rel.current.Collection(), helm.Selector(rel.name))
	if err != nil && !apierrors.IsForbidden(err) {
		return fmt.Errorf("read the history of Helm release %s: %w", rel.name, err)
	}
	var newest helm.Revision
	var newestRecord kube.Object
	for _, record := range records {
		revision, isRecord := helm.RevisionOf(resource, record)
		if isRecord && revision.Number > newest.Number {
			newest, newestRecord = revision, record
		}
		if revision.Status == helm.Deployed {
			rel.outdated = append(rel.outdated, record)
		}
	}
	if newest.Number == 0 {
		return nil
	}
	rel.isOriginal = rel.current.Key.Namespace == rel.current.Result.Namespace && rs.namesMappedNamespace(openRecord(rel.current, newestRecord))
	same, err := rs.recordsDeployedAt(ctx, rel, deployedAt(rel.current, newestRecord))
	if err != nil {
		return err
	}
	update := rs.Restore.Spec.ExistingResourcePolicy == v1alpha1.ExistingResourceUpdate
	for _, it := range same {
		if saved := rel.saved[it]; saved.Number == newest.Number &&
			(update || saved.Status == newest.Status || saved.Status.InProgress() && newest.Status == helm.Failed) {
			return nil
		}
	}
	for it := range rel.saved {
		if it != rel.current {
			it.Set(v1alpha1.OutcomeSkipped, v1alpha1.ReasonDiffers, "the cluster has another history of this Helm release")
		}
	}
	switch {
	case !update:
		rel.current.Set(v1alpha1.OutcomeLeft, v1alpha1.ReasonDiffers, fmt.Sprintf(
			"the cluster has revision %d of Helm release %s, which was left; %s adds the backup's after it", newest.Number, rel.name, updatePolicy()))
	case slices.Contains(same, rel.current):
		rel.appendAs = newest.Number // an earlier restore has added it
	default:
		rel.appendAs = newest.Number + 1
	}
	return nil
}

// recordsDeployedAt finds the saved records of the same run of Helm as a live one.
func (rs *releases) recordsDeployedAt(ctx context.Context, rel *release, at string) (same []*Item, err error) {
	var mu sync.Mutex
	err = rs.each(ctx, slices.Collect(maps.Keys(rel.saved)), func(_ context.Context, it *Item, saved kube.Object) error {
		if deployedAt(it, saved) == at {
			mu.Lock()
			defer mu.Unlock()
			same = append(same, it)
		}
		return nil
	})
	return same, err
}

// openRecord returns nil for one that cannot be read.
func openRecord(like *Item, obj kube.Object) *helm.Record {
	decoded, err := obj.Unstructured()
	if err != nil {
		return nil
	}
	record, _ := helm.Open(like.Kind.Name, decoded)
	return record
}

func deployedAt(like *Item, obj kube.Object) string {
	if record := openRecord(like, obj); record != nil {
		return record.DeployedAt()
	}
	return ""
}

// namesMappedNamespace reports whether a release has objects in a namespace that the restore maps elsewhere. In doubt it is true.
func (rs *releases) namesMappedNamespace(record *helm.Record) (names bool) {
	if record == nil {
		return true
	}
	err := record.EditObjects(func(manifest *unstructured.Unstructured) bool {
		mapped := manifest.DeepCopy()
		rs.editor.MapNamespaces(rs.resourceOf(manifest).GroupResource(), mapped)
		names = names || !reflect.DeepEqual(mapped, manifest)
		return true
	})
	return names || err != nil
}

// supersede retires the revisions that a restored one has come after, as a rollback does.
func (rs *releases) supersede(ctx context.Context) error {
	for it, rel := range rs.byRecord {
		if rs.DryRun || it != rel.current || rel.appendAs == 0 || it.Live.Load() == nil || rel.saved[it].Status != helm.Deployed {
			continue
		}
		for _, old := range rel.outdated {
			if old.Name == it.Result.Name {
				continue
			}
			if err := rs.retire(ctx, it, old); kube.Fatal(ctx, err) {
				return err
			} else if err != nil {
				it.Fail(v1alpha1.ReasonIncomplete, "it was created, but %s could not be marked as superseded: %v", old.Name, err)
			}
		}
	}
	return nil
}

func (rs *releases) retire(ctx context.Context, successor *Item, old kube.Object) error {
	before, err := old.Unstructured()
	if err != nil {
		return err
	}
	after := before.DeepCopy()
	record, err := helm.Open(successor.Kind.Name, after)
	if err != nil {
		return err
	}
	record.SetStatus(helm.Superseded)
	if err := record.Save(); err != nil {
		return err
	}
	patch, err := MergePatch(before, after)
	if err == nil {
		_, err = rs.Cluster.Patch(ctx, successor.Collection()+"/"+old.Name, types.MergePatchType, patch, kube.WriteOptions{Manager: attempt.PlainManager})
	}
	return err
}
