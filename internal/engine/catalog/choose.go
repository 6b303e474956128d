package catalog

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/option"
)

// ForRestore returns the backup that a spec's ScheduleName stands for. If clusters share the schedule's name,
// the one named here wins. Its errors are usage errors.
func ForRestore(backups []*v1alpha1.Backup, spec v1alpha1.RestoreSpec, cluster string, now time.Time) (*v1alpha1.Backup, error) {
	series, good := BySchedule(backups), IsGood
	if spec.AllowPartiallyFailed {
		good = IsUsable
	}
	own, newest := series[Label(spec.ScheduleName)], map[string]*v1alpha1.Backup{}
	for _, b := range Candidates(own, now, good) {
		newest[b.Status.ClusterName] = cmp.Or(newest[b.Status.ClusterName], b)
	}
	clusters := slices.Sorted(maps.Keys(newest))
	switch {
	case newest[cluster] != nil:
		return newest[cluster], nil
	case len(clusters) == 1:
		return newest[clusters[0]], nil
	case len(clusters) > 1:
		var choices []string
		for _, cluster := range clusters {
			choices = append(choices, fmt.Sprintf("%s (of %s)", newest[cluster].Name, cluster))
		}
		return nil, badinput.Errorf("several clusters have a schedule %q: give %s one of their newest, %s", spec.ScheduleName, option.FromBackup, badinput.Enumerate(choices))
	case len(own) > 0:
		return nil, badinput.Errorf("schedule %q has no Completed backup; %s takes one that lacks something", spec.ScheduleName, option.AllowPartiallyFailed)
	case slices.ContainsFunc(backups, func(b *v1alpha1.Backup) bool { return b.Name == spec.ScheduleName }):
		return nil, badinput.Errorf("%q is a backup, not a schedule: use %s %[1]s", spec.ScheduleName, option.FromBackup)
	}
	return nil, badinput.Errorf("no backup was made by a schedule %q%s", spec.ScheduleName, badinput.Nearest(spec.ScheduleName, slices.Sorted(maps.Keys(series))))
}

// Suggest ends the message for a name that no backup has. It may be empty.
func Suggest(name string, backups []*v1alpha1.Backup, now time.Time) string {
	if name != "" && len(BySchedule(backups)[Label(name)]) > 0 {
		return SuggestSchedule(name, backups, now)
	}
	var names []string
	for _, b := range newestFirst(backups) {
		names = append(names, b.Name)
	}
	return badinput.Nearest(name, names)
}

// SuggestSchedule is Suggest for a name that is known to be a Schedule's.
func SuggestSchedule(name string, backups []*v1alpha1.Backup, now time.Time) string {
	hint := fmt.Sprintf("; that is a schedule, and `restore create %s %s` takes its newest Completed backup", option.FromSchedule, name)
	if good := Candidates(BySchedule(backups)[Label(name)], now, IsGood); len(good) > 0 {
		hint += ", " + good[0].Name
	}
	return hint
}
