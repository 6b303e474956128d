package faults

import (
	"bytes"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"
)

const day = 24 * time.Hour

// storeClock lets days pass in the store, so that prune is tested with its real margins. It is the
// transport of every link to the store, and dates each listed blob by when it was put.
type storeClock struct {
	store http.RoundTripper

	mu    sync.Mutex
	ahead time.Duration
	// aheadAtPut is by key.
	aheadAtPut map[string]time.Duration
}

var storeTransport = &http.Transport{MaxIdleConnsPerHost: 256, DisableCompression: true}

func newStoreClock(store http.RoundTripper) *storeClock {
	return &storeClock{store: store, aheadAtPut: map[string]time.Duration{}}
}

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

// element returns the text of the first XML element of that name.
func element(xml []byte, name string) []byte {
	_, text, _ := bytes.Cut(xml, []byte("<"+name+">"))
	text, _, _ = bytes.Cut(text, []byte("<"))
	return text
}

func (c *storeClock) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Method == http.MethodPut {
		_, key, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
		c.mu.Lock()
		c.aheadAtPut[key] = c.ahead
		c.mu.Unlock()
	}
	answer, err := c.store.RoundTrip(r)
	if err != nil || !isListing(r) {
		return answer, err
	}
	listing, err := io.ReadAll(answer.Body)
	if closeErr := answer.Body.Close(); err != nil || closeErr != nil {
		return nil, errInjected
	}
	entries := bytes.SplitAfter(listing, []byte("<Contents>"))
	for i := 1; i < len(entries); i++ {
		entries[i] = c.redate(entries[i])
	}
	listing = bytes.Join(entries, nil)
	answer.Body, answer.ContentLength = io.NopCloser(bytes.NewReader(listing)), int64(len(listing))
	answer.Header.Set("Content-Length", strconv.Itoa(len(listing)))
	return answer, nil
}

func (c *storeClock) redate(entry []byte) []byte {
	modified := element(entry, "LastModified")
	key, keyErr := url.QueryUnescape(string(element(entry, "Key")))
	written, timeErr := time.Parse(time.RFC3339Nano, string(modified))
	if keyErr != nil || timeErr != nil {
		panic("the store listed " + string(entry))
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return bytes.Replace(entry, modified, []byte(written.Add(c.aheadAtPut[key]).Format(time.RFC3339Nano)), 1)
}
