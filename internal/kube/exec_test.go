package kube

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	protocol "k8s.io/apimachinery/pkg/util/remotecommand"
	"k8s.io/client-go/rest"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/spdy"
)

// endWith serves one command over SPDY, and hangs up after sending that much of its status.
func endWith(t *testing.T, status string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if _, err := httpstream.Handshake(r, w, []string{protocol.StreamProtocolV4Name}); !assert.NoError(t, err) {
			return
		}
		streams := make(chan httpstream.Stream, 3)
		connection := spdy.NewResponseUpgrader().UpgradeResponse(w, r, func(stream httpstream.Stream, replied <-chan struct{}) error {
			go func() {
				<-replied
				streams <- stream
			}()
			return nil
		})
		for _, stream := range []httpstream.Stream{<-streams, <-streams, <-streams} {
			if stream.Headers().Get(corev1.StreamType) == corev1.StreamTypeError && status != "" {
				_, _ = io.WriteString(stream, status)
			}
			_ = stream.Close()
		}
		<-connection.CloseChan()
	}
}

func TestOnlyAStatusShowsThatACommandSucceeded(t *testing.T) {
	for status, want := range map[string]error{`{"status":"Success"}`: nil, `{"status":"Succ`: ErrExecDisconnected, "": ErrExecDisconnected} {
		server := httptest.NewServer(endWith(t, status))
		defer server.Close()
		cluster, err := New(&rest.Config{Host: server.URL})
		require.NoError(t, err)
		require.ErrorIs(t, cluster.Exec(t.Context(), "shop", "db", "main", []string{"pg_dump"}, io.Discard), want, status)
	}
}

type endless struct{}

func (endless) Read(p []byte) (int, error) { return len(p), nil }

// A container runtime stops reading the connection once a command's input is full.
func TestCancellingEndsACommandThatTakesNoInput(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, err := httpstream.Handshake(r, w, []string{protocol.StreamProtocolV4Name}); assert.NoError(t, err) {
			spdy.NewResponseUpgrader().UpgradeResponse(w, r, httpstream.NoOpNewStreamHandler)
			<-t.Context().Done()
		}
	}))
	t.Cleanup(server.Close)
	cluster, err := New(&rest.Config{Host: server.URL})
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	err = cluster.ExecStreams(ctx, "shop", "db", "main", []string{"psql"}, Streams{In: endless{}, Out: io.Discard, Err: io.Discard})
	require.ErrorIs(t, err, context.DeadlineExceeded)
}
