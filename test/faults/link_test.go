package faults

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"testing/iotest"
	"time"
)

// fault is what a link does to one request.
type fault string

const (
	none          fault = "no fault"
	status500     fault = "500"
	status503     fault = "503"
	status429     fault = "429"
	reset         fault = "reset"
	lostAnswer    fault = "lost answer"
	stall         fault = "stall"
	truncatedBody fault = "truncated body"
	flippedBit    fault = "flipped bit"
	outage        fault = "outage"
	storeFull     fault = "full store"
	delayed       fault = "client overtaken"
	suspended     fault = "client suspended"
	killBefore    fault = "kill before"
	killAfter     fault = "kill after"
	// dead is the fate of every request after a kill.
	dead fault = "dead"
)

// passingFaults are those that a client must get over by itself.
var passingFaults = []fault{status500, status503, status429, reset, lostAnswer, stall, truncatedBody}

// trouble is what a link has in store for its client. The zero value is none.
type trouble struct {
	// Each request meets one of faults with a chance of rate.
	faults []fault
	rate   float64
	// uploadsOnly spares all other requests those faults.
	uploadsOnly bool
	// Write number atWrite, from 1, meets event: a kill, an outage, a stall, a full store, a delay or a suspension.
	atWrite int
	event   fault
	// lasts is the length of an outage, a stall or a full store.
	lasts time.Duration
	// meanwhile runs while the client is delayed or suspended, which holds up its every request.
	meanwhile func()
}

func (t trouble) String() string {
	text := "steady"
	if t.rate > 0 {
		text = "flaky"
	}
	if len(t.faults) == 1 {
		text = string(t.faults[0])
	}
	if t.event != "" {
		text += fmt.Sprintf(", %s at write %d", t.event, t.atWrite)
	}
	return text
}

// link is a proxy between one client and one real server.
type link struct {
	*httptest.Server

	upstream *httputil.ReverseProxy
	// kill ends the client. From then on nothing that it sends reaches the server.
	kill func()

	mu      sync.Mutex
	trouble trouble
	random  *rand.Rand
	writes  int
	// state is a fault that meets every request, until the time given if there is one.
	state fault
	until time.Time
	// woke is the end of a suspension, which no connection survives.
	woke time.Time
	met  map[fault]int
}

type faultKey struct{}

var errInjected = errors.New("an injected fault")

func newLink(target *url.URL, transport http.RoundTripper, seed uint64, kill func()) *link {
	l := &link{kill: kill, random: rand.New(rand.NewPCG(seed, 0)), met: map[fault]int{}}
	l.upstream = &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(target)
			r.Out.Host = r.In.Host // It is part of what S3 clients sign.
		},
		Transport: transport, BufferPool: &buffers, ModifyResponse: l.spoilAnswer, FlushInterval: -1, ErrorLog: log.New(io.Discard, "", 0),
		ErrorHandler: func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) },
	}
	l.Server = httptest.NewServer(l)
	return l
}

// expect replaces the link's trouble, and brings a killed client back.
func (l *link) expect(t trouble) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.trouble, l.writes, l.state = t, 0, none
}

// cut stops all further requests.
func (l *link) cut() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.state = dead
}

func (l *link) count(f fault) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.met[f]
}

// faults counts the requests that met any.
func (l *link) faults() (n int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, met := range l.met {
		n += met
	}
	return n - l.met[none]
}

func (l *link) close() {
	l.CloseClientConnections()
	l.Close()
	tally.addFaults(l.met)
}

func isWrite(r *http.Request) bool { return r.Method != http.MethodGet && r.Method != http.MethodHead }

