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
	storagev1 "k8s.io/api/storage/v1"

	"cofferdam.dev/cofferdam/test/bank"
	"cofferdam.dev/cofferdam/test/testenv"
)

func TestMain(m *testing.M) {
	testenv.RunAtOnce(8)
	m.Run()
}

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

// newReader has what the guides take for granted: a cluster with a StorageClass, an empty bucket, a key and an image.
func newReader(t *testing.T, guide string) *testenv.User {
	c := testenv.Shared(t)
	u := testenv.NewBareUser(t, c, "").WithImage().WithBucket(testenv.NewBucket(t))
	checkout, err := filepath.Abs("../..")
	require.NoError(t, err)
	u.Export("COFFERDAM_PASSWORD="+testenv.Name("key"), "COFFERDAM_NAMESPACE="+c.NamespaceName(t), "CHECKOUT="+checkout,
		"STORAGE_CLASS="+c.StorageClass(t, storagev1.VolumeBindingWaitForFirstConsumer),
		"PATH="+strings.Join([]string{filepath.Dir(u.Binary), filepath.Dir(testenv.Tool(t, "kubectl")), os.Getenv("PATH")}, ":"))
	if strings.Contains(guide, "deploy_postgres") {
		bank.Postgres.LoadImage(t)
	}
	if strings.Contains(guide, "$NEW_KUBECONFIG") {
		u.Export("NEW_KUBECONFIG=" + testenv.NewControlPlane(t).Kubeconfig)
	}
	return u
}

func TestGuides(t *testing.T) {
	pages, err := filepath.Glob("../../docs/guides/*.md")
	require.NoError(t, err)
	require.NotEmpty(t, pages)
	for _, page := range pages {
		t.Run(strings.TrimSuffix(filepath.Base(page), ".md"), func(t *testing.T) {
			t.Parallel()
			guide := testenv.ReadFile(t, page)
			steps, cleanup := parse(guide)
			require.NotEmpty(t, steps)
			u := newReader(t, guide)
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
		})
	}
}
