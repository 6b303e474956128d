package location

import (
	"k8s.io/apimachinery/pkg/api/meta"

	"cofferdam.dev/cofferdam/api/v1alpha1"
)

// Task is a kind of maintenance.
type Task string

// The kinds of maintenance.
const (
	Prune  Task = "prune"
	Verify Task = "verify"
	Copy   Task = "copy"
	Drill  Task = "drill"
	// Move has no schedule: it is due while the location has moveTo.
	Move Task = "move"
)

// InProgress is a task's message while it runs, and after the operator was killed during it.
const InProgress = "in progress"

// Tasks lists them.
var Tasks = []Task{Prune, Verify, Copy, Drill, Move}

// Record returns where a location's status tells of the task, and the type of the condition that says how it last went.
func (t Task) Record(status *v1alpha1.BackupStorageLocationStatus) (record *v1alpha1.Chore, condition string) {
	switch t {
	case Prune:
		return &status.Prune, "Pruned"
	case Verify:
		return &status.Verify, v1alpha1.ConditionVerified
	case Copy:
		return &status.Copy, "Copied"
	case Move:
		return &status.Move, "Moved"
	default:
		return &status.Drill, "Drilled"
	}
}

// Failure says how the task failed when it last ran in a location, or is empty.
func (t Task) Failure(status *v1alpha1.BackupStorageLocationStatus) string {
	if _, kind := t.Record(status); meta.IsStatusConditionFalse(status.Conditions, kind) {
		return "the last " + string(t) + " failed: " + meta.FindStatusCondition(status.Conditions, kind).Message
	}
	return ""
}
