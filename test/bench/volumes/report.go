package main

import (
	"cmp"
	"fmt"
	"runtime"
	"slices"
	"strings"
)

const mib = 1 << 20

// cell names one line of the table.
type cell struct{ workload, operation, link, tool string }

type series struct {
	cell
	files   int
	samples []sample
}

// results keeps series in the order of their first samples.
type results []*series

func (r results) find(c cell) *series {
	if i := slices.IndexFunc(r, func(s *series) bool { return s.cell == c }); i >= 0 {
		return r[i]
	}
	return nil
}

func (r *results) add(c cell, files int, s sample) {
	if r.find(c) == nil {
		*r = append(*r, &series{cell: c, files: files})
	}
	found := r.find(c)
	found.samples = append(found.samples, s)
}

func (s *series) sorted(of func(sample) float64) []float64 {
	var values []float64
	for _, one := range s.samples {
		values = append(values, of(one))
	}
	slices.Sort(values)
	return values
}

func (s *series) median(of func(sample) float64) float64 {
	values := s.sorted(of)
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
}

func (s *series) highest(of func(sample) float64) float64 { return slices.Max(s.sorted(of)) }

func wall(s sample) float64     { return s.wall }
func exit(s sample) float64     { return s.exit }
func cpu(s sample) float64      { return s.cpu }
func rss(s sample) float64      { return s.rss / mib }
func outside(s sample) float64  { return s.outside / mib }
func requests(s sample) float64 { return s.requests }
func stored(s sample) float64   { return s.stored / mib }

func orDash(value float64) string {
	if value == 0 {
		return "-"
	}
	return fmt.Sprintf("%.0f", value)
}

func (b *bench) report() string {
	if len(b.results) == 0 {
		return ""
	}
	lines := []string{
		fmt.Sprintf("Scale %g on %d cores, which MinIO shares. Times are medians and end when the disk is synced; memory and disk are the highest seen.", b.scale, runtime.NumCPU()),
		"Restores start with empty caches. Other disk is the sampled size of the tool's home, cache and temporary directories.",
		"",
		"| Workload | Operation | Link | Tool | Runs | Seconds | Range | Before sync | CPU s | RSS MiB | Requests | Stored MiB | Other disk MiB |",
		"|---|---|---|---|--:|--:|--:|--:|--:|--:|--:|--:|--:|",
	}
	ordered := slices.Clone(b.results)
	rank := func(s *series) int {
		return slices.IndexFunc(b.results, func(other *series) bool {
			return other.workload == s.workload && other.operation == s.operation && other.link == s.link
		})
	}
	slices.SortStableFunc(ordered, func(x, y *series) int { return cmp.Compare(rank(x), rank(y)) })
	for _, s := range ordered {
		lines = append(lines, fmt.Sprintf("| %s | %s | %s | %s | %d | %.2f | %.2f-%.2f | %.2f | %.2f | %.0f | %s | %s | %.1f |",
			s.workload, s.operation, s.link, s.tool, len(s.samples), s.median(wall), s.sorted(wall)[0], s.highest(wall), s.median(exit),
			s.median(cpu), s.highest(rss), orDash(s.median(requests)), orDash(s.median(stored)), s.highest(outside)))
	}
	lines = append(lines, "", "| Workload | Operation | Link | Measure | Result | Target | Met |", "|---|---|---|---|--:|--:|---|")
	for _, s := range ordered {
		for _, t := range b.results.targets(s) {
			lines = append(lines, fmt.Sprintf("| %s | %s | %s | %s |", s.workload, s.operation, s.link, t))
		}
	}
	return strings.Join(lines, "\n") + "\n"
}

// target is a bound on something measured.
type target struct {
	measure      string
	value, bound float64
	atLeast      bool
}

func (t target) String() string {
	sign, met := "<=", t.value <= t.bound
	if t.atLeast {
		sign, met = ">=", t.value >= t.bound
	}
	return fmt.Sprintf("%s | %.2f | %s %g | %s", t.measure, t.value, sign, t.bound, map[bool]string{true: "yes", false: "**no**"}[met])
}

// noise is how far apart two times may be and still count as the same.
const noise = 1.1

// targets returns those that apply to a series, as far as what they compare with was measured.
func (r results) targets(s *series) (all []target) {
	if s.tool != cofferdam {
		return nil
	}
	if kind, _, growing := strings.Cut(s.workload, ","); growing {
		return r.growthTargets(s, kind)
	}
	peer := func(tool string) *series { return r.find(cell{s.workload, s.operation, s.link, tool}) }
	if p := peer(restic); p != nil && s.operation != opUnchanged {
		bound := 1.5
		if s.operation == opRestore {
			bound = map[string]float64{"small": 2.5, "big": 2}[s.workload]
		}
		all = append(all, target{"speed / restic's", p.median(wall) / s.median(wall), bound, true})
		if s.operation == opBackup {
			all = append(all, target{"stored / restic's", s.median(stored) / p.median(stored), 1.1, false})
		}
	}
	if p := peer(kopia); p != nil && s.operation != opBackup {
		bound := map[string]float64{opUnchanged: 2, opRestore: 15}[s.operation]
		all = append(all, target{"speed / kopia's", p.median(wall) / s.median(wall), bound, true})
	}
	if p := peer(copyFloor); p != nil {
		bound := map[string]float64{"small": 1, "big": 1.15}[s.workload]
		all = append(all, target{"time / cp -r's", s.median(wall) / p.median(wall), bound, false})
		if s.workload == "small" && s.highest(requests) > 0 {
			all = append(all, target{"requests", s.highest(requests), 200, false})
		}
	}
	if p := peer(cached); p != nil {
		all = append(all,
			target{"time / time with a cache", s.median(wall) / p.median(wall), noise, false},
			target{"bytes outside the target", s.highest(outside) * mib, 0, false})
	}
	return all
}

func (r results) growthTargets(s *series, kind string) []target {
	for _, smaller := range r {
		if strings.HasPrefix(smaller.workload, kind+",") && smaller.operation == s.operation && smaller.files < s.files {
			growth := s.median(wall) / float64(s.files) / (smaller.median(wall) / float64(smaller.files))
			return []target{{"time a file / that at a quarter of the size", growth, 1.2, false}, {"RSS MiB", s.highest(rss), 512, false}}
		}
	}
	return nil
}
