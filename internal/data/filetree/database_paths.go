package filetree

import (
	"context"
	"maps"
	"path"
	"slices"
	"strings"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// DatabasePath is a directory or a file of a database. The root is ".".
type DatabasePath struct {
	Path     string
	Database v1alpha1.Database
	// Main tells the directory of a server's data from that of its log. File says that only a file's name suggests a database.
	Main, File bool
}

var (
	mainMarks        = []string{"PG_VERSION", "ibdata1", "WiredTiger", "appendonly.aof.manifest"}
	companionEndings = []string{"-wal", "-shm", "-journal"}
)

// FindDatabases tells by their names which paths of a snapshot belong to databases. None is below another.
func FindDatabases(ctx context.Context, repo *repository.Repository, id repository.SnapshotID) ([]DatabasePath, error) {
	found := map[string]DatabasePath{}
	err := List(ctx, repo, id, nil, func(file File) error {
		dir, name := path.Dir(file.Path), path.Base(file.Path)
		if database := databaseIn([]string{name}); database != "" {
			found[dir] = DatabasePath{Path: dir, Database: database, Main: found[dir].Main || slices.Contains(mainMarks, name)}
		} else if database := databaseNamed(name); database != "" && file.Type == "file" {
			found[file.Path] = DatabasePath{Path: file.Path, Database: database, File: true}
			for _, ending := range companionEndings {
				if own, isCompanion := strings.CutSuffix(file.Path, ending); isCompanion {
					found[own] = DatabasePath{Path: own, Database: database, File: true}
				}
			}
		}
		return nil
	})
	var outermost []DatabasePath
	for _, name := range slices.Sorted(maps.Keys(found)) {
		inside := false
		for dir := name; dir != "." && !inside; {
			dir = path.Dir(dir)
			_, inside = found[dir]
		}
		if !inside {
			outermost = append(outermost, found[name])
		}
	}
	return outermost, err
}

func databaseNamed(name string) v1alpha1.Database {
	endsIn := func(endings ...string) bool {
		return slices.ContainsFunc(endings, func(ending string) bool { return strings.HasSuffix(name, ending) && name != ending })
	}
	switch {
	case name == "dump.rdb" || name == "appendonly.aof" || strings.HasPrefix(name, "temp-") && endsIn(".rdb", ".aof"):
		return v1alpha1.DatabaseRedis
	case endsIn(companionEndings...) || endsIn(".sqlite", ".sqlite3"):
		return v1alpha1.DatabaseSQLite
	}
	for _, mark := range fileMarks {
		if endsIn(mark.suffixes...) {
			return mark.database
		}
	}
	return ""
}

// PathsBeside returns the fewest paths that cover all of a snapshot but those omitted.
func PathsBeside(ctx context.Context, repo *repository.Repository, id repository.SnapshotID, omitted []string) (paths []string, err error) {
	if slices.Contains(omitted, ".") {
		return nil, nil
	}
	above := map[string]bool{}
	for _, name := range omitted {
		for name != "." {
			name = path.Dir(name)
			above[name] = true
		}
	}
	err = List(ctx, repo, id, nil, func(file File) error {
		if above[path.Dir(file.Path)] && !above[file.Path] && !slices.Contains(omitted, file.Path) {
			paths = append(paths, file.Path)
		}
		return nil
	})
	return paths, err
}
