package catalog

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"cofferdam.dev/cofferdam/api/v1alpha1"
)

var keepOne = Policies{"nightly": {Retention: v1alpha1.Retention{KeepLast: 1}, Zone: time.UTC}}

// hourApart returns backups an hour apart, and a time just after them.
func hourApart(n int) (backups []*v1alpha1.Backup, now time.Time) {
	now = time.Date(2025, 1, 1, 0, 0, 0, 0, time.UTC)
	for i := range n {
		b := &v1alpha1.Backup{}
		b.Name, b.UID, b.Labels = fmt.Sprint(i), types.UID(fmt.Sprint("uid-", i)), map[string]string{v1alpha1.ScheduleLabel: "nightly"}
		b.Status.Phase, b.Status.StartTimestamp = v1alpha1.PhaseCompleted, new(metav1.NewTime(now))
		backups, now = append(backups, b), now.Add(time.Hour)
	}
	return backups, now
}

func findsChange(after, before *v1alpha1.Backup) {
	after.Status.SharpChanges = append(after.Status.SharpChanges, v1alpha1.SharpChange{
		Source: "directory", Message: "it is gone", LastBefore: v1alpha1.BackupRef{Name: before.Name, UID: string(before.UID), Started: *before.Status.StartTimestamp},
	})
}

func keptNames(backups []*v1alpha1.Backup, now time.Time) (names []string) {
	for _, v := range Anyone().Judge(backups, keepOne, now) {
		if v.Keep {
			names = append(names, v.Backup.Name)
		}
	}
	return names
}

func placeHolds(backups []*v1alpha1.Backup, now time.Time) (names []string) {
	for _, due := range Anyone().DueHolds(backups, now) {
		due.Place(due.Backup)
		due.Answer(due.After)
		names = append(names, due.Backup.Name)
	}
	return names
}

func TestTheLifeOfAnAutomaticHold(t *testing.T) {
	b, now := hourApart(5)
	findsChange(b[2], b[1])
	require.Equal(t, []string{"4", "2", "1"}, keptNames(b, now), "the hold is not written yet")
	require.Empty(t, Anyone().DueHolds(b, now.Add(AutoHoldPeriod)))
	require.Empty(t, Owner{}.DueHolds(b, now), "they are another cluster's")

	require.Equal(t, []string{"1"}, placeHolds(b, now))
	require.Equal(t, []string{"4", "1"}, keptNames(b, now))
	require.Contains(t, Alarms(b, now)["nightly"], "backup 1 is held")
	require.False(t, HasLapsed(b[1], now))
	require.True(t, HasLapsed(b[1], now.Add(AutoHoldPeriod)))
	require.Empty(t, Alarms(b, now.Add(AutoHoldPeriod)))

	b[1].Annotations[v1alpha1.HoldAnnotation] = "audit"
	require.False(t, HasLapsed(b[1], now.Add(AutoHoldPeriod)))
	delete(b[1].Annotations, v1alpha1.HoldAnnotation)
	require.Empty(t, placeHolds(b, now))
	require.Empty(t, Alarms(b[:3], now))
	require.Equal(t, []string{"4"}, keptNames(b, now))
}

func TestLaterChangesPushNoHoldOut(t *testing.T) {
	b, now := hourApart(9)
	for i := range 8 {
		findsChange(b[i+1], b[i])
	}
	require.Equal(t, []string{"0", "1", "2", "3", "4"}, placeHolds(b, now))
	require.Empty(t, placeHolds(b, now))
}

func TestAnOlderBackupStandsInForOneThatIsGone(t *testing.T) {
	b, now := hourApart(5)
	findsChange(b[4], b[2])
	require.Contains(t, Alarms(b[3:], now)["nightly"], "backup 4 found", "there is none to hold")
	require.Equal(t, []string{"1"}, placeHolds([]*v1alpha1.Backup{b[0], b[1], b[3], b[4]}, now))
}

func TestTheBackupBeforeAnUndecidedChangeStays(t *testing.T) {
	b, now := hourApart(4)
	b[2].Status.Undecided = []string{"uid-0"}
	require.Equal(t, []string{"2", "0"}, keptNames(b[:3], now))
	require.Equal(t, []string{"3"}, keptNames(b, now))
}

func TestAReleasedHoldDoesNotMoveToAnOlderBackup(t *testing.T) {
	b, now := hourApart(4)
	findsChange(b[2], b[1])
	require.Equal(t, []string{"1"}, placeHolds(b, now))
	left := []*v1alpha1.Backup{b[0], b[2]} // It was released, and has expired.
	require.Empty(t, Alarms(left, now))
	require.Empty(t, placeHolds(left, now))
}

func TestAReleaseDismissesNoLaterChange(t *testing.T) {
	b, now := hourApart(4)
	findsChange(b[1], b[0])
	require.Equal(t, []string{"0"}, placeHolds(b, now))
	delete(b[0].Annotations, v1alpha1.HoldAnnotation)
	findsChange(b[2], b[0]) // in another volume, where it took two runs to add up
	require.Equal(t, []string{"0"}, placeHolds(b, now))
}

func TestExpirySparesTheBackupBeforeAChangeWithoutASchedule(t *testing.T) {
	b, now := hourApart(4)
	for _, backup := range b {
		backup.Labels, backup.Status.Expiration = nil, backup.Status.StartTimestamp
	}
	findsChange(b[2], b[1])
	require.Equal(t, []string{"2", "1"}, keptNames(b, now))
	require.Empty(t, placeHolds(b, now))
	require.Empty(t, keptNames([]*v1alpha1.Backup{b[0], b[2], b[3]}, now), "deleting it by name ends that")
	require.Empty(t, keptNames(b, now.Add(AutoHoldPeriod)))
}
