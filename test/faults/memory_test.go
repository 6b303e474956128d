package faults

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"hash/crc32"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/test/testenv"
)

// memoryStore answers the five requests of S3 that a schedule makes. A real server takes twice the processor time of
// all else, so most of a long soak runs against this.
type memoryStore struct {
	mu      sync.Mutex
	objects map[string]memoryObject
}

type memoryObject struct {
	data    []byte
	written time.Time
}

func newMemoryStore(t *testing.T) store {
	m := &memoryStore{objects: map[string]memoryObject{}}
	server := httptest.NewServer(m)
	t.Cleanup(server.Close)
	b := &testenv.Bucket{Name: "memory", S3Server: testenv.S3Server{Endpoint: server.URL, Region: "us-east-1", AccessKey: "access", SecretKey: "secret"}}
	var err error
	b.Client, err = minio.New(server.Listener.Addr().String(), &minio.Options{Creds: credentials.NewStaticV4(b.AccessKey, b.SecretKey, ""), Region: b.Region})
	require.NoError(t, err)
	return store{b, m}
}

// RoundTrip spares the links a second connection.
func (m *memoryStore) RoundTrip(r *http.Request) (*http.Response, error) {
	recorder := httptest.NewRecorder()
	m.ServeHTTP(recorder, r)
	answer := recorder.Result()
	answer.Request = r
	return answer, nil
}

func (m *memoryStore) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	_, key, _ := strings.Cut(r.URL.Path[1:], "/")
	if r.Method == http.MethodPut {
		m.put(w, r, key)
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	switch object, found := m.objects[key]; {
	case r.Method == http.MethodDelete:
		delete(m.objects, key)
		w.WriteHeader(http.StatusNoContent)
	case isListing(r):
		m.list(w, r.URL.Query().Get("prefix"))
	case found:
		w.Header().Set("Content-Type", "application/octet-stream")
		http.ServeContent(w, r, "", object.written, bytes.NewReader(object.data))
	default:
		refuse(w, http.StatusNotFound, minio.NoSuchKey)
	}
}

func (m *memoryStore) put(w http.ResponseWriter, r *http.Request, key string) {
	data := make([]byte, r.ContentLength)
	if _, err := io.ReadFull(r.Body, data); err != nil {
		refuse(w, http.StatusBadRequest, "IncompleteBody")
		return
	}
	sum := crc32.New(crc32.MakeTable(crc32.Castagnoli))
	_, _ = sum.Write(data)
	if given := r.Header.Get("X-Amz-Checksum-Crc32c"); given != "" && given != base64.StdEncoding.EncodeToString(sum.Sum(nil)) {
		refuse(w, http.StatusBadRequest, "BadDigest")
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.objects[key] = memoryObject{data, time.Now().UTC().Truncate(time.Millisecond)}
}

func (m *memoryStore) list(w io.Writer, prefix string) {
	_, _ = io.WriteString(w, "<ListBucketResult>")
	for _, key := range slices.Sorted(maps.Keys(m.objects)) {
		if object := m.objects[key]; strings.HasPrefix(key, prefix) {
			_, _ = fmt.Fprintf(w, "<Contents><Key>%s</Key><LastModified>%s</LastModified><Size>%d</Size></Contents>",
				key, object.written.Format(time.RFC3339Nano), len(object.data))
		}
	}
	_, _ = io.WriteString(w, "</ListBucketResult>")
}

func refuse(w http.ResponseWriter, status int, code string) {
	w.WriteHeader(status)
	_, _ = fmt.Fprintf(w, "<Error><Code>%s</Code><RequestId>1</RequestId></Error>", code)
}
