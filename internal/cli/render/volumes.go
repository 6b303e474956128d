package render

import (
	"cmp"
	"slices"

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
}

func volumeName(volume v1alpha1.VolumeResult) string { return cmp.Or(volume.String(), "files") }

func volumeDetail(volume v1alpha1.VolumeResult, s Summary) string {
	if volume.Outcome == v1alpha1.OutcomeFailed {
		return string(volume.Reason)
	}
	if volume.Outcome != v1alpha1.OutcomeCaptured && volume.Outcome != v1alpha1.OutcomeFilled {
		return cause(volume.Reason, volume.Message)
	}
	contents := Count(volume.Files, "file")
	if volume.Block {
		contents = "block device"
	}
	parts := []string{contents, Bytes(volume.Bytes)}
	switch {
	case s.DryRun:
	case volume.Outcome == v1alpha1.OutcomeCaptured:
		parts = append(parts, Bytes(volume.MovedBytes)+" uploaded", methodWords(volume.Method))
	default:
		parts = append(parts, Bytes(volume.MovedBytes)+" written")
	}
	if s.Details && volume.Snapshot != "" {
		parts = append(parts, "snapshot "+volume.Snapshot)
	}
	return joined("; ", joined(", ", parts...), volume.Message)
}

func methodWords(method v1alpha1.VolumeMethod) string {
	if method == v1alpha1.VolumeMethodLiveCopy {
		return "copied live"
	}
	return string(method)
}
