package dump

import (
	"bytes"
	"embed"
	"io"
	"path"
	"regexp"

	corev1 "k8s.io/api/core/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
)

//go:embed scripts/*.sh
var scripts embed.FS

// builtIn is what Cofferdam knows about one database.
type builtIn struct {
	script, file string
	// image matches the name or the image of the server's container.
	image *regexp.Regexp
	// ending takes a dump's last bytes. It returns those to keep, and whether a whole dump ends so.
	ending func(tail []byte) ([]byte, bool)
	// adapt, if set, copies a dump as its loader needs it.
	adapt func(io.Writer, io.Reader) error
}

var mySQL = builtIn{script: "mysql", file: "dump.sql", image: regexp.MustCompile(`mysql|maria|percona`), ending: endsWith(`\n-- Dump completed[^\n]*\n$`)}

var builtIns = map[v1alpha1.Database]builtIn{
	v1alpha1.DatabasePostgres: {
		script: "postgres", file: "dump.sql", image: regexp.MustCompile(`postgres|postgis|timescale|pgvector`),
		ending: endsWith(`\n-- PostgreSQL database cluster dump complete\n--\n+(\\unrestrict \w+\n+)?$`), adapt: adaptPostgres,
	},
	v1alpha1.DatabaseMariaDB: mySQL,
	v1alpha1.DatabaseMySQL:   mySQL,
	v1alpha1.DatabaseMongoDB: {
		script: "mongodb", file: "dump.archive", image: regexp.MustCompile(`mongo`),
		ending: func(tail []byte) ([]byte, bool) { return tail, bytes.HasSuffix(tail, []byte{0xff, 0xff, 0xff, 0xff}) },
	},
	v1alpha1.DatabaseRedis: {script: "redis", file: "dump.rdb", image: regexp.MustCompile(`redis`), ending: endOfRDB},
}

// caveats are why a dump is not of one instant, by what its script prints.
var caveats = map[string]string{
	"cofferdam:standalone": "a MongoDB that is no replica set has no oplog, so its dump is not of one instant",
	"cofferdam:not-innodb": "some tables are not InnoDB's, so the dump is not of one instant",
}

const (
	hasOplog = "cofferdam:oplog"
	// replicaStatus is the exit status of `ready` in a replica.
	replicaStatus = 75
)

func (b builtIn) run(code string) command {
	var text []byte
	for _, name := range []string{"common", b.script} {
		part, err := scripts.ReadFile("scripts/" + name + ".sh")
		if err != nil {
			panic(err) // it is embedded
		}
		text = append(text, part...)
	}
	return inShell(string(text) + code)
}

var sidecar = regexp.MustCompile(`exporter|metrics|sentinel`)

func (b builtIn) containerIn(pod *corev1.Pod) string {
	for _, c := range pod.Spec.Containers {
		if names := c.Name + " " + path.Base(c.Image); b.image.MatchString(names) && !sidecar.MatchString(names) {
			return c.Name
		}
	}
	return ""
}

func endsWith(pattern string) func([]byte) ([]byte, bool) {
	end := regexp.MustCompile(pattern)
	return func(tail []byte) ([]byte, bool) { return tail, end.Match(tail) }
}

var transferMark = regexp.MustCompile(`^[0-9a-f]{40}$`)

// endOfRDB wants the opcode 0xff and a checksum. It drops the mark that ends a diskless transfer, which redis-cli leaves in a pipe.
func endOfRDB(tail []byte) ([]byte, bool) {
	const mark, end = 40, 9
	if n := len(tail) - mark; n >= end && transferMark.Match(tail[n:]) {
		tail = tail[:n]
	}
	return tail, len(tail) >= end && tail[len(tail)-end] == 0xff
}
