package dumps

import (
	"testing"

	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/engine/restore/attempt"
	"cofferdam.dev/cofferdam/internal/engine/restore/volumes"
)

func TestAReplicaWithoutItsPrimaryFails(t *testing.T) {
	for primary, want := range map[v1alpha1.Outcome]v1alpha1.Outcome{
		v1alpha1.OutcomeLoaded: v1alpha1.OutcomeFilled, v1alpha1.OutcomeFailed: v1alpha1.OutcomeFailed, v1alpha1.OutcomeSkipped: v1alpha1.OutcomeFailed,
	} {
		v := &volumes.Volume{AwaitsDump: true, Result: v1alpha1.VolumeResult{Outcome: v1alpha1.OutcomeFilled}}
		replica := &load{replica: true, volumes: volumes.List{v}, result: v1alpha1.DumpResult{Outcome: v1alpha1.OutcomeSkipped}}
		a := &attempt.Attempt{Restore: &v1alpha1.Restore{}, DryRun: true, Drill: true} // so that no cluster is needed
		l := &Loader{Attempt: a, volumes: &volumes.Restorer{Attempt: a}, loads: []*load{replica, {result: v1alpha1.DumpResult{Outcome: primary}}}}
		l.settle(t.Context(), replica)
		require.Equal(t, want, v.Result.Outcome, primary)
	}
}
