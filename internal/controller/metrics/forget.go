package metrics

import "github.com/prometheus/client_golang/prometheus"

// vector is a family of series.
type vector interface {
	DeletePartialMatch(prometheus.Labels) int
}

// ForgetSchedule drops the series of a Schedule that is gone.
func (m *Metrics) ForgetSchedule(schedule string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.schedules, schedule)
	m.drop("schedule", schedule)
}

// ForgetLocation drops the series of a location that is gone.
func (m *Metrics) ForgetLocation(location string) {
	m.drop("location", location)
	m.drop("repository_name", location)
}

func (m *Metrics) drop(label, value string) {
	for _, v := range m.vectors {
		v.DeletePartialMatch(prometheus.Labels{label: value})
	}
}

// labelOf is empty for a Schedule that does not exist, whose series nothing would drop. The caller holds mu.
func (m *Metrics) labelOf(schedule string) string {
	if m.schedules[schedule] {
		return schedule
	}
	return ""
}
