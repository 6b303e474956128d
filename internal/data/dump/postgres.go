package dump

import (
	"bufio"
	"bytes"
	"errors"
	"io"
)

// postgresPrelude sets two variables of psql. The role that loads keeps its password, since psql signs in anew to each database.
const postgresPrelude = `SELECT CASE WHEN current_setting('server_version_num')::int >= 130000 THEN 'WITH (FORCE)' ELSE '' END AS cofferdam_force,
  format('ALTER ROLE %I PASSWORD %L', rolname, rolpassword) AS cofferdam_password FROM pg_authid WHERE rolname = current_user \gset
`

// adaptPostgres makes the output of pg_dumpall fit to run with ON_ERROR_STOP. As it is, it always draws errors
// about the role that loads it, and cannot drop a database that anybody is connected to.
func adaptPostgres(to io.Writer, from io.Reader) error {
	in, out := bufio.NewReaderSize(from, 64<<10), bufio.NewWriterSize(to, 64<<10)
	_, _ = out.WriteString(postgresPrelude) // out keeps its first error
	script := postgresScript{global: true, preamble: true}
	for lineStart := true; ; {
		line, err := in.ReadSlice('\n')
		if lineStart && err == nil {
			line = script.adapt(line)
		} else if lineStart && bytes.HasPrefix(line, []byte("COPY ")) {
			script.data = true // of a table with very many columns
		}
		if _, err := out.Write(line); err != nil {
			return err
		}
		switch lineStart = err == nil; {
		case errors.Is(err, io.EOF):
			return out.Flush()
		case err != nil && !errors.Is(err, bufio.ErrBufferFull):
			return err
		}
	}
}

// postgresScript knows where in a dump a line is, since rows and functions can hold any text.
type postgresScript struct {
	// global is set until the first database's section, preamble in each section until it connects, and data within a COPY.
	global, preamble, data bool
}

func (s *postgresScript) adapt(line []byte) []byte {
	if s.data {
		s.data = string(line) != "\\.\n"
		return line
	}
	starts := func(prefix string) bool { return bytes.HasPrefix(line, []byte(prefix)) }
	statement, whole := bytes.CutSuffix(line, []byte(";\n"))
	switch {
	case string(line) == "-- PostgreSQL database dump\n":
		s.global, s.preamble = false, true
	case starts(`\connect `):
		s.global, s.preamble = false, false
	case !whole:
	case starts("COPY ") && bytes.HasSuffix(statement, []byte(" FROM stdin")):
		s.data = true
	case s.preamble && starts("DROP DATABASE "):
		return []byte(string(statement) + " :cofferdam_force;\n")
	case s.global && starts("DROP ROLE "):
		return nil
	case s.global && starts("CREATE ROLE "):
		return []byte("DO $cofferdam$BEGIN " + string(statement) + "; EXCEPTION WHEN duplicate_object THEN NULL; END$cofferdam$;\n")
	case s.global && starts("ALTER ROLE ") && bytes.Contains(statement, []byte(" PASSWORD '")):
		return []byte("BEGIN; " + string(statement) + "; :cofferdam_password; COMMIT;\n")
	}
	return line
}
