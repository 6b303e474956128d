package anomaly

import (
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
)

const (
	kib, mib  = 1 << 10, 1 << 20
	theVolume = "volume shop/data"
)

// file is never changed. A change makes another, which shares the chunks that stay.
type file struct {
	chunks    []*chunk
	size      int64
	modified  time.Time
	encrypted bool
}

type chunk struct {
	size  int64
	ratio float64
}

// model is a volume with a workload on it, and the history of its backups.
type model struct {
	*rand.Rand

	now      time.Time
	interval time.Duration
	runs     int
	files    []named
	backedUp []named
	serial   int
	work     func(*model)
	history  History
}

type named struct {
	name int
	*file
}

func (m *model) between(low, high float64) float64 { return low + (high-low)*m.Float64() }

// around is log-normal.
func (m *model) around(median, sigma float64) float64 {
	return median * math.Exp(sigma*m.NormFloat64())
}

func (m *model) every(period time.Duration) bool {
	return !m.now.Truncate(period).Equal(m.now.Add(-m.interval).Truncate(period))
}

// load follows the day and the week, and has bursts.
func (m *model) load() float64 {
	load := m.around(1, 0.4)
	if day := m.now.Weekday(); day == time.Saturday || day == time.Sunday {
		load *= 0.3
	}
	if m.interval < day && m.now.Hour() < 7 {
		load *= 0.2
	}
	if m.IntN(100) == 0 {
		load *= 4
	}
	return load
}

// newFile has chunks of a mebibyte, or larger ones that stand for several.
func (m *model) newFile(size, ratio float64) *file {
	f := &file{modified: m.now}
	n := min(32, 1+int(size/mib))
	for range n {
		f.add(&chunk{1 + int64(size)/int64(n), min(1, ratio*m.between(0.95, 1.05))})
	}
	return f
}

func (f *file) add(c *chunk) { f.chunks, f.size = append(f.chunks, c), f.size+c.size }

func (m *model) newName() int {
	m.serial++
	return m.serial
}

func (m *model) add(f *file) { m.files = append(m.files, named{m.newName(), f}) }

// edit passes each chunk through change.
func (m *model) edit(f *file, change func(i int, c *chunk) *chunk) *file {
	edited := &file{modified: m.now}
	for i, c := range f.chunks {
		edited.add(change(i, c))
	}
	if slices.Equal(edited.chunks, f.chunks) {
		return f
	}
	return edited
}

func (m *model) touch(f *file, share float64) *file {
	return m.edit(f, func(_ int, c *chunk) *chunk {
		if m.Float64() >= share {
			return c
		}
		return &chunk{c.size, min(1, c.ratio*m.between(0.97, 1.03))}
	})
}

func (m *model) appendTo(f *file, size, ratio float64) *file {
	last := len(f.chunks) - 1
	grown := &file{modified: m.now}
	for _, c := range f.chunks[:last] {
		grown.add(c)
	}
	rest := size + float64(f.chunks[last].size)
	if rest > 2*mib {
		grown.add(&chunk{int64(rest) - mib, ratio})
		rest = mib
	}
	grown.add(&chunk{int64(rest), ratio})
	return grown
}

// drop removes each file with a probability.
func (m *model) drop(share float64) {
	m.files = slices.DeleteFunc(m.files, func(named) bool { return m.Float64() < share })
}

func (m *model) fill(count int, next func() *file) {
	for len(m.files) < count {
		m.add(next())
	}
}

func (m *model) age() {
	for _, f := range m.files {
		f.modified = m.now.Add(-time.Duration(m.between(0, 700)) * day)
	}
}

