package render

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"cofferdam.dev/cofferdam/api/v1alpha1"
)

// shownLines is how many entries of one kind a summary lists.
const shownLines = 10

// Summary says how to print a run's report.
type Summary struct {
	Status v1alpha1.RunStatus
	Report *v1alpha1.Report
	// Details lists every outcome, and shortens no list.
	Details bool
	// DryRun lists what would be written, with diffs.
	DryRun bool
	// DetailsCommand is what the user can type to see what a short summary leaves out.
	DetailsCommand string
}

// Summary prints counts, and then whatever needs a person's attention.
func (p *Printer) Summary(s Summary) {
	if s.Report == nil {
		s.Report = &v1alpha1.Report{}
	}
	p.Table("", s.totals())
	if s.DryRun {
		p.plan(s)
	} else if s.Details {
		p.outcomes(s.Report.Objects)
	}
	p.volumes(s)
	p.dumps(s)
	p.hooks(s)
	p.left(s)
	p.section(s, "Sharp changes, such as ransomware or a wipe makes:", sharpChanges(s.Report))
	p.section(s, "Warnings:", warnings(s.Report))
	failed := "Failed:"
	if s.DryRun {
		failed = "Would be refused:"
	}
	p.section(s, failed, failures(s.Report))
}

func (s Summary) totals() [][]string {
	var rows [][]string
	if counts := outcomeCounts(s.Status.Objects, s.DryRun); counts != "" {
		rows = append(rows, []string{"Objects:", counts})
	}
	if counts := outcomeCounts(s.Status.Volumes, s.DryRun); counts != "" {
		if s.Status.Files > 0 || s.Status.Bytes > 0 {
			counts += fmt.Sprintf(" (%s, %s)", Count(s.Status.Files, "file"), Bytes(s.Status.Bytes))
		}
		rows = append(rows, []string{"Volumes:", counts})
	}
	if hooks := s.Status.HookStatus; hooks.HooksAttempted > 0 {
		counts := map[v1alpha1.Outcome]int{v1alpha1.OutcomeRan: hooks.HooksAttempted - hooks.HooksFailed, v1alpha1.OutcomeFailed: hooks.HooksFailed}
		rows = append(rows, []string{"Hooks:", outcomeCounts(counts, s.DryRun)})
	}
	if skips := skipCounts(s.Report.Objects); skips != "" {
		rows = append(rows, []string{"Skipped:", skips})
	}
	return rows
}

var outcomeOrder = []v1alpha1.Outcome{
	v1alpha1.OutcomeCaptured, v1alpha1.OutcomeCreated, v1alpha1.OutcomeFilled, v1alpha1.OutcomeRan, v1alpha1.OutcomeUpdated,
	v1alpha1.OutcomeUnchanged, v1alpha1.OutcomeLeft, v1alpha1.OutcomeSkipped, v1alpha1.OutcomeFailed,
}

var plannedOutcomes = map[v1alpha1.Outcome]string{
	v1alpha1.OutcomeCaptured: "to capture",
	v1alpha1.OutcomeLoaded:   "to load",
	v1alpha1.OutcomeRan:      "to run",
	v1alpha1.OutcomeCreated:  "to create",
	v1alpha1.OutcomeFilled:   "to fill",
	v1alpha1.OutcomeUpdated:  "to change",
	v1alpha1.OutcomeFailed:   "refused",
}

func outcomeWord(outcome v1alpha1.Outcome, dryRun bool) string {
	if word, ok := plannedOutcomes[outcome]; ok && dryRun {
		return word
	}
	return strings.ToLower(string(outcome))
}

func outcomeCounts(counts map[v1alpha1.Outcome]int, dryRun bool) string {
	outcomes := slices.Sorted(maps.Keys(counts))
	slices.SortStableFunc(outcomes, func(a, b v1alpha1.Outcome) int {
		return slices.Index(outcomeOrder, a) - slices.Index(outcomeOrder, b)
	})
	var parts []string
	for _, outcome := range outcomes {
		if counts[outcome] > 0 {
			parts = append(parts, Number(counts[outcome])+" "+outcomeWord(outcome, dryRun))
		}
	}
	return strings.Join(parts, ", ")
}

func skipCounts(objects []v1alpha1.ObjectResult) string {
	counts := map[v1alpha1.Reason]int{}
	for _, object := range objects {
		if object.Outcome == v1alpha1.OutcomeSkipped {
			counts[object.Reason]++
		}
	}
	var parts []string
	for _, reason := range slices.Sorted(maps.Keys(counts)) {
		parts = append(parts, Number(counts[reason])+" "+inWords(reason))
	}
	return strings.Join(parts, ", ")
}

// entry is one line of a section, with the diff that goes under it.
type entry struct{ line, note, diff string }

func (p *Printer) section(s Summary, title string, entries []entry) {
	if len(entries) == 0 {
		return
	}
	p.Blank()
	p.Linef("%s", title)
	shown := s.shown(len(entries))
	for _, e := range entries[:shown] {
		p.Linef("  %s", joined(": ", e.line, e.note))
		p.Indented("      ", e.diff)
	}
	p.more(s, len(entries)-shown)
}

func (s Summary) shown(total int) int {
	if s.Details || s.DryRun {
		return total
	}
	return min(total, shownLines)
}

