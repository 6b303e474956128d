package schedule

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	_ "cofferdam.dev/cofferdam/internal/cli/flagname" // messages name flags
	"cofferdam.dev/cofferdam/internal/engine/catalog"
)

func TestNewBackup(t *testing.T) {
	const class = "velero.io/csi-volumesnapshot-class_disk"
	s := &v1alpha1.Schedule{ObjectMeta: metav1.ObjectMeta{
		Namespace: "cofferdam", Name: "nightly", UID: "1", Labels: map[string]string{"team": "a"},
		Annotations: map[string]string{class: "gold", corev1.LastAppliedConfigAnnotation: "{}", v1alpha1.DeleteAnnotation: "true"},
	}}
	s.Spec.Template.SnapshotClasses = []v1alpha1.SnapshotClass{{Driver: "files", Class: "silver"}}
	b := NewBackup(s, at(t, "2025-06-01T02:30:00+02:00"))
	require.Equal(t, metav1.ObjectMeta{
		Namespace: "cofferdam", Name: "nightly-20250601003000", Annotations: map[string]string{class: "gold"},
		Labels: map[string]string{"team": "a", v1alpha1.ScheduleLabel: "nightly", "velero.io/schedule-name": "nightly"},
	}, b.ObjectMeta)
	require.Equal(t, s.Spec.Template, b.Spec)

	s.Spec.Template.Metadata = v1alpha1.Metadata{Labels: map[string]string{"tier": "1"}, Annotations: map[string]string{class: "bronze"}}
	s.Spec.UseOwnerReferencesInBackup = new(true)
	b = NewBackup(s, time.Now())
	require.Equal(t, map[string]string{"tier": "1", v1alpha1.ScheduleLabel: "nightly", "velero.io/schedule-name": "nightly"}, b.Labels)
	require.Equal(t, "bronze", b.Annotations[class])
	require.Equal(t, s.UID, b.OwnerReferences[0].UID)
}

func TestNamesAreValidAndTellClustersApart(t *testing.T) {
	moment := at(t, "2025-06-01T00:00:00Z")
	require.Equal(t, "nightly-east-20250601000000", BackupName("nightly", "east", moment))
	seen := map[string]bool{}
	for _, schedule := range []string{"a", strings.Repeat("a", 238), strings.Repeat("a.", 118) + "b"} {
		require.Empty(t, validation.IsValidLabelValue(catalog.Label(schedule)))
		for _, cluster := range []string{"default", "east", "East", "arn:aws:eks/prod"} {
			name := BackupName(schedule, cluster, moment)
			require.Empty(t, validation.IsDNS1123Subdomain(name), name)
			require.False(t, seen[name], name)
			seen[name] = true
		}
	}
}

func TestValidate(t *testing.T) {
	require.NoError(t, Validate(v1alpha1.ScheduleSpec{Schedule: "@daily"}))
	for want, change := range map[string]func(*v1alpha1.ScheduleSpec){
		"--keep-weekly":            func(s *v1alpha1.ScheduleSpec) { s.Retention.KeepWeekly = -1 },
		"template.metadata.labels": func(s *v1alpha1.ScheduleSpec) { s.Template.Metadata.Labels = map[string]string{"a": "b c"} },
		"--include-namespaces":     func(s *v1alpha1.ScheduleSpec) { s.Template.IncludedNamespaces = []string{"a b"} },
		"parallelism":              func(s *v1alpha1.ScheduleSpec) { s.Template.Transfer.Parallelism = 1000 },
	} {
		spec := v1alpha1.ScheduleSpec{Schedule: "@daily"}
		change(&spec)
		require.ErrorContains(t, Validate(spec), want)
		require.True(t, badinput.Is(Validate(spec)))
	}
}

func TestAdvance(t *testing.T) {
	timetable := parse(t, "@hourly", "")
	s := &v1alpha1.Schedule{ObjectMeta: metav1.ObjectMeta{CreationTimestamp: metav1.NewTime(at(t, "2025-01-01T00:10:00Z"))}}
	dueAt := func(clock string, busy bool) string {
		due, isDue := timetable.Advance(s, busy, at(t, "2025-01-01T"+clock+":00Z"))
		if !isDue {
			return "none"
		}
		return due.Format("15:04")
	}
	require.Equal(t, "none", dueAt("00:10", false), "a new schedule waits for its time")
	require.Equal(t, "01:00", dueAt("01:00", false))
	require.Equal(t, "none", dueAt("01:00", false))
	require.Equal(t, "none", dueAt("02:00", true), "backups do not overlap")
	require.Equal(t, "02:00", dueAt("02:20", false))
	require.Equal(t, "07:00", dueAt("07:30", false), "one backup catches up")
	require.Equal(t, "none", dueAt("07:31", false))
	require.Equal(t, "none", dueAt("06:10", false), "a clock that is set back a little repeats nothing")

	s.Spec.Paused = true
	require.Equal(t, "none", dueAt("09:00", false))
	s.Spec.Paused = false
	require.Equal(t, "09:00", dueAt("09:30", false))

	s.Spec.Paused, s.Spec.SkipImmediately = true, new(true)
	require.Equal(t, "none", dueAt("09:40", false))
	s.Spec.Paused = false
	require.Equal(t, "none", dueAt("11:30", false), "what is due at unpausing is skipped")
	require.Equal(t, "none", dueAt("11:31", false))
	require.Equal(t, at(t, "2025-01-01T12:00:00Z"), s.Status.NextBackup.Time)
	require.Equal(t, "14:00", dueAt("14:30", false), "downtime is still made up for")

	nextYear := metav1.NewTime(at(t, "2026-01-01T00:00:00Z"))
	s.Status.LastBackup, s.Status.LastSkipped = &nextYear, &nextYear
	require.Equal(t, "15:00", dueAt("15:00", false), "a clock that was once far ahead stops nothing")
	s.CreationTimestamp, s.Status.LastBackup = nextYear, nil
	require.Equal(t, "16:00", dueAt("16:00", false))
	require.Equal(t, "none", dueAt("16:01", false))
}
