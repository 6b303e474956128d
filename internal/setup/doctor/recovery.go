package doctor

import (
	"fmt"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/engine/catalog"
	"cofferdam.dev/cofferdam/internal/option"
)

func endRecovery() string {
	return fmt.Sprintf("Restore the applications, and then run `cofferdam schedule unpause %s`.", option.All)
}

// checkRecovery reports a recovery that has not ended, and whether a location has what the next one needs.
func (d *doctor) checkRecovery(l *v1alpha1.BackupStorageLocation) {
	found := d.of(Recovery, l.Name)
	switch stored := meta.FindStatusCondition(l.Status.Conditions, v1alpha1.ConditionConfigurationStored); {
	case catalog.IsRecovering(l):
		found.warn(endRecovery(), "it was recovered, and none of its older backups expires yet")
	case stored == nil:
	case stored.Status == metav1.ConditionTrue:
		found.ok("it has the Schedules, the locations and the installation's settings")
	default:
		found.warn("Mend the cause. The operator keeps trying.", "it lacks the present Schedules, locations and settings: %s", stored.Message)
	}
}
