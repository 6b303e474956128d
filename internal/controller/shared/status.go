package shared

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/storage/location"
)

// The limits of what a status holds.
const (
	// MaxMessage is also the most that an Event takes.
	MaxMessage  = 1024
	MaxMessages = 10
)

var conflictBackoff = wait.Backoff{Steps: 8, Duration: 5 * time.Millisecond, Factor: 2, Jitter: 1}

// Reread returns an object as the API server has it now. Another of its name counts as not found.
func Reread[T client.Object](ctx context.Context, o *Operator, known T) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	live := known.DeepCopyObject().(T)
	err := o.Live.Get(ctx, client.ObjectKeyFromObject(known), live)
	if err == nil && live.GetUID() != known.GetUID() {
		err = apierrors.NewNotFound(schema.GroupResource{Group: v1alpha1.Group}, known.GetName())
	}
	return live, err
}

// EditStatus applies edit to the object as it is now, and returns the result. It leaves known alone.
func EditStatus[T client.Object](ctx context.Context, o *Operator, known T, edit func(T)) (T, error) {
	return patchLive(ctx, o, known, edit, func(ctx context.Context, edited T, patch client.Patch) error {
		return o.Client.Status().Patch(ctx, edited, patch)
	})
}

// EditMeta is editStatus for labels and annotations.
func EditMeta[T client.Object](ctx context.Context, o *Operator, known T, edit func(T)) (T, error) {
	return patchLive(ctx, o, known, edit, func(ctx context.Context, edited T, patch client.Patch) error {
		return o.Client.Patch(ctx, edited, patch)
	})
}

// patchLive never updates: that would spell the spec's durations anew, which a run's spec forbids.
func patchLive[T client.Object](ctx context.Context, o *Operator, known T, edit func(T), send func(context.Context, T, client.Patch) error) (edited T, err error) {
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	err = retry.RetryOnConflict(conflictBackoff, func() error {
		live, err := Reread(ctx, o, known)
		if edited = live.DeepCopyObject().(T); err != nil {
			return err
		}
		if edit(edited); equality.Semantic.DeepEqual(live, edited) {
			return nil
		}
		return send(ctx, edited, UnlessChanged(live))
	})
	return edited, err
}

// UnlessChanged is a patch that fails if the object has changed since it was read.
func UnlessChanged(before client.Object) client.Patch {
	return client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{})
}

// Remove deletes an object, but not another that has taken its name.
func (o *Operator) Remove(ctx context.Context, object client.Object) error {
	err := o.Client.Delete(ctx, object, client.Preconditions{UID: new(object.GetUID())})
	if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
		return nil
	}
	return err
}

// Bounded cuts text to what a status may hold.
func Bounded(text string) string {
	const more = "…"
	if len(text) > MaxMessage {
		text = text[:MaxMessage-len(more)] + more
	}
	return strings.ToValidUTF8(text, "")
}

// MessagesOf returns the lines of an error, bounded in number and length.
func MessagesOf(err error) []string {
	lines := strings.Split(strings.TrimSpace(err.Error()), "\n")
	if len(lines) > MaxMessages {
		lines = append(lines[:MaxMessages-1], fmt.Sprintf("and %d more", len(lines)-MaxMessages+1))
	}
	for i := range lines {
		lines[i] = Bounded(lines[i])
	}
	return lines
}

// Conditions edits those of one object.
type Conditions struct {
	observed   *v1alpha1.Observed
	generation int64
}

// ConditionsAt edits conditions for work that began at a generation, which may no longer be the object's.
func ConditionsAt(generation int64, observed *v1alpha1.Observed) Conditions {
	return Conditions{observed, generation}
}

// Observe notes that the status speaks of the object's present spec.
func Observe(object client.Object, observed *v1alpha1.Observed) Conditions {
	observed.ObservedGeneration = object.GetGeneration()
	return Conditions{observed, object.GetGeneration()}
}

// Set sets a condition to True or False.
func (c Conditions) Set(kind string, holds bool, reason, message string) {
	status := metav1.ConditionFalse
	if holds {
		status = metav1.ConditionTrue
	}
	meta.SetStatusCondition(&c.observed.Conditions, metav1.Condition{
		Type: kind, Status: status, Reason: reason, Message: Bounded(message), ObservedGeneration: c.generation,
	})
}

