package render_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/cli/render"
)

func printed(t *testing.T, use func(*render.Printer)) string {
	t.Helper()
	var out strings.Builder
	p := render.NewPrinter(&out)
	use(p)
	require.NoError(t, p.Flush())
	return out.String()
}

func requireInert(t *testing.T, text string) {
	t.Helper()
	require.True(t, utf8.ValidString(text), "%q", text)
	require.False(t, strings.ContainsFunc(text, func(r rune) bool { return r != '\n' && !unicode.IsGraphic(r) }), "%q", text)
}

func TestLineEscapesOnlyWhatATerminalActsOn(t *testing.T) {
	for text, want := range map[string]string{
		`plain "name" \ 100%`: `plain "name" \ 100%`,
		"naïve 日本語":           "naïve 日本語",
		"a\x1b[2Jb":           `a\x1b[2Jb`,
		"two\nlines\r\t":      `two\nlines\r\t`,
		"\u009b\u202e\x7f":    `\u009b\u202e\x7f`,
		"caf\xe9":             `caf\xe9`,
	} {
		require.Equal(t, want, render.Line(text))
	}
}

func TestRandomFileNamesStayInertAndDistinct(t *testing.T) {
	pieces := []string{"a", "n", `\`, `"`, "\n", "\x1b", "\xff", "é", "\u009b"}
	random := rand.New(rand.NewPCG(1, 2))
	names := map[string]string{}
	for range 20000 {
		name := ""
		for range 1 + random.IntN(5) {
			name += pieces[random.IntN(len(pieces))]
		}
		shown := render.FileName(name)
		requireInert(t, shown)
		require.NotContains(t, shown, "\n")
		if other, seen := names[shown]; seen {
			require.Equal(t, other, name)
		}
		names[shown] = name
	}
}

func TestEscapingJoinsACharacterSplitOverWrites(t *testing.T) {
	require.Equal(t, "é\n\\x1bend", printed(t, func(p *render.Printer) {
		w := p.Escaping()
		for _, b := range []byte("é\n\x1bend") {
			_, err := w.Write([]byte{b})
			require.NoError(t, err)
		}
		require.NoError(t, w.Close())
	}))
}

func TestListHasOneShapeAtEveryLength(t *testing.T) {
	all := []v1alpha1.ObjectRef{{Resource: "roles", Name: "a\x1b\u009b\x7f\U000e0001<b>"}, {Resource: "pods", Name: "no"}, {Resource: "x", Name: "1\n2"}}
	for _, format := range []render.Format{render.JSON, render.YAML} {
		for length := range len(all) + 1 {
			text := printed(t, func(p *render.Printer) {
				list := render.NewList[v1alpha1.ObjectRef](p, format)
				for _, item := range all[:length] {
					require.NoError(t, list.Add(item))
				}
				require.NoError(t, list.Close())
			})
			requireInert(t, text)
			var got struct{ Items []v1alpha1.ObjectRef }
			if format == render.JSON {
				require.NoError(t, json.Unmarshal([]byte(text), &got))
			} else {
				require.NoError(t, yaml.UnmarshalStrict([]byte(text), &got))
			}
			require.Equal(t, all[:length], got.Items, text)
		}
	}
}

type fullDisk struct{}

var errFull = errors.New("no space left")

func (fullDisk) Write([]byte) (int, error) { return 0, errFull }

func TestPrinterKeepsAWriteError(t *testing.T) {
	p := render.NewPrinter(fullDisk{})
	p.Linef("%s", strings.Repeat("x", 1<<20))
	require.ErrorIs(t, p.Err(), errFull)
	require.ErrorIs(t, p.Flush(), errFull)
}

func object(name string, outcome v1alpha1.Outcome, reason v1alpha1.Reason, message string) v1alpha1.ObjectResult {
	return v1alpha1.ObjectResult{
		ObjectRef: v1alpha1.ObjectRef{Resource: "configmaps", Namespace: "shop", Name: name},
		Outcome:   outcome, Reason: reason, Message: message,
	}
}

func restoreSummary() render.Summary {
	changed := object("changed", v1alpha1.OutcomeLeft, v1alpha1.ReasonDiffers, "it differs")
	return render.Summary{
		DetailsCommand: "describe",
		Status: v1alpha1.RunStatus{
			Objects: map[v1alpha1.Outcome]int{"Created": 1, "Left": 1, "Skipped": 1, "Failed": 1},
			Volumes: map[v1alpha1.Outcome]int{"Filled": 1, "Failed": 1}, Files: 1200, Bytes: 3 << 20,
		},
		Report: &v1alpha1.Report{
			Warnings: []string{"mind \x1b[31mthis"},
			Objects: []v1alpha1.ObjectResult{
				object("new", v1alpha1.OutcomeCreated, "", ""), changed,
				object("kube-root-ca.crt", v1alpha1.OutcomeSkipped, v1alpha1.ReasonClusterManaged, ""),
				object("bad", v1alpha1.OutcomeFailed, v1alpha1.ReasonRefused, "denied"),
			},
			Volumes: []v1alpha1.VolumeResult{
				{Namespace: "shop", Claim: "data", Outcome: v1alpha1.OutcomeFilled, Files: 1200, Bytes: 3 << 20, MovedBytes: 1 << 20},
				{Namespace: "shop", Claim: "logs", Outcome: v1alpha1.OutcomeFailed, Reason: v1alpha1.ReasonUnavailable, Message: "no node"},
			},
		},
	}
}

func TestSummaryShowsWhatNeedsAttention(t *testing.T) {
	require.Equal(t, `Objects:   1 created, 1 left, 1 skipped, 1 failed
Volumes:   1 filled, 1 failed (1,200 files, 3.0 MiB)
Skipped:   1 managed by the cluster

Volume data:
  shop/logs   failed   unavailable
  shop/data   filled   1,200 files, 3.0 MiB, 1.0 MiB written

Different from the backup, and left (--existing-resource-policy update replaces them):
  configmaps/shop/changed

Warnings:
  mind \x1b[31mthis

Failed:
  volume shop/logs: no node
  configmaps/shop/bad: denied
`, printed(t, func(p *render.Printer) { p.Summary(restoreSummary()) }))
}

func TestSummaryIsCappedUnlessDetailed(t *testing.T) {
	s := restoreSummary()
	for i := range 30 {
		s.Report.Objects = append(s.Report.Objects, object(fmt.Sprint("bad-", i), v1alpha1.OutcomeFailed, v1alpha1.ReasonRefused, "denied"))
	}
	short := printed(t, func(p *render.Printer) { p.Summary(s) })
	require.Contains(t, short, "and 22 more; see: describe")
	require.NotContains(t, short, "bad-29")

	s.Details = true
	long := printed(t, func(p *render.Printer) { p.Summary(s) })
	for _, result := range s.Report.Objects {
		require.Regexp(t, string(result.Outcome)+" +"+result.String(), long)
	}
}

func TestDryRunListsWritesWithDiffs(t *testing.T) {
	s := restoreSummary()
	s.DryRun = true
	updated := object("port", v1alpha1.OutcomeUpdated, "", "")
	updated.Diff = "-port: 1\n+port: \x1b2\n"
	s.Report.Objects = append(s.Report.Objects, updated,
		object("a", v1alpha1.OutcomeCreated, "", "not asked"), object("b", v1alpha1.OutcomeCreated, "", "not asked"))
	text := printed(t, func(p *render.Printer) { p.Summary(s) })
	require.Contains(t, text, "1 to create, 1 left, 1 skipped, 1 refused")
	require.Contains(t, text, "Would be created:\n  configmaps/shop/new\n  configmaps/shop/a [1]\n  configmaps/shop/b [1]\n  [1] not asked\n")
	require.Contains(t, text, "Would be changed:\n  configmaps/shop/port\n      -port: 1\n      +port: \\x1b2\n")
	require.Contains(t, text, "Would be refused:\n")
	require.NotContains(t, text, "written")
}

func TestAFailedHookIsQuotedOnce(t *testing.T) {
	const cause = "exit status 1: the database is locked"
	volume := v1alpha1.VolumeResult{
		Namespace: "shop", Claim: "data", Outcome: v1alpha1.OutcomeFailed, Reason: v1alpha1.ReasonHookFailed,
		Message: "it was not captured: a pre hook failed in shop/db: " + cause,
	}
	hook := v1alpha1.HookResult{Namespace: "shop", Pod: "db", Stage: v1alpha1.HookStagePre, Outcome: v1alpha1.OutcomeFailed, Message: cause}
	for _, hooks := range [][]v1alpha1.HookResult{{hook}, nil} {
		text := printed(t, func(p *render.Printer) {
			p.Summary(render.Summary{Report: &v1alpha1.Report{Volumes: []v1alpha1.VolumeResult{volume}, Hooks: hooks}})
		})
		require.Equal(t, 1, strings.Count(text, cause), text)
		require.Contains(t, text, "volume shop/data: it was not captured")
	}
}
