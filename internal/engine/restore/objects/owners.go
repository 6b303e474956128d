package objects

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/kube"
)

// link is an owner reference that is valid in the target.
type link struct {
	metav1.OwnerReference
	oldUID types.UID
}

func newLink(saved metav1.OwnerReference, resource kube.Resource, name string, uid types.UID) link {
	l := link{OwnerReference: saved, oldUID: saved.UID}
	l.Name, l.UID = name, uid
	// The garbage collector can follow a reference only through a version that is served.
	if version, err := schema.ParseGroupVersion(saved.APIVersion); err != nil || !slices.Contains(resource.Versions, version.Version) {
		l.APIVersion = resource.APIVersion(resource.Versions[0])
	}
	return l
}

func references(links []link) []metav1.OwnerReference {
	var refs []metav1.OwnerReference
	for _, l := range links {
		refs = append(refs, l.OwnerReference)
	}
	return refs
}

// restoredOwners links the owners that this restore has put in place, and says whether that is all of them.
func (r *Restorer) restoredOwners(saved []metav1.OwnerReference) (links []link, all bool) {
	for _, ref := range saved {
		if owner := r.Contents.owners[ref.UID]; owner != nil && owner.Live.Load() != nil {
			live := owner.Live.Load()
			links = append(links, newLink(ref, owner.Kind.served, live.name, live.UID))
		}
	}
	return links, len(links) == len(saved)
}

// linkOwners gives owner references to the objects that went in before their owners.
func (r *Restorer) linkOwners(ctx context.Context) error { return r.linkChosen(ctx, everything) }

func (r *Restorer) linkChosen(ctx context.Context, chosen func(*Item) bool) error {
	ready := r.Contents.Where(func(it *Item) bool {
		return it.Unlinked && chosen(it) && !slices.ContainsFunc(it.Owners, (*Item).Pending)
	})
	// Owners that failed are known now; the workers below change their own items' results.
	failed := map[*Item]bool{}
	for _, it := range ready {
		for _, owner := range it.Owners {
			failed[owner] = owner.Result.Outcome == v1alpha1.OutcomeFailed && owner.Live.Load() == nil
		}
	}
	return r.Each(ctx, ready, func(ctx context.Context, it *Item, saved kube.Object) error {
		it.Unlinked = false
		if i := slices.IndexFunc(it.Owners, func(owner *Item) bool { return failed[owner] }); i >= 0 {
			it.Warn("its owner %s/%s was not restored; a later restore that brings the owner links them", it.Owners[i].Kind.Name, it.Owners[i].Key.Name)
			return nil
		}
		err := r.linkObject(ctx, it, saved)
		switch {
		case kube.Fatal(ctx, err):
			it.Unlinked = true
			return err
		case apierrors.IsNotFound(err):
			it.Warn("something deleted it before its owners could be linked")
		case err != nil:
			it.Fail(v1alpha1.ReasonIncomplete, "it was created, but its owner references were refused: %v", err)
		}
		return nil
	})
}

func (r *Restorer) linkObject(ctx context.Context, it *Item, saved kube.Object) error {
	d, err := r.Prepare(it, saved)
	if err != nil {
		return err
	}
	var links []link
	for _, ref := range d.owners {
		if restored, all := r.restoredOwners([]metav1.OwnerReference{ref}); all {
			links = append(links, restored...)
			continue
		}
		found, err := r.findOutsider(ctx, it.Result.Namespace, ref)
		if err != nil {
			return fmt.Errorf("look for its owner %s %s: %w", ref.Kind, ref.Name, err)
		}
		if found == nil {
			// A reference to nothing would have the garbage collector delete the object.
			it.Warn("its owner %s %s is neither restored nor in the cluster, so it no longer has that owner", ref.Kind, ref.Name)
			continue
		}
		links = append(links, *found)
	}
	live, err := r.Cluster.Get(ctx, it.Path())
	if err != nil {
		return err
	}
	return r.HandOver(ctx, it, d, live, links, UnfinishedManager)
}

// findOutsider looks in the target for an owner that the restore did not bring.
func (r *Restorer) findOutsider(ctx context.Context, namespace string, ref metav1.OwnerReference) (*link, error) {
	resource, served := r.catalog.FindKind(schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind).GroupKind())
	if !served || !kube.ValidName(ref.Name) || (resource.Namespaced && namespace == "") {
		return nil, nil
	}
	if !resource.Namespaced {
		namespace = ""
	}
	live, err := r.Cluster.Get(ctx, resource.Path(cmp.Or(r.storedVersion(ctx, resource), resource.Versions[0]), namespace, ref.Name))
	if apierrors.IsNotFound(err) || (err == nil && live.Deleting()) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return new(newLink(ref, resource, ref.Name, live.UID())), nil
}

// withOwners returns the owner references that live should have, or nil if it has them. A
// controller that has adopted it in the meantime keeps it.
func withOwners(live kube.Object, owners []link) ([]metav1.OwnerReference, error) {
	var refs []metav1.OwnerReference
	if raw := live.Meta("ownerReferences"); raw.Exists() {
		if err := json.Unmarshal([]byte(raw.Raw), &refs); err != nil {
			return nil, fmt.Errorf("decode its ownerReferences: %w", err)
		}
	}
	isController := func(ref metav1.OwnerReference) bool { return ref.Controller != nil && *ref.Controller }
	before := len(refs)
	for _, wanted := range references(owners) {
		if !slices.ContainsFunc(refs, func(ref metav1.OwnerReference) bool {
			return ref.UID == wanted.UID || (isController(ref) && isController(wanted))
		}) {
			refs = append(refs, wanted)
		}
	}
	if len(refs) == before {
		return nil, nil
	}
	return refs, nil
}
