package mover

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"cofferdam.dev/cofferdam/internal/kube"
)

const (
	// maxAttempts bounds the tries for one volume.
	maxAttempts = 4
	// The pause before another attempt starts at firstPause, and grows by pauseFactor.
	firstPause  = 500 * time.Millisecond
	pauseFactor = 4
	// worthwhile is how long credentials must last for their lapse not to count as a failure.
	worthwhile = 2 * time.Minute
)

// transientError is a fault that another attempt may not meet.
type transientError struct{ error }

func (e transientError) Unwrap() error { return e.error }

func transientf(format string, args ...any) error {
	return transientError{fmt.Errorf(format, args...)}
}

func isTransient(err error) bool { return errors.As(err, &transientError{}) }

// unlessRefused marks the error of an API request as transient, unless the server has said no.
func unlessRefused(err error) error {
	if status, answered := errors.AsType[*apierrors.StatusError](err); answered {
		if code := status.ErrStatus.Code; code < http.StatusInternalServerError && code != http.StatusTooManyRequests {
			return err
		}
	}
	if err == nil {
		return nil
	}
	return transientError{err}
}

// setupError is a fault of the image, the cluster or the store rather than of one volume.
type setupError struct{ error }

func (e setupError) Unwrap() error { return e.error }

func setupf(format string, args ...any) error { return setupError{fmt.Errorf(format, args...)} }

// ErrImage matches the error of a mover or holder whose image cannot be pulled or run.
var ErrImage = errors.New("the image cannot be used")

type imageError struct{ error }

func (imageError) Is(target error) bool { return target == ErrImage }

func imagef(format string, args ...any) error {
	return setupError{imageError{fmt.Errorf(format, args...)}}
}

// nodeError is a setupError that only one node is known to have.
type nodeError struct {
	error
	node string
}

func (e nodeError) Unwrap() error { return e.error }

// onNode notes where a pod met a setupError.
func onNode(pod *corev1.Pod, err error) error {
	if pod == nil || !isScheduled(pod) || !errors.As(err, &setupError{}) {
		return err
	}
	return nodeError{err, pod.Spec.NodeName}
}

// retry repeats an attempt that met a transient fault. The error it returns is final.
func retry[T any](ctx context.Context, log *slog.Logger, attempt func() (T, error)) (T, error) {
	for n, pause := 1, firstPause; ; n, pause = n+1, pause*pauseFactor {
		began := time.Now()
		value, err := attempt()
		switch {
		case err != nil && ctx.Err() != nil && !errors.Is(err, ErrNotEnded):
			return value, context.Cause(ctx)
		case !isTransient(err):
			return value, err
		case errors.Is(err, errCredentialsExpired) && time.Since(began) > worthwhile:
			n, pause = 0, firstPause/pauseFactor // the next mover builds on this one's work
		case n == maxAttempts:
			return value, fmt.Errorf("gave up after %d attempts: %w", n, err)
		}
		log.Warn("trying again", "cause", err.Error())
		if err := kube.Sleep(ctx, pause); err != nil {
			return value, err
		}
	}
}
