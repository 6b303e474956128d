package render

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"cofferdam.dev/cofferdam/api/v1alpha1"
)

func (p *Printer) volumes(s Summary) {
	if len(s.Report.Volumes) == 0 {
		return
	}
	// A volume without data matters more than one with, so it must not fall off a short list.
	volumes := slices.Clone(s.Report.Volumes)
	slices.SortStableFunc(volumes, func(a, b v1alpha1.VolumeResult) int {
		return slices.Index(outcomeOrder, b.Outcome) - slices.Index(outcomeOrder, a.Outcome)
	})
	shown := s.shown(len(volumes))
	var rows [][]string
	for _, volume := range volumes[:shown] {
		rows = append(rows, []string{volumeName(volume), outcomeWord(volume.Outcome, s.DryRun), volumeDetail(volume, s)})
	}
	p.Blank()
	p.Linef("Volume data:")
	p.Table("  ", rows)
	p.more(s, len(volumes)-shown)
	for _, volume := range volumes {
		p.Paths(s, volume)
	}
}

// Paths names what a backup left out of a volume, and what a restore changed in it.
func (p *Printer) Paths(s Summary, volume v1alpha1.VolumeResult) {
	list := func(verb string, paths v1alpha1.PathList) {
		shown := s.shown(len(paths.Paths))
		for _, path := range paths.Paths[:shown] {
			p.Linef("  %s%s", verb, path)
		}
		if shown < len(paths.Paths) {
			p.more(s, int(paths.Count)-shown)
		} else if hidden := paths.Count - int64(shown); hidden > 0 {
			p.Linef("  %sand %s more", verb, Number(hidden))
		}
	}
	if volume.Excluded.Count > 0 {
		p.Blank()
		p.Linef("Left out of %s:", volumeName(volume))
		list("", volume.Excluded)
	}
	changes := volume.Changes
	if changes == nil {
		return
	}
	deleted, replaced, added, counts := "deleted", "replaced", "added", "%s deleted, %s replaced, %s added"
	if s.DryRun {
		deleted, replaced, added, counts = "delete", "replace", "add", "%s to delete, %s to replace, %s to add"
	}
	p.Blank()
	p.Linef("Changes in %s: "+counts, volumeName(volume), Number(changes.Deleted.Count), Number(changes.Replaced.Count), Number(changes.Added.Count))
	list(fmt.Sprintf("%-10s", deleted), changes.Deleted)
	list(fmt.Sprintf("%-10s", replaced), changes.Replaced)
	list(fmt.Sprintf("%-10s", added), changes.Added)
}

func volumeName(volume v1alpha1.VolumeResult) string { return cmp.Or(volume.String(), "files") }

func volumeDetail(volume v1alpha1.VolumeResult, s Summary) string {
	if volume.Outcome == v1alpha1.OutcomeFailed {
		return inWords(volume.Reason)
	}
	if volume.Outcome != v1alpha1.OutcomeCaptured && volume.Outcome != v1alpha1.OutcomeFilled {
		return cause(volume.Reason, volume.Message)
	}
	parts := contentWords(volume)
	switch {
	case s.DryRun:
	case volume.Outcome == v1alpha1.OutcomeCaptured && volume.Kept != nil:
		parts = append(parts, captureWords(volume)...)
	case volume.Outcome == v1alpha1.OutcomeCaptured:
		parts = append(append(parts, Bytes(volume.MovedBytes)+" uploaded"), captureWords(volume)...)
	case volume.Method != v1alpha1.VolumeMethodKeptSnapshot:
		parts = append(parts, Bytes(volume.MovedBytes)+" written")
	}
	if s.Details {
		parts = append(parts, detailWords(volume)...)
	}
	return joined("; ", joined(", ", parts...), volume.Message)
}

func contentWords(volume v1alpha1.VolumeResult) []string {
	switch {
	case volume.Method == v1alpha1.VolumeMethodKeptSnapshot && volume.Outcome == v1alpha1.OutcomeFilled:
		return []string{"from a kept snapshot"}
	case volume.Method == v1alpha1.VolumeMethodKeptSnapshot:
		return []string{"kept in a snapshot of the storage system, not in the repository"}
	case volume.Block:
		return []string{"block device", Bytes(volume.Bytes)}
	}
	return []string{Count(volume.Files, "file"), Bytes(volume.Bytes)}
}

func captureWords(volume v1alpha1.VolumeResult) (words []string) {
	switch volume.Method {
	case v1alpha1.VolumeMethodLiveCopy:
		words = append(words, "copied live")
	case v1alpha1.VolumeMethodSnapshotCopy:
		words = append(words, "copied from a snapshot")
	}
	if volume.SnapshotGroup != "" {
		words = append(words, "with group "+volume.SnapshotGroup)
	}
	if read := volume.Blocks; read != nil && read.Method != v1alpha1.BlocksAll {
		words = append(words, Bytes(read.Bytes)+" read for its "+strings.ToLower(string(read.Method))+" blocks")
	}
	switch {
	case volume.Consistency == v1alpha1.ConsistencyPaused && volume.Pause != nil:
		words = append(words, "paused for "+volume.Pause.Round(time.Millisecond).String())
	case volume.Consistency == v1alpha1.ConsistencyStill:
		words = append(words, "still")
	case volume.Consistency == v1alpha1.ConsistencyPerFile:
		words = append(words, "changing, so each file is from its own moment")
	case volume.Consistency == v1alpha1.ConsistencyDumped:
		words = append(words, "changing, so its dump stands in")
	case volume.Quiesced:
		words = append(words, "quiesced")
	}
	return words
}

func detailWords(volume v1alpha1.VolumeResult) (words []string) {
	if volume.Rule != "" {
		words = append(words, "by "+volume.Rule)
	}
	if read := volume.Blocks; read != nil && read.Cause != "" {
		words = append(words, "read in full ("+read.Cause+")")
	}
	if volume.SnapshotClass != "" {
		words = append(words, "class "+joined(" by ", volume.SnapshotClass, volume.SnapshotClassRule))
	}
	if volume.Kept != nil {
		words = append(words, "handle "+volume.Kept.Handle)
	}
	if volume.Snapshot != "" {
		words = append(words, "snapshot "+volume.Snapshot)
	}
	return words
}

// BackupPlan prints the report of a backup's dry run, with a row for each volume.
func (p *Printer) BackupPlan(status v1alpha1.RunStatus, report *v1alpha1.Report) {
	s := Summary{Status: status, Report: report, DryRun: true}
	p.Table("", s.totals())
	if len(report.Volumes) > 0 {
		rows := [][]string{{"VOLUME", "METHOD", "RULE", "SNAPSHOT CLASS", "CLASS RULE"}}
		for _, volume := range report.Volumes {
			method, class := string(volume.Method), volume.SnapshotClass
			if volume.Outcome != v1alpha1.OutcomeCaptured {
				method = "none (" + inWords(volume.Reason) + ")"
			}
			if volume.SnapshotGroup != "" {
				class += " (group " + volume.SnapshotGroup + ")"
			}
			rows = append(rows, []string{volume.String(), method, volume.Rule, cmp.Or(class, "-"), cmp.Or(volume.SnapshotClassRule, "-")})
		}
		p.Blank()
		p.Table("", rows)
	}
	p.dumps(s)
	p.hooks(s)
	p.section(s, "Warnings:", warnings(report))
	p.section(s, "Would fail:", failures(report))
}
