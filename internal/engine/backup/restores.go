package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/mover"
	"cofferdam.dev/cofferdam/internal/data/mover/mark"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/objects/selection"
	"cofferdam.dev/cofferdam/internal/progress"
)

// A restore in place never waits for a backup. A backup waits for those that are under way when it
// starts, and starts again if one begins on a claim that it has yet to finish with.
const (
	maxStarts = 4
	// overwritePoll is shorter than any restore, which has pods to start.
	overwritePoll = 2 * time.Second
)

var claimsResource = kube.Resource{Plural: kube.Claims.Resource}

var errOverwritten = errors.New("a restore in place began to overwrite it during the backup")

// awaitRestores returns once no restore in place whose Lease is in home is at work in the backup's namespaces.
func (c *objectCapture) awaitRestores(ctx context.Context, home string) (err error) {
	find := func() (string, error) { return mover.RestoringInPlace(ctx, c.env.Platform().Typed, home, c.inScope) }
	restore, err := find()
	if restore == "" || err != nil {
		return err
	}
	c.journal.Info("waiting for a restore in place", "restore", restore)
	if err := c.discardProgress(ctx); err != nil {
		return err
	}
	task := c.env.Reporter().Start("waiting for "+restore, progress.Objects)
	c.waitingSince = cmp.Or(c.waitingSince, time.Now())
	for restore != "" && err == nil && (c.env.Patience == 0 || time.Since(c.waitingSince) < c.env.Patience) {
		restore, err = find()
	}
	task.Finish(err)
	return err
}

// settleOverwritten waits for the restores that have marked claims, and then has the backup start again.
// A claim that keeps its mark was left by a killed restore, and fails its volume.
func (c *objectCapture) settleOverwritten(ctx context.Context, volumes []*volume) error {
	awaited := map[string]bool{}
	for _, v := range volumes {
		home := v.claim.Labels[mark.Overwriting]
		if home == "" || !v.undecided() {
			continue
		}
		if c.mayStartAgain && !awaited[home] {
			if err := c.awaitRestores(ctx, home); err != nil {
				return err
			}
			awaited[home] = true
		}
		if c.mayStartAgain && !c.isMarked(ctx, claimKey(v)) {
			return fmt.Errorf("volume %s: %w", v.result, errOverwritten)
		}
		v.result.Rule = claimStateRule
		v.fail(v1alpha1.ReasonIncomplete, "a restore in place has not finished with the claim: run it again, or remove the label "+mark.Overwriting)
	}
	return nil
}

func claimKey(v *volume) selection.Key {
	return selection.Key{Namespace: v.claim.Namespace, Name: v.claim.Name}
}

// isMarked reports whether a restore is writing to a claim. It is false for one that cannot be read, which its capture reports.
func (r *execution) isMarked(ctx context.Context, claim selection.Key) bool {
	live, _ := r.env.Cluster.Get(ctx, claimsResource.Path("v1", claim.Namespace, claim.Name))
	return live.Label(mark.Overwriting) != ""
}

// checkNotOverwritten returns errOverwritten if a restore is writing to one of the claims, or was seen to since they were planned.
func (r *execution) checkNotOverwritten(ctx context.Context, claims []selection.Key) error {
	for _, claim := range claims {
		if _, seen := r.overwritten.Load(claim); seen || r.isMarked(ctx, claim) {
			return fmt.Errorf("volume %s/%s: %w", claim.Namespace, claim.Name, errOverwritten)
		}
	}
	return nil
}

// watchRestores notes the claims that restores mark, since a restore may begin and end while a volume waits for its turn.
func (r *execution) watchRestores(ctx context.Context, claims []selection.Key) {
	namespaces := sets.New[string]()
	for _, claim := range claims {
		namespaces.Insert(claim.Namespace)
	}
	for kube.Sleep(ctx, overwritePoll) == nil {
		marked, _ := r.listLabelled(ctx, claimsResource, sets.List(namespaces), mark.Overwriting) // the next poll tries again
		for _, claim := range marked {
			r.overwritten.Store(selection.Key{Namespace: strings.Clone(claim.Namespace), Name: strings.Clone(claim.Name)}, true)
		}
	}
}

func claimsOf(volumes []*volume) (claims []selection.Key) {
	for _, v := range volumes {
		if v.claim != nil {
			claims = append(claims, claimKey(v))
		}
	}
	return claims
}

// claimsOfGroup returns those whose restore would spoil the group: its own, and any other for which one of its pods would be stopped.
// A claim that was marked before the plan was made is not among them.
func (p *plan) claimsOfGroup(g *group) []selection.Key {
	claims := sets.New(claimsOf(g.volumes)...).Insert(g.hookedClaims...)
	return claims.Delete(p.halfWritten...).UnsortedList()
}

// unlessOverwritten runs capture, and returns errOverwritten if a restore touched any of the volumes meanwhile.
func (r *execution) unlessOverwritten(ctx context.Context, volumes []*volume, capture func(context.Context) error) error {
	watched, end := context.WithCancelCause(ctx)
	look := func(ctx context.Context) {
		if err := r.checkNotOverwritten(ctx, claimsOf(volumes)); err != nil {
			end(err)
		}
	}
	defer end(nil)
	go func() {
		for kube.Sleep(watched, overwritePoll) == nil {
			look(watched)
		}
	}()
	err := capture(watched)
	if err == nil {
		look(watched)
	}
	if cause := context.Cause(watched); errors.Is(cause, errOverwritten) {
		return cause
	}
	return err
}

// failOrStartAgain is failAll for an error that may be errOverwritten.
func (r *execution) failOrStartAgain(ctx context.Context, err error, volumes ...*volume) error {
	if r.mayStartAgain && errors.Is(err, errOverwritten) {
		return err
	}
	return failAll(ctx, err, volumes...)
}
