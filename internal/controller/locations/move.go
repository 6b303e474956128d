package locations

import (
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/controller/shared"
	"cofferdam.dev/cofferdam/internal/storage/location"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// moveRetry is how soon a move that failed is tried again. Other maintenance runs meanwhile.
const moveRetry = 5 * time.Minute

// startMove reports whether a move was due.
func (c *Reconciler) startMove(ctx context.Context, l *v1alpha1.BackupStorageLocation, state *locationState) bool {
	task := MaintenanceTask{task: location.Move, do: c.move}
	record, kind := location.Move.Record(&l.Status)
	verdict := meta.FindStatusCondition(l.Status.Conditions, kind)
	failed := verdict != nil && verdict.Status == metav1.ConditionFalse
	if l.Spec.MoveTo == nil {
		if failed { // It was called off.
			c.markUnscheduled(ctx, l, task, nil)
		}
		return false
	}
	// One that was killed may have closed the old repository, so it goes on at once.
	if failed && record.Message != location.InProgress && verdict.ObservedGeneration == l.Generation && time.Since(state.moveTried) < moveRetry {
		return false
	}
	state.moveTried = time.Now()
	c.start(l, state, task)
	return true
}

func (c *Reconciler) move(ctx context.Context, l *v1alpha1.BackupStorageLocation, repo *repository.Repository) (string, error) {
	to := l.Spec.MoveTo
	if l.Spec.AccessMode == v1alpha1.AccessReadOnly {
		return "", badinput.Errorf("location %s is ReadOnly", l.Name)
	}
	target, err := c.Repos.Config(ctx, location.Moved(l))
	if err != nil {
		return "", fmt.Errorf("moveTo: %w", err)
	}
	target.Lock = repository.ObjectLock{Mode: repository.LockMode(to.LockMode), Period: to.LockPeriod.Duration}
	defer c.Repos.Forget(l.Name) // It ends the reservation.
	result, err := repo.Maintenance().MoveTo(ctx, target, repository.MoveOptions{
		RotateKey: to.RotateKey, NoLock: to.NoLock, Patience: repository.MovePatience,
		Idle: func() bool { return c.Repos.Reserve(l.Name) },
		Waiting: func() {
			c.Announce(l, true, "MoveWaiting", "the backups are copied; waiting for the runs that use the old repository")
		},
	})
	if err != nil {
		return "", err
	}
	// The old repository is closed, so the location must follow even if it has been edited meanwhile.
	ending, stop := shared.WithGrace(c.Life, shared.FinalCheckTimeout)
	defer stop()
	followed := false
	err = shared.RetryUntilDone(ending, func() error {
		_, err := shared.EditMeta(ending, c.Operator, l, func(live *v1alpha1.BackupStorageLocation) {
			if location.Place(live.Spec) == location.Place(l.Spec) {
				live.Spec.MoveTo = to
				live.Spec = location.Moved(live).Spec
			}
			followed = location.Place(live.Spec) == location.Place(location.Moved(l).Spec)
		})
		return err
	})
	if err == nil && !followed {
		err = errors.New("the backups have moved, but the location was pointed at a third place meanwhile")
	}
	return c.passOn(l, location.Move, result.Summary()+" to "+target.Location.Place(), result.Warnings), err
}
