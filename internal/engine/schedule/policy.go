package schedule

import (
	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/engine/catalog"
)

// Policies returns the retention policy of each Schedule, keyed by the label value that its Backups carry.
func Policies(schedules []v1alpha1.Schedule) catalog.Policies {
	policies := catalog.Policies{}
	for _, s := range schedules {
		policy := catalog.Policy{Retention: s.Spec.Retention, Created: s.CreationTimestamp.Time, Recovering: catalog.IsRecovering(&s)}
		if timetable, err := Parse(s.Spec.Schedule, s.Spec.TimeZone); err == nil {
			policy.Zone = timetable.Zone()
		}
		policies[catalog.Label(s.Name)] = policy
	}
	return policies
}