func (l *link) choose(r *http.Request) (f fault, lasts time.Duration) {
	arrived := time.Now()
	l.mu.Lock()
	defer l.mu.Unlock()
	defer func() { l.met[f]++ }()
	t := l.trouble
	if arrived.Before(l.woke) {
		return reset, 0
	}
	if l.state == dead || time.Now().Before(l.until) && (l.state == outage || l.state == storeFull && r.Method == http.MethodPut) {
		return l.state, 0
	}
	// A run begins with dozens of access reviews, which change nothing, and would use up the count.
	if isWrite(r) && !strings.HasSuffix(r.URL.Path, "/selfsubjectaccessreviews") {
		if l.writes++; l.writes == t.atWrite {
			return l.begin(t), t.lasts
		}
	}
	// A server that has never answered is rightly given up on quickly.
	if l.met[none] > 1 && (!t.uploadsOnly || r.Method == http.MethodPut) && l.random.Float64() < t.rate {
		return t.faults[l.random.IntN(len(t.faults))], time.Duration(l.random.Int64N(int64(time.Second)))
	}
	return none, 0
}

func (l *link) begin(t trouble) fault {
	switch t.event {
	case killBefore, killAfter:
		l.state = dead
	case outage, storeFull:
		l.state, l.until = t.event, time.Now().Add(t.lasts)
	case delayed:
		t.meanwhile()
	case suspended:
		t.meanwhile()
		l.woke = time.Now()
	}
	return t.event
}

func (l *link) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	f, lasts := l.choose(r)
	ctx := r.Context()
	switch f {
	case status500:
		w.WriteHeader(http.StatusInternalServerError)
	case status503:
		w.WriteHeader(http.StatusServiceUnavailable)
	case status429:
		w.Header().Set("Retry-After", "1")
		w.WriteHeader(http.StatusTooManyRequests)
	case storeFull:
		w.WriteHeader(http.StatusInsufficientStorage)
	case killBefore:
		l.kill()
		fallthrough
	case dead:
		w.WriteHeader(http.StatusForbidden) // Nothing tries again after this.
	case stall:
		_, _ = io.Copy(io.Discard, r.Body) // Until it is read, the server does not notice that the client has left.
		select {
		case <-ctx.Done():
		case <-time.After(lasts):
		}
		fallthrough
	case reset, outage, suspended:
		panic(http.ErrAbortHandler)
	default:
		if f == flippedBit && r.Method == http.MethodPut {
			r.Body = l.flip(r.Body)
		}
		if isWrite(r) && r.Header.Get("Upgrade") == "" {
			// A write that has set out arrives, whatever becomes of its sender.
			detached, cancel := context.WithCancel(context.WithoutCancel(ctx))
			defer cancel()
			ctx = detached
		}
		l.upstream.ServeHTTP(w, r.WithContext(context.WithValue(ctx, faultKey{}, f)))
	}
}

func (l *link) spoilAnswer(answer *http.Response) error {
	request := answer.Request
	switch request.Context().Value(faultKey{}) {
	case killAfter:
		l.kill()
		return errInjected
	case lostAnswer:
		return errInjected
	case truncatedBody:
		if answer.StatusCode != http.StatusSwitchingProtocols {
			kept := answer.ContentLength / 2
			if answer.ContentLength < 0 {
				kept = 100
			}
			answer.Body = readCloser{io.MultiReader(io.LimitReader(answer.Body, kept), iotest.ErrReader(errInjected)), answer.Body}
		}
	case flippedBit:
		// Only a blob can be checked. A listing has to rely on TLS.
		if request.Method == http.MethodGet && !isListing(request) && answer.StatusCode < http.StatusMultipleChoices {
			answer.Body = l.flip(answer.Body)
		}
	}
	return nil
}

func (l *link) flip(body io.ReadCloser) io.ReadCloser {
	data, err := io.ReadAll(body)
	if err != nil {
		return readCloser{iotest.ErrReader(err), body}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	flipBit(data, l.random)
	return readCloser{bytes.NewReader(data), body}
}

func flipBit(data []byte, random *rand.Rand) {
	if len(data) > 0 {
		data[random.IntN(len(data))] ^= 1 << random.IntN(8)
	}
}

type readCloser struct {
	io.Reader
	io.Closer
}

// bufferPool spares the collector 32 KiB for each request.
type bufferPool struct{ pool sync.Pool }

type buffer = [32 << 10]byte

var buffers = bufferPool{sync.Pool{New: func() any { return new(buffer) }}}

func (p *bufferPool) Get() []byte  { return p.pool.Get().(*buffer)[:] }
func (p *bufferPool) Put(b []byte) { p.pool.Put((*buffer)(b)) }
