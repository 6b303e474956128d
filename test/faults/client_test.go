package faults

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"

	"cofferdam.dev/cofferdam/internal/engine/run"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/storage/repository"
	"cofferdam.dev/cofferdam/test/testenv"
)

// conditions are what one client has to work under. The zero value is a good day.
type conditions struct {
	store, api trouble
	skew       time.Duration
}

func (c conditions) String() string {
	return fmt.Sprintf("store %s; API server %s; clock off by %s", c.store, c.api, c.skew)
}

// survivable reports whether the client is expected to succeed all the same.
func (c conditions) survivable() bool {
	passes := func(t trouble) bool { return slices.Contains([]fault{"", outage, stall, delayed}, t.event) }
	return passes(c.store) && passes(c.api)
}

// client stands for one process. It shares nothing with any other but the servers.
type client struct {
	world      *world
	conditions conditions
	ctx        context.Context
	store, api *link
}

func (w *world) newClient(under conditions) *client {
	ctx, kill := context.WithCancel(w.t.Context())
	c := &client{world: w, conditions: under, ctx: ctx}
	// Cancelled, the client goes on to tidy up, which a killed one cannot. Its links see to it that it fails.
	die := func() {
		c.store.cut()
		c.api.cut()
		kill()
	}
	c.store = newLink(mustParse(w.t, w.bucket.Endpoint), w.clock, w.random.Uint64(), die)
	c.api = newAPILink(w.t, servers.cluster, w.random.Uint64(), die)
	c.store.expect(under.store)
	c.api.expect(under.api)
	return c
}

func newAPILink(t *testing.T, cluster *testenv.Cluster, seed uint64, kill func()) *link {
	config := rest.CopyConfig(cluster.REST)
	config.NextProtos, config.DisableCompression = []string{"http/1.1"}, true // Exec needs an upgrade.
	transport, err := rest.TransportFor(config)
	require.NoError(t, err)
	return newLink(mustParse(t, config.Host), transport, seed, kill)
}

func mustParse(t *testing.T, address string) *url.URL {
	parsed, err := url.Parse(address)
	require.NoError(t, err)
	return parsed
}

func (c *client) killed() bool { return c.ctx.Err() != nil }

func (c *client) config(prefix string) (repository.Config, error) {
	config, err := c.world.config(c.store.URL, prefix)
	config.Clock = func() time.Time { return c.world.clock.now().Add(c.conditions.skew) }
	return config, err
}

// run opens the repository under prefix for the length of work, and then ends the client.
func (c *client) run(prefix string, work func(context.Context, run.Env) error) error {
	defer c.store.close()
	defer c.api.close()
	config, err := c.config(prefix)
	if err != nil {
		return err
	}
	env := run.Env{Namespace: "cofferdam", ClusterName: "default"}
	if env.Cluster, err = kube.New(&rest.Config{Host: c.api.URL, Transport: &http.Transport{}}); err != nil {
		return err
	}
	if env.Repo, err = c.world.open(c.ctx, prefix, config); err != nil {
		return err
	}
	// As on the command line, trouble in closing takes back nothing that was reported.
	defer func() { _ = env.Repo.Close(context.WithoutCancel(c.ctx)) }()
	return work(c.ctx, env)
}
