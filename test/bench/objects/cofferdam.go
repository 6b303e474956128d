//go:build linux

package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"cofferdam.dev/cofferdam/test/testenv"
)

const (
	firstBackup  = "first"
	secondBackup = "second"
)

// environment is all that a contender sees: none of the user's settings or credentials.
func (b *bench) environment(c *cluster) []string {
	return append(b.s3.Env(), "PATH="+os.Getenv("LAB_BIN")+":"+os.Getenv("PATH"), "HOME="+c.dir, "TMPDIR="+c.dir, "KUBECONFIG="+c.Kubeconfig)
}

func output(cmd *exec.Cmd) (string, error) {
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); err != nil {
		return "", fmt.Errorf("%s: %w\n%s%s", cmd, err, &stdout, &stderr)
	}
	return stdout.String(), nil
}

func (b *bench) command(ctx context.Context, c *cluster, bucket *testenv.Bucket, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, b.cofferdam, args...)
	cmd.Env = append(b.environment(c), "COFFERDAM_REPO="+bucket.URL(), "COFFERDAM_PASSWORD=benchmark-password")
	return cmd
}

// timeProcess measures a command from its start to its exit.
func timeProcess(c *cluster, cmd *exec.Cmd) (measurement, error) {
	return c.countRequests(func() (measurement, error) {
		start := time.Now()
		if _, err := output(cmd); err != nil {
			return measurement{}, err
		}
		state := cmd.ProcessState
		return measurement{
			wall: time.Since(start), processor: state.UserTime() + state.SystemTime(),
			peakRSS: int64(state.SysUsage().(*syscall.Rusage).Maxrss) << 10, //nolint:unconvert // Maxrss has 32 bits on some systems
		}, nil
	})
}

// countStored adds what the bucket gained during run to its measurement.
func countStored(ctx context.Context, bucket *testenv.Bucket, run func() (measurement, error)) (measurement, error) {
	before, err := bucket.Sizes(ctx)
	if err != nil {
		return measurement{}, err
	}
	m, err := run()
	if err != nil {
		return m, err
	}
	after, err := bucket.Sizes(ctx)
	for key, size := range after {
		m.stored += max(0, size-before[key])
	}
	return m, err
}

func (b *bench) newRepository(ctx context.Context, c *cluster) (*testenv.Bucket, error) {
	bucket, err := b.s3.MakeBucket(ctx)
	if err != nil {
		return nil, err
	}
	_, err = output(b.command(ctx, c, bucket, "repo", "init"))
	return bucket, err
}

func (b *bench) cofferdamBackup(ctx context.Context, c *cluster, bucket *testenv.Bucket, name string, w workload) (measurement, error) {
	args := []string{"backup", "create", name, "--include-namespaces", w.include}
	if w.name == pvcpodsName {
		args = append(args, "--resource-policies-file", c.policyFile())
	}
	m, err := countStored(ctx, bucket, func() (measurement, error) {
		return timeProcess(c, b.command(ctx, c, bucket, args...))
	})
	if err != nil {
		return m, err
	}
	listing, err := output(b.command(ctx, c, bucket, "backup", "ls", name))
	if held := strings.Count(listing, "\n"); err == nil && held < w.objects {
		err = fmt.Errorf("the backup holds %d of %d objects", held, w.objects)
	}
	return m, err
}

func (b *bench) cofferdamRestore(ctx context.Context, c *cluster, bucket *testenv.Bucket) (measurement, error) {
	return timeProcess(c, b.command(ctx, c, bucket, "restore", "create", "--from-backup", firstBackup))
}
