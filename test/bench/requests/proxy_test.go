package requests

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// request lasts from its arrival until the store begins to answer, so what depends on the answer starts after its end.
type request struct {
	what       string
	start, end time.Time
}

// proxy stands on loopback in front of the store, and notes every request.
type proxy struct {
	*httptest.Server

	mu    sync.Mutex
	delay time.Duration
	seen  []request
}

func newProxy(b *testing.B, endpoint string) *proxy {
	target, err := url.Parse(endpoint)
	require.NoError(b, err)
	p, forward := &proxy{}, httputil.NewSingleHostReverseProxy(target)
	forward.Transport = p
	forward.ErrorLog = log.New(io.Discard, "", 0) // Clients may drop requests that they no longer need.
	p.Server = httptest.NewServer(forward)
	b.Cleanup(p.Close)
	return p
}

var transport = &http.Transport{MaxIdleConnsPerHost: 64, DisableCompression: true}

func (p *proxy) RoundTrip(r *http.Request) (*http.Response, error) {
	start := time.Now()
	p.mu.Lock()
	delay := p.delay
	p.mu.Unlock()
	time.Sleep(delay)
	response, err := transport.RoundTrip(r)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.seen = append(p.seen, request{fmt.Sprint(r.Method, " ", r.URL.Path, " ", r.URL.Query().Get("prefix")), start, time.Now()})
	return response, err
}

// watch returns the requests that run makes, in the order of their ends. Each is delayed, so that those sent together overlap.
func (p *proxy) watch(delay time.Duration, run func()) []request {
	p.mu.Lock()
	p.delay, p.seen = delay, nil
	p.mu.Unlock()
	run()
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.seen)
}

// roundTrips returns the length of the longest series of requests in which each began after the one before had ended.
func roundTrips(requests []request) (n int) {
	var last time.Time
	for _, r := range requests {
		if r.start.After(last) {
			n, last = n+1, r.end
		}
		if *trace {
			fmt.Printf("    %3d %s\n", n, r.what)
		}
	}
	return n
}
