package metrics

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/storage/location"
	"cofferdam.dev/cofferdam/test/testenv"
)

const monitoring = "../../../deploy/monitoring"

var midnight = time.Unix(864000, 0)

func hoursLater(hours time.Duration) *metav1.Time {
	return new(metav1.NewTime(midnight.Add(hours * time.Hour)))
}

// busyCluster has a daily schedule whose second backup failed, and which another cluster has too.
func busyCluster(context.Context) (*State, error) {
	backup := func(hours time.Duration, phase v1alpha1.Phase, cluster string) (b v1alpha1.Backup) {
		b.Labels = map[string]string{v1alpha1.ScheduleLabel: "nightly"}
		b.Status.RunStatus = v1alpha1.RunStatus{Phase: phase, StartTimestamp: hoursLater(hours), CompletionTimestamp: hoursLater(hours + 1), Bytes: 700}
		b.Status.ClusterUID = cluster
		return b
	}
	nightly := v1alpha1.Schedule{ObjectMeta: metav1.ObjectMeta{Name: "nightly"}, Spec: v1alpha1.ScheduleSpec{Schedule: "@daily"}}
	nightly.Status.LastSuccessfulBackup = hoursLater(0)
	unproven := v1alpha1.Schedule{ObjectMeta: metav1.ObjectMeta{Name: "unproven", CreationTimestamp: *hoursLater(25)}, Spec: nightly.Spec}
	l := v1alpha1.BackupStorageLocation{ObjectMeta: metav1.ObjectMeta{Name: "default"}}
	l.Status.Phase, l.Status.Verify.LastSuccess = v1alpha1.LocationAvailable, hoursLater(0)
	l.Status.Conditions = []metav1.Condition{{Type: v1alpha1.ConditionVerified, Status: metav1.ConditionFalse}}
	return &State{
		Now: hoursLater(26).Time, Schedules: []v1alpha1.Schedule{nightly, unproven}, Locations: []v1alpha1.BackupStorageLocation{l},
		Backups: []v1alpha1.Backup{
			backup(0, v1alpha1.PhaseCompleted, "here"), backup(24, v1alpha1.PhaseFailed, "here"), backup(25, v1alpha1.PhaseCompleted, "there"),
		},
		Own: func(b *v1alpha1.Backup) bool { return b.Status.ClusterUID == "here" }, UncoveredClaims: map[string]int{"shop": 2},
	}, nil
}

func page(t *testing.T, read func(context.Context) (*State, error), veleroNames bool) string {
	t.Helper()
	return served(t, counting(read, veleroNames))
}

func counting(read func(context.Context) (*State, error), veleroNames bool) *Metrics {
	m := New(read, veleroNames)
	m.Expect("nightly")
	m.Finished(Run{
		Kind: v1alpha1.BackupKind, Schedule: "nightly",
		Status: v1alpha1.RunStatus{Phase: v1alpha1.PhaseCompleted, MovedBytes: 300, StartTimestamp: hoursLater(0), CompletionTimestamp: hoursLater(1)},
		Report: &v1alpha1.Report{Volumes: []v1alpha1.VolumeResult{{Method: v1alpha1.VolumeMethodSnapshotCopy}, {Method: v1alpha1.VolumeMethodLiveCopy}}},
	})
	m.Finished(Run{Kind: v1alpha1.RestoreKind, Status: v1alpha1.RunStatus{Phase: v1alpha1.PhaseFailed, ValidationErrors: []string{"typo"}}})
	m.Maintained("default", location.Prune, time.Minute, errors.New("refused"))
	m.Deleted("nightly", nil)
	return m
}

func served(t *testing.T, m *Metrics) string {
	t.Helper()
	response := httptest.NewRecorder()
	promhttp.HandlerFor(m.Gatherer(), promhttp.HandlerOpts{}).ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	require.Equal(t, http.StatusOK, response.Code, response.Body)
	return response.Body.String()
}

func TestValues(t *testing.T) {
	require.Subset(t, strings.Split(page(t, busyCluster, true), "\n"), []string{
		`cofferdam_schedule_last_success_age_seconds{schedule="nightly"} 93600`,
		`cofferdam_schedule_last_success_age_seconds{schedule="unproven"} 3600`,
		`cofferdam_schedule_overdue_seconds{schedule="nightly"} 7200`,
		`cofferdam_schedule_overdue_seconds{schedule="unproven"} 0`,
		`cofferdam_schedule_last_run_completed{schedule="nightly"} 0`,
		`cofferdam_schedule_last_success_bytes{schedule="nightly"} 700`,
		`cofferdam_moved_bytes_total{kind="Backup",schedule="nightly"} 300`,
		`cofferdam_run_duration_seconds_sum{kind="Backup",schedule="nightly"} 3600`,
		`cofferdam_runs_finished_total{kind="Restore",phase="PartiallyFailed",schedule=""} 0`,
		`cofferdam_uncovered_claims{namespace="shop"} 2`,
		`cofferdam_maintenance_failing{location="default",task="verify"} 1`,
		`cofferdam_maintenance_runs_total{location="default",result="failure",task="prune"} 1`,
		`velero_backup_last_status{schedule="nightly"} 0`,
		`velero_backup_last_successful_timestamp{schedule="nightly"} 867600`,
		`velero_backup_total 3`,
		`velero_backup_deletion_success_total{schedule="nightly"} 1`,
		`velero_backup_location_status_gauge{backup_location_name="default"} 1`,
		`velero_csi_snapshot_success_total{backupName="",schedule="nightly"} 1`,
		`velero_restore_failed_total{schedule=""} 0`,
		`velero_restore_validation_failed_total{schedule=""} 1`,
		`velero_repo_maintenance_failure_total{repository_name="default"} 1`,
	})
	require.NotContains(t, page(t, busyCluster, false), "velero_")

	standby := page(t, func(context.Context) (*State, error) { return nil, nil }, false)
	require.Contains(t, standby, "\ncofferdam_operator_leading 0\n")
	require.NotContains(t, standby, "cofferdam_schedule_")
}

