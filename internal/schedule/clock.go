package schedule

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// clockSlack is how far clocks may differ, or be set back, before a time that one of them gave is taken for wrong.
const clockSlack = time.Hour

// IsAhead reports whether a time, of something that has happened, can only have come from a wrong clock.
// To count from it would stop the work until that time comes.
func IsAhead(at, now time.Time) bool { return at.After(now.Add(clockSlack)) }

// Believed returns at, or nil if it is ahead.
func Believed(at *metav1.Time, now time.Time) *metav1.Time {
	if at == nil || IsAhead(at.Time, now) {
		return nil
	}
	return at
}

// Created returns when an object was made. If that is ahead, it is taken to be long ago, so that its work is due.
func Created(object metav1.Object, now time.Time) time.Time {
	if created := object.GetCreationTimestamp().Time; !IsAhead(created, now) {
		return created
	}
	return time.Unix(0, 0)
}
