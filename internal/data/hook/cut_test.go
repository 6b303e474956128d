package hook

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport/websocket"

	"cofferdam.dev/cofferdam/internal/kube"
)

// noSPDY is a proxy that passes only WebSockets. It hands over those of pre hooks, to be broken.
type noSPDY struct {
	next    http.RoundTripper
	sockets chan<- io.Closer
}

func (p noSPDY) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.Method == http.MethodPost && strings.HasSuffix(request.URL.Path, "/exec") {
		return nil, errors.New("no such upgrade")
	}
	response, err := p.next.RoundTrip(request)
	if holder, ok := p.next.(websocket.ConnectionHolder); ok && err == nil && strings.Contains(request.URL.RawQuery, "freezing") {
		p.sockets <- holder.Connection()
	}
	return response, err
}

func (s *stage) aPreHookThatIsCutOffLeavesPostHooksPending() {
	sockets, config := make(chan io.Closer, 1), rest.CopyConfig(s.REST)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return noSPDY{next, sockets} })
	cluster, err := kube.New(config)
	require.NoError(s.t, err)
	direct := s.runner.exec.commands
	s.runner.exec.commands = cluster
	defer func() { s.runner.exec.commands = direct }()

	sets := s.sets("echo freezing >>/diary; sleep 86400", "echo thaw >>/diary")
	sets[0].Pre[0].Timeout = time.Hour
	outcomes := make(chan Outcome)
	go func() { outcomes <- s.runner.Around(s.t.Context(), sets, nothing) }()
	s.awaitDiary("freezing")
	require.NoError(s.t, (<-sockets).Close())
	require.Regexp(s.t, "broke.*may still be running", (<-outcomes).Err)
	s.awaitDiary("thaw")
	require.Equal(s.t, time.Hour, s.onlyPending().Late)
}
