// Package proxy decides which requests go through an HTTP proxy, and which settings pods get.
package proxy

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strings"

	"golang.org/x/net/http/httpproxy"

	"cofferdam.dev/cofferdam/internal/badinput"
)

// The usual variables. Each is also read in lower case.
const (
	httpVariable    = "HTTP_PROXY"
	httpsVariable   = "HTTPS_PROXY"
	noProxyVariable = "NO_PROXY"
)

// PodVariable names the proxy for pods where it differs from this machine's, or is "none".
const PodVariable = "COFFERDAM_POD_PROXY"

// local lists what no proxy can reach for us: Services, and the instance metadata that gives cloud credentials.
const local = ".svc,.cluster.local,.localhost,169.254.0.0/16,fd00:ec2::/32,metadata.google.internal"

// Settings are the values of the usual variables. A URL may hold a password, so their JSON is secret.
type Settings struct {
	HTTP    string `json:"http,omitempty"`
	HTTPS   string `json:"https,omitempty"`
	NoProxy string `json:"noProxy,omitempty"`
}

// String keeps passwords out of logs.
func (Settings) String() string { return "(hidden)" }

// GoString does the same for %#v.
func (s Settings) GoString() string { return s.String() }

// Read returns the settings in an environment, or the zero value if it names no proxy.
func Read(getenv func(string) string) Settings {
	s := Settings{HTTP: lookup(getenv, httpVariable), HTTPS: lookup(getenv, httpsVariable)}
	if s.IsSet() {
		s.NoProxy = lookup(getenv, noProxyVariable)
	}
	return s
}

func lookup(getenv func(string) string, name string) string {
	return cmp.Or(strings.TrimSpace(getenv(name)), strings.TrimSpace(getenv(strings.ToLower(name))))
}

// ForPods returns the settings that pods get from an environment. A proxy on loopback is of no use to them.
func ForPods(getenv func(string) string) Settings {
	switch own := strings.TrimSpace(getenv(PodVariable)); {
	case PodsGetNone(getenv):
		return Settings{}
	case own != "":
		return Settings{HTTP: own, HTTPS: own, NoProxy: lookup(getenv, noProxyVariable)}
	}
	s := Read(getenv)
	for _, value := range []*string{&s.HTTP, &s.HTTPS} {
		if u, err := parse(*value); err == nil && IsLoopback(u.Hostname()) {
			*value = ""
		}
	}
	if !s.IsSet() {
		return Settings{}
	}
	return s
}

// PodsGetNone reports whether an environment says outright that pods use no proxy.
func PodsGetNone(getenv func(string) string) bool {
	return strings.EqualFold(strings.TrimSpace(getenv(PodVariable)), "none")
}

// IsSet reports whether there is a proxy.
func (s Settings) IsSet() bool { return s.HTTP != "" || s.HTTPS != "" }

// Except returns settings under which hosts are reached directly.
func (s Settings) Except(hosts ...string) Settings {
	s.NoProxy = strings.Join(slices.DeleteFunc(append([]string{s.NoProxy}, hosts...), func(host string) bool { return host == "" }), ",")
	return s
}

// Variables returns the variables that are not empty, by their names in upper case.
func (s Settings) Variables() map[string]string {
	variables := map[string]string{}
	for name, value := range map[string]string{httpVariable: s.HTTP, httpsVariable: s.HTTPS, noProxyVariable: s.NoProxy} {
		if value != "" {
			variables[name] = value
		}
	}
	return variables
}

// IsVariable reports whether name is one of the usual variables, in either case.
func IsVariable(name string) bool {
	return slices.Contains([]string{httpVariable, httpsVariable, noProxyVariable}, strings.ToUpper(name))
}

// Validate returns a usage error, which does not repeat the URL, for a proxy that cannot be used.
func (s Settings) Validate() error {
	return cmp.Or(validate(httpsVariable, s.HTTPS), validate(httpVariable, s.HTTP))
}

func validate(variable, value string) error {
	if _, err := parse(value); err != nil && value != "" {
		return badinput.Mark(fmt.Errorf("%s: %w", variable, err))
	}
	return nil
}

// ErrInvalid is the error for a proxy's URL that cannot be read.
var ErrInvalid = errors.New("a proxy must be given as http://[USER:PASSWORD@]HOST:PORT, with special characters in the password percent-encoded")

// parse is stricter than Go, which can take a part of an unescaped password for the host, and would name it in errors.
func parse(text string) (*url.URL, error) {
	if !strings.Contains(text, "://") {
		text = "http://" + text
	}
	u, err := url.Parse(text)
	if err != nil || u.Hostname() == "" || strings.Contains(u.Path+u.RawQuery+u.Fragment, "@") ||
		!slices.Contains([]string{"http", "https", "socks5", "socks5h"}, u.Scheme) {
		return nil, ErrInvalid
	}
	return u, nil
}

// Func returns the value for http.Transport's Proxy. Besides NoProxy, it spares loopback and names within a cluster.
func (s Settings) Func() func(*http.Request) (*url.URL, error) {
	// httpproxy is only asked whether a host is exempt.
	const anyProxy = "http://proxy"
	choose := (&httpproxy.Config{HTTPProxy: anyProxy, HTTPSProxy: anyProxy, NoProxy: s.Except(local).NoProxy}).ProxyFunc()
	return func(r *http.Request) (*url.URL, error) {
		variable, value := httpVariable, s.HTTP
		if r.URL.Scheme == "https" {
			variable, value = httpsVariable, s.HTTPS
		}
		if value == "" || isNearby(r.URL.Hostname()) {
			return nil, nil
		}
		if chosen, err := choose(r.URL); chosen == nil {
			return nil, err
		}
		if err := validate(variable, value); err != nil {
			return nil, err
		}
		return parse(value)
	}
}

// isNearby adds what NO_PROXY cannot express: a name with no domain, and a Service in a cluster with a domain of its own.
func isNearby(host string) bool {
	host = strings.ToLower(host)
	labels := strings.Split(host, ".")
	return IsLoopback(host) || !strings.ContainsAny(host, ".:") ||
		len(labels) > 3 && labels[2] == "svc" && slices.Contains([]string{"local", "internal", ""}, labels[len(labels)-1])
}

// IsLoopback reports whether a host name or address means the machine that uses it.
func IsLoopback(host string) bool {
	host = strings.TrimSuffix(strings.ToLower(host), ".")
	if address, err := netip.ParseAddr(host); err == nil {
		return address.Unmap().IsLoopback() || address.IsUnspecified()
	}
	return host == "localhost" || strings.HasSuffix(host, ".localhost")
}

// SpareCluster adds the Kubernetes API and Services to this process's NO_PROXY, if it runs in a pod that has a proxy.
// That reaches every library's client. Call it before the first request, as Go reads the variables once.
func SpareCluster() {
	s, api := Read(os.Getenv), os.Getenv("KUBERNETES_SERVICE_HOST")
	if !s.IsSet() || api == "" {
		return
	}
	for _, name := range []string{noProxyVariable, strings.ToLower(noProxyVariable)} {
		_ = os.Setenv(name, s.Except(api, local).NoProxy) // It fails only for an invalid name.
	}
}
