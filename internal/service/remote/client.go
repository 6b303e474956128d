// Package remote is the client of the operator's server.
package remote

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"path"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/service/wire"
	"cofferdam.dev/cofferdam/internal/setup/install"
)

const (
	// signInTimeout is longer than the API server waits for the webhook.
	signInTimeout = 15 * time.Second
	// patience is how long a server may be too busy, or between two leaders.
	patience = 30 * time.Second
)

// ErrNoServer means that no server takes this user's Logins in the namespace.
var ErrNoServer = errors.New("no server takes logins there")

// Client has a session in one namespace, which it renews. It is safe for concurrent use.
type Client struct {
	// Home is the operator's namespace. It is known even if Connect fails after the Login.
	Home string
	// MayRead says whether the user could read the contents of backups when the client was made.
	MayRead bool

	cluster   *kube.Cluster
	namespace string
	server    v1alpha1.LoginServer
	// direct is nil if requests go through the API server.
	direct *http.Client

	mu    sync.Mutex
	token string
}

// Connect signs in with whatever the kubeconfig signs in with: the server learns only who the API server took the user for.
func Connect(ctx context.Context, cluster *kube.Cluster, namespace string) (*Client, error) {
	c := &Client{cluster: cluster, namespace: namespace}
	session, err := c.signIn(ctx)
	c.token, c.MayRead = session.Token, session.MayRead
	return c, err
}

func (c *Client) signIn(ctx context.Context) (wire.Session, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, signInTimeout, fmt.Errorf("no answer in %s", signInTimeout))
	defer cancel()
	secret := rand.Text()
	login, err := c.createLogin(ctx, secret)
	if err != nil {
		return wire.Session{}, err
	}
	if c.Home == "" {
		c.Home, c.server, c.direct = login.Spec.Server.Namespace, login.Spec.Server, directClient(login.Spec.Server)
	}
	body, err := json.Marshal(wire.Credentials{Login: login.Name, Secret: secret})
	if err != nil {
		return wire.Session{}, err
	}
	answer, err := c.send(ctx, wire.SignIn.Path(c.namespace), "", body)
	if err != nil {
		return wire.Session{}, err
	}
	defer closeAnswer(answer)
	return readAnswer[wire.None, wire.Session](answer, stream[wire.None]{})
}

// createLogin asks once, where other requests sit out an outage: there is often another way.
func (c *Client) createLogin(ctx context.Context, secret string) (login v1alpha1.Login, err error) {
	login.APIVersion, login.Kind, login.GenerateName = v1alpha1.APIVersion, v1alpha1.LoginKind, "login-"
	login.Spec.SecretHash = fmt.Sprintf("%x", sha256.Sum256([]byte(secret)))
	body, err := json.Marshal(login)
	if err != nil {
		return login, err
	}
	answer, err := c.cluster.Post(ctx, path.Join("/apis", v1alpha1.APIVersion, "namespaces", c.namespace, "logins"), http.Header{"Content-Type": {"application/json"}}, body)
	if err != nil {
		return login, err
	}
	defer closeAnswer(answer)
	if answer.StatusCode == http.StatusCreated {
		return login, json.NewDecoder(answer.Body).Decode(&login)
	}
	status := metav1.Status{Code: int32(answer.StatusCode), Message: answer.Status}
	_ = json.NewDecoder(answer.Body).Decode(&status) // A path that is not served is answered in plain text.
	if err = (&apierrors.StatusError{ErrStatus: status}); apierrors.IsNotFound(err) || apierrors.IsForbidden(err) || apierrors.IsInvalid(err) {
		return login, fmt.Errorf("%w: %w", ErrNoServer, err)
	}
	return login, err
}

// IsTenantsServerAway reports whether Connect failed because the namespace has self-service, and its operator does not answer.
func IsTenantsServerAway(err error) bool {
	return apierrors.IsInternalError(err) && strings.Contains(err.Error(), "tenants."+v1alpha1.Group)
}

// directClient trusts only the certificate that came through the API server.
func directClient(server v1alpha1.LoginServer) *http.Client {
	if server.URL == "" {
		return nil
	}
	trusted := x509.NewCertPool()
	trusted.AppendCertsFromPEM([]byte(server.Certificate))
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.TLSClientConfig, transport.MaxIdleConnsPerHost, transport.ReadBufferSize = &tls.Config{RootCAs: trusted}, fetchers+1, 64<<10
	return &http.Client{Transport: transport}
}

// send returns an answer of any status, but waits out those that say to come again.
func (c *Client) send(ctx context.Context, target, token string, body []byte) (*http.Response, error) {
	header := http.Header{"Content-Type": {"application/json"}, "Accept": {wire.EventsType}, "Accept-Encoding": {"identity"}, wire.SessionHeader: {token}}
	for began := time.Now(); ; {
		answer, err := c.post(ctx, target, header.Clone(), body)
		if err != nil {
			return nil, fmt.Errorf("reach the operator's server: %w", cmp.Or(context.Cause(ctx), err))
		}
		if answer.Header.Get("Retry-After") == "" || time.Since(began) > patience {
			return answer, nil
		}
		closeAnswer(answer)
		if err := kube.Sleep(ctx, time.Second/4); err != nil {
			return nil, fmt.Errorf("the operator's server answers %s: %w", answer.Status, context.Cause(ctx))
		}
	}
}

func (c *Client) post(ctx context.Context, target string, header http.Header, body []byte) (*http.Response, error) {
	if c.direct == nil {
		return c.cluster.Post(ctx, path.Join(kube.NamespacesPath, c.Home, "services", "https:"+install.ServerName+":https", "proxy", target), header, body)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, c.server.URL+target, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header = header
	return c.direct.Do(request)
}

// sendSigned signs in again if the session has ended, as it does with its leader.
func (c *Client) sendSigned(ctx context.Context, target string, body []byte) (*http.Response, error) {
	token, _ := c.tokenOtherThan(ctx, "") // There is one.
	answer, err := c.send(ctx, target, token, body)
	if err != nil || answer.StatusCode != http.StatusUnauthorized {
		return answer, err
	}
	closeAnswer(answer)
	if token, err = c.tokenOtherThan(ctx, token); err != nil {
		return nil, err
	}
	return c.send(ctx, target, token, body)
}

func (c *Client) tokenOtherThan(ctx context.Context, stale string) (string, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.token == stale {
		session, err := c.signIn(ctx)
		if err != nil {
			return "", fmt.Errorf("sign in again: %w", err)
		}
		c.token = session.Token
	}
	return c.token, nil
}

func closeAnswer(answer *http.Response) { _ = answer.Body.Close() }
