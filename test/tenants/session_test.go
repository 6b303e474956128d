package tenants

import (
	"bufio"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/tools/clientcmd"

	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/service/wire"
	"cofferdam.dev/cofferdam/test/testenv"
)

// session sends the server what the command line would not.
type session struct {
	*person

	cluster *kube.Cluster
	token   string
}

const secret = "open sesame"

// login makes one, and returns its name.
func (p *person) login() string {
	manifest := fmt.Sprintf("{apiVersion: cofferdam.dev/v1alpha1, kind: Login, metadata: {generateName: l-}, spec: {secretHash: '%x'}}", sha256.Sum256([]byte(secret)))
	return p.startKubectl(manifest, "create -o jsonpath={.metadata.name}").Exits(0).Stdout
}

func (p *person) withoutSession() *session {
	config, err := clientcmd.BuildConfigFromFlags("", p.kubeconfig)
	require.NoError(p.t, err)
	cluster, err := kube.New(config)
	require.NoError(p.t, err)
	return &session{person: p, cluster: cluster}
}

func (p *person) signIn() *session {
	s := p.withoutSession()
	_, made := ask(s, wire.SignIn, wire.Credentials{Login: p.login(), Secret: secret})
	s.token = made.Token
	return s
}

type response struct {
	StatusCode int
	Body       io.Reader
}

// post leaves the answer open until the test ends.
func (s *session) post(path, body string) response {
	const proxy = "/api/v1/namespaces/" + home + "/services/https:cofferdam-server:https/proxy"
	answer, err := s.cluster.Post(s.t.Context(), proxy+path, http.Header{wire.SessionHeader: {s.token}}, []byte(body))
	require.NoError(s.t, err)
	s.t.Cleanup(func() { _ = answer.Body.Close() })
	return response{answer.StatusCode, answer.Body}
}

func (s *session) text(value any) string {
	text, err := json.Marshal(value)
	require.NoError(s.t, err)
	return string(text)
}

// try returns the status and the whole text of an answer.
func try[Request, Item, Result any](s *session, op wire.Op[Request, Item, Result], request Request) (status int, text string) {
	answer := s.post(op.Path(s.Home), s.text(request))
	all, err := io.ReadAll(answer.Body)
	require.NoError(s.t, err)
	return answer.StatusCode, string(all)
}

func refuses[Request, Item, Result any](s *session, want int, op wire.Op[Request, Item, Result], request Request) {
	s.t.Helper()
	status, text := try(s, op, request)
	require.Equal(s.t, want, status, text)
}

// ask is for an operation that must succeed, and sends no data.
func ask[Request, Item, Result any](s *session, op wire.Op[Request, Item, Result], request Request) (items []Item, result Result) {
	s.t.Helper()
	status, text := try(s, op, request)
	require.Equal(s.t, http.StatusOK, status, text)
	for line := range strings.Lines(text) {
		event := testenv.Decode[wire.Event[Item, Result]](s.t, line)
		if require.Nil(s.t, event.Error); event.Item != nil {
			items = append(items, *event.Item)
		} else if event.Result != nil {
			result = *event.Result
		}
	}
	return items, result
}

// open opens a backup's only volume, for all its files.
func (s *session) open(backup string) wire.Volume {
	request := wire.VolumeRequest{Part: wire.Part{Ref: wire.Ref{Key: backup}}, Extract: true}
	line, err := bufio.NewReader(s.post(wire.OpenVolume.Path(s.Home), s.text(request)).Body).ReadString('\n')
	require.NoError(s.t, err)
	event := testenv.Decode[wire.Event[wire.Volume, wire.None]](s.t, line)
	require.NotNil(s.t, event.Item, line)
	return *event.Item
}
