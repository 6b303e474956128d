package objects

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/engine/restore/attempt"
	"cofferdam.dev/cofferdam/internal/kube"
)

// BackendTimeout is how long the pods of a webhook, an API or a provisioner, just restored, may take to answer.
const BackendTimeout = 2 * time.Minute

var errBeingDeleted = errors.New("an object of this name is being deleted, and its finalizers have not let it go")

// retry tries the refused objects again for as long as some get through.
func (r *Restorer) retry(ctx context.Context) error {
	for len(r.refused) > 0 && !r.DryRun {
		again := r.refused
		r.refused = nil
		if err := r.tryEach(ctx, again); err != nil || len(r.refused) == len(again) {
			return err
		}
	}
	return nil
}

// retryWithWaits also waits out the refusals that time alone may cure.
func (r *Restorer) retryWithWaits(ctx context.Context) error {
	start := time.Now()
	startedPods := r.startedPods()
	worthWaiting := func(it *Item) bool { return time.Since(start) < retryWindow(it, startedPods) }
	for !r.DryRun && slices.ContainsFunc(r.refused, worthWaiting) {
		if err := kube.Sleep(ctx, attempt.PollInterval+time.Since(start)/10); err != nil {
			return err
		}
		if err := r.holding(ctx, r.refused, r.retry); err != nil {
			return err
		}
	}
	return nil
}

func retryWindow(it *Item, startedPods bool) time.Duration {
	err := it.Refusal
	switch {
	case err == nil:
		return 0
	case apierrors.IsServiceUnavailable(err) || (apierrors.IsInternalError(err) && strings.Contains(err.Error(), "webhook")):
		if startedPods {
			return BackendTimeout
		}
	case errors.Is(err, errBeingDeleted) || (apierrors.IsNotFound(err) && it.Kind.Captured.Custom()):
		return attempt.LagTimeout
	}
	return 0
}

// startedPods reports whether this run created anything that may become a backend.
func (r *Restorer) startedPods() bool {
	return !r.Drill && slices.ContainsFunc(r.Contents.items, func(it *Item) bool {
		_, isWorkload := kube.PodTemplatePath(it.Kind.Name)
		return isWorkload && (it.Result.Outcome == v1alpha1.OutcomeCreated || it.Result.Outcome == v1alpha1.OutcomeUpdated)
	})
}

func (r *Restorer) giveUpOnRefused(context.Context) error {
	for _, it := range r.refused {
		if it.Refusal != nil {
			it.GiveUp()
		}
	}
	r.refused = nil
	return nil
}

// GiveUp fails a refused item, with the last refusal as its message.
func (it *Item) GiveUp() {
	reason := v1alpha1.ReasonRefused
	if it.Live.Load() != nil && errors.Is(it.Refusal, errUnfinished) {
		reason = v1alpha1.ReasonIncomplete
	}
	message := it.Refusal.Error()
	// The server quotes the whole object when it cannot decode a patched one.
	if before, _, quotes := strings.Cut(message, `Invalid value: "{`); quotes && it.Is(kube.Secrets) {
		message = before + "Invalid value: (hidden)"
	}
	it.Fail(reason, "%s", message)
}
