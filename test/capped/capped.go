//go:build linux && !race

// Package capped runs a test in a process of its own, with caps on memory and processor time. Input that blows up
// a parser then fails that test, and spares the machine.
package capped

import (
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// Enforced says that this build has the caps.
const Enforced = true

const (
	memoryBytes      = 1 << 30
	processorSeconds = 30
	childVariable    = "CAPPED_TEST"
)

// Enter reports whether a top-level test is to go on. If not, it has run in a child process, and t has its result.
func Enter(t *testing.T) bool {
	t.Helper()
	if os.Getenv(childVariable) == t.Name() {
		require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_DATA, &syscall.Rlimit{Cur: memoryBytes, Max: memoryBytes}))
		require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_CPU, &syscall.Rlimit{Cur: processorSeconds, Max: processorSeconds}))
		t.Cleanup(func() { // The kernel lets the mapping through that crosses the cap.
			var stats runtime.MemStats
			runtime.ReadMemStats(&stats)
			require.LessOrEqual(t, stats.Sys, uint64(memoryBytes), "bytes of memory")
		})
		return true
	}
	self, err := os.Executable()
	require.NoError(t, err)
	child := exec.CommandContext(t.Context(), self, "-test.v", "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), childVariable+"="+t.Name(), "GOMAXPROCS=2", "GOMEMLIMIT=512MiB")
	output, err := child.CombinedOutput()
	require.NoError(t, err, "with %d MiB and %d s of processor time:\n%.8000s", memoryBytes>>20, processorSeconds, output)
	require.Contains(t, string(output), "--- PASS: "+t.Name())
	return false
}
