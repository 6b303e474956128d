package csisnapshot

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/mover/mark"
	"cofferdam.dev/cofferdam/internal/kube"
)

// recallTimeout is how long a driver may take to recognise a snapshot that the cluster has no content for.
const recallTimeout = 30 * time.Second

// errUnknown means that no driver of the cluster owns up to a snapshot.
var errUnknown = errors.New("this cluster does not know it")

// stored is one thing in the storage system: a snapshot, or a group with its members.
type stored struct {
	v1alpha1.KeptSnapshot
	members []string
}

// DeleteKept deletes kept snapshots from the storage system. The warnings name those that may
// remain although trying again would not help.
func DeleteKept(ctx context.Context, cluster *kube.Cluster, kept []v1alpha1.KeptSnapshot) (warnings []string, err error) {
	catalog, err := cluster.Discover(ctx)
	if err != nil {
		return nil, err
	}
	if slices.Contains(catalog.Unavailable, singleGroup) || slices.Contains(catalog.Unavailable, groupGroup) {
		return nil, errors.New("the cluster's snapshot API does not answer")
	}
	all := gather(kept)
	warnings = make([]string, len(all))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelRemovals)
	for i, s := range all {
		group.Go(func() error {
			err := client{cluster}.deleteStored(ctx, catalog, s)
			if errors.Is(err, errUnknown) || errors.Is(err, ErrNotGone) {
				warnings[i] = fmt.Sprintf("snapshot %s of driver %s may remain in the storage system: %v", s.handle(), s.Driver, err)
				return nil
			}
			return err
		})
	}
	err = group.Wait()
	return slices.DeleteFunc(warnings, func(warning string) bool { return warning == "" }), err
}

func gather(kept []v1alpha1.KeptSnapshot) (all []*stored) {
	byHandle := map[[2]string]*stored{}
	for _, one := range kept {
		s := &stored{KeptSnapshot: one}
		key := [2]string{s.Driver, s.handle()}
		if byHandle[key] == nil {
			byHandle[key], all = s, append(all, s)
		}
		byHandle[key].members = append(byHandle[key].members, one.Handle)
	}
	return all
}

func (s *stored) handle() string {
	if s.GroupHandle != "" {
		return s.GroupHandle
	}
	return s.Handle
}

func (c client) deleteStored(ctx context.Context, catalog *kube.Catalog, s *stored) error {
	f, name, served := singles, s.Content, len(familiesIn(catalog)) > 0
	if s.GroupHandle != "" {
		f, served = groupsIn(catalog)
		name = s.GroupContent
	}
	if !served {
		return fmt.Errorf("%w, and lacks the snapshot CRDs", errUnknown)
	}
	if kube.ValidName(name) {
		original := f.contents.named("", name)
		content, err := c.find(ctx, original)
		if err != nil {
			return err
		}
		if content.Get(f.handle).Str == s.handle() && !content.Deleting() {
			return c.destroy(ctx, f, original)
		}
	}
	return c.recallAndDestroy(ctx, f, s)
}

// recallAndDestroy deletes a snapshot whose content is gone, as in a cluster that was rebuilt.
func (c client) recallAndDestroy(ctx context.Context, f family, s *stored) error {
	content := f.contents.named("", newName())
	meta := Owner{Labels: map[string]string{mark.Temporary: "true", mark.ManagedBy: mark.Product}}.meta(content, componentAlias)
	nobody := f.snapshots.named("default", content.name)
	if _, err := c.create(ctx, content, staticContent(f, meta, s.KeptSnapshot, s.members, nobody)); err != nil {
		return err
	}
	answered, err := c.await(ctx, content, goal{state: "served", timeout: recallTimeout, reached: func(obj kube.Object) bool {
		return obj.Get(f.handle).Exists() || obj.Get("status.error").Exists()
	}})
	if err == nil && answered.Get(f.handle).Exists() {
		return c.destroy(ctx, f, content)
	}
	removing, cancel := outliving(ctx)
	defer cancel()
	if deleteErr := c.delete(removing, content); deleteErr != nil || kube.Fatal(ctx, err) {
		return errors.Join(err, deleteErr)
	}
	if err != nil {
		return fmt.Errorf("%w: %w", errUnknown, err)
	}
	return fmt.Errorf("%w: %s", errUnknown, answered.Get("status.error.message").Str)
}
