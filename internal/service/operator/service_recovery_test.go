package operator

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/engine/catalog"
)

// A cluster that was emptied, or made from a snapshot of etcd, has the lost one's UID and name.
func TestAClusterThatRecoversItselfRestoresNoBackupFromAfterTheLoss(t *testing.T) {
	began := time.Now().Add(-time.Hour)
	l := &v1alpha1.BackupStorageLocation{}
	l.CreationTimestamp, l.Annotations = metav1.NewTime(began), map[string]string{catalog.RecoveringAnnotation: "same/prod"}
	l.Status.ClusterUID, l.Status.ClusterName = "same", "prod"
	s := &shelf{location: l}
	for name, at := range map[string]time.Time{"good": began.Add(-time.Minute), "empty": began.Add(time.Minute)} {
		b := &v1alpha1.Backup{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{v1alpha1.ScheduleLabel: "nightly"}}}
		b.Status.ClusterUID, b.Status.ClusterName, b.Status.Phase, b.Status.StartTimestamp = "same", "prod", v1alpha1.PhaseCompleted, new(metav1.NewTime(at))
		s.backups = append(s.backups, b)
	}
	require.Equal(t, "good", s.newest(&v1alpha1.Schedule{ObjectMeta: metav1.ObjectMeta{Name: "nightly"}}, catalog.IsGood).Name)
}
