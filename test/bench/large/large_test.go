// Package large measures the memory that large objects take. Run it with `make bench-large`.
package large

import (
	"cmp"
	"crypto/rand"
	"encoding/base64"
	"flag"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/test/bench/link"
	"cofferdam.dev/cofferdam/test/testenv"
)

var (
	program = flag.String("cofferdam", "", "the program to measure, if not this tree's")
	count   = flag.Int("objects", 500, "how many objects there are")
	size    = flag.Int("kib", 1023, "the size of each")
	spread  = flag.Int("resources", 1, "over how many resources they are spread, which a backup lists side by side; ConfigMaps come first")
	delay   = flag.Duration("delay", 500*time.Millisecond, "what the proxy adds to each request to the slow store")
)

const podTemplate = `{"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [{"name": "c", "image": "i", "args": [%q]}]}}`

// resources each have a collection, and the fields that hold an object's bulk.
var resources = []struct{ group, plural, fields string }{
	{"/api/v1", "configmaps", `"data": {"noise": %q}`},
	{"/api/v1", "secrets", `"data": {"noise": %q}`},
	{"/api/v1", "podtemplates", `"template": ` + podTemplate},
	{"/api/v1", "replicationcontrollers", `"spec": {"replicas": 0, "template": ` + podTemplate + `}`},
	{"/apis/apps/v1", "controllerrevisions", `"revision": 1, "data": {"noise": %q}`},
	{"/apis/apps/v1", "replicasets", `"spec": {"replicas": 0, "selector": {"matchLabels": {"a": "b"}}, "template": ` + podTemplate + `}`},
}

func BenchmarkLargeObjects(b *testing.B) {
	require.True(b, *spread >= 1 && *spread <= len(resources), "-resources is from 1 to %d", len(resources))
	c, bucket := testenv.NewControlPlaneWith(b, testenv.ControlPlaneOptions{WithoutControllers: true}), testenv.NewBucket(b)
	namespace, noise := c.Namespace(b), make([]byte, *size<<10/4*3)
	for i := range *count {
		_, _ = rand.Read(noise) // it never fails
		r := resources[i%*spread]
		body := fmt.Appendf(nil, `{"metadata": {"name": "o%d"}, `+r.fields+`}`, i, base64.StdEncoding.EncodeToString(noise))
		require.NoError(b, c.Client.CoreV1().RESTClient().Post().AbsPath(r.group, "namespaces", namespace, r.plural).
			SetHeader("Content-Type", "application/json").Body(body).Do(b.Context()).Error())
	}
	slow, err := link.NewProxy(bucket.Endpoint)
	require.NoError(b, err)
	defer slow.Close()
	bare := testenv.NewBareUser(b, c.Cluster, "").With("COFFERDAM_PASSWORD=key")
	bare.Binary = cmp.Or(*program, bare.Binary)
	// Each backup has a new repository, so that it stores everything.
	newRepository := func(endpoint string) *testenv.User {
		bucket := testenv.NewBucket(b)
		bucket.Endpoint = endpoint
		u := bare.WithBucket(bucket)
		u.Run(0, "repo", "init")
		return u
	}
	backUp := []string{"backup", "create", "b", "--include-namespaces", namespace}

	fmt.Printf("\n| %d objects of %d KiB, resources: %d | Time | Peak memory | Of which the mapped binary |\n|---|--:|--:|--:|\n", *count, *size, *spread)
	u := newRepository(bucket.Endpoint)
	measure(u, "backup", backUp...)
	far := newRepository(slow.URL)
	slow.Watch(*delay, func() { measure(far, fmt.Sprintf("backup to a store %s away", *delay), backUp...) })
	measure(newRepository(bucket.Endpoint), "backup with `--memory-budget 32Mi`", append(backUp, "--memory-budget", "32Mi")...)
	measure(u, "restore", "restore", "create", "--from-backup", "b", "--namespace-mappings", namespace+":clone")
}

func measure(u *testenv.User, what string, args ...string) {
	began, command := time.Now(), u.Start(args...)
	peak, mapped := watchMiB(command.Process.Pid)
	command.Exits(0)
	fmt.Printf("| %s | %.1f s | %d MiB | %d MiB |\n", what, time.Since(began).Seconds(), peak, mapped)
}

var memoryStatus = regexp.MustCompile(`(?s)VmHWM:\s+(\d+).*RssFile:\s+(\d+)`)

// watchMiB watches a process until it ends. Its rusage would count the memory of this one, from which it was forked.
func watchMiB(pid int) (peak, mapped int) {
	for ; ; time.Sleep(10 * time.Millisecond) {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
		found := memoryStatus.FindSubmatch(status)
		if found == nil {
			return peak >> 10, mapped >> 10
		}
		peak, _ = strconv.Atoi(string(found[1]))
		mapped, _ = strconv.Atoi(string(found[2]))
	}
}
