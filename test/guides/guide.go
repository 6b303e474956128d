// Package guides runs the commands in the manual's guides, and compares what they print with what the guides show.
//
// In a ```console block, a line that starts with "$ " is a command, and the lines after it are its output. A command
// goes on after a backslash, and to the end of a here-document. It must exit with 0, or as its comment "# exits N" says.
// The output shown must appear in order, but for "..." and for numbers, sizes and spacing. A guide's HTML comments
// <!-- setup: SCRIPT --> run where they stand, and <!-- cleanup: SCRIPT --> at the end.
package guides

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/test/testenv"
)

// LostCluster matches the section of a guide that needs a new cluster. Its groups are the script that sets up the old one, and the rest.
var LostCluster = regexp.MustCompile(`(?s)<!-- lost cluster:(.*?)-->(.*?)\n## `)

// PrivateCluster marks a guide that changes the whole cluster, and so is followed by a test that has one of its own.
const PrivateCluster = "<!-- private cluster -->"

type step struct {
	command string
	status  int
	shown   []string
}

var (
	part       = regexp.MustCompile("(?ms)^```console\n(.*?)^```|<!-- (setup|cleanup):(.*?)-->")
	transcript = regexp.MustCompile(`(?m)^\$ (.*<<'?EOF'?.*\n(?s:.*?)^EOF\n|(?:.*\\\n)*.*\n)((?:[^$\n].*\n|\n)*)`)
	exitsWith  = regexp.MustCompile(`# exits (\d)\n`)
	amount     = regexp.MustCompile(`\d[\d.,:]*( ?[KMGT]?i?B|ms|[smhd]\b|[hm]\d+[ms])?`)
)

func parse(guide string) (steps []step, cleanup string) {
	for _, match := range part.FindAllStringSubmatch(guide, -1) {
		switch match[2] {
		case "cleanup":
			cleanup += match[3] + "\n"
		case "setup":
			steps = append(steps, step{command: "set -e\n" + match[3] + "\nset +e\n"})
		}
		for _, shown := range transcript.FindAllStringSubmatch(match[1], -1) {
			s := step{command: shown[1], shown: strings.Split(shown[2], "\n")}
			if status := exitsWith.FindStringSubmatch(s.command); status != nil {
				s.status, _ = strconv.Atoi(status[1])
			}
			steps = append(steps, s)
		}
	}
	return steps, cleanup
}

func normalize(text string) string {
	return amount.ReplaceAllString(strings.Join(strings.Fields(text), " "), "N")
}

// Run follows a guide as a user, who finds cofferdam and kubectl on PATH.
func Run(t *testing.T, u *testenv.User, guide string) {
	t.Helper()
	steps, cleanup := parse(guide)
	require.NotEmpty(t, steps)
	u = u.With("PATH=" + strings.Join([]string{filepath.Dir(u.Binary), filepath.Dir(testenv.Tool(t, "kubectl")), os.Getenv("PATH")}, ":"))
	bash := func(ctx context.Context, script string) (string, error) {
		command := exec.CommandContext(ctx, "bash", u.File(script))
		command.Dir, command.Env = u.Dir, u.Env
		output, err := command.CombinedOutput()
		return string(output), err
	}
	defer func() {
		output, err := bash(context.WithoutCancel(t.Context()), cleanup)
		require.NoError(t, err, output)
	}()

	// One shell runs them all, so that variables last. It stops at the first wrong exit status.
	const separator = "\x1e"
	var script strings.Builder
	for _, s := range steps {
		fmt.Fprintf(&script, "%s[ $? = %d ] || exit\nprintf '%s'\n", s.command, s.status, separator)
	}
	output, _ := bash(t.Context(), script.String())
	outputs := strings.Split(output, separator)
	for i, s := range steps {
		t.Logf("$ %s%s", s.command, outputs[i])
		require.Less(t, i+1, len(outputs), "this did not exit with %d: %s", s.status, s.command)
		rest := normalize(outputs[i])
		for _, line := range s.shown {
			for piece := range strings.SplitSeq(line, "...") {
				var found bool
				if _, rest, found = strings.Cut(rest, normalize(piece)); !found {
					t.Errorf("the guide shows %q, which this did not print: %s", line, s.command)
					rest = normalize(outputs[i])
				}
			}
		}
	}
}
