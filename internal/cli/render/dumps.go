package render

import (
	"cmp"
	"strings"

	"cofferdam.dev/cofferdam/api/v1alpha1"
)

func (p *Printer) dumps(s Summary) {
	if len(s.Report.Dumps) == 0 {
		return
	}
	var rows [][]string
	for _, dump := range s.Report.Dumps[:s.shown(len(s.Report.Dumps))] {
		rows = append(rows, []string{dump.String(), outcomeWord(dump.Outcome, s.DryRun), dumpDetail(dump, s)})
	}
	p.Blank()
	p.Linef("Dumps:")
	p.Table("  ", rows)
	p.more(s, len(s.Report.Dumps)-len(rows))
}

func dumpDetail(dump v1alpha1.DumpResult, s Summary) string {
	parts := []string{cmp.Or(string(dump.Database), "own command")}
	if dump.Outcome == v1alpha1.OutcomeFailed {
		return parts[0]
	}
	if dump.Bytes > 0 {
		parts = append(parts, Bytes(dump.Bytes))
	}
	if dump.Outcome == v1alpha1.OutcomeCaptured && !s.DryRun {
		parts = append(parts, Bytes(dump.MovedBytes)+" uploaded")
	}
	if len(dump.Volumes) > 0 {
		parts = append(parts, "stands in for "+strings.Join(dump.Volumes, " and "))
	}
	if s.Details && dump.Snapshot != "" {
		parts = append(parts, "snapshot "+dump.Snapshot)
	}
	return joined("; ", joined(", ", parts...), dump.Message)
}

func dumpWarnings(dumps []v1alpha1.DumpResult) (entries []entry) {
	for _, dump := range dumps {
		for _, warning := range dump.Warnings {
			entries = append(entries, entry{line: "dump of " + dump.String(), note: warning})
		}
	}
	return entries
}

func dumpFailures(dumps []v1alpha1.DumpResult) (entries []entry) {
	for _, dump := range dumps {
		if dump.Outcome == v1alpha1.OutcomeFailed {
			entries = append(entries, entry{line: "dump of " + dump.String(), note: dump.Message})
		}
	}
	return entries
}