func TestTimesFromAClockThatWasAheadHideNothing(t *testing.T) {
	state, err := busyCluster(t.Context())
	require.NoError(t, err)
	ahead := hoursLater(9000)
	state.Backups[0].Status.StartTimestamp, state.Schedules[0].Status.LastSuccessfulBackup, state.Locations[0].Status.Verify.LastSuccess = ahead, ahead, ahead
	state.Schedules[0].CreationTimestamp = *hoursLater(0)
	text := page(t, func(context.Context) (*State, error) { return state, nil }, false)
	require.Subset(t, strings.Split(text, "\n"), []string{
		`cofferdam_schedule_last_success_age_seconds{schedule="nightly"} 93600`,
		`cofferdam_schedule_overdue_seconds{schedule="nightly"} 7200`,
		`cofferdam_schedule_last_run_completed{schedule="nightly"} 0`,
	})
	require.NotContains(t, text, "last_success_timestamp_seconds")
}

func TestWhatIsGoneLeavesNoSeries(t *testing.T) {
	m := counting(func(context.Context) (*State, error) { return &State{}, nil }, true)
	m.ForgetSchedule("nightly")
	m.ForgetLocation("default")
	m.Deleted("nightly", nil)
	m.Finished(Run{Kind: v1alpha1.BackupKind, Schedule: "nightly", Status: v1alpha1.RunStatus{Phase: v1alpha1.PhaseFailed}})
	require.NotRegexp(t, `"nightly"|"default"`, served(t, m))
	require.Contains(t, served(t, m), `cofferdam_backup_deletions_total{result="success",schedule=""} 1`)
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(text)
}

func TestEveryMetricThatIsNamedIsExported(t *testing.T) {
	exported, manual := page(t, busyCluster, false), read(t, "../../../docs/reference/metrics.md")
	for _, text := range []string{read(t, monitoring+"/alerts.yaml"), read(t, monitoring+"/dashboard.json"), manual} {
		names := regexp.MustCompile(`cofferdam_[a-z_]+`).FindAllString(text, -1)
		require.NotEmpty(t, names)
		for _, name := range names {
			require.Regexp(t, `\n(# TYPE )?`+name+`[ {]`, exported)
		}
	}
	for _, family := range regexp.MustCompile(`# TYPE (\w+)`).FindAllStringSubmatch(exported, -1) {
		require.Contains(t, manual, "`"+family[1]+"`")
	}
}

func promtool(t *testing.T, stdin string, args ...string) {
	t.Helper()
	command := exec.CommandContext(t.Context(), testenv.Tool(t, "promtool"), args...)
	command.Dir, command.Stdin = monitoring, strings.NewReader(stdin)
	output, err := command.CombinedOutput()
	require.NoError(t, err, "%s", output)
}

func TestPromtoolAcceptsMetricsAndRules(t *testing.T) {
	promtool(t, page(t, busyCluster, false), "check", "metrics")
	promtool(t, "", "check", "rules", "alerts.yaml")
	promtool(t, "", "test", "rules", "alerts_test.yaml")
	for _, alert := range regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(read(t, monitoring+"/alerts.yaml"), -1) {
		require.Contains(t, read(t, monitoring+"/alerts_test.yaml"), "alertname: "+alert[1]+"\n", "no test makes it fire")
	}
}

func TestPromtoolAcceptsTheDashboardsQueries(t *testing.T) {
	type rule struct {
		Record string `json:"record"`
		Expr   string `json:"expr"`
	}
	var dashboard struct{ Panels []struct{ Targets []rule } }
	require.NoError(t, json.Unmarshal([]byte(read(t, monitoring+"/dashboard.json")), &dashboard))
	var rules []rule
	for _, panel := range dashboard.Panels {
		require.NotEmpty(t, panel.Targets)
		for _, target := range panel.Targets {
			rules = append(rules, rule{"query" + strings.Repeat("_", len(rules)), target.Expr})
		}
	}
	encoded, err := json.Marshal(rules)
	require.NoError(t, err)
	file := filepath.Join(t.TempDir(), "queries.yaml")
	require.NoError(t, os.WriteFile(file, []byte(`{"groups": [{"name": "dashboard", "rules": `+string(encoded)+`}]}`), 0o600))
	promtool(t, "", "check", "rules", file)
}
