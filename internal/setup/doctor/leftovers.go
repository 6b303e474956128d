package doctor

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"cofferdam.dev/cofferdam/internal/data/operators"
	"cofferdam.dev/cofferdam/internal/data/quiesce"
	"cofferdam.dev/cofferdam/internal/engine/restore/objects"
	"cofferdam.dev/cofferdam/internal/option"
)

// checkLeftovers lists what killed restores have left in the cluster. It is silent if there is nothing.
func (d *doctor) checkLeftovers(ctx context.Context) {
	all, listErr := objects.Leftovers(ctx, d.cluster)
	dead, judgeErr := objects.OfDeadRestores(ctx, d.cluster, all)
	for _, l := range dead {
		if l.Fence == nil {
			d.of(Leftover, l.CRD).warn("Restore any object of that kind, for instance by running that restore again.", "a killed restore left %s", l)
			continue
		}
		d.of(Leftover, l.Fence.Name).warn(fmt.Sprintf("Run that restore again, or else `%s`.", l.Fence.Command()),
			"a killed restore left this fence, which refuses writes for %s", strings.Join(l.Fence.Covers, ", "))
	}
	if err := errors.Join(listErr, judgeErr, d.checkPaused(ctx)); err != nil {
		d.of(Leftover, "").unknown(err)
	}
}

func (d *doctor) checkPaused(ctx context.Context) error {
	catalog, err := d.cluster.Discover(ctx)
	if err != nil {
		return err
	}
	paused, err := quiesce.FindPaused(ctx, d.cluster, catalog, d.Env.Namespace)
	for _, p := range paused {
		name := p.Resource.GroupResource().String() + "/" + p.Object.Name
		if p.Object.Namespace != "" {
			name += " -n " + p.Object.Namespace
		}
		remedy := fmt.Sprintf("Unless that restore is still running, restore those claims with %s. To resume it as they are, apply the merge patch in its annotation %s, "+
			"and remove that annotation, the label of that name and the annotation %s.", option.InPlace, operators.PausedAnnotation, operators.PausedForAnnotation)
		d.of(Leftover, name).warn(remedy, "a restore in place has paused it for %s, which may be half written", strings.Join(p.Claims(), ", "))
	}
	return err
}