// A workload fills a volume, and returns what it does between two backups.
var workloads = map[string]func(*model) func(*model){
	"database of many files": func(m *model) func(*model) {
		ratio, busy := m.between(0.15, 0.5), m.between(0.05, 0.9)
		m.fill(20+m.IntN(40), func() *file { return m.newFile(m.around(2*mib, 2), ratio*m.between(0.7, 1.3)) })
		tables, hot := len(m.files), len(m.files)/3
		m.fill(tables+4, func() *file { return m.newFile(16*mib, 0.3) })
		return func(m *model) {
			load, vacuum := m.load(), m.every(30*day)
			for i := range m.files {
				switch f := &m.files[i]; {
				case i >= tables && m.Float64() < load: // The log's segments are recycled.
					*f = named{m.newName(), m.newFile(16*mib, m.between(0.2, 0.4))}
				case i < hot && vacuum:
					*f = named{m.newName(), m.touch(f.file, 1)}
				case i < hot || m.IntN(20) == 0:
					f.file = m.touch(f.file, busy*load)
				}
			}
		}
	},
	"database of one file": func(m *model) func(*model) {
		m.add(m.newFile(m.around(500*mib, 1), m.between(0.15, 0.6)))
		busy := m.between(0.02, 2)
		return func(m *model) {
			for i := range m.files {
				m.files[i].file = m.touch(m.files[i].file, busy*m.load())
			}
		}
	},
	"database that compacts": func(m *model) func(*model) {
		ratio, count := m.between(0.5, 0.9), 30+m.IntN(40)
		table := func(m *model) func() *file {
			return func() *file { return m.newFile(m.around(8*mib, 0.3), ratio) }
		}
		m.fill(count, table(m))
		return func(m *model) {
			m.drop(min(0.04*m.load(), 0.5))
			m.fill(count, table(m))
		}
	},
	"media": func(m *model) func(*model) {
		photo := func(m *model) func() *file { return func() *file { return m.newFile(m.around(2*mib, 1), 1.06) } }
		m.fill(40+m.IntN(100), photo(m))
		m.age()
		return func(m *model) {
			m.drop(0.004 * m.load())
			m.fill(len(m.files)+int(m.load()*m.Float64()), photo(m))
			if share := m.Float64(); m.IntN(100) == 0 { // Somebody sorts the albums.
				for i := range int(share * float64(len(m.files))) {
					m.files[i].name = m.newName()
				}
			}
		}
	},
	"logs": func(m *model) func(*model) {
		apps, kept, rate := 1+m.IntN(4), 4+m.IntN(10), m.around(5*mib, 1)
		period, zipped := []time.Duration{day, 7 * day}[m.IntN(2)], m.IntN(2) == 0
		size := rate * period.Hours() / 24
		for i := range apps * kept {
			switch {
			case i%kept == 0:
				m.add(m.newFile(kib, 0.1))
			case zipped:
				m.add(m.newFile(size/10, 1.06))
			default:
				m.add(m.newFile(size, 0.1))
			}
		}
		return func(m *model) {
			for logs := range slices.Chunk(m.files, kept) {
				logs[0].file = m.appendTo(logs[0].file, rate*m.interval.Hours()/24*m.load(), m.between(0.09, 0.11))
				if !m.every(period) {
					continue
				}
				if zipped {
					logs[0].file = m.newFile(float64(logs[0].size)/10, 1.06)
				}
				for i := len(logs) - 1; i > 0; i-- {
					logs[i].file = logs[i-1].file
				}
				logs[0].file = m.newFile(kib, 0.1)
			}
		}
	},
	"cache": func(m *model) func(*model) {
		count, churn, ratio := 40+m.IntN(100), m.between(0.1, 3), m.between(0.15, 0.5)
		entry := func(m *model) func() *file {
			return func() *file { return m.newFile(m.around(40*kib, 0.8), ratio*m.between(0.6, 1.4)) }
		}
		m.fill(count, entry(m))
		return func(m *model) {
			m.drop(churn * m.load())
			m.fill(int(float64(count)*m.between(0.7, 1.3)), entry(m))
		}
	},
}

func newModel(workload string, seed uint64) *model {
	m := &model{Rand: rand.New(rand.NewPCG(seed, uint64(len(workload)))), interval: []time.Duration{time.Hour, 6 * time.Hour, day}[seed%3]}
	m.now = time.Date(2025, 1, 1+m.IntN(365), m.IntN(24), 0, 0, 0, time.UTC)
	m.work = workloads[workload](m)
	m.backUp()
	return m
}

func (m *model) fork(seed uint64) *model {
	forked := *m
	forked.Rand, forked.files = rand.New(rand.NewPCG(seed, uint64(m.runs))), slices.Clone(m.files)
	return &forked
}

// step lets the workload run, then what else is given, and then a backup.
func (m *model) step(also func()) []v1alpha1.SharpChange {
	m.now = m.now.Add(m.interval)
	if m.work(m); also != nil {
		also()
	}
	return m.backUp()
}

func ref(run int, at time.Time) v1alpha1.BackupRef {
	return v1alpha1.BackupRef{Name: fmt.Sprint(run), UID: fmt.Sprint(run), Started: metav1.NewTime(at)}
}

func (m *model) backUp() (changes []v1alpha1.SharpChange) {
	var seen Observation
	for _, f := range m.files {
		seen.Files, seen.Bytes = seen.Files+1, seen.Bytes+f.size
	}
	if m.runs++; m.runs > 1 {
		seen.Turnover = m.turnover()
	}
	m.backedUp = slices.Clone(m.files)
	m.history, changes = m.history.Next(Run{Backup: ref(m.runs, m.now), Seen: map[string]Observation{theVolume: seen}})
	return changes
}

// turnover is what filetree would report.
func (m *model) turnover() *v1alpha1.Turnover {
	t, now, contents := &v1alpha1.Turnover{}, map[int]*file{}, map[*file]bool{}
	for _, f := range m.files {
		now[f.name], contents[f.file] = f.file, true
	}
	count := func(tally *v1alpha1.Tally, f named) { tally.Files, tally.Bytes = tally.Files+1, tally.Bytes+f.size }
	weigh := func(w *v1alpha1.Weight, f, except *file) {
		for _, c := range f.chunks {
			if except == nil || !slices.Contains(except.chunks, c) {
				w.Bytes, w.Compressed = w.Bytes+c.size, w.Compressed+int64(float64(c.size)*c.ratio)
			}
		}
	}
	before, fresh := map[int]*file{}, maps.Clone(contents)
	for _, f := range m.backedUp {
		before[f.name] = f.file
		delete(fresh, f.file)
	}
	for _, f := range m.backedUp {
		switch count(&t.Before, f); {
		case now[f.name] == f.file:
			continue
		case contents[f.file]:
			count(&t.Renamed, f)
			continue
		case now[f.name] != nil:
			count(&t.Rewritten, f)
			var gained v1alpha1.Weight
			after := now[f.name]
			if weigh(&gained, after, f.file); fresh[after] && after.size >= f.size && after.size <= f.size+kib && gained.Compressed*20 > gained.Bytes*19 {
				count(&t.Opaque, f)
			}
		default:
			count(&t.Gone, f)
		}
		if weigh(&t.Lost, f.file, now[f.name]); m.now.Sub(f.modified) > 30*day+m.interval {
			count(&t.Settled, f)
		}
	}
	for _, f := range m.files {
		if fresh[f.file] {
			weigh(&t.New, f.file, before[f.name])
		}
	}
	return t
}
