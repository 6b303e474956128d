package kube

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"
)

// faulty returns a cluster that has answered once, and from then on answers as handle says.
func faulty(t *testing.T, handle func(*http.Request) (status int, body string)) *Cluster {
	t.Helper()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		status, body := http.StatusOK, "{}"
		if r.URL.Path != "/version" {
			status, body = handle(r)
		}
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(status)
		_, _ = fmt.Fprint(w, body)
	}))
	t.Cleanup(server.Close)
	cluster, err := New(&rest.Config{Host: server.URL})
	require.NoError(t, err)
	_, err = cluster.Version(t.Context())
	require.NoError(t, err)
	return cluster
}

func TestAnOutageIsWaitedOutAndADownAPIIsNot(t *testing.T) {
	t.Parallel()
	var tries atomic.Int32
	cluster := faulty(t, func(r *http.Request) (int, string) {
		if r.URL.Path == "/thing" {
			tries.Add(1)
		}
		if tries.Load() <= serverErrorTries+1 || r.URL.Path == "/apis/down" {
			return http.StatusServiceUnavailable, "down"
		}
		return http.StatusOK, "{}"
	})
	_, err := cluster.Get(t.Context(), "/thing")
	require.NoError(t, err)
	_, err = cluster.Get(t.Context(), "/apis/down")
	require.True(t, apierrors.IsServiceUnavailable(err), err)
	require.False(t, Fatal(t.Context(), err))
}

func TestCreateWhoseAnswerWasLost(t *testing.T) {
	t.Parallel()
	const exists = `{"kind":"Status","apiVersion":"v1","status":"Failure","reason":"AlreadyExists","code":409}`
	for why, c := range map[string]struct {
		lost  bool
		age   time.Duration
		label string
		ours  bool
	}{
		"ours":           {lost: true, label: "mine", ours: true},
		"an old one":     {lost: true, label: "mine", age: time.Hour},
		"another's":      {lost: true, label: "theirs"},
		"no answer lost": {label: "mine"},
	} {
		var posts atomic.Int32
		cluster := faulty(t, func(r *http.Request) (int, string) {
			switch {
			case r.Method == http.MethodGet:
				return http.StatusOK, fmt.Sprintf(`{"metadata":{"name":"a","labels":{"run":%q},"creationTimestamp":%q}}`, c.label, time.Now().Add(-c.age).Format(time.RFC3339))
			case posts.Add(1) == 1 && c.lost:
				return http.StatusBadGateway, ""
			}
			return http.StatusConflict, exists
		})
		_, err := cluster.Create(t.Context(), "/things", []byte(`{"metadata":{"name":"a","labels":{"run":"mine"}}}`), WriteOptions{})
		require.Equal(t, !c.ours, apierrors.IsAlreadyExists(err), why)
		require.Equal(t, c.ours, err == nil, why)
	}
}
