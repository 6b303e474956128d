// Package faults puts proxies between Cofferdam and a real MinIO and API server, makes them misbehave,
// and checks that nothing is lost. docs/internals/reliability.md describes the faults and what must hold after each.
package faults

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"maps"
	"net/http"
	"os"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/test/testenv"
)

var (
	firstSeed        = flag.Uint64("seed", 1, "the seed of the first schedule")
	schedules        = flag.Uint64("schedules", 8, "how many schedules of faults to run against the repository")
	clusterSchedules = flag.Uint64("cluster-schedules", 1, "how many to run with movers and snapshots")
	storeName        = flag.String("store", "minio", "the server for the schedules of faults: minio, garage or memory")
	stride           = flag.Int("stride", 6, "kill at every so many writes, and damage every so many blobs; 1 leaves none out, and uses MinIO in place of a store in memory")
)

const password = "a key for the fault suite"

func TestMain(m *testing.M) {
	testenv.RunAtOnce(12)
	status := m.Run()
	tally.print()
	if err := servers.stop(); err != nil {
		log.Fatal(err)
	}
	os.Exit(status)
}

// eachSeed runs count schedules in parallel. One is run again with -seed N -schedules 1.
func eachSeed(t *testing.T, count uint64, run func(t *testing.T, seed uint64)) {
	for seed := *firstSeed; seed < *firstSeed+count; seed++ {
		t.Run(fmt.Sprintf("seed=%d", seed), func(t *testing.T) {
			t.Parallel()
			run(t, seed)
		})
	}
}

// realServers are shared by all the schedules, each of which has a prefix and a namespace of its own.
type realServers struct {
	once    sync.Once
	err     error
	stops   []func() error
	bucket  *testenv.Bucket
	cluster *testenv.Cluster
}

var servers realServers

// store is a bucket, and how links reach it.
type store struct {
	*testenv.Bucket

	transport http.RoundTripper
}

// startStore returns what gives each world its store. The servers last as long as t.
func startStore(t *testing.T, name string) func(*testing.T) store {
	servers.need(t)
	bucket := servers.bucket
	switch name {
	case "memory":
		return newMemoryStore
	case "garage":
		bucket = testenv.StartGarage(t)
	default:
		require.Equal(t, "minio", name, "-store")
	}
	return func(*testing.T) store { return store{bucket, storeTransport} }
}

func (s *realServers) need(t *testing.T) {
	t.Helper()
	testenv.Need(t, testenv.S3)
	s.once.Do(func() { s.err = s.start(context.Background()) })
	require.NoError(t, s.err)
}

func (s *realServers) start(ctx context.Context) error {
	minio, stop, err := testenv.StartS3()
	if err != nil {
		return err
	}
	s.stops = append(s.stops, stop)
	plane, err := testenv.StartControlPlane(testenv.ControlPlaneOptions{WithoutControllers: true})
	if err != nil {
		return err
	}
	s.cluster, s.stops = plane.Cluster, append(s.stops, plane.Stop)
	s.bucket, err = minio.MakeBucket(ctx)
	return err
}

func bucketURL(bucket *testenv.Bucket, prefix, endpoint string) string {
	return fmt.Sprintf("s3://%s/%s?endpoint=%s&region=%s", bucket.Name, prefix, endpoint, bucket.Region)
}

func (s *realServers) stop() (err error) {
	for _, stop := range s.stops {
		err = errors.Join(err, stop())
	}
	return err
}

// counts shows what a run has really been through.
type counts struct {
	mu   sync.Mutex
	seen map[string]int
}

var tally = counts{seen: map[string]int{}}

func (c *counts) add(what string, n int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.seen[what] += n
}

func (c *counts) addFaults(met map[fault]int) {
	for f, n := range met {
		if f != dead {
			c.add("requests: "+string(f), n)
		}
	}
}

func (c *counts) print() {
	for _, what := range slices.Sorted(maps.Keys(c.seen)) {
		fmt.Printf("%8d  %s\n", c.seen[what], what)
	}
}
