package main

import (
	"time"

	"cofferdam.dev/cofferdam/test/bench/link"
)

// route is a way to MinIO: direct, or through a proxy that delays and counts requests.
type route struct {
	name, endpoint string
	delay          time.Duration
	proxy          *link.Proxy
	trace          bool
}

func newRoute(endpoint string, delay time.Duration, trace bool) (*route, error) {
	if delay == 0 {
		return &route{name: "direct", endpoint: endpoint}, nil
	}
	proxy, err := link.NewProxy(endpoint)
	if err != nil {
		return nil, err
	}
	return &route{name: "+" + delay.String(), endpoint: proxy.URL, delay: delay, proxy: proxy, trace: trace}, nil
}

// count returns how many requests run makes, or 0 without a proxy.
func (r *route) count(run func()) int {
	if r.proxy == nil {
		run()
		return 0
	}
	requests := r.proxy.Watch(r.delay, run)
	link.RoundTrips(requests, r.trace)
	return len(requests)
}

func (r *route) close() {
	if r.proxy != nil {
		r.proxy.Close()
	}
}
