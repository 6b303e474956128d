package cli

import (
	"cmp"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync/atomic"

	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// gcPercent is high because most of what a run allocates is garbage at once.
const gcPercent = 400

// memoryBudget is the command's own, once its flags have been parsed. The collector is one for the whole process.
var memoryBudget atomic.Int64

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
	heap := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/heap:bytes"}}
	metrics.Read(heap)
	budget := cmp.Or(memoryBudget.Load(), repository.DefaultMemoryBudget)
	debug.SetMemoryLimit(memoryLimit(budget, int64(heap[0].Value.Uint64()), int64(heap[1].Value.Uint64())))
	runtime.AddCleanup(new([64]byte), followLiveHeap, struct{}{})
}

// memoryLimit keeps garbage within the budget too, with a margin, as the limit is soft. Beyond that, the room for
// garbage follows the part of the heap that has pointers: buffers cost a collection next to nothing.
func memoryLimit(budget, live, withPointers int64) int64 {
	const outsideHeap, leastGarbage = 16 << 20, 16 << 20
	return max(budget-budget/8, live+max(withPointers/2, live/8, leastGarbage)+outsideHeap)
}
