package metrics

import (
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
)

// Family describes a metric, for the manual.
type Family struct {
	Name, Type, Help string
	Labels           []string
}

// Families returns every metric that the operator can serve, Velero's names too, in the order of their names.
func Families() []Family {
	families := New(nil, true).families
	scrape{State: &State{}, declared: func(f Family) { families = append(families, f) }, out: func(prometheus.Metric) {}}.all(true)
	slices.SortFunc(families, func(a, b Family) int { return strings.Compare(a.Name, b.Name) })
	return families
}

// factory makes and registers metrics, and notes them, so that none is overlooked in the manual or when series are dropped.
type factory struct {
	registry prometheus.Registerer
	owner    *Metrics
}

func (f factory) add(c prometheus.Collector, family Family) {
	f.registry.MustRegister(c)
	f.owner.families = append(f.owner.families, family)
	if v, isVector := c.(vector); isVector {
		f.owner.vectors = append(f.owner.vectors, v)
	}
}

func (f factory) counter(name, help string, labels ...string) *prometheus.CounterVec {
	c := prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	f.add(c, Family{name, "counter", help, labels})
	return c
}

func (f factory) histogram(name, help string, buckets []float64, labels ...string) *prometheus.HistogramVec {
	h := prometheus.NewHistogramVec(prometheus.HistogramOpts{Name: name, Help: help, Buckets: buckets}, labels)
	f.add(h, Family{name, "histogram", help, labels})
	return h
}

func (f factory) gauge(name, help string) prometheus.Gauge {
	g := prometheus.NewGauge(prometheus.GaugeOpts{Name: name, Help: help})
	f.add(g, Family{name, "gauge", help, nil})
	return g
}
