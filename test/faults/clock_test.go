package faults

import (
	"bytes"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"
)

const day = 24 * time.Hour

// storeClock lets days pass in MinIO, so that prune is tested with its real margins. It is the
// transport of every link to the store, and dates each listed blob by when it was put.
type storeClock struct {
	mu    sync.Mutex
	ahead time.Duration
	// aheadAtPut is by key.
	aheadAtPut map[string]time.Duration
}

var storeTransport = &http.Transport{MaxIdleConnsPerHost: 256, DisableCompression: true}

func newStoreClock() *storeClock { return &storeClock{aheadAtPut: map[string]time.Duration{}} }

func (c *storeClock) now() time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	return time.Now().Add(c.ahead)
}

func (c *storeClock) advance(by time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ahead += by
}

func isListing(r *http.Request) bool { return r.URL.Query().Has("list-type") }

var listedBlob = regexp.MustCompile(`<Key>([^<]*)</Key><LastModified>([^<]*)</LastModified>`)

func (c *storeClock) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Method == http.MethodPut {
		_, key, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
		c.mu.Lock()
		c.aheadAtPut[key] = c.ahead
		c.mu.Unlock()
	}
	answer, err := storeTransport.RoundTrip(r)
	if err != nil || !isListing(r) {
		return answer, err
	}
	listing, err := io.ReadAll(answer.Body)
	if closeErr := answer.Body.Close(); err != nil || closeErr != nil {
		return nil, errInjected
	}
	listing = listedBlob.ReplaceAllFunc(listing, c.redate)
	answer.Body, answer.ContentLength = io.NopCloser(bytes.NewReader(listing)), int64(len(listing))
	answer.Header.Set("Content-Length", strconv.Itoa(len(listing)))
	return answer, nil
}

func (c *storeClock) redate(entry []byte) []byte {
	parts := listedBlob.FindSubmatch(entry)
	key, keyErr := url.QueryUnescape(string(parts[1]))
	written, timeErr := time.Parse(time.RFC3339Nano, string(parts[2]))
	if keyErr != nil || timeErr != nil {
		panic("MinIO listed " + string(entry))
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return bytes.Replace(entry, parts[2], []byte(written.Add(c.aheadAtPut[key]).Format(time.RFC3339Nano)), 1)
}