func (p *Printer) more(s Summary, hidden int) {
	if hidden > 0 {
		p.Linef("  and %s more; see: %s", Number(hidden), s.DetailsCommand)
	}
}

func objectEntries(objects []v1alpha1.ObjectResult, keep func(v1alpha1.ObjectResult) bool) []entry {
	var entries []entry
	for _, object := range objects {
		if keep(object) {
			entries = append(entries, entry{object.String(), object.Message, object.Diff})
		}
	}
	return entries
}

func having(outcome v1alpha1.Outcome) func(v1alpha1.ObjectResult) bool {
	return func(object v1alpha1.ObjectResult) bool { return object.Outcome == outcome }
}

func (p *Printer) plan(s Summary) {
	p.section(s, "Would be created:", creations(s.Report.Objects))
	p.section(s, "Would be changed:", objectEntries(s.Report.Objects, having(v1alpha1.OutcomeUpdated)))
	if s.Details {
		p.outcomes(slices.DeleteFunc(slices.Clone(s.Report.Objects), func(object v1alpha1.ObjectResult) bool {
			return object.Outcome != v1alpha1.OutcomeUnchanged && object.Outcome != v1alpha1.OutcomeSkipped
		}))
	}
}

// creations prints each remark once, at the end, since the objects of a namespace often all have the same.
func creations(objects []v1alpha1.ObjectResult) []entry {
	var entries, notes []entry
	marks := map[string]string{"": ""}
	for _, object := range objects {
		if object.Outcome != v1alpha1.OutcomeCreated {
			continue
		}
		if _, known := marks[object.Message]; !known {
			marks[object.Message] = fmt.Sprintf("[%d]", len(notes)+1)
			notes = append(notes, entry{line: marks[object.Message] + " " + object.Message})
		}
		entries = append(entries, entry{line: joined(" ", object.String(), marks[object.Message])})
	}
	return append(entries, notes...)
}

func (p *Printer) outcomes(objects []v1alpha1.ObjectResult) {
	if len(objects) == 0 {
		return
	}
	p.Blank()
	p.Linef("Objects:")
	for _, object := range objects {
		p.Linef("  %-9s  %s", object.Outcome, joined("  ", object.String(), cause(object.Reason, object.Message)))
	}
}

func (p *Printer) left(s Summary) {
	differing := objectEntries(s.Report.Objects, func(object v1alpha1.ObjectResult) bool {
		return object.Outcome == v1alpha1.OutcomeLeft && object.Reason == v1alpha1.ReasonDiffers
	})
	others := objectEntries(s.Report.Objects, func(object v1alpha1.ObjectResult) bool {
		return object.Outcome == v1alpha1.OutcomeLeft && object.Reason != v1alpha1.ReasonDiffers
	})
	for i := range differing {
		differing[i].note = "" // the heading says it
	}
	verb := "left"
	if s.DryRun {
		verb = "would be left"
	}
	p.section(s, "Different from the backup, and "+verb+" (--existing-resource-policy update replaces them):", differing)
	p.section(s, "Already there, and "+verb+":", others)
}

func sharpChanges(report *v1alpha1.Report) (entries []entry) {
	for _, change := range report.SharpChanges {
		entries = append(entries, entry{line: change.String()})
	}
	return entries
}

func warnings(report *v1alpha1.Report) []entry {
	var entries []entry
	for _, warning := range report.Warnings {
		entries = append(entries, entry{line: warning})
	}
	for _, volume := range report.Volumes {
		for _, warning := range volume.Warnings {
			entries = append(entries, entry{line: joined(": ", volume.String(), warning)})
		}
	}
	entries = slices.Concat(entries, dumpWarnings(report.Dumps), hookEntries(report.Hooks, false))
	for _, object := range report.Objects {
		for _, warning := range object.Warnings {
			entries = append(entries, entry{line: object.String() + ": " + warning})
		}
	}
	return entries
}

// failures puts volumes first, since objects often fail because of them.
func failures(report *v1alpha1.Report) []entry {
	var entries []entry
	for _, volume := range report.Volumes {
		if volume.Outcome == v1alpha1.OutcomeFailed {
			name := joined(" ", "volume", volume.String())
			entries = append(entries, entry{line: joined(": ", name, volumeFailure(volume, report.Hooks))})
		}
	}
	return slices.Concat(entries, dumpFailures(report.Dumps), hookEntries(report.Hooks, true), objectEntries(report.Objects, having(v1alpha1.OutcomeFailed)))
}

// volumeFailure does not repeat the message of a hook, which has a line of its own.
func volumeFailure(volume v1alpha1.VolumeResult, hooks []v1alpha1.HookResult) string {
	for _, hook := range hooks {
		if volume.Reason == v1alpha1.ReasonHookFailed && hook.Outcome == v1alpha1.OutcomeFailed && hook.Message != "" && strings.HasSuffix(volume.Message, hook.Message) {
			return "it was not captured, as a hook failed"
		}
	}
	return cmp.Or(volume.Message, inWords(volume.Reason))
}

func cause(reason v1alpha1.Reason, message string) string {
	if message == "" {
		return inWords(reason)
	}
	return joined(": ", string(reason), message)
}

// joined joins the parts that are not empty.
func joined(separator string, parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), separator)
}
