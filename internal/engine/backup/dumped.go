package backup

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/filetree"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// standIn makes Dumped each volume that is Torn, if its writers' dumps can bring its database back.
func (r *execution) standIn(ctx context.Context, p *plan, dumps []*plannedDump) error {
	for _, v := range p.volumes {
		if v.result.Consistency != v1alpha1.ConsistencyTorn || !v.captured() {
			continue
		}
		writers := v.writers(p.pods)
		theirs := slices.DeleteFunc(slices.Clone(dumps), func(d *plannedDump) bool {
			return writers[d.pod] == nil || d.recipe.Database != "" && v.result.Database == ""
		})
		if len(theirs) == 0 {
			continue
		}
		paths, err := r.replacedBy(ctx, p, v, theirs)
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if err == nil && len(theirs) < len(writers) && (len(paths) == 0 || v.result.Database == "") {
			err = errors.New("other pods write to it too")
		}
		if err != nil {
			// The remedy in the message has been tried.
			cause, _, _ := strings.Cut(v.result.Message, " Give the pod ")
			v.result.Message = fmt.Sprintf("%s No dump stands in for it: %v", cause, err)
			continue
		}
		if len(paths) == 0 {
			v.warn("no file is known to be its database's, so a restore puts all back as they were copied, and loads the dump over them")
		}
		v.result.Consistency, v.result.Message, v.result.DumpedPaths = v1alpha1.ConsistencyDumped, "", paths
		for _, d := range theirs {
			d.result.Volumes = append(d.result.Volumes, v.result.String())
		}
	}
	return nil
}

const longerPause = "allow a longer pause with the annotation " + v1alpha1.MaxPauseAnnotation + ", or use a class with snapshots"

// replacedBy returns the paths whose data the dumps hold, or none if that cannot be told from the rest.
func (r *execution) replacedBy(ctx context.Context, p *plan, v *volume, dumps []*plannedDump) ([]string, error) {
	var recipes []v1alpha1.Database
	for _, d := range dumps {
		switch {
		case d.result.Snapshot == "":
			return nil, fmt.Errorf("that of pod %s failed", d.pod.Name)
		case !d.recipe.Loadable():
			return nil, fmt.Errorf("nothing could load that of pod %s. Give the pod the annotation %s", d.pod.Name, v1alpha1.LoadCommandAnnotation)
		case d.caveat != "":
			return nil, fmt.Errorf("%s; %s", d.caveat, longerPause)
		case d.pod.Labels[cnpgRole] != "":
			return nil, fmt.Errorf("CloudNativePG does not start on an empty claim; %s", longerPause)
		case d.recipe.Database == v1alpha1.DatabaseMongoDB:
			return nil, fmt.Errorf("a MongoDB replica set does not start on an empty claim, and its dump lacks the set's configuration; %s", longerPause)
		}
		recipes = append(recipes, d.recipe.Database)
	}
	if v.result.Snapshot == "" {
		return nil, fmt.Errorf("the files of a kept snapshot cannot be told apart; %s", longerPause)
	}
	found, err := r.databasesIn(ctx, v)
	if err != nil {
		return nil, err
	}
	// The dump may be of a database on another of the pod's volumes. A built-in one is not of a database that is at rest.
	var elsewhere [][]filetree.DatabasePath
	for _, other := range p.volumes {
		torn := other.result.Consistency == v1alpha1.ConsistencyTorn || other.result.Consistency == v1alpha1.ConsistencyDumped
		if other == v || other.result.Database == "" || !torn && !slices.Contains(recipes, "") {
			continue
		}
		if writers := other.writers(p.pods); slices.ContainsFunc(dumps, func(d *plannedDump) bool { return writers[d.pod] != nil }) {
			theirs, err := r.databasesIn(ctx, other)
			if err != nil {
				return nil, err
			}
			elsewhere = append(elsewhere, theirs)
		}
	}
	paths, err := coveredPaths(recipes, found, elsewhere)
	if err != nil {
		return nil, fmt.Errorf("%w; %s", err, longerPause)
	}
	return paths, nil
}

func (r *execution) databasesIn(ctx context.Context, v *volume) ([]filetree.DatabasePath, error) {
	if v.block() || v.result.Snapshot == "" {
		return nil, nil
	}
	return filetree.FindDatabases(ctx, r.env.Repo, repository.SnapshotID(v.result.Snapshot))
}

// coveredPaths chooses what a restore leaves out of a volume, given the database of each dump, which is empty for a command of the user's.
func coveredPaths(dumps []v1alpha1.Database, found []filetree.DatabasePath, elsewhere [][]filetree.DatabasePath) (paths []string, err error) {
	taken := map[v1alpha1.Database]int{}
	for _, database := range dumps {
		taken[family(database)]++
	}
	own := taken[""]
	for _, f := range found {
		builtIn := taken[family(f.Database)] > 0
		switch {
		case f.Stranger != "":
			return nil, fmt.Errorf("%q lies among a database's files, and a restore would lose it", f.Stranger)
		case !f.Certain && !f.File:
			return nil, fmt.Errorf("the files in %q cannot be told to be a database's alone", f.Path)
		case builtIn || f.Certain && own > 0:
			paths = append(paths, f.Path)
		case f.Certain:
			return nil, fmt.Errorf("%q belongs to another database", f.Path)
		}
	}
	if len(paths) == 0 && own == 0 {
		return nil, errors.New("it holds another database")
	}
	// Each dump is of one database, and the user's own may be of any kind.
	spare, all := own, 0
	if len(found) == 0 {
		spare, all = own-1, 1
	}
	for database, n := range countDatabases(append([][]filetree.DatabasePath{found}, elsewhere...)) {
		if own > 0 || taken[database] > 0 {
			spare, all = spare-max(0, n-taken[database]), all+n
		}
	}
	if spare < 0 {
		return nil, fmt.Errorf("its writers' volumes seem to hold %d databases, and a dump is of only one", all)
	}
	return paths, nil
}

// countDatabases counts those of each family. A log belongs to one of them, if there is any.
func countDatabases(volumes [][]filetree.DatabasePath) map[v1alpha1.Database]int {
	counts := map[v1alpha1.Database]int{}
	for _, found := range volumes {
		seen := map[string]bool{"": true}
		for _, f := range found {
			if !seen[f.Instance] {
				seen[f.Instance] = true
				counts[family(f.Database)]++
			}
		}
	}
	for _, f := range slices.Concat(volumes...) {
		if f.Instance == "" {
			counts[family(f.Database)] = max(1, counts[family(f.Database)])
		}
	}
	return counts
}

// family joins the databases whose files look alike.
func family(database v1alpha1.Database) v1alpha1.Database {
	if database == v1alpha1.DatabaseMariaDB {
		return v1alpha1.DatabaseMySQL
	}
	return database
}
