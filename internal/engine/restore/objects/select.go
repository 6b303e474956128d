package objects

import (
	"context"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/engine/restore/attempt"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/objects/modifier"
	"cofferdam.dev/cofferdam/internal/objects/policy"
	"cofferdam.dev/cofferdam/internal/objects/selection"
	"cofferdam.dev/cofferdam/internal/objects/transform"
	"cofferdam.dev/cofferdam/internal/option"
	"cofferdam.dev/cofferdam/internal/progress"
)

// Select reads a backup through the restore's filters. It changes nothing.
func Select(ctx context.Context, a *attempt.Attempt) (r *Restorer, err error) {
	spec := a.Restore.Spec
	r = &Restorer{Attempt: a, AbsentNamespaces: map[string]bool{}, task: progress.Discard{}, Edits: transform.Options{
		Namespaces: spec.NamespaceMapping, StorageClasses: spec.StorageClassMapping, Images: spec.ImageMapping,
		PreserveNodePorts: spec.PreserveNodePorts != nil && *spec.PreserveNodePorts,
	}}
	if r.catalog, err = a.Cluster.Discover(ctx); err != nil {
		return nil, err
	}
	for _, step := range []func(context.Context) error{r.addStandingMappings, r.loadOperatorRules, r.selectContents, r.checkStorageClasses} {
		if err := step(ctx); err != nil {
			return nil, err
		}
	}
	r.chooseVersions()
	if err := (accessCheck{a, r.Contents.kinds}).keepToTenant(ctx); err != nil {
		return nil, err
	}
	r.hooks = &restoreHooks{Attempt: a, contents: r.Contents}
	return r, nil
}

// selectContents compiles the user's filters and rules, and reads the backup through them.
func (r *Restorer) selectContents(ctx context.Context) error {
	spec := r.Restore.Spec
	resources, namespaces, err := r.Backup.Inventory(ctx)
	if err != nil {
		return err
	}
	for from := range spec.NamespaceMapping {
		if !slices.Contains(namespaces, from) {
			return badinput.Errorf("%s: the backup has no namespace %q%s", option.NamespaceMappings, from, badinput.Nearest(from, namespaces))
		}
	}
	r.resources = withServed(resources, r.catalog)
	known := policy.Known{Namespaces: namespaces, Resources: r.resources}
	filter, err := r.newFilter(ctx, known)
	if err != nil {
		return err
	}
	if r.status, err = newStatusChoice(spec.RestoreStatus, known.Resources); err != nil {
		return err
	}
	text, err := r.Env.Document(ctx, spec.ResourceModifier)
	if err != nil {
		return err
	}
	if r.modifiers, err = modifier.Parse(text); err != nil {
		return err
	}
	// Standing mappings are for every backup, so one that this backup has no use for is no news.
	unmatched := transform.NewUnmatched(transform.Mappings{StorageClasses: spec.StorageClassMapping, Images: spec.ImageMapping})
	if r.Contents, err = r.scan(ctx, resources, filter, unmatched); err != nil {
		return err
	}
	if len(r.Contents.items) == 0 {
		return badinput.Errorf("the filters select no object of backup %q, so there is nothing to restore", r.BackupName())
	}
	for _, volume := range r.Saved {
		if volume.Pod != "" && volume.Outcome != v1alpha1.OutcomeSkipped && filter.Namespace(volume.Namespace) && spec.InPlace == nil {
			r.Contents.PodVolumes = append(r.Contents.PodVolumes, volume)
		}
	}
	if err := r.Contents.checkCollisions(r.Edits.Namespaces); err != nil {
		return err
	}
	var selected []schema.GroupResource
	for _, kind := range r.Contents.kinds {
		selected = append(selected, kind.Name)
	}
	r.Warnings = slices.Concat(r.Warnings, filter.Warnings(), r.status.warnings, r.modifiers.Warnings(selected, namespaces), unmatched.Warnings())
	return nil
}

func (r *Restorer) newFilter(ctx context.Context, known policy.Known) (*policy.Filter, error) {
	text, err := r.Env.Document(ctx, r.Restore.Spec.ResourcePolicy)
	if err != nil {
		return nil, err
	}
	document, err := policy.ParseDocument(text)
	if err != nil {
		return nil, err
	}
	if err := document.CheckForRestore(); err != nil {
		return nil, err
	}
	return policy.NewFilter(r.Restore.Spec.Selection, v1alpha1.ScopedResources{}, document, known)
}

// withServed adds the target's resources to the backup's, so that naming a real kind that
// the backup lacks is no typo. The target's order of priority resolves short names.
func withServed(captured []kube.Resource, catalog *kube.Catalog) []kube.Resource {
	known := slices.Clone(catalog.Resources)
	for _, resource := range captured {
		if _, served := catalog.Find(resource.GroupResource()); !served {
			known = append(known, resource)
		}
	}
	return known
}

// checkStorageClasses refuses a mapping to a class that neither exists nor will.
func (r *Restorer) checkStorageClasses(ctx context.Context) error {
	for _, class := range r.Restore.Spec.StorageClassMapping {
		if r.Contents.Find(kube.StorageClasses, selection.Key{Name: class}) != nil {
			continue
		}
		_, err := r.Cluster.Get(ctx, kube.StorageClassesPath+"/"+class)
		if apierrors.IsNotFound(err) {
			classes, _ := r.Cluster.ListAll(ctx, kube.StorageClassesPath) // only for a hint
			var names []string
			for _, class := range classes {
				names = append(names, class.Name)
			}
			return badinput.Errorf("%s: the cluster has no StorageClass %q%s", option.StorageClassMappings, class, badinput.Nearest(class, names))
		}
		if kube.Fatal(ctx, err) {
			return err
		}
	}
	return nil
}
