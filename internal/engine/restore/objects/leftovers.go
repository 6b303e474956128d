package objects

import (
	"context"
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"cofferdam.dev/cofferdam/internal/data/crdversion"
	"cofferdam.dev/cofferdam/internal/data/fence"
	"cofferdam.dev/cofferdam/internal/data/lease"
	"cofferdam.dev/cofferdam/internal/kube"
)

// Leftover is a fence, or the temporary version of a CRD. It is in use for as long as its restore is alive.
type Leftover struct {
	// Holder names that restore's Lease.
	Holder lease.Ref
	// Either Fence or CRD is set.
	Fence *fence.Standing
	CRD   string
}

func (l Leftover) String() string {
	if l.Fence != nil {
		return "fence " + l.Fence.Name
	}
	return fmt.Sprintf("version %s of CRD %s", kube.CreationVersion, l.CRD)
}

// Remove lowers the fence, or puts the CRD back.
func (l Leftover) Remove(ctx context.Context, cluster *kube.Cluster) error {
	if l.Fence != nil {
		return l.Fence.Lower(ctx, cluster)
	}
	if err := crdversion.Remove(ctx, cluster, l.CRD, l.Holder); err != nil {
		return fmt.Errorf("remove %s: %w", l, err)
	}
	return nil
}

// Leftovers returns those of all restores, dead or alive, that this user may list.
func Leftovers(ctx context.Context, cluster *kube.Cluster) (all []Leftover, err error) {
	fences, fencesErr := fence.All(ctx, cluster)
	for _, f := range fences {
		all = append(all, Leftover{Holder: f.Holder, Fence: &f})
	}
	crds, err := crdversion.List(ctx, cluster)
	for _, crd := range crds {
		all = append(all, Leftover{Holder: crdversion.Holder(crd), CRD: crd.Name})
	}
	if apierrors.IsForbidden(err) {
		err = nil
	}
	return all, errors.Join(fencesErr, err)
}

// OfDeadRestores keeps the leftovers whose restore is known to be dead. That takes up to lease.Timeout for each restore.
func OfDeadRestores(ctx context.Context, cluster *kube.Cluster, all []Leftover) (dead []Leftover, err error) {
	states := map[lease.Ref]lease.State{}
	for _, l := range all {
		if _, judged := states[l.Holder]; !judged {
			var failure error
			if states[l.Holder], failure = lease.Judge(ctx, cluster.Typed, l.Holder); failure != nil {
				err = errors.Join(err, fmt.Errorf("tell whether %s is in use: %w", l, failure))
			}
		}
		if states[l.Holder].Dead() {
			dead = append(dead, l)
		}
	}
	return dead, err
}

// removeLeftovers removes what killed restores of the same resources left, once this one has finished their work.
func (r *Restorer) removeLeftovers(ctx context.Context) error {
	items := r.Contents.Where(isCustom)
	if len(items) == 0 || r.DryRun || r.Drill {
		return nil
	}
	covers := r.fenceCovers(items)
	all, listErr := Leftovers(ctx, r.Cluster)
	var own, others []Leftover
	for _, l := range all {
		switch {
		case l.Holder.Namespace == r.Lease.Ref().Namespace && l.Holder.Name == r.Lease.Ref().Name:
			own = append(own, l)
		case l.Fence != nil && l.Fence.CoversAny(covers), slices.ContainsFunc(r.Contents.kinds, func(k *kind) bool { return k.Name.String() == l.CRD }):
			others = append(others, l)
		}
	}
	dead, err := OfDeadRestores(ctx, r.Cluster, others)
	for _, l := range slices.Concat(own, dead) {
		err = errors.Join(err, l.Remove(ctx, r.Cluster))
	}
	r.warnLeftover(errors.Join(listErr, err))
	return nil
}

// warnLeftover makes a warning of a failure to tidy up, which takes nothing from what was restored.
func (r *Restorer) warnLeftover(err error) {
	if err != nil {
		r.warnOnce(fmt.Sprintf("a restore's fence or temporary CRD version may be left, which `cofferdam doctor` would list: %v", err))
	}
}
