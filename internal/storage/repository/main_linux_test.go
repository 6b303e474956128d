package repository

import (
	"log"
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

// TestMain keeps the repositories in memory if there is room. The tests write thousands of small blobs, and each would wait for the disk.
func TestMain(m *testing.M) {
	const memory, room = "/dev/shm", 4 << 30
	var fs unix.Statfs_t
	if os.Getenv("TMPDIR") == "" && unix.Statfs(memory, &fs) == nil && fs.Bavail*uint64(fs.Bsize) > room {
		if err := os.Setenv("TMPDIR", memory); err != nil {
			log.Fatal(err)
		}
	}
	m.Run()
}
