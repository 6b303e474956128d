package shared

import (
	"context"
	"errors"
	"net"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

const (
	// An outage is sat out for about half an hour, besides the minutes that each try holds on.
	passingTries = 36
	unknownTries = 3
	longestPause = time.Minute
)

// mendedByPeople are the faults of a repository that waiting does not mend.
var mendedByPeople = []error{
	repository.ErrWrongKey, repository.ErrNotInitialized, repository.ErrNoBucket, repository.ErrRefused, repository.ErrReadOnly,
	repository.ErrOtherRepository, repository.ErrNameTaken, repository.ErrNewerFormat, repository.ErrCorrupt, errors.ErrUnsupported,
}

// unreachableError is a failure to open a location that has no known cause.
type unreachableError struct{ error }

func (e unreachableError) Unwrap() error { return e.error }

// IsLasting reports whether trying again is pointless until a person acts.
func IsLasting(err error) bool {
	return badinput.Is(err) || apierrors.IsForbidden(err) ||
		slices.ContainsFunc(mendedByPeople, func(known error) bool { return errors.Is(err, known) })
}

// isOutage reports whether the store or the API server is away, or the location is about to name another store.
func isOutage(err error) bool {
	var status apierrors.APIStatus
	if errors.As(err, &status) {
		return status.Status().Code >= 500 || apierrors.IsTooManyRequests(err) || apierrors.IsUnauthorized(err)
	}
	return repository.IsPassing(err) || errors.Is(err, repository.ErrMoved) || errors.Is(err, kube.ErrUnreachable) || errors.As(err, &unreachableError{}) || errors.As(err, new(*net.OpError))
}

// AttemptsFor returns how often a run is tried, if it keeps ending in err.
func AttemptsFor(err error) int {
	switch {
	case IsLasting(err):
		return 1
	case isOutage(err):
		return passingTries
	default:
		return unknownTries
	}
}

// PauseAfter is how long to wait after a failed try, counted from 1.
func PauseAfter(try int) time.Duration { return min(time.Second<<min(try-1, 10), longestPause) }

// RetryUntilDone repeats a request to the API server until it is answered, or its object is gone.
func RetryUntilDone(ctx context.Context, request func() error) error {
	for try := 1; ; try++ {
		err := request()
		if err == nil || apierrors.IsNotFound(err) || kube.Sleep(ctx, min(PauseAfter(try), 10*time.Second)) != nil {
			return err
		}
	}
}
