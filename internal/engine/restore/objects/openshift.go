package objects

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"cofferdam.dev/cofferdam/internal/engine/restore/attempt"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/objects/transform"
)

// assignmentTimeout is far more than OpenShift takes to give a new namespace its IDs.
const assignmentTimeout = 20 * time.Second

// PlanIDs decides what becomes of the IDs that OpenShift had assigned each namespace. New namespaces keep them if all are free.
// Otherwise each has others, and its pods and files move to those. A drill compares with the backup, so it moves nothing.
func (r *Restorer) PlanIDs(ctx context.Context) error {
	saved, err := r.savedIDs(ctx)
	if err != nil || len(saved) == 0 || r.Drill {
		return err
	}
	all, listErr := r.Cluster.ListAll(ctx, kube.NamespacesPath)
	if listErr != nil && !apierrors.IsForbidden(listErr) {
		return listErr
	}
	all = slices.DeleteFunc(all, func(live kube.Object) bool { return r.AbsentNamespaces[live.Name] })
	r.keptIDs, r.Edits.Reassigned = map[string]transform.IDs{}, map[string]transform.Reassignment{}
	// OpenShift learns only hours later of IDs that it did not assign. If it assigns any now, it may choose those that another keeps.
	free := listErr == nil
	for name, ids := range saved {
		taken := slices.ContainsFunc(all, func(live kube.Object) bool { return ids.Overlaps(transform.IDsOf(live)) })
		free = free && (!taken || !r.AbsentNamespaces[r.Edits.Namespace(name)])
	}
	for _, name := range slices.Sorted(maps.Keys(saved)) {
		ids, target := saved[name], r.Edits.Namespace(name)
		switch {
		case !r.AbsentNamespaces[target]:
			err = r.reassign(ctx, name, ids, 0)
		case free:
			r.keptIDs[target] = ids
			r.Warnings = append(r.Warnings, fmt.Sprintf("namespace %s keeps the user IDs %s. OpenShift may give them to a new namespace too, until its next repair in up to 8 hours", target, ids))
		case r.DryRun:
			r.Warnings = append(r.Warnings, fmt.Sprintf("namespace %s gets new user IDs in place of %s. Its pods and files move to them", target, ids))
		default:
			r.Edits.Reassigned[name] = transform.Reassignment{From: ids}
		}
		if kube.Fatal(ctx, err) {
			return err
		}
	}
	return nil
}

// savedIDs returns those of the namespaces that the restore writes to, by their names in the backup.
func (r *Restorer) savedIDs(ctx context.Context) (map[string]transform.IDs, error) {
	resources, _, err := r.Backup.Inventory(ctx)
	i := slices.IndexFunc(resources, func(resource kube.Resource) bool { return resource.GroupResource() == kube.Namespaces })
	if err != nil || i < 0 {
		return nil, err
	}
	saved, wanted := map[string]transform.IDs{}, r.Namespaces()
	// What is damaged has been reported as lost, and must not cost the rest.
	_ = r.Backup.Read(ctx, resources[i], resources[i].Versions[0], nil, func(namespace kube.Object) error {
		if _, found := slices.BinarySearch(wanted, namespace.Name); found && transform.IDsOf(namespace) != (transform.IDs{}) {
			saved[namespace.Name] = transform.IDsOf(namespace)
		}
		return nil
	})
	return saved, context.Cause(ctx)
}

// awaitIDs learns the IDs of the namespaces that were just made without theirs.
func (r *Restorer) awaitIDs(ctx context.Context) error {
	deadline := time.Now().Add(assignmentTimeout)
	for _, name := range slices.Sorted(maps.Keys(r.Edits.Reassigned)) {
		if pending := r.Edits.Reassigned[name]; pending.To == (transform.IDs{}) {
			if err := r.reassign(ctx, name, pending.From, time.Until(deadline)); kube.Fatal(ctx, err) {
				return err
			}
		}
	}
	return nil
}

// reassign moves a namespace's contents to the IDs that it has in the target, if it gets any within wait.
func (r *Restorer) reassign(ctx context.Context, name string, saved transform.IDs, wait time.Duration) error {
	delete(r.Edits.Reassigned, name)
	for deadline := time.Now().Add(wait); ; {
		live, err := r.Cluster.Get(ctx, kube.NamespacesPath+"/"+r.Edits.Namespace(name))
		switch ids := transform.IDsOf(live); {
		case err != nil, ids == saved:
			return err
		case ids != transform.IDs{}:
			r.Edits.Reassigned[name] = transform.Reassignment{From: saved, To: ids}
			r.Warnings = append(r.Warnings, fmt.Sprintf("namespace %s has the user IDs %s in place of %s. Its pods, and the files that are copied to its volumes, move to them", live.Name, ids, saved))
			return nil
		case !time.Now().Before(deadline):
			return nil // this is no OpenShift, so the saved IDs work
		}
		if err := kube.Sleep(ctx, attempt.PollInterval/5); err != nil {
			return err
		}
	}
}
