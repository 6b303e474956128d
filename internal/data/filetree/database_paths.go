package filetree

import (
	"cmp"
	"context"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// DatabasePath is a directory or a file whose name suggests a database. The root is ".".
type DatabasePath struct {
	Path     string
	Database v1alpha1.Database
	// Instance is the same for all paths of one database. It is empty for a server's log or tablespace.
	Instance string
	File     bool
	// Certain says that it holds a database and nothing else. No other path may be left out of a restore.
	Certain bool
	// Stranger is a file in the directory that its database is not known to keep, if there is one.
	Stranger string
}

// layout describes a database's directory by the paths of its files. One must match proof, and all must match owns.
type layout struct {
	database    v1alpha1.Database
	main        bool
	proof, owns *regexp.Regexp
}

func layoutOf(database v1alpha1.Database, main bool, proof, others string) layout {
	return layout{database, main, regexp.MustCompile(`^(` + proof + `)$`), regexp.MustCompile(`^(` + proof + `|` + others + `|lost\+found/.*)$`)}
}

const (
	innoDBLogs = `ib_logfile\d+|#innodb_redo/.*|aria_log(_control|\.\d+)`
	mySQLFiles = `[^/]+/([^/]+\.(ibd|frm|sdi|par|isl|MY[DI]|MA[DI]|CS[VM]|AR[ZM]|TR[GN])|db\.opt)|#innodb_temp/.*|#ib_[^/]*|ib(data|tmp)\d+|ib_buffer_pool|undo_?\d+|` +
		`(mysqld-)?auto\.cnf|(ca|ca-key|(client|server)-(cert|key)|(private|public)_key)\.pem|[^/]*(bin|binlog|relay)\.(\d{6,}(\.idx)?|index|state)|[^/]+\.(pid|err)|` +
		`(multi-master|master|relay-log)\.info|(mysql|mariadb)_upgrade_(info|history)|\.my-healthcheck\.cnf|ddl_recovery(-backup)?\.log|tc\.log|mysqlx?\.sock(\.lock)?|debian-[\d.]+\.flag`
	wiredTigerLogs = `WiredTiger(Log|Preplog|Tmplog)\.\d+`
)

// layouts err towards too few names, which only keeps a dump from standing in.
var layouts = []layout{
	layoutOf(v1alpha1.DatabasePostgres, true, `base/\d+/PG_VERSION`, `PG_VERSION|(base|global|log)/.*|`+
		`pg_(commit_ts|dynshmem|logical|multixact|notify|replslot|serial|snapshots|stat|stat_tmp|subtrans|tblspc|twophase|wal|xact|xlog|clog|log)(/.*)?|`+
		`(postgresql|pg_hba|pg_ident)(\.\w+)?\.conf(\.backup)?|postmaster\.(pid|opts)|current_logfiles|(standby|recovery)\.signal|(backup_label|tablespace_map)(\.old)?|backup_manifest`),
	layoutOf(v1alpha1.DatabasePostgres, false, `[0-9A-F]{24}`, `[0-9A-F]{8,24}\.[\w.]+|xlogtemp\.\d+|(archive_status|summaries)/[0-9A-F]{8}[\w.]*`),
	layoutOf(v1alpha1.DatabasePostgres, false, tablespace+`/\d+/\d+`, tablespace+`/.*`),
	layoutOf(v1alpha1.DatabaseMySQL, true, `ibdata1|mysql\.ibd`, innoDBLogs+`|`+mySQLFiles),
	layoutOf(v1alpha1.DatabaseMySQL, false, innoDBLogs, mySQLFiles),
	layoutOf(v1alpha1.DatabaseMongoDB, true, `WiredTiger\.wt`,
		`WiredTiger(\.[\w.]+)?|.*\.wt|journal(/`+wiredTigerLogs+`)?|(diagnostic\.data|_tmp|\.mongodb)/.*|mongod\.lock|storage\.bson`),
	layoutOf(v1alpha1.DatabaseMongoDB, false, wiredTigerLogs, wiredTigerLogs),
	layoutOf(v1alpha1.DatabaseRedis, true, `appendonly\.aof\.manifest`, `(temp-)?appendonly\.aof[^/]*`),
	// LevelDB and RocksDB.
	layoutOf(v1alpha1.DatabaseOther, true, `MANIFEST-\d+`, `CURRENT|LOCK|IDENTITY|LOG(\.old[.\d]*)?|OPTIONS-\d+|\d{6,}\.(log|ldb|sst|blob|dbtmp)`),
}

var companionEndings = []string{"-wal", "-shm", "-journal"}

// FindDatabases tells by their names which paths of a snapshot may belong to databases. None is below another.
func FindDatabases(ctx context.Context, repo *repository.Repository, id repository.SnapshotID) ([]DatabasePath, error) {
	found := map[string]*candidate{}
	err := List(ctx, repo, id, nil, func(file File) error {
		dir, name := path.Dir(file.Path), path.Base(file.Path)
		if database := databaseIn([]string{name}); database != "" {
			found[dir] = &candidate{DatabasePath: DatabasePath{Path: dir, Database: database, Instance: dir}, fits: make([]fit, len(layouts))}
		} else if database := databaseNamed(name); database != "" && file.Type == "file" {
			found[file.Path] = &candidate{DatabasePath: DatabasePath{Path: file.Path, Database: database, Instance: instanceOf(file.Path, database), File: true}}
		}
		return nil
	})
	if err != nil || len(found) == 0 {
		return nil, err
	}
	outermostAbove := func(name string) (outermost *candidate) {
		for name != "." {
			name = path.Dir(name)
			outermost = cmp.Or(found[name], outermost)
		}
		return outermost
	}
	err = List(ctx, repo, id, nil, func(file File) error {
		if dir := outermostAbove(file.Path); dir != nil && file.Type != "dir" {
			dir.consider(strings.TrimPrefix(file.Path, dir.Path+"/"))
		} else if file.Type == "file" {
			// A file that has a companion is a database, whatever its name.
			for _, ending := range companionEndings {
				if companion := found[file.Path+ending]; companion != nil && companion.File {
					companion.Certain = true
					found[file.Path] = &candidate{DatabasePath: DatabasePath{Path: file.Path, Database: companion.Database, Instance: file.Path, File: true, Certain: true}}
				}
			}
		}
		return nil
	})
	var paths []DatabasePath
	for _, name := range slices.Sorted(maps.Keys(found)) {
		if outermostAbove(name) == nil {
			paths = append(paths, found[name].judged())
		}
	}
	return paths, err
}

// candidate is a path that is being looked into. A directory has a fit for each layout.
type candidate struct {
	DatabasePath

	fits []fit
}

type fit struct {
	proven   bool
	stranger string
}

func (c *candidate) consider(file string) {
	for i, l := range layouts {
		f := &c.fits[i]
		if f.proven = f.proven || l.proof.MatchString(file); f.stranger == "" && !l.owns.MatchString(file) {
			f.stranger = path.Join(c.Path, file)
		}
	}
}

func (c *candidate) judged() DatabasePath {
	found := c.DatabasePath
	i := slices.IndexFunc(c.fits, func(f fit) bool { return f.proven })
	if i < 0 {
		return found
	}
	found.Database, found.Stranger, found.Certain = layouts[i].database, c.fits[i].stranger, c.fits[i].stranger == ""
	switch {
	case !layouts[i].main:
		found.Instance = ""
	case found.Database == v1alpha1.DatabaseRedis:
		found.Instance = path.Dir(found.Path)
	}
	return found
}

// instanceOf names the database that a file is a part of.
func instanceOf(file string, database v1alpha1.Database) string {
	if database == v1alpha1.DatabaseRedis {
		return path.Dir(file)
	}
	for _, ending := range append([]string{".wal"}, companionEndings...) {
		if own, isCompanion := strings.CutSuffix(file, ending); isCompanion {
			return own
		}
	}
	return file
}

func databaseNamed(name string) v1alpha1.Database {
	endsIn := func(endings ...string) bool {
		return slices.ContainsFunc(endings, func(ending string) bool { return strings.HasSuffix(name, ending) && name != ending })
	}
	switch {
	case name == "dump.rdb" || name == "appendonly.aof" || strings.HasPrefix(name, "temp-") && endsIn(".rdb", ".aof"):
		return v1alpha1.DatabaseRedis
	case endsIn(companionEndings...) || hasSQLiteName(name):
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
