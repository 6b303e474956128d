package cli

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// shell runs commands in this process, with an environment of its own.
type shell struct {
	t        *testing.T
	env      map[string]string
	terminal bool
	ordinary bool // not root
	typed    string
}

type result struct {
	status         int
	stdout, stderr string
}

func newShell(t *testing.T) *shell {
	return &shell{t: t, env: map[string]string{"HOME": t.TempDir(), "TERM": "dumb"}}
}

// withRepository makes a repository that the environment names.
func (s *shell) withRepository() *shell {
	s.t.Helper()
	s.env["COFFERDAM_REPO"], s.env[passwordVariable] = filepath.Join(s.t.TempDir(), "repo"), "open sesame"
	s.ok("repo", "init")
	return s
}

func (s *shell) runContext(ctx context.Context, args ...string) result {
	var stdout, stderr strings.Builder
	status := newApp(process{
		stdin: strings.NewReader(s.typed), stdout: &stdout, stderr: &stderr,
		unprivileged:    s.ordinary || os.Geteuid() != 0,
		getenv:          func(name string) string { return s.env[name] },
		stdinIsTerminal: s.terminal, stdoutIsTerminal: s.terminal, stderrIsTerminal: s.terminal,
	}).run(ctx, args)
	return result{status, stdout.String(), stderr.String()}
}

func (s *shell) exits(status int, args ...string) result {
	s.t.Helper()
	r := s.runContext(s.t.Context(), args...)
	require.Equal(s.t, status, r.status, "%q\n%s%s", args, r.stderr, r.stdout)
	return r
}

func (s *shell) ok(args ...string) string {
	s.t.Helper()
	return s.exits(exitCompleted, args...).stdout
}

// refuses requires exit status 2 and, as the only output, one line that holds want.
func (s *shell) refuses(want string, args ...string) {
	s.t.Helper()
	r := s.exits(exitUsage, args...)
	require.Regexp(s.t, `^Error: .*\n$`, r.stderr)
	require.Contains(s.t, r.stderr, want)
	require.Empty(s.t, r.stdout)
}

func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.DisallowUnknownFields()
	require.NoError(t, decoder.Decode(&value), text)
	return value
}

func tempFile(t *testing.T, content string) string {
	t.Helper()
	return filepath.Join(tempTree(t, map[string]string{"file": content}), "file")
}

func tempTree(t *testing.T, files map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	for name, content := range files {
		path := filepath.Join(dir, name)
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
		require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	}
	return dir
}

func readFile(t *testing.T, path ...string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(path...))
	require.NoError(t, err)
	return string(data)
}

// words splits a command line as a shell does, with single quotes only, up to any redirection.
func words(line string) (args []string) {
	for i, part := range strings.Split(line, "'") {
		if i%2 == 1 {
			args = append(args, part)
			continue
		}
		for word := range strings.FieldsSeq(part) {
			if word == "|" || word == ">" {
				return args
			}
			args = append(args, word)
		}
	}
	return args
}
