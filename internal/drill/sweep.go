package drill

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/mover/mark"
	"cofferdam.dev/cofferdam/internal/restore"
)

// patience is the silence after which a drill is taken for dead. It is timed by this process's
// clock, so that a skewed one cannot condemn a drill that lives.
const patience = 20 * time.Second

// sweep removes what dead drills left, and returns warnings.
func (s scratch) sweep(ctx context.Context) (warnings []string) {
	dead, err := s.findDead(ctx)
	if err != nil {
		return []string{"dead drills could not be looked for: " + err.Error()}
	}
	for _, id := range dead {
		other := scratch{env: s.env, id: id}
		if err := errors.Join(restore.Abandon(ctx, s.env, other.restore()), other.remove(ctx)); err != nil {
			warnings = append(warnings, fmt.Sprintf("what the dead drill %s left could not be removed: %v", id, err))
		}
	}
	return warnings
}

// findDead watches the other drills until each has shown a sign of life, or patience has run out.
func (s scratch) findDead(ctx context.Context) ([]string, error) {
	suspects, err := byDrill(ctx, s.env.Cluster)
	delete(suspects, s.id)
	for began := time.Now(); err == nil && len(suspects) > 0 && time.Since(began) < patience; {
		if err = kube.Sleep(ctx, 2*pollInterval); err != nil {
			break
		}
		var drills map[string][]corev1.Namespace
		drills, err = byDrill(ctx, s.env.Cluster)
		maps.DeleteFunc(suspects, func(id string, before []corev1.Namespace) bool {
			return !slices.EqualFunc(before, drills[id], func(a, b corev1.Namespace) bool {
				return a.Annotations[mark.Heartbeat] == b.Annotations[mark.Heartbeat]
			})
		})
	}
	return slices.Sorted(maps.Keys(suspects)), err
}
