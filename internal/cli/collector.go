package cli

import (
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

const (
	// gcPercent is high because most of what a run allocates is garbage at once.
	gcPercent = 400
	// softMemoryLimit leaves room for the binary's own pages within 200 MiB.
	softMemoryLimit = 136 << 20
)

// tuneCollector trades spare memory for speed, unless the user has tuned Go's collector.
func tuneCollector(getenv func(string) string) {
	if getenv("GOGC") != "" || getenv("GOMEMLIMIT") != "" {
		return
	}
	debug.SetGCPercent(gcPercent)
	followLiveHeap(struct{}{})
}

// followLiveHeap runs after each collection. A large repository's index can outgrow any
// fixed limit, under which the collector would then never rest.
func followLiveHeap(struct{}) {
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	debug.SetMemoryLimit(memoryLimit(int64(live[0].Value.Uint64())))
	runtime.AddCleanup(new([64]byte), followLiveHeap, struct{}{})
}

func memoryLimit(liveHeap int64) int64 {
	const outsideHeap = 24 << 20
	return max(softMemoryLimit, liveHeap+liveHeap/2+outsideHeap)
}
