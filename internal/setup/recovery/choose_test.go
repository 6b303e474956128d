package recovery

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/engine/catalog"
)

var epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// historyOf takes events an hour apart. "backup UID/NAME" is a backup. "INSTALLATION UID/NAME SCHEDULE..." is a version,
// whose ID is its number, and in which "+UID/NAME" is an adoption.
func historyOf(events ...string) (h history) {
	for i, event := range events {
		words, at := strings.Fields(event), epoch.Add(time.Duration(i)*time.Hour)
		uid, name, _ := strings.Cut(words[1], "/")
		if words[0] == "backup" {
			b := &v1alpha1.Backup{}
			b.Status.ClusterUID, b.Status.ClusterName, b.Status.StartTimestamp = uid, name, &metav1.Time{Time: at}
			h.backups = append(h.backups, b)
			continue
		}
		var s Stored
		s.Installation, s.ClusterUID, s.Settings.ClusterName, s.record.UID, s.record.Written = words[0], uid, name, fmt.Sprint(i), at
		for _, word := range words[2:] {
			if adopted, is := strings.CutPrefix(word, "+"); is {
				s.Locations = []locationItem{{Annotations: map[string]string{catalog.AdoptAnnotation: adopted}}}
			} else {
				s.Schedules = append(s.Schedules, scheduleItem{Name: word})
			}
		}
		h.versions = append(h.versions, s)
	}
	return h
}

func TestWhichConfigurationIsRecovered(t *testing.T) {
	for name, c := range map[string]struct {
		events                  []string
		from, preferred         string
		want, schedules, refuse string
	}{
		"the latest":                       {events: []string{"i a/prod x", "i a/prod x y"}, want: "1", schedules: "x y"},
		"an earlier one by its ID":         {events: []string{"i a/prod x y", "i a/prod x"}, from: "0", want: "0", schedules: "x y"},
		"not an empty new cluster's":       {events: []string{"i a/prod x", "j b/prod"}, want: "0", schedules: "x"},
		"not an empty new installation's":  {events: []string{"i a/prod x", "j a/prod"}, want: "0", schedules: "x"},
		"a full new installation's":        {events: []string{"i a/prod x", "j a/prod x y"}, want: "1", schedules: "x y"},
		"Schedules that were all deleted":  {events: []string{"i a/prod x y", "i a/prod"}, want: "1", schedules: "x y"},
		"the heir's":                       {events: []string{"i a/prod x", "j b/prod x +a/prod"}, want: "1", schedules: "x"},
		"not an empty heir's":              {events: []string{"i a/prod x", "j b/prod +a/prod"}, want: "0", schedules: "x"},
		"one with no Schedules or backups": {events: []string{"i a/prod"}, want: "0"},
		"the one that made backups":        {events: []string{"i a/prod", "backup a/prod", "j b/prod"}, want: "0"},
		"by the cluster's name":            {events: []string{"i a/prod x", "j b/test y"}, from: "prod", want: "0", schedules: "x"},
		"by the name in the settings":      {events: []string{"i a/prod x", "j b/test y"}, preferred: "test", want: "1", schedules: "y"},
		"two clusters":                     {events: []string{"i a/prod x", "j b/test y"}, refuse: "several installations"},
		"an heir of the living":            {events: []string{"i a/prod x", "j b/prod x +a/prod", "backup a/prod"}, refuse: "several installations"},
		"a wrong name":                     {events: []string{"i a/prod x"}, from: "prd", refuse: "0: cluster prod"},
		"none":                             {events: []string{"backup a/prod"}, refuse: "no stored configuration"},
	} {
		chosen, _, err := historyOf(c.events...).choose(c.from, c.preferred)
		if c.refuse != "" {
			require.ErrorContains(t, err, c.refuse, name)
			require.True(t, badinput.Is(err), name)
			continue
		}
		require.NoError(t, err, name)
		require.Equal(t, c.want, chosen.ID(), name)
		require.Equal(t, c.schedules, strings.Join(namesOf(chosen.Schedules), " "), name)
	}
}

func TestNoBurstOfEditsPushesOutTheLastSchedules(t *testing.T) {
	for seed := range uint64(100) {
		random := rand.New(rand.NewPCG(seed, 0))
		var versions []Stored
		at, lastWithSchedules := epoch, ""
		for i := range 150 {
			var s Stored
			at = at.Add(time.Duration(random.IntN(1+int(seed)*10)) * time.Minute)
			if s.record.UID, s.record.Written = fmt.Sprint(i), at; i == 0 || random.IntN(40) == 0 {
				s.Schedules = []scheduleItem{{Name: "nightly"}}
			}
			for _, old := range outdated(versions) {
				versions = slices.DeleteFunc(versions, func(v Stored) bool { return v.ID() == old.ID() })
			}
			if versions = append(versions, s); s.Schedules != nil {
				lastWithSchedules = s.ID()
			}
			require.True(t, slices.ContainsFunc(versions, func(v Stored) bool { return v.ID() == lastWithSchedules }), "seed %d", seed)
			require.LessOrEqual(t, len(versions), keptVersions+keptDays+2, "seed %d", seed)
		}
	}
}
