//go:build !linux || race

package capped

import "testing"

// Enforced is false where the caps do not exist, and under the race detector, whose own needs would pass them.
const Enforced = false

// Enter lets the test go on in this process.
func Enter(*testing.T) bool { return true }
