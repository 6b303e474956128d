package check

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/filetree"
)

// database is a data directory, or SQLite's file.
type database struct {
	kind v1alpha1.Database
	path string
	// log is InnoDB's directory of logs, if that lies apart. The others reach theirs by a symbolic link.
	log string
}

// dataFiles are what a data directory has, and a directory of logs has not.
var dataFiles = []struct {
	name string
	kind v1alpha1.Database
}{
	{"global/pg_control", v1alpha1.DatabasePostgres},
	{"aria_log_control", v1alpha1.DatabaseMariaDB},
	{"ibdata1", v1alpha1.DatabaseMySQL},
	{"WiredTiger", v1alpha1.DatabaseMongoDB},
	{"appendonlydir", v1alpha1.DatabaseRedis},
	{"appendonly.aof", v1alpha1.DatabaseRedis},
	{"dump.rdb", v1alpha1.DatabaseRedis},
}

func findDatabases(mounts []string) (found []database) {
	var innoDBLog string
	seen := map[string]bool{}
	visit := func(path string, entry fs.DirEntry, err error) error {
		has := func(name string) bool {
			_, err := os.Lstat(filepath.Join(path, name))
			return err == nil
		}
		switch {
		case err != nil || seen[path]: // one mount may lie in another
		case entry.Type().IsRegular() && filetree.IsSQLite(path):
			found = append(found, database{kind: v1alpha1.DatabaseSQLite, path: path})
		case entry.IsDir():
			for _, file := range dataFiles {
				if has(file.name) {
					found, seen[path] = append(found, database{kind: file.kind, path: path}), true
					return fs.SkipDir
				}
			}
			if has("ib_logfile0") || has("#innodb_redo") {
				innoDBLog = path
			}
		}
		return nil
	}
	for _, mount := range slices.Sorted(slices.Values(mounts)) {
		_ = filepath.WalkDir(mount, visit) // what this user cannot read, the database could not either
	}
	for i := range found {
		found[i].log = innoDBLog
	}
	return found
}
