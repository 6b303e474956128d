package testenv

import (
	"context"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// Proxy is a running tinyproxy that demands a password.
type Proxy struct {
	// URL has the user and the Password.
	URL, Password string

	log string
}

// StartPodProxy runs tinyproxy until the test ends, in the control plane's network, where only pods reach it.
func StartPodProxy(t testing.TB) Proxy {
	t.Helper()
	Need(t, Nodes, Tinyproxy)
	store, err := url.Parse(setting(t, "LAB_S3_POD_ENDPOINT"))
	require.NoError(t, err)
	root, err := moduleRoot()
	require.NoError(t, err)
	p, program := Proxy{Password: strings.ReplaceAll(Name("password"), "-", "")}, Tool(t, "tinyproxy")
	startEmulator(t, func(s *servers, port string) error {
		p.URL, p.log = "http://user:"+p.Password+"@"+net.JoinHostPort(store.Hostname(), port), s.path("tinyproxy.log")
		config := fmt.Appendf(nil, "Listen %s\nPort %s\nTimeout 600\nMaxClients 200\nLogLevel Info\nBasicAuth user %s\n", store.Hostname(), port, p.Password)
		if err := os.WriteFile(s.path("config"), config, 0o600); err != nil {
			return err
		}
		if err := s.startProgram("tinyproxy", filepath.Join(root, "hack", "lab", "lab"), []string{"LAB_DIR=" + os.Getenv("LAB_DIR")},
			"exec", "cp", program, "-d", "-c", s.path("config")); err != nil {
			return err
		}
		return s.await(func(context.Context) error { return Matches("Accepting connections", ReadFile(t, p.log)) })
	})
	return p
}

// Requests returns the first line of each request that the proxy has had.
func (p Proxy) Requests(t testing.TB) (lines []string) {
	t.Helper()
	for line := range strings.Lines(ReadFile(t, p.log)) {
		if _, request, found := strings.Cut(line, "Request (file descriptor"); found {
			lines = append(lines, request)
		}
	}
	return lines
}
