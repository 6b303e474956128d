package service

import (
	"cmp"
	"context"
	"errors"
	"io"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/engine/restore"
)

// RunOptions say what the caller expects of a run that may go on elsewhere. In direct mode every run is awaited.
type RunOptions struct {
	Wait bool
	// NeedsReport refuses, with ErrNotAwaited, a run that would only be handed over.
	NeedsReport bool
}

// ErrNotAwaited means that nothing was started, since there would be no report to return.
var ErrNotAwaited = errors.New("a run that is not awaited has no report yet")

// Result is how far a backup or restore has come.
type Result struct {
	Name   string
	Status v1alpha1.RunStatus
	// Report is nil if there is none, or it cannot be read.
	Report *v1alpha1.Report
	// Pending says that it was handed over and not awaited. Joined adds that an earlier request had started it.
	Pending, Joined bool
	// Unrecorded says that no repository has the report, so it cannot be read again.
	Unrecorded bool
}

// Submission says how a run came to be with the operator, in words that follow its name.
func (r Result) Submission() string {
	if r.Joined {
		return "was submitted before, and has not ended"
	}
	return "submitted"
}

// ResumableError comes from work that carries on where it stopped when it is asked for again.
type ResumableError struct{ Err error }

func (e ResumableError) Error() string { return e.Err.Error() }
func (e ResumableError) Unwrap() error { return e.Err }

// DetachedError ends a wait for work that the operator goes on with. Hint tells the user so.
type DetachedError struct {
	Err  error
	Hint string
}

func (e DetachedError) Error() string { return e.Err.Error() }
func (e DetachedError) Unwrap() error { return e.Err }

// ErrNoRecord is why a run of the operator's has nothing to read: it has not ended, or left nothing.
var ErrNoRecord = errors.New("no repository has it")

// Run is a backup or restore that was looked up by name, with what a repository has of it.
type Run[T, S any] struct {
	// NotFound says why there is nothing else, not even Object.
	NotFound error
	Object   T
	// Log writes its log, which the operator has even while Unreadable is set.
	Log func(ctx context.Context, w io.Writer) error

	// Unreadable says why the rest is not set, which happens only with the operator.
	Unreadable error
	Stored     S
	// Location is the operator's location that has it.
	Location *v1alpha1.BackupStorageLocation
}

// Err says why Stored is not set.
func (r Run[T, S]) Err() error { return cmp.Or(r.NotFound, r.Unreadable) }

type (
	// Backup is a backup to read.
	Backup = Run[*v1alpha1.Backup, Contents]
	// Restore is a restore to read.
	Restore = Run[*v1alpha1.Restore, RestoreContents]
)

// PhaseUnreadable is listed, never stored, for a record that is damaged or newer than this program.
const PhaseUnreadable v1alpha1.Phase = "Unreadable"

// PhaseOf is New for a run that the operator has not taken up.
func PhaseOf(status v1alpha1.RunStatus) v1alpha1.Phase {
	return cmp.Or(status.Phase, v1alpha1.PhaseNew)
}

// RestoreName is the name of a restore that was given none.
func RestoreName(spec v1alpha1.RestoreSpec, at time.Time) string {
	return restore.NameAt(cmp.Or(spec.BackupName, spec.ScheduleName, "lost"), at)
}

// Doing returns what the operator last said of a run that has not ended: why it waits, or that it works.
func Doing(status v1alpha1.RunStatus) string {
	for _, kind := range []string{v1alpha1.ConditionStalled, v1alpha1.ConditionReconciling} {
		if meta.IsStatusConditionTrue(status.Conditions, kind) {
			return meta.FindStatusCondition(status.Conditions, kind).Message
		}
	}
	return ""
}
