package main

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"

	"cofferdam.dev/cofferdam/internal/data/filetree/fsat"
)

// sample is one run of one command. Times are in seconds and sizes in bytes.
type sample struct {
	// exit is when the command ended, and wall when what it wrote was on disk.
	exit, wall, cpu float64
	rss, outside    float64
	// requests and stored are zero where they were not measured.
	requests, stored float64
}

func (c *client) execute(ctx context.Context, args []string) (*os.ProcessState, error) {
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	var output bytes.Buffer
	cmd.Env, cmd.Dir, cmd.Stdout, cmd.Stderr = c.env, c.home, &output, &output
	if err := cmd.Run(); err != nil {
		return nil, fmt.Errorf("%s: %w\n%s", strings.Join(args, " "), err, output.Bytes())
	}
	return cmd.ProcessState, nil
}

// measure runs a command from a synced disk to a synced disk, so that a tool gains nothing by leaving
// its writes in memory.
func (c *client) measure(ctx context.Context, args []string) (sample, error) {
	syscall.Sync()
	watching, stop := context.WithCancel(ctx)
	peak := make(chan int64)
	go func() { peak <- peakSize(watching, c.home) }()
	start := time.Now()

	var state *os.ProcessState
	var err error
	requests := c.route.count(func() { state, err = c.execute(ctx, args) })
	s := sample{exit: time.Since(start).Seconds(), requests: float64(requests)}
	syscall.Sync()
	s.wall = time.Since(start).Seconds()
	stop()
	s.outside = float64(<-peak)
	if err != nil {
		return s, err
	}
	s.cpu = (state.UserTime() + state.SystemTime()).Seconds()
	if usage, ok := state.SysUsage().(*syscall.Rusage); ok {
		if s.rss = float64(usage.Maxrss); runtime.GOOS == "linux" {
			s.rss *= 1024
		}
	}
	return s, nil
}

// peakSize samples the bytes in dir until ctx ends, taking about a hundredth of a core.
func peakSize(ctx context.Context, dir string) (peak int64) {
	for last := false; ; {
		start, size := time.Now(), int64(0)
		// Files come and go while they are counted, so errors mean nothing.
		_ = filepath.WalkDir(dir, func(_ string, d fs.DirEntry, err error) error {
			if err == nil && d.Type().IsRegular() {
				if info, err := d.Info(); err == nil {
					size += info.Size()
				}
			}
			return nil
		})
		if peak = max(peak, size); last {
			return peak
		}
		select {
		case <-ctx.Done():
			last = true
		case <-time.After(max(50*time.Millisecond, 100*time.Since(start))):
		}
	}
}

// evict takes a tree's data out of the page cache. Its inodes may stay.
func evict(dir string) error {
	syscall.Sync()
	return filepath.WalkDir(dir, func(path string, d fs.DirEntry, err error) error {
		if err != nil || d.IsDir() {
			return err
		}
		f, err := fsat.OpenDevice(path, false) // It opens any path.
		if err == nil {
			f.DropCache()
			f.Release()
		}
		return err
	})
}

// digest hashes the names and contents of a tree.
func digest(dir string) (string, error) {
	sum, buf := sha256.New(), make([]byte, 1<<20)
	err := filepath.WalkDir(dir, func(path string, d fs.DirEntry, err error) error {
		if err != nil || d.IsDir() {
			return err
		}
		sum.Write([]byte(strings.TrimPrefix(path, dir)))
		f, err := os.Open(path)
		if err != nil {
			return err
		}
		_, err = io.CopyBuffer(sum, struct{ io.Reader }{f}, buf)
		return errors.Join(err, f.Close())
	})
	return string(sum.Sum(nil)), err
}
