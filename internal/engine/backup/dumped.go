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
			return writers[d.pod] == nil || d.recipe.Database != "" && v.result.Database == "" && !v.block()
		})
		if len(theirs) == 0 {
			continue
		}
		paths, err := r.replacedBy(ctx, v, theirs)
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
			paths = []string{"."}
			v.warn("a restore puts back none of its files, since the dump stands in for all of them")
		}
		v.result.Consistency, v.result.Message, v.result.DumpedPaths = v1alpha1.ConsistencyDumped, "", paths
		for _, d := range theirs {
			d.result.Volumes = append(d.result.Volumes, v.result.String())
		}
	}
	return nil
}

// replacedBy returns the paths whose data the dumps hold, or none if that cannot be told from the rest.
func (r *execution) replacedBy(ctx context.Context, v *volume, dumps []*plannedDump) (paths []string, err error) {
	longerPause := fmt.Sprintf("allow a longer pause with the annotation %s, or use a class with snapshots", v1alpha1.MaxPauseAnnotation)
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
		}
	}
	if v.result.Snapshot == "" {
		return nil, fmt.Errorf("the files of a kept snapshot cannot be told apart; %s", longerPause)
	}
	if v.block() {
		return nil, nil
	}
	found, err := filetree.FindDatabases(ctx, r.env.Repo, repository.SnapshotID(v.result.Snapshot))
	if err != nil {
		return nil, err
	}
	dumped := func(database v1alpha1.Database) bool {
		return slices.ContainsFunc(dumps, func(d *plannedDump) bool {
			return d.recipe.Database == "" || family(d.recipe.Database) == family(database)
		})
	}
	own, servers := dumped(""), 0
	for _, f := range found {
		switch {
		case dumped(f.Database):
			paths = append(paths, f.Path)
		case !f.File || strings.HasSuffix(f.Path, "-wal") || strings.HasSuffix(f.Path, "-journal"):
			return nil, fmt.Errorf("%q belongs to another database; %s", f.Path, longerPause)
		}
		if f.Main {
			servers++
		}
	}
	switch {
	case servers > len(dumps):
		return nil, fmt.Errorf("it holds the data of several servers, in %q; %s", paths, longerPause)
	case len(paths) == 0 && !own:
		return nil, fmt.Errorf("it holds another database; %s", longerPause)
	}
	return paths, nil
}

// family joins the databases whose files look alike.
func family(database v1alpha1.Database) v1alpha1.Database {
	if database == v1alpha1.DatabaseMariaDB {
		return v1alpha1.DatabaseMySQL
	}
	return database
}
