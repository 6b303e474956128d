package filetree

import (
	"cmp"
	"path"
	"regexp"
	"slices"
	"strings"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/filetree/fsat"
)

// A database's files are of use only as they were at one instant. These tables tell them from logs and uploads.

// directoryMarks show that all of a directory is a database's data or log. The first that matches counts.
var directoryMarks = []struct {
	database v1alpha1.Database
	names    []string
	// prefixes find the names that must then match numberedMark.
	prefixes []string
}{
	{v1alpha1.DatabasePostgres, []string{"PG_VERSION", "archive_status"}, []string{"PG_"}},
	{v1alpha1.DatabaseMariaDB, []string{"aria_log_control"}, nil},
	{v1alpha1.DatabaseMySQL, []string{"mysql.ibd", "#innodb_redo", "auto.cnf"}, nil},
	{v1alpha1.DatabaseMariaDB, []string{"ibdata1", "ib_logfile0"}, nil},
	{v1alpha1.DatabaseMongoDB, []string{"WiredTiger"}, []string{"WiredTigerLog."}},
	{v1alpha1.DatabaseRedis, []string{"appendonly.aof.manifest"}, nil},
	// Badger, Prometheus, Kafka, ClickHouse, Cassandra; LevelDB and RocksDB, Lucene.
	{v1alpha1.DatabaseOther, []string{"KEYREGISTRY", "chunks_head", "recovery-point-offset-checkpoint", "format_version.txt", "commitlog"},
		[]string{"MANIFEST-0", "segments_"}},
}

var numberedMark = regexp.MustCompile(`^(` + tablespace + `|WiredTigerLog\.\d+|MANIFEST-\d+|segments_[0-9a-z]+)$`)

const tablespace = `PG_[0-9.]+_[0-9]{9}`

// databaseIn returns the database that a directory's sorted names show, if any.
func databaseIn(names []string) v1alpha1.Database {
	has := func(name string) bool {
		_, found := slices.BinarySearch(names, name)
		return found
	}
	hasPrefix := func(prefix string) bool {
		i, _ := slices.BinarySearch(names, prefix)
		for ; i < len(names) && strings.HasPrefix(names[i], prefix); i++ {
			if numberedMark.MatchString(names[i]) {
				return true
			}
		}
		return false
	}
	for _, mark := range directoryMarks {
		if slices.ContainsFunc(mark.names, has) || slices.ContainsFunc(mark.prefixes, hasPrefix) {
			return mark.database
		}
	}
	return ""
}

// fileMarks show that one file is a database, by its name's end or by its first bytes.
var fileMarks = []struct {
	database v1alpha1.Database
	suffixes []string
	offset   int
	magic    string
}{
	{v1alpha1.DatabaseSQLite, []string{"-wal", "-journal"}, 0, "SQLite format 3\x00"},
	{v1alpha1.DatabaseOther, []string{".mv.db", ".mdb", ".wal", ".duckdb", ".mdf", ".ldf", ".dbf", ".fdb"}, 16, "\xed\xda\x0c\xed"}, // bbolt
}

// databaseFile returns the database that a regular file is a part of, if any.
func databaseFile(in fsat.Dir, name string) v1alpha1.Database {
	var head [32]byte
	if file, _, err := in.OpenFile(name, false); err == nil {
		_, _ = file.ReadAt(head[:], 0) // a short file matches nothing
		file.Release()
	}
	for _, mark := range fileMarks {
		if strings.HasPrefix(string(head[mark.offset:]), mark.magic) ||
			slices.ContainsFunc(mark.suffixes, func(suffix string) bool { return strings.HasSuffix(name, suffix) }) {
			return mark.database
		}
	}
	return ""
}

// databaseSoFar returns the database of a tree that had one so far, and also has dir. One with a directory of its own counts most.
func databaseSoFar(found v1alpha1.Database, dir fsat.Dir, names []string) v1alpha1.Database {
	if found == "" || found.IsSelfContained() {
		found = cmp.Or(databaseIn(names), found)
	}
	if found != "" {
		return found
	}
	if i := slices.IndexFunc(names, hasSQLiteName); i >= 0 && databaseFile(dir, names[i]) == v1alpha1.DatabaseSQLite {
		return v1alpha1.DatabaseSQLite
	}
	if _, saved := slices.BinarySearch(names, "dump.rdb"); saved {
		return v1alpha1.DatabaseRedis
	}
	return ""
}

// hasSQLiteName spares opening every file.
func hasSQLiteName(name string) bool {
	return slices.Contains([]string{".db", ".db3", ".sqlite", ".sqlite3"}, path.Ext(name))
}

// IsSQLite reports whether the file at a trusted path is a SQLite database under one of the usual names.
func IsSQLite(file string) bool {
	if !hasSQLiteName(file) {
		return false
	}
	dir, err := fsat.OpenRoot(path.Dir(file))
	if err != nil {
		return false
	}
	defer dir.Release()
	return databaseFile(dir, path.Base(file)) == v1alpha1.DatabaseSQLite
}
