package recovery

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/engine/catalog"
	"cofferdam.dev/cofferdam/internal/option"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// ID is what a user chooses a version by.
func (s Stored) ID() string { return fmt.Sprintf("%.8s", s.record.UID) }

func (s Stored) String() string {
	return fmt.Sprintf("%s: cluster %s (%.8s) as of %s, namespace %s, Schedules: %s", s.ID(), s.clusterName(), s.ClusterUID,
		s.record.Written.UTC().Format("2006-01-02 15:04:05 UTC"), s.Namespace, cmp.Or(badinput.Enumerate(namesOf(s.Schedules)), "none"))
}

func (s Stored) clusterName() string { return cmp.Or(s.Settings.ClusterName, catalog.UnnamedCluster) }

// lacks returns the Schedules that only the other has.
func (s Stored) lacks(other Stored) []string {
	own := namesOf(s.Schedules)
	return slices.DeleteFunc(namesOf(other.Schedules), func(name string) bool { return slices.Contains(own, name) })
}

// history is what a repository remembers.
type history struct {
	// versions are oldest first.
	versions   []Stored
	unreadable []repository.ConfigurationRecord
	backups    []*v1alpha1.Backup
	// moved is the repository's refusal of new backups, if a move has closed it.
	moved error
}

// installations returns the last version of each, oldest first. One that ended with no Schedules gets those that it last had,
// as what deletes them all is seldom a wish to stop backing up.
func (h history) installations() (latest []Stored) {
	for _, version := range h.versions {
		if at := slices.IndexFunc(latest, func(s Stored) bool { return s.Installation == version.Installation }); at >= 0 {
			if len(version.Schedules) == 0 {
				version.ConfigMaps, version.Schedules = latest[at].ConfigMaps, slices.Clone(latest[at].Schedules)
				for i := range version.Schedules {
					version.Schedules[i].Spec.Paused = true
				}
			}
			latest = slices.Delete(latest, at, at+1)
		}
		latest = append(latest, version)
	}
	return latest
}

// replaces reports whether an installation has taken the place of an older one: in the same cluster with all of its
// Schedules, or in another that has adopted its backups, since when it has made none. An empty one never takes
// the place of one with Schedules.
func (h history) replaces(newer, older Stored) bool {
	if !newer.record.Written.After(older.record.Written) || len(newer.Schedules) == 0 && len(older.Schedules) > 0 {
		return false
	}
	if newer.cluster().Word() == older.cluster().Word() {
		return newer.Namespace == older.Namespace && len(newer.lacks(older)) == 0
	}
	first := h.versions[slices.IndexFunc(h.versions, func(s Stored) bool { return s.Installation == newer.Installation })]
	alive := slices.ContainsFunc(h.backups, func(b *v1alpha1.Backup) bool {
		return older.cluster().Made(b) && catalog.Started(b).After(first.record.Written)
	})
	return !alive && slices.ContainsFunc(newer.Locations, func(l locationItem) bool {
		return slices.Contains(strings.Split(catalog.JoinWords(l.Annotations[catalog.AdoptAnnotation]), ","), older.cluster().Word())
	})
}

// choose returns what to recover, and what else there is. from is an ID or a cluster's name. preferred is a name that need not match.
func (h history) choose(from, preferred string) (chosen Stored, others []Stored, err error) {
	all := h.installations()
	if len(all) == 0 {
		return chosen, nil, badinput.Errorf("the repository has no stored configuration: install without %s, restore, and make the Schedules again", option.Recover)
	}
	exact := slices.Concat(all, h.versions)
	if at := slices.IndexFunc(exact, func(s Stored) bool { return s.ID() == from }); at >= 0 {
		return exact[at], nil, nil
	}
	current := slices.DeleteFunc(slices.Clone(all), func(s Stored) bool {
		return slices.ContainsFunc(all, func(newer Stored) bool { return h.replaces(newer, s) })
	})
	named := func(name string) func(Stored) bool { return func(s Stored) bool { return s.clusterName() == name } }
	if from != "" && !slices.ContainsFunc(current, named(from)) {
		return chosen, nil, badinput.Errorf("%s: the repository has no configuration or cluster %q%s", option.RecoverFrom, from, list(current))
	}
	candidates := narrow(current, named(cmp.Or(from, preferred)))
	// An installation that never had a Schedule, or never made a backup, is not the one that is missed.
	candidates = narrow(candidates, func(s Stored) bool { return len(s.Schedules) > 0 })
	if len(candidates[0].Schedules) == 0 {
		candidates = narrow(candidates, func(s Stored) bool { return slices.ContainsFunc(h.backups, s.cluster().Made) })
	}
	if len(candidates) == 1 {
		chosen = candidates[0]
		return chosen, slices.DeleteFunc(current, func(s Stored) bool { return s.record.UID == chosen.record.UID }), nil
	}
	return chosen, nil, badinput.Errorf("several installations have used this repository: give %s the ID or the cluster's name of one%s", option.RecoverFrom, list(candidates))
}

// narrow returns those that are wanted, or all if none is.
func narrow(all []Stored, wanted func(Stored) bool) []Stored {
	if !slices.ContainsFunc(all, wanted) {
		return all
	}
	return slices.DeleteFunc(slices.Clone(all), func(s Stored) bool { return !wanted(s) })
}

func list(versions []Stored) (text string) {
	for _, version := range versions {
		text += "\n  " + version.String()
	}
	return text
}

// fuller returns the latest earlier version that has Schedules which the chosen one lacks, if there is one.
func (h history) fuller(chosen Stored) (Stored, bool) {
	for _, version := range slices.Backward(h.versions) {
		if version.Installation == chosen.Installation && version.record.Written.Before(chosen.record.Written) && len(chosen.lacks(version)) > 0 {
			return version, true
		}
	}
	return Stored{}, false
}
