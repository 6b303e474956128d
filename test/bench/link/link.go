// Package link puts a store at a distance: a proxy on loopback delays every request, and notes it.
package link

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync"
	"time"
)

// Request lasts from its arrival until the store begins to answer, so what depends on the answer starts after its end.
type Request struct {
	What       string
	Start, End time.Time
}

// Proxy stands in front of a store. It adds no delay until Watch is called.
type Proxy struct {
	*httptest.Server

	transport http.RoundTripper

	mu    sync.Mutex
	delay time.Duration
	seen  []Request
}

// NewProxy starts a proxy for the store at endpoint. The caller closes it.
func NewProxy(endpoint string) (*Proxy, error) {
	target, err := url.Parse(endpoint)
	if err != nil {
		return nil, err
	}
	p := &Proxy{transport: &http.Transport{MaxIdleConnsPerHost: 64, DisableCompression: true, WriteBufferSize: bufferSize}}
	forward := httputil.NewSingleHostReverseProxy(target)
	forward.Transport, forward.BufferPool = p, new(buffers)
	forward.ErrorLog = log.New(io.Discard, "", 0) // Clients may drop requests that they no longer need.
	p.Server = httptest.NewServer(forward)
	return p, nil
}

// RoundTrip passes a request on to the store.
func (p *Proxy) RoundTrip(r *http.Request) (*http.Response, error) {
	start := time.Now()
	p.mu.Lock()
	delay := p.delay
	p.mu.Unlock()
	time.Sleep(delay)
	response, err := p.transport.RoundTrip(r)
	what := fmt.Sprint(r.Method, " ", r.URL.Path, " ", r.URL.Query().Get("prefix"), r.Header.Get("Range"))
	p.mu.Lock()
	defer p.mu.Unlock()
	p.seen = append(p.seen, Request{what, start, time.Now()})
	return response, err
}

// Watch delays each request while run runs, and returns those requests in the order of their ends.
func (p *Proxy) Watch(delay time.Duration, run func()) []Request {
	p.reset(delay)
	run()
	return p.reset(0)
}

func (p *Proxy) reset(delay time.Duration) (seen []Request) {
	p.mu.Lock()
	defer p.mu.Unlock()
	seen, p.seen, p.delay = p.seen, nil, delay
	return seen
}

// RoundTrips returns the length of the longest series of requests in which each began after the one before had ended.
// With trace it prints every request, and its round trip.
func RoundTrips(requests []Request, trace bool) (n int) {
	var last time.Time
	for _, r := range requests {
		if r.Start.After(last) {
			n, last = n+1, r.End
		}
		if trace {
			fmt.Printf("    %3d %s\n", n, r.What)
		}
	}
	return n
}

const bufferSize = 256 << 10

// buffers keeps the proxy from taking processor time away from what is measured.
type buffers struct{ pool sync.Pool }

func (b *buffers) Get() []byte {
	if buf, ok := b.pool.Get().(*[]byte); ok {
		return *buf
	}
	return make([]byte, bufferSize)
}

func (b *buffers) Put(buf []byte) { b.pool.Put(&buf) }
