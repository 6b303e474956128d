package mover

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/rest"

	"cofferdam.dev/cofferdam/internal/data/mover/agent"
	"cofferdam.dev/cofferdam/internal/progress"
	"cofferdam.dev/cofferdam/test/capped"
)

func TestLimitsOfALogLine(t *testing.T) {
	if !capped.Enter(t) {
		return
	}
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "home", Name: "mover"}, Status: corev1.PodStatus{Phase: corev1.PodSucceeded}}
	movers, err := watchPods(ctx, fake.NewSimpleClientset(pod), pod.Namespace, metav1.ListOptions{})
	require.NoError(t, err)
	defer movers.stop()
	follow := func(line string) (*agent.Event, error) {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			_, _ = fmt.Fprintf(w, "starting\n%s\n", line)
			_ = json.NewEncoder(w).Encode(agent.Event{Type: agent.Finished})
		}))
		defer server.Close()
		client, err := kubernetes.NewForConfig(&rest.Config{Host: server.URL})
		require.NoError(t, err)
		f := &follower{Runner: &Runner{client: client, movers: movers}, pod: pod, task: progress.Discard{}}
		err = f.readToEnd(ctx)
		return f.finished, err
	}
	finished, err := follow(strings.Repeat("[", maxLogLine-1))
	require.NoError(t, err)
	require.NotNil(t, finished)
	_, err = follow(strings.Repeat("[", maxLogLine))
	require.ErrorContains(t, err, "limit of 16 MiB")
}
