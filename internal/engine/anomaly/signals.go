package anomaly

import (
	"fmt"

	"cofferdam.dev/cofferdam/api/v1alpha1"
)

// signal is one way to measure harm, as a share of what a source had. The values are stored, as places in shares.
type signal int

const (
	emptied signal = iota
	scrambled
	opaque
	settledReplaced
	gone
	replaced
	overwritten
	manyReplaced
	signals
)

// shares are in thousandths.
type shares [signals]int16

const (
	whole = 1000
	quiet = 150
)

// margins say by how much a signal must exceed what is usual. With little history nothing is known to be usual, so
// only the signals count that a cache does not give.
var margins = [signals]struct {
	usual, littleHistory float64
	message              string
}{
	emptied:         {0.5, 0.7, "%d%% of it is gone"},
	scrambled:       {0.07, 0.2, "%d%% of its data was replaced by data that does not compress"},
	opaque:          {0.15, 0.6, "%d%% of its files were overwritten with data that does not compress"},
	settledReplaced: {0.4, 0.4, "%d%% of it was in old files that are rewritten or gone"},
	gone:            {0.4, 0, "%d%% of its files are gone, or have new names and new content"},
	replaced:        {0.4, 0, "%d%% of its files are rewritten or gone"},
	overwritten:     {0.6, 0, "%d%% of its data was overwritten"},
	manyReplaced:    {0.35, 0, "%d%% of its files are rewritten or gone"},
}

func (s signal) describe(value int) string {
	return fmt.Sprintf(margins[s].message, min(100, (value+5)/10))
}

func (s *shares) raise(other shares) {
	for i := range s {
		s[i] = max(s[i], other[i])
	}
}

// notJudgedEarly leaves the signals that need a history.
func (s shares) notJudgedEarly() shares {
	for i, m := range margins {
		if m.littleHistory > 0 {
			s[i] = 0
		}
	}
	return s
}

// excess is in thousandths of each signal's margin.
func (s shares) excess(usual shares, littleHistory, compresses bool) (excess shares) {
	for i, m := range margins {
		margin, over := m.usual, float64(s[i]-usual[i])
		if littleHistory {
			margin = m.littleHistory
		}
		switch signal(i) {
		case emptied: // A wipe must show even in a source that often halves.
			margin *= max(0.3, 1-float64(usual[i])/whole)
		case overwritten: // What still compresses was not encrypted.
			if compresses {
				continue
			}
		case gone, replaced, manyReplaced: // The start of each file may have been, which shows only in a quiet source.
			if compresses && usual[i] > quiet {
				continue
			}
		}
		if margin > 0 && over > 0 {
			excess[i] = int16(min(over/margin, 2*whole))
		}
	}
	return excess
}

// A source smaller than this is judged only if it is emptied. Much of it changes whenever anything does.
const (
	leastFiles   = 5
	leastBytes   = 256 << 10
	leastObjects = 5
	// leastWiped is more than lock files and the like hold.
	leastWiped = 4 << 10
)

func isSizable(t v1alpha1.Tally) bool { return t.Files >= leastFiles || t.Bytes >= leastBytes }

func ratio(part, of int64) float64 { return max(0, min(1, float64(part)/float64(max(of, 1)))) }

func newDataCompresses(t *v1alpha1.Turnover) bool {
	return t != nil && t.New.Bytes > 0 && ratio(t.New.Compressed, t.New.Bytes) < 0.7
}

// measure returns false if the backups say nothing of how the source changes.
func measure(before Size, now Observation) (shares, bool) {
	var values [signals]float64
	switch t := now.Turnover; {
	case t != nil && isSizable(t.Before):
		values = measureFiles(*t)
		values[emptied] = max(values[emptied], ratio(before.Files-now.Files, before.Files+leastFiles))
	case t != nil && t.Before.Bytes >= leastWiped && now.Bytes == 0:
		values[emptied] = 1
	case t != nil:
		return shares{}, false
	case before.Objects >= leastObjects:
		if lost := before.Objects - now.Objects; lost >= leastObjects-1 {
			values[emptied] = ratio(lost, before.Objects)
		}
	case isSizable(v1alpha1.Tally{Files: before.Files, Bytes: before.Bytes}): // It is a dump, or the earlier snapshot is gone.
		values[emptied] = ratio(before.Bytes-now.Bytes, before.Bytes)
	default:
		return shares{}, false
	}
	var s shares
	for i, value := range values {
		s[i] = int16(value * whole)
	}
	return s, true
}

func measureFiles(t v1alpha1.Turnover) (values [signals]float64) {
	// A log is much of the bytes and few of the files, and lock files are the reverse. An attack takes both.
	both := func(part v1alpha1.Tally) float64 {
		return min(ratio(part.Files-1, t.Before.Files+1), ratio(part.Bytes, t.Before.Bytes))
	}
	lost := v1alpha1.Tally{Files: t.Rewritten.Files + t.Gone.Files, Bytes: t.Rewritten.Bytes + t.Gone.Bytes}
	values[settledReplaced], values[gone], values[replaced] = both(t.Settled), both(t.Gone), both(lost)
	values[opaque] = ratio(t.Opaque.Files, t.Before.Files+2)
	values[manyReplaced] = ratio(lost.Files, t.Before.Files+20)
	values[overwritten] = ratio(min(t.Lost.Bytes, t.New.Bytes), t.Before.Bytes)
	// By compressed size, data that was only compressed is still there, and data that was zeroed is not.
	values[emptied] = ratio(t.Lost.Bytes, t.Before.Bytes) * ratio(t.Lost.Compressed-t.New.Compressed, t.Lost.Compressed)
	was, is := ratio(t.Lost.Compressed, t.Lost.Bytes), ratio(t.New.Compressed, t.New.Bytes)
	if archived := t.New.Bytes < t.Lost.Bytes/3 && t.New.Compressed < t.Lost.Compressed*3/2; !archived {
		values[scrambled] = ratio(min(t.Lost.Bytes, 2*t.New.Bytes), t.Before.Bytes) * max(0, is-was) / max(1-was, 0.3)
	}
	return values
}
