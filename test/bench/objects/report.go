//go:build linux

package main

import (
	"fmt"
	"runtime"
	"strings"
	"time"
)

type operation string

const (
	backup          operation = "backup"
	unchangedBackup operation = "unchanged backup"
	restore         operation = "restore"
)

type contender string

const (
	floor     contender = "floor"
	cofferdam contender = "Cofferdam"
	velero    contender = "Velero"
)

type job struct {
	operation operation
	workload  workload
}

func (j job) String() string { return fmt.Sprintf("%s of %s", j.operation, j.workload) }

// measurement is what one run cost. A size of zero was not measured.
type measurement struct {
	wall, processor time.Duration
	requests        int
	peakRSS, stored int64
}

type result struct {
	job job
	who contender
	measurement
}

type results []result

func (rs results) find(j job, who contender) (measurement, bool) {
	for _, r := range rs {
		if r.job == j && r.who == who {
			return r.measurement, true
		}
	}
	return measurement{}, false
}

// byJob groups the results, in the order in which the jobs first appear.
func (rs results) byJob() []results {
	var groups []results
	index := map[job]int{}
	for _, r := range rs {
		if _, seen := index[r.job]; !seen {
			index[r.job] = len(groups)
			groups = append(groups, nil)
		}
		groups[index[r.job]] = append(groups[index[r.job]], r)
	}
	return groups
}

func seconds(d time.Duration) string { return fmt.Sprintf("%.2f s", d.Seconds()) }

func size(bytes int64) string {
	switch {
	case bytes == 0:
		return ""
	case bytes < 1<<20:
		return fmt.Sprintf("%.1f KiB", float64(bytes)/(1<<10))
	}
	return fmt.Sprintf("%.1f MiB", float64(bytes)/(1<<20))
}

func markdown(o options, rs results) string {
	lines := []string{"| Workload | Tool | Time | Processor time | Peak RSS | API requests | Stored |", "|---|---|--:|--:|--:|--:|--:|"}
	for _, group := range rs.byJob() {
		for _, r := range group {
			processor := ""
			if r.processor > 0 {
				processor = seconds(r.processor)
			}
			lines = append(lines, fmt.Sprintf("| %s | %s | %s | %s | %s | %d | %s |", r.job, r.who, seconds(r.wall), processor, size(r.peakRSS), r.requests, size(r.stored)))
		}
	}
	lines = append(lines, "", "| Workload | Target | Measured | Met |", "|---|---|---|---|")
	for _, v := range verdicts(o, rs) {
		lines = append(lines, fmt.Sprintf("| %s | %s | %s | %s |", v.job, v.target, v.measured, map[bool]string{true: "yes", false: "no"}[v.met]))
	}
	lines = append(lines, "", fmt.Sprintf("On %d cores (%s), shared with the API server, etcd and MinIO. "+
		"Cofferdam's first backups and the LIST floors are the median of %d; the rest ran once.", runtime.NumCPU(), runtime.GOARCH, o.runs))
	return strings.Join(lines, "\n") + "\n"
}
