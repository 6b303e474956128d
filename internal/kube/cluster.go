// Package kube is a client for objects of any type that keeps them as the JSON the API
// server sent, so that no field is lost and little is decoded.
package kube

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"sync/atomic"
	"time"

	"k8s.io/client-go/kubernetes"
	_ "k8s.io/client-go/plugin/pkg/client/auth" // kubectl's authentication providers
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/option"
)

// DefaultConcurrency is the most requests in flight unless the user says otherwise.
const DefaultConcurrency = 32

const dialTimeout = 10 * time.Second

// Options choose a cluster as kubectl's flags do.
type Options struct {
	Kubeconfig string
	Context    string
}

// Cluster is a connection to one API server. It is safe for concurrent use.
type Cluster struct {
	REST  *rest.Config
	Typed kubernetes.Interface

	http     *http.Client
	raw      rest.Interface
	throttle *throttle
	// answered is set once the server has served a request. After that, a failure to connect is
	// taken for an outage rather than a wrong address, and is retried for longer.
	answered *atomic.Bool
}

// Connect reads the kubeconfig. It sends no request.
func Connect(opts Options) (*Cluster, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = opts.Kubeconfig
	overrides := &clientcmd.ConfigOverrides{CurrentContext: opts.Context}
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, overrides).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, badinput.Mark(fmt.Errorf("no cluster is configured: pass %s or set KUBECONFIG", option.Kubeconfig))
	}
	if err != nil {
		return nil, badinput.Errorf("read the kubeconfig: %w", err)
	}
	return New(config)
}

// New returns a Cluster for a REST configuration.
func New(config *rest.Config) (*Cluster, error) {
	config = rest.CopyConfig(config)
	config.QPS = -1 // the server's own flow control sets the pace; see throttle
	config.UserAgent = "cofferdam"
	config.WarningHandler = rest.NoWarnings{}
	config.DisableCompression = config.DisableCompression || isLoopback(config.Host)
	if config.Dial == nil {
		config.Dial = (&net.Dialer{Timeout: dialTimeout, KeepAlive: 30 * time.Second}).DialContext
	}
	c := &Cluster{REST: config, throttle: newThrottle(DefaultConcurrency), answered: new(atomic.Bool)}
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return retryTransport{c, next} })
	client, err := rest.HTTPClientFor(config)
	if err == nil {
		err = c.sendWith(client)
	}
	if err != nil {
		return nil, badinput.Mark(fmt.Errorf("use the kubeconfig: %w", err))
	}
	return c, nil
}

func (c *Cluster) sendWith(client *http.Client) error {
	typed, err := kubernetes.NewForConfigAndClient(c.REST, client)
	if err == nil {
		c.http, c.Typed, c.raw = client, typed, typed.CoreV1().RESTClient()
	}
	return err
}

// Post sends a request once, and leaves its answer unread. The answer may have any status.
func (c *Cluster) Post(ctx context.Context, path string, header http.Header, body []byte) (*http.Response, error) {
	request, err := http.NewRequestWithContext(withoutTransportRetry(ctx), http.MethodPost, c.raw.Post().AbsPath(path).URL().String(), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header = header
	return c.http.Do(request)
}

// WithConcurrency returns a view of the cluster that has at most limit requests in flight.
func (c *Cluster) WithConcurrency(limit int) *Cluster {
	view := *c
	view.throttle = newThrottle(limit)
	return &view
}

func isLoopback(server string) bool {
	parsed, err := url.Parse(server)
	if err != nil {
		return false
	}
	return parsed.Hostname() == "localhost" || net.ParseIP(parsed.Hostname()).IsLoopback()
}
