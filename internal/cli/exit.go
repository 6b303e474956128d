package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/service"
)

// The exit statuses, which scripts depend on.
const (
	exitCompleted = 0
	exitFailed    = 1
	exitUsage     = 2
	exitPartial   = 3
)

// errPartial ends a command whose output lists what failed.
var errPartial = errors.New("partially failed")

func (c *console) exitStatus(ctx context.Context, err error, respell func(string) string) int {
	switch {
	case err == nil:
		return exitCompleted
	case errors.Is(err, errPartial):
		return exitPartial
	case badinput.Is(err):
		c.meter.Noticef("Error: %s", respell(err.Error()))
		return exitUsage
	case ctx.Err() != nil && onlyCancelled(err):
		c.meter.Noticef("Interrupted.%s", respell(hintOf(err)))
		return exitFailed
	default:
		c.meter.Noticef("Error: %s", respell(err.Error()))
		return exitFailed
	}
}

// onlyCancelled is false if err holds more news than the interruption, such as a failed cleanup.
func onlyCancelled(err error) bool {
	for ; err != nil; err = errors.Unwrap(err) {
		if joined, ok := err.(interface{ Unwrap() []error }); ok {
			for _, part := range joined.Unwrap() {
				if !onlyCancelled(part) {
					return false
				}
			}
			return true
		}
		if errors.Unwrap(err) == nil {
			return errors.Is(err, context.Canceled)
		}
	}
	return false
}

func hintOf(err error) string {
	if detached, ok := errors.AsType[service.DetachedError](err); ok {
		return " " + detached.Hint
	}
	if errors.As(err, &service.ResumableError{}) {
		return " Run the same command again to resume."
	}
	return ""
}

// phaseError turns the phase of a run that returned no error into its exit status.
func phaseError(status v1alpha1.RunStatus) error {
	if len(status.ValidationErrors) > 0 {
		return badinput.Errorf("%s", strings.Join(status.ValidationErrors, "; "))
	}
	switch status.Phase {
	case v1alpha1.PhaseCompleted:
		return nil
	case v1alpha1.PhasePartiallyFailed:
		return errPartial
	default:
		return fmt.Errorf("the run ended as %s: %s", status.Phase, status.FailureReason)
	}
}
