// Package localstorage measures node-local storage. Run it with `make bench-localstorage`.
package localstorage

import (
	"flag"
	"fmt"
	"log/slog"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/klog/v2"

	"cofferdam.dev/cofferdam/internal/localvolume/localvolumetest"
)

var (
	clusterSizes   = flag.String("nodes", "10,100", "the numbers of provisioners to try")
	filters        = flag.String("filters", "server,client", "who drops the claims and volumes of other nodes: the API server, or each node")
	volumesPerNode = flag.Int("volumes", 20, "volumes on each node")
	snapshotMiB    = flag.Int("snapshot-mib", 10<<10, "the size of the full volume that is snapshotted")
)

func TestMain(m *testing.M) {
	localvolumetest.AllowManyNodes()
	klog.SetSlogLogger(slog.New(slog.DiscardHandler))
	slog.SetDefault(slog.New(slog.DiscardHandler))
	if settings := os.Getenv(probeVariable); settings != "" {
		if err := runProbe(settings); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	os.Exit(m.Run())
}

func printTable(title string, rows [][]string) {
	fmt.Printf("\n%s\n\n", title)
	for _, row := range slices.Insert(rows, 1, slices.Repeat([]string{"---"}, len(rows[0]))) {
		fmt.Printf("| %s |\n", strings.Join(row, " | "))
	}
}

func seconds(d time.Duration) string { return fmt.Sprintf("%.2f s", d.Seconds()) }

func mebibytes(bytes int64) string { return fmt.Sprintf("%.2f MiB", float64(bytes)/(1<<20)) }

func median(times []time.Duration) time.Duration {
	return slices.Sorted(slices.Values(times))[len(times)/2]
}

// load is the last minute's load average, by which to judge the times beside it.
func load() string {
	text, err := os.ReadFile("/proc/loadavg")
	if err != nil {
		return "unknown"
	}
	return fmt.Sprintf("%s on %d cores", strings.Fields(string(text))[0], runtime.NumCPU())
}
