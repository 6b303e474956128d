package main

import (
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync"
	"sync/atomic"
	"time"
)

// link is a way to MinIO: direct, or through a proxy on loopback that delays and counts requests.
type link struct {
	name, endpoint string
	proxy          *httptest.Server
	requests       atomic.Int64
}

func newLink(endpoint string, delay time.Duration, trace bool) (*link, error) {
	if delay == 0 {
		return &link{name: "direct", endpoint: endpoint}, nil
	}
	target, err := url.Parse(endpoint)
	if err != nil {
		return nil, err
	}
	forward := httputil.NewSingleHostReverseProxy(target)
	forward.Transport = &http.Transport{MaxIdleConnsPerHost: 64, DisableCompression: true, WriteBufferSize: 256 << 10}
	forward.BufferPool = new(buffers)
	forward.ErrorLog = log.New(io.Discard, "", 0) // Clients may drop requests that they no longer need.
	l := &link{name: "+" + delay.String()}
	l.proxy = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		l.requests.Add(1)
		if trace {
			log.Printf("%s %s %s", r.Method, r.URL, r.Header.Get("Range"))
		}
		time.Sleep(delay)
		forward.ServeHTTP(w, r)
	}))
	l.endpoint = l.proxy.URL
	return l, nil
}

func (l *link) close() {
	if l.proxy != nil {
		l.proxy.Close()
	}
}

// buffers keeps the proxy from taking processor time away from what is measured.
type buffers struct{ pool sync.Pool }

func (b *buffers) Get() []byte {
	if buf, ok := b.pool.Get().(*[]byte); ok {
		return *buf
	}
	return make([]byte, 256<<10)
}

func (b *buffers) Put(buf []byte) { b.pool.Put(&buf) }