// SetOnlyIf is for the conditions that are absent unless they hold.
func (c Conditions) SetOnlyIf(kind string, holds bool, reason, message string) {
	if holds {
		c.Set(kind, true, reason, message)
	} else {
		c.Remove(kind)
	}
}

// Remove removes a condition.
func (c Conditions) Remove(kind string) { meta.RemoveStatusCondition(&c.observed.Conditions, kind) }

// RunStatus takes a Backup or a Restore, as does kindOf.
func RunStatus(object client.Object) *v1alpha1.RunStatus {
	if b, isBackup := object.(*v1alpha1.Backup); isBackup {
		return &b.Status.RunStatus
	}
	return &object.(*v1alpha1.Restore).Status.RunStatus
}

// KindOf returns Backup or Restore.
func KindOf(object client.Object) string {
	if _, isBackup := object.(*v1alpha1.Backup); isBackup {
		return v1alpha1.BackupKind
	}
	return v1alpha1.RestoreKind
}

// MarkWorking says what an unfinished run is doing.
func MarkWorking(object client.Object, reason, message string) {
	status := RunStatus(object)
	status.Phase = cmp.Or(status.Phase, v1alpha1.PhaseNew)
	c := Observe(object, &status.Observed)
	c.Set(v1alpha1.ConditionReady, false, string(status.Phase), "")
	c.Set(v1alpha1.ConditionReconciling, true, reason, message)
}

// MarkEnded gives a run the conditions that go with its phase.
func MarkEnded(object client.Object) {
	status := RunStatus(object)
	status.FailureReason, status.Progress.Step = Bounded(status.FailureReason), ""
	c := Observe(object, &status.Observed)
	c.Set(v1alpha1.ConditionReady, status.Phase == v1alpha1.PhaseCompleted, string(status.Phase), Summary(status))
	c.SetOnlyIf(v1alpha1.ConditionStalled, status.Phase == v1alpha1.PhaseFailed, string(status.Phase), status.FailureReason)
	c.Remove(v1alpha1.ConditionReconciling)
	changes := SharpChanges(object)
	c.SetOnlyIf(v1alpha1.ConditionSharpChange, changes != "", "Found", changes)
}

// SharpChanges describes those that a run has found, or is empty.
func SharpChanges(object client.Object) string {
	var lines []string
	if b, isBackup := object.(*v1alpha1.Backup); isBackup {
		for _, change := range b.Status.SharpChanges {
			lines = append(lines, change.String())
		}
	}
	return strings.Join(lines, ". ")
}

// Summary describes a run's result in one line.
func Summary(status *v1alpha1.RunStatus) string {
	return cmp.Or(status.FailureReason, fmt.Sprintf("errors: %d, warnings: %d", status.Errors, status.Warnings))
}

// TakeStatus gives an object the status of the engine's copy of it, and keeps what only the operator knows.
func TakeStatus(object, from client.Object) {
	own := *RunStatus(object)
	switch object := object.(type) {
	case *v1alpha1.Backup:
		object.Status = *from.(*v1alpha1.Backup).Status.DeepCopy()
	case *v1alpha1.Restore:
		object.Status = *from.(*v1alpha1.Restore).Status.DeepCopy()
	}
	status := RunStatus(object)
	status.Observed, status.Attempts, status.Progress = own.Observed, own.Attempts, own.Progress
	status.StartTimestamp = cmp.Or(own.StartTimestamp, status.StartTimestamp)
}

// Announce records an Event, which is a warning unless the news is good.
func (o *Operator) Announce(object client.Object, good bool, reason, message string) {
	kind := corev1.EventTypeWarning
	if good {
		kind = corev1.EventTypeNormal
	}
	o.Events.Eventf(object, nil, kind, reason, reason, "%s", Bounded(message))
}

// IsAbout reports whether a status is that of the place that a location names now, whatever else was edited.
func IsAbout(status *v1alpha1.BackupStorageLocationStatus, l *v1alpha1.BackupStorageLocation) bool {
	found := meta.FindStatusCondition(status.Conditions, ConditionFound)
	return status.ObservedGeneration == l.Generation || found != nil && found.Message == Bounded(location.Place(l.Spec))
}
