package csisnapshot

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"cofferdam.dev/cofferdam/internal/data/mover/mark"
	"cofferdam.dev/cofferdam/internal/kube"
)

const parallelRemovals = 16

// leftover is an object that a run made.
type leftover struct {
	ref
	family family
	object kube.Object
}

func (l leftover) runner() string { return l.object.Label(mark.Runner) }

func (l leftover) kept() bool { return l.object.Label(mark.Component) == componentKept }

func (l leftover) isBase() bool { return l.object.Label(mark.Component) == componentBase }

// confirmed says that some repository has, or had, the record of the snapshot's backup.
func (l leftover) confirmed() bool { return l.kept() && l.object.Label(unrecordedLabel) == "" }

// leftovers lists the objects that match a selector. home, if set, narrows them to the runs of one of
// Cofferdam's namespaces, and adds their claims.
func (c client) leftovers(ctx context.Context, catalog *kube.Catalog, home, selector string) (all []leftover, err error) {
	if home != "" {
		selector += "," + homeLabel + "=" + home
	}
	list := func(f family, r resource, namespace string) error {
		objects, err := c.ListLabelled(ctx, r.collection(namespace), selector)
		if err != nil {
			return fmt.Errorf("list %s: %w", r, err)
		}
		for _, obj := range objects {
			all = append(all, leftover{r.named(obj.Namespace, obj.Name), f, obj})
		}
		return nil
	}
	for _, f := range familiesIn(catalog) {
		err = errors.Join(err, list(f, f.snapshots, ""), list(f, f.contents, ""))
		if !f.isGroup() && home != "" {
			err = errors.Join(err, list(f, claims, home))
		}
	}
	return all, err
}

// findLitter returns the temporary objects of runs that have no Lease, and withOwn all that this
// run has made. spared says that other runs have some too.
func (t *Taker) findLitter(ctx context.Context, withOwn bool) (litter []leftover, spared bool, err error) {
	home, own := t.config.Owner.Namespace, t.config.Owner.Labels[mark.Runner]
	all, err := t.leftovers(ctx, t.config.Catalog, home, mark.Runner)
	dead := map[string]bool{}
	for _, l := range all {
		if l.kept() {
			t.noteUnrecorded(l)
		} else if l.runner() != own && !l.isBase() {
			dead[l.runner()] = true
		}
	}
	if len(dead) > 0 {
		alive, leaseErr := t.ListLabelled(ctx, leases.collection(home), mark.Runner)
		if leaseErr != nil {
			return nil, false, fmt.Errorf("look for other runs: %w", leaseErr)
		}
		for _, lease := range alive {
			spared = spared || dead[lease.Label(mark.Runner)]
			delete(dead, lease.Label(mark.Runner))
		}
	}
	if len(dead) > 0 {
		// A run may have kept its snapshots and ended between the two lists.
		all, err = t.leftovers(ctx, t.config.Catalog, home, mark.Runner)
	}
	for _, l := range all {
		if !l.isBase() && (withOwn && l.runner() == own || dead[l.runner()] && !l.kept()) {
			litter = append(litter, l)
		}
	}
	return litter, spared, err
}

// Abandon removes the temporary objects of a run that is over. withKept, for a run that is known to
// have left no backup, removes its bases too, and the snapshots that it kept and did not confirm.
func Abandon(ctx context.Context, cluster *kube.Cluster, owner Owner, withKept bool) error {
	catalog, err := cluster.Discover(ctx)
	if err != nil {
		return err
	}
	c := client{cluster}
	all, err := c.leftovers(ctx, catalog, owner.Namespace, mark.Runner+"="+owner.Labels[mark.Runner])
	all = slices.DeleteFunc(all, func(l leftover) bool { return l.isBase() || l.confirmed() || l.kept() && !withKept })
	if withKept && err == nil {
		var bases []base
		bases, err = c.listBases(ctx, catalog, mark.Runner+"="+owner.Labels[mark.Runner])
		for _, b := range bases {
			all = append(all, b.leftover)
		}
	}
	return errors.Join(err, c.removeAll(ctx, all))
}

func (c client) removeAll(ctx context.Context, all []leftover) error {
	errs := make([]error, len(all))
	var group errgroup.Group
	group.SetLimit(parallelRemovals)
	// Claims, whose API group is empty, go first, or snapshots that wait for them could take every worker.
	slices.SortStableFunc(all, func(a, b leftover) int { return strings.Compare(a.Group, b.Group) })
	for i, l := range all {
		group.Go(func() error {
			errs[i] = c.remove(ctx, l)
			return nil
		})
	}
	return errors.Join(append(errs, group.Wait())...)
}

func (c client) remove(ctx context.Context, l leftover) (err error) {
	isContent, isAlias := l.Kind == l.family.contents.Kind, l.object.Label(mark.Component) == componentAlias
	switch {
	case l.Kind == claims.Kind:
		return c.removeClaim(ctx, l.ref)
	case isContent && !isAlias:
		return c.destroy(ctx, l.family, l.ref)
	case !isAlias:
		labels := l.object.Labels()
		delete(labels, mark.Component)
		return c.discard(ctx, l.family, l.object, Owner{Labels: labels})
	case isContent:
		err = c.forget(ctx, l.family, l.ref)
	default:
		err = c.delete(ctx, l.ref)
	}
	if err != nil {
		return err
	}
	return c.awaitGone(ctx, l.ref)
}
