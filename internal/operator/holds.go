package operator

import "cofferdam.dev/cofferdam/api/v1alpha1"

// IsHoldRecorded reports whether a Backup's record, if it has one, agrees with the object on its hold.
func IsHoldRecorded(b *v1alpha1.Backup) bool { return !isHoldPending(b) }
