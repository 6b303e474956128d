//go:build linux

package main

import (
	"context"
	"encoding/json"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// minObjects is the least mixed workload that has an object of every kind.
const minObjects = 20

// workload names a set of objects that genobjects makes.
type workload struct {
	name string
	size int
	// pods is the second size of pvcpods.
	pods int
	// objects counts the namespaced ones.
	objects int
	// include is the namespaces that a backup selects.
	include string
}

func mixed(count int) workload {
	return workload{name: "mixed", size: count, objects: count, include: "mixed-*"}
}

func namespaces(count int) workload {
	return workload{name: "namespaces", size: count, objects: 5 * count, include: "*"}
}

// arguments are those of genobjects.
func (w workload) arguments() []string {
	if w.pods > 0 {
		return []string{w.name, strconv.Itoa(w.size), strconv.Itoa(w.pods)}
	}
	return []string{w.name, strconv.Itoa(w.size)}
}

func (w workload) String() string { return strings.Join(w.arguments(), " ") }

// mixedResources are the namespaced resources of the mixed workload.
var mixedResources = []schema.GroupVersionResource{
	{Version: "v1", Resource: "configmaps"},
	{Version: "v1", Resource: "secrets"},
	{Version: "v1", Resource: "services"},
	{Version: "v1", Resource: "serviceaccounts"},
	{Group: "apps", Version: "v1", Resource: "deployments"},
	{Group: "rbac.authorization.k8s.io", Version: "v1", Resource: "roles"},
	{Group: "bench.example.com", Version: "v1", Resource: "widgets"},
	{Group: "bench.example.com", Version: "v1", Resource: "gadgets"},
	{Group: "bench.example.com", Version: "v1", Resource: "gizmos"},
}

// generate runs genobjects. Its time is the one it reports: requests only, with no start-up.
func (b *bench) generate(ctx context.Context, c *cluster, w workload, flags ...string) (measurement, error) {
	cmd := exec.CommandContext(ctx, b.genobjects, slices.Concat(flags, []string{"--kubeconfig", c.Kubeconfig}, w.arguments())...)
	cmd.Env = b.environment(c)
	return c.countRequests(func() (measurement, error) {
		stdout, err := output(cmd)
		if err != nil {
			return measurement{}, err
		}
		var reported struct{ Seconds float64 }
		err = json.Unmarshal([]byte(stdout), &reported)
		return measurement{wall: time.Duration(reported.Seconds * float64(time.Second))}, err
	})
}
