//go:build linux

package main

import (
	"fmt"
	"math"
)

const (
	memoryTarget    = 200 << 20
	pvcpodsRequests = 150
	// pageSize is the usual size of a LIST page. More objects may take more pages, but nothing else may grow.
	pageSize = 500
)

type verdict struct {
	job              job
	target, measured string
	met              bool
}

// judge compares Cofferdam's results with the targets. One whose measurements are missing gets no verdict.
type judge struct {
	results  results
	verdicts []verdict
}

func verdicts(o options, rs results) []verdict {
	j := &judge{results: rs}
	base, large := mixed(o.objects), mixed(o.objects*scaleFactor)
	overList := 1.3
	if o.objects < 10_000 { // Deriving the key alone takes longer than their lists.
		overList = 2
	}
	j.speed(job{backup, base}, "LIST", overList, 10)
	j.speed(job{restore, base}, "create", 1.3, 6)
	j.requests(namespaces(o.namespaces/scaleFactor), namespaces(o.namespaces))
	j.scale(backup, base, large)
	j.scale(restore, base, large)
	j.compare(job{unchangedBackup, base}, job{backup, base}, cofferdam, func(second, first measurement) verdict {
		share := 100 * float64(second.stored) / float64(first.stored)
		return verdict{target: "stores under 5% of the first", measured: fmt.Sprintf("%.1f%%", share), met: share < 5}
	})
	j.pvcpods(o.pvcpodsSizes())
	return j.verdicts
}

// compare judges Cofferdam's result for subject against who's result for other.
func (j *judge) compare(subject, other job, who contender, decide func(ours, theirs measurement) verdict) {
	ours, haveOurs := j.results.find(subject, cofferdam)
	theirs, haveTheirs := j.results.find(other, who)
	if haveOurs && haveTheirs {
		v := decide(ours, theirs)
		v.job = subject
		j.verdicts = append(j.verdicts, v)
	}
}

func slowdown(ours, theirs measurement, most float64, of string) verdict {
	ratio := ours.wall.Seconds() / theirs.wall.Seconds()
	return verdict{target: fmt.Sprintf("at most %gx %s", most, of), measured: fmt.Sprintf("%.2fx", ratio), met: ratio <= most}
}

func (j *judge) speed(subject job, floorName string, overFloor, underVelero float64) {
	j.compare(subject, subject, floor, func(ours, theirs measurement) verdict {
		return slowdown(ours, theirs, overFloor, "the "+floorName+" floor")
	})
	j.outrun(subject, underVelero)
}

func (j *judge) outrun(subject job, underVelero float64) {
	j.compare(subject, subject, velero, func(ours, theirs measurement) verdict {
		ratio := theirs.wall.Seconds() / ours.wall.Seconds()
		return verdict{target: fmt.Sprintf("%gx as fast as Velero", underVelero), measured: fmt.Sprintf("%.2fx", ratio), met: ratio >= underVelero}
	})
}

func (j *judge) pvcpods(small, base, large workload) {
	subject := job{backup, base}
	j.compare(subject, subject, cofferdam, func(ours, _ measurement) verdict {
		return verdict{target: fmt.Sprintf("at most %d requests", pvcpodsRequests), measured: fmt.Sprint(ours.requests), met: ours.requests <= pvcpodsRequests}
	})
	j.outrun(subject, 20)
	for _, pair := range [][2]workload{{small, base}, {base, large}} {
		few, many := pair[0], pair[1]
		j.compare(job{backup, many}, job{backup, few}, cofferdam, func(ours, theirs measurement) verdict {
			// Linear, with the same tenth to spare as in the scale row.
			return slowdown(ours, theirs, math.Round(11*float64(many.objects)/float64(few.objects))/10, "the time of "+few.String())
		})
	}
}

func (j *judge) requests(few, many workload) {
	// A namespace of the workload comes to about ten objects, with those that controllers add.
	morePages := (many.size - few.size) * 10 / pageSize
	j.compare(job{backup, many}, job{backup, few}, cofferdam, func(ours, theirs measurement) verdict {
		return verdict{
			target:   fmt.Sprintf("no more requests than for %s, but for %d more pages", few, morePages),
			measured: fmt.Sprintf("%d against %d", ours.requests, theirs.requests),
			met:      ours.requests <= theirs.requests+morePages,
		}
	})
}

func (j *judge) scale(op operation, base, large workload) {
	j.compare(job{op, large}, job{op, base}, cofferdam, func(ours, theirs measurement) verdict {
		return slowdown(ours, theirs, scaleFactor+1, "the time of "+base.String())
	})
	j.compare(job{op, large}, job{op, base}, cofferdam, func(ours, _ measurement) verdict {
		return verdict{target: "under 200 MiB", measured: size(ours.peakRSS), met: ours.peakRSS < memoryTarget}
	})
}
